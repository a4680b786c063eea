"""The second phase: the horizontal pass, from a chunk to the tile, both in shared memory.

A *column* is the channels of a pixel that one thread computes together, usually all of them. In a
transposed warp a thread keeps its row and steps through the columns. Otherwise it keeps its column,
and so its weights, and steps through the rows (Note [Banks])::

    transposed    column 0   column 1         otherwise    column 0   column 1
    row 0            t0        t32            row 0           t0         t1
    row 1            t1        t33            row 1           t0         t1

The taps of a column are contiguous, so narrow elements are read a word at a time: four taps of an
RGB pixel are twelve bytes, which take four loads at any alignment.
"""

from __future__ import annotations

from typing import NamedTuple

from tvm import tirx

from ...._tvm.expressions import Expr
from ..cuda_builder import WARP
from ..sums import Sums, with_second_try
from .block import Block, Chunk
from .steps import STEPS, TAPS, by_steps, dot_products


def horizontal_pass(block: Block, chunk: Chunk) -> None:
    """Emits the horizontal pass from ``chunk`` to its part of the tile."""
    w, shape = block.w, block.shape
    columns = w.let("columns", chunk.pixels * w.divide(block.input_channels, shape.group)[0])
    if shape.transposed:
        _transposed(block, chunk, columns)
        return
    most, teams = w.divisor("chunk_columns"), w.divisor("chunk_teams")
    corner = _Corner.of(block, chunk, w.const(0))
    with block.items(teams * most) as item:
        team, column = w.divide(item, most)
        with w.when(column < columns):
            own = _Column(block, corner, column)
            batches, _ = w.divide(chunk.band.slots + (shape.rows - 1), shape.rows)
            with w.strided("batch", team, batches, teams) as batch:
                last = chunk.band.slots - 1
                slots = [tirx.min(batch * shape.rows + k, last) for k in range(shape.rows)]
                own.compute([w.let("slot", slot) for slot in slots])


def _transposed(block: Block, chunk: Chunk, columns: Expr) -> None:
    """Emits the pass in which each thread keeps its row, and each warp takes whole columns."""
    w, shape, taps = block.w, block.shape, block.horizontal.taps
    warp, slot = w.divide(block.thread, WARP)
    warps = shape.threads // WARP
    corner = _Corner.of(block, chunk, slot)
    turns = w.kept("turns", w.divide(columns + (warps - 1) - warp, warps)[0])

    def compute(steps: Expr | None) -> None:
        with w.loop("turn", turns) as turn:
            _Column(block, corner, warp + turn * warps).compute([w.const(0)], steps)

    with w.when(slot < chunk.band.slots):
        if shape.horizontal != "any" or not shape.whole_pixels:
            return compute(None)
        whole, stray = w.divide(taps, TAPS)
        with w.when(stray == 0), w.specialized(whole, STEPS) as steps:
            compute(steps)
        with w.otherwise():  # The axis is too short for a table of whole steps.
            compute(None)


class _Corner(NamedTuple):
    """What a thread's columns of one chunk have in common, counted from one of its rows.

    ``output`` is the first pixel's number, and ``target`` its place in the tile. In the chunk, the
    row starts at the offset ``row`` and holds the input's elements from ``left`` on.
    """

    output: Expr
    target: Expr
    row: Expr
    left: Expr

    @classmethod
    def of(cls, block: Block, chunk: Chunk, slot: Expr) -> _Corner:
        w = block.w
        target = block.tile_place(chunk.band.slot + slot, chunk.pixel, chunk.band.channel)
        row, left = slot * block.chunk_pitch, chunk.left
        if not block.shape.padded:
            row, left = w.const(0), left - row
        output = w.kept("output", block.pixel + chunk.pixel)
        return cls(output, w.kept("target", target), row, w.kept("left", left))


class _Column:
    def __init__(self, block: Block, corner: _Corner, column: Expr) -> None:
        self.block, self.row, w = block, corner.row, block.w
        if block.shape.whole_pixels:
            pixel, channel = column, w.const(0)
        else:
            pixel, channel = w.divide(column, block.input_channels)
        self.output = w.let("output", corner.output + pixel)
        first = block.horizontal.first(w, self.output)
        self.left = w.let("left", first * block.input_channels + channel - corner.left)
        self.target = w.let("target", corner.target + block.tile_place(0, pixel, channel))

    def _place(self, slot: Expr, offset: Expr = 0) -> Expr:
        """Returns where the chunk has the element ``offset`` into the window, in row ``slot``."""
        return self.row + self.block.chunk_place(slot, self.left + offset)

    def _read(self, slot: Expr, offset: Expr, count: int) -> list[Expr]:
        """Loads ``count`` elements of row ``slot``, from ``offset`` elements into the window."""
        block, w = self.block, self.block.w
        if count > 2 and block.chunk_words.per_word > 1:
            at = self._place(slot) + offset
            stored = block.chunk_words.read_unaligned(at, count)
        else:
            places = [self._place(slot, offset + k) for k in range(count)]
            stored = [w.let("sample", block.chunk[place]) for place in places]
        return stored if block.shape.vertical_first else list(map(block.types.number, stored))

    def compute(self, slots: list[Expr], steps: Expr | None = None) -> None:
        """Emits the sums of this column in the chunk's ``slots``, and stores them in the tile.

        ``steps`` is given if the window is so many times `TAPS` wide.
        """
        block, w, shape, group = self.block, self.block.w, self.block.shape, self.block.shape.group

        def samples(tap: Expr) -> list[Expr]:
            return [
                v for slot in slots for v in self._read(slot, tap * block.input_channels, group)
            ]

        def batches(tap: Expr, taps: int) -> list[list[Expr]]:
            rows = [self._read(slot, tap * group, taps * group) for slot in slots]
            return [[v for row in rows for v in row[k * group :][:group]] for k in range(taps)]

        def weigh(sums: Sums) -> list[Expr]:
            window, outputs = block.horizontal, [self.output] * (len(slots) * group)
            if steps is None or sums.careful:
                together = shape.whole_pixels and block.chunk_words.per_word > 1
                sums = sums._replace(unroll=1) if shape.transposed and shape.whole_pixels else sums
                return sums.weigh(window, outputs, samples, batches if together else None)
            if window.arithmetic != "fixed16":
                return by_steps(sums, window, self.output, steps, group, batches)
            at = self._place(slots[0])
            return dot_products(block.chunk_words, at, window, self.output, steps, group)

        for k, value in enumerate(with_second_try(w, block.types, weigh)):
            at = self.target + block.tile_place(slots[k // group], 0, k % group)
            w.store(block.tile, at, value.astype(block.types.work))
