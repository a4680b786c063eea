"""Reading the steps of torchvision's and timm's transforms as stages.

A step is known by its exact class, so that a subclass, which may do anything, is called.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from ..plan.recipe import Recipe
from .arguments import (
    as_on_pil_images,
    as_pair,
    checked_geometry,
    checked_values,
    named,
    with_filter,
)
from .images import image_size
from .stages import ARRAY, PIL, TENSOR, UNCHANGED, Stage

_LIBRARIES = {
    "torchvision.transforms.transforms": "v1",
    "torchvision.transforms.v2": "v2",
    "torchvision.transforms._presets": "preset",
    "timm.data.transforms": "timm",
}


def _library(step: Any) -> str:
    module = ".".join(type(step).__module__.split(".")[:3])
    return _LIBRARIES.get(module, "")


def _name(step: Any) -> str:
    """Return the name of the step's class, or "" if that is not one of these libraries'."""
    return type(step).__name__ if _library(step) else ""


def steps_of(transform: Any) -> list[Any]:
    """Return the steps that ``transform`` calls one after another."""
    if _name(transform) == "Compose" or type(transform) is torch.nn.Sequential:
        parts = getattr(transform, "transforms", transform)
        return [step for part in parts for step in steps_of(part)]
    if _name(transform) in ("ImageClassification", "SemanticSegmentation", "ObjectDetection"):
        return _preset_steps(transform)
    maker = transform.func if isinstance(transform, partial) else transform
    if not callable(transform) or isinstance(maker, type):
        raise TypeError(
            "expected a transform, such as a Compose or weights.transforms(), or an image "
            f"processor, not {transform!r:.200}"
        )
    return [transform]


def _preset_steps(preset: Any) -> list[Any]:
    from torchvision.transforms import transforms as v1
    from torchvision.transforms import v2

    steps = []
    if getattr(preset, "resize_size", None):
        steps += [v1.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias)]
    if hasattr(preset, "crop_size"):
        steps += [v1.CenterCrop(preset.crop_size)]
    steps += [v2.PILToTensor(), v1.ConvertImageDtype(torch.float32)]
    return [*steps, v1.Normalize(preset.mean, preset.std)] if hasattr(preset, "mean") else steps


def fused(steps: Sequence[Any], form: str) -> Stage | None:
    """Return the longest stage at the start of ``steps`` that is worth a kernel, if any is."""
    stage, best = Stage(UNCHANGED, form, keeps_class=True), None
    for count, step in enumerate(steps, 1):
        try:
            longer = _READERS[_name(step)](stage, step)
        except (KeyError, ValueError):  # The step or an option is not one that a recipe has.
            break
        if longer is None:
            break
        stage = longer._replace(steps=count)
        if _library(step) != "v2":  # Only v2 wraps its results as tv_tensors.
            stage = stage._replace(keeps_class=False, tensor_class=torch.Tensor)
        # Bytes are worth a kernel only if they are resized, and a last flip is best left as it is.
        if stage.gives is None or (stage.recipe.size and stage.flip is None):
            best = stage
    return best


def _resize(stage: Stage, step: Any) -> Stage | None:
    recipe = _resizing(stage, step, step.interpolation)
    return recipe and stage._replace(recipe=recipe)


def _resizing(stage: Stage, step: Any, interpolation: Any) -> Recipe | None:
    """Return the recipe of a resize that starts the stage, or None if no kernel has its bytes."""
    if stage.recipe != UNCHANGED or stage.flip is not None or stage.gives == ARRAY:
        return None
    sizes = {"size": step.size, "max_size": getattr(step, "max_size", None)}
    antialias = bool(getattr(step, "antialias", True))
    recipe = checked_geometry(UNCHANGED._replace(**sizes, mode=named(interpolation)))
    if stage.gives == PIL:
        return as_on_pil_images(recipe)._replace(layout="HWC")
    recipe = with_filter(recipe._replace(antialias=antialias), "torch")
    # v1 filters a tensor in float32. The bytes then depend on how torch rounds each weight and each
    # sum, which no kernel of ours repeats.
    in_bytes = _library(step) == "v2" and v2_resizes_bytes(recipe.mode)
    return recipe if in_bytes or recipe.mode.startswith("nearest") else None


@cache
def v2_resizes_bytes(mode: str) -> bool:
    """Whether v2 takes torch's uint8 kernel and not floats, which varies by CPU and release."""
    from torchvision.transforms import InterpolationMode, v2

    image = (torch.arange(1024, device="cpu") ** 2 % 251).byte().view(1, 1, 32, 32)
    antialias = not mode.startswith("nearest")
    native = torch.nn.functional.interpolate(image, (23, 23), mode=mode, antialias=antialias)
    return torch.equal(native, v2.functional.resize(image, [23, 23], InterpolationMode(mode)))


