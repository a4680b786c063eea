"""The tuning knobs of the GPU kernels. Every combination of values gives a correct program."""

from __future__ import annotations

from typing import NamedTuple

from ..._tvm.expressions import itemsize
from ...plan.program import Knobs
from .memory import WIDEST

AUTO = "auto"


class Choices(NamedTuple):
    """The knobs' values. The planner ignores one that does not suit the shape.

    - ``staging`` asks for the "direct" kernel, the "tile" kernel, or "separate" launches.
    - ``order`` is "swapped" to exchange the first two passes.
    - ``threads`` is the number of threads in a block.
    - ``vector`` is the bytes in one load or store, or 0 to let the planner choose.
    - ``lines`` is the number of rows that a thread computes at once, or 0 likewise.
    - ``tile_height`` and ``tile_width`` are percentages of the default tile.

    ``shared_kib`` is no knob, but the shared memory of one of the target's multiprocessors.
    """

    staging: str = AUTO
    order: str = "usual"
    threads: int = 256
    vector: int = 0
    lines: int = 0
    tile_height: int = 100
    tile_width: int = 100
    shared_kib: int = 164

    @classmethod
    def of(cls, knobs: Knobs, shared_kib: int = 164) -> Choices:
        given = {name: value for name, value in knobs.items() if value != AUTO}
        return cls(**given, shared_kib=shared_kib)  # type: ignore[arg-type]

    def lanes(self, dtype: str) -> int:
        """Returns the most elements of ``dtype`` that one load or store may move."""
        return max((self.vector or WIDEST) // itemsize(dtype), 1)
