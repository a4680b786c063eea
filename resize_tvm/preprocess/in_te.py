"""`Preprocess` on a ``te.Tensor``. Only such a call imports this module, which needs TVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import te, topi

from topi_ref.spec.axis import check_length

from .._tvm.expressions import is_symbolic, plain
from ..compute.preprocessing import compute_preprocess
from ..plan.recipe import Recipe
from .images import check_channels


def compute(images: Sequence[Any], box: Any, recipe: Recipe, batched: bool) -> te.Tensor:
    """Apply ``recipe`` to HWC ``images``. If ``batched``, the results are stacked."""
    if box is not None:
        raise ValueError("a te.Tensor takes no box: slice the tensor first")
    for image in images:
        _check(image, recipe)
    parts = [compute_preprocess(image, recipe, batched) for image in images]
    return topi.concatenate(parts) if parts[1:] else parts[0]


def _check(image: Any, recipe: Recipe) -> None:
    if not isinstance(image, te.Tensor):
        raise TypeError(f"a list of te.Tensors cannot also hold a {type(image).__name__}")
    shape = [plain(n) for n in image.shape]
    if len(shape) != 3 or is_symbolic(shape[2]) or str(image.dtype) != "uint8":
        raise ValueError(
            "a te.Tensor must be uint8 (height, width, channels) with a fixed number of "
            f"channels, not {image.dtype}{shape}"
        )
    check_channels(shape[2], recipe, "(height, width, channels)")
    for n in shape[:2]:
        if not is_symbolic(n):
            check_length("the image's length", n)
