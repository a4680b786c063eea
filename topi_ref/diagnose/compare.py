"""Compares a result with the reference. Every tolerance of the project is defined here.

Note [Tolerance]
----------------
An output passes if it is the rounding of some number within the tolerance of the exact value. With
a tolerance of 0.003, for example:

    exact value   numbers allowed    uint8 outputs that pass
    7.2           7.197 to 7.203     7
    7.499         7.496 to 7.502     7 and 8

So an integer may be off by one only next to a tie, and a float16 may be rounded once but not twice.
Nearest and fixed-point arithmetic have no tolerance.

The tolerance is a fraction of the input's range. That range covers the finite values and zero,
because a sum's rounding error grows with the size of its terms, however close together they are.

A huge sample, such as a no-data marker of -3.4e38, would make the tolerance so wide that nothing
else is checked. So an output whose window holds no huge sample gets the tolerance of the other
samples. See Note [Overflow] for the outputs that do read one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import finite_bounds, store_as
from ..reference.evaluator import (
    Box,
    checked,
    checked_input,
    fill_value,
    filled,
    rounding_noise,
    slabs,
    stored,
)
from ..spec import INTEGERS, Spec
from ..spec.axis import Axis
from ..spec.windows import coordinates, round_coordinates
from .overflow import LARGEST, Windows, huge_threshold

_SNAP = {1: 2.0**-12, 2: 2.0**-30, 4: 2.0**-17, 8: 2.0**-17}
"""The spacing to which kernels snap a sum, by the size in bytes of the integer output.

See Note [Snapping] in `resize_tvm.compute.rounding`.
"""
_SHARE = {"float32": 1e-5, "float64": 1e-12}
"""The tolerance as a share of the data's range, by the type in which sums are taken."""
SPACINGS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
"""The relative spacing of the floats whose own rounding is larger than the tolerance."""
_DRIFT = 2.0**-23
"""The relative error of a coordinate that is computed in float32."""


class Comparison(NamedTuple):
    """The outcome of comparing one result with the reference.

    ``wrong`` counts the wrong outputs. ``error`` is the largest difference from the reference and
    ``where`` is its index; both consider only the wrong outputs if there are any. ``ties`` counts
    the outputs that passed by taking the other side of a tie, and ``overflows`` those that passed
    as an overflowed sum (Note [Overflow]).
    """

    ok: bool
    error: float
    where: tuple[int, ...] | None
    wrong: int
    ties: int
    message: str
    overflows: int = 0


def _drift(spec: Spec, axis: Axis) -> float:
    """Returns how far, in samples, a float32 coordinate along ``axis`` may be off."""
    return spec.shape[axis.axis] * _DRIFT


def _work(spec: Spec, *dtypes: str) -> str:
    """Returns the narrowest float type in which ``spec`` may sum values of these ``dtypes``."""
    fits = all(axis.rule.sums_in_float32(dtype) for axis in spec.axes for dtype in dtypes)
    return "float32" if fits else "float64"


def tolerance(x: np.ndarray, spec: Spec, foreign: bool = False) -> float:
    """Returns how far an unrounded output may be from its exact value. See Note [Tolerance]."""
    if spec.gathers or spec.arithmetic != "real":
        return 0.0
    low, high = (0.0, 255.0) if spec.dtype in ("int8", "uint8") else finite_bounds(x)
    share = _SHARE["float32" if foreign else _work(spec, spec.dtype)]
    if foreign:
        share += sum(_drift(spec, axis) for axis in spec.axes)
    snap = _SNAP[np.dtype(spec.out_dtype).itemsize] if spec.out_dtype in INTEGERS else 0.0
    return max(share * high - share * low, snap)


class Allowance(NamedTuple):
    """The errors that a comparison permits.

    ``slack`` is the `tolerance`, ``noise`` is the reference's own `rounding_noise`, and ``foreign``
    is as in `compare`. If the input has huge samples, ``ordinary_slack`` is the tolerance of the
    outputs that read none; otherwise it is None.
    """

    slack: float
    noise: float
    foreign: bool
    ordinary_slack: float | None = None

    @classmethod
    def of(cls, bounds: np.ndarray, spec: Spec, foreign: bool) -> Allowance:
        """Returns the allowance for an input whose `input_bounds` are ``bounds``."""
        slack, ordinary = tolerance(bounds, spec, foreign), None
        if slack and len(bounds) > 2:
            # Drifting coordinates can give a small weight to a huge sample next to the window.
            ordinary = slack if foreign else tolerance(bounds[2:], spec)
        return cls(slack, rounding_noise(bounds[-2:], spec), foreign, ordinary)


