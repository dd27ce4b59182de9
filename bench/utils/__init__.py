"""General utilities: errors, paths, hashing, grouping, labels, text and size limits."""
