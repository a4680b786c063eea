"""A lock that survives a fork and a Ctrl-C."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class ForkLock:
    """A reentrant lock that every fork acquires first, so that no child inherits half-done work.

    It is not a context manager: on Python 3.14, a Ctrl-C just after ``__enter__`` skips
    ``__exit__``, which would leave the lock held.
    """

    def __init__(self) -> None:
        self.lock = lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=self._in_child
            )

    def _in_child(self) -> None:
        try:
            self.lock.release()
        except RuntimeError:  # A Ctrl-C ended the wait, and Python forked without the lock.
            self.lock._at_fork_reinit()  # type: ignore[attr-defined]

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Returns ``work(*arguments)``, which runs with the lock held."""
        try:
            self.lock.acquire()
            return work(*arguments)
        finally:
            try:  # noqa: SIM105  # A Ctrl-C could land in `suppress`, before the release.
                self.lock.release()
            except RuntimeError:  # A Ctrl-C came before the lock was acquired.
                pass


# A fork acquires these from the last to the first, so code that nests them must do so too.
starting_workers = ForkLock()
"""Held while the worker pool grows, since a free-threaded Python has no GIL to do that."""
preparing = ForkLock()
"""Held while anything is planned, compiled or loaded. A call whose code is ready takes no lock."""
