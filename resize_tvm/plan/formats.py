"""Memory formats: which one an array has, and which one the result of a resize gets.

Lengths and strides may be numbers, torch's ``SymInt`` or, in a planner, our own symbols.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache

from topi_ref.sizes import Size, equal

Order = tuple[int, ...]
"""The axes of an array from outermost in memory to innermost."""
FIRST = {rank: tuple(range(rank)) for rank in (3, 4, 5)}
LAST = {rank: (0, *range(2, rank), 1) for rank in (3, 4, 5)}
"""By rank, the order of the axes in memory: channels first (NCHW) and channels last (NHWC)."""


def is_dense(shape: Sequence[Size], strides: Sequence[Size], order: Order) -> bool:
    """Whether an array is contiguous with its axes in ``order``."""
    step = 1
    for axis in reversed(order):
        if not equal(strides[axis], step) and not equal(shape[axis], 1):
            return False
        step *= shape[axis]
    return True


def is_channels_last(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    """Whether an image or a volume is dense with its channels innermost."""
    return len(shape) in (4, 5) and is_dense(shape, strides, LAST[len(shape)])


def result_order(
    shape: Sequence[Size], strides: Sequence[Size], format: str, *options: bool
) -> Order | None:
    """Returns the order of a new result's axes, given the input's ``shape`` and ``strides``.

    ``format`` is "any", "row-major", or "torch" with the ``options`` of `gives_channels_last`.
    """
    if format == "torch" and gives_channels_last(shape, strides, *options):
        return LAST[len(shape)]
    return None if format == "any" else tuple(range(len(shape)))


def gives_channels_last(
    shape: Sequence[Size], strides: Sequence[Size], area: bool, lone_batch: bool
) -> bool:
    """Whether torch gives a channels-last result for an input with these strides.

    It does if the strides grow in the order C, W, H, D, N, even with gaps, as in a crop. ``area``
    says that the mode is "area", for which torch calls its pooling kernels. ``lone_batch`` is
    `overlooks_lone_batch` for a torch tensor. Other arrays follow torch 2.13.
    """
    # torch pools a 1-D input as an image of one row, and has no channels-last 3-D pooling.
    if len(shape) not in ((3, 4) if area else (4, 5)) or equal(strides[1], 0):
        return False
    step = strides[1]
    least = step * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    # Comparing a SymInt with 0 would add a guard to the traced graph.
    if equal(least, step) or any(type(n) is int and n == 0 for n in shape):
        return False
    return bool(strides[0] >= least or (lone_batch and equal(shape[0], 1)))


@cache
def overlooks_lone_batch() -> bool:
    """Whether torch ignores the batch stride of a batch of one. 2.16 does, and 2.14 does not."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():  # hidden from tracers
        image = torch.zeros(2, 2, 3, dtype=torch.uint8, device="cpu").permute(2, 0, 1)[None]
        return torch.ops.aten.upsample_bilinear2d(image, [3, 3], False).stride(1) == 1
