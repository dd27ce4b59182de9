"""The Winograd transforms, and the memory layout of transformed activations.

The layer is ReLU and a 4x4 transposed convolution of stride 2. A *phase* is one of the four subsets of output
pixels with the same (row % 2, column % 2). It is a convolution of the input with a 2x2 *filter*. A 4x4 input
*tile* and a filter are evaluated as polynomials at 5x5 *points*, multiplied there, and interpolated to a 5x5
*patch* of the phase.

Transformed activations have the shape (channel blocks, `POINT_COUNT`, tiles, channels per block), with at
most `BLOCK_DEPTH` channels per block.
"""

import functools
import itertools
from typing import Any

import numpy as np
from numba import prange
from numba.core import cgutils, types

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper, compile_kernel
from bench_plugins.methods.common.kernels.matmul import BLOCK_WIDTH
from bench_plugins.methods.common.kernels.simd import (
    FMA_FLAGS,
    LANES,
    apply_relu,
    define_intrinsic,
    emit_load,
    emit_offset,
    emit_store,
    load_vector,
    make_vector,
    store_vector,
)

LayerShape = tuple[int, int, int, int, int]
"""(frames, input height, input width, input channels, output channels)."""
POINT_COUNT = 25
"""The number of evaluation points: a 5x5 grid."""
BLOCK_DEPTH = 64
"""The length of the summed axis in one matrix multiplication, chosen for the L2 cache."""


