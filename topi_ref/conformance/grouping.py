"""Diagnoses, shrinks and groups the failed cases, so that a report has one line per bug."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ..diagnose.deviations import ROUNDED_ONCE
from ..spec import FLOATS
from .attempt import FAILED, HUNG, Attempt
from .case import Case
from .report import Failure
from .shrinking import shrink, weight

_UNKNOWN = "wrong values, of no known cause"
_MOST_FRUITLESS = 3
"""After this many slow searches find no cause for a mode and dtype, only new arguments get one."""


def _clarity(failed: Attempt) -> tuple[bool, ...]:
    """A sort key that puts the least ambiguous failures first: interpolated float noise."""
    spec, call = failed.case.spec, failed.case.call
    plain = call.data == "noise" and min(spec.out_shape[-2:] + spec.shape[-2:]) > 2
    return not plain, spec.gathers, call.dtype not in FLOATS


def _diagnose(failed: list[Attempt]) -> list[list[str]]:
    """Returns the kinds of cause of each failure.

    Several causes may fit one failure, so those that earlier failures showed are tried first.
    """
    known: set[str] = set()
    fruitless: Counter[tuple[str, ...]] = Counter()
    kinds: list[list[str]] = [[] for _ in failed]
    for k, one in sorted(enumerate(failed), key=lambda entry: _clarity(entry[1])):
        causes, kernel = one.causes(known) if known else [], (one.case.mode, one.case.call.dtype)
        form = (*kernel, *one.case.arguments)
        hopeful = fruitless[kernel] < _MOST_FRUITLESS or not fruitless[form]
        if not causes and (hopeful or not one.has_wrong_values):
            causes = one.causes()
            fruitless.update(() if causes else (kernel, form))
        kinds[k] = list(dict.fromkeys(cause.kind for cause in causes))
        known.update(kinds[k])
    return _without_chance(failed, _merged(failed, kinds))


def _merged(failed: list[Attempt], kinds: list[list[str]]) -> list[list[str]]:
    """Replaces each failure's causes by as many that fit it too, and fit more of the others.

    A cause that was found early may be a special case of another, or a vaguer form of it.
    """
    candidates = dict.fromkeys(map(tuple, kinds))

    def fits(one: Attempt, found: list[str], other: tuple[str, ...]) -> bool:
        rival = len(other) == len(found) and list(other) != found
        return rival and {cause.kind for cause in one.causes(other)} == set(other)

    fitting = [
        [tuple(found), *(other for other in candidates if fits(one, found, other))]
        for one, found in zip(failed, kinds, strict=True)
    ]
    counts = Counter(option for options in fitting for option in options)
    return [list(max(options, key=counts.__getitem__)) for options in fitting]


def _without_chance(failed: list[Attempt], kinds: list[list[str]]) -> list[list[str]]:
    """Drops the causes that probably fit by chance.

    Many different bugs make nearest pick the same samples. So a cause is dropped if it was seen
    only with nearest, and in fewer cases than remain unexplained.
    """
    counts, unknown = Counter(kind for found in kinds for kind in found), kinds.count([])
    sure = {kind for kind, count in counts.items() if count >= unknown}
    for one, found in zip(failed, kinds, strict=True):
        picks = one.has_wrong_values and one.case.spec.gathers
        if not (picks and np.isin(np.asarray(one.got), one.case.input).all()):
            sure.update(found)
    return [found if sure.issuperset(found) else [] for found in kinds]


def _unknown(failed: list[Case]) -> str:
    """Returns the heading for unexplained failures, which names what they have in common."""
    facts = [{"mode": c.mode, "dtype": c.call.dtype, "data": c.call.data} for c in failed]
    shared = [
        f"{name} {value}"
        for name, value in facts[0].items()
        if len(facts) > 1 and value != "noise" and all(fact[name] == value for fact in facts)
    ]
    return f"{_UNKNOWN}, all with {' and '.join(shared)}" if shared else _UNKNOWN


def _headings(failed: list[Attempt], kinds: list[list[str]]) -> list[str]:
    """Returns the heading under which each failure is listed.

    A failure with two causes gets no heading of its own if both already have one.
    """
    # A kernel with one wrong cast at the end has also skipped the rounding of each pass. Count that
    # as one bug.
    kinds = [[kind for kind in found if kind != ROUNDED_ONCE] or found for found in kinds]
    alone = {found[0] for found in kinds if len(found) == 1}
    unexplained = [one.case for one, found in zip(failed, kinds, strict=True) if not found]
    return [
        ", and ".join([kind for kind in found if kind not in alone] or found[:1])
        or _unknown(unexplained)
        for found in kinds
    ]


def _shrunk(run: Callable[[Case], Attempt], one: Attempt, kinds: set[str]) -> Attempt:
    """Shrinks ``one`` while it has exactly these ``kinds`` of cause, or wrong values if none."""
    # Shrinking stops at a hang, since every further step might wait for the whole timeout.
    hung = HUNG in kinds

    def fails_alike(case: Case) -> bool:
        nonlocal hung
        if hung or (other := run(case)).status != FAILED:
            return False
        hung = other.fault is not None and other.fault.kind == HUNG
        return {c.kind for c in other.causes(kinds)} == kinds if kinds else other.has_wrong_values

    return run(shrink(one.case, fails_alike))


def grouped(failed: list[Attempt], run: Callable[[Case], Attempt] | None) -> list[Failure]:
    """Returns a `Failure` for each attempt. If ``run`` is given, it is called to shrink the cases.

    To save calls, failures with the same cause, mode, dtype and rank share one smallest case.
    """
    kinds, shrunk = _diagnose(failed), []
    known = {kind for found in kinds for kind in found}
    smallest: dict[Any, tuple[Case, list[str], str]] = {}
    for one, found in zip(failed, kinds, strict=True):
        case = one.case
        key = (*found, case.mode, case.dtype, case.rank) if run else case
        if key not in smallest or weight(case) < weight(smallest[key][0]):
            small = _shrunk(run, one, set(found)) if run else one
            # An unexplained failure may show a known cause once it is small.
            causes = small.causes(found or (known if small is not one else ()))
            smallest[key] = small.case, found or [c.kind for c in causes], small.message(causes)
        shrunk.append(smallest[key])
    headings = _headings(failed, [found for _, found, _ in shrunk])
    return [
        Failure(case, heading, message, one.case)
        for one, (case, _, message), heading in zip(failed, shrunk, headings, strict=True)
    ]
