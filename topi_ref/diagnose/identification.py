"""`identify`: finds the library call that turned one array into another.

Every call in `calls` and `framework_calls` is tried with the output's size and with a few round
scales. If none fits, the scale of each axis is searched, because many scales give the same size.
`pipelines` looks for other steps around the resize.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..arrays import finite_bounds, to_numpy
from ..spec import FLOATS, Spec, check_shape, dtype_name
from .calls import Family, Fit, Job, Scales, forgiving
from .compare import compare
from .framework_calls import every_family
from .layouts import layouts
from .pipelines import find_pipelines, image_layouts
from .scale_search import common_scales, descend, intervals, tidied
from .screening import Screening

_FINALISTS = 4
"""How many of the best calls from the rough search of scales get the fine search."""
_BY_REFERENCE = ("ONNX", "TOPI")
"""The libraries whose specs have exact coordinates, so real results may differ at ties."""


@dataclass(frozen=True)
class Match:
    """A library call that reproduces the output.

    ``name`` is the call, as a line of Python in terms of the NumPy array ``x``. ``error`` is the
    largest difference between the output and ``resize(x, spec)``. ``rank`` is 1 for the best
    matches. Matches that fit this input equally well share a rank, and are marked ``tied``.

    If the resize was part of a pipeline, ``steps`` says each step in words. ``name`` and ``error``
    are then those of the whole pipeline, and ``spec`` is its resize alone.
    """

    name: str
    library: str
    spec: Spec
    error: float
    rank: int = 1
    tied: bool = False
    steps: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: Fit, rank: int = 1, tied: bool = False) -> Match:
        return cls(fit.call[0], fit.library, fit.call[1], fit.error, rank, tied, fit.steps)


class Matches(list[Match]):
    """The matching calls, best first. If there are none, ``closest`` is the nearest miss."""

    closest: Match | None = None

    def __str__(self) -> str:
        if self:
            steps = f"Steps: {'; '.join(self[0].steps)}\n" if self[0].steps else ""
            return steps + "\n".join(
                f"{m.rank}. {m.library} (error {m.error:.3g}{', tie' * m.tied}): {m.name}"
                for m in self
            )
        words = "No known convention turns this input into this output."
        if miss := self.closest:
            words += f" The closest, off by up to {miss.error:.3g}, is {miss.name}"
        return words


def _misfit(screening: Screening, family: Family, scales: Scales) -> float:
    call = family.at(scales, screening.got.shape)
    return screening.misfit(call[1]) if call else math.inf


def _first_fit(screening: Screening, family: Family, choices: Iterable[Scales]) -> Fit | None:
    """Tries the call at each scale in ``choices``. Returns the first exact fit, or the best."""
    fits = []
    for call in filter(None, (family.at(scales, screening.got.shape) for scales in choices)):
        spec = call[1]
        # For the other libraries, the spec records exactly which samples nearest picks, so no ties
        # are excused.
        foreign = not spec.gathers or family.library in _BY_REFERENCE
        if verdict := screening.fit(spec, foreign, 1 if forgiving(spec, screening.range) else -1):
            inexact = verdict.wrong + (verdict.ties if spec.gathers else 0)
            if spec.gathers and inexact:  # Report the error without excusing ties.
                verdict = compare(screening.got, screening.x, spec)
            fits.append(Fit(inexact, verdict.error, family.library, call))
            if not inexact:
                break
    return min(fits, key=lambda fit: fit[:2], default=None)


def _guessed(screening: Screening, options: list[tuple[Job, Family]]) -> Iterator[Fit | None]:
    """Tries each call with the output's size, and with round scales that give that size."""
    for job, family in options:
        guesses = common_scales(job.lengths, job.sizes, family.rounds)
        yield _first_fit(screening, family, [None, *guesses])


def _searched(screening: Screening, options: list[tuple[Job, Family]]) -> Iterator[Fit | None]:
    """Searches for the scale of each axis: roughly for every call, then finely for the best few."""
    searches: dict[tuple[Job, bool], list[Any]] = {}
    for job, family in options:
        if family.rounds is not None:
            ends = intervals(job.lengths, job.sizes, family.rounds)
            search = partial(descend, partial(_misfit, screening, family), ends)
            error, point = search(2)
            if call := family.at(point, screening.got.shape):
                searches.setdefault((job, call[1].gathers), []).append((error, search, family))
    # Nearest and the filters are ranked separately, because a wrong scale costs nearest a larger
    # error. So are layouts, because their scales belong to different axes.
    for rivals in searches.values():
        for _, search, _ in sorted(rivals, key=lambda entry: entry[0])[:_FINALISTS]:
            error, point = search(20)
            for _, _, family in rivals:
                if _misfit(screening, family, point) <= 2 * error + screening.range * 1e-3:
                    yield _first_fit(screening, family, tidied(point))


