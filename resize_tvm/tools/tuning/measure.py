"""Builds and times candidates in worker processes.

A candidate *races* the default program: the two are timed in alternation, and the search gets the
ratio of their times, which a change in the machine's speed does not affect.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from topi_ref.workers import JobFailed, Workers

from ...plan.program import Knobs
from ...runtime.threads import thread_count
from .candidates import Candidate
from .local import Local
from .remote import Remote
from .space import Space
from .verdict import Timing

_MOST_BUILDERS = 4


class Bench:
    """Builds and times the candidates of one search space, at a local or a remote ``site``.

    ``workers`` build, and ``racers`` time. They may be the same.
    """

    def __init__(
        self, space: Space, site: Local | Remote, workers: Workers, racers: Workers
    ) -> None:
        self.space, self.site = space, site
        self.workers, self.racers = workers, racers
        # A worker takes seconds to start, so a second builder pays off only from four cores.
        self.builders = max(1, min(thread_count() // 2, _MOST_BUILDERS))
        self._built: dict[str, tuple[str, Future[None]]] = {}

    def start_build(self, knobs: Knobs) -> tuple[str, Future[None]]:
        """Start building the program of ``knobs``, once. Returns its path and the job."""
        name = self.space.fingerprint(knobs)
        if name not in self._built:
            path = os.path.join(self.workers.folder, secrets.token_hex(8))
            candidate = Candidate(self.space.spec, str(self.space.target), knobs)
            job = self.workers.submit(self.builders, self.site.build, candidate, path)
            self._built[name] = path, job
        return self._built[name]

    def build(self, knobs: Knobs) -> str:
        """Build the program of ``knobs``, wait for it, and return its path."""
        path, job = self.start_build(knobs)
        job.result()
        return path

    def start_race(self, paths: Sequence[str], rounds: int, check: bool) -> Race:
        """Start timing the default program and those at ``paths``. The default comes first."""
        return Race(self, [self.build(self.space.default), *paths], rounds, check)


class Race:
    """A timing job in progress. If an RPC server fails during it, it is tried once more."""

    def __init__(self, bench: Bench, *arguments: Any) -> None:
        site = bench.site
        self._start = lambda: bench.racers.submit(site.width, site.race, *arguments)
        self._retries = isinstance(site, Remote)
        self.job = self._start()

    def timings(self) -> list[Timing]:
        """Wait for the job, and return a `Timing` for each program."""
        try:
            return self.job.result()
        except JobFailed:
            if not self._retries:
                raise
        return self._start().result()
