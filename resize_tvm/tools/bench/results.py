"""The benchmark's results. A ratio is a peer's time divided by ours, so above 1 we are faster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Any

import numpy as np

FLOOR, FASTEST = "floor", "the fastest peer"
_OURSELVES = FLOOR, "repeated call"
"""Peers that show a limit of ours, and are not rivals."""


@dataclass
class Ratio:
    """One peer on one case: its median time, and the median and quartiles of the rounds' ratios.

    A peer that ``allocates`` its output is compared with `Row.seconds`, and any other with
    `Row.seconds_into`. ``error`` is its largest difference from our checked result. A peer is not
    ``counted`` if that is too large for it to have computed the same filter.
    """

    seconds: float
    ratio: float
    low: float
    high: float
    allocates: bool
    error: float = 0.0
    counted: bool = True

    @classmethod
    def of(cls, theirs: Sequence[float], ours: Sequence[float], allocates: bool = True) -> Ratio:
        ratios = [a / b for a, b in zip(theirs, ours, strict=False)]
        low, middle, high = np.percentile(ratios, (25, 50, 75)).tolist()
        return cls(float(np.median(theirs)), middle, low, high, allocates)


@dataclass
class Figure:
    """A measurement other than a case's time and ratios."""

    name: str
    value: float
    unit: str


@dataclass
class Row:
    """The results of one case. The rows of a ``group`` are summed up together.

    ``seconds`` is our time when we allocate the output, and ``seconds_into`` when it is given.
    ``failed`` has the error of each peer that raised one. If our result was wrong, ``wrong`` says
    how, and nothing was timed.
    """

    suite: str
    name: str
    group: str = ""
    seconds: float | None = None
    seconds_into: float | None = None
    peers: dict[str, Ratio] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    wrong: str = ""

    @property
    def closest(self) -> str | None:
        """The name of the counted rival with the lowest ratio."""
        rivals = [name for name, p in self.peers.items() if p.counted and name not in _OURSELVES]
        return min(rivals, key=lambda name: self.peers[name].ratio, default=None)


@dataclass
class Summary:
    """The ratios of a group's cases to one peer, and their geometric mean."""

    suite: str
    group: str
    peer: str
    mean: float
    ratios: list[float]


@dataclass
class Report:
    """A whole run. ``missing`` gives the reason for each peer that could not be imported."""

    machine: dict[str, Any]
    missing: dict[str, str]
    rows: list[Row]
    summaries: list[Summary]


def summarize(rows: Sequence[Row]) -> Iterator[Summary]:
    """Sums up each group beside each peer. Where it adds something, also beside `FASTEST`."""
    for suite in dict.fromkeys(row.suite for row in rows):
        found = defaultdict(list)
        timed = [row for row in rows if row.suite == suite]
        for row in timed:
            for name, peer in row.peers.items():
                if peer.counted:
                    found[row.group, name].append(peer.ratio)
        closest = [row.peers[row.closest].ratio for row in timed if row.closest]
        if closest and closest not in found.values():
            found["all", FASTEST] = closest
        for (group, name), ratios in found.items():
            yield Summary(suite, group, name, geometric_mean(ratios), ratios)
