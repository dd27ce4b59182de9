"""The linear measurement operator, and a least-squares solver for any operator."""

import copy
import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

Shape = tuple[int, int, int, int]
"""The shape of a clip: (T frames, C channels, H rows, W columns)."""
GPU_CONVERGENCE_CHECK_INTERVAL = 16
"""The number of conjugate gradient iterations between two convergence tests, which synchronize a GPU."""


class Operator(ABC):
    """A linear map A from clips of `shape` (T, C, H, W) to measurements y, a tensor of any shape.

    A subclass implements `forward` and `adjoint` in PyTorch, and stores its tensors as attributes so that
    `to` can move them. The other methods have defaults that are correct for any operator. A subclass may
    override `pinv` and `cut` with faster closed forms.
    """

    shape: Shape

    span: int | None = None
    """The number of consecutive frames that one measurement couples: `y[i]` depends only on the frames
    `i * span : (i + 1) * span`. With None, any frames may be coupled, so the operator cannot be split."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Returns the measurements A x of the clip `x` (T, C, H, W)."""

    @abstractmethod
    def adjoint(self, y: Tensor) -> Tensor:
        """Returns the clip Aᵀ y, of shape (T, C, H, W)."""

    def pinv(self, y: Tensor) -> Tensor:
        """Returns the clip A⁺ y, the minimum-norm least-squares solution. The default is iterative."""
        return solve_least_squares(self, y)

    @property
    def has_closed_pinv(self) -> bool:
        """Whether a subclass overrides `pinv`, which is then assumed fast enough to call at every step."""
        return type(self).pinv is not Operator.pinv

    def rows(self, start: int, stop: int) -> slice:
        """Returns the slice of the first axis of y that measures the frames `start:stop`.

        Raises:
            ValueError: If the range is invalid, or a measurement couples frames inside and outside it.
        """
        frame_count = self.shape[0]
        if (start, stop) == (0, frame_count):
            return slice(None)
        span = self.span or frame_count
        if not 0 <= start < stop <= frame_count or start % span or (stop % span and stop != frame_count):
            raise ValueError(
                f"Cannot select frames {start}:{stop} of {frame_count}: "
                f"each measurement couples {span} frames."
            )
        return slice(start // span, math.ceil(stop / span))

    def frames(self, start: int, stop: int) -> "Operator":
        """Returns the operator that maps the frames `start:stop` to `y[self.rows(start, stop)]`."""
        return self if self.rows(start, stop) == slice(None) else self.cut(start, stop)

    def cut(self, start: int, stop: int) -> "Operator":
        """Implements `frames` for a validated range. Override it to slice the operator's tensors.

        The default applies the whole operator to a zero-padded clip, which is slower.
        """
        return _FrameRangeOperator(self, start, stop)

    def to(self, device: torch.device | str) -> Self:
        """Returns a copy whose tensors, modules and nested operators are on `device`."""

        def move_value(value: object) -> object:
            if isinstance(value, Tensor | Operator):
                return value.to(device)
            if isinstance(value, torch.nn.Module):
                return copy.deepcopy(value).to(device)
            return value

        moved = copy.copy(self)
        vars(moved).update(tree_map(move_value, vars(self)))  # descends into lists, tuples and dictionaries
        return moved

    def probe(self, device: torch.device | str = "cpu") -> Tensor:
        """Returns the measurements of a fixed clip of white noise with unit variance, on `device`.

        They are zero exactly where y holds no measurement, such as at a masked pixel. Their squared norm
        estimates the trace of AᵀA.
        """
        if torch.device(device).type == "cpu":
            return self.forward(_sample_probe_noise(self.shape))
        return self.forward(_get_device_probe_noise(tuple(self.shape), torch.device(device)).clone())


def _sample_probe_noise(shape: tuple[int, ...]) -> Tensor:
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return torch.where(noise == 0, 1.0, noise)


@lru_cache(maxsize=2)  # for a full segment of a clip, and for the shorter last segment
def _get_device_probe_noise(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Returns the CPU's noise on `device`. It is cached, because sampling it is slower than a GPU step."""
    return _sample_probe_noise(shape).to(device)


class _FrameRangeOperator(Operator):
    """The restriction of `parent` to the frames `start:stop`, computed by zero-padding the other frames."""

    def __init__(self, parent: Operator, start: int, stop: int) -> None:
        super().__init__((stop - start, *parent.shape[1:]))
        self.parent, self.span = parent, parent.span
        self.frame_slice, self.row_slice = slice(start, stop), parent.rows(start, stop)

    def forward(self, x: Tensor) -> Tensor:
        padded = x.new_zeros(self.parent.shape)
        padded[self.frame_slice] = x
        return self.parent.forward(padded)[self.row_slice]

    def adjoint(self, y: Tensor) -> Tensor:
        padded = y.new_zeros((math.ceil(self.parent.shape[0] / (self.span or 1)), *y.shape[1:]))
        padded[self.row_slice] = y
        return self.parent.adjoint(padded)[self.frame_slice]


def solve_least_squares(
    operator: Operator,
    y: Tensor,
    *,
    ridge: Tensor | None = None,
    max_iterations: int = 1000,
    tolerance: float = 1e-6,
) -> Tensor:
    """Minimizes ‖A x - y‖² + ridge ‖x‖² by conjugate gradients on the normal equations, from x = 0.

    Args:
        operator: The operator A.
        y: The measurements, shaped like the result of `operator.forward`.
        ridge: A positive scalar tensor, or None for the minimum-norm least-squares solution. With a ridge, a
            GPU runs all `max_iterations` without synchronizing with the host, so keep that number small.
            Without one, it synchronizes once in `GPU_CONVERGENCE_CHECK_INTERVAL` iterations.
        max_iterations: The maximum number of iterations. Each applies A and Aᵀ once.
        tolerance: The norm of the residual of the normal equations, relative to ‖Aᵀ y‖, at which to stop.

    Returns:
        The clip x, of shape `operator.shape`.
    """
    direction = residual = operator.adjoint(y)
    x, squared_norm = torch.zeros_like(residual), residual.square().sum()
    threshold = tolerance**2 * squared_norm
    for iteration in range(max_iterations):
        is_converged = squared_norm <= threshold  # From then on, the step size is 0.
        is_check_due = ridge is None and (iteration + 1) % GPU_CONVERGENCE_CHECK_INTERVAL == 0
        if (x.is_cpu or is_check_due) and is_converged:
            break
        measured_direction = operator.forward(direction)
        if ridge is None:
            # AᵀA may be singular. Updating the residual in measurement space (CGLS) keeps rounding errors
            # from accumulating in its null space.
            step_size = torch.where(is_converged, 0, squared_norm / measured_direction.square().sum())
            y = y - step_size * measured_direction
            residual = operator.adjoint(y)
        else:
            product = torch.addcmul(operator.adjoint(measured_direction), ridge, direction)
            step_size = torch.where(is_converged, 0, squared_norm / (direction * product).sum())
            residual = torch.addcmul(residual, step_size, product, value=-1)
        x.addcmul_(step_size, direction)
        previous_squared_norm, squared_norm = squared_norm, residual.square().sum()
        direction = torch.addcmul(residual, squared_norm / previous_squared_norm.clamp_min(1e-37), direction)
    return x
