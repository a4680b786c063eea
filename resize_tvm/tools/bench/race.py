"""The one way in which a repeated call is measured: check every result, then time them in turns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from topi_ref.arrays import to_numpy
from topi_ref.diagnose.compare import compare, tolerance

from ..timing import Timed, interleaved
from .case import Case
from .results import Ratio, Row

_LEVELS = 2
"""The steps of its dtype by which a peer's result may be off, as it may round after each pass."""
_MOST_CHECKED = 2**26
"""Past this many elements the reference would take minutes, so only four channels are checked."""


class Runner(NamedTuple):
    """A call to time, within ``context``.

    ``read`` turns what it returns into an array, in the layout of its case. It is None for a peer
    that computes something else. ``allocates`` is false if the call fills a given output.
    """

    call: Callable[[], Any]
    read: Callable[[Any], Any] | None = to_numpy
    allocates: bool = True
    context: Callable[[], AbstractContextManager[Any]] = nullcontext

    def result(self) -> Any:
        with self.context():
            return self.read and self.read(self.call())


def _gap(a: np.ndarray, b: np.ndarray) -> float:
    return float((np.maximum(a, b) - np.minimum(a, b)).max())


class Expected:
    """Judges results by their distance from ``want``."""

    def __init__(self, want: np.ndarray, allowed: float = 0) -> None:
        self.want, self.allowed = want, allowed

    def fault(self, got: np.ndarray) -> str:
        """Returns what is wrong with a result of ours, or "" if it is right."""
        error = self.error(got, self.want)
        return "" if error <= self.allowed else f"it is off by {error:.3g}"

    def error(self, theirs: np.ndarray, ours: np.ndarray) -> float:
        """Returns a peer's largest error. It counts only if that is within ``allowed``."""
        return _gap(theirs, ours)


class Reference(Expected):
    """Judges the results of resizing ``x`` by the reference."""

    def __init__(self, case: Case, x: np.ndarray) -> None:
        self.case, self.spec = case, case.spec
        self.channels: Any = slice(None)
        if x.size + math.prod(self.spec.out_shape) > _MOST_CHECKED and case.channels > 4:
            self.channels, self.spec = [0, 1, -2, -1], replace(case, channels=4).spec
        self.x = self._part(x, case.source).transpose(case.order).reshape(self.spec.shape)
        self.allowed = tolerance(self.x, self.spec, foreign=True)
        if not self.spec.gathers:
            step = 1 if x.dtype.kind in "iu" else 256 * float(ml_dtypes.finfo(x.dtype).eps)
            self.allowed = max(self.allowed, _LEVELS * step)

    def _part(self, array: np.ndarray, size: Sequence[int]) -> np.ndarray:
        return self.case.channels_first(array.reshape(self.case.shape(size)))[:, self.channels]

    def fault(self, got: np.ndarray) -> str:
        part = self._part(got, self.case.size).transpose(self.case.order)
        verdict = compare(part.reshape(self.spec.out_shape), self.x, self.spec)
        return "" if verdict.ok else verdict.message

    def error(self, theirs: np.ndarray, ours: np.ndarray) -> float:
        # Leave out the border. Libraries treat it differently, which does not affect their speed.
        lengths = zip(self.case.source, self.case.size, strict=True)
        margins = [min(math.ceil(3 * max(m / n, 1)), m // 4) for n, m in lengths]
        inside = (..., *(slice(margin, -margin or None) for margin in margins))
        return _gap(*(self._part(y, self.case.size)[inside] for y in (theirs, ours)))


def race(
    row: Row, ours: Sequence[Runner], peers: Mapping[str, Runner], judge: Expected, rounds: int
) -> None:
    """Fills in ``row``. Nothing is timed if a result of ours is wrong.

    ``ours`` has a runner that allocates, one that does not, or both. Each peer is compared with the
    one that does as it does.
    """
    for runner in ours:
        result = runner.result()
        row.wrong = judge.fault(result)
        if row.wrong:
            return
    errors = {
        name: judge.error(peer.result(), result) if peer.read else 0.0
        for name, peer in peers.items()
    }
    samples = interleaved([Timed(r.call, r.context) for r in (*ours, *peers.values())], rounds)
    mine = {runner.allocates: times for runner, times in zip(ours, samples, strict=False)}
    row.seconds = median(mine[True]) if True in mine else None
    row.seconds_into = median(mine[False]) if False in mine else None
    for (name, peer), theirs in zip(peers.items(), samples[len(ours) :], strict=True):
        ratio = Ratio.of(theirs, mine[peer.allocates], peer.allocates)
        row.peers[name] = replace(ratio, error=errors[name], counted=errors[name] <= judge.allowed)
