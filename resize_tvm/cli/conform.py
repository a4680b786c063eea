"""Run the conformance cases on the installed resize implementations, and print a scoreboard.

To test a function of your own, or to list known failures, run python -m topi_ref.
"""

from __future__ import annotations

import argparse

import topi_ref
from topi_ref.__main__ import add_case_options
from topi_ref.conformance.report import Report
from topi_ref.engines import Engine
from topi_ref.spec.rule import check_choice

from ..tools.scoreboard import ENGINES
from . import options, output

_NAMES = list(dict.fromkeys(engine.name for engine in ENGINES))
_COUNTS = ("right", "excused", "failed", "unsupported")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, names = parser.add_argument, ", ".join(_NAMES)
    add("engines", nargs="*", metavar="ENGINE", help=f"{names} (default: all that are installed)")
    add_case_options(parser)
    add("--shrink", action="store_true", help="find the smallest input that shows each failure")
    options.add_json(parser)


def _choose(names: list[str], filters: dict) -> tuple[list[Engine], dict[str, str]]:
    """Returns the engines to run, and why each other one is skipped. No ``names`` means all."""
    for name in names:
        check_choice("engine", name, _NAMES)
    chosen, skipped = [], {}
    for engine in (engine for engine in ENGINES if engine.name in (names or _NAMES)):
        if engine.missing:
            if names:
                raise ImportError(f"{engine.name} is {engine.missing}")
            skipped[engine.name] = engine.missing
            continue
        try:
            topi_ref.cases(engine.convention, **filters)
            chosen.append(engine)
        except ValueError as error:  # The filters may still suit another convention.
            skipped[f"{engine.name} on {engine.convention}"] = str(error)
    if not chosen:
        raise ValueError(next(iter(skipped.values())))
    return chosen, skipped


def run(args: argparse.Namespace) -> int:
    filters = {"dtype": args.dtype, "rank": args.rank}
    chosen, skipped = _choose(args.engines, filters)
    for name, reason in skipped.items():
        output.note(f"skipped {name}: {reason}")
    settings = {"strict": args.strict, "shrink": args.shrink, "timeout": args.timeout, **filters}
    reports = {each: topi_ref.conform(each, each.convention, **settings) for each in chosen}
    ok = all(reports.values())
    if args.json:
        engines = [
            {"engine": e.name, "engine_version": report.engine_version, "report": report.to_dict()}
            for e, report in reports.items()
        ]
        output.print_json("conform", {"ok": ok, "engines": engines, "skipped": skipped})
    else:
        _print(reports)
    return int(not ok)


def _print(reports: dict[Engine, Report]) -> None:
    rows = []
    for engine, report in reports.items():
        excused = sum(map(len, report.departures.values()))
        right = len(report.passed) - excused
        counts = right, excused, len(report.failures), len(report.unsupported)
        rows.append((engine.name, report.engine_version, engine.convention, *counts))
    output.print_table(("engine", "version", "convention", *_COUNTS), rows, right=_COUNTS)
    for engine, report in reports.items():
        if report.failures or report.departures:
            output.say(f"\n{engine.name} on {report}")
