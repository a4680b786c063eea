"""`Loaded`: the pixels of a file, with what is needed to write them back."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..memory import check_memory

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""The Pillow mode that each number of channels usually has."""


class Loaded(NamedTuple):
    """A contiguous array in native byte order, and its file's metadata.

    ``layout`` names the axes with N, C, H and W, and is empty if the file does not say. ``mode``
    and ``profile`` are an image's Pillow mode and ICC profile. ``turned`` says that the image has
    an EXIF orientation, and ``lossy`` that its format may be lossy.
    """

    array: np.ndarray
    layout: str = ""
    mode: str = ""
    profile: bytes | None = None
    turned: bool = False
    lossy: bool = False


def dense(array: np.ndarray) -> np.ndarray:
    """Returns a copy of ``array`` in row-major order and native byte order."""
    check_memory("Reading", array.nbytes)
    return np.array(array, array.dtype.newbyteorder("="), order="C")
