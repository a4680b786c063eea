"""`resize`: any library's resize, with that library's arguments, on images of any size."""

from __future__ import annotations

from typing import Any

from topi_ref import conventions

from ..runtime import interpolate as runtime
from ..runtime.arrays import is_of


def resize(x: Any, convention: str, /, *args: Any, **kwargs: Any) -> Any:
    """Resizes ``x`` as the library ``convention`` would, such as "opencv" or "pillow".

    The other arguments are those of that function of `topi_ref.conventions`, after the shape and
    the dtype. ``x`` is any array that a kernel takes, and the result is a new one of its library.
    A PIL image gives a PIL image of its mode.
    """
    if convention not in conventions.__all__:
        names = ", ".join(conventions.__all__)
        raise ValueError(f"convention must be one of {names}, not {convention!r:.80}")
    if is_of(x, "PIL.Image", "Image"):
        from .resize_images import resize_image

        return resize_image(x, convention, args, kwargs)
    if convention == "torch" and not kwargs.keys() & {"channels_last", "device"}:
        from .interpolate import interpolate  # It reads those two from the array.

        return interpolate(x, *args, **kwargs)
    return runtime.resize(x, convention, args, kwargs)
