"""Total variation behind a color filter array, by a change of variables to luma and chroma.

A mosaic measures one RGB channel at each pixel. TV of each RGB channel would interpolate that channel from
its own samples alone. In luma and chroma, every measurement contributes to the edges of all three colors.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

import bench
from bench_plugins.methods.common.mosaic import solve_and_convert

LUMA_GAIN = 2.0
"""The weight of the chroma's TV relative to the luma's, because natural chroma is smoother."""


class _LumaChromaOperator(bench.Operator):
    """A M, where A is a mosaic's operator and M converts (Y / `LUMA_GAIN`, Co, Cg) to RGB at each pixel."""

    def __init__(self, rgb_operator: bench.MaskedSum) -> None:
        super().__init__(rgb_operator.shape)
        self.rgb_operator, self.span = rgb_operator, rgb_operator.span
        self.matrix = torch.tensor([[LUMA_GAIN, 1, -1], [LUMA_GAIN, 0, 1], [LUMA_GAIN, -1, -1]])
        # Each pixel measures one channel, so A M Mᵀ Aᵀ is diagonal, as A Aᵀ is.
        self.inverse_gram = rgb_operator.inverse_gram / self.matrix.square().sum(1)[:, None, None]

    def convert_to_rgb(self, x: Tensor) -> Tensor:
        return (self.matrix @ x.flatten(2)).view(self.shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.rgb_operator.forward(self.convert_to_rgb(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return (self.matrix.T @ self.rgb_operator.adjoint(y).flatten(2)).view(self.shape)

    def pinv(self, y: Tensor) -> Tensor:
        return self.adjoint(y * self.inverse_gram)


def solve_in_luma_chroma(
    problem: bench.Problem, operator: bench.MaskedSum, solve: Callable[[bench.Problem], bench.Result]
) -> bench.Result:
    """Calls `solve` on `problem`, whose `operator` is a mosaic, in luma and chroma. Returns RGB in [0, 1].

    The variables are offset so that 0.5 is mid-gray. Every RGB color then lies in [0, 1]³, which is the box
    constraint of the solvers.
    """
    transformed = _LumaChromaOperator(operator)

    def convert_estimate(x: Tensor) -> Tensor:
        return (transformed.convert_to_rgb(x - 0.5) + 0.5).clamp_(0, 1)

    gray = torch.full(operator.shape, 0.5)
    y = problem.y - operator.forward(gray) + transformed.forward(gray)
    return solve_and_convert(replace(problem, operator=transformed, y=y), solve, convert_estimate)
