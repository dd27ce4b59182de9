"""Spatial compressive sensing with separable Gaussian projections."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

import bench
from bench_plugins.tasks.base import Extras, Fraction, Task


class SeparableProjection(bench.Operator):
    """Y_t = P_t X_t Q_tᵀ, where `left` is P (T, 1, h, H) and `right` is Q (T, 1, w, W).

    `inverses` holds the pseudo-inverses of P and Q. By default they are computed from `left` and `right`.
    """

    span = 1  # Each y[t] depends on one frame.

    def __init__(
        self, shape: bench.Shape, left: Tensor, right: Tensor, inverses: tuple[Tensor, ...] | None = None
    ) -> None:
        super().__init__(shape)
        self.left, self.right = left, right
        self.inverses = inverses or tuple(
            torch.linalg.pinv(matrix.double()).to(matrix.dtype) for matrix in (left, right)
        )

    def forward(self, x: Tensor) -> Tensor:
        return _multiply_both_sides(self.left, x, self.right)

    def adjoint(self, y: Tensor) -> Tensor:
        return _multiply_both_sides(self.left.mT, y, self.right.mT)

    def pinv(self, y: Tensor) -> Tensor:
        return _multiply_both_sides(self.inverses[0], y, self.inverses[1])

    def export_arrays(self) -> dict[str, object]:
        """Returns the variables that describe this operator in a problem file."""
        return {"operator": "separable", "left": self.left, "right": self.right}

    def cut(self, start: int, stop: int) -> bench.Operator:
        """Returns the operator for the frames `start:stop`."""
        left, right, *inverses = (matrix[start:stop] for matrix in (self.left, self.right, *self.inverses))
        return SeparableProjection((stop - start, *self.shape[1:]), left, right, tuple(inverses))


def _multiply_both_sides(left: Tensor, x: Tensor, right: Tensor) -> Tensor:
    return left.to(x.dtype) @ x @ right.to(x.dtype).mT


@dataclass(frozen=True, kw_only=True)
class CompressiveSensing(Task):
    """Compressive sensing: measures Y = P X Pᵀ for each frame X, with an independent Gaussian matrix P.

    The entries of P have variance 1/sqrt(m), where m is the number of elements of Y. Frames that are not
    square have an independent matrix on each side.
    """

    rate: Fraction = 0.2
    """The number of measurements per pixel. At 0.2, a 64x64 frame gives 29x29 measurements."""

    def operator(self, shape: bench.Shape, extras: Extras, generator: torch.Generator) -> bench.Operator:
        frame_count, _, height, width = shape
        row_count, column_count = (max(1, round(side * math.sqrt(self.rate))) for side in (height, width))
        std = (row_count * column_count) ** -0.25
        left = right = std * torch.randn(frame_count, 1, row_count, height, generator=generator)
        if height != width:
            right = std * torch.randn(frame_count, 1, column_count, width, generator=generator)
        return SeparableProjection(shape, left, right)
