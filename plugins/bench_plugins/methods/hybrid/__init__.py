"""The `hybrid` method: a small untrained generator, then low-rank shrinkage of similar patches."""
