"""Views a tensor of any rank and strides as planes of rows of pixels of channels.

The vertical pass resizes the row axis, and the horizontal pass the pixel axis. Axes after the pixel
axis merge into the channels. Axes before the row axis index the planes, and merge where the strides
allow. For two dense outputs::

    NCHW (2, 3, 4, 6)    6 planes of 4 rows of 6 pixels of 1 channel
    NHWC (2, 4, 6, 3)    2 planes of 4 rows of 6 pixels of 3 channels
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from topi_ref.sizes import Size

from ...plan.program import Arguments

_LEAST_OUTER = 2
"""Planes are indexed by at least two dims, so that views and dense arrays share kernels."""


class Dim(NamedTuple):
    """One or more merged axes: their length, and their stride in each of the kernel's arrays."""

    length: Size
    strides: Sequence[Size]


class Layout(NamedTuple):
    """The dims of a kernel, outermost first, with the lengths that they have in its output.

    ``outer`` are the dims that index the planes.
    """

    outer: list[Dim]
    row: Dim
    pixel: Dim
    channel: Dim

    def arguments(self, names: Sequence[str]) -> Arguments:
        """Returns the kernel's length and stride arguments, for arrays with these ``names``."""
        arguments = {f"{name}_row": s for name, s in zip(names, self.row.strides, strict=True)}
        for k, (length, strides) in enumerate(self.outer):
            arguments[f"outer{k}"] = length
            arguments |= {f"{name}_outer{k}": s for name, s in zip(names, strides, strict=True)}
        return arguments | {
            "planes": math.prod(dim.length for dim in self.outer),
            "out_height": self.row.length,
            "channels": self.channel.length,
            "out_row": self.pixel.length * self.channel.length,
        }

    def has_dense_rows(self, array: int) -> bool:
        """Whether each row is contiguous in the array of this index: 0 is x, and 1 is y."""
        (_, pixel_strides), (channels, channel_strides) = self.pixel, self.channel
        return pixel_strides[array] == channels and (channels == 1 or channel_strides[array] == 1)


def _merged(dims: Sequence[Dim]) -> list[Dim]:
    """Drops dims of length 1, and merges neighbours that are contiguous in every array."""
    merged: list[Dim] = []
    for length, strides in dims:
        if length == 1:
            continue
        if merged and merged[-1].strides == tuple([stride * length for stride in strides]):
            length = merged.pop().length * length
        merged.append(Dim(length, strides))
    return merged


def layout_of(
    shape: Sequence[Size], strides: Sequence[Sequence[Size]], row: int | None, pixel: int | None
) -> Layout | None:
    """Returns the layout whose row and pixel dims are the axes ``row`` and ``pixel``.

    One of the two is None if the kernel lacks that pass. ``shape`` is the output's, and ``strides``
    has a tuple for each array. Returns None if the inner axes do not merge into one pixel dim and
    one channel dim.
    """
    dims, unit = [*map(Dim, shape, zip(*strides, strict=True))], Dim(1, (1,) * len(strides))
    if pixel is None:
        assert row is not None
        inner = _merged(dims[row + 1 :]) or [unit]
    else:
        inner = [dims[pixel], *_merged(dims[pixel + 1 :])]
    outer = _merged(dims[: pixel if row is None else row])
    rows = dims[row] if row is not None else outer.pop() if outer else unit
    outer = [unit] * (_LEAST_OUTER - len(outer)) + outer
    return Layout(outer, rows, *[*inner, unit][:2]) if len(inner) <= 2 else None
