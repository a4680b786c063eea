"""The row kernel: up to two passes over planes of rows, with the intermediate rows in the cache.

The vertical pass combines rows, and the horizontal pass combines the pixels within a row. They run
in one of three orders::

    horizontal first    input rows -> horizontal -> ring buffer    -> vertical   -> output
    vertical first      input rows -> vertical   -> staging buffer -> horizontal -> output
    fused               input rows -> both at once, in registers                 -> output

The *ring buffer* holds the latest results of the horizontal pass, so a task resizes each input row
once, however many windows contain it. With two taps, and groups of one row, the ring has two
slots::

    output row    its window    horizontal pass runs on    the ring then holds
        0          rows 0, 1           rows 0, 1                  0, 1
        1          rows 0, 1           nothing                    0, 1
        2          rows 1, 2           row 2                      2, 1

The *staging buffer* holds the input of the horizontal pass for one group of rows. In either of the
first two orders, input rows are also copied there if their dtype must be converted, or if they are
shorter than the horizontal pass's loads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from tvm import tirx

from ..._tvm.builder import Builder, Variable, current, let, loop
from ..._tvm.expressions import Expr, cast, int64, itemsize, splat
from .blend import Blend, BlendCode, FusedRows
from .depth import DeepCode
from .output import Output, Store, plane_start
from .permute import Permute, PermuteCode
from .sums import Sums
from .transposed import Transposed, TransposedCode
from .vectors import Memory, Rows, VectorLoop, divide_up, next_power_of_two, size
from .wide_transposed import WideCode
from .windows import Dot, DotCode, Pixelwise, PixelwiseCode

Horizontal = Permute | Transposed | Pixelwise | Dot | Blend
HORIZONTAL_FIRST, VERTICAL_FIRST, FUSED = "horizontal first", "vertical first", "fused"
_CACHE_LINE = 64
_LINES_AHEAD = 128


class RowKernel(NamedTuple):
    """The routine: one variant of the row kernel, from the dtype ``source`` to ``result``.

    ``rows`` is the size of a *group*, the rows that go through the horizontal pass together.
    ``copy`` is the loop that copies input rows to the staging buffer, or None if they are read in
    place. ``outer`` is the number of dims that index the planes. ``store`` is None unless there is
    an epilogue or a change of layout. ``deep`` adds a third pass, as in `DeepCode`.
    """

    sums: Sums
    source: str
    result: str
    deep: bool
    vertical: Blend | None
    horizontal: Horizontal | None
    order: str
    rows: int
    copy: VectorLoop | None
    outer: int
    store: Store | None
    threaded: bool

    def func(self) -> tirx.PrimFunc:
        with Builder() as code:
            tasks = self.threaded and code.counted("task", size("tasks"), tirx.ForKind.PARALLEL)
            with tasks or nullcontext() as task:
                _RowCode(self).emit(task)
        return code.func()


def _pitch(length: Expr, dtype: str) -> Expr:
    """Returns a scratch buffer's row stride: ``length`` elements, and a spare cache line.

    The number of cache lines is odd, so that successive rows fall in different cache sets.
    """
    per_line = _CACHE_LINE // itemsize(dtype)
    return let((divide_up(length, per_line) + 1 | int64(1)) * per_line)


def _horizontal_code(variant: Horizontal, sums: Sums) -> Any:
    if isinstance(variant, Blend):
        return BlendCode(variant, "horizontal", sums)
    if isinstance(variant, Pixelwise | Dot):
        code: Any = DotCode if isinstance(variant, Dot) else PixelwiseCode
        return code(variant, "horizontal", sums)
    code = PermuteCode if isinstance(variant, Permute) else TransposedCode
    code = WideCode if isinstance(variant, Transposed) and variant.wide else code
    return code(variant, "horizontal", variant.arithmetic(sums))


class _RowCode:
    """Emits the body of a `RowKernel`."""

    def __init__(self, kernel: RowKernel) -> None:
        self.kernel, sums = kernel, kernel.sums
        self.x, self.x_row = Memory.argument("x", kernel.source), size("x_row")
        if kernel.vertical:
            self.vertical: Any = (DeepCode if kernel.deep else BlendCode)(
                kernel.vertical, "vertical", sums
            )
        has_ring = kernel.order == HORIZONTAL_FIRST
        if kernel.horizontal:
            self.horizontal = _horizontal_code(kernel.horizontal, sums.horizontal)
        self.output = Output(kernel.store, kernel.result, 1 if has_ring else kernel.rows)
        # Nearest has no weights: its vertical pass only selects the input rows to read.
        self.vertical_first = kernel.order == VERTICAL_FIRST and kernel.vertical and sums.weights
        if kernel.copy or (self.vertical_first and kernel.horizontal):
            self._allocate_staging()
        if has_ring:
            self.ring_rows = next_power_of_two(int64(self.vertical.width) + (kernel.rows - 1))
            self.ring_pitch = _pitch(size("out_row"), sums.work)
            self.ring = Memory.scratch(self.ring_rows * self.ring_pitch, sums.work, padded=True)

    def _allocate_staging(self) -> None:
        """Allocates the staging buffer and zeroes its padding.

        Only the ``length`` elements from ``left`` on are written later. The horizontal pass also
        loads the elements around them, with a weight of zero, so those must not be garbage.
        """
        work = self.kernel.sums.horizontal.sample
        lanes = self.kernel.sums.ops.VECTOR // itemsize(work)
        self.left, self.staging_pitch = size("left"), _pitch(size("read_row"), work)
        self.staging = Memory.scratch(self.kernel.rows * self.staging_pitch, work, padded=True)
        after = (self.left + size("length")) // lanes, self.staging_pitch // lanes
        for ends in ((0, divide_up(self.left, lanes)), after):
            with loop(0, self.kernel.rows) as r, loop(*ends) as i:
                self.staging.store(
                    r * self.staging_pitch + i * lanes, splat(tirx.const(0, work), lanes)
                )

    def emit(self, task: Expr) -> None:
        """Emits the work of one ``task``, which is None in a kernel without threads."""
        with self._bands(task) as (plane, first, end):
            indices = [plane]
            for k in reversed(range(1, self.kernel.outer)):
                outer = let(tirx.truncdiv(indices[0], size(f"outer{k}")))
                indices[:1] = outer, indices[0] - outer * size(f"outer{k}")
            self.plane = plane_start("x", indices)
            if self.kernel.deep:
                self.plane = self.vertical.enter_plane(plane, self.plane)
            self.output.enter_plane(indices)
            if self.kernel.order == HORIZONTAL_FIRST:
                self._horizontal_first(first, end)
            else:
                with loop(0, divide_up(end - first, self.kernel.rows)) as group:
                    self._group(let(first + group * self.kernel.rows), end)

    @contextmanager
    def _bands(self, task: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Emits a loop over a task's planes, and yields (plane, first output row, end row).

        The output rows of all planes are numbered consecutively and split evenly among the tasks.
        """
        planes, rows, div = size("planes"), size("out_height"), tirx.truncdiv
        if task is None:
            with loop(0, planes) as plane:
                yield plane, int64(0), rows
            return
        low, high = (let(div(planes * rows * t, size("tasks"))) for t in (task, task + 1))
        with loop(div(low, rows), divide_up(high, rows)) as plane:
            before = let(plane * rows)
            yield plane, let(tirx.max(low - before, 0)), let(tirx.min(high - before, rows))

    def _prefetch(self, top: Expr, rows: int) -> None:
        """Prefetches as much input as ``rows`` output rows consume, some way past row ``top``."""
        line, advance = _CACHE_LINE // itemsize(self.x.dtype), size("advance")
        with loop(0, divide_up(advance * rows, line)) as k:
            self.x.prefetch(self.plane + top * advance + (_LINES_AHEAD + k) * line)

    def _input(self, rows: Sequence[Expr]) -> Rows:
        """Returns these input ``rows`` for the horizontal pass, staging them first if need be."""
        starts = [let(self.plane + row * self.x_row) for row in rows]
        if self.kernel.copy is None:
            return Rows(self.x, starts, self.x_row)
        work, places = self.staging.dtype, [let(self.staging_pitch * r) for r in range(len(rows))]
        lanes = self.kernel.copy.vector // itemsize(work)

        def copy(offsets: list[Expr], count: Expr) -> None:
            at = self.left + offsets[0]
            for start, place in zip(starts, places, strict=True):
                self.staging.store(place + at, cast(self.x.load(start + at, lanes, count), work))

        self.kernel.copy.emit(size("length"), lanes, copy)
        return Rows(self.staging, places)

    def _horizontal_first(self, first: Expr, end: Expr) -> None:
        """Emits output rows ``first`` to ``end``, refilling the ring before each as needed."""
        slots, needed = (Memory.argument(name, "int64") for name in ("slot", "needed"))

        def in_ring(slot: Expr) -> Expr:
            return (slot & (self.ring_rows - 1)) * self.ring_pitch

        next_slot = Variable(slots.position(first))
        with loop(first, end) as i:
            self._prefetch(i, 1)
            slot = slots.position(i)
            with current().repeat_while(next_slot.value < slot + self.vertical.width):
                group = [let(next_slot.value + r) for r in range(self.kernel.rows)]
                source = self._input([needed.position(s) for s in group])
                self.horizontal.horizontal(
                    source, Rows(self.ring, [let(in_ring(s)) for s in group])
                )
                next_slot.assign(group[-1] + 1)
            operands = (
                self.ring,
                lambda k: in_ring(slot + k),
                self.output.memory,
                self.output.row(i, i),
            )
            self.vertical.by_width(lambda width: self.vertical.output(i, width, *operands))
            self.output.finish(i, i + 1)

    def _group(self, top: Expr, end: Expr) -> None:
        """Emits one group of output rows from ``top`` on, in the orders that use no ring.

        A group that would pass ``end`` repeats its last row.
        """
        kernel, output = self.kernel, self.output
        rows = [let(tirx.min(top + r, end - 1)) for r in range(kernel.rows)]
        result = Rows(output.memory, [output.row(i, top) for i in rows])
        source: Rows | FusedRows
        self._prefetch(top, kernel.rows)
        if not kernel.horizontal:
            self._blend_rows(top, top + 1, self.plane, output.memory, result.starts[0], 0)
        elif kernel.order == FUSED:
            windows = [self.vertical.window(i, self.plane, self.x_row) for i in rows]
            taps = [[let(tap(k)) for k in range(self.vertical.width)] for tap in windows]
            source = FusedRows(self.x, self.vertical, rows, taps)
        elif self.vertical_first:
            origin = self.plane + self.left
            self._blend_rows(top, rows[-1] + 1, origin, self.staging, self.left, self.staging_pitch)
            source = Rows(self.staging, [let((i - top) * self.staging_pitch) for i in rows])
        else:
            source = self._input(
                [*map(self.vertical.start.position, rows)] if kernel.vertical else rows
            )
        if kernel.horizontal:
            self.horizontal.horizontal(source, result)
        output.finish(top, rows[-1] + 1)

    def _blend_rows(
        self, top: Expr, end: Expr, origin: Expr, result: Memory, start: Expr, pitch: Expr
    ) -> None:
        """Emits the vertical pass for rows ``top`` to ``end``, into ``result`` at ``start``."""

        def emit(width: Expr) -> None:
            with loop(top, end) as i:
                tap, place = self.vertical.window(i, origin, self.x_row), start + (i - top) * pitch
                self.vertical.output(i, width, self.x, tap, result, place)

        self.vertical.by_width(emit)
