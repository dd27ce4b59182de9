"""The built-in measurement models."""
