"""Eight numbers as one, so that a kernel works on eight toys at a time.

Loops over the samples, bins and nuisances of real models are short and sparse, and do not
vectorise. But all toys take the same path through them. A *pack* holds one number of each of
eight toys in a vector register, and does arithmetic with packs and plain numbers. A table of
packs is an array of shape ``(n, WIDTH)``. Without compilation a pack is such a row.

A pack can also `read` consecutive numbers of one toy, with a mask for the last few. A loop
that the compiler vectorises would run scalar below some 32 entries.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from hepgof.arrays import Floats

WIDTH = 8
"""The doubles in the widest registers. Narrower ones take a pack in two or four."""

Pack: TypeAlias = Any


def table(rows: int) -> Floats:
    """Return packs of zeros, none of which straddles two cache lines."""
    memory = np.zeros((rows + 1) * WIDTH)
    start = -memory.__array_interface__["data"][0] // 8 % WIDTH
    return memory[start : start + rows * WIDTH].reshape(rows, WIDTH)


def load(packs: Floats, row: int) -> Pack:
    """Return one pack of a table."""
    return packs[row].copy()


def store(packs: Floats, row: int, value: Pack) -> None:
    """Put a pack into a table."""
    packs[row] = value


def read(array: Floats, start: int, count: int) -> Pack:
    """Return up to `WIDTH` of the `count` consecutive numbers from `start`, and then zeros."""
    found = array[start : start + min(max(count, 0), WIDTH)]
    return np.pad(found, (0, WIDTH - found.size))


def write(array: Floats, start: int, count: int, value: Pack) -> None:
    """Put up to `count` numbers of a pack into an array, from the flat index `start` on."""
    array.flat[start : start + min(max(count, 0), WIDTH)] = value[: max(count, 0)]


def summed(value: Pack) -> float:
    """Return the sum of a pack's numbers."""
    return float(value.sum())


def first(value: Pack) -> float:
    """Return a pack's first number."""
    return float(value[0])


def spread(value: float) -> Pack:
    """Return a pack that holds `value` for every toy."""
    return np.full(WIDTH, value)


def where_less(a: Pack, b: Pack, then: Pack, otherwise: Pack) -> Pack:
    """Return `then` for the toys with ``a < b``, and `otherwise` for the rest."""
    return np.where(a < b, then, otherwise)


def interleave_low(a: Pack, b: Pack) -> Pack:
    """Return the numbers of the first halves of `a` and `b` in turn."""
    return np.column_stack([a, b]).ravel()[:WIDTH]


def interleave_high(a: Pack, b: Pack) -> Pack:
    """Return the numbers of the second halves of `a` and `b` in turn."""
    return np.column_stack([a, b]).ravel()[WIDTH:]


def exp(value: Pack) -> Pack:
    """Return the exponential of each number."""
    return np.exp(value)


def sqrt(value: Pack) -> Pack:
    """Return the square root of each number."""
    return np.sqrt(value)


class _PackType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("pack")


_PACK, _VECTOR, _INT = _PackType(), ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(32)
register_model(_PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(function: Any, result: Any, *signatures: Any) -> Callable[[Any], None]:
    """Tell numba the `result`'s type, and return what registers the builder of the machine code.

    The builder gets an array as a pointer to its data, and a number in every place of a pack.
    """

    def typer(*kinds: Any) -> Any:
        known = (len(s) == len(kinds) and all(map(isinstance, kinds, s)) for s in signatures)
        return (
            result if any(known) and all(getattr(k, "layout", "C") == "C" for k in kinds) else None
        )

    def operand(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        return _everywhere(builder, value) if isinstance(kind, types.Float) else value

    def register(build: Any) -> None:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(signature.args, values, strict=True)
            found = build(builder, *(operand(context, builder, *pair) for pair in pairs))
            return context.get_dummy_value() if result == types.none else found

        for signature in signatures:
            lower_builtin(function, *signature)(lower)

    @infer_global(function)
    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _: Any) -> Any:
            return result(*kinds) if typer(*kinds) else None

    return register


def _everywhere(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, WIDTH)(None))


def _place(builder: Any, data: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())


def _mask(builder: Any, count: Any) -> Any:
    places = ir.VectorType(count.type, WIDTH)([*range(WIDTH)])
    return builder.icmp_signed("<", places, _everywhere(builder, count))


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    """Call one of LLVM's intrinsic functions."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        builder.module.declare_intrinsic(f"llvm.{name}", (), kind), values, **options
    )


def _row(builder: Any, data: Any, row: Any) -> Any:
    return _place(builder, data, builder.mul(row, row.type(WIDTH)))


_TABLE, _FLAT = (types.Array, types.Integer), (types.Array, types.Integer, types.Integer)
_define(load, _PACK, _TABLE)(lambda b, data, row: b.load(_row(b, data, row), align=8))
_define(store, types.none, (*_TABLE, _PackType))(
    lambda b, data, row, value: b.store(value, _row(b, data, row), align=8)
)
_define(read, _PACK, _FLAT)(
    lambda b, data, start, count: _call(
        b,
        "masked.load.v8f64.p0",
        _VECTOR,
        _place(b, data, start),
        _INT(8),
        _mask(b, count),
        _VECTOR(None),
    )
)
_define(write, types.none, (*_FLAT, _PackType))(
    lambda b, data, start, count, value: _call(
        b,
        "masked.store.v8f64.p0",
        ir.VoidType(),
        value,
        _place(b, data, start),
        _INT(8),
        _mask(b, count),
    )
)
_define(summed, types.float64, (_PackType,))(
    lambda b, value: _call(
        b,
        "vector.reduce.fadd.v8f64",
        ir.DoubleType(),
        ir.DoubleType()(-0.0),
        value,
        fastmath=("reassoc",),
    )
)
_define(where_less, _PACK, (types.Type,) * 4)(
    lambda b, left, right, then, otherwise: b.select(
        b.fcmp_ordered("<", left, right), then, otherwise
    )
)
_define(first, types.float64, (_PackType,))(lambda b, value: b.extract_element(value, _INT(0)))
_define(spread, _PACK, (types.Float,))(lambda b, value: value)
_define(exp, _PACK, (_PackType,))(lambda b, value: _call(b, "exp.v8f64", _VECTOR, value))
_define(sqrt, _PACK, (_PackType,))(lambda b, value: _call(b, "sqrt.v8f64", _VECTOR, value))


def _interleaving(function: Any, start: int) -> None:
    order = ir.VectorType(_INT, WIDTH)([start + i // 2 + i % 2 * WIDTH for i in range(WIDTH)])
    _define(function, _PACK, (_PackType, _PackType))(
        lambda b, left, right: b.shuffle_vector(left, right, order)
    )


_interleaving(interleave_low, 0)
_interleaving(interleave_high, WIDTH // 2)


def _arithmetic(instruction: str, *functions: Any) -> None:
    pairs = (_PackType, _PackType), (_PackType, types.Float), (types.Float, _PackType)
    for function in functions:
        _define(function, _PACK, *pairs)(
            lambda b, left, right: getattr(b, instruction)(left, right, flags=("contract",))
        )


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)
