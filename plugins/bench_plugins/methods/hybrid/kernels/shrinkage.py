"""Low-rank shrinkage of patch groups on the CPU.

The rows of P are a group's patches minus their mean. Its *residual* is what shrinkage removes: the components
whose squared singular value is below `threshold`. The same patches of the clip `guide` define the components.

Clips are flat, and must be padded at the end with one SIMD vector of `LANES` floats. A patch is identified by
the offset of its first pixel, and `row_offsets` holds the offset of each of its rows from that pixel.
"""

import numpy as np
from numba import prange

from bench_plugins.methods.common.kernels.compilation import (
    FloatArray,
    IndexArray,
    compile_helper,
    compile_inline,
    compile_kernel,
)
from bench_plugins.methods.common.kernels.matmul import BLOCK_WIDTH, multiply_matrices
from bench_plugins.methods.common.kernels.simd import (
    LANES,
    copy_float,
    load_float,
    load_vector,
    make_vector,
    store_vector,
)

ShrinkageOptions = tuple[int, int, float, float, float]
"""(group size, side of a patch, leave-one-out exponent, `RELATIVE_THRESHOLD`, `MIN_DIAGONAL`)."""


@compile_helper
def _gather_centered_patches(
    x: FloatArray, group: IndexArray, row_offsets: IndexArray, side: int, patches: FloatArray, stride: int
) -> None:
    """Fills the rows of `patches` (group size, stride) with the patches of `group`, minus their mean."""
    for member, patch in enumerate(group):
        target = member * stride
        for row_offset in row_offsets:
            for column in range(0, side, LANES):  # The next row overwrites the lanes beyond `side`.
                store_vector(patches, target + column, load_vector(x, patch + row_offset + column))
            target += side
    for column in range(0, stride, LANES):
        total = make_vector(0.0)
        for member in range(len(group)):
            total = total + load_vector(patches, member * stride + column)
        mean = 1 / len(group) * total
        for member in range(len(group)):
            store_vector(
                patches, member * stride + column, load_vector(patches, member * stride + column) - mean
            )


@compile_helper
def _invert_matrix(matrix: FloatArray, size: int, pivot_column: FloatArray) -> None:
    """Inverts `matrix` (size, size) in place by Gauss-Jordan elimination. `pivot_column` is scratch space.

    `matrix` minus the identity is positive semidefinite, so every pivot is at least 1 and rows need no swaps.
    """
    for pivot in range(size):
        inverse_pivot = 1 / max(load_float(matrix, pivot * size + pivot), np.float32(0.5))
        for row in range(size):
            copy_float(matrix, row * size + pivot, pivot_column, row)
            matrix[np.uint64(row * size + pivot)] = row == pivot
        for column in range(0, size, BLOCK_WIDTH):
            left, right = (
                inverse_pivot * load_vector(matrix, pivot * size + column),
                inverse_pivot * load_vector(matrix, pivot * size + column + LANES),
            )
            for row in range(size):
                factor, offset = make_vector(load_float(pivot_column, row)), row * size + column
                store_vector(matrix, offset, load_vector(matrix, offset) - factor * left)
                store_vector(matrix, offset + LANES, load_vector(matrix, offset + LANES) - factor * right)
            store_vector(matrix, pivot * size + column, left)
            store_vector(matrix, pivot * size + column + LANES, right)


@compile_inline
def _multiply_square_matrices(left: FloatArray, right: FloatArray, product: FloatArray, size: int) -> None:
    multiply_matrices((left, 0, size, 1), (right, 0, size), (product, 0, size), (size, size, size), False)


@compile_helper
def _accumulate_chunk(
    x: FloatArray,
    guide: FloatArray,
    groups: IndexArray,
    thresholds: FloatArray,
    row_offsets: IndexArray,
    window: FloatArray,
    options: ShrinkageOptions,
    output: FloatArray,
) -> None:
    group_size, side, leave_one_out, relative_threshold, min_diagonal = options
    patch_size = len(row_offsets) * side
    stride = (patch_size + LANES - 1) // LANES * LANES + LANES
    # `patches` is the matrix P. `buffer` holds Pᵀ (patch_size, group_size), and later the residual of P.
    patches, buffer = (
        np.zeros(group_size * stride + LANES, np.float32),
        np.zeros(group_size * stride + LANES, np.float32),
    )
    M, M_squared, M_cubed = np.empty((3, group_size * group_size), np.float32)
    for index, threshold in enumerate(thresholds):
        group = groups[index * group_size : (index + 1) * group_size]

        # M = (I + P Pᵀ / threshold)⁻¹
        _gather_centered_patches(guide if len(guide) else x, group, row_offsets, side, patches, stride)
        for element in range(patch_size):
            for first in range(0, group_size, 4):
                for member in (first, first + 1, first + 2, first + 3):  # unrolled by the compiler
                    copy_float(patches, member * stride + element, buffer, element * group_size + member)
        multiply_matrices(
            (patches, 0, stride, 1),
            (buffer, 0, group_size),
            (M, 0, group_size),
            (group_size, patch_size, group_size),
            False,
        )
        scale = 1 / (threshold + relative_threshold * M[:: group_size + 1].sum())
        for offset in range(0, group_size * group_size, LANES):
            store_vector(M, offset, scale * load_vector(M, offset))
        for member in range(group_size):
            M[member * group_size + member] += 1
        _invert_matrix(M, group_size, M_squared)

        # residual = (3 M² - 2 M³) P
        _multiply_square_matrices(M, M, M_squared, group_size)
        _multiply_square_matrices(M, M_squared, M_cubed, group_size)
        for offset in range(0, group_size * group_size, LANES):
            store_vector(M, offset, 3.0 * load_vector(M_squared, offset) - 2.0 * load_vector(M_cubed, offset))
        if len(guide):
            _gather_centered_patches(x, group, row_offsets, side, patches, stride)
        multiply_matrices(
            (M, 0, group_size, 1),
            (patches, 0, stride),
            (buffer, 0, stride),
            (group_size, group_size, stride - LANES),
            False,
        )

        for member, patch in enumerate(group):
            diagonal = max(M[member * group_size + member], np.float32(min_diagonal))
            gain = make_vector(diagonal ** np.float32(-leave_one_out))
            for column in range(0, side, LANES):
                source, window_offset = member * stride + column, column
                for row_offset in row_offsets:
                    target, weight = patch + row_offset + column, gain * load_vector(window, window_offset)
                    store_vector(
                        output, target, load_vector(output, target) + weight * load_vector(buffer, source)
                    )
                    source, window_offset = source + side, window_offset + side + LANES


@compile_kernel
def accumulate_residuals(
    x: FloatArray,
    guide: FloatArray,
    groups: IndexArray,
    thresholds: FloatArray,
    row_offsets: IndexArray,
    window: FloatArray,
    options: ShrinkageOptions,
    outputs: FloatArray,
) -> None:
    """Adds the shrinkage residual of each of `groups` to `outputs` (chunks, len(x)).

    Patches overlap, so each thread processes one chunk of the groups and has its own output clip. If `guide`
    is empty, `x` is used as the guide. `window` has a row of weights for each of `row_offsets`, followed by
    `LANES` zeros.
    """
    chunk_count, group_size = len(outputs) // len(x), options[0]
    group_count = len(groups) // group_size
    for chunk in prange(chunk_count):
        start, stop = group_count * chunk // chunk_count, group_count * (chunk + 1) // chunk_count
        _accumulate_chunk(
            x,
            guide,
            groups[start * group_size : stop * group_size],
            thresholds[start:stop],
            row_offsets,
            window,
            options,
            outputs[chunk * len(x) :],
        )
