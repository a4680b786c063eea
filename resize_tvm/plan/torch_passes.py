"""torch's ``interpolate`` as the passes of a plan, without a `Spec`.

This restates `conventions.torch` for the cases that a spec cannot serve: lengths that are symbols,
as in a dynamic model or a stream of images, and nearest on very long axes.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from topi_ref.conventions.arguments import simplest_fraction
from topi_ref.conventions.torch_rules import SMALL_OUTPUT
from topi_ref.sizes import Size, equal, is_known, maximum, select
from topi_ref.spec.rule import Rule

from .geometry import short_scale
from .plan import Pass, Plan, TorchNearest


class Scale(NamedTuple):
    """The inverse of a scale factor: as the fraction ``p / q``, and as the bits of a float64."""

    p: Size
    q: Size
    bits: Size

    @staticmethod
    @lru_cache(maxsize=256)
    def of(factor: float) -> Scale:
        q, p = short_scale(simplest_fraction(factor, "float64")).as_integer_ratio()
        return Scale(p, q, *struct.unpack("q", struct.pack("d", 1 / factor)))


def takes_small_kernel(channels: Size, sizes: Sequence[Size], channels_last: bool) -> Size:
    """Whether CPU nearest runs torch's channels-last kernel, as it also does for small results."""
    wide = channels_last and len(sizes) > 1 and channels > 3
    return wide | (len(sizes) == 2 and sizes[0] + sizes[1] <= SMALL_OUTPUT)


def torch_pass(
    axis: int,
    rule: Rule,
    n: Size,
    m: Size,
    scale: Scale | None,
    *,
    dtype: str,
    align_corners: bool,
    small_kernel: Size,
    cuda: bool = False,
    others_stay: Size = True,
) -> Pass:
    """Return the pass from ``n`` samples to ``m``. ``scale`` is None if the lengths set the step.

    ``rule`` is from `torch_rules.rule`, and ``small_kernel`` is as in `TorchNearest`. ``cuda``
    selects torch's CUDA kernels, which also depend on whether the other axes keep their lengths.
    """
    if align_corners and rule.antialias:
        return Pass.between(axis, rule, n, m, (select(m > 1, n - 1, 0), maximum(m - 1, 1)))
    if scale is None or align_corners:
        made = Pass.between(axis, rule, n, m)
    else:
        p, q, _ = scale
        # See Note [Unchanged lengths] in `torch_rules`.
        copies = rule.filter != "cubic" or rule.antialias or dtype == "uint8"
        copies, stays = (not rule.antialias, others_stay) if cuda else (copies, True)
        if copies and rule.filter != "nearest" and not (is_known(p, q) and not p < q < 2 * p):
            p = select(equal(m, n) & stays, q, p)
        made = Pass.between(axis, rule, n, m, (p, q), scaled=True)
    if rule.filter != "nearest":
        return made
    real = "cuda" if cuda else "float64" if dtype == "float64" else "float32"
    picks = TorchNearest(real, small_kernel, scale.bits if scale else 0)
    # A position below n takes at most 7 roundings, each by up to n / 2^24. So two picks lie less
    # than n / 2^20 farther apart than they should. Ignoring a scale factor at 1x or 2x adds one.
    slack = n // 2**20 + (1 + bool(scale))
    return made._replace(torch_nearest=picks, slack=slack)


class Variant(NamedTuple):
    """Everything but the sizes that decides which of torch's kernels a call runs."""

    rule: Rule
    dtype: str
    align_corners: bool
    channels_last: bool
    cuda: bool

    def passes(
        self,
        shape: Sequence[Size],
        order: Sequence[int],
        sizes: Sequence[Size],
        scales: Sequence[Scale | None] | None,
    ) -> tuple[Pass, ...]:
        """Return the passes for an N, C, ... ``shape`` whose axes lie in memory in ``order``.

        The last axis comes first, as in torch's uint8 kernels.
        """
        small = takes_small_kernel(shape[1], sizes, self.channels_last)
        all_stay: Size = True
        for n, m in zip(shape[2:], sizes, strict=True):
            all_stay &= equal(m, n)
        make = partial(
            torch_pass,
            dtype=self.dtype,
            align_corners=self.align_corners,
            small_kernel=len(sizes) == 2 if self.cuda else small,
            cuda=self.cuda,
            others_stay=all_stay,
        )
        axes = enumerate(zip(sizes, scales or [None] * len(sizes), strict=True), 2)
        return tuple(make(order.index(k), self.rule, shape[k], *axis) for k, axis in axes)[::-1]


class LongNearest:
    """Nearest to ``targets`` (see `torch_rules.targets`), for a result with millions of samples.

    There float32 rounding moves a large share of torch's picks, and a `Spec` would list each one as
    a window correction, in Python. This plan has the compiled table routine apply torch's formula.
    """

    def __init__(
        self, shape: tuple[int, ...], targets: Sequence[tuple[int, float | None]], variant: Variant
    ) -> None:
        self.shape, self.out_shape = shape, (*shape[:2], *(m for m, _ in targets))
        self.dtype = self.out_dtype = variant.dtype
        self._scales = [Scale.of(scale) if scale else None for _, scale in targets]
        self._variant = variant

    def plan(self, order: Sequence[int]) -> Plan:
        """Return the plan for memory that holds the axes in ``order``."""
        passes = self._variant.passes(self.shape, order, self.out_shape[2:], self._scales)
        stored = tuple(self.shape[axis] for axis in order)
        return Plan(stored, self.dtype, passes, "real", 0, self.dtype)
