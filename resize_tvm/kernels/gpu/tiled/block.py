"""Which part of the data a block of the tiled kernel works on, and where it keeps it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tvm import tirx

from ...._tvm.expressions import Expr, itemsize
from ..cuda_builder import WARP, CudaBuilder
from ..memory import SECTOR, WIDEST, Vectors, stored_type
from ..output import Store
from ..sums import Taps, Types, Window

BANK_BYTES = 128
"""The bytes in one word of every bank of shared memory."""


@dataclass(frozen=True)
class Shape:
    """The compile-time parameters of the tiled kernel. Lengths and strides are run-time ones."""

    types: Types
    store: Store
    vertical: Taps
    horizontal: Taps
    vertical_first: bool
    transposed: bool
    """Whether the threads of a warp take 32 rows in the horizontal pass. See Note [Banks]."""
    plane_axes: int
    """The number of outer axes, which together index the planes."""
    channels: int | None
    """The channels of a pixel, or None if that number is given at run time."""
    planar_input: bool
    """Whether each channel of the input has rows of its own. If not, they are interleaved."""
    planar_output: bool
    threads: int
    load_lanes: int
    """The elements in a load from the input."""
    lanes: int
    """The elements in a store to the output."""
    rows: int
    """The rows that a thread takes at once in the horizontal pass."""
    chunk_bytes: int
    """The room for a chunk, without its padding."""
    tile_bytes: int
    registers: int

    @property
    def chunk_dtype(self) -> str:
        return self.types.work if self.vertical_first else stored_type(self.types.source)

    @property
    def transposed_length(self) -> int:
        """The elements in each of the 32 rows of a transposed chunk."""
        return self.chunk_bytes // itemsize(self.chunk_dtype) // WARP

    @property
    def vector_words(self) -> int:
        """The 32-bit words that one loaded vector fills in the chunk."""
        return self.load_lanes * itemsize(self.chunk_dtype) // 4

    @property
    def bank_words(self) -> int:
        """How many words, or 64-bit elements, it takes to cover every bank once."""
        return BANK_BYTES // max(itemsize(self.chunk_dtype), 4)

    @property
    def padded(self) -> bool:
        """Whether the chunk's rows have a gap after every `bank_words`. See Note [Banks]."""
        return self.vector_words > 4

    @property
    def left_multiple(self) -> int:
        """The alignment of a chunk's left edge, in elements: a sector, unless that wastes room."""
        sector = SECTOR // itemsize(self.types.source)
        return min(sector, 16) if self.vertical_first else sector

    @property
    def whole_pixels(self) -> bool:
        """Whether a `group` is all that a chunk holds of a pixel, so that its taps are adjacent."""
        return self.planar_input or self.group == self.channels

    @property
    def group(self) -> int:
        """The channels of a pixel that one thread computes together in the horizontal pass."""
        if self.planar_input or not self.channels:
            return 1
        words = self.channels * itemsize(self.types.work) // 4
        # If a pixel is an even number of words, threads that write neighbouring pixels would have
        # bank conflicts.
        collides = not (self.transposed or self.planar_output) and words > 1 and words % 2 == 0
        return 1 if collides else self.channels


class Band(NamedTuple):
    """The tile's rows ``slot`` to ``slot + slots``. A planar input has one for each ``channel``."""

    channel: Expr
    slot: Expr
    slots: Expr


class Chunk(NamedTuple):
    """The part of a ``band`` that one round of the first two phases fills.

    That part is the pixels ``pixel`` to ``pixel + pixels`` of each row. To compute it, the chunk
    holds the elements ``left`` to ``right`` of each input row.
    """

    band: Band
    pixel: Expr
    pixels: Expr
    left: Expr
    right: Expr


