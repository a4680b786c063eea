"""The cases of the bilinear, nearest and bicubic resizes in ``tf.compat.v1.image``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..suite import Call, image_calls
from .tensorflow_cases import CUBIC, LINEAR, NEAREST, SUITE_OF_BATCHES, flag_calls, translate

_FLOATS = {"float32": [NEAREST, LINEAR, CUBIC]}


def _calls() -> Iterator[Call]:
    yield from image_calls(translate, {**_FLOATS, "uint8": [NEAREST, LINEAR], "int32": [NEAREST]})
    yield from flag_calls(_FLOATS)


SUITE = replace(SUITE_OF_BATCHES, calls=_calls)
