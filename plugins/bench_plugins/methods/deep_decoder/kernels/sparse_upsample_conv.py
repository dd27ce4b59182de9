"""ReLU(U x) W + bias and its gradients by sparse products, with about 1/5 of the dense FLOPs.

x is one frame (pixels, C_in), U is bilinear upsampling, and W (C_in, C_out) is a 1x1 convolution. A stencil
is a 2x2 block of input pixels, with up to 2x2 output pixels that are interpolated from it. In a channel where
its four input pixels have the same sign, ReLU commutes with U. The product can therefore be split:

    ReLU(U x) W = U (ReLU(x) W) + R W,    where R = ReLU(U x) - U ReLU(x).

ReLU(x) has a quarter of the output's pixels, and about half of its elements are zero. The correction R is
nonzero only where a channel changes sign within a stencil, in about 10% of the (stencil, channel) pairs.
The identity is exact for any x.

All arrays are flat: a documented shape is their row-major layout. A quad is a 4-tuple with one item for each
of four pixels. A `SparseMatrix` stores *groups* of four pixels, with one *entry* for each channel that is
nonzero in the group. *Packed* weights are W stored in contiguous blocks of columns.
"""

from typing import Any

import numpy as np

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper, compile_inline
from bench_plugins.methods.common.kernels.simd import LANES
from bench_plugins.methods.deep_decoder.kernels.bilinear import (
    BlockLayout,
    BlockShape,
    Stencils,
    backpropagate_upsampling,
    get_input_offsets,
    get_output_offsets,
    get_stencil_weights,
    upsample_quad,
)
from bench_plugins.methods.deep_decoder.kernels.normalization import allocate_zeros, fill_rows, sum_columns
from bench_plugins.methods.deep_decoder.kernels.quad_ops import (
    Quad,
    accumulate_quad,
    backpropagate_relu,
    load_quad,
    rectify_quad,
    store_quad,
    subtract_quads,
)
from bench_plugins.methods.deep_decoder.kernels.sparse_matrix import (
    SparseMatrix,
    add_product,
    allocate_matrix,
    backpropagate_product,
    gather_group,
    get_group,
    scatter_group,
)

GROUPS_PER_CHUNK = 32
"""The number of four-pixel groups of ReLU(x) that are gathered and multiplied at a time."""


@compile_inline
def _get_consecutive_offsets(first_pixel: int, pixel_count: int, channel_count: int) -> Quad:
    """Returns the offsets of four consecutive pixels, clamped to the last of `pixel_count` pixels."""
    last_pixel = pixel_count - 1
    return (
        first_pixel * channel_count,
        min(first_pixel + 1, last_pixel) * channel_count,
        min(first_pixel + 2, last_pixel) * channel_count,
        min(first_pixel + 3, last_pixel) * channel_count,
    )


