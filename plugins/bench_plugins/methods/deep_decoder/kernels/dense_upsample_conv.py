"""y = ReLU(U x) W + bias and its gradients, by dense matrix products.

U is bilinear upsampling, and W is a 1x1 convolution with at most `PANEL_WIDTH` output channels. A quad is a
2x2 block of pixels. A stencil maps an input quad to an output quad, and `layout` lists the stencils by row
and column. `multiply_matrices` takes each matrix as (array, offset, strides).

W = diag(`gains`) `weight` includes the channel normalization's scale / std. `packed_weight` is W and
`packed_grad` is its gradient, both with rows padded to `PANEL_WIDTH` floats.

`compute_output` and `compute_gradients` are interchangeable with the functions of the same names in
`sparse_upsample_conv`, whose docstrings describe the parameters.
"""

import numpy as np

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper
from bench_plugins.methods.common.kernels.matmul import multiply_matrices
from bench_plugins.methods.common.kernels.simd import LANES
from bench_plugins.methods.deep_decoder.kernels.bilinear import (
    BlockLayout,
    backpropagate_upsampling,
    get_input_offsets,
    get_output_offsets,
    get_stencil_weights,
    upsample_quad,
)
from bench_plugins.methods.deep_decoder.kernels.normalization import (
    fill_rows,
    scale_and_transpose_weight,
    sum_columns,
)
from bench_plugins.methods.deep_decoder.kernels.quad_ops import (
    accumulate_quad,
    backpropagate_relu,
    load_quad,
    rectify_quad,
    store_quad,
)
from bench_plugins.methods.deep_decoder.kernels.sparse_matrix import PANEL_WIDTH


@compile_helper
def _compute_activations(x: FloatArray, pixel_count: int, layout: BlockLayout) -> FloatArray:
    """Returns h = ReLU(U x), of shape (pixel_count, C_in)."""
    rows, columns, (in_channels, _, input_width, output_width) = layout
    h = np.empty(pixel_count * in_channels, np.float32)
    for channel in range(0, in_channels, LANES):
        for row in rows:
            for column in columns:
                upsampled = upsample_quad(
                    get_stencil_weights(row, column),
                    load_quad(x, get_input_offsets(row, column, input_width, in_channels), channel),
                )
                store_quad(
                    h,
                    get_output_offsets(row, column, output_width, in_channels),
                    channel,
                    rectify_quad(upsampled),
                )
    return h


@compile_helper
def compute_output(
    x: FloatArray, packed_weight: FloatArray, bias: FloatArray, y: FloatArray, layout: BlockLayout
) -> None:
    _, _, (in_channels, out_channels, _, _) = layout
    pixel_count = len(y) // out_channels
    fill_rows(y, bias)
    h = _compute_activations(x, pixel_count, layout)
    multiply_matrices(  # y += h W
        (h, 0, in_channels, 1),
        (packed_weight, 0, PANEL_WIDTH),
        (y, 0, out_channels),
        (pixel_count, in_channels, out_channels),
        True,
    )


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
    rows, columns, (in_channels, out_channels, input_width, output_width) = layout
    pixel_count = len(grad_y) // out_channels
    h, transposed_weight = (
        _compute_activations(x, pixel_count, layout),
        scale_and_transpose_weight(weight, gains),
    )
    multiply_matrices(  # packed_grad += hᵀ grad_y
        (h, 0, 1, in_channels),
        (grad_y, 0, out_channels),
        (packed_grad, 0, PANEL_WIDTH),
        (in_channels, pixel_count, out_channels),
        True,
    )
    grad_h = np.empty(len(h), np.float32)
    multiply_matrices(  # grad_h = grad_y Wᵀ
        (grad_y, 0, out_channels, 1),
        (transposed_weight, 0, in_channels),
        (grad_h, 0, in_channels),
        (pixel_count, out_channels, in_channels),
        False,
    )
    for channel in range(0, in_channels, LANES):
        for row in rows:
            for column in columns:
                h_offsets = get_output_offsets(row, column, output_width, in_channels)
                gradient = backpropagate_relu(
                    load_quad(h, h_offsets, channel), load_quad(grad_h, h_offsets, channel)
                )
                accumulate_quad(
                    grad_x,
                    get_input_offsets(row, column, input_width, in_channels),
                    channel,
                    backpropagate_upsampling(get_stencil_weights(row, column), gradient),
                )
    return sum_columns(grad_y, out_channels)
