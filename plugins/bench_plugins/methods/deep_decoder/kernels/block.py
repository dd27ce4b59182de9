"""One block of a batch of deep decoders, as an autograd function that processes the frames in parallel."""

import math
from typing import Any

import torch
from numba import prange
from torch import Tensor

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_frame_kernel
from bench_plugins.methods.deep_decoder.kernels import output_block, upsampling_block
from bench_plugins.methods.deep_decoder.kernels.bilinear import BlockShape, Stencils, make_stencils


class DecoderBlock(torch.autograd.Function):
    """Applies upsampling, ReLU, channel normalization and a 1x1 convolution, with each frame's parameters.

    All tensors must be contiguous float32 CPU tensors. The result is (T, output pixels, C_out).

    Args:
        x: The input, (T, input pixels, C_in).
        scale: The normalization's scale, (T, C_in, 1).
        shift: The normalization's shift, (T, C_in, 1).
        weight: The convolution's weights, (T, C_in, C_out).
        sizes: The (height, width) of the input and of the output.
        is_last: Whether this is the decoder's last block. If so, the two `sizes` must be equal, C_out must
            be 1 or 3, and the result is transposed to (T, C_out, pixels).
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, weight: Tensor, sizes: Any, is_last: bool
    ) -> Tensor:
        (frame_count, in_channels, out_channels), (input_size, output_size) = weight.shape, sizes
        ctx.geometry = (  # Stencils hold the indices and weights of bilinear interpolation along one axis.
            *map(make_stencils, input_size, output_size),
            (in_channels, out_channels, input_size[1], output_size[1]),
            is_last,
        )
        pixel_count = math.prod(output_size)
        statistics, y = (  # `statistics` receives each channel's mean, 1 / std and scale / std.
            x.new_empty(frame_count, 3, in_channels),
            x.new_empty(
                frame_count, *((out_channels, pixel_count) if is_last else (pixel_count, out_channels))
            ),
        )
        _compute_output(x, scale, shift, weight, statistics, y, *ctx.geometry)
        ctx.save_for_backward(x, shift, weight, statistics)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, shift, weight, statistics = ctx.saved_tensors
        # The gradients of x, scale, shift and weight. `scale` has the shape of `shift`.
        gradients = tuple(map(torch.empty_like, (x, shift, shift, weight)))
        _compute_gradients(x, shift, weight, statistics, grad_y.contiguous(), *gradients, *ctx.geometry)
        return *gradients, None, None


@compile_frame_kernel
def _compute_output(
    x: FloatArray,
    scale: FloatArray,
    shift: FloatArray,
    weight: FloatArray,
    statistics: FloatArray,
    y: FloatArray,
    rows: Stencils,
    columns: Stencils,
    shape: BlockShape,
    is_last: bool,
) -> None:
    for t in prange(len(x)):
        if is_last:
            output_block.compute_frame_output(x[t], scale[t], shift[t], weight[t], statistics[t], y[t])
        else:
            upsampling_block.compute_frame_output(
                x[t], scale[t], shift[t], weight[t], statistics[t], y[t], (rows, columns, shape)
            )


@compile_frame_kernel
def _compute_gradients(
    x: FloatArray,
    shift: FloatArray,
    weight: FloatArray,
    statistics: FloatArray,
    grad_y: FloatArray,
    grad_x: FloatArray,
    grad_scale: FloatArray,
    grad_shift: FloatArray,
    grad_weight: FloatArray,
    rows: Stencils,
    columns: Stencils,
    shape: BlockShape,
    is_last: bool,
) -> None:
    for t in prange(len(x)):
        inputs = (x[t], shift[t], weight[t], statistics[t], grad_y[t])
        if is_last:
            output_block.compute_frame_gradients(
                inputs, grad_x[t], grad_scale[t], grad_shift[t], grad_weight[t]
            )
        else:
            upsampling_block.compute_frame_gradients(
                inputs, grad_x[t], grad_scale[t], grad_shift[t], grad_weight[t], (rows, columns, shape)
            )
