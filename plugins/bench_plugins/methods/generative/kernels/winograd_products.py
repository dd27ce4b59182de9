"""The matrix products of the Winograd layer and of its two gradients.

The layer is ReLU and a 4x4 transposed convolution of stride 2. A *phase* is one of the four subsets of output
pixels with the same (row % 2, column % 2). It is a convolution of the input with a 2x2 *filter* of four
*taps*. A 4x4 input *tile* and a filter are evaluated as polynomials at 5x5 *points*, multiplied there, and
interpolated to a 5x5 *patch* of the phase.
`transformed_x` and `transformed_grad` hold the input and the output gradient at those points.
`shape` is (frames, input height, input width, input channels, output channels).

Each parallel work item computes `BLOCK_WIDTH` channels of its result, in two scratch arrays: `filters`, of
shape (`POINT_COUNT`, `BLOCK_DEPTH` + 1, `BLOCK_WIDTH`), and `products`, of shape (`POINT_COUNT`,
`BLOCK_TILES` + 1, `BLOCK_WIDTH`). `BLOCK_DEPTH` is the length of the summed axis in one multiplication. The
`+ 1` is padding, which maps the points to different cache sets.
"""

import numpy as np
from numba import prange

from bench_plugins.methods.common.kernels.compilation import (
    FloatArray,
    compile_helper,
    compile_inline,
    compile_kernel,
)
from bench_plugins.methods.common.kernels.matmul import BLOCK_WIDTH, multiply_matrices
from bench_plugins.methods.common.kernels.simd import LANES, copy_float, load_vector, store_vector
from bench_plugins.methods.generative.kernels.relu import has_active_channel, mask_gradient
from bench_plugins.methods.generative.kernels.winograd_transforms import (
    BLOCK_DEPTH,
    POINT_COUNT,
    LayerShape,
    backpropagate_filter,
    backpropagate_tile,
    count_tiles_per_frame,
    evaluate_filter,
    get_strides,
    get_transformed_offset,
    interpolate_patch,
    locate_tile,
)

BLOCK_TILES = 132
"""The number of tiles in one matrix multiplication, chosen for the L2 cache."""
PRODUCT_STRIDE, FILTER_STRIDE = (BLOCK_TILES + 1) * BLOCK_WIDTH, (BLOCK_DEPTH + 1) * BLOCK_WIDTH
"""The strides of the point axis in the scratch arrays `products` and `filters`."""


@compile_helper
def _get_weight_offset(shape: LayerShape, in_channel: int, phase: int, tap: int) -> int:
    """Returns the offset in the weights of element `tap` (0 to 3, row-major) of the 2x2 filter of `phase`."""
    row, column = phase // 2 + tap // 2 * 2, phase % 2 + tap % 2 * 2
    return (in_channel * 16 + row * 4 + column) * shape[4]


@compile_inline
def _multiply_at_points(
    transformed: FloatArray,
    offset: int,
    point_stride: int,
    tile_stride: int,
    filters: FloatArray,
    products: FloatArray,
    size: tuple[int, int],
    accumulate: bool,
) -> None:
    """At each point, computes `products = X @ filters`, or adds to `products` with `accumulate`.

    X is the block of `transformed` that starts at `offset` and has the `size` (tiles, channels).
    """
    for point in range(POINT_COUNT):
        multiply_matrices(
            (transformed, offset + point * point_stride, tile_stride, 1),
            (filters, point * FILTER_STRIDE, BLOCK_WIDTH),
            (products, point * PRODUCT_STRIDE, BLOCK_WIDTH),
            (size[0], size[1], BLOCK_WIDTH),
            accumulate,
        )


