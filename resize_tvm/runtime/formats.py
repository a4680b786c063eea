"""torch's memory formats: which one a tensor has, and which one the result of a resize gets."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache

FIRST = {rank: tuple(range(rank)) for rank in (3, 4, 5)}
LAST = {rank: (0, *range(2, rank), 1) for rank in (3, 4, 5)}
"""By rank, the order of the axes in memory: channels first (NCHW) and channels last (NHWC)."""


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether an image or a volume is dense with its channels innermost."""
    if len(shape) not in (4, 5):
        return False
    step = 1
    for axis in reversed(LAST[len(shape)]):
        if strides[axis] != step and shape[axis] != 1:
            return False
        step *= shape[axis]
    return True


def gives_channels_last(
    shape: Sequence[int], strides: Sequence[int], area: bool, of_torch: bool
) -> bool:
    """Whether torch gives a channels-last result for an input with these strides.

    It does if the strides grow in the order C, W, H, D, N, even with gaps, as in a crop. ``area``
    says that the mode is "area", for which torch calls its pooling kernels. Releases differ on a
    batch of one: a torch tensor (``of_torch``) follows the installed one, and other arrays 2.13.
    """
    # torch pools a 1-D input as an image of one row, and has no channels-last 3-D pooling.
    if len(shape) not in ((3, 4) if area else (4, 5)) or (step := strides[1]) == 0:
        return False
    least = step * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    # Comparing a SymInt with 0 would add a guard to the traced graph.
    if least == step or any(type(n) is int and n == 0 for n in shape):
        return False
    return strides[0] >= least or (of_torch and shape[0] == 1 and _overlooks_lone_batch())


@cache
def _overlooks_lone_batch() -> bool:
    """Whether torch ignores the batch stride of a batch of one. 2.16 does, and 2.14 does not."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():  # hidden from tracers
        image = torch.zeros(2, 2, 3, dtype=torch.uint8, device="cpu").permute(2, 0, 1)[None]
        return torch.ops.aten.upsample_bilinear2d(image, [3, 3], False).stride(1) == 1
