"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises `ValueError` if `replacing` cannot write ``path``. Call it before any long work."""
    place = Path(os.path.realpath(path))
    if place.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not place.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if place.exists() and not place.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if not os.access(place.parent, os.W_OK) or (place.exists() and not os.access(place, os.W_OK)):
        raise ValueError(f"cannot write {path}: permission denied")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a temporary binary file, which replaces ``path`` if the block ends without an error."""
    check_writable(path)
    place = Path(os.path.realpath(path))
    draft = place.with_name(f".resize-tvm-{secrets.token_hex(8)}")
    try:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(place, draft)
        draft.replace(place)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)
