"""Timing several calls in turn, so that a change in the machine's speed affects them all alike.

Each round takes one *sample* of each call, and every other round goes in reverse order. A sample
times several *batches* of repeated calls and keeps the fastest, since another process may interrupt
any of them. For a call of 20 us, a batch is 10 calls and a sample is the best of 8 batches.
"""

from __future__ import annotations

import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

_BATCH, _BATCHES = 2e-4, 8
"""The target length of a batch, in seconds, and the most batches in a sample."""
_SAMPLE = 4e-3
"""A sample has no more batches than fit in this many seconds."""
_LONG_CALL = 0.02
"""A call that takes more seconds than this gets no warm-up: warm caches hardly change its time."""
_LEAST_SAMPLES = 3
_T = TypeVar("_T")


class Timed(NamedTuple):
    """A call, and a context to enter around each of its samples. Entering it is not timed."""

    call: Callable[[], Any]
    context: Callable[[], AbstractContextManager[Any]] = nullcontext


def once(call: Callable[[], Any]) -> tuple[Any, float]:
    """Returns the result of one call, and the seconds that it took."""
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def alternating(contenders: Sequence[_T], turn: int) -> Sequence[_T]:
    """Returns the order for round number ``turn``, so that no contender always goes first."""
    return contenders[::-1] if turn % 2 else contenders


def interleaved(entries: Sequence[Timed], rounds: int) -> list[list[float]]:
    """Times the entries in turn. Returns, for each entry, its seconds per call in each round.

    An entry gets only three rounds if it takes over 4 ms and is over ten times slower than the
    second fastest. It would take most of the time, and no close comparison depends on it.
    """
    guesses = []
    for entry in entries:
        with entry.context():
            guess = once(entry.call)[1]
            repeats = 2 if guess < _LONG_CALL else 0
            guesses.append(min([guess, *(once(entry.call)[1] for _ in range(repeats))]))
    slow = max(10 * sorted(guesses)[:2][-1], _SAMPLE)
    samples: list[list[float]] = [[] for _ in entries]
    for turn in range(rounds):
        for k in alternating(range(len(entries)), turn):
            if turn < _LEAST_SAMPLES or guesses[k] < slow:
                samples[k].append(_sample(entries[k], guesses[k]))
    return samples


def _sample(entry: Timed, guess: float) -> float:
    number = max(1, round(_BATCH / max(guess, 1e-7)))
    batches = min(max(1, int(_SAMPLE / max(guess, _BATCH))), _BATCHES)
    with entry.context():
        if guess < _LONG_CALL:
            entry.call()
        return min(timeit.repeat(entry.call, repeat=batches, number=number)) / number
