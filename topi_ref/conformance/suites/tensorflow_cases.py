"""The cases of ``tf.image.resize``, and helpers for those of TensorFlow 1 and TFLite."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from ...conventions.tensorflow_rules import FILTERS
from ...spec import Spec
from ..excuses import is_resize
from ..suite import ENLARGE, SHRINK, Arguments, Call, Image, Quirk, Suite, image_calls

NEAREST, LINEAR, CUBIC = ({"method": name} for name in ("nearest", "bilinear", "bicubic"))
_OTHERS = [{"method": name} for name in list(FILTERS)[3:]]
_METHODS = {
    "float32": [NEAREST, LINEAR, CUBIC, *_OTHERS],
    "uint8": [NEAREST, LINEAR],
    **{dtype: [NEAREST, CUBIC] for dtype in ("int32", "float16", "float64")},
}


def translate(image: Image) -> tuple[tuple[int, ...], Arguments]:
    """Returns the (N, H, W, C) shape of ``image``, and its size argument."""
    return (image.batch, *image.source, image.channels), {"size": image.size}


def _known_to_the_bit(spec: Spec) -> bool:
    """Whether the spec records the library's own floating-point coordinates."""
    return spec.gathers or any(axis.rule.phases for axis in spec.axes)


def flag_calls(methods: Mapping[str, Sequence[Arguments]]) -> Iterator[Call]:
    """Yields calls of each method with ``align_corners``, and with ``half_pixel_centers``."""
    images = ENLARGE, SHRINK, Image("ties, and one output row", (6, 5), (1, 9))
    for flag, dtype, image in product(("align_corners", "half_pixel_centers"), methods, images):
        shape, size = translate(image)
        for method in methods[dtype]:
            yield Call(image.reason, shape, {**size, **method, flag: True}, dtype)
    reason = "float32 picks a neighbour of the exact sample"
    yield Call(reason, (1, 1, 2, 1), {"size": (1, 82), **NEAREST})
    yield Call(reason, (1, 1, 2, 1), {"size": (1, 41), **NEAREST, "half_pixel_centers": True})


def _calls() -> Iterator[Call]:
    yield from image_calls(translate, _METHODS)
    for name in FILTERS:
        for image in (SHRINK, Image("antialias where one axis is enlarged", (4, 9), (7, 4))):
            shape, size = translate(image)
            yield Call(image.reason, shape, {**size, "method": name, "antialias": True})
    yield Call(
        "bilinear is the default, and the batch may be left out", (5, 7, 2), {"size": (3, 9)}
    )
    for box in ((4, 9), (20, 10)):
        fitted = {"size": box, "preserve_aspect_ratio": True}
        yield Call("the size is a box to fit in", (1, 6, 8, 1), fitted)
    reason = "float32 picks a neighbour of the exact sample"
    yield Call(reason, (1, 1, 2, 1), {"size": (1, 41), **NEAREST})
    reason = "float32 decides whether the Gaussian's last sample counts"
    yield Call(reason, (1, 1, 14, 1), {"size": (1, 23), "method": "gaussian"})


SUITE = Suite(
    _calls,
    mode=lambda arguments: arguments.get("method", "bilinear"),
    lengths=("size",),
    required=("method",),
    excuses=(
        Quirk(
            "TensorFlow sums in float32, whatever the input",
            lambda case: case.call.dtype in ("int32", "float64") and not case.spec.gathers,
            is_resize,
        ),
    ),
    exact=_known_to_the_bit,
)
SUITE_OF_BATCHES = replace(SUITE, excuses=(), takes=lambda call: len(call.shape) == 4)
"""What TensorFlow 1 and TFLite share. They take only (N, H, W, C)."""
