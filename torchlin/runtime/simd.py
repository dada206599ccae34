"""A vector register as a numba type, and the other instructions that numba's Python cannot express.

LLVM vectorises only long, simple loops, and ours run over 7 classes or 13 columns. With these
few operations such a loop is one instruction. Arrays are C-ordered float32, indexed as if flat.
"""

import math
from collections.abc import Callable
from functools import partial, wraps

import numpy as np
from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils, typing
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model
from numba.types import float32, int64, void

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8

# The smallest that any system has, in bytes.
_PAGE = 4096

_INT = ir.IntType(32)
_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)


def aligned(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Zeros that begin on a cache line. A vector that straddles two lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def padded(shape: tuple[int, ...]) -> np.ndarray:
    """Aligned float32 zeros, followed by room for the rest of a vector that begins in the last of them."""
    size = math.prod(shape)
    return aligned((size + LANES,), np.float32)[:size].reshape(shape)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes()


def instruction(signature_for: Callable[..., Signature]) -> Callable[[Callable], Callable]:
    """Makes a numba intrinsic of `emit(builder, *values)`, which gets an array as a pointer to its data.

    `signature_for` is given the numba types of a call's arguments.
    """

    def decorate(emit: Callable[..., Value | None]) -> Callable:
        def build(context: BaseContext, builder: IRBuilder, signature: Signature, values: tuple) -> Value:
            operands = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *operands)

        return intrinsic(wraps(emit)(lambda typing_context, *kinds: (signature_for(*kinds), build)))

    return decorate


def _call(builder: IRBuilder, name: str, result: ir.Type, *operands: Value, **options: object) -> Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands, **options)


def _repeat(builder: IRBuilder, value: Value, lanes: int = LANES) -> Value:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, lanes), None))


@instruction(lambda array, *_: _lanes(array, int64, int64))
def load(builder: IRBuilder, array: Value, index: Value, count: Value) -> Value:
    """Up to `count` values from `index` on, but at least one; the other lanes are zero.

    Without AVX-512 a masked load may take ten times as long as a whole one. That cannot fault unless it
    reaches into another page.
    """
    address = builder.bitcast(builder.gep(array, [index]), _VECTOR.as_pointer())
    positions = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))
    mask = builder.icmp_signed("<", positions, _repeat(builder, builder.trunc(count, _INT)))
    masked = partial(
        _call, builder, f"llvm.masked.load.v{LANES}f32.p0", _VECTOR, address, _INT(4), mask, _VECTOR(None)
    )
    if LANES == 16:
        return masked()
    offset = builder.and_(builder.ptrtoint(address, count.type), count.type(_PAGE - 1))
    within = builder.icmp_unsigned("<=", offset, count.type(_PAGE - 4 * LANES))
    result = cgutils.alloca_once(builder, _VECTOR)
    with builder.if_else(
        builder.or_(builder.icmp_signed(">=", count, count.type(LANES)), within), likely=True
    ) as (safe, unsafe):
        with safe:
            builder.store(builder.select(mask, builder.load(address, align=4), _VECTOR(None)), result)
        with unsafe:
            builder.store(masked(), result)
    return builder.load(result)


@instruction(lambda array, *_: void(array, int64, _lanes))
def store(builder: IRBuilder, array: Value, index: Value, vector: Value) -> None:
    """Write all lanes from `index` on. Some processors take twenty times as long to write only a few."""
    builder.store(vector, builder.bitcast(builder.gep(array, [index]), _VECTOR.as_pointer()), align=4)


@instruction(lambda _: _lanes(float32))
def splat(builder: IRBuilder, value: Value) -> Value:
    """One value in every lane."""
    return _repeat(builder, value)