def _random_resized_crop(stage: Stage, step: Any) -> Stage | None:
    is_random = isinstance(step.interpolation, list | tuple)  # timm draws one of several filters.
    modes = step.interpolation if is_random else [step.interpolation]
    resizes = [recipe for mode in modes if (recipe := _resizing(stage, step, mode))]
    if len(resizes) < len(modes):
        return None

    def choose(image: Any, recipe: Recipe) -> tuple[Recipe, Any]:
        sized = torch.empty(0, *image_size(image))  # The steps before this one have not run.
        if _library(step) == "v2":
            drawn = step.make_params([sized])
            box = drawn["top"], drawn["left"], drawn["height"], drawn["width"]
        else:
            box = step.get_params(sized, step.scale, step.ratio)
        return recipe._replace(mode=random.choice(resizes).mode) if is_random else recipe, box

    return stage._replace(recipe=resizes[0], choose=choose)


def _centre_crop(stage: Stage, step: Any) -> Stage | None:
    if stage.recipe.crop or stage.flip is not None or stage.gives not in (PIL, TENSOR):
        return None
    return stage._replace(recipe=stage.recipe._replace(crop=as_pair("crop", step.size)))


def _flip(stage: Stage, step: Any) -> Stage | None:
    return stage._replace(flip=step.p) if stage.flip is None and stage.gives != ARRAY else None


def _to_bytes(stage: Stage, step: Any) -> Stage | None:
    """A step that makes a uint8 tensor of the forms that it takes, and passes on a tensor."""
    name = _name(step)
    if stage.gives == ARRAY and name != "ToImage":
        return None
    if stage.gives in (TENSOR, None) and _library(step) != "v2":
        return None
    if name == "ToImage":
        from torchvision.tv_tensors import Image

        stage = stage._replace(tensor_class=Image)
    gives = stage.gives and TENSOR
    return stage._replace(gives=gives, recipe=stage.recipe._replace(layout="CHW"))


def _to_tensor(stage: Stage, step: Any) -> Stage | None:
    if (_library(step), _name(step)) == ("timm", "ToTensor"):  # Unlike its namesake, it is a cast.
        is_known = stage.gives == PIL and step.dtype == torch.float32
        return _in_floats(stage, "none") if is_known else None
    if stage.gives not in (PIL, ARRAY) or torch.get_default_dtype() != torch.float32:
        return None
    return _in_floats(stage, "divide")


def _to_dtype(stage: Stage, step: Any) -> Stage | None:
    if stage.gives != TENSOR or step.dtype not in (torch.uint8, torch.float32):
        return None
    if _library(step) == "v1":
        return _in_floats(stage, "divide") if step.dtype == torch.float32 else None
    if step.dtype == torch.uint8:
        return stage
    return _in_floats(stage, "multiply" if getattr(step, "scale", True) else "none")


def _in_floats(stage: Stage, scaling: str) -> Stage:
    recipe = stage.recipe._replace(dtype="float32", scaling=scaling, layout="CHW")
    return stage._replace(gives=None, recipe=recipe)


def _normalize(stage: Stage, step: Any) -> Stage | None:
    if stage.gives is not None or stage.recipe.mean:
        return None
    recipe = stage.recipe._replace(mean=step.mean, std=step.std)
    return stage._replace(recipe=checked_values(recipe))


_READERS: dict[str, Callable[[Stage, Any], Stage | None]] = {
    "Resize": _resize,
    "RandomResizedCrop": _random_resized_crop,
    "RandomResizedCropAndInterpolation": _random_resized_crop,
    "CenterCrop": _centre_crop,
    "RandomHorizontalFlip": _flip,
    "PILToTensor": _to_bytes,
    "MaybePILToTensor": _to_bytes,
    "ToImage": _to_bytes,
    "ToTensor": _to_tensor,
    "MaybeToTensor": _to_tensor,
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
    "Normalize": _normalize,
}
"""Each returns the stage with one more step, or None if the step cannot join it."""
