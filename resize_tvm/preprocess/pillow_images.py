"""A PIL image's memory as a NumPy array, without a copy where Pillow allows that.

``np.asarray(image)`` repacks every pixel, which takes longer than the resize. But Pillow can export
its memory through Arrow's C data interface. Two faults limit that:

- Release 11.2, the first that has it, never frees an exported image of several bands.
- Before release 13 the export crashes if the image maps a file or a buffer. Nothing shows whether
  it does, since users clear ``readonly`` to draw into their own array. RGB is never mapped.
"""

from __future__ import annotations

import ctypes
from functools import cache
from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageMode, __version__

_RELEASE = tuple(map(int, __version__.split(".")[:2]))


class _ArrowArray(ctypes.Structure):
    """The first fields of Arrow's ``struct ArrowArray``."""


_ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "nulls", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]
_in_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrowArray), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def load(image: Image.Image) -> None:
    """Decode ``image``. For a few file formats, that also changes its size or its mode."""
    try:
        image.load()
    except (AssertionError, AttributeError):  # Pillow does not check that it still has its file.
        if getattr(image, "fp", True) is not None:
            raise
        raise ValueError(
            "the image's file was closed before its pixels were read: use the image, or call "
            "image.load(), inside the `with Image.open(...)` block"
        ) from None


def stored_pixels(image: Image.Image, box: tuple[int, int, int, int] | None = None) -> np.ndarray:
    """Return the HWC array of a loaded image's part (top, left, bottom, right), as it is stored.

    A mode of one band has one channel, and mode 1 a byte for each pixel. The other modes have four
    bytes: three bands are followed by padding, and two bands are the first byte and the last.
    """
    top, left, bottom, right = box or (0, 0, image.height, image.width)
    channels, dtype = _storage(image.mode)
    if (whole := _exported(image, channels, dtype)) is not None:
        return whole[top:bottom, left:right]
    array = np.empty((bottom - top, right - left, channels), dtype)
    mapped(array).im.paste(image.im, (-left, -top, image.width - left, image.height - top))
    return array


def mapped(array: np.ndarray) -> Image.Image:
    """Return an image that shares the memory of a dense HWC ``array``, to paste from or into.

    Pasting copies whole rows, and Pillow's core asks only that the pixels are of one size.
    """
    height, width, channels = array.shape
    mode = {1: "L", 2: "I;16", 4: "RGBX"}[channels * array.itemsize]
    return Image.frombuffer(mode, (width, height), array, "raw", mode, 0, 1)


@cache
def _storage(mode: str) -> tuple[int, np.dtype]:
    """Return how many numbers Pillow stores for a pixel, and their type."""
    described = ImageMode.getmode(mode)
    dtype = np.dtype("uint8" if mode == "1" else described.typestr)
    return 1 if len(described.bands) == 1 else 4, dtype


def _exported(image: Image.Image, channels: int, dtype: np.dtype) -> np.ndarray | None:
    """Return a view of the image, or None unless it is one dense block that is safe to export."""
    owned_rgb = image.mode == "RGB" and not image.readonly
    # Pillow can be told to pad its rows, which Arrow cannot express.
    if ((11, 3) if owned_rgb else (13, 0)) > _RELEASE or Image.core.get_alignment() != 1:
        return None
    try:
        _, capsule = image.__arrow_c_array__()
    except ValueError:  # A large image is stored in several blocks.
        return None
    shape = image.height, image.width, channels
    array = _in_capsule(capsule, b"arrow_array").contents
    array = array.children[0].contents if array.n_children else array
    if (array.length, array.offset) != (shape[0] * shape[1] * channels, 0):
        return None
    address = array.buffers[1]
    interface = {"version": 3, "typestr": dtype.str, "shape": shape, "data": (address, True)}
    # NumPy holds on to this object, whose capsule keeps the memory alive.
    return np.asarray(SimpleNamespace(__array_interface__=interface, capsule=capsule))
