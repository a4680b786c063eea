"""Known failures: the cases that an engine is allowed to fail, listed in a text file.

Each line holds the id of one case, and "#" starts a comment.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from ..atomic import check_writable, replacing
from .attempt import CRASHED, HUNG
from .case import cases, every_case

FORMAT_VERSION = 1
_HEADER = "# topi_ref known failures, format"

PathLike = str | os.PathLike[str]


def _listed(line: str) -> str:
    return line.partition("#")[0].strip()


def _read(path: Path, convention: str) -> list[str]:
    """Returns the file's lines. Raises `ValueError` unless each lists a case or nothing."""
    if not path.exists():
        raise ValueError(f"there is no file {path}: --update-known writes it")
    data = path.read_bytes()
    # Windows PowerShell redirects text to UTF-16, and Notepad may add a byte order mark.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "surrogateescape")
    version = re.match(rf"{_HEADER} (\d+)", text)
    if version and int(version[1]) > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version[1]}, which needs a newer topi_ref")
    valid = {"", *map(str, every_case(convention))}
    for number, name in enumerate(map(_listed, text.splitlines()), 1):
        if name not in valid:
            place = f"{path}, line {number}"
            raise ValueError(f"{place}: no {convention} case has the id {name[:200]!r}")
    return text.splitlines()


class Known:
    """The known failures in the file at ``path``, if any. One to be ``updated`` need not exist.

    ``ids`` holds its cases, and ``fatal`` those whose comment says that they crash or hang, which
    only a worker process may run.
    """

    def __init__(self, path: PathLike | None, convention: str, updated: bool = False) -> None:
        self._path, self.updated = path or "", updated
        self._lines = [f"{_HEADER} {FORMAT_VERSION}"]
        if updated:
            if path is None:
                raise ValueError("name the file of known failures that is to be updated")
            check_writable(path)
        if path is not None and (not updated or Path(path).exists()):
            self._lines = _read(Path(path), convention) or self._lines
        self.ids = set(filter(None, map(_listed, self._lines)))
        self.fatal = {_listed(line) for line in self._lines if CRASHED in line or HUNG in line}

    def update(self, ran: Collection[str], causes: Mapping[str, str]) -> None:
        """Lists the ids in ``causes``, and no other that ``ran``. All other lines are kept."""
        mended = set(ran) - set(causes)
        lines = [line for line in self._lines if _listed(line) not in mended]
        for name, cause in causes.items():
            comment = f"  # {' '.join(cause.split())}"
            if name not in self.ids:
                lines.append(name + comment)
            elif name not in self.fatal and cause.startswith((CRASHED, HUNG)):
                lines = [line + comment * (_listed(line) == name) for line in lines]
        with replacing(self._path) as file:
            file.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))


def parametrize(convention: str, *, known: PathLike | None = None, **filters: Any) -> Callable:
    """Returns a decorator that runs a pytest test on each of `cases`, as its argument ``case``.

    The cases in the file ``known`` are expected to fail, and fail the run if they pass. Those that
    crash or hang are not run. A test that raises `NotImplementedError` is skipped.
    """
    pytest, file = import_module("pytest"), Known(known, convention)
    expected = partial(pytest.mark.xfail, reason=f"listed in {known}", strict=True)
    marks = {name: expected(run=name not in file.fatal) for name in file.ids}
    parameters = [
        pytest.param(case, id=str(case), marks=marks.get(str(case), ()))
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
