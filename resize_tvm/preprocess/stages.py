"""`Stage`: consecutive steps of another library's pipeline, run as one `Preprocess`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from ..plan.recipe import Recipe
from . import Preprocess, pillow_images  # noqa: F401  # Imported once, and not in every worker.
from .images import is_pil

PIL, TENSOR, ARRAY = FORMS = "a PIL image", "a uint8 tensor", "a NumPy array"
"""The forms of image that a stage may take. Libraries resize each in its own way."""
UNCHANGED = Recipe(
    None, None, None, None, "torch", "", "nearest", False, None, None, "uint8", "CHW"
)


def form_of(value: Any) -> tuple[str | None, int]:
    """Return the form of a plain grey or RGB image on the CPU, and its channels. Else (None, 0)."""
    if is_pil(value):
        if value.mode in ("L", "RGB") and "transparency" not in value.info:
            return PIL, len(value.mode)
    elif type(value) is np.ndarray:
        # Hugging Face takes a first axis of up to 4 for the channels.
        if value.dtype == np.uint8 and value.ndim == 3 and len(value) > 4:
            return ARRAY, value.shape[2]
    elif type(value) is torch.Tensor or _is_tv_image(value):
        shape = value.shape
        if value.dtype == torch.uint8 and value.is_cpu and len(shape) > 2 and 0 not in shape:
            return TENSOR, shape[-3]
    return None, 0


def _is_tv_image(value: Any) -> bool:
    tv_tensors = sys.modules.get("torchvision.tv_tensors")
    return tv_tensors is not None and type(value) in (tv_tensors.Image, tv_tensors.Video)


class Stage(NamedTuple):
    """The work of the next ``steps`` steps, on one form of image. It ``gives`` a form, or floats.

    ``choose(image, recipe)`` returns this image's recipe and box, if those vary. ``flip`` is the
    probability of mirroring the result. Both draw random numbers as the steps would, in order.
    A result ``keeps_class`` of a tv_tensor, and otherwise becomes a ``tensor_class``.
    """

    recipe: Recipe
    gives: str | None
    steps: int = 0
    choose: Callable[[Any, Recipe], tuple[Recipe, Any]] | None = None
    flip: float | None = None
    keeps_class: bool = False
    tensor_class: type = torch.Tensor
    only_single_rgb: bool = False

    def takes(self, image: Any, channels: int) -> bool:
        """Whether the result is the steps'. Libraries differ on a mean for other channels."""
        if self.only_single_rgb and (channels != 3 or getattr(image, "ndim", 3) > 3):
            return False
        return channels in (1, 3) and self.recipe.result_channels(1) in (1, channels)

    def __call__(self, image: Any) -> Any:
        recipe, box = self.choose(image, self.recipe) if self.choose else (self.recipe, None)
        if box and 0 in box[2:] and is_pil(image):
            # A random crop of a tiny image may be empty, and Pillow resizes that to black.
            image, box = image.crop((-1, -1, 0, 0)), None
        result = Preprocess._of(recipe)(image, box)
        if self.gives == PIL:  # `fromarray` would make a grey image that is read-only.
            picture = Image.frombytes(image.mode, result.shape[1::-1], result)
            picture.info = image.info.copy()
            return picture
        if isinstance(result, np.ndarray):
            result = torch.from_numpy(result)
        if self.flip is not None and torch.rand(1) < self.flip:
            result = result.flip(-1)
        kind = type(image) if self.keeps_class and _is_tv_image(image) else self.tensor_class
        return result if kind is torch.Tensor else result.as_subclass(kind)
