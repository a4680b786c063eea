"""Choosing which variant of the tiled kernel a stage is compiled to.

Little here depends on lengths, so that images of many sizes share a few compiled kernels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from topi_ref.sizes import is_known
from topi_ref.spec import TWO_PASS

from ...._tvm.expressions import itemsize
from ..cuda_builder import WARP
from ..knobs import Choices
from ..memory import WIDEST
from ..stage import Dim, Stage, if_few
from .block import BANK_BYTES
from .routine import Tiled

_KIB = 1024


class Axes(NamedTuple):
    """The axes of a stage, as planes of rows of pixels of channels."""

    planes: list[Dim]
    row: Dim
    pixel: Dim
    channel: Dim

    @classmethod
    def of(cls, stage: Stage) -> Axes | None:
        """Returns the axes, or None if the resized ones are not an image's rows and pixels."""
        dims, unit = stage.dims(), stage.unit
        channel = unit if not dims or dims[-1].resized else dims.pop()
        if not dims or stage.masks:
            return None
        if len(stage.passes) == 1 and dims[-1].resized and not if_few(channel.n):
            # There is only a vertical pass, so the axes after it form one long row.
            dims, channel = [*dims, channel], unit
        pixel = dims.pop()
        row = dims.pop() if dims else unit
        if channel is unit and dims and dims[-1].strides[1] == 1 and if_few(dims[-1].n):
            channel = dims.pop()  # The output interleaves the last few planes.
        if any(dim.resized for dim in [*dims, channel]):
            return None
        return cls(dims or [unit], row, pixel, channel)

    def is_planar(self, array: int) -> bool | None:
        """True if the input (0) or output (1) is planar, False if interleaved, else None."""
        pixel, channels = self.pixel.strides[array], self.channel.n
        if pixel == channels and (channels == 1 or self.channel.strides[array] == 1):
            return False
        return True if pixel == 1 else None


def _would_collide(stage: Stage, axes: Axes) -> bool:
    """Whether neighbouring pixels would have bank conflicts, and there are rows to transpose."""
    rows = math.prod(dim.n for dim in (*axes.planes, axes.row))
    pixel_bytes = axes.channel.n * itemsize(stage.types.source)
    if not axes.pixel.resized or ((stage.may_branch or is_known(rows)) and rows < WARP // 2):
        return False
    if not is_known(pixel_bytes) or pixel_bytes >= BANK_BYTES:
        return False
    return bool(axes.pixel.resized.axis.shrinks)


def _room(
    shared_kib: int, transposed: bool, vertical_first: bool, large: bool, pixel: Dim
) -> tuple[int, int]:
    """Returns the bytes for a chunk and for a tile, where a multiprocessor has ``shared_kib``.

    A block takes 48 KiB at most, and 32 if that lets three run together, or two ``large`` ones.
    """
    block_kib = 48 if shared_kib > 48 * (2 if large else 3) else 32
    # A transposed chunk is long, to spread the cost of its barriers. Where the vertical pass fills
    # it, its rows are whole rounds of the banks (Note [Banks]).
    chunk_kib = 12 if not transposed else 20 if vertical_first or block_kib == 32 else 22
    padding = 1536 if vertical_first else 256  # the most bytes that a chunk has beyond its room
    room = block_kib * _KIB - padding
    tile = (25 if large else 13 if vertical_first else 18) * _KIB
    if transposed and not vertical_first and pixel.taps != "any":
        # A narrower tile would waste sectors in its stores, and short windows fit a short chunk.
        vectors = (room - tile) // (WARP * WIDEST)  # in each row of the chunk
        return min(chunk_kib * _KIB, vectors * WARP * WIDEST), tile
    return chunk_kib * _KIB, min(tile, room - chunk_kib * _KIB)


def routine_for(stage: Stage, axes: Axes, choices: Choices) -> Tiled:
    """Returns the variant of the tiled kernel that computes ``stage``."""
    types, (planes, row, pixel, channel) = stage.types, axes
    first = next(iter(stage.passes.values()))
    # A vertical pass without weights only picks rows, which the load phase does in either order.
    vertical_first = first is row.resized and row.taps != "nearest" and bool(pixel.resized)
    transposed = vertical_first or _would_collide(stage, axes)
    work, stored, channels = itemsize(types.work), itemsize(stage.store.dtype), if_few(channel.n)
    # A thread reads 16 bytes of the tile at once, or 32 if it would otherwise store under 8.
    # Reads of 32 bytes conflict in pairs, so they are kept to kernels that shrink and store little.
    lanes = max(WIDEST // max(work, stored), min(8 // stored, 2 * WIDEST // work) * transposed)
    lanes = max(choices.lanes(stage.store.dtype) if choices.vector else lanes, 4 // work)
    rows = 1 if transposed else choices.lines or (4 if channels in (1, None) else 2)
    # At 80 registers three blocks share a multiprocessor. With fewer, ptxas spills.
    registers = 80 if types.registers < 80 and rows <= 4 and lanes * work <= 32 else 128
    # Sums that are much wider than the elements stored need the most room, if the tile's rows are
    # to be long enough for efficient stores. So do long vertical windows, which neighbouring tiles
    # both compute.
    wide_sums = work > stored * (1 if transposed else 2) or types.weights in TWO_PASS
    large = wide_sums or (transposed and not vertical_first and row.taps == "any")
    chunk_bytes, tile_bytes = _room(choices.shared_kib, transposed, vertical_first, large, pixel)
    return Tiled(
        types=types,
        store=stage.store,
        # The load phase has five loads in flight for each tap. Unrolling its taps would spill.
        vertical="any" if vertical_first else row.taps,
        horizontal=pixel.taps,
        vertical_first=vertical_first,
        transposed=transposed,
        plane_axes=len(planes),
        channels=channels,
        planar_input=bool(axes.is_planar(0)),
        planar_output=bool(axes.is_planar(1)),
        threads=choices.threads,
        load_lanes=choices.lanes(types.source),
        lanes=lanes,
        rows=rows,
        chunk_bytes=chunk_bytes,
        tile_bytes=tile_bytes,
        registers=registers,
    )
