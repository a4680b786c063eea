"""Rounds the result of the passes to the output dtype.

The functions accept scalars and vectors, so every schedule and kernel rounds in the same way.

Note [Snapping]
---------------
A weight such as 1/6 is not an exact float, so a sum that should be exactly k + 1/2 comes out
slightly above or below it. That error would decide how the tie rounds. So an interpolated value is
first "snapped": rounded to a grid that is just coarser than the error. This restores the tie, which
then rounds to even. With float32's grid of 2^-12:

    computed sum    snapped    rounded
    2.5000002       2.5        2          (3 without snapping)
    2.501           2.50098    3

Both roundings are additions. Adding 1.5 * 2^p to a much smaller float pushes its low bits out of
the mantissa, which rounds it half to even. In float32, p = 11 leaves 12 fraction bits, and p = 23
leaves none.
"""

from __future__ import annotations

import math

import numpy as np
from tvm import tirx

from topi_ref.spec import FLOATS

from .._tvm.expressions import Expr, bits, cast, clamp, element, itemsize, like

_MANTISSA = {"float32": 23, "float64": 52}


def round_to(value: Expr, dtype: str, *, interpolated: bool, may_be_nan: bool = True) -> Expr:
    """Converts ``value`` to ``dtype``. Integers round half to even and saturate; NaN becomes 0.

    ``interpolated`` says that the value is a weighted sum, and so needs Note [Snapping].
    """
    source = element(value)
    if source == dtype or dtype in FLOATS or source == "bool":
        return cast(value, dtype)
    if dtype == "bool":
        return tirx.NE(value, like(value, 0))
    if source not in FLOATS:
        inner, outer = np.iinfo(dtype), np.iinfo(source)
        if inner.max < outer.max:
            value = tirx.min(value, like(value, int(inner.max)))
        if inner.min > outer.min:
            value = tirx.max(value, like(value, int(inner.min)))
        return cast(value, dtype)
    if not interpolated:
        value = cast(value, "float64")
    if may_be_nan:
        value = tirx.Select(tirx.isnan(value), like(value, 0), value)
    if itemsize(dtype) == 8:
        return _round_to_64_bits(value, dtype, interpolated)
    return _round_to_few_bits(value, dtype, interpolated)


def constant(number: float, dtype: str) -> Expr:
    """Returns ``number`` as a constant of ``dtype``, rounded as by `round_to`."""
    if dtype in FLOATS:
        return tirx.const(number, "float64").astype(dtype) if number else tirx.const(0, dtype)
    if dtype == "bool":
        return tirx.const(bool(number), dtype)
    limits = np.iinfo(dtype)
    number = 0 if math.isnan(number) else min(max(number, limits.min), limits.max)
    return tirx.const(round(number), dtype)


def snapping_offset(work: str, dtype: str) -> float:
    """Returns the number to add in Note [Snapping], or 0 if ``work`` has no bits to spare."""
    grid = 12 if work == "float32" else 17 if itemsize(dtype) == 4 else 30
    return 0 if (work, itemsize(dtype)) == ("float32", 2) else 1.5 * 2.0 ** (_MANTISSA[work] - grid)


def _round_to_few_bits(value: Expr, dtype: str, snap: bool) -> Expr:
    work, limits = element(value), np.iinfo(dtype)
    value = clamp(value, like(value, float(limits.min)), like(value, float(limits.max)))
    whole = 1.5 * 2.0 ** _MANTISSA[work]
    if snap and (fine := snapping_offset(work, dtype)):
        value, whole = value + like(value, fine), whole - fine
    # The low bits of the mantissa now hold the integer, in two's complement.
    return cast(bits(value + like(value, whole), f"int{8 * itemsize(work)}"), dtype)


def _round_to_64_bits(value: Expr, dtype: str, snap: bool) -> Expr:
    limits = np.iinfo(dtype)
    if snap:  # See Note [Snapping].
        # Divide rather than multiply by 2^-17: TVM prints a float64 constant for CUDA with only
        # fifteen decimals.
        value = tirx.nearbyint(value * like(value, 2.0**17)) / like(value, 2.0**17)
    # float(max) rounds up to a value that the integer type cannot hold, so saturate that case
    # separately.
    top = float(limits.max)
    inside = clamp(value, like(value, float(limits.min)), like(value, math.nextafter(top, 0)))
    rounded = cast(tirx.nearbyint(inside), dtype)
    return tirx.Select(value >= like(value, top), like(rounded, int(limits.max)), rounded)
