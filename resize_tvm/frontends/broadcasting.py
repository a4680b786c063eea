"""Broadcasts and joins tensors whose lengths are known only at run time.

TVM broadcasts only a length that is the constant 1. It reads a dynamic 1 out of bounds, and
loses the shape of a sum or a concatenation if it cannot prove its operands' lengths equal.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tvm import relax, tirx

from .._tvm.expressions import Expr, is_symbolic
from .indexing import rearranged
from .lengths import Context, proved
from .scalars import compare, same, select, settled, typed
from .tensors import known_shape, shaped

_DIFFER = "its operands have different lengths"


def _is_one(length: Expr) -> Expr:
    return settled(compare(operator.eq, length, 1))


def is_one_unless_empty(length: Expr) -> bool:
    """Whether ``length`` is the constant 1, or never more than 1, like that of ``x[-1:]``."""
    return proved(operator.le, length, 1) if is_symbolic(length) else length == 1


def broadcast_length(context: Context, n: Expr, m: Expr) -> Expr:
    """Returns the length to which ``n`` and ``m`` broadcast, if they do."""
    if same(n, m) or _is_one(m) is True:
        return n
    if _is_one(m) is False or _is_one(n) is True:
        return m
    return context.short(select(_is_one(n), m, n), is_length=True)


def demand_broadcast(context: Context, n: Expr, m: Expr) -> None:
    """Checks that the length ``n`` is 1 or ``m``."""
    fits = same(n, m) or select(_is_one(n), True, compare(operator.eq, n, m))
    context.demand(fits, "a length other than 1 cannot be broadcast to another")


def expanded(context: Context, data: Expr, shape: Sequence[Expr]) -> Expr:
    """Emits ``data`` broadcast to ``shape``."""
    data, own = shaped(context.builder, data)
    if len(own) == len(shape) and all(map(same, own, shape)):
        return data
    pairs = list(zip(own, shape[len(shape) - len(own) :], strict=True))
    unsure = [(n, m) for n, m in pairs if not (same(n, m) or same(n, 1))]
    for n, m in unsure:
        demand_broadcast(context, n, m)
    if not unsure:
        lengths = [typed(n, "int64") for n in shape]
        return context.builder.emit(relax.op.broadcast_to(data, lengths))

    def element(at: Sequence[Expr], x: Any) -> Expr:
        return x(*(tirx.min(i, n - 1) for i, n in zip(at[-x.ndim :], x.shape, strict=True)))

    return rearranged(context, "expand", shape, element, data)


def _is_free(context: Context, n: Expr, other: Expr) -> bool:
    """Whether ``n`` is a length of an ONNX input, which the file does not relate to ``other``."""
    if not (is_symbolic(n) and n in context.declared):
        return False
    sources = tirx.analysis.undefined_vars(typed(context.as_declared(other), "int64"))
    return not any(context.declared[n].same_as(source) for source in sources)


def _common(context: Context, broadcasts: bool, n: Expr, m: Expr) -> Expr:
    """Returns the length of the result along an axis where two operands have ``n`` and ``m``."""
    if broadcasts and _is_free(context, n, m):
        return broadcast_length(context, n, m) if _is_free(context, m, n) else m
    # Prefer a constant, since TVM folds away the cast of a constant tensor.
    return n if is_symbolic(m) else m


def _with_ones(context: Context, values: Sequence[Any], value: Any) -> Any:
    """Returns ``value`` with a constant 1 where it `is_one_unless_empty` and has to broadcast."""
    shape, shapes = known_shape(value) or [], [known_shape(other) or [] for other in values]
    wanted = [*shape]
    for axis, n in enumerate(shape, -len(shape)):
        others = (other[axis] for other in shapes if len(other) >= -axis)
        if is_one_unless_empty(n) and not all(map(is_one_unless_empty, others)):
            wanted[axis] = 1
    return context.with_lengths(value, wanted, "an operand is empty")


def agreeing(
    context: Context, values: Sequence[Any], skipped: Sequence[int] = (), broadcasts: bool = True
) -> list[Any]:
    """Returns the operands ``values`` with one expression for lengths that must agree.

    Axes are matched from the last, and those in ``skipped`` may differ. A decoder adds a map of
    height 2 * (h // 2) to one of height h: these are checked to be equal at run time. Broadcasting
    at run time costs a copy, so it is kept for a length that is free to be 1: see `_is_free`.
    """
    if broadcasts:
        values = [_with_ones(context, values, value) for value in values]
    shapes = [known_shape(value) or [] for value in values]
    compared = [
        {
            axis: n
            for axis, n in enumerate(shape, -len(shape))
            if not ({axis, axis + len(shape)} & {*skipped} or (broadcasts and same(n, 1)))
        }
        for shape in shapes
    ]
    common = {
        axis: reduce(
            partial(_common, context, broadcasts), (c[axis] for c in compared if axis in c)
        )
        for axis in sorted(set().union(*compared))
    }

    def agreed(value: Any, shape: list[Expr], lengths: dict[int, Expr]) -> Any:
        wanted = [common[k] if k in lengths else n for k, n in enumerate(shape, -len(shape))]
        others = [(n, c[k]) for k, n in lengths.items() for c in compared if k in c]
        if broadcasts and any(_is_free(context, n, m) for n, m in others):
            return expanded(context, value, wanted)
        return context.with_lengths(value, wanted, _DIFFER)

    return [*map(agreed, values, shapes, compared)]


def with_equal_axes(context: Context, values: Sequence[Any], equation: str) -> list[Any]:
    """Returns ``values`` with one length for the axes that share a letter in Einsum's ``equation``.

    A term may leave out its first axes. A constant 1 is left to TVM, which broadcasts it.
    """
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    shapes = [known_shape(value) or [] for value in values]
    places: dict[Any, list[tuple[list[Expr], int]]] = {}
    for term, shape in zip(terms, shapes, strict=False):
        before, dots, after = term.rpartition("...")
        unnamed = range(len(before + after) - len(shape), 0) if dots else ()
        letters = [*before, *unnamed, *after]
        for axis, letter in enumerate(letters, -len(letters)):
            if not same(shape[axis], 1):
                places.setdefault(letter, []).append((shape, axis))
    for shared in places.values():
        length = min((shape[axis] for shape, axis in shared), key=is_symbolic)
        for shape, axis in shared:
            shape[axis] = length
    return [context.with_lengths(*pair, _DIFFER) for pair in zip(values, shapes, strict=True)]
