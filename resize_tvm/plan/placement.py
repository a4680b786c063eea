"""How large a preprocessed image becomes, and which part of it goes where in the result.

Every length may be a symbol, and nothing here branches on one. See Note [Symbolic planning].
"""

from __future__ import annotations

from typing import NamedTuple

from topi_ref.sizes import Size, maximum, minimum

Pair = tuple[Size, Size]
"""A height and a width."""


class Placement(NamedTuple):
    """How one axis is resized, cropped and padded.

    The axis is resized to ``resized`` samples, and the ``count`` that begin at ``first`` are kept.
    They are stored from ``offset`` on in a result of ``length``, and the rest is padding::

        256 cropped to 224:  Placement(resized=256, first=16, count=224, offset=0, length=224)
        360 padded to 640:   Placement(resized=360, first=0, count=360, offset=140, length=640)
    """

    resized: Size
    first: Size
    count: Size  # type: ignore[assignment]
    offset: Size
    length: Size

    @classmethod
    def whole(cls, resized: Size) -> Placement:
        return cls(resized, 0, resized, 0, resized)

    @classmethod
    def framed(
        cls, resized: Size, length: Size, anchor: str, *, crops: bool, pads: bool
    ) -> Placement:
        """The axis in a frame of ``length``. A false flag rules out cropping or padding.

        The ``anchor`` "centre" rounds the start of a crop half to even, as torchvision does, and
        "centre-down" rounds it down, as Hugging Face does. The third anchor is "top-left".
        """
        count = minimum(resized, length) if crops and pads else resized if pads else length
        if anchor == "top-left":
            return cls(resized, 0, count, 0, length)
        spare = resized - count if crops else 0
        first = _rounded(spare, 2) if anchor == "centre" else spare // 2
        return cls(resized, first, count, (length - count) // 2 if pads else 0, length)


def by_shorter_side(height: Size, width: Size, size: int, max_size: int | None) -> Pair:
    """The lengths that torchvision's ``Resize(size, max_size=max_size)`` gives, but at least 1."""
    rows, columns = maximum(size * height // width, size), maximum(size * width // height, size)
    if max_size is None:
        return rows, columns
    return _capped(rows, columns, max_size), _capped(columns, rows, max_size)


def _capped(length: Size, other: Size, most: int) -> Size:
    """``length``, scaled down if it or the ``other`` side is longer than ``most``."""
    return maximum(minimum(minimum(length, most), length * most // other), 1)


def fitted(height: Size, width: Size, rows: int, columns: int) -> Pair:
    """The largest lengths within ``rows`` and ``columns`` that keep the image's proportions."""
    return (
        maximum(minimum(_rounded(height * columns, width), rows), 1),
        maximum(minimum(_rounded(width * rows, height), columns), 1),
    )


def _rounded(a: Size, b: Size) -> Size:
    """``a / b``, rounded half to even. The two terms count the even and the odd numbers passed."""
    return (2 * a + b) // (4 * b) + (2 * a + 3 * b - 1) // (4 * b)
