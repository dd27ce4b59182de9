"""The generator's last layer: ReLU and a 4x4 transposed convolution of stride 2 to the image's channels.

The 2x2 output block whose top left pixel is (2i - 1, 2j - 1) depends only on the 2x2 input window whose top
left pixel is (i - 1, j - 1). Block row i is therefore one matrix product, `blocks = windows @ weight`:

- `windows` is (W + 2, 2, C_in): input rows i - 1 and i, interleaved and zero-padded. Window j is the 4 C_in
  floats that start at column j.
- `weight` is (4 C_in, block_size).
- `blocks` is (W + 1, block_size). A block is (C_out, 2, 2), padded to whole SIMD vectors of `LANES` floats.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper, compile_kernel
from bench_plugins.methods.common.kernels.matmul import multiply_matrices
from bench_plugins.methods.common.kernels.simd import (
    LANES,
    apply_relu,
    copy_float,
    load_vector,
    make_vector,
    store_vector,
)
from bench_plugins.methods.generative.kernels.relu import has_active_channel, mask_gradient

LayerShape = tuple[int, int, int, int, int, int, int, int]
"""The input's (T, H, W, C_in), then the output's (C_out, height, width), then `block_size`."""
BLOCKS_PER_CHUNK = 44
"""The number of 2x2 output blocks in one matrix product of the weight gradient, chosen for the L1 cache."""


def apply_output_layer(x: Tensor, weight: Tensor, height: int, width: int) -> Tensor:
    """Returns the layer's output, cropped at the bottom and right to (T, C_out, height, width).

    Args:
        x: Contiguous float32 activations before ReLU, (T, H, W, C_in).
        weight: (C_in, C_out, 4, 4), as for `conv_transpose2d`.
        height: The height of the cropped output, at most 2 H.
        width: The width of the cropped output, at most 2 W.
    """
    # Rearrange to (window column, window row, C_in, block_size).
    taps = weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).permute(4, 2, 0, 1, 3, 5).flip(0, 1).flatten(3)
    taps = F.pad(taps, (0, -taps.shape[3] % LANES)).contiguous()
    return _OutputLayer.apply(x, taps, (weight.shape[1], height, width))


class _OutputLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, frame_shape: tuple[int, int, int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.shape = (*x.shape, *frame_shape, weight.shape[3])
        y = x.new_empty(len(x), *frame_shape)
        _compute_output(x, weight, y, ctx.shape)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        # Each frame has its own weight gradient, so their sum does not depend on the number of threads.
        grad_x, grad_weights = (
            torch.empty_like(x),
            weight.new_empty(len(x) if ctx.needs_input_grad[1] else 0, *weight.shape),
        )
        _compute_gradients(
            x, weight.flip(0, 1).mT.contiguous(), grad_y.contiguous(), grad_x, grad_weights, ctx.shape
        )
        return grad_x, grad_weights.sum(0), None


@compile_helper
def _gather_windows(
    x: FloatArray, frame: int, block_row: int, shape: LayerShape, windows: FloatArray
) -> None:
    """Fills `windows` from rows `block_row - 1` and `block_row` of ReLU(x)."""
    _, height, width, in_channels = shape[:4]
    for window_row in range(2):
        row = block_row - 1 + window_row
        is_inside, row_offset = 0 <= row < height, (frame * height + row) * width * in_channels
        for column in range(width):
            for channel in range(0, in_channels, LANES):
                value = (
                    apply_relu(load_vector(x, row_offset + column * in_channels + channel))
                    if is_inside
                    else make_vector(0.0)
                )
                store_vector(windows, (2 * column + 2 + window_row) * in_channels + channel, value)


@compile_helper
def _copy_block_row(
    image: FloatArray,
    frame: int,
    block_row: int,
    shape: LayerShape,
    blocks: FloatArray,
    offset: int,
    stride: int,
    to_image: bool,
) -> None:
    """Copies a block row to or from `image` (T, C_out, height, width), and skips pixels outside the image.

    Block j starts at `blocks[offset + j * stride]`.
    """
    out_channels, height, width = shape[4:7]
    for element in range(4 * out_channels):  # a flat index into a block
        row, block_column = 2 * block_row - 1 + element // 2 % 2, element % 2
        if 0 <= row < height:
            image_offset = ((frame * out_channels + element // 4) * height + row) * width + 1 - block_column
            block_offset, count = offset + element + (1 - block_column) * stride, (width + block_column) // 2
            if to_image:
                for j in range(count):
                    copy_float(blocks, block_offset + j * stride, image, image_offset + 2 * j)
            else:
                for j in range(count):
                    copy_float(image, image_offset + 2 * j, blocks, block_offset + j * stride)


@compile_helper
def _compute_frame_output(
    x: FloatArray, weight: FloatArray, y: FloatArray, shape: LayerShape, frame: int
) -> None:
    height, width, in_channels, block_size = shape[1], shape[2], shape[3], shape[7]
    windows = np.zeros((width + 2) * 2 * in_channels, np.float32)
    blocks = np.empty((width + 1) * block_size, np.float32)
    for block_row in range(height + 1):
        _gather_windows(x, frame, block_row, shape, windows)
        multiply_matrices(
            (windows, 0, 2 * in_channels, 1),
            (weight, 0, block_size),
            (blocks, 0, block_size),
            (width + 1, 4 * in_channels, block_size),
            False,
        )
        _copy_block_row(y, frame, block_row, shape, blocks, 0, block_size, True)


@compile_helper
def _compute_frame_gradients(
    x: FloatArray,
    adjoint_weight: FloatArray,
    grad_y: FloatArray,
    grad_x: FloatArray,
    grad_weights: FloatArray,
    shape: LayerShape,
    frame: int,
) -> None:
    """Fills one frame of `grad_x`, and of `grad_weights` (T, 4 C_in, block_size) unless it is empty.

    `adjoint_weight` is (4 block_size, C_in), because each input pixel contributes to 2x2 blocks.
    """
    height, width, in_channels, block_size = shape[1], shape[2], shape[3], shape[7]
    windows = np.zeros((width + 2) * 2 * in_channels, np.float32)
    # The output gradient of the previous and the current block row, as (W + 1, 2, block_size).
    blocks = np.zeros((width + 1) * 2 * block_size, np.float32)
    for block_row in range(height + 1):
        for block_offset in range(0, len(blocks), 2 * block_size):
            for offset in range(block_offset, block_offset + block_size, LANES):
                store_vector(blocks, offset, load_vector(blocks, offset + block_size))
                store_vector(blocks, offset + block_size, make_vector(0.0))
        _copy_block_row(grad_y, frame, block_row, shape, blocks, block_size, 2 * block_size, False)
        if len(grad_weights):
            _gather_windows(x, frame, block_row, shape, windows)
            for column in range(0, width + 1, BLOCKS_PER_CHUNK):
                multiply_matrices(
                    (windows, 2 * column * in_channels, 1, 2 * in_channels),
                    (blocks, (2 * column + 1) * block_size, 2 * block_size),
                    (grad_weights, frame * 4 * in_channels * block_size, block_size),
                    (4 * in_channels, min(BLOCKS_PER_CHUNK, width + 1 - column), block_size),
                    block_row + column > 0,
                )
        if block_row:
            row_offset = (frame * height + block_row - 1) * width * in_channels
            multiply_matrices(
                (blocks, 0, 2 * block_size, 1),
                (adjoint_weight, 0, in_channels),
                (grad_x, row_offset, in_channels),
                (width, 4 * block_size, in_channels),
                False,
            )
            for pixel_offset in range(row_offset, row_offset + width * in_channels, in_channels):
                is_active = has_active_channel(x, pixel_offset, in_channels)
                for offset in range(pixel_offset, pixel_offset + in_channels, LANES):
                    store_vector(
                        grad_x,
                        offset,
                        mask_gradient(load_vector(x, offset), load_vector(grad_x, offset), is_active),
                    )


@compile_kernel
def _compute_output(x: FloatArray, weight: FloatArray, y: FloatArray, shape: LayerShape) -> None:
    for frame in prange(shape[0]):
        _compute_frame_output(x, weight, y, shape, np.int64(frame))


@compile_kernel
def _compute_gradients(
    x: FloatArray,
    adjoint_weight: FloatArray,
    grad_y: FloatArray,
    grad_x: FloatArray,
    grad_weights: FloatArray,
    shape: LayerShape,
) -> None:
    for frame in prange(shape[0]):
        _compute_frame_gradients(x, adjoint_weight, grad_y, grad_x, grad_weights, shape, np.int64(frame))
