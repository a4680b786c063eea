"""The search for knobs: it turns one knob of the fastest setting so far, or now and then many.

A resize has some tens of distinct programs on a CPU, and some hundreds on a GPU, so a cost model
would have too few trials to learn from.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from itertools import chain

from ...plan.program import Knobs
from ...runtime.database import Trial
from .space import Space

_DRAWS = 256
"""The random draws without a new program after which there are taken to be none."""
_RANDOM_EVERY = 4
"""One candidate in this many is drawn at random, in case the knobs help only together."""


class Search:
    """Proposes settings whose programs have not been tried, here or in earlier ``trials``."""

    def __init__(self, space: Space, trials: Sequence[Trial] = ()) -> None:
        self.space, self._rng = space, random.Random(1)
        self.tried: dict[str, Trial] = {}
        """The trial of each program, by its fingerprint. One with no time has an infinite share."""
        for knobs, share in (Trial({}, 1.0), *trials):
            self.tried.setdefault(space.fingerprint(knobs), Trial(space.complete(knobs), share))

    def record(self, trial: Trial) -> None:
        """Takes note of the time of a proposed setting."""
        self.tried[self.space.fingerprint(trial.knobs)] = trial

    def propose(self, most: int, at_random: bool = False) -> list[Knobs]:
        """Returns up to ``most`` new settings. There are fewer only if the search finds no more."""
        proposed: list[Knobs] = []
        while len(proposed) < most:
            settings: Iterator[Knobs] = (self.space.draw(self._rng) for _ in range(_DRAWS))
            if at_random or len(self.tried) % _RANDOM_EVERY == 0:
                settings = chain(settings, self._neighbours())
            else:
                settings = chain(self._neighbours(), settings)
            new = (knobs for knobs in settings if self.space.fingerprint(knobs) not in self.tried)
            if (knobs := next(new, None)) is None:
                break
            self.record(Trial(knobs, math.inf))
            proposed.append(knobs)
        return proposed

    def _neighbours(self) -> Iterator[Knobs]:
        """Yields the settings that differ in one knob from a trial, from the fastest trial on."""
        for knobs, _ in sorted(self.tried.values(), key=lambda trial: trial.share):
            turns = [
                (name, value) for name, values in self.space.values.items() for value in values
            ]
            self._rng.shuffle(turns)
            yield from ({**knobs, name: value} for name, value in turns)


def sample(space: Space, count: int) -> list[Knobs]:
    """Returns the default knobs and then random ones, for up to ``count`` different programs."""
    return [space.default, *Search(space).propose(count - 1, at_random=True)]
