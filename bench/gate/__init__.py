"""The regression gate: `bench compare`. Nothing here imports torch."""
