"""The fixed-point arithmetics of torch and Pillow for bytes. See Note [Arithmetic].

One instruction multiplies two taps by 16-bit weights and adds the products::

    lane, as two int16     [ 10,    21   ]
    weights, shift 14      [ 12288, 4096 ]      that is 0.75 and 0.25
    zero                   8192                 1/2, so that the shift rounds
    after one step         8192 + 10 * 12288 + 21 * 4096 = 217088
    finish                 217088 >> 14 = 13

AVX-512 VNNI has another, which takes four taps but only 8-bit weights. A weight that is too wide
for the instruction is split into signed *digits*. Each digit has its own sum of the same samples,
and the sums are joined at the end, which is exact::

    w = 256 * high + low             w = 1000 gives high = 4 and low = -24
    sum(w v) = 256 * sum(high v) + sum(low v)

So torch's 16-bit weights take one multiply for two taps, or two for four. Pillow's 22-bit weights
take two for two, or three for four.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tvm import tirx

from ..._tvm.builder import let
from ..._tvm.expressions import Expr, bits, cast, element, itemsize, lanes_of, like, splat
from .isa import ZERO
from .sums import Sums
from .vectors import Memory, interleave


@dataclass(frozen=True)
class PairSums(Sums):
    """Two taps of bytes in a step, with 16-bit digits."""

    taps = 2
    lane = 4
    digit = "int16"

    def zeros(self, lanes: int, shift: Expr) -> list[Expr]:
        return [splat(tirx.const(0, "int32"), lanes)]

    def shared_weight(self, table: Memory, at: Expr, lanes: int) -> Expr:
        return bits(splat(bits(table.load(at, self.taps), "int32"), lanes), self.digit)

    def lane_index(self, sample: Expr, channels: Expr) -> list[Expr]:
        return [sample, ZERO, sample + channels, ZERO]

    def select_samples(self, registers: Sequence[Expr], index: Expr, wanted: Expr) -> Expr:
        return self.ops.pick_or_zero(registers, index, wanted)

    def multiply_add(self, total: Expr, samples: Expr, weights: Expr) -> Expr:
        return total + self.ops.multiply_pairs(bits(samples, "int16"), weights)


@dataclass(frozen=True)
class FixedSums(PairSums):
    """Weights of ``precision`` bits. Four vectors of sums are packed into one of bytes."""

    precision: int = 16

    accumulators = 4

    @property
    def weights(self) -> str:  # type: ignore[override]
        return f"fixed{self.precision}"

    @property
    def parts(self) -> int:  # type: ignore[override]
        return -(-self.precision // (8 * itemsize(self.digit)))

    def digits(self, weights: Expr) -> list[Expr]:
        rest, digits = let(weights), []
        for _ in range(self.parts):
            digits.append(let(cast(rest, self.digit)))
            rest = (rest - cast(digits[-1], element(rest))) >> like(rest, 8 * itemsize(self.digit))
        return digits

    def zeros(self, lanes: int, shift: Expr) -> list[Expr]:
        half = splat((tirx.const(1, "int32") << shift) >> 1, lanes)
        return [half] + [like(half, 0)] * (self.parts - 1)

    def spread(self, samples: Sequence[Expr]) -> list[Expr]:
        # The unpack instructions work within each 16 bytes, and `pack` restores the order.
        pairs = [let(interleave(samples[0], samples[1], half)) for half in (0, 1)]
        return [interleave(pair, like(pair, 0), half) for pair in pairs for half in (0, 1)]

    def complete(self, totals: list[Expr]) -> list[Expr]:
        joined = totals[:: self.parts]
        for k in range(1, self.parts):
            place = like(totals[0], 8 * itemsize(self.digit) * k)
            pairs = zip(joined, totals[k :: self.parts], strict=True)
            joined = [low + (high << place) for low, high in pairs]
        return list(map(let, joined))

    def finish(self, sums: Sequence[Expr], shift: Expr) -> Expr:
        return self.ops.pack([total >> splat(shift, lanes_of(total)) for total in sums])


@dataclass(frozen=True)
class QuadSums(FixedSums):
    """Four taps in a step, with 8-bit digits. The samples stay bytes, so a load brings more.

    It sums with negated weights, because two signed bytes can make -32767, but not 32767. The sums
    start so high that they give 255 minus each result, which one instruction corrects for 64 bytes.
    """

    taps = 4
    digit = "int8"

    def digits(self, weights: Expr) -> list[Expr]:
        return super().digits(like(weights, 0) - weights)

    def zeros(self, lanes: int, shift: Expr) -> list[Expr]:
        half, *rest = super().zeros(lanes, shift)
        return [splat((256 << shift) - 1, lanes) - half, *rest]

    def lane_index(self, sample: Expr, channels: Expr) -> list[Expr]:
        return [sample + tap * channels for tap in range(self.taps)]

    def select_samples(self, registers: Sequence[Expr], index: Expr, wanted: Expr) -> Expr:
        return self.ops.pick(registers, index)

    def multiply_add(self, total: Expr, samples: Expr, weights: Expr) -> Expr:
        return self.ops.dot_bytes(total, samples, weights)

    def finish(self, sums: Sequence[Expr], shift: Expr) -> Expr:
        return ~super().finish(sums, shift)


@cache
def in_quads(sums: Sums) -> QuadSums | None:
    """Returns ``sums`` as `QuadSums`, or None for another arithmetic or a CPU without them."""
    if isinstance(sums, FixedSums) and hasattr(sums.ops, "dot_bytes"):
        return QuadSums(sums.isa, sums.work, precision=sums.precision)
    return None
