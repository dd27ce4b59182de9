"""Problem files: the measurements and the operator of one problem, for a program in another language."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.core.operator import Operator
from bench.core.problem import Problem
from bench.utils.atomic_write import atomic_write
from bench.utils.errors import UsageError
from bench.utils.names import resolve_name

LAYOUT_BY_FORMAT = {"mat": "HWCT", "npz": "TCHW"}
"""The axis order of `shape` and of every array with four axes, by file suffix."""
MAX_MAT_ELEMENT_COUNT = 2**28 - 2**8
"""A variable in a MAT-file of version 5 holds less than 2 GiB of float64 values."""
_RESERVED_NAMES = ("y", "sigma", "shape", "layout", "segment_length")


def write_problem(problem: Problem, path: str | PathLike[str], segment_length: int | None = None) -> None:
    """Writes `y`, `sigma`, `shape`, `layout`, `segment_length` and the operator's arrays to a file.

    Args:
        problem: The problem. Its operator must implement `export_arrays()`.
        path: A .npz file, whose arrays are (T, C, H, W), or a .mat file, whose arrays are (H, W, C, T) and
            float64.
        segment_length: The number of consecutive frames that a method may reconstruct jointly. Default: all.

    Raises:
        bench.UsageError: The operator cannot be exported, or the file cannot be written.
    """
    path, shape = Path(path), problem.operator.shape
    file_format = resolve_name("problem file format", path.suffix.removeprefix("."), LAYOUT_BY_FORMAT)
    layout = LAYOUT_BY_FORMAT[file_format]
    axis_order = ["TCHW".index(axis) for axis in layout]
    values = {
        "y": problem.y,
        "sigma": problem.sigma,
        "shape": [shape[axis] for axis in axis_order],
        "layout": layout,
        "segment_length": segment_length or shape[0],
    } | get_operator_arrays(problem.operator)
    arrays: dict[str, Any] = {}
    for name, value in values.items():
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
        if array.dtype.kind not in "buifcU":
            raise UsageError(
                f"Expected `export_arrays` to return numbers or text as '{name}', got {value!r}."
            )
        arrays[name] = array.transpose(axis_order) if array.ndim == 4 else array
    try:
        with atomic_write(path) as stream:
            if file_format == "npz":
                np.savez(stream, **arrays)
            else:
                import scipy.io

                variables = {name: _convert_for_matlab(name, array) for name, array in arrays.items()}
                scipy.io.savemat(stream, variables, oned_as="column")
    except OSError as error:
        raise UsageError(f"Cannot write '{path}': {error.strerror}.") from error


def get_operator_arrays(operator: Operator) -> dict[str, object]:
    """Returns `operator.export_arrays()`, or raises `UsageError` if that does not describe the operator."""
    # An `export_arrays` that is inherited from above the class with `forward` describes another operator.
    owner = next(cls for cls in type(operator).__mro__ if vars(cls).keys() & {"forward", "export_arrays"})
    if "export_arrays" not in vars(owner):
        raise UsageError(
            f"The operator {type(operator).__name__} cannot be written to a file. Give it a method "
            "`export_arrays()` that returns the arrays that define it, by name."
        )
    arrays = dict(operator.export_arrays())  # type: ignore[attr-defined]
    for name in arrays:
        if name in _RESERVED_NAMES or not (name.isascii() and name.isidentifier() and name[0] != "_"):
            raise UsageError(
                f"`export_arrays` of {type(operator).__name__} returns the name '{name}'. Expected a MATLAB "
                f"variable name other than {', '.join(_RESERVED_NAMES)}."
            )
    return {"operator": type(operator).__name__} | arrays


def _convert_for_matlab(name: str, array: np.ndarray) -> np.ndarray:
    """Converts numbers to double precision, since MATLAB rounds arithmetic to an operand's integer type."""
    if array.size > MAX_MAT_ELEMENT_COUNT:
        raise UsageError(
            f"'{name}' has {array.size:,} values, which exceeds a .mat file. Use the format npz."
        )
    if name == "shape":
        array = array[None]  # `zeros(shape)` takes a row vector
    return array.astype(np.float64) if array.dtype.kind in "buif" else array
