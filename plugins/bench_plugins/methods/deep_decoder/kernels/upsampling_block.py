"""A hidden block of the deep decoder: bilinear upsampling U, ReLU, channel normalization and 1x1 convolution.

The normalization is folded into the convolution's weights and bias. `dense_upsample_conv` and
`sparse_upsample_conv` therefore only compute ReLU(U x) W + bias, and its gradients at fixed statistics.

`statistics` is (3, C_in): the mean and 1 / std of h = ReLU(U x) over the pixels, and gain = scale / std.
A *stencil* maps 2x2 input pixels to up to 2x2 output pixels, and `layout` lists the stencils by row and
column. A *quad* is a 4-tuple with one item for each of four pixels. *Packed* weights are stored in contiguous
panels of `PANEL_WIDTH` output channels. Arrays are flat, and a SIMD vector holds `LANES` channels.
"""

import numpy as np

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper
from bench_plugins.methods.common.kernels.simd import (
    LANES,
    apply_relu,
    load_vector,
    make_vector,
    store_vector,
    sum_lanes,
)
from bench_plugins.methods.deep_decoder.kernels import dense_upsample_conv, sparse_upsample_conv
from bench_plugins.methods.deep_decoder.kernels.bilinear import (
    BlockLayout,
    backpropagate_upsampling,
    get_input_offsets,
    get_stencil_weights,
    upsample_quad,
)
from bench_plugins.methods.deep_decoder.kernels.normalization import (
    add_kahan,
    allocate_zeros,
    backpropagate_statistics,
    finalize_statistics,
)
from bench_plugins.methods.deep_decoder.kernels.quad_ops import (
    accumulate_quad,
    add_dot_product,
    backpropagate_relu,
    load_quad,
    multiply_add_quad,
    rectify_quad,
    subtract_quads,
)
from bench_plugins.methods.deep_decoder.kernels.sparse_matrix import (
    PANEL_WIDTH,
    get_packed_offset,
    get_packed_size,
)


@compile_helper
def _compute_statistics(
    x: FloatArray, scale: FloatArray, statistics: FloatArray, pixel_count: int, layout: BlockLayout
) -> None:
    """Fills `statistics` for h = ReLU(U x), which has `pixel_count` pixels, without storing h."""
    rows, columns, (in_channels, _, input_width, _) = layout
    sums, minus_one = allocate_zeros(4 * in_channels), np.float32(-1)
    for row in rows:
        for channel in range(0, in_channels, LANES):
            row_sum, row_square_sum, pivot = (
                make_vector(0.0),
                make_vector(0.0),
                apply_relu(load_vector(x, channel)),
            )
            for column in columns:
                weights = get_stencil_weights(row, column)
                h = rectify_quad(
                    upsample_quad(
                        weights,
                        load_quad(x, get_input_offsets(row, column, input_width, in_channels), channel),
                    )
                )
                # h -= pivot, which is h at the first pixel, to avoid cancellation in the variance. A stencil
                # with fewer than four outputs repeats a pixel with zero weights. The factor of `pivot` is
                # then 0 instead of -1, so the repeated pixel adds nothing to the sums.
                h = multiply_add_quad(
                    h, upsample_quad(weights, (minus_one, minus_one, minus_one, minus_one)), pivot
                )
                row_sum, row_square_sum = (
                    row_sum + ((h[0] + h[1]) + (h[2] + h[3])),
                    row_square_sum + add_dot_product(make_vector(0.0), h, h),
                )
            add_kahan(sums, channel, row_sum)
            add_kahan(sums, in_channels + channel, row_square_sum)
    finalize_statistics(sums, x, pixel_count, scale, statistics)


