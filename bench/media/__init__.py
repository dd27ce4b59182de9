"""Readers and writers for videos, images, arrays and masks."""
