"""The networks' output activation: a sigmoid whose surrogate gradient does not vanish in the first steps."""

from typing import Any

import torch
from torch import Tensor, nn

SURROGATE_GRADIENT_STEPS = 75
"""`min_slope` is constant for this many steps, then decays linearly to 0 over as many more."""


class SurrogateGradientSigmoid(nn.Module):
    """An in-place sigmoid whose derivative has a lower bound early in the optimization.

    The first steps can overshoot and saturate the sigmoid: over all of a mostly black or white clip, or in
    regions that the measurements barely constrain. The exact gradient vanishes there. So wherever descent
    would move the output toward 0.5, the derivative is at least `min_slope` times its maximum of 1/4.
    Where descent would move the output away from 0.5, the derivative is exact, because a bound there would
    make the logits grow without limit.

    Args:
        min_slope: The lower bound in the first steps, as a fraction of the maximum derivative. It takes
            effect only through `update_min_slope`: before the first call, the gradient is exact.
    """

    def __init__(self, min_slope: float) -> None:
        super().__init__()
        self.initial_min_slope = min_slope
        self.min_slope = nn.Buffer(torch.zeros(()), persistent=False)

    def update_min_slope(self, step: int) -> None:
        """Sets the bound for optimization step `step`, which counts from 1."""
        if step <= 2 * SURROGATE_GRADIENT_STEPS:
            self.min_slope.fill_(self.initial_min_slope * min(1, 2 - step / SURROGATE_GRADIENT_STEPS))

    def forward(self, logits: Tensor) -> Tensor:
        return _SigmoidFunction.apply(logits, self.min_slope)


class _SigmoidFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, min_slope: Tensor) -> Tensor:
        ctx.mark_dirty(logits.sigmoid_())
        ctx.min_slope = min_slope
        ctx.save_for_backward(logits)  # It now holds the output.
        return logits

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (output,) = ctx.saved_tensors
        if ctx.min_slope.is_cpu and not ctx.min_slope:  # Reading the value on a GPU would synchronize.
            return torch.ops.aten.sigmoid_backward(gradient, output), None
        lower_bound = (output - 0.5).mul_(gradient).sign_().mul_(ctx.min_slope / 4)
        return torch.addcmul(output, output, output, value=-1).clamp_min_(lower_bound).mul_(gradient), None
