"""Jobs in which every call has a new size. Their kernels are compiled; their tables are not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from statistics import median

import numpy as np

from ...runtime.kernel import build
from ..timing import alternating, once
from .calls import allocating
from .case import Case
from .peers import library_of, library_runner
from .programs import distinct_sizes
from .race import Reference, Runner
from .results import Figure, Ratio, Row
from .settings import Settings

_SIZES_A_ROUND = 16
_REPEATED = "repeated call"


def _data(case: Case) -> np.ndarray:
    if not case.has("crop"):
        return case.data()
    height, width = case.source
    photograph = replace(case, source=(height + 9, 2 * width)).data()
    return photograph[:, 5 : 5 + height, 7 : 7 + width]


def built(case: Case, x: np.ndarray, settings: Settings) -> Runner:
    """Returns a runner whose first call includes `build`."""
    kernel = cache(partial(build, case.spec, settings.target))
    source = x.reshape(case.spec.shape)
    return Runner(lambda: kernel()(source))


def _mean_seconds(runners: list[Runner], repeated: bool = False) -> float:
    seconds = 0.0
    for runner in runners:
        if repeated:
            runner.call()
        seconds += once(runner.call)[1]
    return seconds / len(runners)


def new_sizes(
    row: Row,
    case: Case,
    settings: Settings,
    spread: float = 1 / 7,
    ours: Callable[[Case, np.ndarray, Settings], Runner] = allocating,
) -> None:
    """Times one call for each of many sizes, beside the library and beside a repeat of our call.

    The sides are within ``spread`` of the case's. As many rounds again come first, to load the
    kernels. The first size of each round is checked afterwards.
    """
    sides = [(round(side * (1 - spread)), round(side * (1 + spread))) for side in case.source]
    sizes = distinct_sizes(2 * settings.rounds * _SIZES_A_ROUND, *sides)
    mine, theirs, again = (list[float]() for _ in range(3))
    for turn in range(2 * settings.rounds):
        sized = [replace(case, source=size) for size in sizes[turn :: 2 * settings.rounds]]
        inputs = [(each, _data(each), settings) for each in sized]
        runners, peers = ([make(*given) for given in inputs] for make in (ours, library_runner))
        for times, calls in alternating([(mine, runners), (theirs, peers)], turn):
            times.append(_mean_seconds(calls))
        again.append(_mean_seconds(runners, repeated=True))
        row.wrong = Reference(*inputs[0][:2]).fault(runners[0].result())
        if row.wrong:
            return
    mine, theirs, again = (times[settings.rounds :] for times in (mine, theirs, again))
    row.seconds = median(mine)
    row.peers = {library_of(case): Ratio.of(theirs, mine), _REPEATED: Ratio.of(again, mine)}
    row.figures.append(Figure(f"beyond a {_REPEATED}", median(np.subtract(mine, again)), "s"))
