"""`Preprocess`: from a photograph to a model's input, in one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import te, topi

from topi_ref.sizes import is_known
from topi_ref.spec.axis import check_length

from .._tvm.expressions import is_symbolic, plain
from ..compute.planned import Variables
from ..compute.preprocessing import compute_preprocess
from ..plan.recipe import Recipe
from .arguments import checked_recipe
from .images import allocate, check_channels, read_image
from .running import run


class Preprocess:
    """Crops, resizes, centre-crops or letterboxes, and normalises uint8 images, in one kernel.

    An integer ``size`` is the shorter side, with the longer one at most ``max_size``; a pair is the
    height and width. ``crop`` is a centre crop of the result. ``pad`` instead fits the image inside
    ``size``, and fills the margins with this byte or colour.

    ``like`` names the library whose resize is reproduced: "torch", "pillow" or "opencv". The
    default of ``antialias`` is that library's, or for torch that of torchvision.

    A float ``dtype`` scales the resized bytes to 0 to 1, and ``mean`` and ``std`` are on that
    scale. ``layout`` is "CHW" or "HWC".
    """

    __name__ = "preprocess"  # `BlockBuilder.emit_te` names its function after this.

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        max_size: int | None = None,
        crop: int | Sequence[int] | None = None,
        pad: int | Sequence[int] | None = None,
        mode: Any = "bilinear",
        antialias: bool | None = None,
        like: str = "torch",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        dtype: Any = "float32",
        layout: str = "CHW",
    ) -> None:
        self._recipe = checked_recipe(
            size, max_size, crop, pad, mode, antialias, like, mean, std, dtype, layout
        )

    def __call__(self, image: Any, box: Any = None) -> Any:
        """Preprocess ``image``, or only its part ``box``: (top, left, height, width).

        A PIL image or an HWC NumPy array gives a NumPy array. A CHW torch tensor gives a tensor on
        the same device, and an HWC ``te.Tensor`` gives a ``te.Tensor``. A list of images gives one
        batch, and takes either one box or a box for each image.
        """
        batched = isinstance(image, list | tuple)
        images = image if batched else (image,)
        if not images:
            raise ValueError("the list has no images")
        if isinstance(images[0], te.Tensor):
            if box is not None:
                raise ValueError("a te.Tensor takes no box: slice the tensor first")
            parts = [self._compute(each, batched) for each in images]
            return topi.concatenate(parts) if parts[1:] else parts[0]
        recipe, result = self._recipe, None
        boxes = _boxes(box, len(images)) if batched else (box,)
        for k, (each, part) in enumerate(zip(images, boxes, strict=True)):
            pixels = read_image(each, part, recipe)
            rows, columns = recipe.placements(pixels.height, pixels.width)
            check_length("the resized length", max(rows.resized, columns.resized))
            shape = rows.length, columns.length, pixels.packing.channels
            shape = (shape[2], *shape[:2]) if recipe.layout == "CHW" else shape
            if result is None:
                first = pixels.result, shape
                whole = (len(images), *shape) if batched else shape
                result, address, nbytes = allocate(pixels, whole, recipe.dtype)
            elif (pixels.result, shape) != first:
                raise ValueError(_unlike(k, pixels.result, shape, *first))
            run(recipe, pixels, address + k * nbytes // len(images))
        return result

    def _compute(self, image: Any, batched: bool) -> te.Tensor:
        if not isinstance(image, te.Tensor):
            raise TypeError(f"a list of te.Tensors cannot also hold a {type(image).__name__}")
        recipe, shape = self._recipe, [plain(n) for n in image.shape]
        if len(shape) != 3 or is_symbolic(shape[2]) or str(image.dtype) != "uint8":
            raise ValueError(
                "a te.Tensor must be uint8 (height, width, channels) with a fixed number of "
                f"channels, not {image.dtype}{shape}"
            )
        check_channels(shape[2], recipe, "(height, width, channels)")
        for n in shape[:2]:
            if not is_symbolic(n):
                check_length("the image's length", n)
        sizes = Variables().lengths("n", shape)
        if not is_known(*sizes) and not recipe.takes_symbols(*sizes):
            raise ValueError(
                f"{recipe.like}'s mode {recipe.mode} needs a te.Tensor of fixed lengths, "
                "since that library rounds in other ways at other sizes"
            )
        return compute_preprocess(image, recipe, batched)

    def __repr__(self) -> str:
        given = self._recipe._asdict()
        size, _ = given.pop("size"), given.pop("release")
        words = (f"{name}={value!r}" for name, value in given.items() if value is not None)
        return f"Preprocess({size}, {', '.join(words)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._recipe.to_json(),)


def _unpickle(text: str) -> Preprocess:
    """Stored pickles name this function, so it keeps its name, its module and its argument."""
    made = object.__new__(Preprocess)
    made._recipe = Recipe.from_json(text)
    return made


def _boxes(box: Any, count: int) -> Sequence[Any]:
    """Return a box for each of ``count`` images, given one box for all or a sequence of boxes."""
    entries = box.tolist() if hasattr(box, "tolist") else box
    if not isinstance(entries, list | tuple) or not any(
        each is None or isinstance(each, list | tuple) or getattr(each, "ndim", 0)
        for each in entries
    ):
        return [entries] * count
    if len(entries) != count:
        raise ValueError(f"there are {len(entries)} boxes for {count} images")
    return entries


def _unlike(k: int, kind: str, shape: Any, first_kind: str, first_shape: Any) -> str:
    """Return the error message for an image ``k`` that cannot share a batch with image 0."""
    if kind != first_kind:
        return f"image {k} gives a {kind} result, but image 0 a {first_kind} one"
    return (
        f"image {k} gives shape {shape} and image 0 {first_shape}, so they make no batch: "
        "fix the size with a pair, crop or pad, and the channels with a mean for each"
    )
