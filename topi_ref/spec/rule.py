"""`Rule`: the part of a resize that does not depend on lengths, such as its filter and edge rule.

Note [Windows]
--------------
Input sample j lies at coordinate j, and output i at x = origin + i * step. A filter is widened by a
factor g, the stretch, which is 1 unless it antialiases or averages areas. Its *reach* to each side
of x is then ``radius * g + margin``, with the values in `SUPPORT`.

The window of an output is every j with ``-reach < j - x < reach``. If the filter is closed, the
window also includes ``j - x == reach``. For example, a triangle with g = 2 at x = 2.5:

    sample j      0     1     2     3     4     5
    j - x       -2.5  -1.5  -0.5   0.5   1.5   2.5
    raw weight         1/4   3/4   3/4   1/4
    weight             1/8   3/8   3/8   1/8

The raw weights, with u = j - x and t = u / g, are:

    triangle    1 - |t|
    cubic       Keys's cubic in t, with the coefficient ``Rule.cubic_a``
    lanczosR    sinc(t) sinc(t / R); exactly zero where t is a whole number other than 0
    mitchell    Mitchell and Netravali's cubic in t, with B = C = 1/3
    gaussian    exp(-2 t^2), cut off at a radius of 3/2
    hamming     sinc(t) (0.54 + 0.46 cos(pi t)), both constants rounded to float32; 1 at t = 0
    box, bins   1
    coverage    the length of the overlap of [u - 1/2, u + 1/2] and [-g/2, g/2]
    ramp        min(1, (u + 1) / g) for u <= 0, else max(0, 1 - u / g)

The edge rule handles samples beyond the border. "clamp" adds their weights to the border sample's,
and "renormalize" discards them. Either way, the weights are then divided by their sum. A window
with one sample gives it the weight 1, and a window entirely beyond the border gives the border
sample the weight 1. A sample whose weight is zero is not read, so a NaN or infinity there does not
spread.

"nearest" has no weights. It picks the sample at x rounded by ``Rule.rounding``, clamped to the
input.

Note [Phases]
-------------
Some libraries look their weights up in a table, which has entries ("phases") for 256 to 2048
positions between two samples. Their floating-point error then decides which entry an output gets,
and neighbouring entries differ by far more than our tolerance. So a rule with ``Rule.phases``
imitates the library. It computes x as ``Rule.precision`` says, rounds it half to even to a multiple
of 1 / phases, and takes the weights there. With 256 phases, x = 1/3 becomes 85/256. The window is
still that of the exact x.

The library computes x as (i + h) * s + (origin - h * step). Here h is 1/2 for half_pixel and
otherwise 0, and s is the library's floating-point value of the step. Every operation is rounded,
including the one that takes the fractional part of x:

    float32     s and every operation are rounded to float32
    float64     every operation is rounded to float64; s is 1 / scale, with the scale rounded first
    mixed       as float64, and then x is rounded to float32

Without phases x is exact, and a precision of float32 says that the library sums in float32. 16-bit
integers may then be summed so too, where they would otherwise take float64.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

HALF = Fraction(1, 2)


class Support(NamedTuple):
    """How far a filter reaches. See Note [Windows]."""

    radius: Fraction
    margin: Fraction = Fraction(0)
    closed: bool = False


SUPPORT = {
    "triangle": Support(Fraction(1)),
    "cubic": Support(Fraction(2)),
    "lanczos3": Support(Fraction(3)),
    "lanczos4": Support(Fraction(4)),
    "lanczos5": Support(Fraction(5)),
    "mitchell": Support(Fraction(2)),
    "gaussian": Support(Fraction(3, 2)),
    "hamming": Support(Fraction(1)),
    "box": Support(HALF, closed=True),
    "bins": Support(HALF, HALF),
    "coverage": Support(HALF, HALF),
    "ramp": Support(Fraction(0), Fraction(1), closed=True),
}
FILTERS = ("nearest", *SUPPORT)
FOOTPRINT_FILTERS = ("bins", "coverage", "ramp")
"""The area filters. Their stretch is the width of one output, even when upsampling."""
BLURRING_FILTERS = ("mitchell", "gaussian")
"""The filters that change the data even if every output lies exactly on a sample."""

COORDINATES = (
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "asymmetric",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
EDGES = ("clamp", "renormalize")
ROUNDINGS = ("floor", "ceil", "half_down", "half_up", "half_even")
PRECISIONS = ("float64", "float32", "mixed")
MAX_PHASES = 2**16


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Raises `ValueError`, with a list of the ``choices``, unless ``value`` is one of them."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {what} {value!r}: choose from {', '.join(choices)}")


@dataclass(frozen=True)
class Rule:
    """How one axis is resampled, whatever its lengths. See Note [Windows] and Note [Phases]."""

    filter: str
    coordinates: str = "half_pixel"
    antialias: bool = False
    edge: str = "clamp"
    rounding: str = "floor"
    cubic_a: float = -0.75
    phases: int = 0
    precision: str = "float64"

    def __post_init__(self) -> None:
        check_choice("filter", self.filter, FILTERS)
        check_choice("coordinate mode", self.coordinates, COORDINATES)
        check_choice("edge rule", self.edge, EDGES)
        check_choice("rounding", self.rounding, ROUNDINGS)
        check_choice("precision", self.precision, PRECISIONS)
        if self.phases not in range(MAX_PHASES + 1) or int(self.phases).bit_count() > 1:
            raise ValueError(f"phases must be 0 or a power of two up to 2^16, not {self.phases!r}")
        if not math.isfinite(self.cubic_a):
            raise ValueError(f"the cubic coefficient must be finite, not {self.cubic_a}")
        # Fields that the filter ignores are reset, so that equal resizes compare equal.
        nearest = self.filter == "nearest"
        tabled = self.phases and self.filter in ("triangle", "cubic") and not self.antialias
        has_precision = tabled or (self.precision == "float32" and not self.phases and not nearest)
        settled = {
            "phases": int(self.phases) if tabled else 0,
            "precision": self.precision if has_precision else "float64",
            "cubic_a": float(self.cubic_a) if self.filter == "cubic" else -0.75,
            "rounding": self.rounding if nearest else "floor",
            "edge": "clamp" if nearest else self.edge,
            "antialias": bool(self.antialias) and not nearest,
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    def sums_in_float32(self, dtype: str) -> bool:
        """Whether float32 sums are accurate enough for ``dtype``. See Note [Phases]."""
        if dtype in ("int16", "uint16"):
            return self.precision == "float32" and not self.phases
        return dtype in ("float16", "bfloat16", "float32", "int8", "uint8")

    @property
    def extrapolates(self) -> bool:
        """Whether outputs with x outside [0, n - 1] take the spec's fill value."""
        return self.coordinates == "tf_crop_and_resize"
