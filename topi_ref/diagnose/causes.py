"""Explains a wrong result by finding the smallest set of known bugs that reproduces it.

Many bugs amount to computing a different spec, such as one without antialiasing. Those are listed
in `deviations`, and are tried alone, then in pairs, and for nearest in threes. The other bugs have
searches of their own, in `arrangement`, `borders` and `casts`. A bug is named only if simulating it
reproduces the whole result.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from ..arrays import to_numpy
from ..reference.evaluator import checked_input, fill_value, resize
from ..spec import INTEGERS, Spec
from ..spec.rule import ROUNDINGS
from .arrangement import SWAPPED, misplacements
from .borders import misread_borders, misread_start
from .casts import (
    FLOAT32,
    TRUNCATED,
    coarse_weights,
    miscast_passes,
    miscasts,
    misread_values,
    partial_miscasts,
)
from .compare import differences
from .deviations import TIES, Cause, Deviation, Wanted, deviations, with_deviations
from .screening import Screening

_ZEROS = Cause.of("the result is all zeros")
_FILLED = Cause.of("every output was taken to lie outside the input")
_FIRST = Cause.of("every output read the first sample")
_ROUNDED = "nearest rounds to the closest sample"
_OTHER_TIES = "ties between two samples went the other way"
_SHAPE = "the result has the wrong shape"

Attempt = tuple[list[Cause], Spec]
"""The causes of some deviations, and the spec that results from applying them."""


def _combinations(spec: Spec, options: list[Deviation], count: int) -> Iterator[Attempt]:
    """Yields every valid way to apply ``count`` deviations of different topics to ``spec``."""
    for chosen in itertools.combinations(options, count):
        if len({option.topic for option in chosen}) == count and (
            other := with_deviations(spec, chosen)
        ):
            yield [option.cause for option in chosen], other


def _with_faults(
    screening: Screening, attempts: list[Attempt], wanted: Wanted
) -> Iterator[list[Cause]]:
    """Yields the causes of each candidate spec that reproduces the result, given one more fault."""
    for (causes, other), search in itertools.product(attempts, (miscasts, misread_start)):
        yield from ([*causes, fault] for fault in search(screening, other, wanted))


def _without_guess(screening: Screening, attempt: Attempt, spec: Spec) -> list[Cause]:
    """Returns the attempt's causes. They name a rule for ties only if no other rule fits too."""
    causes, other = attempt
    if not any(cause.kind in TIES for cause in causes):
        return causes
    rivals = (with_deviations(other, [Deviation("", "", {"rounding": r})]) for r in ROUNDINGS)
    if sum(bool(rival and screening.fit(rival, False)) for rival in rivals) <= 1:
        return causes
    vague = Cause.of(_OTHER_TIES)
    if spec.axes[0].rule.rounding not in TIES.values():  # The words then say only "rounds".
        vague = next(cause for cause in causes if cause.kind in TIES)._replace(kind=_ROUNDED)
    return [vague if cause.kind in TIES else cause for cause in causes]


def _near_miss(screening: Screening, spec: Spec) -> Cause:
    """Returns the cause of a result that passes only with ``foreign=True``."""
    if not spec.gathers:
        return Cause(FLOAT32, "coordinates or values were rounded to float32")
    if differences(screening.got, resize(screening.x, spec)).any():
        return Cause.of(_OTHER_TIES)
    return Cause.of("the sign of zero was lost")


def _kernel_faults(screening: Screening, spec: Spec, wanted: Wanted) -> Iterator[list[Cause]]:
    """Yields the causes that cannot be expressed as a different spec."""
    for search in (
        miscast_passes,
        misread_borders,
        misread_values,
        misplacements,
        partial_miscasts,
        coarse_weights,
    ):
        yield from ([cause] for cause in search(screening, spec, wanted))
    resized = {axis.axis for axis in spec.axes}
    first = tuple(slice(1 if p in resized else None) for p in range(len(spec.shape)))
    if wanted(_FIRST.kind) and resized and np.allclose(screening.got, screening.x[first], 1e-5, 0):
        yield [_FIRST]
    rounds = spec.out_dtype in INTEGERS and spec.arithmetic == "real" and not spec.gathers
    if rounds and wanted(TRUNCATED):
        paddings = misread_borders(screening, spec, wanted, truncated=True)
        yield from ([cause, Cause.of(TRUNCATED)] for cause in paddings)


def _comes_closer(screening: Screening, spec: Spec, other: Spec) -> bool:
    """Whether ``other`` fits the result with ``foreign=True``, and fits it better than ``spec``.

    If every coordinate of a nearest resize is a tie, ``foreign=True`` accepts almost any result. So
    ``other`` must need fewer ties excused than ``spec`` has wrong outputs.
    """
    if (verdict := screening.fit(other, True)) is None:
        return False
    own = screening.fit(spec, False, np.inf) if other.gathers and verdict.ties else None
    return own is None or verdict.ties < own.wrong


