"""The product Y = S W and its gradient, for a sparse S (pixels, C_in) and dense weights W (C_in, C_out).

S is computed from `x` (pixels, C_in), the input of a deep decoder's block, and its zeros come from ReLU.
A `Quad` is a 4-tuple with one item for each of four pixels, and a SIMD vector holds `LANES` floats.

Neighboring pixels tend to be zero in the same channels. S is therefore stored in *groups* of four pixels
that share one list of nonzero channels, which makes the products nearly as efficient as dense ones. An
*entry* is one channel of one group, and has a value for each of the four pixels.

*Packed* weights have the shape (panels, C_in, `PANEL_WIDTH`), where a *panel* is `PANEL_WIDTH` consecutive
columns of W. Each panel is then contiguous, and stays in the L1 cache while it is used.
"""

from typing import NamedTuple

import numpy as np

from bench_plugins.methods.common.kernels.compilation import (
    FloatArray,
    IndexArray,
    compile_helper,
    compile_inline,
)
from bench_plugins.methods.common.kernels.simd import (
    LANES,
    copy_float,
    count_trailing_zeros,
    get_positive_bitmask,
    load_float,
    load_int,
    load_vector,
    make_vector,
    store_vector,
    sum_lanes,
)
from bench_plugins.methods.deep_decoder.kernels.quad_ops import (
    Quad,
    add_dot_product,
    load_quad,
    load_scalar_quad,
    multiply_add_quad,
    store_quad,
)

PANEL_WIDTH = 2 * LANES


class SparseMatrix(NamedTuple):
    """The sparsity pattern of S, and an input, a value and a gradient for each pixel of each entry."""

    groups: IndexArray
    """(groups, 6): the start and stop of the group's entries, and the offsets of its four pixels in Y."""
    channels: IndexArray
    """(entries,): the channel of each entry."""
    data: FloatArray
    """(12, entries). `input_rows`, `value_rows` and `gradient_rows` each hold the offsets of four rows."""
    input_rows: Quad
    """The rows of `data`, one per pixel, that hold the gathered elements of the block's input `x`."""
    value_rows: Quad
    """The rows of `data` that hold the elements of S. The backward pass reuses them for the gradient of x."""
    gradient_rows: Quad
    """The rows of `data` that hold the gradient with respect to the elements of S."""


@compile_helper
def allocate_matrix(max_groups: int, channel_count: int) -> SparseMatrix:
    size = max_groups * channel_count + PANEL_WIDTH  # padded, because vector loads read past the last entry
    return SparseMatrix(
        np.empty(6 * max_groups, np.int64),
        np.empty(size, np.int64),
        np.empty(12 * size, np.float32),
        (0, size, 2 * size, 3 * size),
        (4 * size, 5 * size, 6 * size, 7 * size),
        (8 * size, 9 * size, 10 * size, 11 * size),
    )


@compile_inline
def get_group(matrix: SparseMatrix, group: int) -> tuple[int, int, Quad]:
    """Returns the start and stop of the entries of `group`, and the offsets of its pixels in Y."""
    groups, offset = matrix.groups, 6 * group
    y_offsets = (
        load_int(groups, offset + 2),
        load_int(groups, offset + 3),
        load_int(groups, offset + 4),
        load_int(groups, offset + 5),
    )
    return load_int(groups, offset), load_int(groups, offset + 1), y_offsets


@compile_inline
def gather_group(
    matrix: SparseMatrix,
    group: int,
    x: FloatArray,
    x_offsets: Quad,
    channel_count: int,
    y_offsets: Quad,
    mixed_signs_only: bool,
) -> None:
    """Creates the entries of `group` from the four pixels of `x` at `x_offsets`, and fills `input_rows`.

    A channel gets an entry if it is positive at any of the pixels. With `mixed_signs_only`, the channel must
    also be nonpositive at one of the pixels. Groups must be gathered in order.
    """
    start = stop = load_int(matrix.groups, 6 * group - 5) if group else 0  # the previous group's stop
    for first_channel in range(0, channel_count, 64):
        bitmask = 0
        for channel in range(first_channel, min(first_channel + 64, channel_count), LANES):
            pixels = load_quad(x, x_offsets, channel)
            masks = (
                get_positive_bitmask(pixels[0]),
                get_positive_bitmask(pixels[1]),
                get_positive_bitmask(pixels[2]),
                get_positive_bitmask(pixels[3]),
            )
            excluded = masks[0] & masks[1] & masks[2] & masks[3] if mixed_signs_only else 0
            bitmask |= ((masks[0] | masks[1] | masks[2] | masks[3]) ^ excluded) << (channel - first_channel)
        while bitmask:
            # An unsigned index avoids Numba's check for a negative one.
            channel = matrix.channels[np.uint64(stop)] = first_channel + count_trailing_zeros(bitmask)
            for pixel in range(4):
                copy_float(x, x_offsets[pixel] + channel, matrix.data, matrix.input_rows[pixel] + stop)
            stop, bitmask = stop + 1, bitmask & (bitmask - 1)
    fields = (start, stop, *y_offsets)
    for index in range(6):
        matrix.groups[np.uint64(6 * group + index)] = fields[index]


