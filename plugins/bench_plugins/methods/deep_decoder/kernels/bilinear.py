"""Bilinear upsampling, one stencil at a time.

A stencil maps 2x2 input pixels to up to 2x2 of the output pixels that are interpolated from them. It is the
product of two 1-D stencils, `row` and `column`. A quad is a 4-tuple of 2x2 pixels in row-major order.
"""

import itertools
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench_plugins.methods.common.kernels.compilation import compile_inline
from bench_plugins.methods.deep_decoder.kernels.quad_ops import Quad

Stencils = NDArray[np.void]
BlockShape = tuple[int, int, int, int]
"""(input channels, output channels, input width, output width)."""
BlockLayout = tuple[Stencils, Stencils, BlockShape]
"""(row stencils, column stencils, shape)."""
# A 1-D stencil: `weight_ij` is the weight of the pixel `input_j` in the pixel `output_i`.
_STENCIL_DTYPE = np.dtype(
    [(name, np.int64) for name in ("output_0", "output_1", "input_0", "input_1")]
    + [(name, np.float32) for name in ("weight_00", "weight_01", "weight_10", "weight_11")]
)


@cache
def make_stencils(input_size: int, output_size: int) -> Stencils:
    """Returns the 1-D stencils of one axis, for `align_corners=False`.

    A stencil with only one output repeats it as `output_1`, with zero weights.
    """
    positions = [max(0, (index + 0.5) * input_size / output_size - 0.5) for index in range(output_size)]
    stencils = []
    for left, group in itertools.groupby(range(output_size), lambda index: int(positions[index])):
        outputs = list(group)
        for stop in range(len(outputs), 0, -2):
            pair = outputs[max(0, stop - 2) : stop]
            weights = np.zeros((2, 2))
            weights[: len(pair)] = [(left + 1 - positions[index], positions[index] - left) for index in pair]
            stencils.append((pair[0], pair[-1], left, min(left + 1, input_size - 1), *weights.flat))
    return np.array(sorted(stencils), _STENCIL_DTYPE)


@compile_inline
def _get_quad_offsets(top: int, bottom: int, left: int, right: int, width: int, channel_count: int) -> Quad:
    return (
        (top * width + left) * channel_count,
        (top * width + right) * channel_count,
        (bottom * width + left) * channel_count,
        (bottom * width + right) * channel_count,
    )


@compile_inline
def get_input_offsets(row: Any, column: Any, width: int, channel_count: int) -> Quad:
    """Returns the offsets of a stencil's input pixels in a (height, width, channel_count) array."""
    return _get_quad_offsets(row.input_0, row.input_1, column.input_0, column.input_1, width, channel_count)


@compile_inline
def get_output_offsets(row: Any, column: Any, width: int, channel_count: int) -> Quad:
    """Returns the offsets of a stencil's output pixels in a (height, width, channel_count) array."""
    return _get_quad_offsets(
        row.output_0, row.output_1, column.output_0, column.output_1, width, channel_count
    )


@compile_inline
def get_stencil_weights(row: Any, column: Any) -> tuple[Quad, Quad]:
    """Returns the 2x2 vertical and horizontal interpolation matrices, each in row-major order."""
    return (row.weight_00, row.weight_01, row.weight_10, row.weight_11), (
        column.weight_00,
        column.weight_01,
        column.weight_10,
        column.weight_11,
    )


@compile_inline
def upsample_quad(weights: tuple[Quad, Quad], x: Quad) -> Quad:
    """Interpolates a stencil's output pixels from its input pixels `x`: horizontally, then vertically."""
    vertical, horizontal = weights
    top_left, top_right, bottom_left, bottom_right = (
        horizontal[0] * x[0] + horizontal[1] * x[1],
        horizontal[2] * x[0] + horizontal[3] * x[1],
        horizontal[0] * x[2] + horizontal[1] * x[3],
        horizontal[2] * x[2] + horizontal[3] * x[3],
    )
    return (
        vertical[0] * top_left + vertical[1] * bottom_left,
        vertical[0] * top_right + vertical[1] * bottom_right,
        vertical[2] * top_left + vertical[3] * bottom_left,
        vertical[2] * top_right + vertical[3] * bottom_right,
    )


@compile_inline
def backpropagate_upsampling(weights: tuple[Quad, Quad], gradient: Quad) -> Quad:
    """Applies the adjoint of `upsample_quad`, which has both matrices transposed."""
    (v00, v01, v10, v11), (h00, h01, h10, h11) = weights
    return upsample_quad(((v00, v10, v01, v11), (h00, h10, h01, h11)), gradient)
