"""The last block of the deep decoder: ReLU, channel normalization and 1x1 convolution, with no upsampling.

`statistics` is (3, C_in): the mean and 1 / std of h = ReLU(x) over the pixels, and gain = scale / std.
Arrays are flat, and a SIMD vector holds `LANES` channels.
"""

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper
from bench_plugins.methods.common.kernels.simd import (
    LANES,
    apply_relu,
    load_float,
    load_vector,
    make_vector,
    select_if_positive,
    store_vector,
    sum_lanes,
)
from bench_plugins.methods.deep_decoder.kernels.normalization import (
    add_kahan,
    allocate_zeros,
    backpropagate_statistics,
    finalize_statistics,
    scale_and_transpose_weight,
)

PIXELS_PER_CHUNK = 16
"""The number of pixels that are summed in registers before each Kahan addition."""


@compile_helper
def compute_frame_output(
    x: FloatArray,
    scale: FloatArray,
    shift: FloatArray,
    weight: FloatArray,
    statistics: FloatArray,
    y: FloatArray,
) -> None:
    """Fills `statistics` and `y` (C_out, pixels) for one frame `x` (pixels, C_in). C_out is 1 or 3."""
    in_channels = len(scale)
    pixel_count, out_channels = len(x) // in_channels, len(weight) // in_channels
    # Kahan sums of h - pivot and its square. Subtracting the first pixel, `pivot`, avoids cancellation.
    sums = allocate_zeros(4 * in_channels)
    for start in range(0, pixel_count, PIXELS_PER_CHUNK):
        for channel in range(0, in_channels, LANES):
            chunk_sum, chunk_square_sum, pivot = (
                make_vector(0.0),
                make_vector(0.0),
                apply_relu(load_vector(x, channel)),
            )
            for pixel in range(start, min(start + PIXELS_PER_CHUNK, pixel_count)):
                centered = apply_relu(load_vector(x, pixel * in_channels + channel)) - pivot
                chunk_sum, chunk_square_sum = chunk_sum + centered, chunk_square_sum + centered * centered
            add_kahan(sums, channel, chunk_sum)
            add_kahan(sums, in_channels + channel, chunk_square_sum)
    finalize_statistics(sums, x, pixel_count, scale, statistics)

    folded_weight, bias = (
        scale_and_transpose_weight(weight, statistics[2 * in_channels :]),
        allocate_zeros(out_channels),
    )
    for offset in range(len(weight)):
        bias[offset % out_channels] += shift[offset // out_channels] * weight[offset]
    for start in range(0, pixel_count, PIXELS_PER_CHUNK):
        for out_channel in range(out_channels):
            for pixel in range(start, min(start + PIXELS_PER_CHUNK, pixel_count)):
                products = make_vector(0.0)
                for channel in range(0, in_channels, LANES):
                    centered = apply_relu(load_vector(x, pixel * in_channels + channel)) - load_vector(
                        statistics, channel
                    )
                    products = products + centered * load_vector(
                        folded_weight, out_channel * in_channels + channel
                    )
                y[out_channel * pixel_count + pixel] = sum_lanes(products) + bias[out_channel]


@compile_helper
def compute_frame_gradients(
    inputs: tuple[FloatArray, ...],
    grad_x: FloatArray,
    grad_scale: FloatArray,
    grad_shift: FloatArray,
    grad_weight: FloatArray,
) -> None:
    """Fills the four gradients of one frame. `inputs` is (x, shift, weight, statistics, grad_y)."""
    x, shift, weight, statistics, grad_y = inputs
    in_channels = len(shift)
    pixel_count, out_channels = len(x) // in_channels, len(weight) // in_channels
    # Kahan sums over pixels: of (h - mean) grad_y as (C_out, C_in), and of grad_y as (C_out, LANES).
    correlations, grad_sums = allocate_zeros(2 * len(weight)), allocate_zeros(2 * out_channels * LANES)
    for start in range(0, pixel_count, PIXELS_PER_CHUNK):
        for out_channel in range(out_channels):
            chunk_grad_sum = make_vector(0.0)
            for channel in range(0, in_channels, LANES):
                chunk_correlation, chunk_grad_sum, mean = (
                    make_vector(0.0),
                    make_vector(0.0),
                    load_vector(statistics, channel),
                )
                for pixel in range(start, min(start + PIXELS_PER_CHUNK, pixel_count)):
                    gradient = load_float(grad_y, out_channel * pixel_count + pixel)
                    chunk_correlation = chunk_correlation + gradient * (
                        apply_relu(load_vector(x, pixel * in_channels + channel)) - mean
                    )
                    chunk_grad_sum = gradient + chunk_grad_sum
                add_kahan(correlations, out_channel * in_channels + channel, chunk_correlation)
            add_kahan(grad_sums, out_channel * LANES, chunk_grad_sum)

    for channel in range(in_channels):
        grad_scale[channel] = grad_shift[channel] = 0
        for out_channel in range(out_channels):
            offset, correlation, grad_sum = (
                channel * out_channels + out_channel,
                correlations[out_channel * in_channels + channel],
                grad_sums[out_channel * LANES],
            )
            grad_weight[offset] = (
                statistics[2 * in_channels + channel] * correlation + shift[channel] * grad_sum
            )
            grad_scale[channel] += weight[offset] * correlation
            grad_shift[channel] += weight[offset] * grad_sum

    coefficients = backpropagate_statistics(statistics, grad_scale, grad_shift, pixel_count)
    folded_weight = scale_and_transpose_weight(weight, statistics[2 * in_channels :])
    for pixel in range(pixel_count):
        for channel in range(0, in_channels, LANES):
            values = load_vector(x, pixel * in_channels + channel)
            grad_h = load_vector(coefficients, channel) * (
                values - load_vector(statistics, channel)
            ) + load_vector(coefficients, in_channels + channel)
            grad_h = grad_h + load_float(grad_y, pixel) * load_vector(folded_weight, channel)
            if out_channels == 3:
                grad_h = grad_h + load_float(grad_y, pixel_count + pixel) * load_vector(
                    folded_weight, in_channels + channel
                )
                grad_h = grad_h + load_float(grad_y, 2 * pixel_count + pixel) * load_vector(
                    folded_weight, 2 * in_channels + channel
                )
            store_vector(grad_x, pixel * in_channels + channel, select_if_positive(values, grad_h))
