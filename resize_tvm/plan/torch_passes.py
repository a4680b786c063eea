"""torch's ``interpolate`` as the passes of a plan, without a `Spec`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from topi_ref import conventions
from topi_ref.conventions.outline import Outline
from topi_ref.sizes import Size

from .plan import Pass, Plan


class Variant(NamedTuple):
    """Everything but the sizes that decides which of torch's kernels a call runs."""

    dtype: str
    mode: str
    align_corners: Any
    antialias: bool
    channels_last: bool
    device: str

    def passes(
        self, shape: Sequence[Size], order: Sequence[int], sizes: Sequence[Size]
    ) -> tuple[Pass, ...]:
        """Return the passes for an N, C, ... ``shape`` whose axes lie in memory in ``order``."""
        options = self.mode, self.align_corners, None, self.antialias
        facts: Any = {"channels_last": self.channels_last, "device": self.device}
        outline = conventions.torch.outline(shape, self.dtype, sizes, None, *options, **facts)
        return Plan.of(outline, order).passes


class LongNearest:
    """Nearest to millions of samples, where a `Spec` would list many window corrections."""

    def __init__(self, outline: Outline) -> None:
        self.shape, self.out_shape, self.outline = outline.shape, outline.out_shape, outline
        self.dtype = self.out_dtype = outline.dtype

    def plan(self, order: Sequence[int]) -> Plan:
        """Return the plan for memory that holds the axes in ``order``."""
        return Plan.of(self.outline, order)
