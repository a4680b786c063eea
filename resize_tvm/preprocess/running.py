"""Running a recipe, on this CPU or on the image's GPU.

A recipe is planned once for each `Packing`, with the image's size and strides as symbols.
"""

from __future__ import annotations

from functools import lru_cache, partial

import numpy as np

from topi_ref.sizes import Size, is_known, variable

from ..backends.preprocessing import portable_preprocess, preprocess_program
from ..devices.targets import host_target
from ..plan.program import Knobs
from ..plan.recipe import Packing, Recipe
from ..runtime.arrays import NumpyArrays
from ..runtime.cuda.launching import Place
from ..runtime.cuda.symbolic import SymbolicLaunches
from ..runtime.symbolic import SymbolicProgram
from ..runtime.threads import recent_thread_count
from .images import Pixels

_SIZES = variable("height"), variable("width"), variable("row"), variable("plane")


def run(recipe: Recipe, pixels: Pixels, result: int) -> None:
    """Write the preprocessed ``pixels`` to the address ``result``, on the same device."""
    _, array, address, packing, height, width, *_ = pixels
    sizes, place = pixels[4:], Place.find(array)
    setting = recipe, packing, place, recent_thread_count() == 1
    if _any_size(*setting, _SIZES).run(address, result, sizes):
        return
    # A CPU that has no kernel for the symbolic plan has none for fixed sizes either.
    if place and _one_size(*setting, sizes).run(address, result, ()):
        return
    if place:
        raise ValueError(
            f"no CUDA kernel takes an image of {height}x{width} with strides {array.stride()} "
            "(height, width, channels): pass it as a CPU tensor"
        )
    dense = np.empty((height, width, packing.channels), np.uint8)
    dense[...] = array[..., : packing.channels]
    _portable(recipe, dense.shape).run(NumpyArrays.address(dense), result, ())


def _knobs(one_thread: bool) -> Knobs:
    return {"tasks": 1} if one_thread else {}


def _program(
    recipe: Recipe,
    packing: Packing,
    place: Place | None,
    one_thread: bool,
    sizes: tuple[Size, Size, Size, Size],
) -> SymbolicProgram:
    """Plan for the GPU ``place`` or this CPU. ``sizes`` are all numbers or all symbols."""
    planner = partial(preprocess_program, recipe, packing, sizes)
    variables = () if is_known(*sizes) else sizes
    if place:
        return SymbolicLaunches(partial(planner, place.target, {}), variables, place)
    return SymbolicProgram(partial(planner, host_target(), _knobs(one_thread)), variables)


# Two caches, so that a stream of sizes cannot evict the plans that serve every size.
_any_size, _one_size = lru_cache(maxsize=256)(_program), lru_cache(maxsize=64)(_program)


@lru_cache(maxsize=64)
def _portable(recipe: Recipe, shape: tuple[int, int, int]) -> SymbolicProgram:
    """Plan plain loops for a dense HWC array, for a CPU that has no row kernels."""
    return SymbolicProgram(lambda: portable_preprocess(recipe, shape), ())