class Block:
    """One block's tile: ``planes`` x ``rows`` x ``pixels`` outputs from ``plane, row, pixel`` on.

    A row of the tile in shared memory is called a *slot*, and each plane has ``plane_slots`` of
    them. What a slot holds depends on the order of the passes. For a tile of two output rows::

        vertical pass    its windows           slots 0, 1, ... hold
        first            any                   output rows 0 and 1
        second           rows 4, 5 and 5, 6    input rows 4, 5, 6      (from ``top`` on)
        second           rows 4, 5 and 8, 9    input rows 4, 5, 8, 9   (``sparse``)
    """

    def __init__(self, w: CudaBuilder, shape: Shape, index: Expr, thread: Expr) -> None:
        self.w, self.shape, self.types, self.thread = w, shape, shape.types, thread
        first, second = shape.types.first_pass, shape.types
        types = (first, second) if shape.vertical_first else (second, first)
        self.vertical = Window.declare(w, "row", shape.vertical, types[0])
        self.horizontal = Window.declare(w, "pixel", shape.horizontal, types[1])
        self.channels = w.const(shape.channels) if shape.channels else w.divisor("channel_m")
        self.input_channels = w.const(1) if shape.planar_input else self.channels
        self._allocate()

        rest, column = w.divide(index, w.divisor("column_tiles"))
        layer, band = w.divide(rest, w.divisor("row_tiles"))
        self.plane, self.planes = self._part(layer, w.size("tile_planes"), w.size("planes"))
        self.tile_rows = w.divisor("tile_rows")
        self.row, self.rows = self._part(band, self.tile_rows, self.vertical.m)
        self.pixel, self.pixels = self._part(column, w.size("tile_pixels"), self.horizontal.m)

        self.plane_slots, self.used_slots = w.divisor("plane_slots"), self.rows
        if not shape.vertical_first:
            self.sparse, taps = w.size("sparse") != 0, self.vertical.taps
            self.top = self.vertical.first(w, self.row)
            self.used_slots = w.let("used_slots", self.first_slot(self.rows - 1) + taps)

    def _allocate(self) -> None:
        w, shape = self.w, self.shape
        dtype, work = shape.chunk_dtype, shape.types.work
        length, word = shape.chunk_bytes // itemsize(dtype), max(4 // itemsize(dtype), 1)
        if shape.transposed:  # Each row is an odd number of words. See Note [Banks].
            pitch = shape.transposed_length
            pitch += pitch // shape.bank_words if shape.padded else word
            self.chunk_slots, self.chunk_pitch, length = w.const(WARP), w.const(pitch), WARP * pitch
        else:
            self.chunk_slots, self.chunk_pitch = w.divisor("chunk_slots"), w.size("chunk_pitch")
        # An unaligned read may go a word past the end.
        self.chunk = w.allocate("chunk", length + WIDEST // itemsize(dtype), dtype, "shared")
        self.chunk_words = Vectors(w, self.chunk, word, for_sums=bool(shape.types.weights))
        self.tile = w.allocate("tile", shape.tile_bytes // itemsize(work), work, "shared")
        self.tile_pitch = w.size("tile_pitch")

    def _part(self, index: Expr, size: Expr, total: Expr) -> tuple[Expr, Expr]:
        """Cuts ``total`` into parts of ``size``, and returns one part's start and length."""
        start = self.w.kept("start", index * size)
        return start, self.w.kept("count", tirx.min(size, total - start))

    @contextmanager
    def bands(self) -> Iterator[Band]:
        """Opens the loops over the tile's bands, and yields the current one."""
        w = self.w
        all_slots = w.let("all_slots", (self.planes - 1) * self.plane_slots + self.used_slots)
        with (
            w.loop("channel", self.channels if self.shape.planar_input else 1) as channel,
            w.strided("slot", w.const(0), all_slots, self.chunk_slots) as slot,
        ):
            yield Band(channel, slot, w.kept("slots", tirx.min(self.chunk_slots, all_slots - slot)))

    @contextmanager
    def chunks(self, band: Band) -> Iterator[Chunk]:
        """Opens the loop over the chunks of ``band``, and yields the current one."""
        w, window, chunk_pixels = self.w, self.horizontal, self.w.divisor("chunk_pixels")
        with w.strided("pixel", w.const(0), self.pixels, chunk_pixels) as pixel:
            pixels = w.let("pixels", tirx.min(chunk_pixels, self.pixels - pixel))
            first = window.first(w, self.pixel + pixel) * self.input_channels
            end = window.first(w, self.pixel + pixel + pixels - 1) + window.taps
            left = w.let("left", first & -self.shape.left_multiple)
            right = w.let("right", end * self.input_channels)
            yield Chunk(band, pixel, pixels, left, right)

    def items(self, count: Expr) -> AbstractContextManager[Expr]:
        """Opens a loop in which the block's threads share ``count`` items of work."""
        return self.w.strided("item", self.thread, count, self.shape.threads)

    def chunk_place(self, slot: Expr, column: Expr) -> Expr:
        """Returns the offset in the chunk of element ``column`` of row ``slot``."""
        if self.shape.padded:
            column = self.w.let("column", column)
            column += self.w.divide(column, self.shape.bank_words)[0]
        return slot * self.chunk_pitch + column

    def tile_place(self, slot: Expr, pixel: Expr, channel: Expr) -> Expr:
        """Returns the offset of an element in the tile."""
        if self.shape.planar_output:
            return slot * self.tile_pitch + channel * self.w.size("segment_pitch") + pixel
        return slot * self.tile_pitch + pixel * self.channels + channel

    def plane_indices(self, plane: Expr) -> dict[str, Expr]:
        """Returns the indices of the tile's ``plane`` along the outer axes, by axis name."""
        inner = [self.w.divisor(f"plane{k}_m") for k in range(1, self.shape.plane_axes)]
        indices = self.w.unravel(self.plane + plane, inner)
        return {f"plane{k}": index for k, index in enumerate(indices)}

    def first_slot(self, row: Expr) -> Expr:
        """Returns the first slot, within its plane, that the tile's output ``row`` reads."""
        if self.shape.vertical_first:
            return row
        w, window = self.w, self.vertical
        following = window.first(w, self.row + row) - self.top
        return w.let("slot", tirx.Select(self.sparse, row * window.taps, following))

    def source_row(self, slot: Expr) -> tuple[Expr, Expr]:
        """Returns the offset of the first input row that ``slot`` reads, and its output row."""
        w, window = self.w, self.vertical
        plane, slot = w.divide(slot, self.plane_slots)
        slot = w.let("slot", tirx.min(slot, self.used_slots - 1))
        output = w.let("output", self.row + slot)
        if self.shape.vertical_first:
            row = window.first(w, output)
        elif isinstance(window.taps, int):
            skipped = w.let(
                "skipped", tirx.Select(self.sparse, w.divide(slot, window.taps)[0], w.const(0))
            )
            row = window.first(w, self.row + skipped) + slot - skipped * window.taps
        else:  # Long windows are never sparse.
            row = self.top + slot
        steps = {"row": row, **self.plane_indices(plane)}
        offset = sum((index * w.size(f"x_{axis}") for axis, index in steps.items()), w.const(0))
        return w.let("source", offset), output
