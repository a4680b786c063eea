"""The horizontal pass for large reductions of uint8, with one row in each vector lane.

In a large reduction one load from a row feeds only a few outputs, so `Permute` leaves most lanes
idle. This pass transposes a group of rows instead. A vector then holds two neighbouring pixels of
one channel, for every row of the group. All its lanes share one pair of 16-bit weights, so every
lane is busy at any ratio::

    row 0    r0 g0 b0 r1 g1 b1 ...              row 0    row 1    ...
    row 1    r0 g0 b0 r1 g1 b1 ...      ->    [ r0 r1 |  r0 r1 |  ... ]  * (w0, w1)
    ...                                       [ g0 g1 |  g0 g1 |  ... ]  * (w0, w1)
                                              [ b0 b1 |  b0 b1 |  ... ]  * (w0, w1)

Each input byte is transposed once, into a ring buffer of columns, where it stays until the last
window that contains it has been summed. The results are transposed back into rows. Every shuffle
stays within a 16-byte unit of its register, which is the cheap kind on AVX2.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from tvm import tirx

from topi_ref.sizes import Size, maximum, round_up

from ..._tvm.builder import Variable, current, let, loop
from ..._tvm.expressions import Expr, bits, int64, like, splat
from ...plan.plan import Pass
from ...plan.program import Arguments, Call
from ..tables import axis_tables
from .fixed import in_quads
from .permute import write_block
from .segments import SUBPIXELS
from .sums import Sums
from .vectors import (
    Memory,
    Rows,
    accumulate,
    concat,
    divide_up,
    interleave,
    next_power_of_two,
    size,
    split,
)

MOST_CHANNELS = 4
_UNIT = 16
"""The bytes that are loaded from a row at once, and within which shuffles stay."""
_BLOCK = 4
"""The output pixels in a *block*, which are summed together."""


class Transposed(NamedTuple):
    """The variant of such a pass, for pixels of ``channels`` channels and groups of ``rows`` rows.

    A ``wide`` variant loads whole registers and takes four taps in a step: see `wide_transposed`.
    """

    channels: int
    rows: int
    wide: bool

    @property
    def loaded(self) -> int:
        """The bytes in one load from a row."""
        return 4 * self.rows if self.wide else _UNIT

    @property
    def pixels(self) -> int:
        """The pixels used from one load: for each 16 bytes, as many groups of four as fit."""
        return _UNIT // (4 * self.channels) * 4 * (self.loaded // _UNIT)

    @property
    def batch(self) -> int:
        """The loads from each row in one iteration of the loop, which is unrolled this far."""
        return 1 if self.wide else 4

    def arithmetic(self, sums: Sums) -> Sums:
        """Returns the form of ``sums`` that this variant computes with."""
        return (self.wide and in_quads(sums)) or sums

    @property
    def taps(self) -> int:
        """The pixels in one lane. Windows are padded so that they start at multiples of this."""
        return 4 if self.wide else 2


def transposed_cost(sums: Sums, variant: Transposed, steps: Size, distance: Size) -> Size:
    """Estimates the cycles for 1,000 output elements, on the same scale as `permute_cost`."""
    eight_rows = 75 * distance // SUBPIXELS + 80 * sums.parts * steps + 230
    if variant.wide:
        return eight_rows // 3 + 90
    return eight_rows * (7 * sums.picker.rows_per_register) // variant.rows


def plan_transposed(
    sums: Sums, variant: Transposed, distance: Size, each: Pass
) -> tuple[Arguments, list[Call], Size]:
    """Returns the pass's arguments, its setup calls, and the elements it reads of each row."""
    width = round_up(each.width + (variant.taps - 1), variant.taps)
    tables, call = axis_tables(each, width, sums.weights, align=variant.taps)
    row = maximum(each.n * variant.channels, variant.loaded)
    # A window correction may put a window's start this far before that of an earlier window.
    slack = round_up(each.slack, variant.taps)
    # The pixels that the ring must hold at once: those between a block's first and last window
    # starts, the last window, the alignment of the first, one batch of loads, and two for rounding.
    live = (_BLOCK - 1) * distance // SUBPIXELS + 2 * slack + width
    live += variant.taps + variant.batch * variant.pixels + 2
    sizes = {"m": each.count, "width": width, "live": live, "last_base": row - variant.loaded}
    return {**tables, **sizes, "slack": slack}, [call], row


