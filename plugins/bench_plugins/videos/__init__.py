"""The built-in clips."""
