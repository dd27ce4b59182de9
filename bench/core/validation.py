"""Checks that an operator is linear and that an estimate is on the scale of the measurements."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from bench.core.operator import Operator
from bench.core.problem import Problem

LINEARITY_TOLERANCE = 1e-4
"""The maximum relative error of the linearity test. float32 rounding gives about 1e-6."""
COMMON_RANGES = ((0, 255), (-1, 1), (-0.5, 0.5), (0, 65535))
"""The value ranges that methods return by mistake."""


def apply_linear_operator(operator: Operator, frames: Tensor) -> Tensor:
    """Returns `operator.forward(frames)`, without a reference to `frames` in the result or in `operator`.

    Raises:
        ValueError: If `forward` is random or nonlinear, or its result is not finite float32.
    """
    # An operator may retain or modify its input, and its output may be a view of the whole clip.
    y = copy.deepcopy(operator).forward(frames.clone()).clone(memory_format=torch.contiguous_format)
    # The tests below use a second copy, which detects an operator that draws a mask on its first call.
    second_copy = copy.deepcopy(operator)

    def apply_forward(x: Tensor) -> Tensor:
        return second_copy.forward(x.clone()).clone()

    if y.dtype != torch.float32 or not y.isfinite().all():
        raise ValueError(f"Expected finite float32 measurements, got {y.dtype} from {y.min()} to {y.max()}")
    probe = torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))
    if _is_close(apply_forward(0.7 * frames - 1.3 * probe), 0.7 * y - 1.3 * apply_forward(probe)):
        return y
    if not _is_close(apply_forward(frames), y):
        raise ValueError(
            "The operator's forward() is random: two calls with one input differ. Draw masks in the task's "
            "operator(), and set `sigma`, `photons` or `bits` for noise"
        )
    raise ValueError("The operator's forward() is not linear: A(a x + b z) differs from a A(x) + b A(z)")


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    return actual.shape == expected.shape and bool(
        (actual - expected).norm() <= LINEARITY_TOLERANCE * expected.norm()
    )


@torch.no_grad()
@np.errstate(invalid="ignore", over="ignore")  # a diverged estimate can overflow, which is no range error
def find_range_error(estimate: Tensor, problem: Problem) -> str | None:
    """Returns an error message if `estimate` (T, C, H, W) is in one of `COMMON_RANGES` instead of [0, 1].

    Values outside [0, 1] alone are no error, since noise causes them too. The rescaled estimate must also
    explain the measurements, with a much smaller residual than the estimate as it is.
    """
    operator = copy.deepcopy(problem.operator)
    # NumPy does the work where it can: torch's threads would wait for the core that prepares the next cell.
    values = estimate.numpy()
    vectors = [operator.forward(torch.from_numpy(x)) for x in (values.copy(), np.ones_like(values))] + [
        problem.y
    ]
    # Every residual below is a quadratic form in the Gram matrix of A x, A 1 and y.
    stacked = np.stack([vector.numpy().ravel() for vector in vectors])
    gram = np.einsum("in,jn->ij", stacked, stacked, dtype=np.float64)
    count, variance = np.count_nonzero(stacked[1:].any(0)), problem.sigma**2
    # Smaller residuals are not comparable: 3 standard deviations of the noise energy, plus rounding error.
    min_energy = 3 * math.sqrt(2 * count) * variance + 1e-10 * gram[2, 2]

    def compute_residual(gain: float, offset: float) -> float:
        """Returns ‖A (gain * estimate + offset) - y‖², less the expected energy of the noise."""
        weights = np.array([gain, offset, -1])
        return max(weights @ gram @ weights - count * variance, min_energy)

    minimum, maximum = float(values.min()), float(values.max())
    if minimum < -0.1 or maximum > 2:
        max_residual = min(compute_residual(1, 0) / 10, compute_residual(0, 0) / 2)
    else:
        # A bright clip in [-1, 1] has no negative values, and neither has a poor estimate in [0, 1]. The
        # rescaled estimate must therefore fit much better than both the estimate and the best constant image.
        best_constant = gram[1, 2] / max(gram[1, 1], 1e-30)
        max_residual = min(compute_residual(1, 0) / 100, compute_residual(0, best_constant) / 10)
    residual, low, high = min(
        (compute_residual(1 / (high - low), -low / (high - low)), low, high) for low, high in COMMON_RANGES
    )
    if not residual < max_residual:
        return None
    return (
        f"Expected an estimate in [0, 1], but its values ({minimum:.3g} to {maximum:.3g}) fit the "
        f"measurements only when read as the range [{low}, {high}]. Rescale it."
    )
