"""ReLU followed by a 4x4 transposed convolution of stride 2, by the Winograd (Toom-Cook) algorithm.

A *phase* is one of the four subsets of output pixels with the same (row % 2, column % 2). Each phase is a
convolution of the input with a 2x2 *filter*, whose elements are *taps*. A 4x4 *tile* of the input and a
filter are treated as polynomials, evaluated at 5x5 *points*, multiplied there, and interpolated to a 5x5
*patch* of the phase, which overlaps its neighbors by one pixel. That takes 25 multiplications instead of 64.

At each point, the sum over input channels is a matrix product. The transformed filters of the largest layer
would occupy 52 MB, so they are computed one block at a time, just before they are used.
"""

import math
from typing import Any

import torch
from torch import Tensor

from bench_plugins.methods.generative.kernels.winograd_products import (
    compute_input_gradient,
    compute_output,
    compute_weight_gradient,
)
from bench_plugins.methods.generative.kernels.winograd_transforms import (
    BLOCK_DEPTH,
    POINT_COUNT,
    LayerShape,
    transform_activations,
)

MAX_TRANSFORMED_ELEMENTS = 2**21
"""The maximum number of floats in the transformed gradient of one batch of frames, to fit the L3 cache."""


class WinogradLayer(torch.autograd.Function):
    """Maps activations (T, H, W, C_in) and weights (C_in, 4, 4, C_out) to (T, 2H, 2W, C_out).

    Both must be contiguous float32 CPU tensors, with channel counts that are multiples of 16.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        y = x.new_empty(len(x), 2 * x.shape[1], 2 * x.shape[2], weight.shape[3])
        for frames, shape in _split_frames(x, weight):
            compute_output(_transform_batch(x[frames], shape, is_gradient=False), weight, y[frames], shape)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        grad_y, grad_x = grad_y.contiguous(), torch.empty_like(x)
        grad_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for frames, shape in _split_frames(x, weight):
            transformed_grad = _transform_batch(grad_y[frames], shape, is_gradient=True)
            compute_input_gradient(transformed_grad, weight, x[frames], grad_x[frames], shape)
            if grad_weight is not None:
                compute_weight_gradient(
                    _transform_batch(x[frames], shape, is_gradient=False),
                    transformed_grad,
                    grad_weight,
                    shape,
                    frames.start > 0,
                )
        return grad_x, grad_weight


def _split_frames(x: Tensor, weight: Tensor) -> list[tuple[slice, LayerShape]]:
    """Returns the frame range and the shape of each batch. The batches have nearly equal sizes."""
    frame_count, height, width, in_channels = x.shape
    elements_per_frame = POINT_COUNT * math.ceil(height / 4) * math.ceil(width / 4) * 4 * weight.shape[3]
    batch_count = math.ceil(frame_count / max(1, MAX_TRANSFORMED_ELEMENTS // elements_per_frame))
    size = math.ceil(frame_count / batch_count)
    return [
        (
            slice(start, start + size),
            (min(size, frame_count - start), height, width, in_channels, weight.shape[3]),
        )
        for start in range(0, frame_count, size)
    ]


def _transform_batch(source: Tensor, shape: LayerShape, is_gradient: bool) -> Tensor:
    """Returns the Winograd transform of the layer's input, or of its output gradient if `is_gradient`."""
    # The count is odd, as in `winograd_transforms.get_strides`, so the points map to different cache sets.
    odd_tile_count = shape[0] * math.ceil(shape[1] / 4) * math.ceil(shape[2] / 4) | 1
    channel_count = 4 * shape[4] if is_gradient else shape[3]
    transformed = source.new_empty(
        math.ceil(channel_count / BLOCK_DEPTH), POINT_COUNT, odd_tile_count, min(channel_count, BLOCK_DEPTH)
    )
    transform_activations(source, transformed, shape, is_gradient)
    return transformed
