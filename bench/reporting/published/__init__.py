"""Results quoted from publications. Tables show them beside the measured results, but never compare them."""

from .csv_file import read_published_file

__all__ = ["read_published_file"]
