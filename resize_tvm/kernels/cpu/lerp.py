"""Fast paths for two taps of fixed point, which take half the multiplies and give the same bytes.

Each takes the weights u and v, and returns the run-time test that it applies and a function that
blends two vectors. That of "fixed16" never widens to 32-bit lanes. It applies where u and v add up
to exactly 2^s, which holds unless both were rounded up from a tie. For samples a and b::

    (a u + b v + 2^(s - 1)) >> s   =   a + (((a - b) (-v 2^(15 - s)) + 2^14) >> 15)

The last term is one rounding multiply: pmulhrsw on x86, sqrdmulh on Arm. v is negated because the
factor can reach 2^15 in magnitude, and int16 holds only -2^15.

For example, s = 14, u = 12288 and v = 4096 give the factor -8192. With a = 100 and b = 200, both
sides are 125.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx

from ..._tvm.builder import let
from ..._tvm.expressions import Expr, bits, lanes_of, like, splat
from .sums import Sums


def _fixed16(sums: Sums, u: Expr, v: Expr, shift: Expr) -> tuple[Expr, Callable[..., Expr]]:
    applies = tirx.all(u + v == 1 << shift, u >= 0, v >= 0)
    factor = let((0 - (v << tirx.max(15 - shift, 0))).astype("int16"))

    def even_and_odd(vector: Expr) -> list[Expr]:
        words = let(bits(vector, "uint16"))
        return [
            let(bits(half, "int16")) for half in (words & like(words, 255), words >> like(words, 8))
        ]

    def lerp(first: Expr, second: Expr) -> Expr:
        pairs = zip(even_and_odd(first), even_and_odd(second), strict=True)
        even, odd = (
            bits(a + sums.ops.multiply_rounding(a - b, splat(factor, lanes_of(a))), "uint16")
            for a, b in pairs
        )
        return bits(even | odd << like(odd, 8), "uint8")

    return applies, lerp


def _truncated11(sums: Sums, u: Expr, v: Expr, shift: Expr) -> tuple[Expr, Callable[..., Expr]]:
    """Away from the border, the second of the `weight_halves` is zero and needs no multiply."""

    def lerp(*rows: Expr) -> Expr:
        weights = [splat(weight.astype("int16"), lanes_of(rows[0])) for weight in (u, v)]
        return sums.finish([sums.weighted(rows, weights)], shift)

    return (u | v) >> 16 == 0, lerp


LERPS = {"fixed16": _fixed16, "truncated11": _truncated11}
