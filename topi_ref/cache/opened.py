"""Finds the files that a call opens, through Python's audit events, and digests them."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from .trusted import Opaque

_WRITING = os.O_WRONLY | os.O_RDWR


class Opening(NamedTuple):
    """A path or file descriptor as the call gave it, and when the file last changed before that."""

    path: Any
    writes: bool
    changed: int | None


_openings: ContextVar[list[Opening] | None] = ContextVar("openings", default=None)


def _changed(path: Any) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (openings := _openings.get()) is None:
        return
    # Leave out what an import opens, since only a process's first call would see it.
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") != __package__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return
        frame = frame.f_back
    path, _, flags = arguments
    openings.append(Opening(path, bool(flags & _WRITING), _changed(path)))


@cache
def _listen() -> None:
    sys.addaudithook(_hook)


@contextmanager
def watching(*, hidden: bool = False) -> Iterator[list[Opening]]:
    """Lists what this thread opens. An enclosing list gets that too, unless it is ``hidden``."""
    _listen()
    outer, openings = _openings.get(), list[Opening]()
    token = _openings.set(openings)
    try:
        yield openings
    finally:
        _openings.reset(token)
        if outer is not None and not hidden:
            outer += openings


def digest(path: str) -> str:
    """Returns a digest of a file's content, or the kind of error that reading it gives."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise Opaque(f"{path}, which is not a regular file")
    try:
        with Path(path).open("rb") as file:
            found = hashlib.sha256()
            while block := file.read(2**20):
                found.update(block)
            return found.hexdigest()
    except OSError as error:
        return type(error).__name__


def digests(openings: list[Opening]) -> dict[str, str]:
    """Returns the `digest` of each path. Raises `Opaque` unless the files were only read."""
    found = {}
    for path, writes, changed in dict.fromkeys(openings):
        if isinstance(path, int):
            raise Opaque("a file descriptor")
        found[os.fsdecode(path)] = digest(os.fsdecode(path))
        if writes or changed != _changed(path):
            raise Opaque(f"{os.fsdecode(path)}, which is written to")
    return found