@compile_helper
def _compute_output_block(
    transformed_x: FloatArray,
    weight: FloatArray,
    y: FloatArray,
    shape: LayerShape,
    phase_channel: int,
    start: int,
    stop: int,
) -> None:
    """Computes the output of tiles `start:stop`, which must be whole frames because patches overlap.

    `phase_channel` is the block's first index on the flattened (phase, output channel) axis.
    """
    height, width, in_channels, out_channels = 2 * shape[1], 2 * shape[2], shape[3], shape[4]
    phase, out_channel = divmod(phase_channel, out_channels)
    point_stride, tile_stride = get_strides(shape, in_channels)
    filters = np.empty(POINT_COUNT * FILTER_STRIDE, np.float32)
    products = np.empty(POINT_COUNT * PRODUCT_STRIDE, np.float32)
    patch = np.empty(5 * 5 * BLOCK_WIDTH, np.float32)
    for first_tile in range(start, stop, BLOCK_TILES):
        tile_count = min(BLOCK_TILES, stop - first_tile)
        for in_channel in range(0, in_channels, BLOCK_DEPTH):
            depth = min(BLOCK_DEPTH, in_channels - in_channel)
            # With one block of input channels, `filters` is still valid from the previous tiles.
            for k in range(depth if first_tile == start or in_channels > BLOCK_DEPTH else 0):
                source = _get_weight_offset(shape, in_channel + k, phase, 0) + out_channel
                evaluate_filter(
                    weight,
                    source,
                    8 * out_channels,
                    2 * out_channels,
                    filters,
                    k * BLOCK_WIDTH,
                    5 * FILTER_STRIDE,
                    FILTER_STRIDE,
                )
            offset = get_transformed_offset(first_tile, in_channel, point_stride, tile_stride)
            _multiply_at_points(
                transformed_x,
                offset,
                point_stride,
                tile_stride,
                filters,
                products,
                (tile_count, depth),
                in_channel > 0,
            )
        for tile in range(tile_count):
            interpolate_patch(
                products,
                tile * BLOCK_WIDTH,
                5 * PRODUCT_STRIDE,
                PRODUCT_STRIDE,
                patch,
                0,
                5 * BLOCK_WIDTH,
                BLOCK_WIDTH,
            )
            frame, top, left = locate_tile(first_tile + tile, shape)
            for i in range(5):
                for j in range(5):
                    row, column = 2 * (top + i) + phase // 2 - 1, 2 * (left + j) + phase % 2 - 1
                    if 0 <= row < height and 0 <= column < width:
                        target = ((frame * height + row) * width + column) * out_channels + out_channel
                        is_overlap = (i == 0 and top > 0) or (j == 0 and left > 0)
                        for lane in range(0, BLOCK_WIDTH, LANES):
                            value = load_vector(patch, (5 * i + j) * BLOCK_WIDTH + lane)
                            store_vector(
                                y,
                                target + lane,
                                value + load_vector(y, target + lane) if is_overlap else value,
                            )


@compile_helper
def _compute_input_gradient_block(
    transformed_grad: FloatArray,
    weight: FloatArray,
    x: FloatArray,
    grad_x: FloatArray,
    shape: LayerShape,
    in_channel: int,
    first_tile: int,
) -> None:
    """Computes `grad_x` for the block of channels and tiles that starts at `in_channel` and `first_tile`."""
    frame_count, height, width, in_channels, out_channels = shape
    point_stride, tile_stride = get_strides(shape, 4 * out_channels)
    tile_count = min(BLOCK_TILES, frame_count * count_tiles_per_frame(shape) - first_tile)
    filters = np.empty(POINT_COUNT * FILTER_STRIDE, np.float32)
    products = np.empty(POINT_COUNT * PRODUCT_STRIDE, np.float32)
    buffer = np.empty(4 * BLOCK_WIDTH * BLOCK_WIDTH, np.float32)
    for phase_channel in range(0, 4 * out_channels, BLOCK_DEPTH):
        for k in range(0, BLOCK_DEPTH, BLOCK_WIDTH):
            phase, out_channel = divmod(phase_channel + k, out_channels)
            # Transpose the weights into `buffer`, as (output channel j, tap, input channel i).
            for tap in range(4):
                for i in range(BLOCK_WIDTH):
                    source = _get_weight_offset(shape, in_channel + i, phase, tap) + out_channel
                    for j in range(BLOCK_WIDTH):
                        copy_float(weight, source + j, buffer, (4 * j + tap) * BLOCK_WIDTH + i)
            for j in range(BLOCK_WIDTH):
                evaluate_filter(
                    buffer,
                    4 * j * BLOCK_WIDTH,
                    2 * BLOCK_WIDTH,
                    BLOCK_WIDTH,
                    filters,
                    (k + j) * BLOCK_WIDTH,
                    5 * FILTER_STRIDE,
                    FILTER_STRIDE,
                )
        offset = get_transformed_offset(first_tile, phase_channel, point_stride, tile_stride)
        _multiply_at_points(
            transformed_grad,
            offset,
            point_stride,
            tile_stride,
            filters,
            products,
            (tile_count, BLOCK_DEPTH),
            phase_channel > 0,
        )
    for tile in range(tile_count):
        backpropagate_tile(
            products,
            tile * BLOCK_WIDTH,
            5 * PRODUCT_STRIDE,
            PRODUCT_STRIDE,
            buffer,
            0,
            4 * BLOCK_WIDTH,
            BLOCK_WIDTH,
        )
        frame, top, left = locate_tile(first_tile + tile, shape)
        for i in range(min(4, height - top)):
            for j in range(min(4, width - left)):
                target = ((frame * height + top + i) * width + left + j) * in_channels + in_channel
                is_active = has_active_channel(x, target - in_channel, in_channels)
                for lane in range(0, BLOCK_WIDTH, LANES):
                    gradient = load_vector(buffer, (4 * i + j) * BLOCK_WIDTH + lane)
                    store_vector(
                        grad_x,
                        target + lane,
                        mask_gradient(load_vector(x, target + lane), gradient, is_active),
                    )


