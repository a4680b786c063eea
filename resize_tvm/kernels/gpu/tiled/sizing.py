"""Choosing the tile and the chunk for a launch of the tiled kernel.

The sizes may be symbols, so every length here is a closed formula with no search. The kernel finds
the inputs of a tile from the windows of its first and last outputs. So window starts must never
decrease, and `_reach` must be an upper bound on the samples between two windows.
"""

from __future__ import annotations

import math

import numpy as np

from topi_ref.sizes import Size, ceil_div, is_known, maximum, minimum, round_up, select

from ...._tvm.expressions import itemsize
from ....plan.gradient import window_starts
from ....plan.program import Arguments, Call
from ..cuda_builder import WARP, divisor
from ..knobs import Choices
from ..memory import SECTOR, WIDEST
from ..stage import Dim, Stage, extent, remainder
from .variant import Axes, routine_for

_BUSY_BLOCKS = 512  # about as many blocks as a large GPU runs at once


def _reach(dim: Dim, outputs: Size) -> Size:
    """Returns the most input samples that ``outputs`` consecutive outputs can span."""
    if not dim.resized:
        return outputs
    each = dim.resized.axis
    between = ceil_div((outputs - 1) * each.lattice.step, each.lattice.unit) + each.slack
    return minimum(select(outputs > 1, between, 0) + dim.width, dim.n)


def _outputs_within(dim: Dim, samples: Size) -> Size:
    """Returns the most outputs whose `_reach` is at most ``samples``, but at least 1."""
    if not dim.resized:
        return maximum(minimum(samples, dim.m), 1)
    each = dim.resized.axis
    spare = maximum(samples - dim.width - each.slack, 0)
    most = spare * each.lattice.unit // maximum(each.lattice.step, 1) + 1
    return select(samples >= dim.n, dim.m, minimum(most, dim.m))


def _starts_rise(dim: Dim) -> bool:
    if not dim.resized:
        return True
    each = dim.resized.axis
    if each.listed:  # A gradient's starts always rise. A family's corrections are not known.
        return bool(each.transposes)
    if each.nudges:
        starts = window_starts(each).clip(0, each.n - dim.width)
        return bool((np.diff(starts) >= 0).all())
    return not each.rule.extrapolates


