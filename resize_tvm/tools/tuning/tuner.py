"""`tune`: searches for faster kernels, times the best of them again, and saves the winner."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import replace

from topi_ref.spec import Spec
from topi_ref.workers import JobFailed, Workers

from ..._tvm.interrupts import interruptible
from ...backends.lower import lower
from ...devices import driver
from ...devices.targets import TargetLike, parse_target, resolve_target
from ...plan.program import Knobs
from ...runtime.database import Machine, Records, Trial
from ..memory import check_memory
from . import inspection
from .local import Local
from .measure import Bench
from .remote import Remote, names_device
from .search import Search
from .space import Space
from .verdict import (
    FINAL_ROUNDS,
    FINALISTS,
    TRIAL_ROUNDS,
    Result,
    Timing,
    conclude,
    describe,
    share,
)

TRIALS = 32
UNTIMED_TRIALS = 4
_BATCH = 4
NOT_TIMED = (
    "Nothing was timed or saved, as there is no CUDA device here, or no cuda-bindings. For "
    "timings, run resize-tvm tune on a machine with a GPU, reach one with --rpc HOST:PORT --key "
    "KEY, or take the candidates to one with"
    " --export DIR and bring the results back with --import DIR."
)


class Tuner:
    """Tunes specs for one target. Its worker processes last as long as its ``with`` block."""

    def __init__(self, target: TargetLike, rpc: str | None = None, key: str | None = None) -> None:
        if (rpc is None) != (key is None):
            raise ValueError(
                "tuning over RPC takes both the tracker's address and the servers' key"
            )
        self._asked = target
        self.machine = Machine(resolve_target(target))
        self.site: Local | Remote | None = None
        if rpc is not None and key is not None:
            self.site = Remote.at(rpc, key)
        elif self.machine.target.kind.name == "llvm" or driver.present():
            self.site, self.machine = Local.open(self.machine.target)
        self.default_trials = TRIALS if self.site else UNTIMED_TRIALS

    def __enter__(self) -> Tuner:
        with ExitStack() as stack:
            self._workers = self._racers = stack.enter_context(Workers())
            if isinstance(self.site, Local) and self.machine.target.kind.name == "cuda":
                # One process has the GPU: a context is large, and exclusive mode allows only one.
                self._racers = stack.enter_context(Workers())
            if isinstance(self.site, Remote):
                asked = str(self.machine.target), names_device(self._asked)
                self.site, target = self._workers.submit(1, self.site.survey, *asked).result()
                self.machine = Machine(parse_target(target))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @interruptible()
    def run(self, spec: Spec, trials: int, step: Callable[[], None] = lambda: None) -> Result:
        """Tunes ``spec`` until ``trials`` candidates have been tried. Calls ``step`` after each."""
        if not math.prod(spec.shape):
            raise ValueError(f"there is nothing to tune in an empty tensor of shape {spec.shape}")
        space = Space(spec, self.machine.target)
        if self.site is None:
            return inspection.inspect(space, trials, self._workers, step)
        program = lower(spec, space.target)
        check_memory("Tuning", 2 * (program.x.nbytes + program.y.nbytes))
        records = Records(spec, self.machine)
        bench = Bench(space, self.site, self._workers, self._racers)
        search = Search(space, records.trials())
        bench.build(space.default)
        resumed, failed = len(search.tried), []
        for _ in range(min(resumed, trials)):
            step()
        width = max(_BATCH, self.site.width)
        while batch := search.propose(min(width, trials - len(search.tried))):
            for knobs, outcome in _trials(bench, batch):
                if isinstance(outcome, JobFailed):
                    failed.append(f"{describe(space.changes(knobs))}: {outcome}")
                else:
                    records.add(trial := Trial(knobs, outcome))
                    search.record(trial)
                step()
        result = conclude(space, records, *_final(bench, records, failed))
        return replace(result, trials=len(search.tried), resumed=resumed - 1, failed=failed)


def _trials(bench: Bench, batch: Sequence[Knobs]) -> Iterator[tuple[Knobs, float | JobFailed]]:
    """Builds and times ``batch``. Yields each setting with its `share`, or with its failure."""
    builds = [bench.start_build(knobs) for knobs in batch]
    wait(job for _, job in builds)  # A compile would disturb a timing.
    races = [
        None if job.exception() else bench.start_race([path], TRIAL_ROUNDS, False)
        for path, job in builds
    ]
    for knobs, (_, job), race in zip(batch, builds, races, strict=True):
        try:
            job.result()
            assert race
            default, timing = race.timings()
        except JobFailed as error:
            yield knobs, error
        else:
            yield knobs, share(timing, default)


def _final(
    bench: Bench, records: Records, failed: list[str]
) -> tuple[Timing, list[tuple[Knobs, Timing]]]:
    """Checks the default, the best trials and the saved winner, and times them in one race.

    Returns the timing of the default, and the knobs and timing of each of the others.
    """
    space, winner = bench.space, records.winner()
    best = [trial for trial in records.trials() if trial.share < 1][:FINALISTS]
    programs = {space.fingerprint(t.knobs): t.knobs for t in [*best, *([winner] if winner else [])]}
    programs.pop(space.fingerprint({}), None)
    finalists, paths = [], []
    for knobs in programs.values():
        try:
            paths.append(bench.build(knobs))
            finalists.append(knobs)
        except JobFailed as error:
            records.discard(knobs)
            failed.append(f"{describe(space.changes(knobs))}: {error}")
    default, *timings = bench.start_race(paths, FINAL_ROUNDS, True).timings()
    return default, list(zip(finalists, timings, strict=True))


def tune(
    spec: Spec,
    target: TargetLike = "llvm",
    *,
    trials: int | None = None,
    rpc: str | None = None,
    key: str | None = None,
) -> Result:
    """Search for a faster kernel of ``spec``, and save it for `build` and `OptimizeResize`.

    ``trials`` is how many candidates to try, counting the default kernel and the trials of earlier
    runs. To time on other machines, give an RPC tracker's "HOST:PORT" as ``rpc`` and its servers'
    key as ``key``. With no GPU, cuda candidates are compiled, emulated and ranked by counts of
    their memory accesses; nothing is timed, and nothing is saved.
    """
    if not isinstance(spec, Spec):
        kind = type(spec).__name__
        raise TypeError(f"tune takes a Spec, as topi_ref.conventions makes, not {kind}")
    if trials is not None and operator.index(trials) < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    with Tuner(target, rpc, key) as tuner:
        result = tuner.run(spec, trials or tuner.default_trials)
    for message in (*result.wrong, *([] if result.measured else [NOT_TIMED])):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result
