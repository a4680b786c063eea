"""The coordinate map of an axis whose lengths may be known only at run time.

A `Spec` of fixed lengths brings its own map. The kernels get theirs from here in every other case.
Output i lies at input position (origin + i * step) / unit. For half_pixel from 4 samples to 2, that
is (2 + 8 i) / 4, or 0.5 and 2.5. See Note [Lattice] in `topi_ref.spec.axis`.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from topi_ref.sizes import Size, ceil_div, equal, maximum, minimum, select, staged
from topi_ref.spec.axis import MAX_LENGTH, Lattice
from topi_ref.spec.rule import FOOTPRINT_FILTERS, SUPPORT, Rule

Ratio = tuple[Size, Size]
"""1 / scale, as a numerator and a positive denominator that are bounded as by `short_scale`."""


def stretch_of(rule: Rule, ratio: Ratio) -> Size:
    """The factor by which the filter widens, as a numerator over the denominator of ``ratio``."""
    p, q = ratio
    return p if rule.filter in FOOTPRINT_FILTERS else maximum(p, q) if rule.antialias else q


def lattice_of(rule: Rule, n: Size, m: Size, ratio: Ratio, region: Sequence[Size] = ()) -> Lattice:
    """The coordinate map from ``n`` input samples to ``m`` outputs.

    ``region`` is the numerator and denominator of each end of a crop, as from `region_parts`.
    """
    (p, q), stretch = ratio, stretch_of(rule, ratio)
    if rule.coordinates in ("align_corners", "tf_crop_and_resize"):
        crops = region and rule.extrapolates
        ends = _crop_ends(region, n, m, maximum(p, q)) if crops else [0, n - 1, 1, 1]
        low, high, parts, room = ends
        gaps = maximum(m - 1, 1)
        alone = low + high if rule.extrapolates else 0
        origin = select(equal(m, 1), alone, 2 * low * gaps)
        step, unit = 2 * (high - low), 2 * parts * gaps
        if stretch == q:
            return Lattice(2 * origin, 2 * step, 2 * unit, 2 * unit)
        # A common denominator with q would overflow. The weights are continuous in the stretch,
        # so it is rounded instead, to a fraction whose denominator is at least 2^30.
        fine = ceil_div(2**30, unit)
        fine = minimum(fine, room // parts) if crops else fine
        stretch = 2 * (stretch * unit * fine // q)
        return Lattice(2 * fine * origin, 2 * fine * step, stretch, 2 * fine * unit)
    origins = {
        "half_pixel": p - q,
        "pytorch_half_pixel": select(m > 1, p - q, 0),
        "half_pixel_symmetric": p - q + n * q - m * p,
        "asymmetric": 0,
        "tf_half_pixel_for_nn": p,
    }
    return Lattice(origins[rule.coordinates], 2 * p, 2 * stretch, 2 * q)


def reach(rule: Rule, stretch: Any, unit: Any) -> Any:
    """The filter's radius, in 1 / ``unit`` of a sample. It is exact, as both inputs are even."""
    radius, margin, _ = SUPPORT[rule.filter]
    return (int(2 * radius) * stretch + int(2 * margin) * unit) // 2


def span_of(rule: Rule, ratio: Ratio) -> Size:
    """The most samples in one window. It is symbolic only if the filter widens."""
    if rule.filter == "nearest":
        return 1
    stretch, q = stretch_of(rule, ratio), ratio[1]
    stretch, q = (1, 1) if stretch == q else (stretch, q)
    return ceil_div(reach(rule, 2 * stretch, 2 * q), q)


def _crop_ends(region: Sequence[Size], n: Size, m: Size, width: Size) -> list[Size]:
    """Returns the coordinates of a crop's two ends over one denominator, and that denominator.

    Last comes the largest denominator that Note [Lattice] allows. If the exact one is larger, each
    end is rounded to an odd numerator, which keeps it on its side of every border and every tie.
    """
    low, a, high, b = region

    def size(p: Size) -> Size:
        return maximum(p, 0 - p)

    def nearer(p: Size, q: Size, other_is_near: Size) -> Size:
        # With one end near the input and one this far away, all other outputs take the fill.
        far = 8 * m * minimum(q, 2**24)
        return staged(select(other_is_near, maximum(minimum(p, far), 0 - far), p))

    low, high = nearer(low, a, size(high) <= 2 * b), nearer(high, b, size(low) <= 2 * a)
    farthest = maximum(size(low) // a, size(high) // b) + 1
    room = staged(maximum(2**56 // maximum(m, 1) // maximum(n * farthest, width + 1), 4))
    exact, coarse = b <= room // a, 4 * minimum(room // 4, 2**24)
    fine = minimum(room // coarse, 2**26)

    def coordinate(p: Size, q: Size, other_q: Size) -> Size:
        # Long division of (n - 1) * p * coarse * fine by q, in steps that fit 64 bits.
        whole, rest = 0, (n - 1) * p
        for factor in (1, coarse, fine):
            digit = rest * factor // q
            whole, rest = whole * factor + digit, rest * factor - digit * q
            whole, rest = (staged(whole), staged(rest)) if factor is coarse else (whole, rest)
        odd = select(rest > 0, whole // 2 * 2 + 1, whole)
        return staged(select(exact, (n - 1) * p * select(exact, other_q, 1), odd))

    parts = staged(select(exact, a * select(exact, b, 1), coarse * fine))
    return [coordinate(low, a, b), coordinate(high, b, a), parts, room]


def region_parts(region: Sequence[Fraction]) -> tuple[int, ...]:
    """The ``region`` argument of `lattice_of` for two ends that are known."""
    if max(map(abs, region)) > MAX_LENGTH:
        raise ValueError("roi must be within the limit of 2^27")
    return tuple(part for end in region for part in end.as_integer_ratio())


def short_scale(scale: Fraction) -> Fraction:
    """The closest fraction to ``scale`` with terms up to 2^30, so that positions fit int64."""
    if scale < 1:
        return scale.limit_denominator(2**30)
    return 1 / (1 / scale).limit_denominator(2**30)


def floor_product(n: Any, scale: Fraction) -> Any:
    """The exact floor of ``n * scale``, without overflow.

    No quotient of two lengths lies strictly between ``scale`` and its `short_scale`. So the floors
    differ only where the short product is a whole number, and ``scale`` is the smaller.
    """
    short = short_scale(scale)
    return (n * short.numerator - int(short > scale)) // short.denominator