def second_round(pairs: Sequence[Sequence[Expr]]) -> list[Expr]:
    """Completes `_transpose`, by interleaving 64-bit words.

    ``pairs`` has, for the low and then the high half, the interleaved 32-bit words of (a, b) and of
    (c, d).
    """
    wide = [[let(bits(vector, "int64")) for vector in pair] for pair in pairs]
    return [let(bits(interleave(u, v, half), "uint8")) for u, v in wide for half in (0, 1)]


def _transpose(vectors: Sequence[Expr]) -> list[Expr]:
    """Transposes the 4x4 matrix of 32-bit words in each 16-byte unit of four vectors."""
    a, b, c, d = (let(bits(vector, "int32")) for vector in vectors)
    return second_round([[interleave(a, b, half), interleave(c, d, half)] for half in (0, 1)])


class TransposedCode:
    """Emits a `Transposed`."""

    def __init__(self, variant: Transposed, name: str, sums: Sums) -> None:
        self.variant, self.sums, self.vector = variant, sums, 4 * variant.rows
        self.start = Memory.argument(f"{name}_start", "int32")
        self.m, self.width, self.slack = (size(f"{name}_{k}") for k in ("m", "width", "slack"))
        self.tables, self.shift = sums.shared_tables(name, self.m * self.width), sums.shift(name)
        self.last_base = size(f"{name}_last_base")
        self.blocks = let(divide_up(self.m, _BLOCK))
        # A ring entry has one vector for each channel. Sizes are powers of two, so a mask wraps
        # offsets.
        self.entry = self.vector << (variant.channels - 1).bit_length()
        length = next_power_of_two(size(f"{name}_live")) * (self.entry // variant.taps)
        self.ring, self.mask = Memory.scratch(length, "uint8"), let(length - 1)
        self.results = Memory.scratch((self.blocks * variant.channels + 3) * self.vector, "uint8")

    def horizontal(self, source: Rows, result: Rows) -> None:
        """Emits the pass for a group of rows: fill the ring, sum each block, transpose back."""
        variant, prefetch = self.variant, source.prefetcher(self.last_base)
        order, advance = let(self._order()), variant.pixels * variant.channels
        leftmost = tirx.max(self.start.position(0) - self.slack, 0)
        loaded = Variable(leftmost & int64(-variant.batch * variant.pixels))

        def load(count: int, base: Expr, index: Expr) -> None:
            place = self._place(let(loaded.value))
            for k in range(count):
                entries = k * variant.pixels // variant.taps
                self._load(source, base + k * advance, index, place + entries * self.entry)
            loaded.assign(loaded.value + count * variant.pixels)

        with loop(0, self.blocks) as block:
            outputs = [let(tirx.min(block * _BLOCK + u, self.m - 1)) for u in range(_BLOCK)]
            starts = [self.start.position(i) for i in outputs]
            with current().repeat_while(loaded.value < starts[-1] + self.width + self.slack):
                first = let(loaded.value * variant.channels)
                prefetch(variant.batch * advance * variant.rows)
                if variant.batch > 1:
                    with current().when(first + (variant.batch - 1) * advance <= self.last_base):
                        load(variant.batch, first, order)
                with current().otherwise() if variant.batch > 1 else nullcontext():
                    # Near the end of the row, move the load left and shift the index to match.
                    # Lanes past the end get garbage, with a weight of zero.
                    base = let(tirx.min(first, self.last_base))
                    load(1, base, let(order + splat((first - base).astype("uint8"), self.vector)))
            self._write_block(block, outputs, starts)
        with loop(0, divide_up(self.m * variant.channels, _UNIT)) as i:
            words = [self.results.load((4 * i + k) * self.vector, self.vector) for k in range(4)]
            units = [split(vector, variant.rows // 4) for vector in _transpose(words)]
            rows = [units[r % 4][r // 4] for r in range(variant.rows)]
            write_block(rows, result, let(i * _UNIT))

    def _write_block(self, block: Expr, outputs: list[Expr], starts: list[Expr]) -> None:
        """Sums one block into ``results``, with four consecutive bytes of a row in each lane."""
        channels, totals = self.variant.channels, []
        count, registers = _BLOCK, 24 if self.variant.wide else 12
        while count * channels * self.sums.parts > registers:  # More sums would spill.
            count //= 2
        for u in range(0, _BLOCK, count):
            totals += self._sums(outputs[u : u + count], starts[u : u + count])
        by_row = [lane & -_UNIT | lane % 4 * 4 | lane // 4 % 4 for lane in range(self.vector)]
        for k in range(channels):
            packed = self.sums.finish(totals[4 * k : 4 * k + 4], self.shift)
            self.results.store((block * channels + k) * self.vector, tirx.Shuffle([packed], by_row))

    def _place(self, pixel: Expr, steps: Expr = 0) -> Expr:
        """Returns the offset of ``pixel``'s ring entry, or of the entry ``steps`` after it."""
        return let((pixel * (self.entry // self.variant.taps) + steps * self.entry) & self.mask)

    def _order(self) -> Expr:
        """Returns the shuffle index that puts one channel of four pixels in each 32-bit word."""
        channels, wide = self.variant.channels, self.variant.wide
        words = _UNIT // (4 * channels) * channels
        # With the pixels in the order 0, 2, 1, 3, masking a word gives the 16-bit pair (0, 1), and
        # shifting it gives (2, 3).
        order = [
            unit * 4 * words * wide
            + word % words // channels * 4 * channels
            + word % channels
            + pixel * channels
            for unit in range(self.vector // _UNIT)
            for word in range(4)
            for pixel in (range(4) if wide else (0, 2, 1, 3))
        ]
        return concat([tirx.const(byte, "uint8") for byte in order])

    def _load(self, source: Rows, base: Expr, index: Expr, place: Expr) -> None:
        """Loads every row at ``base``, and stores the transposed pixels at the ring's ``place``."""
        channels, load = self.variant.channels, source.memory.load
        rows = [concat([load(row + base, _UNIT) for row in source.starts[r::4]]) for r in range(4)]
        words = _transpose([self.sums.ops.pick([row], index) for row in rows])
        for k, word in enumerate(words[: self.variant.pixels // 4 * channels]):
            both, (group, channel) = bits(word, "uint16"), divmod(k, channels)
            for half, pair in enumerate((both & like(both, 255), both >> like(both, 8))):
                at = place + (2 * group + half) * self.entry + channel * self.vector
                self.ring.store(at, bits(pair, "uint8"))

    def _entry(self, start: Expr, step: Expr) -> list[Expr]:
        """Loads one step's samples for the window at ``start``: a vector for each channel."""
        place, channels = self._place(start, step), range(self.variant.channels)
        return [self.ring.load(place + c * self.vector, self.vector) for c in channels]

    def _sums(self, outputs: Sequence[Expr], starts: Sequence[Expr]) -> list[Expr]:
        """Returns a vector of sums for each channel of each of ``outputs``."""
        sums, lanes = self.sums, self.variant.rows

        def step(totals: list[Expr], k: Expr) -> list[Expr]:
            earlier, updated = iter(totals), []
            for i, start in zip(outputs, starts, strict=True):
                at = i * self.width + sums.taps * k
                weights = [let(sums.shared_weight(table, at, lanes)) for table in self.tables]
                updated += sums.step(earlier, self._entry(start, k), weights)
            return updated

        zeros = sums.zeros(lanes, self.shift) * (len(outputs) * self.variant.channels)
        return sums.complete(accumulate(zeros, tirx.truncdiv(self.width, sums.taps), step))
