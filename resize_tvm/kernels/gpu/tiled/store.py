"""The last phase: from the tile to global memory, with the vertical pass if that comes second.

The tile is stored in *segments*, each a stretch of consecutive output elements: a row of the tile,
or for a planar output one channel of a row. A segment is cut at the output's vector boundaries::

    output     |. . . h|v v v v|v v v v|t t . .|
                 head    whole vectors   tail

A first loop stores the whole vectors, and a second the heads and tails, element by element. The
second is skipped if there are none.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tvm import tirx

from ...._tvm.builder import Registers
from ...._tvm.expressions import Expr
from ..memory import Vectors
from ..output import Output
from ..sums import Sums, any_nan
from .block import Block


def store_tile(block: Block) -> None:
    """Emits the stores of the tile, with the vertical pass if that comes second."""
    _Store(block).write()


class _Segment(NamedTuple):
    """A segment's start in the tile and in the output, its output row and its head's length."""

    source: Expr
    position: list[Expr]
    row: Expr
    head: Expr


class _Store:
    def __init__(self, block: Block) -> None:
        self.block, self.w, self.shape = block, block.w, block.shape
        w, self.lanes, self.planar = block.w, self.shape.lanes, self.shape.planar_output
        self.output = Output(w, self.shape.store, block.types.result, self.lanes)
        weighs = block.vertical.weights is not None and not self.shape.vertical_first
        self.tile = Vectors(w, block.tile, self.lanes, for_sums=weighs)
        self.corner = self.output.moved(self.output.origin, pixel=block.pixel)
        self.length = w.let("length", block.pixels * (1 if self.planar else block.channels))
        rows = block.planes * block.rows
        self.segments = w.let("segments", rows * (block.channels if self.planar else 1))

    def write(self) -> None:
        block, w, lanes = self.block, self.w, self.lanes
        axes = ["row", *(f"plane{k}" for k in range(self.shape.plane_axes))]
        axes += ["channel"] if self.planar else []
        aligned = self.output.vectors.is_aligned(self.corner[0], *map(self.output.stride, axes))
        threads = w.divisor("segment_threads")
        with block.items(self.segments * threads) as item:
            index, first = w.divide(item, threads)
            segment = self._segment(index)
            vectors, _ = w.divide(tirx.max(self.length - segment.head, 0), lanes)
            with w.strided("vector", first, vectors, threads) as vector:
                at = w.let("at", segment.head + vector * lanes)
                totals = self._vector(segment, at, aligned)
                values = [self._finished(segment, at + k, v) for k, v in enumerate(totals)]
                self.output.vectors.write(segment.position[0] + at, values)
        ragged = tirx.any(tirx.Not(aligned), self.length & (lanes - 1) != 0)
        with w.when(ragged), block.items(self.segments * (2 * lanes)) as item:
            # Rotate the order, so that one warp stores a segment's tail and the next one's head.
            item = tirx.Select(item < lanes, item + self.segments * (2 * lanes), item) - lanes
            index, k = w.divide(item, 2 * lanes)
            segment = self._segment(index)
            tail = segment.head + (tirx.max(self.length - segment.head, 0) & -lanes)
            at = w.let("at", tirx.Select(k < lanes, k, tail + k - lanes))
            with w.when(tirx.all(at < self.length, tirx.any(k >= lanes, k < segment.head))):
                sums = Sums(w, block.types, block.types.may_need_second_try, unroll=1)
                (total,) = self._sums(
                    sums, segment, at, 1, lambda i: [w.let("sample", block.tile[i])]
                )
                w.store(self.output.y, segment.position[0] + at, self._finished(segment, at, total))

    def _segment(self, index: Expr) -> _Segment:
        block, w = self.block, self.w
        row, channel = w.divide(index, block.channels if self.planar else 1)
        plane, row = w.divide(row, block.tile_rows)
        source = (plane * block.plane_slots + block.first_slot(row)) * block.tile_pitch
        row = w.let("row", block.row + row)
        steps = {"row": row, **block.plane_indices(plane)}
        if self.planar:
            source, steps = source + channel * w.size("segment_pitch"), steps | {"channel": channel}
        position = self.output.moved(self.corner, **steps)
        head = self.output.vectors.to_boundary(position[0])
        return _Segment(w.let("source", source), position, row, head)

    def _vector(self, segment: _Segment, at: Expr, aligned: Expr) -> list[Expr]:
        """Returns the results for the vector that starts ``at`` elements into ``segment``."""
        w, types, lanes = self.w, self.block.types, self.lanes
        quick = Sums(w, types, unroll=2)
        results = Registers(w, "results", [tirx.const(0, types.work)] * lanes)

        def compute(sums: Sums, read: Callable[..., list[Expr]]) -> None:
            results.set(self._sums(sums, segment, at, lanes, partial(read, count=lanes)))

        # A transposed tile's rows are an odd number of words long, so at best they start on a word.
        anywhere, transposed = self.tile.read_unaligned, self.shape.transposed
        if transposed and self.tile.per_word == 1:
            compute(quick, anywhere)
        else:
            with w.when(aligned):
                compute(quick, partial(anywhere, on_word=True) if transposed else self.tile.read)
            with w.otherwise():
                compute(quick, anywhere)
        if types.may_need_second_try and not self.shape.vertical_first:
            with w.when(any_nan(w, results.get())):
                compute(Sums(w, types, careful=True), anywhere)
        return results.get()

    def _sums(
        self,
        sums: Sums,
        segment: _Segment,
        at: Expr,
        count: int,
        read: Callable[[Expr], list[Expr]],
    ) -> list[Expr]:
        """Returns the results for ``count`` elements. ``read(offset)`` loads from the tile."""
        block = self.block
        if self.shape.vertical_first:
            return read(segment.source + at)
        return sums.weigh(
            block.vertical,
            [segment.row] * count,
            lambda tap: read(segment.source + at + tap * block.tile_pitch),
        )

    def _finished(self, segment: _Segment, at: Expr, total: Expr) -> Expr:
        block, position = self.block, segment.position
        if self.shape.store.operands:
            pixel, channel = self.w.divide(at, 1 if self.planar else block.channels)
            position = self.output.moved(position, pixel=pixel, channel=channel)
        return self.output.finished(block.types.finish(total), position)
