"""A Numba number type that holds several floats, so that scalar-looking code runs on SIMD.

LLVM will not vectorise the engines' short inner loops by itself. A `Vector` is one
of its portable vector types, which it splits into whatever registers the processor has.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)
from numba.np.arrayobj import populate_array

from kernstat.smoothers.backend import LANES

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
# ln 2, split so that whole multiples of the first part are exact.
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)


class Vector(types.Type):
    """So many float64, with elementwise arithmetic and comparisons. A scalar is broadcast."""

    def __init__(self, width: int) -> None:
        self.width, self.llvm = width, ir.VectorType(_DOUBLE, width)
        super().__init__(f"Vector{width}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        """Let a float be stored in all the lanes."""
        return Conversion.safe if isinstance(other, types.Float) else None


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def _splat(builder: Any, value: Any, width: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INDEX(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, width)(None))


@lower_cast(types.Number, Vector)
def _broadcast(context: Any, builder: Any, source: Any, target: Vector, value: Any) -> Any:
    return _splat(builder, context.cast(builder, value, source, types.float64), target.width)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _elementwise(emit: Callable) -> Callable:
    """Return a code generator that broadcasts the operands and hands them to `emit`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, kind = zip(values, signature.args, strict=True), signature.return_type
        return emit(builder, *(context.cast(builder, *pair, kind) for pair in pairs))

    return generate


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ab + c. Left to the optimiser, fusing would differ between fresh and cached code."""
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f64", a.type, a, b, c)


def _comparison(sign: str) -> Callable:
    """Return an emitter of 1 where a comparison holds, and 0 elsewhere or at a NaN."""
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(sign, a, b), a.type([1.0] * a.type.count), a.type(None)
    )


def _extreme(sign: str) -> Callable:
    """Return an emitter of the greater or lesser operand; the second if either is NaN."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _builtin(name: str) -> Callable:
    return lambda builder, a: _call(builder, f"llvm.{name}.v{a.type.count}f64", a.type, a)


def _exp(builder: Any, a: Any) -> Any:
    """Emit e**a, for an `a` below 709. libm would take one lane at a time."""

    def constant(value: float) -> Any:
        return a.type([value] * a.type.count)

    greater, bits = _extreme(">"), ir.VectorType(ir.IntType(64), a.type.count)
    whole = greater(builder, builder.fmul(a, constant(1 / math.log(2))), constant(-1023.0))
    whole = _builtin("rint")(builder, whole)
    for part in _LN2:
        a = _fused(builder, whole, constant(-part), a)
    rest, value = greater(builder, a, constant(-1.0)), constant(1 / math.factorial(13))
    for k in range(12, -1, -1):
        value = _fused(builder, value, rest, constant(1 / math.factorial(k)))
    # 2**whole, which is 0 at -1023.
    biased = builder.add(builder.fptosi(whole, bits), bits([1023] * bits.count))
    return builder.fmul(
        value, builder.bitcast(builder.shl(biased, bits([52] * bits.count)), a.type)
    )


def _vector_of(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


_UNARY: dict[Any, Callable] = {
    abs: _builtin("fabs"),
    np.sqrt: _builtin("sqrt"),
    np.exp: _exp,
    np.log: _builtin("log"),
}
_BINARY: dict[Any, Callable] = {
    **dict.fromkeys((operator.add, operator.iadd), ir.IRBuilder.fadd),
    **dict.fromkeys((operator.sub, operator.isub), ir.IRBuilder.fsub),
    **dict.fromkeys((operator.mul, operator.imul), ir.IRBuilder.fmul),
    operator.truediv: ir.IRBuilder.fdiv,
    operator.gt: _comparison(">"),
    operator.lt: _comparison("<"),
    operator.le: _comparison("<="),
    np.maximum: _extreme(">"),
    np.minimum: _extreme("<"),
}
for _function, _emit in _UNARY.items():
    type_callable(_function)(lambda _: lambda a: _vector_of(a))
    lower_builtin(_function, Vector)(_elementwise(_emit))
for _function, _emit in _BINARY.items():
    type_callable(_function)(lambda _: lambda a, b: _vector_of(a, b))
    for _operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(_function, *_operands)(_elementwise(_emit))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Return a number in every lane."""
    return Vector(LANES)(value), _elementwise(lambda _, vector: vector)


def _is_set(builder: Any, flags: Any) -> Any:
    return builder.fcmp_ordered("!=", flags, flags.type(None))


@intrinsic
def where(_: Any, flags: Any, a: Any, b: Any) -> Any:
    """Return `a` where the flags are not 0, and `b` elsewhere, even if the other is NaN."""
    return flags(flags, a, b), _elementwise(
        lambda builder, flags, a, b: builder.select(_is_set(builder, flags), a, b)
    )


@intrinsic
def mask(_: Any, flags: Any) -> Any:
    """Return an integer whose bits say which lanes are not 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(_is_set(builder, values[0]), ir.IntType(flags.width))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(flags), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the place of the lowest bit that is set."""
    return bits(bits), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


def _fold(builder: Any, value: Any, width: int, emit: Callable = ir.IRBuilder.fadd) -> Any:
    while value.type.count > width:
        half = value.type.count // 2
        picks = (ir.VectorType(_INDEX, half)(list(range(s, s + half))) for s in (0, half))
        value = emit(builder, *(builder.shuffle_vector(value, value, pick) for pick in picks))
    return value


@intrinsic
def folded(_: Any, a: Any) -> Any:
    """Return eight lanes with the same sum."""
    return Vector(8)(a), lambda _, builder, __, values: _fold(builder, values[0], 8)


def _reduction(emit: Callable) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_fold(builder, values[0], 1, emit), _INDEX(0))

    return intrinsic(lambda _, a: (types.float64(a), generate))


# Across the lanes.
total, greatest, least = map(_reduction, (ir.IRBuilder.fadd, _extreme(">"), _extreme("<")))


def _viewer(width: int) -> Any:
    def typed(_: Any, array: Any) -> Any:
        split = width < LANES
        kind = types.Array(Vector(width), array.ndim - 1 + split, "C", aligned=False)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            source, view = (
                context.make_array(array)(context, builder, values[0]),
                context.make_array(kind)(context, builder),
            )
            shape, strides = (
                cgutils.unpack_tuple(builder, part)[:-1] for part in (source.shape, source.strides)
            )
            size = context.get_constant(types.intp, 8 * width)
            shape += [context.get_constant(types.intp, LANES // width)] * split
            data = builder.bitcast(source.data, view.data.type)
            populate_array(view, data, shape, strides + [size] * split, size, None)
            return view._getvalue()

        return kind(array), generate

    return intrinsic(typed)


# Views of a contiguous array whose last axis has LANES floats: as one vector, or as eights.
lanes, eights = _viewer(LANES), _viewer(8)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Return ``array[start : start + LANES]``, all of which must exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), Vector(LANES).llvm.as_pointer())
        return builder.load(address, align=8)

    return Vector(LANES)(array, types.intp), generate
