"""The report that `conform` returns, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..engines import Engine
from ..engines.repro import Expected, Repro
from .attempt import CHANGED
from .case import Case
from .shrinking import weight

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Failure:
    """A failed case. ``case`` is ``original`` after shrinking, and fails in the same way.

    Failures from one bug have the same ``cause``. ``message`` describes the failure of ``case``.
    """

    case: Case
    cause: str
    message: str
    original: Case


def _count(n: int) -> str:
    return f"{n} case{'s' * (n != 1)}"


@dataclass
class Report:
    """The outcome of `conform`. A printed report has one line per cause.

    Each case is in ``passed``, ``failures``, ``unsupported``, or ``known`` if it failed and is
    listed as a known failure. ``fixed`` holds the listed cases that passed. ``departures`` maps
    each of the real library's deviations to the cases that passed because it was excused.
    """

    convention: str
    passed: list[Case] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    unsupported: list[Case] = field(default_factory=list)
    departures: dict[str, list[Case]] = field(default_factory=dict)
    known: list[Case] = field(default_factory=list)
    fixed: list[Case] = field(default_factory=list)
    engine_version: str = ""

    @property
    def ok(self) -> bool:
        """Whether some case ran, and only the known failures failed, all of them."""
        return bool(self.passed or self.known) and not self.failures and not self.fixed

    def __bool__(self) -> bool:
        return self.ok

    def _groups(self) -> list[tuple[int, Failure]]:
        """Returns the count and the smallest failure of each cause, the most common first."""
        return [
            (n, min((f for f in self.failures if f.cause == cause), key=lambda f: weight(f.case)))
            for cause, n in Counter(failure.cause for failure in self.failures).most_common()
        ]

    def repros(self, engine: Engine) -> Iterator[Repro]:
        """Yields a standalone test of the smallest failure of each cause that a result can show."""
        for _, failure in self._groups():
            if failure.cause != CHANGED:
                case, name = failure.case, f"{engine.name} {self.engine_version}".strip()
                step = engine.steps(case.input, **case.arguments)
                expected = Expected.of(case.input, case.spec, case.foreign)
                yield Repro(str(case), name, failure.cause, step, expected)

    def to_dict(self) -> dict[str, Any]:
        """Returns the report as a versioned dictionary that can be written as JSON."""
        failures = [
            {
                "cause": smallest.cause,
                "cases": [str(f.original) for f in self.failures if f.cause == smallest.cause],
                "smallest": smallest.case.to_dict(),
                "message": smallest.message,
            }
            for _, smallest in self._groups()
        ]
        return {
            "version": FORMAT_VERSION,
            "convention": self.convention,
            "ok": self.ok,
            "passed": len(self.passed),
            "failed": len(self.failures),
            "failures": failures,
            "unsupported": [*map(str, self.unsupported)],
            "known": [*map(str, self.known)],
            "fixed": [*map(str, self.fixed)],
            "departures": {words: [*map(str, cases)] for words, cases in self.departures.items()},
        }

    def __str__(self) -> str:
        lines = [
            f"{self.convention}: {len(self.passed)} passed, {len(self.failures)} failed, "
            f"{len(self.unsupported)} unsupported"
            + (f", {len(self.known)} known to fail" if self.known else "")
        ]
        lines += [f"FIXED, so remove it from the known failures: {case}" for case in self.fixed]
        lines += [
            f"FAILED {_count(n)}: {f.cause}. Smallest case: {f.case}" for n, f in self._groups()
        ]
        lines += [f"excused {_count(len(c))}: {words}" for words, c in self.departures.items()]
        return "\n".join(lines)

    __repr__ = __str__  # This is what pytest prints for ``assert report.ok``.