@compile_helper
def _compute_weight_gradient_block(
    transformed_x: FloatArray,
    transformed_grad: FloatArray,
    grad_weight: FloatArray,
    shape: LayerShape,
    phase_channel: int,
    accumulate: bool,
) -> None:
    """Computes `grad_weight` for the block that starts at `phase_channel`. The summed axis is the tiles."""
    tile_count, in_channels, out_channels = shape[0] * count_tiles_per_frame(shape), shape[3], shape[4]
    phase, out_channel = divmod(phase_channel, out_channels)
    x_point_stride, x_tile_stride = get_strides(shape, in_channels)
    grad_point_stride, grad_tile_stride = get_strides(shape, 4 * out_channels)
    products = np.empty(POINT_COUNT * PRODUCT_STRIDE, np.float32)
    grad_filter = np.empty(2 * 2 * BLOCK_WIDTH, np.float32)
    for in_channel in range(0, in_channels, BLOCK_DEPTH):
        channel_count = min(BLOCK_DEPTH, in_channels - in_channel)
        for point in range(POINT_COUNT):
            for tile in range(0, tile_count, BLOCK_DEPTH):
                x_offset = get_transformed_offset(tile, in_channel, x_point_stride, x_tile_stride)
                grad_offset = get_transformed_offset(tile, phase_channel, grad_point_stride, grad_tile_stride)
                multiply_matrices(
                    (transformed_x, point * x_point_stride + x_offset, 1, x_tile_stride),
                    (transformed_grad, point * grad_point_stride + grad_offset, grad_tile_stride),
                    (products, point * PRODUCT_STRIDE, BLOCK_WIDTH),
                    (channel_count, min(BLOCK_DEPTH, tile_count - tile), BLOCK_WIDTH),
                    tile > 0,
                )
        for k in range(channel_count):
            backpropagate_filter(
                products,
                k * BLOCK_WIDTH,
                5 * PRODUCT_STRIDE,
                PRODUCT_STRIDE,
                grad_filter,
                0,
                2 * BLOCK_WIDTH,
                BLOCK_WIDTH,
            )
            for tap in range(4):
                target = _get_weight_offset(shape, in_channel + k, phase, tap) + out_channel
                for lane in range(0, BLOCK_WIDTH, LANES):
                    value = load_vector(grad_filter, tap * BLOCK_WIDTH + lane)
                    store_vector(
                        grad_weight,
                        target + lane,
                        value + load_vector(grad_weight, target + lane) if accumulate else value,
                    )


@compile_kernel
def compute_output(transformed_x: FloatArray, weight: FloatArray, y: FloatArray, shape: LayerShape) -> None:
    """Fills the layer's output `y`."""
    tiles_per_frame, block_count = count_tiles_per_frame(shape), 4 * shape[4] // BLOCK_WIDTH
    tile_count, chunk_size = (
        shape[0] * tiles_per_frame,
        max(1, BLOCK_TILES // tiles_per_frame) * tiles_per_frame,
    )
    for work_item in prange((tile_count + chunk_size - 1) // chunk_size * block_count):
        chunk, block = divmod(np.int64(work_item), block_count)
        _compute_output_block(
            transformed_x,
            weight,
            y,
            shape,
            block * BLOCK_WIDTH,
            chunk * chunk_size,
            min((chunk + 1) * chunk_size, tile_count),
        )


@compile_kernel
def compute_input_gradient(
    transformed_grad: FloatArray, weight: FloatArray, x: FloatArray, grad_x: FloatArray, shape: LayerShape
) -> None:
    """Fills `grad_x`, the gradient with respect to the input before ReLU."""
    tile_count, block_count = shape[0] * count_tiles_per_frame(shape), shape[3] // BLOCK_WIDTH
    for work_item in prange((tile_count + BLOCK_TILES - 1) // BLOCK_TILES * block_count):
        chunk, block = divmod(np.int64(work_item), block_count)
        _compute_input_gradient_block(
            transformed_grad, weight, x, grad_x, shape, block * BLOCK_WIDTH, chunk * BLOCK_TILES
        )


@compile_kernel
def compute_weight_gradient(
    transformed_x: FloatArray,
    transformed_grad: FloatArray,
    grad_weight: FloatArray,
    shape: LayerShape,
    accumulate: bool,
) -> None:
    """Fills `grad_weight`, or adds to it with `accumulate`."""
    for block in prange(4 * shape[4] // BLOCK_WIDTH):
        _compute_weight_gradient_block(
            transformed_x, transformed_grad, grad_weight, shape, np.int64(block) * BLOCK_WIDTH, accumulate
        )
