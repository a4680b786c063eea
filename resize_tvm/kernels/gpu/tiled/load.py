"""The first phase: from global memory to a chunk, with the vertical pass if that comes first.

Eight threads share a row, so a block of 256 takes 32 rows at once. Each thread loads every eighth
vector, up to six of them, whose loads are all in flight together::

    vector    0  1  2  3  4  5  6  7  8  9 10 ...
    row 0    t0 t1 t2 t3 t4 t5 t6 t7 t0 t1 t2 ...
    row 1    t8 t9 ...

So a thread finds its row, and loads its vertical weights, only once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tvm import tirx

from ...._tvm.builder import Registers
from ...._tvm.expressions import Expr, itemsize
from ..cuda_builder import WARP
from ..memory import WIDEST, Vectors, stored_type
from ..sums import Sums, any_nan
from .block import Band, Block, Chunk

_ROW_THREADS = 8
_REGISTERS = 20
"""A thread takes as many vectors as fill these registers with their words, or with their sums."""


class Loader:
    """Emits the loads of each chunk of a ``band``, with the vertical pass if that comes first.

    ``threads`` share a row, and each loads up to ``vectors`` of it in a round.
    """

    def __init__(self, block: Block, band: Band) -> None:
        self.block, self.band = block, band
        w, shape = block.w, block.shape
        self.threads = shape.threads // WARP if shape.transposed else _ROW_THREADS
        sums = shape.load_lanes * itemsize(shape.types.total) // 4 if shape.vertical_first else 0
        self.vectors = max(_REGISTERS // max(sums, 4), 1)
        if shape.transposed and not sums:  # One round then takes a whole row.
            self.vectors = -(-shape.chunk_bytes // (WARP * _ROW_THREADS * WIDEST))
        self.array = w.array("x", stored_type(block.types.source))
        self.x = Vectors(w, self.array, shape.load_lanes, callers=True, for_sums=bool(sums))
        axes = ["row", *(f"plane{k}" for k in range(shape.plane_axes))]
        axes += ["channel"] if shape.planar_input else []
        aligned = self.x.is_aligned(*(w.size(f"x_{axis}") for axis in axes))
        self.aligned = w.kept("aligned", aligned.astype(w.index)) != 0
        # A transposed band has a row for every thread, which is the same in each chunk.
        self._own = self._share(*w.divide(block.thread, self.threads)) if shape.transposed else None

    def _share(self, slot: Expr, lane: Expr) -> _Share:
        block, band, w, x = self.block, self.band, self.block.w, self.x
        step = block.shape.vector_words // 4
        if step > 1 and self.threads == _ROW_THREADS:  # See Note [Banks].
            warp, k = w.divide(slot, WARP // _ROW_THREADS)
            group, first = w.divide(warp, step)
            slot = w.let("slot", (group * (WARP // _ROW_THREADS) + k) * step + first)
        start, output = block.source_row(band.slot + tirx.min(slot, band.slots - 1))
        start = w.kept("start", start + band.channel * w.size("x_channel"))
        # Whole vectors may be read only between the first and the last boundary in the input.
        high = x.boundary_before(w.size("x_extent")) - (x.lanes - 1)
        high -= (block.vertical.taps - 1) * w.size("x_row") if block.shape.vertical_first else 0
        limits = w.kept("low", x.to_boundary(0) - start), w.kept("high", high - start)
        return _Share(slot, start, output, w.kept("column", lane * x.lanes), *limits)

    def load(self, chunk: Chunk) -> None:
        """Emits the loads that fill ``chunk``."""
        block, w, shape = self.block, self.block.w, self.block.shape
        reach = self.vectors * self.threads * shape.load_lanes  # elements of a row in a round
        length = chunk.right - chunk.left
        if self._own:
            length = reach if shape.transposed_length <= reach else length
            with (
                w.when(self._own.slot < self.band.slots),
                w.strided("column", w.const(0), length, reach) as column,
            ):
                _Round(self, chunk, self._own, column).write()
            return
        rounds, _ = w.divide(length + (reach - 1), reach)
        with block.items(rounds * block.chunk_slots * self.threads) as item:
            group, lane = w.divide(item, self.threads)
            turn, slot = w.divide(group, block.chunk_slots)
            share = self._share(slot, lane)
            with w.when(share.slot < self.band.slots):
                _Round(self, chunk, share, turn * reach).write()


class _Share(NamedTuple):
    """A thread's part of row ``slot``, whose first vector is ``column`` elements into a round.

    The row's first input row is at the offset ``start``, and its output row is ``output``. A vector
    may be read if it starts from ``low`` to below ``high`` elements into that input row.
    """

    slot: Expr
    start: Expr
    output: Expr
    column: Expr
    low: Expr
    high: Expr


class _Round:
    """One round of a thread's loads. Columns count elements from the chunk's left."""

    def __init__(self, loader: Loader, chunk: Chunk, share: _Share, column: Expr) -> None:
        self.block, self.w, self.shape = loader.block, (w := loader.block.w), loader.block.shape
        self.x, self.source, self.aligned = loader.array, loader.x, loader.aligned
        self.slot, self.output = share.slot, share.output
        self.lanes, self.weighs = self.shape.load_lanes, self.shape.vertical_first
        self.step = loader.threads * self.lanes
        column = w.let("column", column + share.column)
        self.columns = [column + k * self.step for k in range(loader.vectors)]
        self.row_stride = w.size("x_row")
        self.start = w.let("start", share.start + chunk.left)
        self.length = w.let("length", chunk.right - chunk.left)
        self.low = w.let("low", share.low - chunk.left)
        self.high = w.let("high", tirx.min(share.high - chunk.left, self.length))

    def write(self) -> None:
        w = self.w
        spoiled = Registers(w, "spoiled", [tirx.const(0, "int32")])
        with w.when(self.aligned):
            self._by_vectors(True, spoiled)
        with w.otherwise():
            self._by_vectors(False, spoiled)
        redo = spoiled.get()[0] != 0
        at_an_end = tirx.any(self.columns[0] < self.low, self.high < self.length)
        with w.when(tirx.any(redo, at_an_end)), w.loop("k", len(self.columns)) as k:
            column = w.let("column", self.columns[0] + k * self.step)
            missed = tirx.any(redo, column < self.low, column >= self.high)
            with w.when(tirx.all(missed, column < self.length)):
                self._by_elements(column)

    def _by_vectors(self, aligned: bool, spoiled: Registers) -> None:
        # Unaligned vectors take two loads each, so all of them at once would run out of registers.
        most = len(self.columns) if aligned else 3
        for first in range(0, len(self.columns), most):
            self._some_vectors(self.columns[first:][:most], aligned, spoiled)

    def _some_vectors(self, columns: Sequence[Expr], aligned: bool, spoiled: Registers) -> None:
        block, w, lanes, source = self.block, self.w, self.lanes, self.source
        room = w.let("room", self.high - columns[0])
        wanted = [room > k * self.step for k in range(len(columns))]
        wanted[0] = tirx.all(wanted[0], columns[0] >= self.low)
        wanted = list(map(w.condition, wanted))
        read = source.spaced_reader(self.step // lanes, wanted, aligned)

        def load(tap: Expr) -> list[list[Expr]]:
            return read(self.start + columns[0] + tap * self.row_stride)

        def samples(tap: Expr) -> list[Expr]:
            return [block.types.number(v) for words in load(tap) for v in source.unpacked(words)]

        if self.weighs:
            sums = Sums(w, block.types, unroll=1)
            totals = sums.weigh(block.vertical, [self.output] * (len(wanted) * lanes), samples)
            starts = range(0, len(totals), lanes)
            vectors = [block.chunk_words.packed(totals[k:][:lanes]) for k in starts]
            if block.types.may_need_second_try:
                spoiled.set([spoiled.get()[0] | any_nan(w, totals).astype("int32")])
        else:
            vectors = load(0)

        memory = block.chunk_words if self.shape.transposed else Vectors(w, block.chunk, lanes)
        for column, words, needed in zip(columns, vectors, wanted, strict=True):
            with w.when(needed):
                memory.write_words(block.chunk_place(self.slot, column), words)

    def _by_elements(self, column: Expr) -> None:
        """Emits the scalar path, for the input's two ends and NaN sums (Note [Second try])."""
        block, w = self.block, self.w
        with w.loop("lane", tirx.min(self.lanes, self.length - column)) as lane:

            def samples(tap: Expr) -> list[Expr]:
                loaded = w.let("loaded", self.x[self.start + column + lane + tap * self.row_stride])
                return [block.types.number(loaded) if self.weighs else loaded]

            sums = Sums(w, block.types, block.types.may_need_second_try, unroll=1)
            (value,) = (
                sums.weigh(block.vertical, [self.output], samples) if self.weighs else samples(0)
            )
            w.store(block.chunk, block.chunk_place(self.slot, column + lane), value)