def _evened(total: Size, most: Size, multiple: Size = 1) -> Size:
    """Returns the part length that cuts ``total`` into the fewest parts, as evenly as possible.

    It is at most ``most``, and a multiple of ``multiple`` where that fits. For example, a total of
    100 with parts of at most 40 gives 34.
    """
    most = select(most >= total, total, select(most < multiple, most, most // multiple * multiple))
    return minimum(round_up(ceil_div(total, ceil_div(total, most)), multiple), most)


def _odd(count: Size) -> Size:
    """Returns ``count``, rounded up to an odd number."""
    return count // 2 * 2 + 1


class Tiling:
    """The tile and chunk sizes for one stage. They are valid only if ``fits`` is true."""

    def __init__(self, stage: Stage, axes: Axes, choices: Choices) -> None:
        self.stage, self.axes, self.choices = stage, axes, choices
        self.routine = routine = routine_for(stage, axes, choices)
        self.planes = math.prod(dim.n for dim in axes.planes)
        self.chunk_channels = 1 if routine.planar_input else axes.channel.n
        self.segments = axes.channel.n if routine.planar_output else 1
        work = itemsize(routine.types.work)
        # These two are in elements. An unaligned read may go a little past the end of the tile.
        self.tile_room = (routine.tile_bytes - 2 * WIDEST) // work
        self.segment_multiple = max((4 if routine.transposed else WIDEST) // work, 1)

        starts = stage.arguments()["y_origin"], axes.row.strides[1]
        stray = sum(remainder(at * itemsize(routine.store.dtype), SECTOR) for at in starts)
        self.ragged = stray > 0  # Whether the output's rows may start inside a sector.

        self.sizes: Arguments = {}
        self.fits: Size = True
        pixels = self._choose_pixels()
        slots = self._choose_rows(self._lay_out_tile(pixels), ceil_div(axes.pixel.m, pixels))
        self._choose_chunk(pixels, slots)

    @classmethod
    def of(cls, stage: Stage, choices: Choices) -> Tiling | None:
        """Returns the tiling, or None if the axes, strides or windows of ``stage`` rule it out."""
        axes = Axes.of(stage)
        if not axes or None in (axes.is_planar(0), axes.is_planar(1)):
            return None
        if not (_starts_rise(axes.row) and _starts_rise(axes.pixel)):
            return None
        return cls(stage, axes, choices)

    def _choose_pixels(self) -> Size:
        """Returns the width of a tile, in output pixels."""
        routine, (_, row, pixel, channel) = self.routine, self.axes
        stored = itemsize(routine.store.dtype) * (1 if routine.planar_output else channel.n)
        whole_sectors = SECTOR // math.gcd(SECTOR, stored if is_known(stored) else 1)
        wanted = ceil_div(1024, stored)
        if routine.transposed:
            # A transposed tile has many rows, so it must be narrower. But the sector at each
            # end of a row is shared with the next tile, so a row should span several sectors. It
            # should also fill a chunk, if that leaves enough blocks to keep the GPU busy.
            loaded = _outputs_within(
                pixel, 5 * SECTOR // itemsize(self.stage.types.source) // self.chunk_channels
            )
            least = maximum(ceil_div(select(self.ragged, 512, 128), stored), loaded)
            # At a very large ratio, that many outputs would leave the whole input to a few blocks.
            pixel_bytes = itemsize(self.stage.types.source) * channel.n
            least = minimum(least, _outputs_within(pixel, 2**12 // pixel_bytes))
            busy = self.planes * row.m * pixel.m // (WARP * _BUSY_BLOCKS)
            full = minimum(busy, _outputs_within(pixel, self._chunk_samples(WARP)))
            wanted = maximum(least, full // whole_sectors * whole_sectors)
        wanted = round_up(ceil_div(wanted * self.choices.tile_width, 100), whole_sectors)

        # Vertically adjacent tiles have overlapping windows, and both compute the shared rows. So
        # leave room for a tile 6 windows high, or 3 if its rows would otherwise be under a sector.
        def widest(windows: int) -> Size:
            slots = WARP if routine.transposed else 16
            slots = slots if routine.vertical_first else maximum(slots, windows * row.width)
            slots = minimum(slots, self.planes * maximum(row.n, row.m * row.width))
            padding = self.segment_multiple * (self.segments + routine.transposed)
            return (self.tile_room // slots - padding) // channel.n

        most = maximum(widest(6), minimum(widest(3), whole_sectors))
        return _evened(pixel.m, maximum(minimum(most, wanted), 1), whole_sectors)

    def _lay_out_tile(self, pixels: Size) -> Size:
        """Sets the row stride of a tile that is ``pixels`` wide. Returns how many slots fit."""
        routine, multiple = self.routine, self.segment_multiple
        length = pixels * (1 if routine.planar_output else self.axes.channel.n)
        segment_pitch = round_up(length, multiple)
        pitch = segment_pitch * self.segments
        if routine.transposed:  # An odd number of words puts each of 32 rows in another bank.
            pitch = _odd(pitch // multiple) * multiple
        self.sizes |= {"tile_pixels": pixels, "tile_pitch": pitch, "segment_pitch": segment_pitch}
        # A thread stores four vectors of a segment, which spreads the cost of computing its
        # address. The threads of one segment still store whole cache lines at each step.
        vectors = ceil_div(length, routine.lanes)
        step_bytes = 128 if routine.transposed else 256
        least = max(step_bytes // (routine.lanes * itemsize(routine.store.dtype)), 1)
        threads = minimum(round_up(ceil_div(vectors, 4), least), vectors)
        if routine.transposed:
            # Each takes one if a vertical pass outweighs that cost, or steps would split sectors.
            threads = select(self.ragged, vectors, threads) if routine.vertical_first else vectors
        self.sizes |= divisor("segment_threads", threads)
        slots, least = self.tile_room // pitch, 1 if routine.vertical_first else self.axes.row.width
        self.fits &= slots >= least
        if routine.transposed:
            slots = select(slots // WARP * WARP < least, slots, slots // WARP * WARP)
        return maximum(slots, least)

    def _choose_rows(self, slots: Size, column_tiles: Size) -> Size:
        """Choose the rows and planes of a tile with room for ``slots``. Returns the slots used."""
        routine, row = self.routine, self.axes.row
        sparse: Size = False
        if row.resized and row.taps != "any" and not routine.vertical_first:
            grid = row.resized.axis.lattice
            sparse = grid.step >= row.width * grid.unit

        def slots_for(rows: Size) -> Size:
            if routine.vertical_first:
                return rows
            return select(sparse, rows * row.width, _reach(row, rows))

        def rows_within(slots: Size) -> Size:
            """Returns how many output rows fit in ``slots``: part of a plane, or whole planes."""
            part, plane = slots, slots_for(row.m)
            if not routine.vertical_first:
                part = select(sparse, slots // row.width, _outputs_within(row, slots))
            return maximum(select(plane <= slots, slots // plane * row.m, part), 1)

        # A small resize gets fewer rows in a tile than would fit, so that it has more blocks.
        least = 3 * row.width
        least = round_up(least, WARP) if routine.transposed else maximum(least, 4)
        busy = self.planes * row.m * column_tiles // _BUSY_BLOCKS
        wanted = rows_within(WARP) if routine.vertical_first else maximum(busy, rows_within(least))
        most = rows_within(slots)
        wanted = maximum(minimum(minimum(wanted, most) * self.choices.tile_height // 100, most), 1)
        rows = _evened(row.m, wanted)
        planes, row_tiles = _evened(self.planes, maximum(wanted // row.m, 1)), ceil_div(row.m, rows)
        blocks = ceil_div(self.planes, planes) * row_tiles * column_tiles
        self.fits &= blocks < 2**31
        self.sizes |= {"blocks": blocks, "planes": self.planes, "tile_planes": planes}
        self.sizes |= divisor("tile_rows", rows) | divisor("plane_slots", slots_for(rows))
        self.sizes |= divisor("row_tiles", row_tiles) | divisor("column_tiles", column_tiles)
        self.sizes["sparse"] = select(sparse, 1, 0)
        return planes * slots_for(rows)

    def _chunk_samples(self, slots: Size) -> Size:
        """Returns how many input pixels of each row surely fit in a chunk of ``slots`` rows."""
        routine, lanes = self.routine, self.routine.load_lanes
        length = routine.chunk_bytes // itemsize(routine.chunk_dtype) // slots // lanes * lanes
        # A chunk starts up to a sector before its first window.
        return (length - (routine.left_multiple - 1)) // self.chunk_channels

    def _choose_chunk(self, tile_pixels: Size, tile_slots: Size) -> None:
        routine, pixel, lanes = self.routine, self.axes.pixel, self.routine.load_lanes
        size, channels = itemsize(routine.chunk_dtype), self.chunk_channels
        samples = self._chunk_samples(WARP if routine.transposed else minimum(tile_slots, 4))
        self.fits &= samples >= pixel.width
        # If each warp takes one pixel, make the pixels a multiple of the warps, so that none idles.
        warps = routine.threads // WARP if routine.transposed and routine.group == channels else 1
        pixels = _evened(tile_pixels, _outputs_within(pixel, samples), warps)
        self.sizes |= divisor("chunk_pixels", pixels)
        if routine.transposed:
            return
        pitch = round_up(_reach(pixel, pixels) * channels + (routine.left_multiple - 1), lanes)
        slots = _evened(tile_slots, maximum(routine.chunk_bytes // size // pitch, 1))
        columns = pixels * channels // routine.group
        # Where there are fewer columns than threads, several teams of threads share the rows.
        teams = minimum(maximum(routine.threads // columns, 1), ceil_div(slots, routine.rows))
        self.sizes |= {"chunk_pitch": pitch} | divisor("chunk_slots", slots)
        self.sizes |= divisor("chunk_columns", columns) | divisor("chunk_teams", teams)

    def call(self) -> Call:
        axes, store = self.axes, self.stage.store
        named = {f"plane{k}": dim for k, dim in enumerate(axes.planes)}
        named |= {"row": axes.row, "pixel": axes.pixel, "channel": axes.channel}
        arguments = self.stage.arguments() | self.sizes
        for name, dim in named.items():
            arguments |= dim.arguments(name, store)
        lengths, strides = zip(*((dim.n, dim.strides[0]) for dim in named.values()), strict=True)
        return Call(self.routine, arguments | {"x_extent": extent(lengths, strides)})
