"""Detects an estimate that was stored with the wrong axis order or scale, from its fit to the measurements.

The checks never use the ground truth. A poor estimate passes them, unless a transposed, flipped or rescaled
copy fits the measurements much better.
"""

import copy
import math
from collections.abc import Iterator
from itertools import permutations

import torch
from torch import Tensor

from bench.core.problem import Problem
from bench.core.validation import find_range_error
from bench.utils.errors import UsageError

MAX_RESIDUAL_RATIO = 4
"""An estimate is rejected if its residual energy exceeds this multiple of a reoriented copy's."""
MAX_GAIN = 1.5
"""An inferred scale is rejected if the least-squares gain is above this, or below its reciprocal."""
MAX_REQUESTED_GAIN = 16
"""The same limit for a white level that the user has given."""
_AXIS_NAMES = ("frames", "channels", "rows", "columns")


class MeasurementFit:
    """Compares estimates (T, C, H, W) with the y of `problem`. Errors call the estimate `description`."""

    def __init__(self, problem: Problem, description: str) -> None:
        self._problem, self._description = problem, description
        self._operator = copy.deepcopy(problem.operator)  # `forward` may retain its input
        self._y = problem.y.double().flatten()
        self._energy = float(self._y @ self._y)
        measurement_count = int(self._y.count_nonzero())
        self._noise_energy = measurement_count * problem.sigma**2
        # Residuals below 3 standard deviations of the noise energy, plus rounding error, count as equal.
        self._min_residual = 3 * math.sqrt(2 * measurement_count) * problem.sigma**2 + 1e-6 * self._energy

    @torch.no_grad()
    def fit_gain(self, estimate: Tensor) -> tuple[float, float]:
        """Returns the g that minimizes ‖g A estimate - y‖², and that minimum less the noise energy."""
        measured = self._operator.forward(estimate.clone(memory_format=torch.contiguous_format))
        measured = measured.double().flatten()
        correlation = float(measured @ self._y)
        gain = correlation / max(float(measured @ measured), 1e-300)
        return gain, max(self._energy - gain * correlation - self._noise_energy, self._min_residual)

    def has_unit_gain(self, estimate: Tensor, max_gain: float = MAX_GAIN) -> bool:
        return 1 / max_gain <= self.fit_gain(estimate)[0] <= max_gain

    def check_orientation(self, estimate: Tensor) -> None:
        """Raises `UsageError` if exchanging or reversing axes fits the measurements much better."""
        residuals = {change: self.fit_gain(frames)[1] for change, frames in _iterate_orientations(estimate)}
        change = min(residuals, key=residuals.__getitem__)
        if MAX_RESIDUAL_RATIO * residuals[change] < self.fit_gain(estimate)[1]:
            raise UsageError(
                f"{self._description} fits the measurements much better with {change}. Correct the file, or "
                "give its axis order with --layout."
            )

    def check_scale(self, estimate: Tensor, white: float, is_requested: bool) -> None:
        """Raises `UsageError` if `estimate`, the stored values divided by `white`, is not on y's scale.

        `is_requested` means that the user gave `white`, which then admits a biased or diverged estimate.
        """
        gain, residual = self.fit_gain(estimate)
        is_scaled = not self.has_unit_gain(estimate, MAX_REQUESTED_GAIN if is_requested else MAX_GAIN)
        message = find_range_error(estimate, self._problem)
        if is_scaled and gain > 0 and residual < (self._energy - self._noise_energy) / 2:
            message = (message + " " if message else "") + (
                f"The measurements indicate a white level near {white / gain:.3g}, not {white:g}. Give the "
                "stored value that maps to intensity 1 with --white."
            )
        elif not message and not is_requested and (estimate.abs() > 2).float().mean() > 0.1:
            message = "Many of its values are far outside 0 to 1. Give its white level with --white."
        if message:
            raise UsageError(f"{self._description} has an unexpected intensity scale. {message}")

    def is_poor_fit(self, estimate: Tensor) -> bool:
        """Returns whether `estimate` is off the scale of the measurements, or a uniform clip fits better."""
        uniform_residual = self.fit_gain(torch.ones_like(estimate))[1]
        return not self.has_unit_gain(estimate) or uniform_residual < self.fit_gain(estimate)[1]


def _iterate_orientations(estimate: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yields each copy of `estimate` with one axis reversed or axes of equal length permuted, described."""
    for axis, name in enumerate(_AXIS_NAMES):
        yield f"its {name} in reverse order", estimate.flip(axis)
    for order in permutations(range(4)):
        moved_axes = [axis for axis in range(4) if order[axis] != axis]
        if moved_axes and all(estimate.shape[order[axis]] == estimate.shape[axis] > 1 for axis in moved_axes):
            yield (
                f"its {' and '.join(_AXIS_NAMES[axis] for axis in moved_axes)} exchanged",
                estimate.permute(order),
            )
