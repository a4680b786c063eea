"""The `Transposed` pass for AVX-512, which has full-width byte permutes and byte dot products.

It takes 16 rows at a time, and loads 64 bytes from each. Pixels stay bytes, so a lane holds four
taps instead of two and the ring is half as large::

       row 0          row 1         ...     row 15
    [ r0 r1 r2 r3 |  r0 r1 r2 r3 |  ... |  r0 r1 r2 r3 ]  * (w0, w1, w2, w3)

The weights are split into bytes, as `fixed` explains.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx

from ..._tvm.builder import let
from ..._tvm.expressions import Expr, bits, like
from .transposed import TransposedCode, second_round
from .vectors import Rows, interleave


class WideCode(TransposedCode):
    """Emits a wide `Transposed`."""

    def _load(self, source: Rows, base: Expr, index: Expr, place: Expr) -> None:
        channels, load = self.variant.channels, source.memory.load
        # One two-register permute both groups the channels and does the transpose's first round.
        own, other = (bits(index + like(index, offset), "int32") for offset in (0, self.vector))
        indices = [let(bits(interleave(own, other, half), "uint8")) for half in (0, 1)]
        groups = []
        for top in range(0, self.variant.rows, 4):
            a, b, c, d = (
                let(load(row + base, self.vector)) for row in source.starts[top : top + 4]
            )
            pick = self.sums.ops.pick
            groups.append(second_round([[pick([a, b], i), pick([c, d], i)] for i in indices]))
        quads = self.variant.pixels // 16
        for k, words in enumerate(list(zip(*groups, strict=True))[: quads * channels]):
            for unit, vector in enumerate(_transpose_units(words)):
                entry, channel = unit * quads + k // channels, k % channels
                self.ring.store(place + entry * self.entry + channel * self.vector, vector)


def _transpose_units(vectors: Sequence[Expr]) -> list[Expr]:
    """Transposes four vectors, taken as a 4x4 matrix of 16-byte units."""

    def units(a: Expr, b: Expr, first: int, second: int) -> Expr:
        chosen = [2 * unit + k for unit in (first, second, 4 + first, 4 + second) for k in (0, 1)]
        return let(tirx.Shuffle([a, b], chosen))

    a, b, c, d = (let(bits(vector, "int64")) for vector in vectors)
    halves = [(units(a, b, k, k + 1), units(c, d, k, k + 1)) for k in (0, 2)]
    return [bits(units(u, v, k, k + 2), "uint8") for u, v in halves for k in (0, 1)]
