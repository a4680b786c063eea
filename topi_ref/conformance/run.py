"""`conform`: runs one function on every case of a convention."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..diagnose.deviations import Cause
from ..engines import Engine
from .attempt import CRASHED, EXCUSED, FAILED, UNSUPPORTED, Attempt, attempt
from .case import Case, cases
from .grouping import grouped
from .isolation import Isolated, engine_of
from .known import Known, PathLike
from .report import Report

TIMEOUT = 60


def conform(
    function: Callable[..., Any] | str,
    convention: str,
    *,
    dtype: Any = None,
    rank: Any = None,
    mode: Any = None,
    strict: bool = False,
    shrink: bool = True,
    known: PathLike | None = None,
    update_known: bool = False,
    timeout: float = TIMEOUT,
) -> Report:
    """Tests ``function`` on the `cases` of a convention, and returns a `Report`.

    It is called as ``function(case.input, **case.arguments)``, and may raise `NotImplementedError`
    to mark a case unsupported. A case fails on a wrong result, any other exception, or a changed
    input. With ``strict``, it also fails where the real library rounds in another way than its
    rule. A function that is named as "module:function" runs in a worker process. There a crash, or
    a call that takes over ``timeout`` seconds, fails only that case.

    ``shrink`` looks for the smallest input that shows each failure, at the cost of some dozens of
    extra calls per kind of failure. The cases listed in the file ``known`` may fail, and must not
    pass. ``update_known`` first makes that file list the cases that do fail.
    """
    if isinstance(function, str):
        function = engine_of(function, convention)
    if not callable(function):
        raise TypeError(f"conform needs a function, not {type(function).__name__}")
    chosen = cases(convention, dtype=dtype, rank=rank, mode=mode)
    file = Known(known, convention, update_known)
    if not isinstance(function, Engine):

        def in_process(case: Case) -> Attempt:
            if file.fatal and str(case) in file.fatal:
                return Attempt(case, FAILED, fault=Cause.of(CRASHED))
            return attempt(function, case, strict)

        return report_on(chosen, in_process, shrink, file)
    if function.missing:
        raise ImportError(f"{function.name} is {function.missing}")
    with Isolated(function, timeout, len(chosen)) as worker:
        version = worker.version()
        report = report_on(chosen, partial(worker.attempt, strict=strict), shrink, file)
    report.engine_version = version
    return report


def report_on(
    chosen: list[Case], try_case: Callable[[Case], Attempt], shrink: bool, file: Known
) -> Report:
    """Attempts the ``chosen`` cases, and returns their report. Updates ``file`` if it asks that."""
    report, failed, attempts = Report(chosen[0].convention), [], {}

    def run(case: Case) -> Attempt:
        if (key := repr(case.call[1:])) not in attempts:
            attempts[key] = try_case(case)
        return attempts[key]

    for outcome in map(run, chosen):
        case = outcome.case
        is_listed = not file.updated and str(case) in file.ids
        if outcome.status == UNSUPPORTED:
            report.unsupported.append(case)
        elif outcome.status != FAILED:
            report.passed.append(case)
            if is_listed:
                report.fixed.append(case)
        elif is_listed:
            report.known.append(case)
        else:
            failed.append(outcome)
        if outcome.status == EXCUSED:
            report.departures.setdefault(outcome.note, []).append(case)
    report.failures = grouped(failed, run if shrink and not file.updated else None)
    if file.updated:
        file.update([*map(str, chosen)], {str(f.original): f.cause for f in report.failures})
        report.known = [failure.original for failure in report.failures]
        report.failures = []
    return report
