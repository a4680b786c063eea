"""Reads and writes ``.npy`` files, and guesses which of their axes are the height and width."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

import numpy as np

from topi_ref.spec import check_shape, dtype_name

from .loaded import Loaded, dense

MAGIC = np.lib.format.MAGIC_PREFIX
_MOST_COLOURS = 4


def read(path: Path) -> Loaded:
    """Reads the array. It is memory-mapped first, so that a false header allocates nothing."""
    try:
        with np.errstate(over="ignore"):
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OverflowError, EOFError, SyntaxError, TokenError) as error:
        if "Python objects" in str(error):
            raise ValueError("it is an object array, and loading one could run code") from error
        raise ValueError(f"it is damaged or cut short ({error})") from error
    check_shape(mapped.shape)
    dtype_name(mapped.dtype)
    if not mapped.size:
        raise ValueError(f"its array of shape {mapped.shape} is empty")
    return Loaded(dense(mapped))


def layout_of(shape: tuple[int, ...]) -> str:
    """Infers the layout from ``shape``. Raises `ValueError` if it is ambiguous."""
    if len(shape) == 2:
        return "HW"
    if len(shape) not in (3, 4):
        raise ValueError(f"an array to resize has 2 to 4 axes, not shape {shape}")
    batch, (first, middle, last) = "N" * (len(shape) - 3), shape[-3:]
    if (first <= _MOST_COLOURS) != (last <= _MOST_COLOURS):
        return batch + ("CHW" if first <= _MOST_COLOURS else "HWC")
    # Feature maps are usually NCHW, unless only reading them as NHWC makes them square.
    if batch and first > _MOST_COLOURS and (first != middle or middle == last):
        return "NCHW"
    raise ValueError(
        f"shape {shape} could be {batch}CHW or {batch}HWC: say which with --layout {batch}CHW "
        f"or --layout {batch}HWC"
    )
