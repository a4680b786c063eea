"""Shrinks a failing case to the smallest one that still fails in the same way."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from .case import Case
from .inputs import NON_FINITE
from .suite import Call

_MOST_TRIES = 120
"""The most calls spent on shrinking one failure, since each call may compile a kernel."""


def _shorter(n: int) -> list[int]:
    """Returns lengths below ``n`` to try, shortest first. Those near ``n`` locate a threshold."""
    return sorted({k for k in (1, 2, 3, *(n - (n >> s) for s in range(1, 8))) if 0 < k < n})


def _with(entries: tuple[int, ...], position: int, value: int) -> tuple[int, ...]:
    return (*entries[:position], value, *entries[position + 1 :])


def _smaller(case: Case) -> Iterator[list[Call]]:
    """Yields, for each argument or length that can shrink, the calls to try, smallest first."""
    call, suite = case.call, case.suite
    resized = {axis.axis for axis in case.spec.axes}
    # Keep the lengths if the input has NaNs. At other lengths a NaN may meet a zero weight, and
    # libraries disagree about that.
    frozen = call.data in NON_FINITE and not case.spec.gathers
    sizes = {name: call.arguments[name] for name in suite.lengths if call.arguments.get(name)}

    def changed(**arguments: Any) -> Call:
        return call._replace(arguments={**call.arguments, **arguments})

    def with_input_length(p: int, k: int) -> Call:
        # If the size argument lists every axis, an axis that is not resized must shrink there too.
        along = {name: _with(s, p, k) for name, s in sizes.items() if _fits(s, call.shape, p)}
        return changed(**along)._replace(shape=_with(call.shape, p, k))

    for name in call.arguments:
        yield [] if name in (*suite.required, *suite.lengths) else [case.without(name).call]
    yield [call._replace(memory="dense")] if call.memory != "dense" else []
    for p in sorted(range(case.rank), key=lambda p: p in resized):
        lengths = [] if frozen and p in resized else _shorter(call.shape[p])
        yield [with_input_length(p, k) for k in lengths]
    for name, size in {} if frozen else sizes.items():
        if isinstance(size, int):
            yield [changed(**{name: k}) for k in _shorter(size)]
        else:
            for p, m in enumerate(size):
                yield [changed(**{name: _with(size, p, k)}) for k in _shorter(m)]
    # An (H, W, C) image can also shrink to (H, W).
    yield [call._replace(shape=call.shape[:2])] if case.rank == 3 and 2 not in resized else []


def _fits(size: Any, shape: tuple[int, ...], p: int) -> bool:
    """Whether ``size`` lists every axis of ``shape``, and leaves axis ``p`` unchanged."""
    return isinstance(size, tuple) and len(size) == len(shape) > 2 and size[p] == shape[p]


def _valid(case: Case, call: Call) -> Case | None:
    """Returns ``call`` as a case, or None if the library refuses it or it resizes an extra axis."""
    reason = f"shrunk from {case.reason.removeprefix('shrunk from ')}"
    other = Case(case.convention, call._replace(reason=reason))
    try:
        before, after = ({axis.axis for axis in c.spec.axes} for c in (case, other))
    except ValueError:
        return None
    return other if case.suite.takes(call) and after <= before else None


def weight(case: Case) -> tuple[int, int, int]:
    """A sort key for the size of a case: input elements, output elements, then arguments."""
    return math.prod(case.spec.shape), math.prod(case.spec.out_shape), len(case.call.arguments)


def shrink(failed: Case, fails_alike: Callable[[Case], bool]) -> Case:
    """Shrinks ``failed`` step by step while ``fails_alike`` holds, and returns the last case."""
    tries, turn, idle = 0, 0, 0
    while idle < len(ways := list(_smaller(failed))):
        idle += 1
        for call in ways[turn % len(ways)]:
            if (case := _valid(failed, call)) is None:
                continue
            if (tries := tries + 1) > _MOST_TRIES:
                return failed
            if fails_alike(case):
                failed, idle = case, 0
                break
        turn += 1
    return failed