@compile_helper
def _gather_rectified_input(matrix: SparseMatrix, x: FloatArray, first_pixel: int, shape: BlockShape) -> int:
    """Fills `matrix` with the chunk of ReLU(x) that starts at `first_pixel`, and returns its group count."""
    in_channels, out_channels = shape[:2]
    pixel_count = len(x) // in_channels
    group_count = min(GROUPS_PER_CHUNK, (pixel_count - first_pixel + 3) // 4)
    for group in range(group_count):
        pixel = first_pixel + 4 * group
        gather_group(
            matrix,
            group,
            x,
            _get_consecutive_offsets(pixel, pixel_count, in_channels),
            in_channels,
            _get_consecutive_offsets(pixel, pixel_count, out_channels),
            False,
        )
    # If `pixel_count` is not a multiple of 4, the last group repeats the last pixel. Zero the repetitions, so
    # that the gradients count that pixel once.
    start, stop, _ = get_group(matrix, group_count - 1)
    for pixel in range(pixel_count - first_pixel - 4 * (group_count - 1), 4):
        for entry in range(start, stop):
            matrix.data[matrix.input_rows[pixel] + entry] = 0
    for entry in range(0, stop, LANES):
        store_quad(
            matrix.data,
            matrix.value_rows,
            entry,
            rectify_quad(load_quad(matrix.data, matrix.input_rows, entry)),
        )
    return group_count


@compile_helper
def _gather_corrections(
    matrix: SparseMatrix, x: FloatArray, row: Any, columns: Stencils, shape: BlockShape
) -> None:
    """Fills `matrix` with the correction R for one `row` of stencils, with one group per stencil."""
    in_channels, out_channels, input_width, output_width = shape
    for group, column in enumerate(columns):
        gather_group(
            matrix,
            group,
            x,
            get_input_offsets(row, column, input_width, in_channels),
            in_channels,
            get_output_offsets(row, column, output_width, out_channels),
            True,
        )
    for group, column in enumerate(columns):
        (start, stop, _), weights = get_group(matrix, group), get_stencil_weights(row, column)
        # An empty group runs one iteration too, which is cheaper than a mispredicted branch.
        for entry in range(start, max(stop, start + 1), LANES):
            inputs = load_quad(matrix.data, matrix.input_rows, entry)
            store_quad(
                matrix.data,
                matrix.value_rows,
                entry,
                subtract_quads(
                    rectify_quad(upsample_quad(weights, inputs)), upsample_quad(weights, rectify_quad(inputs))
                ),
            )


@compile_helper
def compute_output(
    x: FloatArray, packed_weight: FloatArray, bias: FloatArray, y: FloatArray, layout: BlockLayout
) -> None:
    """Fills `y` (output pixels, C_out) with ReLU(U x) W + bias, for one frame `x` (input pixels, C_in)."""
    rows, columns, shape = layout
    in_channels, out_channels, input_width, output_width = shape
    coarse_y = np.empty(len(x) // in_channels * out_channels, np.float32)  # ReLU(x) W + bias
    matrix = allocate_matrix(max(GROUPS_PER_CHUNK, len(columns)), in_channels)
    for pixel in range(0, len(x) // in_channels, 4 * GROUPS_PER_CHUNK):
        fill_rows(coarse_y[pixel * out_channels : (pixel + 4 * GROUPS_PER_CHUNK) * out_channels], bias)
        add_product(
            matrix,
            _gather_rectified_input(matrix, x, pixel, shape),
            packed_weight,
            coarse_y,
            in_channels,
            out_channels,
        )
    for row in rows:
        for column in columns:
            sources, targets = (
                get_input_offsets(row, column, input_width, out_channels),
                get_output_offsets(row, column, output_width, out_channels),
            )
            weights = get_stencil_weights(row, column)
            for channel in range(0, out_channels, LANES):
                store_quad(y, targets, channel, upsample_quad(weights, load_quad(coarse_y, sources, channel)))
        _gather_corrections(matrix, x, row, columns, shape)
        add_product(matrix, len(columns), packed_weight, y, in_channels, out_channels)


@compile_helper
def compute_gradients(
    x: FloatArray,
    weight: FloatArray,
    gains: FloatArray,
    grad_y: FloatArray,
    grad_x: FloatArray,
    packed_grad: FloatArray,
    layout: BlockLayout,
) -> FloatArray:
    """Backpropagates through `compute_output` for one frame, where W = diag(gains) weight.

    Args:
        x: The input, (input pixels, C_in).
        weight: The unpacked convolution weights, (C_in, C_out).
        gains: The channel normalization's learned scale divided by the standard deviation, (C_in,).
        grad_y: The output gradient, (output pixels, C_out).
        grad_x: Accumulates the gradient with respect to `x`.
        packed_grad: Accumulates ReLU(U x)ᵀ `grad_y`, in the layout of packed weights.
        layout: The stencils and the shape of the block.

    Returns:
        The gradient with respect to the bias, (C_out,), followed by C_out Kahan compensation terms.
    """
    rows, columns, shape = layout
    in_channels, out_channels, input_width, output_width = shape
    pixel_count = len(x) // in_channels
    grad_coarse_y = allocate_zeros(pixel_count * out_channels)
    matrix = allocate_matrix(max(GROUPS_PER_CHUNK, len(columns)), in_channels)
    for row in rows:
        for column in columns:
            targets, sources = (
                get_input_offsets(row, column, input_width, out_channels),
                get_output_offsets(row, column, output_width, out_channels),
            )
            weights = get_stencil_weights(row, column)
            for channel in range(0, out_channels, LANES):
                accumulate_quad(
                    grad_coarse_y,
                    targets,
                    channel,
                    backpropagate_upsampling(weights, load_quad(grad_y, sources, channel)),
                )
        # The term R W.
        _gather_corrections(matrix, x, row, columns, shape)
        backpropagate_product(matrix, len(columns), weight, grad_y, packed_grad, in_channels, out_channels)
        for group, column in enumerate(columns):
            (start, stop, _), weights = get_group(matrix, group), get_stencil_weights(row, column)
            for entry in range(start, stop, LANES):
                inputs, grad_correction = (
                    load_quad(matrix.data, matrix.input_rows, entry),
                    load_quad(matrix.data, matrix.gradient_rows, entry),
                )
                grad_inputs = subtract_quads(
                    backpropagate_upsampling(
                        weights, backpropagate_relu(upsample_quad(weights, inputs), grad_correction)
                    ),
                    backpropagate_relu(inputs, backpropagate_upsampling(weights, grad_correction)),
                )
                store_quad(matrix.data, matrix.value_rows, entry, grad_inputs)
            scatter_group(
                matrix, group, grad_x, get_input_offsets(row, column, input_width, in_channels), gains
            )
    # The term ReLU(x) W.
    for pixel in range(0, pixel_count, 4 * GROUPS_PER_CHUNK):
        group_count = _gather_rectified_input(matrix, x, pixel, shape)
        backpropagate_product(
            matrix, group_count, weight, grad_coarse_y, packed_grad, in_channels, out_channels
        )
        for entry in range(0, get_group(matrix, group_count - 1)[1], LANES):
            grad_inputs = backpropagate_relu(
                load_quad(matrix.data, matrix.input_rows, entry),
                load_quad(matrix.data, matrix.gradient_rows, entry),
            )
            store_quad(matrix.data, matrix.value_rows, entry, grad_inputs)
        for group in range(group_count):
            scatter_group(
                matrix,
                group,
                grad_x,
                _get_consecutive_offsets(pixel + 4 * group, pixel_count, in_channels),
                gains,
            )
    return sum_columns(grad_coarse_y, out_channels)