def _explanations(
    screening: Screening, spec: Spec, source: str, wanted: Wanted
) -> Iterator[list[Cause]]:
    """Yields lists of causes that reproduce the result, the shortest and most exact first."""
    vague = wanted(_ROUNDED) or wanted(_OTHER_TIES)
    options = list(deviations(spec, source, lambda kind: wanted(kind) or (vague and kind in TIES)))
    tried = {spec}

    def worded(attempt: Attempt) -> list[Cause]:
        return _without_guess(screening, attempt, spec) if vague else attempt[0]

    previous: list[Attempt] = [([], spec)]
    for count in range(1, 4 if spec.gathers else 3):
        current = []
        for causes, other in _combinations(spec, options, count):
            if other not in tried:
                tried.add(other)
                current.append((causes, other))
        close = [
            (causes, other) for causes, other in current if _comes_closer(screening, spec, other)
        ]
        yield from (worded(each) for each in close if screening.fit(each[1], False))
        if (
            count == 1
            and screening.fit(spec, True)
            and wanted((near := _near_miss(screening, spec)).kind)
        ):
            yield [near]
        yield from _with_faults(screening, previous, wanted)
        yield from map(worded, close)
        if count == 1:
            yield from _kernel_faults(screening, spec, wanted)
        # Shifts along a single axis are not combined with other deviations: that would double the
        # search.
        previous, options = current, [o for o in options if o.changes.get("along") is None]
    if not spec.gathers:
        yield from _with_faults(screening, previous, wanted)


def _wrong_shape(shape: tuple[int, ...], spec: Spec) -> Iterator[Cause]:
    """Yields the causes of a wrong shape: a specific one if any fits, and then a general one."""
    if len(shape) != len(spec.shape):
        yield Cause(_SHAPE, f"the result has rank {len(shape)} instead of {len(spec.shape)}")
        return
    lengths = list(zip(spec.shape, spec.out_shape, shape, strict=True))
    p, *others = (p for p, (_, m, got) in enumerate(lengths) if m != got)
    n, m, got = lengths[p]
    steps = {axis.axis: axis.step for axis in spec.axes}
    if others and sorted(shape) == sorted(spec.out_shape):
        yield Cause(SWAPPED, f"{SWAPPED}: the shape is {shape} instead of {spec.out_shape}")
    if got != n and abs(got - m) == 1 and steps.get(p, Fraction(n, m or 1)) * m != n:
        words = f"the length of axis {p} was rounded to {got} instead of {m}"
        yield Cause("the length from a scale was rounded another way", words)
    fact = "was not resized" if got == n else f"has length {got} instead of {m}"
    yield Cause(_SHAPE, f"axis {p} {fact}")


def explain(
    got: Any, x: Any, spec: Spec, source: str = "the spec", kinds: Collection[str] | None = None
) -> list[Cause]:
    """Returns the bugs that together turn ``x`` into ``got``.

    The list is empty if ``got`` is right or no explanation is found. ``kinds`` limits the search to
    causes of those kinds. ``source`` is as in `likely_cause`.
    """

    def wanted(kind: str) -> bool:
        return kinds is None or kind in kinds

    got, x = to_numpy(got), checked_input(x, spec)
    plain: Iterable[Cause]
    if got.shape != spec.out_shape:
        plain = _wrong_shape(got.shape, spec)
    elif got.dtype.name != spec.out_dtype:
        words = f"the result is {got.dtype.name} instead of {spec.out_dtype}"
        plain = [Cause("the result has the wrong dtype", words)]
    elif not got.size or (screening := Screening(got, x)).fit(spec, False):
        return []
    elif not np.count_nonzero(got) and wanted(_ZEROS.kind):
        plain = [_ZEROS]
    elif any(a.rule.extrapolates for a in spec.axes) and (got == fill_value(spec)).all():
        plain = [_FILLED]  # Many shifts would reproduce this too, so do not search.
    else:
        with np.errstate(all="ignore"):  # A wrong result may hold NaNs and infinities.
            found = _explanations(screening, spec, source, wanted)
            return next((causes for causes in found if all(wanted(c.kind) for c in causes)), [])
    return next(([cause] for cause in plain if wanted(cause.kind)), [])


def in_words(causes: Iterable[Cause]) -> str:
    """Joins the descriptions of ``causes`` into one sentence."""
    return ", and ".join(cause.words for cause in causes)


def likely_cause(got: Any, x: Any, spec: Spec, source: str = "the spec") -> str | None:
    """Says why ``got`` is not ``x`` resized as ``spec`` says. None if it is, or if unexplained.

    A cause is named only if it reproduces all of ``got``. ``source`` is what the sentence calls the
    spec's library, such as "torch" in "rounds where torch floors".
    """
    return in_words(explain(got, x, spec, source)) or None
