"""Matrix multiplication inside a kernel, for small matrices that are already in the CPU cache.

A BLAS call would first pack both operands, which at these sizes costs as much as the multiplication.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, types

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_helper, compile_inline
from bench_plugins.methods.common.kernels.simd import (
    FLOAT,
    FMA_FLAGS,
    LANES,
    define_intrinsic,
    emit_broadcast,
    emit_load,
    emit_offset,
    emit_store,
)

BLOCK_WIDTH = 2 * LANES
"""The number of columns in the block of C = A B that is accumulated in registers: one 64-byte cache line."""
BLOCK_HEIGHT = 8 if "+avx512f" in codegen.get_host_cpu_features() else 6
"""The number of rows in the block of C that is accumulated in registers, limited by the register count."""


def _make_microkernel(row_count: int, column_count: int) -> Any:
    """Returns an intrinsic that computes a (row_count, column_count) block of C = A B in registers."""

    @define_intrinsic(types.void)
    def multiply_block(builder: Any, *arguments: Any) -> None:
        a, a_row_stride, a_column_stride, b, b_row_stride, c, c_row_stride, depth, accumulate = arguments
        zero = ir.VectorType(FLOAT, column_count)(None)
        accumulators = [cgutils.alloca_once_value(builder, zero) for _ in range(row_count)]
        c_rows = [emit_offset(builder, c, c_row_stride, row) for row in range(row_count)]
        with builder.if_then(accumulate):
            for accumulator, c_row in zip(accumulators, c_rows, strict=True):
                builder.store(emit_load(builder, c_row, column_count), accumulator)
        with cgutils.for_range(builder, depth) as loop:
            b_row = emit_load(builder, emit_offset(builder, b, b_row_stride, loop.index), column_count)
            a_column = emit_offset(builder, a, a_column_stride, loop.index)
            for row, accumulator in enumerate(accumulators):
                a_element = builder.load(emit_offset(builder, a_column, a_row_stride, row))
                term = builder.fmul(emit_broadcast(builder, a_element, column_count), b_row, flags=FMA_FLAGS)
                builder.store(builder.fadd(builder.load(accumulator), term, flags=FMA_FLAGS), accumulator)
        for accumulator, c_row in zip(accumulators, c_rows, strict=True):
            emit_store(builder, c_row, builder.load(accumulator))

    return multiply_block


def _make_panel_kernel(max_rows: int, column_count: int) -> Any:
    """Returns a function that computes `column_count` columns of C, in blocks of `max_rows`, 4 or 1 rows."""
    multiply_max_rows, multiply_four_rows, multiply_one_row = (
        _make_microkernel(row_count, column_count) for row_count in (max_rows, 4, 1)
    )

    def multiply_panel(a: Any, b: Any, c: Any, remaining_rows: int, depth: int, accumulate: bool) -> None:
        (A, a_offset, a_row_stride, a_column_stride), (C, c_offset, c_row_stride) = a, c
        while remaining_rows:
            arguments = (
                A,
                a_offset,
                a_row_stride,
                a_column_stride,
                *b,
                C,
                c_offset,
                c_row_stride,
                depth,
                accumulate,
            )
            # For 8 rows, blocks of 4 + 4 are faster than 6 + 1 + 1.
            if remaining_rows >= max_rows and (remaining_rows != 8 or max_rows == 8):
                multiply_max_rows(*arguments)
                row_count = max_rows
            elif remaining_rows >= 4:
                multiply_four_rows(*arguments)
                row_count = 4
            else:
                multiply_one_row(*arguments)
                row_count = 1
            remaining_rows -= row_count
            a_offset, c_offset = a_offset + row_count * a_row_stride, c_offset + row_count * c_row_stride

    return compile_helper(multiply_panel, _nrt=False)


_multiply_wide_panel = _make_panel_kernel(BLOCK_HEIGHT, BLOCK_WIDTH)
_multiply_narrow_panel = _make_panel_kernel(8, LANES)


@compile_inline
def multiply_matrices(
    a: tuple[FloatArray, int, int, int],
    b: tuple[FloatArray, int, int],
    c: tuple[FloatArray, int, int],
    size: tuple[int, int, int],
    accumulate: bool,
) -> None:
    """Computes C = A B, or C += A B with `accumulate`.

    Args:
        a: The (M, K) matrix A, as (array, offset, row stride, column stride).
        b: The (K, N) matrix B, as (array, offset, row stride).
        c: The (M, N) matrix C, as (array, offset, row stride).
        size: (M, K, N). N must be a multiple of `LANES`, the number of floats in a SIMD vector.
        accumulate: Whether to add the product to C instead of overwriting it.
    """
    row_count, depth, column_count = size
    for column in range(0, column_count, BLOCK_WIDTH):
        b_panel, c_panel = (b[0], b[1] + column, b[2]), (c[0], c[1] + column, c[2])
        if column + BLOCK_WIDTH <= column_count:
            _multiply_wide_panel(a, b_panel, c_panel, row_count, depth, accumulate)
        else:
            _multiply_narrow_panel(a, b_panel, c_panel, row_count, depth, accumulate)
