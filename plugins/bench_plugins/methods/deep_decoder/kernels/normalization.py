"""Channel normalization over the pixels of one frame, and the summation routines that it needs.

For a block's input `x`, h is ReLU(x), after upsampling if the block has any. The normalized activations are
`gain * (h - mean) + shift`, where `gain = scale / std`. The flat array `statistics` has the shape (3, C),
with the rows `mean`, `1 / std` and `gain`.
"""

import numpy as np

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper, compile_inline
from bench_plugins.methods.common.kernels.simd import LANES, Vector, load_vector, make_vector, store_vector
from bench_plugins.methods.deep_decoder.kernels import NORMALIZATION_EPSILON


@compile_helper
def allocate_zeros(size: int) -> FloatArray:
    return np.zeros(size, np.float32)


@compile_inline
def add_kahan(sums: FloatArray, offset: int, value: Vector) -> None:
    """Adds `value` at `offset` by Kahan summation. The second half of `sums` holds the compensation terms."""
    compensation_offset = offset + len(sums) // 2
    old_sum, term = load_vector(sums, offset), value + load_vector(sums, compensation_offset)
    new_sum = old_sum + term
    store_vector(sums, offset, new_sum)
    store_vector(sums, compensation_offset, term - (new_sum - old_sum))


@compile_helper
def finalize_statistics(
    sums: FloatArray, x: FloatArray, pixel_count: int, scale: FloatArray, statistics: FloatArray
) -> None:
    """Fills `statistics` from `sums`, whose first two rows are the sums of h - pivot and (h - pivot)².

    The pivot (C,) is ReLU of the first pixel of `x`. Subtracting it avoids cancellation in the variance.
    """
    channel_count = len(scale)
    for channel in range(channel_count):
        mean = sums[channel] / pixel_count
        inverse_std = 1 / np.sqrt(
            max(sums[channel_count + channel] / pixel_count - mean * mean, 0.0) + NORMALIZATION_EPSILON
        )
        statistics[channel], statistics[channel_count + channel] = max(x[channel], 0.0) + mean, inverse_std
        statistics[2 * channel_count + channel] = scale[channel] * inverse_std


@compile_helper
def scale_and_transpose_weight(weight: FloatArray, gains: FloatArray) -> FloatArray:
    """Returns diag(gains) `weight`, transposed from (C_in, C_out) to (C_out, C_in)."""
    folded_weight, in_channels, out_channels = (
        allocate_zeros(len(weight)),
        len(gains),
        len(weight) // len(gains),
    )
    for channel in range(in_channels):
        for out_channel in range(out_channels):
            folded_weight[out_channel * in_channels + channel] = (
                gains[channel] * weight[channel * out_channels + out_channel]
            )
    return folded_weight


@compile_helper
def backpropagate_statistics(
    statistics: FloatArray, grad_scale: FloatArray, grad_shift: FloatArray, pixel_count: int
) -> FloatArray:
    """Returns the (2, C) rows `slope` and `intercept` of the gradient that flows through `mean` and `std`.

    That part of the gradient of h is `slope * (h - mean) + intercept`. This function also multiplies
    `grad_scale` in place by 1 / std, so the caller must pass the gradient of `gain`, not of `scale`.
    """
    channel_count = len(grad_scale)
    coefficients = allocate_zeros(2 * channel_count)
    for channel in range(channel_count):
        inverse_std, factor = (
            statistics[channel_count + channel],
            -statistics[2 * channel_count + channel] / pixel_count,
        )
        grad_scale[channel] *= inverse_std
        coefficients[channel] = factor * inverse_std * grad_scale[channel]
        coefficients[channel_count + channel] = factor * grad_shift[channel]
    return coefficients


@compile_helper
def sum_columns(matrix: FloatArray, column_count: int) -> FloatArray:
    """Returns the column sums of a (rows, column_count) matrix, then their Kahan compensation terms."""
    sums, chunk_size = allocate_zeros(2 * column_count), 16 * column_count
    for start in range(0, len(matrix), chunk_size):
        for column in range(0, column_count, LANES):
            chunk_sum = make_vector(0.0)
            for offset in range(start + column, min(start + chunk_size, len(matrix)), column_count):
                chunk_sum = chunk_sum + load_vector(matrix, offset)
            add_kahan(sums, column, chunk_sum)
    return sums


@compile_helper
def fill_rows(matrix: FloatArray, row: FloatArray) -> None:
    """Copies `row` into every row of `matrix`."""
    for start in range(0, len(matrix), len(row)):
        for column in range(0, len(row), LANES):
            store_vector(matrix, start + column, load_vector(row, column))
