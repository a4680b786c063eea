"""The filters of Note [Windows] in TE, each up to a factor that normalization cancels."""

from __future__ import annotations

import math

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from topi_ref.spec.lattice import Lattice
from topi_ref.spec.rule import SUPPORT, Rule

from .._tvm.expressions import Expr, clamp
from .tables import float64

_HAMMING = float(np.float32(0.54)), float(np.float32(0.46))
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
"""The Taylor series of sin(x) / x, in x^2. Up to x = pi / 2, its error is below 2^-59."""


def filter_weight(rule: Rule, grid: Lattice, offset: Expr) -> Expr:
    """Returns the raw weight of a sample that lies ``offset / grid.unit`` from the output."""
    one, two, distance = float64(1), float64(2), tirx.abs(offset)
    t = float64(distance) / float64(grid.stretch)
    if rule.filter == "triangle":
        return float64(grid.stretch - distance)
    if rule.filter == "cubic":
        near = (t - one) * ((float64(rule.cubic_a + 2) * t - one) * t - one)
        return tirx.Select(t < one, near, float64(rule.cubic_a) * (t - one) * (t - two) * (t - two))
    if rule.filter == "mitchell":
        near = (float64(21) * t - float64(36)) * t * t + float64(16)
        far = float64(8 * grid.stretch - 7 * distance) / float64(grid.stretch)
        return tirx.Select(t < one, near, far * (t - two) * (t - two))
    if rule.filter == "gaussian":
        return tirx.exp(float64(-2) * t * t)
    if rule.filter in ("box", "bins"):
        return one
    if rule.filter == "coverage":
        shared = (grid.stretch + grid.unit) // 2 - distance
        return float64(clamp(shared, 0, tirx.min(grid.stretch, grid.unit)))
    if rule.filter == "ramp":
        rising = tirx.Select(offset <= 0, offset + grid.unit, grid.stretch - offset)
        return float64(clamp(rising, 0, grid.stretch))
    if rule.filter == "hamming":
        taper = float64(_HAMMING[0]) + float64(_HAMMING[1]) * _sin_pi(float64(0.5) - t)
        away = _sin_pi(t) * taper / (t * float64(math.pi))
    else:
        radius = int(SUPPORT[rule.filter].radius)
        sines = _sin_pi(t) * _sin_pi(t * float64(1 / radius))
        away = sines * float64(radius / math.pi**2) / (t * t)
    return tirx.Select(distance == 0, one, away)


def _sin_pi(t: Expr) -> Expr:
    """Returns sin(pi t), which is exactly 0 for a whole ``t``. The angle is within pi / 2 of 0."""
    whole = tirx.nearbyint(t)
    odd = tirx.floor(whole * float64(0.5)) != whole * float64(0.5)
    return tirx.sin(tirx.Select(odd, whole - t, t - whole) * float64(math.pi))


def with_polynomial_sines(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Returns ``func`` with a polynomial for each sine of `_sin_pi`, which LLVM can vectorize."""

    def replaced(call: Expr) -> Expr:
        if not call.op.same_as(tirx.sin(float64(0)).op):
            return call
        angle, series = tirx.Var("angle", "float64"), float64(_SINE[-1])
        for term in reversed(_SINE[:-1]):
            series = series * (angle * angle) + float64(term)
        return tirx.Let(angle, call.args[0], angle * series)

    return func.with_body(tvm_ffi.structural_map(func.body, (ir.Call, replaced)))