def input_bounds(x: np.ndarray) -> np.ndarray:
    """Returns the `finite_bounds` of ``x``, then those of its ordinary samples if some are huge."""
    bounds, huge = finite_bounds(x), huge_threshold(x.dtype.name)
    has_huge = max(map(abs, bounds)) >= huge
    return np.array([*bounds, *(finite_bounds(x, huge) if has_huge else ())])


def _allowance(x: np.ndarray, spec: Spec, foreign: bool) -> Allowance:
    # Nearest and fixed point have no tolerance, so they do not need the input's range.
    exact = spec.gathers or spec.arithmetic != "real"
    return Allowance.of(np.zeros(2) if exact else input_bounds(x), spec, foreign)


def _sum_limit(spec: Spec) -> float:
    """Returns the smallest partial sum that may overflow, given the kernel's rounding error."""
    work = _work(spec, spec.dtype, spec.out_dtype)
    return LARGEST[work] * (1 - _SHARE[work])


def _same(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    return (got == want) | ((got != got) & (want != want))


def differences(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Returns absolute differences in float64: 0 between two NaNs, infinite if only one is NaN."""
    with np.errstate(invalid="ignore", over="ignore"):
        if got.dtype.kind in "iu":
            # float64 cannot tell neighbouring 64-bit integers apart, so subtract before converting.
            gap = np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64)
            return gap.astype(np.float64)
        gap = np.abs(got.astype(np.float64) - want.astype(np.float64))
        return np.where(_same(got, want), 0, np.where(np.isnan(gap), np.inf, gap))


def _at_a_tie(got: np.ndarray, x: np.ndarray, spec: Spec, where: np.ndarray) -> np.ndarray:
    """Returns a mask of the wrong outputs that float32 coordinates can explain.

    ``got`` holds their values and each row of ``where`` the index of one. An output is explained if
    it took the fill right at the border, or if nearest picked the other sample at a tie.
    """
    choices = [[column] for column in where.T]
    excused = np.zeros(len(where), bool)
    for axis in spec.axes:
        n, unit = spec.shape[axis.axis], axis.lattice.unit
        at, drift = coordinates(axis, where[:, axis.axis]), _drift(spec, axis)
        if axis.rule.extrapolates:
            on_border = np.minimum(np.abs(at / unit), np.abs(at / unit - (n - 1))) <= drift
            excused |= on_border & _same(got, fill_value(spec))
        if spec.gathers:
            # The denominator may be as small as 2, where adding 1 to a numerator moves it by half a
            # sample. So use a larger denominator.
            fine = 4 if unit < 2**16 else 1
            moves = (-math.ceil(drift * unit * fine), math.ceil(drift * unit * fine))
            picks = (
                round_coordinates(at * fine + move, unit * fine, axis.rule.rounding)
                for move in moves
            )
            choices[axis.axis] = [pick.clip(0, n - 1) for pick in picks]
    if spec.gathers and spec.axes:
        for index in itertools.product(*choices):
            excused |= _same(got, store_as(x[index], spec.out_dtype))
    return excused


def _passes(got: np.ndarray, want: np.ndarray, real: np.ndarray, spec: Spec, slack: Any) -> Any:
    """Returns a mask of the outputs within tolerance. Nearest must also keep the sign of zero."""
    same = _same(got, want)
    if np.any(slack):
        low, high = (store_as(real + move, spec.out_dtype) for move in (-slack, slack))
        return same | ((low <= got) & (got <= high))
    if spec.out_dtype in INTEGERS or not spec.gathers:
        return same
    return same & ((got != 0) | (np.signbit(got) == np.signbit(want)))


def compare(got: Any, x: Any, spec: Spec, *, foreign: bool = False) -> Comparison:
    """Compares ``got`` with the resize of ``x``. A wrong result is reported, not raised.

    ``foreign`` is for another library's result. It also allows the error of computing coordinates
    in float32, and lets nearest pick either sample at a tie.
    """
    x = checked_input(x, spec)
    try:
        got = checked(got, spec.out_shape, spec.out_dtype, "result")
    except ValueError as error:
        return Comparison(False, math.inf, None, math.prod(spec.out_shape), 0, str(error))
    return judge(got, x, spec, _allowance(x, spec, foreign))


class _BoxVerdict(NamedTuple):
    """For each output of a box: the right value, whether it passes, its error and its tolerance."""

    want: np.ndarray
    good: np.ndarray
    gaps: np.ndarray
    slack: np.ndarray
    ties: int
    overflows: int


def _judge_box(
    got: np.ndarray, x: np.ndarray, spec: Spec, allowed: Allowance, box: Box, real: np.ndarray
) -> _BoxVerdict:
    """Compares one box of ``got`` with ``real``, the reference's unrounded values for it."""
    part, want = np.asarray(got[box]), stored(real, spec, allowed.noise)
    slack, overflowed = np.array(allowed.slack), np.zeros((), bool)
    if allowed.ordinary_slack is not None:
        windows = Windows(x, spec, box)
        slack = np.where(windows.holding(huge_threshold(spec.dtype)), slack, allowed.ordinary_slack)
        if (suspect := ~np.isfinite(part) & ~_same(part, want)).any():
            overflowed = suspect & windows.overflowed(part, real, _sum_limit(spec))
    good = np.array(_passes(part, want, real, spec, slack) | overflowed)
    if (mask := filled(spec, box)) is not None:
        want = np.where(mask, fill_value(spec), want)
        good = np.where(mask, _same(part, want), good)
        overflowed = overflowed & ~mask
    gaps = np.asarray(differences(part, want))
    if overflows := int(np.count_nonzero(overflowed)):
        gaps[overflowed] = 0
    ties = int(np.count_nonzero(good & (gaps > 0))) if spec.out_dtype in INTEGERS else 0
    if allowed.foreign and not good.all():
        where = np.argwhere(~good) + np.array([cut.start for cut in box], np.int64)
        excused = _at_a_tie(part[~good], x, spec, where)
        ties += int(excused.sum())
        gaps[~good] = np.where(excused, 0, gaps[~good])
        good[~good] = excused
    return _BoxVerdict(want, good, gaps, np.broadcast_to(slack, good.shape), ties, overflows)


def wrong_outputs(got: np.ndarray, x: np.ndarray, spec: Spec, foreign: bool) -> np.ndarray:
    """Returns a mask of the outputs that `compare` rejects. The arrays must fit the spec."""
    wrong, allowed = np.zeros(spec.out_shape, bool), _allowance(x, spec, foreign)
    for box, real in slabs(x, spec):
        with np.errstate(invalid="ignore", over="ignore"):
            wrong[box] = ~_judge_box(got, x, spec, allowed, box, real).good
    return wrong


def judge(
    got: np.ndarray,
    x: np.ndarray,
    spec: Spec,
    allowed: Allowance,
    boxes: Iterable[Box] | None = None,
    give_up: float = math.inf,
) -> Comparison:
    """`compare` for arrays that are known to fit the spec, limited to ``boxes`` if given.

    It stops after the first box that has a wrong output with an error above ``give_up``.
    """
    wrong = ties = overflows = 0
    worst: tuple[bool, float, tuple[int, ...] | None, Any, float] = (False, 0.0, None, None, 0.0)
    for box, real in slabs(x, spec, boxes):
        with np.errstate(invalid="ignore", over="ignore"):
            want, good, gaps, slack, tied, overflowed = _judge_box(got, x, spec, allowed, box, real)
        failures = good.size - int(np.count_nonzero(good))
        wrong, ties, overflows = wrong + failures, ties + tied, overflows + overflowed
        at = np.unravel_index(np.argmax(np.where(good, -1, gaps) if failures else gaps), good.shape)
        if (failures > 0, gaps[at]) > worst[:2]:
            index = tuple(cut.start + int(k) for cut, k in zip(box, at, strict=True))
            worst = failures > 0, float(gaps[at]), index, want[at], float(slack[at])
        if failures and gaps[at] > give_up:
            break
    _, largest, where, wanted, tolerated = worst
    if not wrong or where is None:
        message = f"matches: the largest error is {largest:.3g}, and {ties} ties went the other way"
    else:
        message = (
            f"{wrong} of {got.size} outputs are wrong. The worst, at {where}, is {got[where]!s} "
            f"and should be {wanted!s} (error {largest:.3g}, tolerance {tolerated:.3g})"
        )
    if overflows:
        message += (
            f". {overflows} outputs are infinite or NaN and were excused: the input is so close to "
            "the largest float that their partial sums overflow"
        )
    return Comparison(not wrong, largest, where, wrong, ties, message, overflows)
