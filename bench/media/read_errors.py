"""Error messages for files that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.utils.errors import UsageError, is_out_of_memory

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Converts an exception raised while reading `path` to a UsageError, unless it is a failed allocation."""
    try:
        yield
    except Exception as error:  # each library raises its own exception types for a damaged file
        if isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UsageError(f"Cannot read '{path}': {cause.rstrip('.')}.") from error


def reject_misnamed_hdf5(path: Path) -> None:
    """Raises UsageError if `path`, whose suffix is not that of an array file, has HDF5's signature."""
    with path.open("rb") as stream:
        if stream.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            raise UsageError(f"'{path}' is an HDF5 file. Give it the suffix .h5 to read its datasets.")
