"""The worker processes of one check."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from topi_ref.workers import Crash, Hang, Workers, without_torch

from ...runtime.cgroups import cpu_quotas
from . import attempts, engines
from .attempts import CANNOT_RUN, CRASHED, UNCHECKED, Attempt
from .imports import Import, attempt_import
from .models import Model
from .samplers import SamplingCall
from .sites import ResizeCall
from .whole import Run, attempt_runs

_MOST_WORKERS = 4
_TASKS_EACH = 12
"""The tasks that justify one more worker, whose imports take seconds."""

Progress = Callable[[str, int], AbstractContextManager[Callable[[], Any]]]
Item = TypeVar("Item")
Result = TypeVar("Result")


def _prepare(framework: str) -> None:
    warnings.simplefilter("ignore")
    gc.disable()
    if framework != "torch":
        without_torch()
    engines.load(framework)
    gc.freeze()  # Otherwise every full collection would scan all the imported modules.
    gc.enable()


class Pool(Workers):
    """Worker processes that have imported the engines for one ``framework``."""

    def __init__(
        self, framework: str, progress: Progress = lambda *_: nullcontext(lambda: None)
    ) -> None:
        self._progress = progress
        super().__init__(partial(_prepare, framework), TVM_NUM_THREADS="1", OMP_NUM_THREADS="1")

    def attempt(self, probe: ResizeCall | SamplingCall, engine: str) -> Attempt:
        """Runs `attempts.attempt` in a worker. A crash of the worker becomes the status."""
        try:
            return self.call(attempts.attempt, probe, engine)
        except Crash as crash:
            status = CRASHED if engine in (engines.STOCK, engines.OURS) else CANNOT_RUN
            return Attempt(probe, status, str(crash))

    def _on_model(self, function: Callable[..., Result], model: Model, argument: Any) -> Result:
        if model.framework == "torch" and not isinstance(model.source, Path):
            # The model's classes may exist only in this process.
            return function(model.source, model.framework, argument)
        return self.call(function, model.source, model.framework, argument)

    def attempt_import(self, model: Model, engine: str) -> Import:
        """Runs `imports.attempt_import`, in a worker unless the model is a torch object."""
        try:
            return self._on_model(attempt_import, model, engine)
        except Crash as crash:
            return Import(engine, CRASHED, str(crash))

    def attempt_runs(self, model: Model) -> Sequence[Run]:
        """Runs `whole.attempt_runs` likewise. A large model may simply be too slow."""
        try:
            with self._progress("running the whole model", 1):
                return self._on_model(attempt_runs, model, model.given)
        except Hang as hang:
            return [Run(UNCHECKED, cause=f"{hang}: give a smaller --input, or --no-run")]
        except Crash as crash:
            return [Run(CRASHED, cause=str(crash))]

    def each(
        self, title: str, task: Callable[[Pool, Item], Result], items: Sequence[Item]
    ) -> dict[Item, Result]:
        """Maps each distinct item to ``task(pool, item)``, in parallel and with a progress bar."""
        distinct, results = list(dict.fromkeys(items)), {}
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        width = min(cpus or 1, *cpu_quotas(), _MOST_WORKERS, 1 + len(distinct) // _TASKS_EACH)
        answers = self.lane(width).map(partial(task, self), distinct)
        with self._progress(title, len(distinct)) as advance:
            for item, answer in zip(distinct, answers, strict=True):
                results[item] = answer
                advance()
        return results
