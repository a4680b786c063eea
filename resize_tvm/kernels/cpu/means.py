"""Recognizes two resizes that are plain means, and restates them for a cheaper kernel."""

from __future__ import annotations

import math

from topi_ref.sizes import Size, equal, is_known
from topi_ref.spec import TWO_PASS
from topi_ref.spec.axis import Lattice
from topi_ref.spec.rule import Rule

from ...plan.plan import Pass, Plan
from .output import FEW

_MEANS = ("bins", "coverage")
_LINEAR = Rule("triangle")
_LONGEST_HALVED = 2**22
"""Up to this length a library's float32 coordinates are exact, so its weights are 1/2 too."""
_SHORTEST_HALVED = 144
"""A row of this many bytes fills all the loads of a window, so it can be read in place."""
_MOST_POOLED = 2048
"""With more samples in a plane, the cost of starting each plane no longer matters."""


def _halves(each: Pass) -> Size:
    """Whether output i is the mean of the samples 2i and 2i + 1."""
    origin, step, stretch, unit = each.lattice
    inside = (2 * each.m <= each.n) & (each.n <= _LONGEST_HALVED)
    halfway = equal(2 * origin, unit) & equal(step, 2 * unit) & equal(each.slack, 0)
    return inside & halfway & (equal(stretch, step) if each.rule.filter in _MEANS else True)


def halved(plan: Plan) -> Plan | None:
    """Returns an exact halving of an image as two linear passes with constant maps, or else None.

    That gives an area two taps in place of three, and lets bytes in `TWO_PASS` take `HalvingSums`.
    """
    if len(plan.passes) != 2:
        return None
    applies: Size = True
    if plan.arithmetic in TWO_PASS:
        inner = plan.passes[0]
        channels = math.prod(plan.shape[inner.axis + 1 :])
        if plan.dtype != "uint8" or not is_known(channels) or channels > FEW:
            return None
        applies = inner.n * channels >= _SHORTEST_HALVED
    elif plan.arithmetic != "real":
        return None
    for each in plan.passes:
        if each.rule.filter not in (_MEANS if plan.arithmetic == "real" else ["triangle"]):
            return None
        applies &= _halves(each)
    if not applies:
        return None
    halving = Lattice(origin=2, step=8, stretch=4, unit=4)
    passes = [
        Pass(p.axis, _LINEAR, p.n, p.m, halving, 2, True, p.first, p.count) for p in plan.passes
    ]
    return plan._replace(passes=tuple(passes))


def _spans_axis(each: Pass) -> Size:
    """Whether the pass's one output is the mean of the whole axis."""
    origin, _, stretch, unit = each.lattice
    centred = equal(2 * origin, (each.n - 1) * unit) & equal(stretch, each.n * unit)
    return equal(each.m, 1) & centred & equal(each.slack, 0)


def pooled(plan: Plan) -> Plan:
    """Returns the mean of each small plane, a *global pool*, as one pass over a row of samples.

    For example, (8, 2048, 7, 7) to 1x1 becomes (8, 2048, 1, 49) to 1x1, so that a row kernel sees
    many rows in place of many planes. Any other plan is returned as it is.
    """
    passes, shape = sorted(plan.passes), list(plan.shape)
    first, last = passes[0].axis, passes[-1]
    averages = all(p.rule.filter in _MEANS for p in passes)
    innermost = last.axis - first == len(passes) - 1 and math.prod(shape[last.axis + 1 :]) == 1
    if not (averages and innermost and first < last.axis and plan.order_is_free):
        return plan
    n = math.prod(each.n for each in passes)
    applies = n <= _MOST_POOLED
    for each in passes:
        applies &= _spans_axis(each)
        if plan.strides and each is not last:
            row = shape[each.axis + 1] * plan.strides[each.axis + 1]
            applies &= equal(plan.strides[each.axis], row)
    if not applies:
        return plan
    shape[first : last.axis + 1] = *[1] * (last.axis - first), n
    whole = Lattice(origin=n - 1, step=2 * n, stretch=2 * n, unit=2)
    mean = Pass(last.axis, last.rule, n, 1, whole, n, True, 0, 1)
    return plan._replace(shape=tuple(shape), passes=(mean,))
