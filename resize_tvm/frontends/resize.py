"""`resize`: any library's resize, with that library's arguments, on images of any size."""

from __future__ import annotations

from typing import Any

from topi_ref import conventions

from ..runtime import resize as runtime
from ..runtime.arrays import is_of


def resize(x: Any, convention: str, /, *args: Any, **kwargs: Any) -> Any:
    """Resizes ``x`` as the library ``convention`` would, such as "opencv" or "pillow".

    The other arguments are those of that function of `topi_ref.conventions`, after the shape and
    the dtype. ``x`` is any array that a kernel takes, and the result is a new one of its library.
    A PIL image gives a PIL image of its mode.
    """
    if not isinstance(convention, str) or convention not in conventions.__all__:
        names = ", ".join(conventions.__all__)
        raise ValueError(f"convention must be one of {names}, not {convention!r:.80}")
    if convention == "opencv":  # cv2 has ``dst`` in the place of ``fx``, which cannot be None.
        args = args[:1] + args[2:] if args[1:] and args[1] is None else args
        if "dst" in kwargs and kwargs.pop("dst") is not None:
            raise ValueError("dst is not supported: use resize_tvm.build and its out")
    if is_of(x, "PIL.Image", "Image"):
        from .resize_images import resize_image

        return resize_image(x, convention, args, kwargs)
    if convention == "torch" and not kwargs.keys() & {"channels_last", "device"}:
        from .interpolate import interpolate  # It reads those two from the array.

        return interpolate(x, *args, **kwargs)
    return runtime.resize(x, convention, args, kwargs)
