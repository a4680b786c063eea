"""The cases of a TFLite model of one resize, run by the reference kernels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..suite import Call, image_calls
from .tensorflow_cases import LINEAR, NEAREST, SUITE_OF_BATCHES, flag_calls, translate

_METHODS = {dtype: [NEAREST, LINEAR] for dtype in ("float32", "uint8", "int8", "int16")}


def _calls() -> Iterator[Call]:
    yield from image_calls(translate, _METHODS)
    yield from flag_calls({**_METHODS, "uint8": [LINEAR], "int8": [LINEAR], "int16": []})
    both = {"size": (4, 9), **NEAREST, "align_corners": True, "half_pixel_centers": True}
    yield Call("nearest takes both flags at once", (1, 7, 5, 1), both)
    drifting = {"size": (3, 131), **LINEAR}
    yield Call(
        "the step is rounded to 1/1024, so coordinates drift along a row",
        (1, 2, 70, 3),
        drifting,
        "int8",
    )


SUITE = replace(
    SUITE_OF_BATCHES, calls=_calls, exact=lambda spec: spec.gathers or spec.dtype == "int16"
)
