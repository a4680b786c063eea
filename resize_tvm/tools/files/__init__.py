"""Reading and writing the images and ``.npy`` arrays that the commands take."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from topi_ref.atomic import check_writable, replacing

from . import images, npy
from .encoding import encode
from .loaded import Loaded
from .npy import layout_of

__all__ = ["Loaded", "check_output", "layout_of", "read", "write"]
_LFS_POINTER = b"version https://git-lfs"


def read(path: Path, *, upright: bool = True) -> Loaded:
    """Reads an image or a ``.npy`` file. The format is told from the content, not the name."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise ValueError(f"cannot read {path}: it is {kind}")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    try:
        if not start:
            raise ValueError("the file is empty")
        if start == _LFS_POINTER:
            raise ValueError("it is a Git LFS pointer: fetch the file with git lfs pull")
        if start.startswith(b"PK"):
            raise ValueError("it is an archive, such as .npz: save one array with numpy.save")
        return npy.read(path) if start.startswith(npy.MAGIC) else images.read(path, upright)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _encoded(path: Path, content: Loaded) -> bytes | None:
    """Returns the bytes of an image file, or None for a ``.npy``, which holds any array."""
    try:
        return None if path.suffix.lower() == ".npy" else encode(content, path.suffix)
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from error


def check_output(path: Path, content: Loaded) -> None:
    """Raises if a resize of ``content`` could not be written to ``path``. Call it beforehand."""
    # Try writing one pixel. Taking the minimum keeps any transparency that the image has.
    spatial = tuple(map(content.layout.index, "HW"))
    _encoded(path, content._replace(array=content.array.min(spatial, keepdims=True)))
    check_writable(path)


def write(path: Path, content: Loaded) -> None:
    """Writes ``content`` atomically, in the format that the extension of ``path`` names."""
    encoded = _encoded(path, content)
    with replacing(path) as file:
        if encoded is None:
            np.save(file, content.array, allow_pickle=False)
        else:
            file.write(encoded)