@instruction(lambda *_: _lanes(_lanes, _lanes))
def add(builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.fadd(a, b)


@instruction(lambda *_: _lanes(_lanes, _lanes, _lanes))
def multiply_add(builder: IRBuilder, a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, c)


@instruction(lambda _: float32(_lanes))
def total(builder: IRBuilder, vector: Value) -> Value:
    """The sum of the lanes."""
    name = f"llvm.vector.reduce.fadd.v{LANES}f32"
    return _call(builder, name, _FLOAT, _FLOAT(-0.0), vector, fastmath=("reassoc",))


@instruction(lambda array, *_: void(array, int64, *[_lanes] * 4))
def store_totals(
    builder: IRBuilder, array: Value, index: Value, a: Value, b: Value, c: Value, d: Value
) -> None:
    """Write the sums of four vectors' lanes from `index` on, in half the time of four calls of `total`."""

    def added(left: Value, right: Value, *picks: list[int]) -> Value:
        masks = (ir.Constant(ir.VectorType(_INT, len(pick)), pick) for pick in picks)
        return builder.fadd(*(builder.shuffle_vector(left, right, mask) for mask in masks))

    def four(vector: Value) -> Value:
        while (half := vector.type.count // 2) >= 4:
            vector = added(vector, vector, list(range(half)), list(range(half, 2 * half)))
        return vector

    pairs = (added(four(x), four(y), [0, 4, 1, 5], [2, 6, 3, 7]) for x, y in ((a, b), (c, d)))
    sums = added(*pairs, [0, 1, 4, 5], [2, 3, 6, 7])
    builder.store(sums, builder.bitcast(builder.gep(array, [index]), sums.type.as_pointer()), align=4)


#: The values that `exp2` takes at once. One vector alone would wait for each step of the polynomial.
EXP_LANES = 4 * LANES


@instruction(lambda array, *_: void(array, int64, float32, float32))
def exp2(builder: IRBuilder, array: Value, index: Value, shift: Value, scale: Value) -> None:
    """Replace `EXP_LANES` values by `2 ** ((value + shift) * scale)`, to float32's precision.

    The exponent is brought within -43 and 0, which keeps slow subnormal numbers out of later products.
    """
    floats, ints = ir.VectorType(_FLOAT, EXP_LANES), ir.VectorType(_INT, EXP_LANES)
    address = builder.bitcast(builder.gep(array, [index]), floats.as_pointer())
    x = builder.fadd(builder.load(address, align=4), _repeat(builder, shift, EXP_LANES))
    x = builder.fmul(x, _repeat(builder, scale, EXP_LANES))
    for name, end in (("maxnum", -43.0), ("minnum", 0.0)):
        x = _call(builder, f"llvm.{name}.v{EXP_LANES}f32", floats, x, floats(end), fastmath=("nnan", "nsz"))
    whole = _call(builder, f"llvm.rint.v{EXP_LANES}f32", floats, x)
    rest, series = builder.fsub(x, whole), floats(1.326472e-3)
    for term in (9.671513e-3, 5.550733e-2, 0.24022242, 0.693147, 1.0):
        series = _call(builder, f"llvm.fmuladd.v{EXP_LANES}f32", floats, series, rest, floats(term))
    bits = builder.add(builder.bitcast(series, ints), builder.shl(builder.fptosi(whole, ints), ints(23)))
    builder.store(builder.bitcast(bits, floats), address, align=4)


@instruction(lambda array, _: array.dtype(array, int64))
def item(builder: IRBuilder, array: Value, index: Value) -> Value:
    """The value at `index`, of an array of any type, with no test for a negative index."""
    return builder.load(builder.gep(array, [index]))


@instruction(lambda array, *_: void(array, int64, float32))
def add_to(builder: IRBuilder, array: Value, index: Value, value: Value) -> None:
    """Add one value at `index`."""
    address = builder.gep(array, [index])
    builder.store(builder.fadd(builder.load(address), value), address)


def _prefetch(builder: IRBuilder, address: Value) -> None:
    # For reading, into the second-level cache: the first is too small to hold what is to come.
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))


@instruction(lambda array, _: void(array, int64))
def prefetch(builder: IRBuilder, array: Value, index: Value) -> None:
    """Start to bring an element into cache. An index past the end is harmless."""
    _prefetch(builder, builder.bitcast(builder.gep(array, [index]), cgutils.voidptr_t))


@instruction(lambda _: void(int64))
def prefetch_address(builder: IRBuilder, address: Value) -> None:
    _prefetch(builder, builder.inttoptr(address, cgutils.voidptr_t))


@instruction(lambda *_: void(int64, int64, int64, int64))
def call_address(builder: IRBuilder, function: Value, part: Value, parts: Value, job: Value) -> None:
    """Call `function(part, parts, job)`, where the function and the job are given by their addresses."""
    kind = ir.FunctionType(ir.VoidType(), [part.type, parts.type, cgutils.voidptr_t])
    pointer = builder.inttoptr(function, kind.as_pointer())
    builder.call(pointer, [part, parts, builder.inttoptr(job, cgutils.voidptr_t)])


@intrinsic
def address_of(typing_context: typing.Context, value: types.Type) -> tuple[Signature, Callable]:
    """The address of a copy of the value, on the caller's stack."""

    def build(context: BaseContext, builder: IRBuilder, signature: Signature, values: tuple) -> Value:
        copy = cgutils.alloca_once_value(builder, context.get_value_as_data(builder, value, values[0]))
        return builder.ptrtoint(copy, ir.IntType(64))

    return int64(value), build


@intrinsic
def peek(
    typing_context: typing.Context, address: types.Integer, offset: types.Integer, kind: types.NumberClass
) -> tuple[Signature, Callable]:
    """The value of type `kind` that lies `offset` bytes past an address."""

    def build(context: BaseContext, builder: IRBuilder, signature: Signature, values: tuple) -> Value:
        place = builder.gep(builder.inttoptr(values[0], cgutils.voidptr_t), [values[1]])
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(place, pointer), align=1)

    return kind.instance_type(int64, int64, kind), build
