"""The generator's ReLU, with a surrogate gradient at dead positions.

A spatial position of a feature map is *dead* if none of its channels is positive. The generator has no
biases, so an output pixel that depends only on dead positions is exactly 0.5, and its exact gradient is 0. At
a dead position the backward pass therefore returns `min(gradient, 0)`, so that gradient descent increases
the channels whose activation would reduce the loss.

Passing positive gradients too would decrease the inputs without bound, and the fit would diverge.
At all other positions the gradient is exact, and the forward pass is unchanged.
`kernels/relu.py` implements the same backward pass in Numba.
"""

from typing import Any

import torch
from torch import Tensor


class SurrogateGradientRelu(torch.autograd.Function):
    """In-place ReLU of activations (T, C, H, W)."""

    @staticmethod
    def forward(ctx: Any, activations: Tensor) -> Tensor:
        ctx.mark_dirty(activations.relu_())
        ctx.save_for_backward(activations)
        return activations

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (activations,) = ctx.saved_tensors
        is_dead = (activations.sum(1, keepdim=True) == 0).to(activations.dtype)
        gate = torch.addcmul(activations, gradient, is_dead, value=-1)
        return torch.ops.aten.threshold_backward(gradient, gate, 0)
