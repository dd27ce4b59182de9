"""Variables of MATLAB files: v5 to v7 through SciPy, and v7.3, which is HDF5, through h5py."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy

from bench.media import hdf5
from bench.utils.errors import UsageError

NUMERIC_CLASSES = (
    *("double", "single", "logical", "sparse", "numeric"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
""""numeric" is a dense array whose stored dtype is its MATLAB class."""
UNSUPPORTED_CLASS_MESSAGES = {
    "struct_array": "'{name}' is a MATLAB struct array, which is not read. Save one field as an array: "
    "frames = cat(4, {name}.FIELD); save('clip.mat', 'frames').",
    "cell": "'{name}' is a MATLAB cell array, which is not read. Save it as one array: "
    "frames = cat(4, {name}{{:}}); save('clip.mat', 'frames').",
    "hdf5_sparse": "'{name}' is a sparse matrix in a v7.3 file, which is not read. Save full({name}).",
}
_OCTAVE_TEXT_SIGNATURE = b"# Created by Octave"


class Variable(NamedTuple):
    """A variable, or a field of a scalar struct, which is named `struct.field`."""

    name: str
    shape: tuple[int, ...]
    matlab_class: str
    load: Callable[[], np.ndarray]
    """Returns a numeric or text variable as a dense array, in MATLAB's axis order."""


def list_variables(path: Path) -> list[Variable]:
    """Returns the variables of `path`. No data is read, except for the structs of a file before v7.3."""
    return list(_list_hdf5_variables(path) if h5py.is_hdf5(path) else _list_v5_variables(path))


def _list_v5_variables(path: Path) -> Iterator[Variable]:
    with path.open("rb") as stream:
        if stream.read(len(_OCTAVE_TEXT_SIGNATURE)) == _OCTAVE_TEXT_SIGNATURE:
            raise UsageError(f"'{path}' is in Octave's text format. Save it with save('-v7', ...).")
    try:
        headers = scipy.io.whosmat(path)
    except TypeError as error:  # SciPy finds no shape in the header of an opaque object
        raise UsageError(
            f"'{path}' is damaged, or contains a MATLAB object such as a string or a table. Save it with "
            "-v7.3, or without that variable."
        ) from error
    for name, shape, matlab_class in headers:
        if matlab_class == "struct":  # SciPy cannot list the fields without loading them
            yield from _list_v5_fields(path, name, _load_v5_value(path, name))
        else:
            yield Variable(name, shape, matlab_class, partial(_load_v5_variable, path, name, matlab_class))


def _list_v5_fields(path: Path, name: str, value: Any) -> Iterator[Variable]:
    """Yields the loaded `value` or, if it is a scalar struct, its fields recursively."""
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _list_v5_fields(path, f"{name}.{field}", value[field].item())
    else:
        matlab_class = {"V": "struct_array", "O": "cell", "U": "char"}.get(value.dtype.kind, "numeric")
        # An integer dtype may be the storage of a double or logical field, whose class SciPy does not report.
        load = partial(_load_v5_value, path, name, restore_class=value.dtype.kind in "ui")
        yield Variable(name, value.shape, matlab_class, load)


def _load_v5_value(path: Path, name: str, restore_class: bool = False) -> Any:
    """Returns a variable or a struct's field, with its stored dtype or that of its MATLAB class."""
    variable, *fields = name.split(".")
    # `mat_dtype` discards imaginary parts, so it is used only for fields that are known to be real.
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        loaded = scipy.io.loadmat(path, variable_names=[variable], mat_dtype=restore_class, spmatrix=False)
    value = loaded[variable]
    for field in fields:
        value = value[field].item()
    return value.toarray() if scipy.sparse.issparse(value) else value


def _load_v5_variable(path: Path, name: str, matlab_class: str) -> np.ndarray:
    array = _load_v5_value(path, name)
    if matlab_class == "logical":  # stored as uint8
        return array != 0
    # MATLAB stores integer-valued doubles in the smallest integer type. They are converted back to floats,
    # because an integer dtype would make bench divide the values by its maximum (255 or 65535).
    if matlab_class in ("double", "single") and array.dtype.kind in "ui":
        return array.astype(np.float32)
    return array


def _list_hdf5_variables(path: Path) -> Iterator[Variable]:
    struct_names = {""}
    for node in hdf5.list_nodes(path):
        if node.name.rpartition("/")[0] not in struct_names:  # such as the contents of a cell array
            continue
        matlab_class = _get_hdf5_class(node)
        if matlab_class == "struct":
            struct_names.add(node.name)
            continue
        name = node.name.replace("/", ".")
        if matlab_class == "struct_array":  # the node is one of its fields, and the others are omitted
            struct_names.discard(node.name.rpartition("/")[0])
            name = name.rpartition(".")[0]
        load = partial(_load_hdf5_variable, path, node.name, matlab_class)
        yield Variable(name, (node.shape or ())[::-1], matlab_class, load)


def _load_hdf5_variable(path: Path, name: str, matlab_class: str) -> np.ndarray:
    array = hdf5.load_dataset(path, name).T  # MATLAB writes the axes in reverse order
    return array != 0 if matlab_class == "logical" else array


def _get_hdf5_class(node: hdf5.Node) -> str:
    if "MATLAB_sparse" in node.attributes:
        return "hdf5_sparse"
    matlab_class = node.attributes.get("MATLAB_class", "")
    if matlab_class in ("struct", "cell"):
        return matlab_class
    if node.has_references and "/" in node.name:
        return "struct_array"
    if node.shape is None:
        return "other"
    return matlab_class if matlab_class in ("logical", "char") else "numeric"
