"""Running a recipe, on this CPU or on the image's GPU. See Note [Operator]."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..plan.family import PreprocessFamily
from ..plan.recipe import Packing, Recipe
from ..runtime.arrays import NumpyArrays
from ..runtime.cached_call import recent
from ..runtime.operator import processor_of
from ..runtime.threads import recent_thread_count
from .images import Pixels


def run(recipe: Recipe, pixels: Pixels, result: int) -> None:
    """Write the preprocessed ``pixels`` to the address ``result``, on the same device."""
    array, address, packing = pixels.array, pixels.address, pixels.packing
    device = "cpu" if isinstance(array, np.ndarray) else str(array.device)
    sizes = pixels.height, pixels.width, pixels.row, pixels.plane
    bound = _bound(PreprocessFamily(recipe, packing), sizes, array, device)
    if bound is None and device != "cpu":
        raise ValueError(
            f"no CUDA kernel takes an image of {pixels.height}x{pixels.width} with strides "
            f"{array.stride()} (height, width, channels): pass it as a CPU tensor"
        )
    if bound is None:  # This CPU has no row kernels. Plain loops take only a dense image.
        dense = np.empty((pixels.height, pixels.width, packing.channels), np.uint8)
        dense[...] = array[..., : packing.channels]
        family = PreprocessFamily(recipe, Packing(packing.channels, packing.channels), dense=True)
        bound, address = _bound(family, sizes, dense, device), NumpyArrays.address(dense)
    bound.run(address, result)


def _bound(family: PreprocessFamily, sizes: tuple[int, ...], array: Any, device: str) -> Any:
    key = family, sizes, device, recent_thread_count()
    if (bound := recent.get(key)) is None:
        bound = processor_of(array, device).reshape(family, sizes)
        if bound and recent.repeats(key):
            recent.keep(key, bound)
    return bound