@compile_helper
def compute_frame_output(
    x: FloatArray,
    scale: FloatArray,
    shift: FloatArray,
    weight: FloatArray,
    statistics: FloatArray,
    y: FloatArray,
    layout: BlockLayout,
) -> None:
    """Fills `statistics` and `y` (output pixels, C_out) for one frame `x` (input pixels, C_in)."""
    in_channels, out_channels = layout[2][:2]
    _compute_statistics(x, scale, statistics, len(y) // out_channels, layout)
    folded_weight, bias = (
        allocate_zeros(get_packed_size(in_channels, out_channels)),
        allocate_zeros(out_channels),
    )
    for channel in range(in_channels):
        mean, gain = statistics[channel], statistics[2 * in_channels + channel]
        for out_channel in range(0, out_channels, LANES):
            weights = load_vector(weight, channel * out_channels + out_channel)
            store_vector(folded_weight, get_packed_offset(channel, out_channel, in_channels), gain * weights)
            store_vector(
                bias, out_channel, load_vector(bias, out_channel) + (shift[channel] - gain * mean) * weights
            )
    if out_channels <= PANEL_WIDTH:
        dense_upsample_conv.compute_output(x, folded_weight, bias, y, layout)
    else:
        sparse_upsample_conv.compute_output(x, folded_weight, bias, y, layout)


@compile_helper
def compute_frame_gradients(
    inputs: tuple[FloatArray, ...],
    grad_x: FloatArray,
    grad_scale: FloatArray,
    grad_shift: FloatArray,
    grad_weight: FloatArray,
    layout: BlockLayout,
) -> None:
    """Fills the four gradients of one frame. `inputs` is (x, shift, weight, statistics, grad_y)."""
    x, shift, weight, statistics, grad_y = inputs
    rows, columns, (in_channels, out_channels, input_width, _) = layout
    grad_x.fill(0)
    gains, grad_folded = (
        statistics[2 * in_channels :],
        allocate_zeros(get_packed_size(in_channels, out_channels)),
    )
    if out_channels <= PANEL_WIDTH:
        grad_bias = dense_upsample_conv.compute_gradients(
            x, weight, gains, grad_y, grad_x, grad_folded, layout
        )
    else:
        grad_bias = sparse_upsample_conv.compute_gradients(
            x, weight, gains, grad_y, grad_x, grad_folded, layout
        )
    # Convert the gradients of the folded weights and bias to those of the parameters.
    for channel in range(in_channels):
        scale_sum, shift_sum = make_vector(0.0), make_vector(0.0)
        for out_channel in range(0, out_channels, LANES):
            grad_sum, weights = (
                load_vector(grad_bias, out_channel),
                load_vector(weight, channel * out_channels + out_channel),
            )
            # The sum over pixels of (h - mean) grad_y.
            correlation = (
                load_vector(grad_folded, get_packed_offset(channel, out_channel, in_channels))
                - statistics[channel] * grad_sum
            )
            store_vector(
                grad_weight,
                channel * out_channels + out_channel,
                gains[channel] * correlation + shift[channel] * grad_sum,
            )
            scale_sum, shift_sum = scale_sum + weights * correlation, shift_sum + weights * grad_sum
        grad_scale[channel], grad_shift[channel] = sum_lanes(scale_sum), sum_lanes(shift_sum)
    # Add the gradient that flows through the mean and the standard deviation.
    coefficients = backpropagate_statistics(statistics, grad_scale, grad_shift, len(grad_y) // out_channels)
    for row in rows:
        for column in columns:
            offsets, stencil_weights = (
                get_input_offsets(row, column, input_width, in_channels),
                get_stencil_weights(row, column),
            )
            for channel in range(0, in_channels, LANES):
                mean, intercept = (
                    load_vector(statistics, channel),
                    load_vector(coefficients, in_channels + channel),
                )
                upsampled = upsample_quad(stencil_weights, load_quad(x, offsets, channel))
                grad_h = multiply_add_quad(
                    (intercept, intercept, intercept, intercept),
                    subtract_quads(upsampled, (mean, mean, mean, mean)),
                    load_vector(coefficients, channel),
                )
                accumulate_quad(
                    grad_x,
                    offsets,
                    channel,
                    backpropagate_upsampling(stencil_weights, backpropagate_relu(upsampled, grad_h)),
                )
