"""Operations on quads: 4-tuples with one offset, scalar or SIMD vector for each of four pixels."""

from typing import Any

from bench_plugins.methods.common.kernels.compilation import FloatArray, compile_inline
from bench_plugins.methods.common.kernels.simd import (
    Vector,
    apply_relu,
    load_float,
    load_vector,
    select_if_positive,
    store_vector,
)

Quad = tuple[Any, Any, Any, Any]


@compile_inline
def load_quad(array: FloatArray, offsets: Quad, index: int) -> Quad:
    """Returns the four vectors at `offsets[i] + index`."""
    return (
        load_vector(array, offsets[0] + index),
        load_vector(array, offsets[1] + index),
        load_vector(array, offsets[2] + index),
        load_vector(array, offsets[3] + index),
    )


@compile_inline
def load_scalar_quad(array: FloatArray, offsets: Quad, index: int) -> Quad:
    """Returns the four floats at `offsets[i] + index`."""
    return (
        load_float(array, offsets[0] + index),
        load_float(array, offsets[1] + index),
        load_float(array, offsets[2] + index),
        load_float(array, offsets[3] + index),
    )


@compile_inline
def store_quad(array: FloatArray, offsets: Quad, index: int, x: Quad) -> None:
    """Stores `x[i]` at `offsets[i] + index`. If offsets are equal, the `x[i]` with the lowest i is kept."""
    store_vector(array, offsets[3] + index, x[3])
    store_vector(array, offsets[2] + index, x[2])
    store_vector(array, offsets[1] + index, x[1])
    store_vector(array, offsets[0] + index, x[0])


@compile_inline
def accumulate_quad(array: FloatArray, offsets: Quad, index: int, x: Quad) -> None:
    """Adds `x[i]` to the vector at `offsets[i] + index`."""
    store_vector(array, offsets[0] + index, load_vector(array, offsets[0] + index) + x[0])
    store_vector(array, offsets[1] + index, load_vector(array, offsets[1] + index) + x[1])
    store_vector(array, offsets[2] + index, load_vector(array, offsets[2] + index) + x[2])
    store_vector(array, offsets[3] + index, load_vector(array, offsets[3] + index) + x[3])


@compile_inline
def multiply_add_quad(x: Quad, factors: Quad, vector: Vector) -> Quad:
    """Returns `x[i] + factors[i] * vector`."""
    return (
        x[0] + factors[0] * vector,
        x[1] + factors[1] * vector,
        x[2] + factors[2] * vector,
        x[3] + factors[3] * vector,
    )


@compile_inline
def add_dot_product(total: Vector, x: Quad, y: Quad) -> Vector:
    """Returns `total` plus the sum over i of `x[i] * y[i]`."""
    return total + x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3]


@compile_inline
def subtract_quads(x: Quad, y: Quad) -> Quad:
    return x[0] - y[0], x[1] - y[1], x[2] - y[2], x[3] - y[3]


@compile_inline
def rectify_quad(x: Quad) -> Quad:
    """Returns `ReLU(x[i])`."""
    return apply_relu(x[0]), apply_relu(x[1]), apply_relu(x[2]), apply_relu(x[3])


@compile_inline
def backpropagate_relu(inputs: Quad, gradient: Quad) -> Quad:
    """Returns `where(inputs[i] > 0, gradient[i], 0)`."""
    return (
        select_if_positive(inputs[0], gradient[0]),
        select_if_positive(inputs[1], gradient[1]),
        select_if_positive(inputs[2], gradient[2]),
        select_if_positive(inputs[3], gradient[3]),
    )
