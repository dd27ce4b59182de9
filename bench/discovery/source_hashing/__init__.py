"""Hashes of the source code that is part of a cell's identity, the cache key of its record."""
