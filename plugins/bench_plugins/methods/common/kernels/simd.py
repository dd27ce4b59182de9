"""A Numba type for SIMD vectors of `LANES` floats, with its intrinsics and the operators +, - and *.

The intrinsics emit portable LLVM IR, which LLVM maps to the vector registers of the host CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
FMA_FLAGS = ("contract",)
"""The LLVM fast-math flags that allow fused multiply-add and nothing else."""
LANES = 8
"""The number of float32 values in a SIMD vector."""


class Vector(types.Type):  # type: ignore[misc]
    """The Numba type of a SIMD vector."""

    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, ir.VectorType(FLOAT, LANES))


VECTOR_TYPE = Vector()


def emit_load(builder: Any, pointer: Any, lane_count: int = LANES) -> Any:
    """Emits an unaligned load of `lane_count` floats."""
    return builder.load(builder.bitcast(pointer, ir.VectorType(FLOAT, lane_count).as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    """Emits an unaligned store of `vector`."""
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def emit_broadcast(builder: Any, scalar: Any, lane_count: int = LANES) -> Any:
    """Emits a vector that has `scalar` in every lane."""
    vector = builder.insert_element(ir.VectorType(FLOAT, lane_count)(None), scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, lane_count)(None))


def emit_offset(builder: Any, pointer: Any, stride: Any, index: Any) -> Any:
    """Emits `pointer + stride * index`. `index` is a Python integer or an LLVM value."""
    offset = builder.mul(stride, stride.type(index) if isinstance(index, int) else index)
    return builder.gep(pointer, [offset])


def define_intrinsic(return_type: Any) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator that turns the code generator `emit(builder, *values)` into a Numba intrinsic.

    Where a kernel passes the two arguments `array, offset`, `emit` receives one pointer. Where it passes a
    float, `emit` receives a vector with that value in every lane.
    """

    def decorate_emitter(emit: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> Any:
            arguments = zip(
                signature.args[0], cgutils.unpack_tuple(builder, packed_arguments[0]), strict=True
            )
            values = []
            for numba_type, value in arguments:
                if isinstance(numba_type, types.Array):
                    pointer = context.make_array(numba_type)(context, builder, value).data
                    values.append(
                        builder.gep(pointer, [_convert_operand(context, builder, *next(arguments))])
                    )
                else:
                    values.append(_convert_operand(context, builder, numba_type, value))
            return emit(builder, *values) or context.get_dummy_value()

        def infer_signature(context: Any, *argument_types: Any) -> Any:
            packed_type = types.StarArgTuple.from_types(list(map(types.unliteral, argument_types)))
            return return_type(packed_type), generate_code

        return intrinsic(infer_signature)

    return decorate_emitter


def _convert_operand(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Casts an integer to the pointer width, and broadcasts a float to a vector."""
    if isinstance(numba_type, types.Integer):
        return context.cast(builder, value, numba_type, types.intp)
    if isinstance(numba_type, types.Float):
        return emit_broadcast(builder, context.cast(builder, value, numba_type, types.float32))
    return value


load_vector = define_intrinsic(VECTOR_TYPE)(emit_load)
"""`load_vector(array, offset)` returns `array[offset : offset + LANES]`."""
store_vector = define_intrinsic(types.void)(emit_store)
"""`store_vector(array, offset, vector)` assigns `array[offset : offset + LANES]`."""
make_vector = define_intrinsic(VECTOR_TYPE)(lambda builder, vector: vector)
"""`make_vector(scalar)` returns a vector that has `scalar` in every lane."""
load_float = define_intrinsic(types.float32)(lambda builder, pointer: builder.load(pointer))
"""`load_float(array, offset)` returns `array[offset]`, without Numba's check for a negative index."""
load_int = define_intrinsic(types.int64)(lambda builder, pointer: builder.load(pointer))
"""`load_int(array, offset)` returns `array[offset]` of an int64 array, without a negative-index check."""


@define_intrinsic(types.void)
def copy_float(builder: Any, source: Any, target: Any) -> None:
    """`copy_float(source, i, target, j)` sets `target[j] = source[i]`, without negative-index checks."""
    builder.store(builder.load(source), target)


@define_intrinsic(VECTOR_TYPE)
def select_if_positive(builder: Any, condition: Any, vector: Any) -> Any:
    """Returns `where(condition > 0, vector, 0)`."""
    zero = condition.type(None)
    return builder.select(builder.fcmp_ordered(">", condition, zero), vector, zero)


@define_intrinsic(VECTOR_TYPE)
def apply_relu(builder: Any, vector: Any) -> Any:
    """Returns `max(vector, 0)`. NaN propagates, as in PyTorch."""
    zero = vector.type(None)
    return builder.select(builder.fcmp_ordered("<", vector, zero), zero, vector)


@define_intrinsic(types.float32)
def sum_lanes(builder: Any, vector: Any) -> Any:
    """Returns the sum of the lanes, by repeatedly adding the upper half to the lower half."""
    while (half := vector.type.count // 2) > 0:
        halves = (ir.VectorType(INT32, half)(list(range(start, start + half))) for start in (0, half))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
    return builder.extract_element(vector, INT32(0))


@define_intrinsic(types.int64)
def get_positive_bitmask(builder: Any, vector: Any) -> Any:
    """Returns an integer whose bit i is set if lane i is positive."""
    is_positive = builder.fcmp_ordered(">", vector, vector.type(None))
    return builder.zext(builder.bitcast(is_positive, ir.IntType(LANES)), ir.IntType(64))


@define_intrinsic(types.int64)
def count_trailing_zeros(builder: Any, bitmask: Any) -> Any:
    """Returns the index of the lowest set bit. `bitmask` must not be zero."""
    return builder.cttz(bitmask, cgutils.true_bit)


def _register_operator(python_operator: Any, llvm_instruction: str) -> None:
    """Defines a binary operator for (Vector, Vector) and (float, Vector) operands."""

    @type_callable(python_operator)
    def make_typer(context: Any) -> Any:
        return lambda left, right: (
            VECTOR_TYPE if isinstance(left, Vector | types.Float) and isinstance(right, Vector) else None
        )

    @lower_builtin(python_operator, Vector, Vector)
    @lower_builtin(python_operator, types.Float, Vector)
    def emit_operation(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (
            _convert_operand(context, builder, *pair) for pair in zip(signature.args, values, strict=True)
        )
        return getattr(builder, llvm_instruction)(*operands, flags=FMA_FLAGS)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
