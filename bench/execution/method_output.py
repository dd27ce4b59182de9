"""Validates a method's estimates and extras, and converts them to NumPy arrays and JSON values.

Extras are further named values that a method returns in `Result.extras`, such as its step count.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.core.operator import Shape
from bench.core.problem import Estimate
from bench.execution.job import CellError
from bench.execution.meters import Meter

SAVE_INTERVAL_RATIO = 1.4
"""The minimum ratio between the elapsed times of two consecutively saved intermediate estimates."""
MIN_SAVE_INTERVAL_SECONDS = 0.1
MAX_CALLBACK_FRACTION = 0.02
"""A method may pass `submit` a callable that computes the estimate. Callables are skipped while they have
taken more than this fraction of the method's time.
"""


def convert_estimate(frames: object, shape: Shape) -> NDArray[np.float32]:
    """Returns `frames` as a float32 array. Raises CellError unless it is a float array of `shape`."""
    if not isinstance(frames, torch.Tensor | np.ndarray):
        raise CellError(f"Expected the method to return a tensor, got {type(frames).__name__}.")
    tensor = torch.as_tensor(frames.copy() if isinstance(frames, np.ndarray) else frames)
    if tuple(tensor.shape) != tuple(shape):
        raise CellError(f"Expected an estimate of shape {tuple(shape)}, got {tuple(tensor.shape)}.")
    if not tensor.is_floating_point():
        raise CellError(f"Expected a floating-point estimate with values in [0, 1], got {tensor.dtype}.")
    return tensor.detach().to("cpu", torch.float32).contiguous().numpy()


def convert_extra(name: str, value: Any) -> Any:
    """Returns the entry `name` of `Result.extras` as a string, a number, None or a NumPy array.

    A NaN or infinite scalar becomes None. Raises CellError if `value` is neither text nor numeric.
    """
    if value is None or isinstance(value, str):
        return value
    try:
        tensor = value.detach().cpu() if isinstance(value, torch.Tensor) else torch.tensor(np.array(value))
    except (TypeError, ValueError):
        raise CellError(f"Expected the extra '{name}' to be text, a number or an array of numbers.") from None
    array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).resolve_conj().numpy()
    if array.ndim > 0 or tensor.is_complex():
        return array
    return array.item() if np.isfinite(array) else None


class IntermediateEstimateWriter:
    """Implements `problem.submit`: saves estimates at geometrically growing intervals, to be scored later.

    Args:
        meter: The running meter, which is paused while an estimate is saved.
        shape: The expected shape (T, C, H, W) of an estimate.
        directory: Where to write each estimate as `{elapsed seconds}.npy`, or None to discard them.
    """

    def __init__(self, meter: Meter, shape: Shape, directory: Path | None) -> None:
        self._meter, self._shape, self._directory = meter, shape, directory
        self._next_save_seconds = self._callback_seconds = 0.0

    def submit(self, estimate: Estimate) -> None:
        if self._meter.elapsed_seconds < self._next_save_seconds:
            return
        if callable(estimate):
            if self._callback_seconds > MAX_CALLBACK_FRACTION * self._meter.elapsed_seconds:
                return
            # The callable's time counts as the method's, or a method could hide computation in it.
            start_seconds = self._meter.read_synchronized_seconds()
            estimate = estimate()
            self._callback_seconds += self._meter.read_synchronized_seconds() - start_seconds
        with self._meter.pause() as seconds:
            if self._directory is not None:
                np.save(self._directory / f"{seconds}.npy", convert_estimate(estimate, self._shape))
            self._next_save_seconds = max(SAVE_INTERVAL_RATIO * seconds, seconds + MIN_SAVE_INTERVAL_SECONDS)
