"""Runs the cases in a worker process, so that a crash or a hang costs only one of them."""

from __future__ import annotations

import shutil
import sys
from functools import partial

from ..diagnose.deviations import Cause
from ..engines import Engine, called
from ..engines.steps import Imported
from ..workers import Crash, Hang, Workers
from .attempt import CRASHED, FAILED, HUNG, Attempt, attempt, error_text
from .case import Case

_CLEAR_LINE = "\r\x1b[K"


def engine_of(name: str, convention: str) -> Engine:
    """Returns the engine that calls a user's function, whose ``name`` is MODULE:FUNCTION."""
    module, _, path = name.partition(":")
    if not module or not path:
        raise ValueError(f"name the function as MODULE:FUNCTION, not {name!r}")
    return Engine(name, convention, (), partial(called, Imported(module, path)))


def _load(engine: Engine) -> str:
    """Imports ``engine`` into a worker, and returns its version if it has one."""
    try:
        if engine.modules:
            return engine.load()
        function = Imported(*engine.name.split(":", 1)).value
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error_text(error)}"
        raise ImportError(f"cannot load {engine.name}: {reason}") from None
    if not callable(function):
        raise ImportError(f"{engine.name} is {type(function).__name__}, not a function")
    return ""


class Isolated(Workers):
    """The worker of one ``engine``. On a terminal, it shows the progress of ``total`` cases."""

    def __init__(self, engine: Engine, seconds: float, total: int) -> None:
        if not 0 < seconds <= 1e6:
            raise ValueError(f"the timeout must be above 0 and at most 10^6 s, not {seconds}")
        # A user's function keeps its environment and its output. A stock engine is kept quiet, and
        # on one thread, since a pool takes longer to start than a case takes to run.
        threads = {"TVM_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"} if engine.modules else {}
        super().__init__(partial(_load, engine), seconds, not engine.modules, **threads)
        self._engine, self._total, self._done = engine, total, 0
        self._has_failed = False

    def version(self) -> str:
        """Returns the engine's version. Raises `ImportError` if the engine cannot be loaded."""
        return self.call(_load, self._engine)

    def attempt(self, case: Case, strict: bool) -> Attempt:
        self._done += 1
        stage = f"{self._done}/{self._total}" if self._done <= self._total else "shrinking"
        _show(f"{self._engine.name} {stage} {case}")
        return self._attempt(case, strict)

    def _attempt(self, case: Case, strict: bool) -> Attempt:
        try:
            outcome = self.call(attempt, self._engine, case, strict)._replace(case=case)
        except Crash as crash:
            if not self._has_failed:
                return Attempt(case, FAILED, fault=_cause(crash))
            # The earlier failure may have overwritten memory. Blame this case only if it crashes a
            # new worker too.
            self._has_failed = False
            return self._attempt(case, strict)
        self._has_failed |= outcome.status == FAILED
        return outcome

    def __exit__(self, *details: object) -> None:
        _show("")
        super().__exit__(*details)


def _cause(crash: Crash) -> Cause:
    words = f"{HUNG if isinstance(crash, Hang) else CRASHED}: {crash}"
    # The last line that the function printed may differ from case to case.
    return Cause(HUNG if isinstance(crash, Hang) else words.partition(" (")[0], words)


def _show(progress: str) -> None:
    """Replaces the terminal's last line, and returns the cursor to its start."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(_CLEAR_LINE + progress[:width], end="\r", file=sys.stderr, flush=True)
