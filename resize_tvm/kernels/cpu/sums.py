"""Weighted sums on vectors, with a class for each arithmetic. See Note [Same bytes].

The passes decide which samples to load, and these classes how to multiply and add them. A sum
starts at `zeros`, advances by *steps*, and ends with `complete` and `finish`. A step is one
multiply-add. It takes one tap in floating point, and two or four in fixed point: see `fixed`.

A `Blend` loads whole vectors of samples that share their weights, and calls `spread`. A `Permute`
calls `select_samples`, and has weights that differ from lane to lane. Both then call `step`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from topi_ref.cached import cached_property

from ..._tvm.builder import let, loop
from ..._tvm.expressions import Expr, bits, cast, itemsize, lanes_of, like, splat
from ...compute.arithmetic import round_sum
from ...compute.taps import FIXED_WEIGHTS
from .isa import ZERO, Picker, primitives
from .vectors import Memory


@dataclass(frozen=True)
class Sums:
    """The base class, which is also the arithmetic of nearest: one tap, copied without a weight.

    ``work`` is the dtype of the rows between the passes. ``finite`` promises that the samples hold
    no NaN and no infinity.
    """

    isa: str
    work: str
    finite: bool = True

    taps = 1
    """The taps in one step."""
    accumulators = 1
    """The vectors of sums that `finish` packs into one vector of ``work``."""
    parts = 1
    """The digits into which a weight is split. Each has a vector of sums of its own."""
    weights = ""
    """The kind of weights, as `Plan.weights` names it, or "" for nearest."""

    @cached_property
    def ops(self) -> Any:
        """The instruction set's module of primitives."""
        return primitives(self.isa)

    @cached_property
    def lane(self) -> int:
        """The size of one lane of sums, in bytes."""
        return itemsize(self.work)

    @property
    def sample(self) -> str:
        """The dtype of the rows that a `Permute` reads."""
        return self.work

    @property
    def horizontal(self) -> Sums:
        """The arithmetic of the horizontal pass. It differs from this one only in `two_pass`."""
        return self

    @cached_property
    def picker(self) -> Picker:
        """How the instruction set permutes elements of the dtype ``sample``."""
        return self.ops.picker(itemsize(self.sample))

    @property
    def stored(self) -> str:
        """The dtype of the weights in an axis's table."""
        return FIXED_WEIGHTS.get(self.weights, self.weights)

    @property
    def digit(self) -> str:
        """The dtype in which a weight, or each of its `parts`, is multiplied."""
        return self.stored

    def digits(self, weights: Expr) -> list[Expr]:
        """Splits ``weights`` into `parts`, the least significant first."""
        return [weights]

    def shift(self, name: str) -> Expr:
        """Returns the fixed-point shift of the pass ``name``, or None."""
        if self.weights not in FIXED_WEIGHTS:
            return None
        return let(Memory.argument(f"{name}_shift", "int32").load(0))

    def shared_tables(self, name: str, count: Expr) -> list[Memory]:
        """Returns a table for each digit of the ``count`` weights of the pass ``name``."""
        if not self.weights:
            return []
        table = Memory.argument(f"{name}_weights", self.stored)
        if self.parts == 1:
            return [table]
        tables = [Memory.scratch(count, self.digit) for _ in range(self.parts)]
        with loop(0, count) as k:
            for part, digit in zip(tables, self.digits(table.load(k)), strict=True):
                part.store(k, digit)
        return tables

    def zeros(self, lanes: int, shift: Expr) -> list[Expr]:
        """Returns the initial vector of sums for each digit."""
        return [splat(tirx.const(0, self.work), lanes)]

    def shared_weight(self, table: Memory, at: Expr, lanes: int) -> Expr:
        """Returns one step's weights, from entry ``at`` of ``table``, broadcast to all lanes."""
        return splat(table.load(at), lanes)

    def spread(self, samples: Sequence[Expr]) -> list[Expr]:
        """Turns a vector for each tap of one step into a vector for each accumulator."""
        return [cast(samples[0], self.work)]

    def lane_index(self, sample: Expr, channels: Expr) -> list[Expr]:
        """Returns one lane's permute index, an entry for each granule.

        The lane's first tap is element ``sample`` of the load, and further taps are ``channels``
        elements apart.
        """
        granules = self.lane // self.picker.granule
        return [sample * granules + k for k in range(granules)]

    def select_samples(self, registers: Sequence[Expr], index: Expr, wanted: Expr) -> Expr:
        """Permutes the loaded ``registers`` so that each lane holds its samples for one step.

        ``wanted`` is false where ``index`` is `ZERO`.
        """
        return bits(self.ops.pick(registers, index), self.work)

    def multiply_add(self, total: Expr, samples: Expr, weights: Expr) -> Expr:
        """Returns ``total`` after one step."""
        return samples

    def step(
        self, totals: Iterator[Expr], samples: Sequence[Expr], weights: Sequence[Expr]
    ) -> list[Expr]:
        """Adds each vector of ``samples``, times each digit of ``weights``, to the next total."""
        return [
            let(self.multiply_add(next(totals), vector, digit))
            for vector in map(let, samples)
            for digit in weights or [None]
        ]

    def weighted(self, samples: Sequence[Expr], weights: Sequence[Expr]) -> Expr:
        """Returns a whole sum, given a vector of samples and one of weights for each tap."""
        totals = self.zeros(lanes_of(weights[0]), None)
        for sample, weight in zip(samples, weights, strict=True):
            totals = self.step(iter(totals), [cast(sample, self.work)], [weight])
        return totals[0]

    def complete(self, totals: list[Expr]) -> list[Expr]:
        """Joins the sums of each vector's digits, after the last step."""
        return totals

    def finish(self, sums: Sequence[Expr], shift: Expr) -> Expr:
        """Rounds and packs ``accumulators`` vectors of sums into one vector of ``work``."""
        return sums[0]


@dataclass(frozen=True)
class RealSums(Sums):
    """Floating point, with fused multiply-adds.

    Unless the samples are known to be finite, those with a weight of zero are masked out, so that a
    NaN spreads only to the outputs whose windows contain it.
    """

    @property
    def weights(self) -> str:  # type: ignore[override]
        return self.work

    def zeros(self, lanes: int, shift: Expr) -> list[Expr]:
        # Adding to -0.0 changes nothing, so LLVM makes the first step a plain product.
        return [splat(tirx.const(-0.0, self.work), lanes)]

    def multiply_add(self, total: Expr, samples: Expr, weights: Expr) -> Expr:
        if not self.finite:
            samples = tirx.Select(weights != like(weights, 0), samples, like(weights, 0))
        return tirx.op.fma(weights, samples, total)


@dataclass(frozen=True)
class NarrowSums(RealSums):
    """float32 sums on rows of uint8 or uint16, which converts only what the permute selects."""

    source: str = "uint8"

    @property
    def sample(self) -> str:
        return self.source

    def lane_index(self, sample: Expr, channels: Expr) -> list[Expr]:
        width = itemsize(self.source)
        return [sample * width + k if k < width else ZERO for k in range(self.lane)]

    def select_samples(self, registers: Sequence[Expr], index: Expr, wanted: Expr) -> Expr:
        return cast(bits(self.ops.pick_or_zero(registers, index, wanted), "int32"), self.work)


@dataclass(frozen=True)
class Rounded16Sums(RealSums):
    """Pillow's arithmetic for uint16: float64, rounded to whole numbers after each pass."""

    weights = "rounded16"

    def finish(self, sums: Sequence[Expr], shift: Expr) -> Expr:
        return cast(round_sum(self.weights, sums[0], shift), self.work)
