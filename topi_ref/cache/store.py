"""A bounded, private folder of checksummed entries, shared safely between processes.

An entry is written under a temporary name and renamed, so a reader sees all of it or none. Trouble
with the disk is never an error: a failed read is a miss and a failed write stores nothing.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

_HEADER = b"resize-tvm entry 1\n"
_OURS = re.compile(r"[0-9a-f]{64}\.(entry|\w+\.partial)")
_ABANDONED_AFTER = 3600
"""The age in seconds at which a temporary file is taken to belong to a writer that died."""
_PATIENCE = 30
"""The most seconds to wait for another process's claim, in case that process is suspended."""


def cache_folder(env_name: str, subfolder: str) -> Path:
    """Returns the folder named by the variable ``env_name``, else ``~/.cache/subfolder``."""
    if chosen := os.environ.get(env_name):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), subfolder)


def _objection(status: os.stat_result) -> str | None:
    """Returns why a file or folder may hold what another user put there. Root is trusted."""
    if not hasattr(os, "geteuid"):  # Windows keeps access rights elsewhere.
        return None
    if status.st_uid not in (0, os.geteuid()):
        return "it belongs to another user"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "other users can write to it (chmod -R go-w)"
    return None


@cache
def _warn(folder: Path, reason: str) -> None:
    warnings.warn(f"the cache {folder} is not used, as {reason}", RuntimeWarning, stacklevel=1)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _header(name: str, data: bytes) -> bytes:
    """Returns an entry's header. Its checksum covers the file name, so a renamed file is a miss."""
    digest = hashlib.sha256(name.encode())
    digest.update(data)
    return _HEADER + digest.digest()


class Store:
    """Bytes stored by key in ``folder``. Above ``max_bytes``, the least recently used are deleted.

    A folder that another user than root owns or can write to is refused, with one warning. Files
    that the store did not make are left alone. An entry has the permissions ``mode``, and a folder
    that the store makes is private.
    """

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int, mode: int = 0o600) -> None:
        self.folder = Path(folder)
        self.max_bytes, self.mode = max_bytes, mode

    def _check(self, status: os.stat_result) -> None:
        if reason := _objection(status):
            _warn(self.folder, reason)
            raise OSError(reason)

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.entry"

    def get(self, key: str) -> bytes | None:
        """Returns the bytes under ``key``, or None if they are absent, damaged or untrusted."""
        path = self._path(key)
        try:
            self._check(self.folder.stat())
            with path.open("rb") as file:
                self._check(os.fstat(file.fileno()))
                header, data = file.read(len(_header("", b""))), file.read()
        except PermissionError:
            _warn(self.folder, "this user cannot read it (chmod -R go+rX)")
            return None
        except OSError:
            return None
        if header != _header(path.name, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def put(self, key: str, data: bytes) -> None:
        """Stores ``data`` under ``key``, unless it is too large or the folder cannot be used."""
        path = self._path(key)
        header = _header(path.name, data)
        room = self.max_bytes - len(header) - len(data)
        if room < 0:
            return
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._check(self.folder.stat())
            self._trim(room, path.name)
            handle, partial = tempfile.mkstemp(".partial", f"{path.stem}.", self.folder)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.writelines([header, data])
                os.chmod(partial, self.mode)
                os.replace(partial, path)
            finally:
                Path(partial).unlink(missing_ok=True)

    @contextmanager
    def claim(self, key: str) -> Iterator[None]:
        """Holds a file lock on ``key``, so that only one process at a time computes its value.

        The system drops the lock when its holder ends, and a forked child does not inherit it.
        Where no lock can be had, as on Windows, nobody waits and the work may be done twice.
        """
        path = self._path(key).with_suffix(".claim.partial")
        with ExitStack() as stack:
            with suppress(ImportError, OSError):
                import fcntl

                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._check(self.folder.stat())
                stack.callback(os.close, file := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                stack.callback(_remove, path)
                deadline = time.monotonic() + _PATIENCE
                while time.monotonic() < deadline:
                    with suppress(BlockingIOError, PermissionError):  # Another process holds it.
                        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
            yield

    def _trim(self, room: int, replaced: str) -> None:
        """Removes abandoned temporary files, then old entries until the rest fit ``room`` bytes."""
        entries = []
        for name in filter(_OURS.fullmatch, os.listdir(self.folder)):
            # Another process may be trimming too.
            with suppress(OSError):
                status = (self.folder / name).stat()
                if name.endswith(".partial"):
                    if time.time() - status.st_mtime > _ABANDONED_AFTER:
                        (self.folder / name).unlink()
                elif name != replaced:
                    entries.append((status.st_mtime_ns, status.st_size, name))
        for _, size, name in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                _remove(self.folder / name)
