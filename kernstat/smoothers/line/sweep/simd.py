"""A Numba number type that holds several floats, so that scalar-looking code runs on SIMD.

LLVM will not vectorise the sweep's short inner loops across points by itself. A `Vector` is one
of its portable vector types, which it splits into whatever registers the processor has.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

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

LANES = 32
_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)


class Vector(types.Type):
    """So many float64, with elementwise arithmetic. A scalar operand is broadcast."""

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


def _binary(emit: Callable) -> Any:
    return intrinsic(
        lambda _, a, b: ((a if isinstance(a, Vector) else b)(a, b), _elementwise(emit))
    )


def _is_product(value: Any) -> bool:
    return getattr(value, "opname", None) == "fmul"


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ab + c. Left to the optimiser, fusing would differ between fresh and cached code."""
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f64", a.type, a, b, c)


def _arithmetic(instruction: str, *operators: Any) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if instruction == "fsub" and _is_product(b):
            return _fused(builder, builder.fneg(b.operands[0]), b.operands[1], a)
        if instruction == "fadd" and (_is_product(a) or _is_product(b)):
            product, rest = (b, a) if _is_product(b) else (a, b)
            return _fused(builder, product.operands[0], product.operands[1], rest)
        return getattr(builder, instruction)(a, b)

    def typer(a: Any, b: Any) -> Any:
        return next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    for each in operators:
        type_callable(each)(lambda _: typer)
        for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(each, *operands)(_elementwise(emit))


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)

# 1 where a > b, and 0 elsewhere or where either is NaN.
exceeds = _binary(
    lambda builder, a, b: builder.select(
        builder.fcmp_ordered(">", a, b), a.type([1.0] * a.type.count), a.type(None)
    )
)
# b where a is smaller or NaN.
at_least = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# a, or 0 where the flag is 0, even if a is NaN.
kept = _binary(
    lambda builder, a, flag: builder.select(
        builder.fcmp_ordered("!=", flag, a.type(None)), a, a.type(None)
    )
)


def _unary(name: str) -> Any:
    def typed(_: Any, a: Any) -> Any:
        full = f"llvm.{name}.v{a.width}f64"
        return a(a), lambda _, builder, __, values: _call(builder, full, a.llvm, *values)

    return intrinsic(typed)


absolute, rounded = _unary("fabs"), _unary("rint")


@intrinsic
def power_of_two(_: Any, whole: Any) -> Any:
    """Return 2**whole, for whole numbers from -1023, which gives 0, to 1023."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.VectorType(ir.IntType(64), whole.width)
        biased = builder.add(builder.fptosi(values[0], bits), bits([1023] * whole.width))
        return builder.bitcast(builder.shl(biased, bits([52] * whole.width)), whole.llvm)

    return whole(whole), generate


def _fold(builder: Any, value: Any, width: int) -> Any:
    while value.type.count > width:
        half = value.type.count // 2
        picks = (ir.VectorType(_INDEX, half)(list(range(s, s + half))) for s in (0, half))
        value = builder.fadd(*(builder.shuffle_vector(value, value, pick) for pick in picks))
    return value


@intrinsic
def folded(_: Any, a: Any) -> Any:
    """Return eight lanes with the same sum."""
    return Vector(8)(a), lambda _, builder, __, values: _fold(builder, values[0], 8)


@intrinsic
def total(_: Any, a: Any) -> Any:
    """Return the sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_fold(builder, values[0], 1), _INDEX(0))

    return types.float64(a), generate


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