@compile_inline
def get_packed_offset(in_channel: int, out_channel: int, in_channels: int) -> int:
    """Returns the offset of `W[in_channel, out_channel]` in packed weights."""
    return (out_channel // PANEL_WIDTH * in_channels + in_channel) * PANEL_WIDTH + out_channel % PANEL_WIDTH


@compile_inline
def get_packed_size(in_channels: int, out_channels: int) -> int:
    return (out_channels + PANEL_WIDTH - 1) // PANEL_WIDTH * in_channels * PANEL_WIDTH


@compile_helper
def add_product(
    matrix: SparseMatrix,
    group_count: int,
    packed_weight: FloatArray,
    y: FloatArray,
    in_channels: int,
    out_channels: int,
) -> None:
    """Computes Y += S W for the first `group_count` groups."""
    for left_column in range(0, out_channels, PANEL_WIDTH):
        right_column = min(left_column + LANES, out_channels - LANES)  # the last panel may be half as wide
        for group in range(group_count):
            entry, stop, y_offsets = get_group(matrix, group)
            left, right = load_quad(y, y_offsets, left_column), load_quad(y, y_offsets, right_column)
            while entry < stop:
                offset = left_column * in_channels + load_int(matrix.channels, entry) * PANEL_WIDTH
                values = load_scalar_quad(matrix.data, matrix.value_rows, entry)
                left = multiply_add_quad(left, values, load_vector(packed_weight, offset))
                right = multiply_add_quad(right, values, load_vector(packed_weight, offset + LANES))
                entry += 1
            store_quad(y, y_offsets, right_column, right)
            store_quad(y, y_offsets, left_column, left)


@compile_helper
def backpropagate_product(
    matrix: SparseMatrix,
    group_count: int,
    weight: FloatArray,
    grad_y: FloatArray,
    packed_grad: FloatArray,
    in_channels: int,
    out_channels: int,
) -> None:
    """Sets the entries' gradients to `grad_y` Wᵀ, and adds Sᵀ `grad_y` to `packed_grad`.

    `weight` is W, unpacked. `packed_grad` has the layout of packed weights.
    """
    zero = make_vector(0.0)
    for group in range(group_count):
        start, stop, y_offsets = get_group(matrix, group)
        for entry in range(start, stop, 2):  # two entries share each load of `grad_y`
            first_row, second_row = (
                load_int(matrix.channels, entry) * out_channels,
                load_int(matrix.channels, min(entry + 1, stop - 1)) * out_channels,
            )
            first_sums = second_sums = zero, zero, zero, zero
            for column in range(0, out_channels, LANES):
                gradient = load_quad(grad_y, y_offsets, column)
                first_sums = multiply_add_quad(first_sums, gradient, load_vector(weight, first_row + column))
                second_sums = multiply_add_quad(
                    second_sums, gradient, load_vector(weight, second_row + column)
                )
            for pixel in range(4):
                target = np.uint64(matrix.gradient_rows[pixel] + entry)
                matrix.data[target], matrix.data[target + np.uint64(1)] = (
                    sum_lanes(first_sums[pixel]),
                    sum_lanes(second_sums[pixel]),
                )
    for left_column in range(0, out_channels, PANEL_WIDTH):
        right_column = min(left_column + LANES, out_channels - LANES)
        for group in range(group_count):
            entry, stop, y_offsets = get_group(matrix, group)
            left, right = (
                load_quad(grad_y, y_offsets, left_column),
                load_quad(grad_y, y_offsets, right_column),
            )
            while entry < stop:
                offset = left_column * in_channels + load_int(matrix.channels, entry) * PANEL_WIDTH
                values = load_scalar_quad(matrix.data, matrix.value_rows, entry)
                store_vector(
                    packed_grad, offset, add_dot_product(load_vector(packed_grad, offset), values, left)
                )
                store_vector(
                    packed_grad,
                    offset + LANES,
                    add_dot_product(load_vector(packed_grad, offset + LANES), values, right),
                )
                entry += 1


@compile_inline
def scatter_group(
    matrix: SparseMatrix, group: int, grad_x: FloatArray, x_offsets: Quad, gains: FloatArray
) -> None:
    """Adds the `value_rows` of `group`, times the per-channel factors `gains`, to `grad_x` at `x_offsets`."""
    start, stop, _ = get_group(matrix, group)
    for entry in range(start, stop):
        channel, values = (
            load_int(matrix.channels, entry),
            load_scalar_quad(matrix.data, matrix.value_rows, entry),
        )
        for pixel in range(4):
            grad_x[np.uint64(x_offsets[pixel] + channel)] += load_float(gains, channel) * values[pixel]
