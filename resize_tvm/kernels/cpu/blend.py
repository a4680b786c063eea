"""A pass whose samples are contiguous spans of memory: whole rows, or a pixel's channels.

All the elements of a span have the same weight, so each tap costs one vector load and one
multiply-add. This is always the vertical pass, and is the horizontal pass for pixels of many
channels. For an output row a quarter of the way from input row 4 to row 5::

    row 4     [ 8  0  4 ... ] * 0.75
    row 5     [ 0  8  4 ... ] * 0.25
    output    [ 6  2  4 ... ]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import tirx

from topi_ref.sizes import Size, ceil_div, is_known, round_up

from ..._tvm.builder import let, loop
from ..._tvm.expressions import Expr, int64, itemsize
from ...plan.plan import Pass
from ...plan.program import Arguments, Call
from ..tables import axis_tables
from .lerp import LERPS
from .sums import Sums
from .vectors import Memory, Rows, VectorLoop, accumulate, concat, size, when

_UNROLLED = (2, 4)
"""The tap counts that get unrolled code. Any other count takes a loop over the taps."""
_NARROWEST = 16
"""The bytes in the narrowest vector."""
_WIDEST = 64
"""The bytes in a vector of one tap. If that takes several registers, it unrolls the loop."""

Offsets = Callable[[Expr], Expr]


class Blend(NamedTuple):
    """The variant of such a pass.

    ``widths`` are the tap counts that the kernel has code for, where 0 stands for the loop over any
    count. That loop sums ``unroll`` vectors at a time, to hide the latency of the multiply-adds.
    """

    vector_loop: VectorLoop
    widths: tuple[int, ...]
    unroll: int


def vector_loop_for(sums: Sums, length: Size, dtype: str = "") -> VectorLoop:
    """Returns the loop with the widest vectors that a span of ``length`` elements fills."""
    vector, nbytes = sums.ops.VECTOR, length * itemsize(dtype or sums.work)
    if sums.weights and sums.taps == 1:
        vector = _WIDEST
    if not is_known(length):
        return VectorLoop(vector, None)
    while vector > max(nbytes, _NARROWEST):
        vector //= 2
    return VectorLoop(vector, nbytes < vector)


def blend_cost(sums: Sums, steps: Size, channels: int) -> Size:
    """Estimates the cycles for 1,000 output elements, when this is the horizontal pass."""
    vector, short = vector_loop_for(sums, channels)
    vectors = ceil_div(channels * itemsize(sums.work), vector) * (1 + bool(short))
    return (
        1000
        * ((steps + 1) * vectors * sums.accumulators * sums.parts + steps * sums.taps)
        // channels
    )


def plan_blend(sums: Sums, each: Pass, length: Size) -> tuple[Blend, Arguments, list[Call]]:
    """Returns the variant, arguments and setup calls for samples of ``length`` elements each."""
    width = round_up(each.width, sums.taps)
    tables, call = axis_tables(each, width, sums.weights)
    widths: tuple[int, ...] = (*_UNROLLED, 0)
    # The width of an antialiased window changes with the size. In 16-bit fixed point keep code for
    # every width, so that many sizes share one kernel.
    if is_known(width) and not (each.rule.antialias and sums.taps == 2):
        widths = (width if width in (1, *_UNROLLED) else 0,)
    elif (is_known(each.span) and not each.rule.antialias) or each.is_adaptive_pool:
        widths = (0,)
    vector_loop = vector_loop_for(sums, length)
    few = widths[-1] or (
        is_known(length) and length * itemsize(sums.work) <= 2 * vector_loop.vector
    )
    registers = sums.accumulators * sums.parts * ceil_div(vector_loop.vector, sums.ops.VECTOR)
    variant = Blend(vector_loop, widths, 1 if few else min(4, 8 // registers))
    return (
        variant,
        {**tables, "n": each.n, "m": each.count, "length": length, "width": width},
        [call],
    )


class BlendCode:
    """Emits a `Blend`. The names of its arguments start with ``name``."""

    def __init__(self, variant: Blend, name: str, sums: Sums) -> None:
        self.variant, self.sums = variant, sums
        self.start = Memory.argument(f"{name}_start", "int32")
        self.n, self.m, self.length = (size(f"{name}_{each}") for each in ("n", "m", "length"))
        self.width = size(f"{name}_width") if 0 in variant.widths else variant.widths[0]
        self.tables, self.shift = sums.shared_tables(name, self.m * self.width), sums.shift(name)

    def window(self, i: Expr, origin: Expr, stride: Expr) -> Offsets:
        """Returns a function that maps k to the offset of tap k in the window of output ``i``.

        Sample 0 lies at ``origin``, and samples are ``stride`` elements apart.
        """
        start = self.start.position(i)
        # A window may be wider than a short axis. Clamp the extra taps, whose weights are zero.
        return lambda k: origin + tirx.min(start + k, self.n - 1) * stride

    def by_width(self, emit: Callable[[Expr], None], tried: int = 0) -> None:
        """Calls ``emit(width)`` for each of `Blend.widths`, with run-time branches among them."""
        width, *others = self.variant.widths[tried:]
        if not others:
            emit(width or self.width)
            return
        applies = self.width == width
        if self.variant.vector_loop.short is None:  # Short spans get only the code for any width.
            lanes = self.variant.vector_loop.vector // itemsize(self.sums.work)
            applies = tirx.all(applies, self.length >= lanes)
        when(applies, lambda: emit(width), lambda: self.by_width(emit, tried + 1))

    def weights(self, i: Expr, k: Expr, width: Expr, lanes: int) -> list[Expr]:
        """Returns each digit of the weights of step ``k`` of output ``i``, broadcast."""
        at = i * width + k * self.sums.taps
        return [let(self.sums.shared_weight(table, at, lanes)) for table in self.tables]

    def output(
        self, i: Expr, width: Expr, source: Memory, tap: Offsets, result: Memory, offset: Expr
    ) -> None:
        """Emits output ``i``, to ``result`` at ``offset``. Tap k is at ``tap(k)`` in ``source``."""
        sums, (vector, short) = self.sums, self.variant.vector_loop
        one_of_several = isinstance(width, int) and len(self.variant.widths) > 1
        vector_loop = VectorLoop(vector, bool(short) if one_of_several else short)
        lanes, sum_lanes = vector // itemsize(sums.work), vector // sums.lane
        steps, offset = width // sums.taps, let(offset)

        def operands(k: Expr) -> tuple[list[Expr], list[Expr]]:
            spans = [let(tap(k * sums.taps + j)) for j in range(sums.taps)]
            return spans, self.weights(i, k, width, sum_lanes)

        hoisted = [operands(k) for k in range(steps)] if isinstance(steps, int) else []

        def vectors(offsets: list[Expr], count: Expr) -> None:
            def step(totals: list[Expr], k: Expr) -> list[Expr]:
                spans, weights = hoisted[k] if hoisted else operands(k)
                earlier, updated = iter(totals), []
                for at in offsets:
                    samples = [let(source.load(span + at, lanes, count)) for span in spans]
                    updated += sums.step(earlier, sums.spread(samples), weights)
                return updated

            zeros = sums.zeros(sum_lanes, self.shift) * (sums.accumulators * len(offsets))
            totals = iter(sums.complete(accumulate(zeros, steps, step)))
            for at in offsets:
                value = sums.finish([next(totals) for _ in range(sums.accumulators)], self.shift)
                result.store(offset + at, result.rounded(value, sums.finite), count)

        def in_general() -> None:
            vector_loop.emit(self.length, lanes, vectors, 1 if hoisted else self.variant.unroll)

        def lerped(offsets: list[Expr], count: Expr) -> None:
            a, b = (source.load(span + offsets[0], lanes, count) for span in pair)
            result.store(offset + offsets[0], lerp(a, b), count)

        pair = [span for spans, _ in hoisted for span in spans]
        if len(pair) == 2 and sums.weights in LERPS:
            u, v = (let(self.tables[0].load(2 * i + k).astype("int32")) for k in (0, 1))
            applies, lerp = LERPS[sums.weights](sums, u, v, self.shift)
            when(applies, lambda: vector_loop.emit(self.length, lanes, lerped), in_general)
        else:
            in_general()

    def horizontal(self, source: Rows | FusedRows, result: Rows) -> None:
        """Emits the horizontal pass of one row, with vectors along each pixel's channels."""
        (row,), memory, lanes = (
            result.starts,
            result.memory,
            self.variant.vector_loop.vector // self.sums.lane,
        )
        if isinstance(source, FusedRows):
            vertical = [*zip(source.taps[0], source.weights([0], lanes), strict=True)]

        def emit(width: Expr) -> None:
            with loop(0, self.m) as i:
                offset = let(row + i * self.length)
                if isinstance(source, Rows):
                    tap = self.window(i, source.starts[0], self.length)
                    self.output(i, width, source.memory, tap, memory, offset)
                else:
                    tap = self.window(i, int64(0), self.length)
                    horizontal = [(tap(k), *self.weights(i, k, width, lanes)) for k in range(width)]
                    taps = [(let(a + b), let(u * v)) for a, u in vertical for b, v in horizontal]
                    self._fused_pixel(source.memory, taps, memory, offset)

        self.by_width(emit)

    def _fused_pixel(
        self, source: Memory, taps: list[tuple[Expr, Expr]], result: Memory, offset: Expr
    ) -> None:
        """Emits one pixel as a single sum over the (offset, weight) ``taps`` of both axes.

        This rounds differently from two passes, which is allowed only for float results.
        """
        lanes = self.variant.vector_loop.vector // self.sums.lane

        def vectors(offsets: list[Expr], count: Expr) -> None:
            samples = [source.load(span + offsets[0], lanes, count) for span, _ in taps]
            value = self.sums.weighted(samples, [weight for _, weight in taps])
            result.store(offset + offsets[0], result.rounded(value, finite=False), count)

        self.variant.vector_loop.emit(self.length, lanes, vectors)


class FusedRows(NamedTuple):
    """Results of the vertical pass that are never stored: the horizontal pass computes them.

    Row r of the group is output ``outputs[r]`` of the vertical pass. The input rows of its window
    start at the offsets ``taps[r]`` in ``memory``.
    """

    memory: Memory
    vertical: BlendCode
    outputs: Sequence[Expr]
    taps: Sequence[Sequence[Expr]]

    def weights(self, rows: Sequence[int], lanes: int) -> list[Expr]:
        """Returns a vector for each vertical tap, with ``lanes`` lanes for each of ``rows``."""
        width = self.vertical.width
        each = [
            [self.vertical.weights(self.outputs[r], k, width, lanes)[0] for r in rows]
            for k in range(width)
        ]
        return [let(concat(parts)) for parts in each]
