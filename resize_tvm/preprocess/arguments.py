"""Checking the arguments of `Preprocess`."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np

from topi_ref.conventions import opencv_rules, pillow_rules, torch_rules
from topi_ref.conventions.arguments import as_flag, as_integer, as_length, as_number, as_option
from topi_ref.spec import dtype_name
from topi_ref.spec.rule import check_choice

from ..plan.recipe import Recipe

_DTYPES = ("float32", "float16", "bfloat16", "uint8")
_TORCH_MODES = ("nearest", "nearest-exact", "bilinear", "bicubic", "lanczos")
_IN_OPENCV = {"bilinear": "linear", "bicubic": "cubic", "lanczos": "lanczos4"}


def checked_recipes(given: Recipe) -> tuple[Recipe, Recipe]:
    """Return the recipe for arrays and that for PIL images, from the user's arguments in ``given``.

    Raises an error that names any wrong argument.
    """
    check_choice("anchor", given.anchor, ("centre", "top-left"))
    recipe = checked_values(checked_geometry(given))
    # On the scale of bytes, even a dark data set has a mean above 1, and a std far above this.
    if recipe.mean and recipe.std and (max(recipe.mean) > 1 or max(recipe.std) > 4):
        raise ValueError(
            f"mean {recipe.mean} and std {recipe.std} must be on the scale 0 to 1, "
            "and these look like bytes: divide both by 255"
        )
    like = given.like
    if like is None:
        if not isinstance(given.mode, str | Enum):
            raise ValueError(f"mode {given.mode!r} differs by library: give its name, or like")
        name = named(given.mode)
        if name in _TORCH_MODES:
            recipe = with_filter(recipe._replace(mode=name), "torch")
            return recipe, as_on_pil_images(recipe)
        like = "pillow"  # Only Pillow has this filter.
    check_choice("like", like, ("torch", "pillow", "opencv"))
    recipe = with_filter(recipe, like)
    return recipe, recipe


def as_on_pil_images(recipe: Recipe) -> Recipe:
    """Return ``recipe`` with the filter of Pillow's that torchvision takes for its named mode."""
    mode = recipe.mode.removesuffix("-exact")
    return with_filter(recipe._replace(mode=mode, antialias=True), "pillow")


@lru_cache(maxsize=64)
def for_labels(recipe: Recipe) -> Recipe:
    """Return the recipe that moves a mask as ``recipe`` moves its image, and keeps its labels."""
    if recipe.keeps_labels:
        return recipe
    if any(recipe.pad or ()):
        raise ValueError(
            f"pad {recipe.pad} is a colour, and a Mask needs a label: give the mask a Preprocess "
            "of its own, with mode='nearest', dtype='uint8' and that label as pad"
        )
    mode = recipe.mode if recipe.mode.startswith("nearest") else "nearest"
    plain = recipe._replace(mean=None, std=None, dtype="uint8", pad=recipe.pad and (0,))
    return plain._replace(mode=mode, antialias=False)


def checked_geometry(given: Recipe) -> Recipe:
    """Check and convert the arguments that decide the sizes."""
    size = as_pair("size", given.size)
    max_size = None if given.max_size is None else as_length("max_size", given.max_size)
    multiple = None if given.multiple is None else as_length("multiple", given.multiple)
    crop = None if given.crop is None else as_pair("crop", given.crop)
    if crop and (given.pad is not None or multiple):
        raise ValueError("give crop or padding (pad, multiple), not both")
    letterbox = given.pad is not None and not (max_size and multiple)
    shorter_side = len(entries(given.size)) == 1 and not letterbox
    if max_size and not shorter_side:
        raise ValueError("max_size needs a size that is the shorter side, and with pad a multiple")
    if max_size and max_size <= size[0]:
        raise ValueError(f"max_size {max_size} must be larger than size {size[0]}")
    recipe = given._replace(size=size[0] if shorter_side else size, max_size=max_size, crop=crop)
    return recipe._replace(multiple=multiple, enlarge=as_flag("enlarge", given.enlarge))


def checked_values(given: Recipe) -> Recipe:
    """Check and convert the arguments that decide what is stored for a byte."""
    check_choice("layout", given.layout, ("CHW", "HWC"))
    check_choice("dtype", dtype := dtype_name(given.dtype), _DTYPES)
    pad = None if given.pad is None else _per_channel("pad", given.pad, as_integer)
    if pad and not 0 <= min(pad) <= max(pad) <= 255:
        raise ValueError(f"pad must be bytes from 0 to 255, not {pad}")
    mean, std = given.mean, given.std
    if mean is not None or std is not None:
        if dtype == "uint8":
            raise ValueError("mean and std need a float dtype, not uint8")
        mean = _per_channel("mean", 0 if mean is None else mean, as_number)
        std = _per_channel("std", 1 if std is None else std, as_number)
        if not np.array(std, np.float32).all():
            raise ValueError(f"std must not be zero, as in {std}")
    if len(counts := {len(values) for values in (pad, mean, std) if values} - {1}) > 1:
        raise ValueError(f"mean, std and pad disagree on the channels: {sorted(counts)}")
    return given._replace(pad=pad, mean=mean, std=std, dtype=dtype)


def with_filter(given: Recipe, like: str) -> Recipe:
    """Check and convert ``mode`` and ``antialias``, as options of the library ``like``."""
    mode, antialias = given.mode, given.antialias
    if not isinstance(antialias, bool | None):
        raise ValueError(f"antialias must be True, False or None, not {antialias!r}")
    if like == "torch":
        mode = named(mode) if isinstance(mode, Enum) else mode
        check_choice("mode", mode, _TORCH_MODES)
        antialias = antialias is not False and not mode.startswith("nearest")
        torch_rules.rule(mode, None, antialias)
        release = ""
    elif like == "pillow":
        mode = as_option("mode", mode, tuple(pillow_rules.FILTERS))
        if antialias is False and mode != "nearest":
            raise ValueError("Pillow always antialiases: leave antialias out")
        antialias = mode != "nearest"
        release = pillow_rules.installed_pillow()
    else:
        name = mode.name.lower() if isinstance(mode, Enum) else mode
        mode = _IN_OPENCV.get(name, mode) if isinstance(name, str) else mode
        mode = as_option("mode", mode, tuple(opencv_rules.RULES), "inter-")
        if antialias and mode != "area" and not mode.startswith("nearest"):
            raise ValueError("OpenCV does not antialias: leave antialias out, or use mode 'area'")
        antialias = False
        release = opencv_rules.installed_opencv()
    return given._replace(like=like, release=release, mode=mode, antialias=antialias)


def named(mode: Any) -> str:
    """Return the name of a filter as torchvision takes it: a name, an enum or Pillow's number."""
    return as_option("mode", mode, (*pillow_rules.FILTERS, "nearest-exact"))


def entries(value: Any) -> list[Any]:
    """Return a sequence, an array or a single number as a list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else [value]


def as_pair(what: str, value: Any) -> tuple[int, int]:
    """Return a height and a width. One length stands for both."""
    if len(lengths := entries(value)) not in (1, 2):
        raise ValueError(f"{what} must be an integer or (height, width), not {value!r}")
    return as_length(what, lengths[0]), as_length(what, lengths[-1])


def _per_channel(what: str, value: Any, convert: Callable[[str, Any], Any]) -> tuple[Any, ...]:
    if not (numbers := entries(value)):
        raise ValueError(f"{what} must be a number or one for each channel, not {value!r}")
    return tuple(convert(what, each) for each in numbers)