def make_winograd_transform(matrix: Any) -> Any:
    """Returns an intrinsic that computes Y = M X Mᵀ for the constant `matrix` M.

    Each element of X and Y is `BLOCK_WIDTH` consecutive floats, one per channel. The intrinsic takes X and
    then Y, each as the four arguments `array, offset, row_stride, column_stride`.
    """
    output_size, input_size = matrix.shape

    def emit_dot_product(builder: Any, coefficients: Any, vectors: Any) -> Any:
        # A coefficient of 1 goes first, so that every other term is one fused multiply-add.
        pairs = sorted(zip(coefficients, vectors, strict=True), key=lambda pair: pair[0] != 1)
        terms = [
            builder.fmul(vector.type([float(coefficient)] * LANES), vector, flags=FMA_FLAGS)
            for coefficient, vector in pairs
            if coefficient
        ]
        return functools.reduce(functools.partial(builder.fadd, flags=FMA_FLAGS), terms)

    @define_intrinsic(types.void)
    def apply_transform(
        builder: Any,
        x: Any,
        x_row_stride: Any,
        x_column_stride: Any,
        y: Any,
        y_row_stride: Any,
        y_column_stride: Any,
    ) -> None:
        with cgutils.for_range(builder, x_row_stride.type(BLOCK_WIDTH // LANES)) as loop:
            x, y = (emit_offset(builder, pointer, loop.index, LANES) for pointer in (x, y))
            mx_columns = []  # the columns of M X
            for j in range(input_size):
                pointer = emit_offset(builder, x, x_column_stride, j)
                x_column = [
                    emit_load(builder, emit_offset(builder, pointer, x_row_stride, i))
                    for i in range(input_size)
                ]
                mx_columns.append([emit_dot_product(builder, row, x_column) for row in matrix])
            for i, j in itertools.product(range(output_size), repeat=2):
                target = emit_offset(builder, emit_offset(builder, y, y_row_stride, i), y_column_stride, j)
                emit_store(
                    builder,
                    target,
                    emit_dot_product(builder, matrix[j], [column[i] for column in mx_columns]),
                )

    return apply_transform


def _make_evaluation_matrix(coefficient_count: int) -> Any:
    """Returns the (5, coefficient_count) matrix that evaluates a polynomial at four points and at infinity.

    The four points are those that give the smallest rounding error.
    """
    vandermonde = np.vander([0, -0.5, 1, -1.5], coefficient_count, increasing=True)
    return np.vstack([vandermonde, np.eye(coefficient_count)[-1]])


_MATRICES = (
    _make_evaluation_matrix(4),
    _make_evaluation_matrix(2),
    np.linalg.inv(_make_evaluation_matrix(5)).round(12),
)
evaluate_tile, evaluate_filter, interpolate_patch = map(make_winograd_transform, _MATRICES)
# The backward pass applies the adjoints of the three forward transforms.
backpropagate_tile, backpropagate_filter, backpropagate_patch = (
    make_winograd_transform(matrix.T) for matrix in _MATRICES
)


@compile_helper
def count_tiles_per_frame(shape: LayerShape) -> int:
    return ((shape[1] + 3) // 4) * ((shape[2] + 3) // 4)


@compile_helper
def locate_tile(tile: int, shape: LayerShape) -> tuple[int, int, int]:
    """Returns the frame, top row and left column of the input tile with index `tile`."""
    tiles_per_row, tiles_per_frame = (shape[2] + 3) // 4, count_tiles_per_frame(shape)
    return tile // tiles_per_frame, tile % tiles_per_frame // tiles_per_row * 4, tile % tiles_per_row * 4


@compile_helper
def get_strides(shape: LayerShape, channel_count: int) -> tuple[int, int]:
    """Returns the strides of the point axis and of the tile axis of transformed activations.

    The tile count is rounded up to an odd number, so that the points map to different cache sets.
    """
    tile_stride = min(channel_count, BLOCK_DEPTH)
    return (shape[0] * count_tiles_per_frame(shape) | 1) * tile_stride, tile_stride


@compile_helper
def get_transformed_offset(tile: int, channel: int, point_stride: int, tile_stride: int) -> int:
    """Returns the offset of the first point of `tile` and `channel` in transformed activations."""
    return channel // BLOCK_DEPTH * POINT_COUNT * point_stride + tile * tile_stride + channel % BLOCK_DEPTH


@compile_helper
def _transform_input_tiles(
    x: FloatArray, transformed: FloatArray, shape: LayerShape, start: int, stop: int
) -> None:
    """Transforms tiles `start:stop` of ReLU(x). Pixels outside the frame are zero."""
    _, height, width, channel_count, _ = shape
    point_stride, tile_stride = get_strides(shape, channel_count)
    buffer = np.empty(4 * 4 * BLOCK_WIDTH, np.float32)
    for tile in range(start, stop):
        frame, top, left = locate_tile(tile, shape)
        for channel in range(0, channel_count, BLOCK_WIDTH):
            for i in range(4):
                for j in range(4):
                    is_inside = top + i < height and left + j < width
                    source = ((frame * height + top + i) * width + left + j) * channel_count + channel
                    for lane in range(0, BLOCK_WIDTH, LANES):
                        value = apply_relu(load_vector(x, source + lane)) if is_inside else make_vector(0.0)
                        store_vector(buffer, (4 * i + j) * BLOCK_WIDTH + lane, value)
            target = get_transformed_offset(tile, channel, point_stride, tile_stride)
            evaluate_tile(
                buffer, 0, 4 * BLOCK_WIDTH, BLOCK_WIDTH, transformed, target, 5 * point_stride, point_stride
            )


@compile_helper
def _transform_gradient_patches(
    grad_y: FloatArray, transformed: FloatArray, shape: LayerShape, start: int, stop: int
) -> None:
    """Transforms the output gradient of tiles `start:stop`.

    The four patches of a tile interleave to 10x10 output pixels. The channel axis of `transformed` is
    (phase, output channel).
    """
    height, width, channel_count = 2 * shape[1], 2 * shape[2], shape[4]
    point_stride, tile_stride = get_strides(shape, 4 * channel_count)
    padded = np.empty(10 * 10 * BLOCK_WIDTH, np.float32)
    for tile in range(start, stop):
        frame, top, left = locate_tile(tile, shape)
        for channel in range(0, channel_count, BLOCK_WIDTH):
            corner = ((frame * height + 2 * top - 1) * width + 2 * left - 1) * channel_count + channel
            source, row_stride, column_stride = grad_y, width * channel_count, channel_count
            if not (0 < 2 * top < height - 8 and 0 < 2 * left < width - 8):  # the patches cross the border
                for i in range(10):
                    for j in range(10):
                        is_inside = 0 < 2 * top + i <= height and 0 < 2 * left + j <= width
                        for lane in range(0, BLOCK_WIDTH, LANES):
                            offset = corner + i * row_stride + j * column_stride + lane
                            value = load_vector(grad_y, offset) if is_inside else make_vector(0.0)
                            store_vector(padded, (10 * i + j) * BLOCK_WIDTH + lane, value)
                source, corner, row_stride, column_stride = padded, 0, 10 * BLOCK_WIDTH, BLOCK_WIDTH
            for phase in range(4):
                offset = corner + phase // 2 * row_stride + phase % 2 * column_stride
                target = get_transformed_offset(
                    tile, phase * channel_count + channel, point_stride, tile_stride
                )
                backpropagate_patch(
                    source,
                    offset,
                    2 * row_stride,
                    2 * column_stride,
                    transformed,
                    target,
                    5 * point_stride,
                    point_stride,
                )


@compile_kernel
def transform_activations(
    source: FloatArray, transformed: FloatArray, shape: LayerShape, is_gradient: bool
) -> None:
    """Fills `transformed` from the layer's input, or from its output gradient if `is_gradient`."""
    tile_count = shape[0] * count_tiles_per_frame(shape)
    for chunk in prange((tile_count + 3) // 4):
        start = 4 * np.int64(chunk)
        if is_gradient:
            _transform_gradient_patches(source, transformed, shape, start, min(start + 4, tile_count))
        else:
            _transform_input_tiles(source, transformed, shape, start, min(start + 4, tile_count))
