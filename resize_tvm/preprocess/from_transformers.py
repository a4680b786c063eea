"""Reading an image processor of Hugging Face's transformers 5 as one stage."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from inspect import isroutine
from typing import Any

import numpy as np
from PIL.Image import Resampling

from ..plan.recipe import Recipe
from .arguments import (
    as_on_pil_images,
    as_pair,
    checked_geometry,
    checked_values,
    named,
    with_filter,
)
from .from_torchvision import v2_resizes_bytes
from .images import image_size
from .stages import TENSOR, UNCHANGED, Stage

_DETECTORS = ("Detr", "ConditionalDetr", "DeformableDetr", "GroundingDino")
_READ = ("ConvNext", "Beit", "MobileNetV2", "Segformer", *_DETECTORS)
"""The processors that have methods of their own, and whose work on an image we know."""


def owns(transform: Any) -> bool:
    return any(base.__module__.startswith("transformers.") for base in type(transform).__mro__)


def _model(processor: Any) -> str:
    return type(processor).__name__.partition("ImageProcessor")[0]


def steps_of(processor: Any) -> list[Any]:
    """Return the processor as a step. Raises unless it is plain or is one of `_READ`."""
    kind = type(processor)
    methods = [name for name, value in vars(kind).items() if isroutine(value)]
    plain = all(name.startswith(("__init__", "post_process")) for name in methods)
    if not (
        kind.__module__.startswith("transformers.models.")
        and kind.__bases__[0].__name__ in ("TorchvisionBackend", "PilBackend")
        and (plain or _model(processor) in _READ)
    ):
        inner = ": pass its image_processor" if hasattr(processor, "image_processor") else ""
        raise ValueError(f"{kind.__name__} is no image processor of transformers 5 we know{inner}")
    step: Any = partial(_pixel_values, processor)
    step.__name__ = kind.__name__
    return [step]


def _pixel_values(processor: Any, image: Any) -> Any:
    """Call the processor, and take the result for one image out of its batch."""
    batch = processor(image, return_tensors="pt")["pixel_values"]
    is_batch = isinstance(image, list | tuple) or getattr(image, "ndim", 3) > 3
    return batch if is_batch else batch[0]


def fused(steps: Sequence[Any], form: str) -> Stage | None:
    """Return the processor's stage, or None if it has an option that no recipe has."""
    (processor,) = steps[0].args
    if any(getattr(processor, name, None) for name in ("pad_size", "device", "input_data_format")):
        return None
    try:
        recipe = _values(_filter(_geometry(processor), processor), processor)
    except ValueError:
        return None
    longest = recipe.size and _model(processor) != "ConvNext" and processor.size.longest_edge
    # The two backends pad a crop differently from each other.
    if recipe.has_margins or (longest and recipe.crop):
        return None
    choose = partial(_capped, longest) if longest else None
    gives = TENSOR if recipe.dtype == "uint8" else None
    return Stage(recipe, gives, 1, choose, only_single_rgb=True)


def _geometry(processor: Any) -> Recipe:
    size, crop, model = processor.size, None, _model(processor)
    if processor.do_center_crop and model not in ("Segformer", *_DETECTORS):
        crop = as_pair("crop", [getattr(processor.crop_size, n, None) for n in ("height", "width")])
    if not processor.do_resize:
        return UNCHANGED._replace(crop=crop)
    lengths: Any = size.shortest_edge or (size.height, size.width)
    if model == "ConvNext":
        if crop or not size.shortest_edge:
            raise ValueError("it crops twice, or has no shortest edge")
        # From this size on, it resizes to a square and does not crop.
        crop = (lengths, lengths)
        lengths = int(lengths / processor.crop_pct) if lengths < 384 else crop
    return checked_geometry(UNCHANGED._replace(size=lengths, crop=crop, anchor="centre-down"))


def _filter(recipe: Recipe, processor: Any) -> Recipe:
    if recipe.size is None:
        return recipe
    resample = Resampling.BILINEAR if processor.resample is None else processor.resample
    if processor.backend == "pil":
        if not isinstance(resample, int):
            raise ValueError("it takes some other names of filters for bilinear")
        return as_on_pil_images(recipe._replace(mode=named(resample)))
    mode = "nearest-exact" if resample == Resampling.NEAREST else named(resample)
    recipe = with_filter(recipe._replace(mode=mode, antialias=True), "torch")
    if not v2_resizes_bytes(recipe.mode):
        raise ValueError("torchvision resizes in floats here")
    return recipe


def _values(recipe: Recipe, processor: Any) -> Recipe:
    if processor.do_rescale and processor.rescale_factor != 1 / 255:
        raise ValueError("it has a scale of its own")
    if not (processor.do_rescale or processor.do_normalize):
        return recipe
    scaling = "divide" if processor.backend == "pil" else "multiply"
    recipe = recipe._replace(dtype="float32", scaling=scaling if processor.do_rescale else "none")
    if not processor.do_normalize:
        return recipe
    mean, std = processor.image_mean, processor.image_std
    if recipe.scaling == "multiply":  # This backend scales the mean and the std instead.
        mean, std = (np.array(values, np.float32) * 255 for values in (mean, std))
        recipe = recipe._replace(scaling="none")
    return checked_values(recipe._replace(mean=mean, std=std))


def _capped(longest: int, image: Any, recipe: Recipe) -> tuple[Recipe, None]:
    """Return the recipe that gives the processor's size where the longer side has a limit.

    It computes that side in floats and truncates it, so some sizes come out one short. A few
    recipes cover its results between them, and each of those serves all its sizes with one plan.
    """
    from transformers.image_transforms import get_size_with_aspect_ratio

    lengths = image_size(image)
    wanted = get_size_with_aspect_ratio(lengths, recipe.size, longest)
    fitted = recipe._replace(size=(longest, longest), pad=(0,), multiple=1)
    for candidate in (recipe, fitted, fitted._replace(trim=1), recipe._replace(size=None)):
        if tuple(place.length for place in candidate.placements(*lengths)) == wanted:
            return candidate, None
    return checked_geometry(recipe._replace(size=wanted)), None
