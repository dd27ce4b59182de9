"""Lazy access to the arrays in NumPy, MATLAB and HDF5 files. Pickled data is never loaded."""

import math
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from bench.media.read_errors import translate_read_errors
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.names import match_name

ARCHIVE_SUFFIXES = (".npz", ".mat", ".h5", ".hdf5")
"""The formats that store several arrays by name."""
ARRAY_SUFFIXES = (".npy", *ARCHIVE_SUFFIXES)

type ArrayEntry = tuple[str, tuple[int, ...], Callable[[], np.ndarray]]
"""An array's name, its shape, and a function that loads it."""


class LazyArray(NamedTuple):
    """An array whose shape is known before its data is read."""

    path: Path
    """The file that contains the array, or `Path()` for an array in memory."""
    description: str
    """Identifies the array in error messages."""
    shape: tuple[int, ...]
    load_unchecked: Callable[[], np.ndarray]

    @property
    def is_matlab(self) -> bool:
        return self.path.suffix.lower() == ".mat"

    def read(self) -> np.ndarray:
        """Returns the data, which must be real numbers. A .npy file is memory-mapped instead of loaded."""
        if self.path.suffix.lower() != ".npy":
            limits.check_array_size(self.description, self.shape)
        with translate_read_errors(self.path):
            array = self.load_unchecked()
        if array.dtype.kind not in "buif" or not array.size:
            raise UsageError(
                f"{self.description} contains no real numbers: its shape is {array.shape} and its dtype "
                f"{array.dtype}."
            )
        return array


def list_arrays(path: Path) -> dict[str, LazyArray]:
    """Returns the arrays in the file `path` by name.

    The array of a .npy file has the name "". A field of a MATLAB struct is named `struct.field`, and a
    dataset in an HDF5 group `group/dataset`.
    """
    list_entries = {".npy": _list_npy_entries, ".npz": _list_npz_entries, ".mat": _list_mat_entries}.get(
        path.suffix.lower(), _list_hdf5_entries
    )
    with translate_read_errors(path):
        return {
            name: LazyArray(path, f"'{name}' in '{path}'" if name else f"'{path}'", tuple(shape), load)
            for name, shape, load in list_entries(path)
        }


def read_text_variable(path: Path, name: str) -> str | None:
    """Returns the text of the variable `name`, in any case, or None if `path` has no such variable."""
    entries = _list_mat_entries(path, ("char",)) if path.suffix.lower() == ".mat" else ()
    with translate_read_errors(path):
        loaders = {key: array.load_unchecked for key, array in list_arrays(path).items()}
        loaders |= {key: load for key, _, load in entries}
        if (key := match_name(name, loaders)) is None:
            return None
        items = np.ravel(loaders[key]()).tolist()
        # A v7.3 file stores text as character codes, and other HDF5 files as bytes.
        return "".join(
            chr(item) if isinstance(item, int) else item.decode() if isinstance(item, bytes) else str(item)
            for item in items
        )


def describe_unsupported_variables(path: Path) -> str:
    """Returns a remedy for each struct array, cell array or v7.3 sparse matrix in a .mat file."""
    if path.suffix.lower() != ".mat":
        return ""
    from bench.media import matlab

    return " ".join(
        matlab.UNSUPPORTED_CLASS_MESSAGES[variable.matlab_class].format(name=variable.name)
        for variable in matlab.list_variables(path)
        if variable.matlab_class in matlab.UNSUPPORTED_CLASS_MESSAGES
    )


def _list_mat_entries(path: Path, classes: tuple[str, ...] | None = None) -> Iterator[ArrayEntry]:
    """Yields the variables that have one of the MATLAB `classes`, by default the numeric ones."""
    from bench.media import matlab

    for variable in matlab.list_variables(path):
        if variable.matlab_class in (classes or matlab.NUMERIC_CLASSES):
            yield variable.name, variable.shape, variable.load


def _list_hdf5_entries(path: Path) -> Iterator[ArrayEntry]:
    from bench.media import hdf5

    for node in hdf5.list_nodes(path):
        if node.shape is not None:
            yield node.name, node.shape, partial(hdf5.load_dataset, path, node.name)


def _read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool]:
    """Returns the array's shape, and whether its data is pickled."""
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    return shape, dtype.hasobject


def _reject_pickle(path: Path) -> np.ndarray:
    raise UsageError(f"'{path}' contains pickled Python objects, which are not loaded. Save a numeric array.")


def _list_npy_entries(path: Path) -> Iterator[ArrayEntry]:
    with path.open("rb") as stream:
        shape, is_pickled = _read_npy_header(stream)
        if path.stat().st_size - stream.tell() < math.prod(shape) and not is_pickled:
            limits.check_array_size(f"'{path}'", shape)
            raise UsageError(f"'{path}' is truncated.")
    yield (
        "",
        shape,
        partial(_reject_pickle, path)
        if is_pickled
        else partial(np.load, path, mmap_mode="r", allow_pickle=False),
    )


def _list_npz_entries(path: Path) -> Iterator[ArrayEntry]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    shape, is_pickled = _read_npy_header(stream)
                load = (
                    partial(_reject_pickle, path) if is_pickled else partial(_load_npz_member, path, member)
                )
                yield member.removesuffix(".npy"), shape, load


def _load_npz_member(path: Path, member: str) -> np.ndarray:
    with np.load(path, allow_pickle=False) as archive:
        return archive[member]