def _ranked(fits: list[Fit], y: np.ndarray) -> Matches:
    """Ranks the exact fits, or all if none is exact. Fits within rounding noise share a rank."""
    fits = list({fit.call[0]: fit for fit in fits}.values())
    fits = [fit for fit in fits if not fit.inexact] or fits
    low, high = finite_bounds(y)
    matches, rank = Matches(), 1
    while fits:
        best = min(fits, key=lambda fit: fit[:2])
        limit = 2 * best.error + (high - low) * 2.0**-22 if y.dtype.name in FLOATS else best.error
        group = [fit for fit in fits if fit.inexact == best.inexact and fit.error <= limit]
        matches += [Match.of(fit, rank, len(group) > 1) for fit in group]
        fits, rank = [fit for fit in fits if fit not in group], rank + 1
    return matches


def _closest(screening: Screening, options: list[tuple[Job, Family]]) -> Match | None:
    calls = [(f.library, call) for _, f in options if (call := f.at(None, screening.got.shape))]
    if not calls:
        return None
    library, call = min(calls, key=lambda entry: screening.misfit(entry[1][1]))
    return Match(call[0], library, call[1], compare(screening.got, screening.x, call[1]).error)


def _checked(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """Returns ``x`` converted to the dtype of ``y``, then ``y``, then the code for that input."""
    x, y = to_numpy(x), to_numpy(y)
    given, dtype = dtype_name(x.dtype), dtype_name(y.dtype)
    if len(check_shape(x.shape)) != len(check_shape(y.shape, "output")):
        raise ValueError(f"a resize keeps the rank, but the shapes are {x.shape} and {y.shape}")
    if not (x.size and y.size):
        raise ValueError(f"cannot identify an empty resize: the shapes are {x.shape} and {y.shape}")
    if given == dtype and x.dtype.isnative:
        return x, y, "x"
    if dtype not in FLOATS and not np.can_cast(x.dtype, y.dtype):
        raise ValueError(f"the input is {given} but the output is {dtype}: convert one of them")
    return x.astype(y.dtype), y, f'x.astype("{dtype}")'


def find_matches(x: Any, y: Any, *, search_scales: bool) -> Matches:
    """Finds a resize with no other steps. Without ``search_scales``, only round scales are tried.

    ``closest`` is then never set.
    """
    x, y, source = _checked(x, y)
    if x.shape == y.shape and compare(y, x, same := Spec(x.shape, x.dtype.name, ())).ok:
        return Matches([Match(f"{source}.copy()", "NumPy", same, 0.0)])
    screening, options = Screening(y, x), []
    for layout in layouts(x.shape, y.shape):
        job = Job.of(x, layout, source, y.shape)
        options += [(job, family) for family in every_family(job)]
    fits = list(filter(None, _guessed(screening, options)))
    if search_scales and all(fit.inexact and fit.call[1].gathers for fit in fits):
        fits += filter(None, _searched(screening, options))
    matches = _ranked(fits, y)
    if search_scales and not matches:
        matches.closest = _closest(screening, options)
    return matches


def identify(x: Any, y: Any) -> Matches:
    """Returns the library calls that turn ``x`` into ``y``, best first.

    It tries every library in `conventions`, infers the resized axes, and searches the fractional
    scales that give the same size. For an image it also recovers the steps of a model's input
    pipeline. The result is a list of `Match`, empty if nothing fits. Printing it shows one call per
    line, or else the call that came closest.
    """
    x, y = to_numpy(x), to_numpy(y)
    convertible = dtype_name(y.dtype) in FLOATS or np.can_cast(dtype_name(x.dtype), y.dtype)
    if not (convertible and x.size and y.size and image_layouts(x.shape, y.shape)):
        return find_matches(x, y, search_scales=True)
    matches = find_matches(x, y, search_scales=False) if x.ndim == y.ndim else Matches()
    if matches and not (matches[0].spec.gathers and matches[0].error):
        return matches
    fits, miss = find_pipelines(x.astype(dtype_name(x.dtype), copy=False), y)
    if fits:
        return _ranked(fits, y)
    if x.ndim == y.ndim:
        matches = find_matches(x, y, search_scales=True)
    # The other steps are named only if they bring the result much closer.
    plain = matches.closest.error if matches.closest else math.inf
    if miss and not matches and 2 * miss.error < plain:
        matches.closest = Match.of(miss)
    return matches
