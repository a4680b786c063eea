"""Known failures: the cases that an engine is allowed to fail, listed in a text file.

Each line holds the id of one case, and "#" starts a comment.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from ..atomic import check_writable, replacing
from .case import cases, every_case

FORMAT_VERSION = 1
_HEADER = "# topi_ref known failures, format"

PathLike = str | os.PathLike[str]


def _listed(line: str) -> str:
    return line.partition("#")[0].strip()


class KnownFailures:
    """The file at ``path``, whose cases are ``ids``. If it is to be updated, it need not exist."""

    def __init__(self, path: PathLike, convention: str, updated: bool = False) -> None:
        self.path = Path(path)
        self._lines = [f"{_HEADER} {FORMAT_VERSION}"]
        if updated:
            check_writable(path)
        if self.path.exists():
            data = self.path.read_bytes()
            # Windows PowerShell redirects text to UTF-16, and Notepad may add a byte order mark.
            wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = data.decode("utf-16" if wide else "utf-8-sig", "surrogateescape")
            self._lines = text.splitlines() or self._lines
        elif not updated:
            raise ValueError(f"there is no file {path}: --update-known writes it")
        self._check(convention)
        self.ids = set(filter(None, map(_listed, self._lines)))

    def _check(self, convention: str) -> None:
        version = re.match(rf"{_HEADER} (\d+)", self._lines[0])
        if version and int(version[1]) > FORMAT_VERSION:
            raise ValueError(f"{self.path} has format {version[1]}, which needs a newer topi_ref")
        valid = {"", *map(str, every_case(convention))}
        for number, name in enumerate(map(_listed, self._lines), 1):
            if name not in valid:
                place = f"{self.path}, line {number}"
                raise ValueError(f"{place}: no {convention} case has the id {name[:200]!r}")

    def update(self, ran: Collection[str], causes: Mapping[str, str]) -> None:
        """Lists the ids in ``causes``, and no other that ``ran``. All other lines are kept."""
        mended = set(ran) - set(causes)
        lines = [line for line in self._lines if _listed(line) not in mended]
        for name, cause in causes.items():
            if name not in self.ids:
                lines.append(f"{name}  # {' '.join(cause.split())}")
        with replacing(self.path) as file:
            file.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))


def parametrize(convention: str, *, known: PathLike | None = None, **filters: Any) -> Callable:
    """Returns a decorator that runs a pytest test on each of `cases`, as its argument ``case``.

    The cases in the file ``known`` are expected to fail, and fail the run if they pass. A test that
    raises `NotImplementedError` is skipped.
    """
    pytest = import_module("pytest")
    listed = KnownFailures(known, convention).ids if known is not None else ()
    expected = pytest.mark.xfail(reason=f"listed in {known}", strict=True)
    parameters = [
        pytest.param(case, id=str(case), marks=expected if str(case) in listed else ())
        for case in cases(convention, **filters)
    ]

    def decorate(test: Callable[..., None]) -> Callable:
        @wraps(test)
        def skipping(*arguments: Any, **fixtures: Any) -> None:
            try:
                test(*arguments, **fixtures)
            except NotImplementedError as error:
                pytest.skip(f"unsupported: {error}")

        return pytest.mark.parametrize("case", parameters)(skipping)

    return decorate
