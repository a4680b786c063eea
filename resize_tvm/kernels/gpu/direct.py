"""The direct kernel: every output is computed straight from global memory, for any number of axes.

It is the fast kernel where a pixel has enough channels to fill a vector, because neighbouring
threads then load neighbouring vectors whatever the ratio. It is also the fallback for what the
tiled kernel cannot do, such as crops that run backwards or reach outside the input.

The last two axes are the pixels of a row and their channels, and all the other axes together index
the rows. A thread computes one output vector in each of several rows, which share the horizontal
windows and weights. With 3 vectors in a row, and 2 ``rows`` for each thread at a ``spacing`` of 2::

    row 0    t0 t1 t2
    row 1    t3 t4 t5        So the threads of a warp store to consecutive
    row 2    t0 t1 t2        addresses, however short a row is.
    row 3    t3 t4 t5
    row 4    t6 t7 t8

Where the vertical pass enlarges and comes second, neighbouring output rows read the same input
rows. A thread then *slides* down a run of rows, and keeps the horizontal pass's results for one
vertical window in registers. So it loads and resizes each input row once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tvm import tirx

from ..._tvm.builder import Registers
from ..._tvm.expressions import Expr
from .cuda_builder import CudaBuilder
from .memory import Vectors, encoded_constant, stored_type
from .output import Output, Store
from .sums import Sums, Taps, Types, Window, any_nan

_ALWAYS = tirx.const(True, "bool")


@dataclass(frozen=True)
class Direct:
    """The direct kernel's routine. ``taps`` has an entry for each axis but the channels.

    ``order`` lists the resized axes in the order of their passes. The ``masked`` axes have an
    ``inside`` table, and an output whose entry there is 0 takes the value ``fill``. A thread stores
    ``lanes`` elements at once, and loads ``load_lanes`` channels at once. ``channels`` is None if
    their number is given at run time. So is ``rows`` if the thread slides.
    """

    types: Types
    store: Store
    taps: tuple[Taps, ...]
    order: tuple[int, ...]
    masked: tuple[int, ...]
    fill: str
    threads: int
    lanes: int
    load_lanes: int
    channels: int | None
    rows: int | None
    registers: int

    def func(self) -> tirx.PrimFunc:
        return _Kernel(self).write()


class _Place(NamedTuple):
    """Output ``indices`` along some axes, and what they add to the input and output offsets."""

    indices: list[Expr]
    source: Expr
    position: list[Expr]

    def then(self, inner: _Place) -> _Place:
        position = [a + b for a, b in zip(self.position, inner.position, strict=True)]
        return _Place(self.indices + inner.indices, self.source + inner.source, position)


class _Kernel:
    def __init__(self, routine: Direct) -> None:
        self.routine, self.w = routine, (w := CudaBuilder(routine.types.index))
        self.x = w.array("x", stored_type(routine.types.source))
        self.all_rows, self.spacing = w.size("rows"), w.divisor("spacing")
        self.rows = routine.rows or w.size("run")
        self.channels = w.const(routine.channels) if routine.channels else w.divisor("channel_m")
        self.names = [f"axis{k}" for k in range(len(routine.taps))]
        self.strides = [w.size(f"x_{name}") for name in self.names]

    def write(self) -> tirx.PrimFunc:
        routine, w = self.routine, self.w
        with w.launch(w.size("blocks"), routine.threads, routine.registers) as (block, thread):
            first_pass = dict.fromkeys(routine.order[:1], routine.types.first_pass)
            self.windows = [
                Window.declare(w, self.names[k], taps, first_pass.get(k, routine.types))
                for k, taps in enumerate(routine.taps)
            ]
            self.source = Vectors(w, self.x, routine.load_lanes, callers=True)
            self.output = Output(w, routine.store, routine.types.result, routine.lanes)
            group, column = w.divide(block * routine.threads + thread, w.divisor("row_vectors"))
            band, within = w.divide(group, self.spacing)
            first = w.let("row", band * self.spacing * self.rows + within)
            with w.when(first < self.all_rows):
                pending = Registers(w, "pending", [tirx.const(1, "int32")])
                with w.when(self._is_aligned()):
                    by_vectors = self._by_vectors if routine.rows else self._sliding
                    by_vectors(first, column * routine.lanes, pending)
                with w.when(pending.get()[0] != 0):
                    self._by_elements(first, column * routine.lanes)
        return w.func()

    def _is_aligned(self) -> Expr:
        output = self.output
        row_strides = [output.stride(name) for name in self.names[:-1]]
        pixel_stride = output.stride(self.names[-1]) - self.channels  # 0 if the pixels are dense
        stores = output.vectors.is_aligned(output.origin[0], pixel_stride, *row_strides)
        return tirx.all(self.source.is_aligned(*self.strides), stores)

    def _by_vectors(self, first: Expr, column: Expr, pending: Registers) -> None:
        routine, w, lanes = self.routine, self.w, self.routine.load_lanes
        rows = [self._row(first, k) for k in range(self.rows)]
        columns = [self._column(column + k) for k in range(0, routine.lanes, lanes)]
        places = [row.then(each) for row in rows for each in columns]
        sums = self._passes(Sums(w, routine.types), places, lanes, routine.order)
        with w.when(tirx.Not(any_nan(w, sums)) if routine.types.may_need_second_try else _ALWAYS):
            values = [self._stored(v, places[k // lanes], k % lanes) for k, v in enumerate(sums)]
            for k in range(0, len(values), routine.lanes):
                self.output.vectors.write(
                    places[k // lanes].position[0], values[k:][: routine.lanes]
                )
            pending.set([tirx.const(0, "int32")])

    def _sliding(self, first: Expr, column: Expr, pending: Registers) -> None:
        routine, w, lanes = self.routine, self.w, self.routine.lanes
        sums, own = Sums(w, routine.types), self._column(column)
        window, stride, taps = self.windows[-2], self.strides[-2], self.windows[-2].taps
        held = Registers(w, "held", [tirx.const(0, routine.types.work)] * (taps * lanes))
        top = Registers(w, "top", [w.const(0)])  # The offset of the first row that is held.
        pending.set([tirx.const(0, "int32")])
        with w.loop("k", tirx.min(self.rows, self.all_rows - first)) as k:
            place = self._row(first, k).then(own)
            moved = w.let("moved", place.source - top.get()[0])
            new_rows = tirx.Select(tirx.all(k > 0, moved == stride), w.const(1), w.const(taps))
            top.set([place.source])
            with w.when(tirx.any(k == 0, moved != 0)), w.loop("added", new_rows) as new:
                row = place._replace(source=place.source + (taps - new_rows + new) * stride)
                resized = self._passes(sums, [row], lanes, routine.order[:1])
                held.set([*held.get()[lanes:], *(v.astype(routine.types.work) for v in resized)])
            rows = iter(held.get())
            outputs = [place.indices[-2]] * lanes
            totals = sums.weigh(window, outputs, lambda _: list(islice(rows, lanes)))
            values = [self._stored(total, place, lane) for lane, total in enumerate(totals)]
            self.output.vectors.write(place.position[0], values)
            if routine.types.may_need_second_try:
                pending.set([pending.get()[0] | any_nan(w, totals).astype("int32")])

    def _by_elements(self, first: Expr, column: Expr) -> None:
        """Emits the scalar path, for unaligned arrays and for NaN sums (Note [Second try])."""
        routine, w = self.routine, self.w
        with w.loop("item", self.rows * routine.lanes) as item:
            k, lane = w.divide(item, routine.lanes)
            place = self._row(first, k).then(self._column(column + lane))
            sums = Sums(w, routine.types, routine.types.may_need_second_try, unroll=1)
            (total,) = self._passes(sums, [place], 1, routine.order)
            w.store(self.output.y, place.position[0], self._stored(total, place, 0))

    def _row(self, first: Expr, k: Expr) -> _Place:
        """Returns the place of the ``k``-th row that this thread computes."""
        w = self.w
        # Past the end a thread repeats the last row. That needs no branch, so all its loads can be
        # in flight at once.
        row = w.let("row", tirx.min(first + k * self.spacing, self.all_rows - 1))
        inner = [window.m for window in self.windows[1:-1]]
        indices = w.unravel(row, inner) if len(self.windows) > 1 else []
        starts = (self.windows[a].first(w, i) * self.strides[a] for a, i in enumerate(indices))
        steps = dict(zip(self.names, indices, strict=False))
        position = self.output.moved(self.output.origin, **steps)
        return _Place(indices, w.let("source", sum(starts, w.const(0))), position)

    def _column(self, element: Expr) -> _Place:
        w, zero = self.w, [self.w.const(0)] * len(self.output.origin)
        pixel, channel = w.divide(element, self.channels)
        source = self.windows[-1].first(w, pixel) * self.strides[-1] + channel * w.size("x_channel")
        position = self.output.moved(zero, channel=channel, **{self.names[-1]: pixel})
        return _Place([pixel], w.let("source", source), position)

    def _passes(
        self, sums: Sums, places: Sequence[_Place], lanes: int, order: Sequence[int]
    ) -> list[Expr]:
        """Returns the results of the passes ``order``, in ``lanes`` channels of each place."""
        w, types = self.w, self.routine.types

        def read(at: Expr) -> list[Expr]:
            return self.source.read(at, lanes) if lanes > 1 else [w.let("loaded", self.x[at])]

        def through(order: Sequence[int], offset: Expr) -> list[Expr]:
            """Emits the passes ``order``, with ``offset`` added to the index of every load."""
            if not order:
                return [types.number(v) for place in places for v in read(place.source + offset)]
            *earlier, k = order
            outputs = [place.indices[k] for place in places for _ in range(lanes)]
            return sums.weigh(
                self.windows[k],
                outputs,
                lambda tap: through(earlier, offset + tap * self.strides[k]),
            )

        return through(order, w.const(0))

    def _stored(self, total: Expr, place: _Place, lane: int) -> Expr:
        """Rounds ``total`` and applies the fill and the epilogue, at ``place`` + ``lane``."""
        routine, w = self.routine, self.w
        value = w.let("value", routine.types.finish(total))
        if routine.masked:
            masks = {k: w.array(f"{self.names[k]}_inside", "int8") for k in routine.masked}
            flags = [w.let("inside", mask[place.indices[k]]) != 0 for k, mask in masks.items()]
            fill = encoded_constant(w, float(routine.fill), routine.types.result)
            value = tirx.Select(tirx.all(*flags), value, fill)
        position = place.position
        if lane and routine.store.operands:
            position = self.output.moved(position, channel=lane)
        return self.output.finished(value, position)
