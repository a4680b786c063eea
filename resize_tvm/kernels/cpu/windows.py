"""Two horizontal passes in floating point that load each output's window as it lies in the row.

They need no permute and only the axis's own tables, and their cost does not depend on the distance
between outputs. The rows of a group share each load of weights. For two rows, a and b::

    Pixelwise    [ a: r0 g0 b0 . | b: r0 g0 b0 . ] * w0  +  [ a: r1 g1 b1 . | b: ... ] * w1  + ...
    Dot          [ a0 a1 a2 a3 ] * [ w0 w1 w2 w3 ]  +  [ a4 a5 a6 a7 ] * [ w4 w5 w6 w7 ]  + ...

A `Dot` adds up its lanes at the end. That is another order than in Note [Same bytes], so it is only
for float results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import tirx

from topi_ref.sizes import Size, maximum, minimum

from ..._tvm.builder import let, loop
from ..._tvm.expressions import Expr, itemsize, lanes_of, splat
from ...plan.plan import Pass
from ...plan.program import Arguments, Call
from ..tables import axis_tables
from .blend import FusedRows
from .permute import write_block
from .sums import Sums
from .vectors import Memory, Rows, accumulate, concat, size, split

PIXEL = 4
"""The lanes that a `Pixelwise` gives to each pixel."""


class Pixelwise(NamedTuple):
    """The variant for pixels of up to four ``channels``. ``width`` is 0 for any tap count."""

    channels: int
    width: int

    @property
    def taps_per_load(self) -> int:
        """The whole window if it fills a small vector, and otherwise one tap."""
        return self.width if self.width * self.channels in (2, 4, 8) else 1


class Dot(NamedTuple):
    """The variant for long windows of one channel."""

    channels: int = 1
    width: int = 0


def pixelwise_cost(sums: Sums, variant: Pixelwise, taps: Size) -> Size:
    """Estimates the cycles for 1,000 output elements, on the same scale as `permute_cost`."""
    cycles = 800 + (500 + 150 * taps if variant.taps_per_load > 1 else 500 * taps)
    if sums.sample != sums.work:  # Narrow samples are inserted into a vector, and then converted.
        cycles = cycles * 3 // 2
    return cycles * (itemsize(sums.work) // 4) // variant.channels


def plan_windows(
    sums: Sums, variant: Pixelwise | Dot, each: Pass
) -> tuple[Arguments, list[Call], Size]:
    """Returns the pass's arguments, its setup calls, and the elements it reads of each row."""
    if isinstance(variant, Dot):
        width, read = minimum(each.width, each.n), each.n
    else:
        width = variant.width or maximum(each.width, 2)
        read = maximum(each.n, width)
    tables, call = axis_tables(each, width, sums.weights)
    return {**tables, "m": each.count, "width": width}, [call], read * variant.channels


class WindowCode:
    """What both passes share."""

    def __init__(self, variant: Pixelwise | Dot, name: str, sums: Sums) -> None:
        self.variant: Any = variant
        self.sums, self.channels = sums, variant.channels
        self.start = Memory.argument(f"{name}_start", "int32")
        self.table = Memory.argument(f"{name}_weights", sums.stored)
        self.m, self.width = size(f"{name}_m"), variant.width or size(f"{name}_width")

    def _write(self, total: Expr, result: Rows, i: Expr) -> None:
        """Stores output ``i`` of each row, given their sums side by side."""
        value = result.memory.rounded(self.sums.finish([total], None), self.sums.finite)
        values = split(value, len(result.starts))
        write_block(values, result, let(i * self.channels), self.channels == PIXEL - 1)


class PixelwiseCode(WindowCode):
    """Emits a `Pixelwise`."""

    def horizontal(self, source: Rows | FusedRows, result: Rows) -> None:
        sums, channels, rows = self.sums, self.channels, range(len(result.starts))
        # A load takes ``taps`` taps from each row, and each tap fills ``pixel`` lanes.
        taps, pixel = self.variant.taps_per_load, PIXEL if channels == PIXEL - 1 else channels
        loaded, last = taps * pixel, self.width // taps - 1
        if isinstance(source, FusedRows):
            vertical_weights = source.weights(rows, loaded)

        def load(starts: Sequence[Expr], at: Expr) -> Expr:
            return let(concat([source.memory.load(row + at, loaded) for row in starts]))

        def step(totals: list[Expr], k: Expr, back: int = 0) -> list[Expr]:
            at = let(start + k * channels - back)
            if isinstance(source, FusedRows):
                window = [load(starts, at) for starts in zip(*source.taps, strict=True)]
                samples = sums.weighted(window, vertical_weights)
            else:
                samples = load(source.starts, at)
            for tap in range(taps):
                lanes = [min(tap * pixel + c + back, loaded - 1) for c in range(pixel)]
                picked = tirx.Shuffle([samples], [r * loaded + c for r in rows for c in lanes])
                weight = splat(self.table.load(i * self.width + k + tap), len(rows) * pixel)
                totals = sums.step(iter(totals), [picked], [let(weight)])
            return totals

        with loop(0, self.m) as i:
            start = let(self.start.position(i) * channels)
            totals = accumulate(sums.zeros(len(rows) * pixel, None), last, step)
            # The last tap may end the row, so its spare lane is taken from the pixel before it.
            self._write(step(totals, last, pixel - channels)[0], result, i)


class DotCode(WindowCode):
    """Emits a `Dot`."""

    def horizontal(self, source: Rows, result: Rows) -> None:
        sums, lanes = self.sums, self.sums.ops.VECTOR // self.sums.lane
        whole = let(tirx.truncdiv(self.width - 1, lanes))

        def step(totals: list[Expr], k: Expr, count: Expr = None) -> list[Expr]:
            at = let(start + k * lanes)
            samples = [source.memory.load(row + at, lanes, count) for row in source.starts]
            weights = let(self.table.load(i * self.width + k * lanes, lanes, count))
            return sums.step(iter(totals), samples, [weights])

        with loop(0, self.m) as i:
            start = self.start.position(i)
            totals = accumulate(sums.zeros(lanes, None) * len(source.starts), whole, step)
            total = let(concat(step(totals, whole, let(self.width - whole * lanes))))
            while (count := lanes_of(total)) > len(totals):
                even, odd = (tirx.Shuffle([total], list(range(k, count, 2))) for k in (0, 1))
                total = let(even + odd)
            self._write(total, result, i)
