"""Scalar functions that a model runs on the host, for any target: checks, and float to fraction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import tvm
from tvm import relax, tirx

from topi_ref.conventions.arguments import SMALLEST_END
from topi_ref.spec import MAX_ELEMENTS
from topi_ref.spec.axis import MAX_LENGTH

from .._tvm.bindings import keep
from .._tvm.expressions import Expr, bits, int64, is_symbolic, plain
from .._tvm.requirements import assertion
from .scalars import is_real, scaled_length, stays_whole, typed

Body = tuple[Sequence[tirx.Stmt], Expr]
"""The body of a host function: its statements, and the int64 that it returns."""

SMALLEST = 2.0**-28
"""Below this scale, even the longest axis is resized to no samples."""


def host_call(
    builder: relax.BlockBuilder, name: str, body: Callable[..., Body], *operands: Expr
) -> Expr:
    """Emits a host call of ``body``. Its result can be an argument, but not part of a shape."""
    dtypes = ["float64" if is_real(operand) else "int64" for operand in operands]
    params = [tirx.Var(f"arg{k}", dtype) for k, dtype in enumerate(dtypes)]
    statements, result = body(*params)
    steps = tirx.SeqStmt([*statements, tirx.Return(result)]) if statements else tirx.Return(result)
    attrs = {"s_tir": True, "tirx.is_host_func": True, "tirx.is_scheduled": True}
    func = tirx.PrimFunc(params, steps, tvm.ir.PrimType("int64")).with_attrs(attrs)
    return builder.emit(relax.Call(builder.add_func(func, name), [*map(typed, operands, dtypes)]))


def insist(
    builder: relax.BlockBuilder,
    name: str,
    demands: Callable[..., Sequence[tuple[Expr, str]]],
    *operands: Expr,
) -> None:
    """Raise the message of the first of ``demands(*operands)`` whose condition fails.

    That happens now if the operands are known, and otherwise when the model runs.
    """

    def body(*numbers: Expr) -> Body:
        return [assertion(typed(holds, "bool"), text) for holds, text in demands(*numbers)], int64(
            0
        )

    if any(map(is_symbolic, operands)):
        keep(builder, host_call(builder, name, body, *operands))
    elif failed := [text for holds, text in demands(*operands) if not plain(holds)]:
        raise ValueError(failed[0])


def check_limits(
    builder: relax.BlockBuilder, label: str, shape: Sequence[Expr], lengths: dict[int, Expr]
) -> Expr:
    """Emits a check of output ``lengths``. A call that is given the result runs after the check."""

    def body(*sizes: Expr) -> Body:
        after, demands = list(sizes[: len(shape)]), []
        for axis, m in zip(lengths, sizes[len(shape) :], strict=True):
            n, after[axis], start = sizes[axis], m, f"{label}: axis {axis}"
            fits = tirx.all(n <= MAX_LENGTH, m <= MAX_LENGTH)
            filled = tirx.any(tirx.all(n >= 1, m >= 1), tirx.all(n == 0, m == 0))
            demands += [
                assertion(fits, f"{start} is past the limit of 2^27 samples an axis"),
                assertion(filled, f"{start} must have a length of at least 1, in and out"),
            ]
        few = math.prod(n.astype("float64") for n in after) <= typed(MAX_ELEMENTS, "float64")
        demands.append(assertion(few, f"{label}: the output is past the limit of 2^36 elements"))
        return demands, int64(0)

    return host_call(builder, "check_resize", body, *shape, *lengths.values())


def check_range(
    builder: relax.BlockBuilder, values: Sequence[Expr], least: float, message: str
) -> Expr:
    """Emits a check that raises ``message`` unless all ``values`` are from ``least`` to 2^27."""

    def body(*numbers: Expr) -> Body:
        low, high = typed(least, "float64"), typed(MAX_LENGTH, "float64")
        return [assertion(tirx.all(x >= low, x <= high), message) for x in numbers], int64(0)

    return host_call(builder, "check_range", body, *(typed(x, "float64") for x in values))


def check_scaled(builder: relax.BlockBuilder, label: str, n: Expr, scale: Expr, dtype: str) -> None:
    """Emits a check that `scaled_length` is the float product, if it is written in integers."""

    def demands(length: Expr) -> list[tuple[Expr, str]]:
        product = (typed(length, dtype) * typed(scale, dtype)).astype("int64")
        holds = tirx.EQ(product, scaled_length(length, scale, dtype))
        return [(holds, f"{label}: past 2^24 samples, a scale needs a static length; give sizes")]

    if dtype == "float32" and not is_symbolic(scale) and stays_whole(Fraction(scale), dtype):
        insist(builder, "check_scaled", demands, n)


def fraction_term(builder: relax.BlockBuilder, term: str, value: Expr) -> Expr:
    """The "numerator" or "denominator" of the simplest fraction that rounds to a float32."""

    def body(real: Expr) -> Body:
        least = typed(SMALLEST_END, "float64")
        tiny = tirx.all(real != 0, tirx.abs(real) <= least)
        real = tirx.Select(tiny, tirx.Select(real < 0, 0 - least, least), real)
        statements, parts = _denominator(real)
        whole = tirx.nearbyint(real * parts.astype("float64")).astype("int64")
        return statements, whole if term == "numerator" else parts

    return host_call(builder, term, body, typed(value, "float64"))


def _denominator(value: Expr) -> Body:
    size = tirx.abs(value)
    # A value outside this range is a whole number, counts as zero, or fails `check_range`.
    split = tirx.all(size >= typed(SMALLEST_END, "float64"), size < typed(2**23, "float64"))
    word = int64(bits(tirx.Select(split, size, typed(1, "float64")).astype("float32"), "int32"))
    mantissa, unit = word % 2**23 + 2**23, int64(1) << (152 - word // 2**23)
    # The reals that round to the value lie between a / b and c / d. Both count quarters of an ulp.
    below = tirx.Select(mantissa == 2**23, int64(1), int64(2))
    state = tirx.decl_buffer((12,), "int64", "state")
    a, b, c, d, q, earlier = (state[k] for k in range(6))

    def assign(*values: Expr) -> list[tirx.Stmt]:
        staged = [tirx.BufferStore(state, new, [6 + k]) for k, new in enumerate(values)]
        return staged + [tirx.BufferStore(state, state[6 + k], [k]) for k in range(6)]

    first = assign(4 * mantissa - below, unit, 4 * mantissa + 2, unit, int64(0), int64(1))
    # Expand both bounds as continued fractions until their terms differ.
    term = a // b
    step = assign(d, c - term * d, b, a - term * b, term * q + earlier, q)
    loop = tirx.While((term + 1) * d >= c, tirx.SeqStmt(step))
    return [tirx.AllocBuffer(state), *first, loop], (term + 1) * q + earlier
