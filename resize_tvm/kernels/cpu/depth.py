"""A vertical pass whose windows also span the planes of a pass along the depth.

Both passes have the same few taps. Each pair of them becomes one tap, with the product of their
weights, so a volume needs no temporary.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx

from ..._tvm.builder import let
from ..._tvm.expressions import Expr
from .blend import Blend, BlendCode, Offsets
from .sums import Sums
from .vectors import size


class DeepCode(BlendCode):
    """Emits such a `Blend`."""

    def __init__(self, variant: Blend, name: str, sums: Sums) -> None:
        super().__init__(variant, name, sums)
        self.depth, self.taps = BlendCode(variant, "depth", sums), self.width
        self.width = self.taps**2

    def enter_plane(self, plane: Expr, origin: Expr) -> Expr:
        """Returns the offset of the first input plane that the output's ``plane`` reads."""
        self.output_depth = let(tirx.truncmod(plane, self.depth.m))
        tap = self.depth.window(self.output_depth, origin, size("x_depth"))
        self.planes = [let(tap(k) - tap(0)) for k in range(self.taps)]
        return let(tap(0))

    def window(self, i: Expr, origin: Expr, stride: Expr) -> Offsets:
        row = super().window(i, origin, stride)
        return lambda k: row(k % self.taps) + self.planes[k // self.taps]

    def by_width(self, emit: Callable[[Expr], None], tried: int = 0) -> None:
        emit(self.width)

    def weights(self, i: Expr, k: Expr, width: Expr, lanes: int) -> list[Expr]:
        (own,) = super().weights(i, k % self.taps, self.taps, lanes)
        (outer,) = self.depth.weights(self.output_depth, k // self.taps, self.taps, lanes)
        return [let(own * outer)]
