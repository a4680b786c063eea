"""Draws realistic calls at random, so that no kernel can be tuned to the benchmark's shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random

from .case import Case, Size

_FRAMES = (375, 500), (480, 640), (720, 1280), (1080, 1920), (2160, 3840), (3000, 4000)
_MODEL_SIDES = 224, 256, 384, 512, 640
_LEAST_RATIO, _MOST_RATIO = 1 / 12, 4
_MOST_BYTES = 2**26
"""A call's input and output together stay under this, so that checking it is quick."""
_FILTERS = "nearest", "bilinear", "bicubic"


def _between(rng: Random, low: float, high: float) -> float:
    """Returns a number whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def _lengths(rng: Random, rank: int, shortest: int, longest: int) -> Size:
    side = _between(rng, shortest, longest)
    if rng.random() < 0.4:
        return (round(side),) * rank
    lengths = (round(side * _between(rng, 0.7, 1.4)) for _ in range(rank))
    return tuple(min(max(length, shortest), longest) for length in lengths)


def _resized(rng: Random, source: Size) -> Size:
    """Returns an exact half or double, a model's square input, or any size of the same shape."""
    pick, side = rng.random(), rng.choice(_MODEL_SIDES)
    reachable = all(_LEAST_RATIO <= side / length <= _MOST_RATIO for length in source)
    if pick < 0.25 and reachable:
        return (side,) * len(source)
    ratio = rng.choice((0.5, 2)) if pick > 0.75 else _between(rng, _LEAST_RATIO, _MOST_RATIO)
    return tuple(max(round(length * ratio), 1) for length in source)


def _image(rng: Random, dtypes: Sequence[str], modes: Sequence[str]) -> Case:
    source = rng.choice(_FRAMES) if rng.random() < 0.3 else _lengths(rng, 2, 32, 4000)
    dtype, channels = rng.choice(dtypes), rng.choice((1, 3, 3, 4))
    return Case(dtype, channels, source, _resized(rng, source), rng.choice(modes), layout="nhwc")


def _tensor(rng: Random, dtypes: Sequence[str], modes: Sequence[str], rank: int = 2) -> Case:
    """Returns a batch of images or of feature maps, in either layout."""
    case = _image(rng, dtypes, modes)
    if rank != 2 or rng.random() < 0.5:
        source = _lengths(rng, rank, 7, {1: 4000, 2: 256, 3: 256}[rank])
        channels = rng.choice((1, 2, 19, 21, 80)) if rng.random() < 0.3 else 2 ** rng.randint(3, 11)
        case = replace(case, channels=channels, source=source, to=_resized(rng, source))
    layout = "nchw" if rank == 1 else rng.choice(("nchw", "nhwc"))
    return replace(case, layout=layout, batch=rng.choice((1, 1, 1, 2, 4, 8)))


def _sometimes_antialiased(rng: Random, case: Case) -> Case:
    return replace(case, antialias=case.mode in ("bilinear", "bicubic") and rng.random() < 0.5)


def _opencv(rng: Random) -> Case:
    return _image(rng, ("uint8", "uint8", "uint16", "float32"), (*_FILTERS, "area", "lanczos4"))


def _pillow(rng: Random) -> Case:
    return replace(_image(rng, ["uint8"], ("bilinear", "bicubic", "lanczos")), antialias=True)


def _torch(rng: Random, dtypes: Sequence[str] = ()) -> Case:
    """Returns a call that torch has a kernel for."""
    rank = rng.choice((1, 2, 2, 2, 2, 2, 2, 3))
    linear = ("linear", "bilinear", "trilinear")[rank - 1]
    modes = ["nearest", "nearest-exact", "area", linear, linear]
    modes += ["bicubic"] * 2 if rank == 2 else []
    floats = "float32", "float32", "float32", "float32", "bfloat16", "float16", "float64"
    case = _tensor(rng, dtypes or floats, modes, rank)
    if not dtypes and rank == 2 and case.mode != "area":
        if case.channels <= 4 and rng.random() < 0.6:
            case = replace(case, dtype="uint8")
        elif case.mode != "bicubic" and rng.random() < 0.1:
            return replace(case, dtype="quint8")
    return case if case.dtype.endswith("16") else _sometimes_antialiased(rng, case)


def _model(rng: Random) -> Case:
    return _tensor(rng, ["float32"], _FILTERS)


def _onnx(rng: Random) -> Case:
    case = _sometimes_antialiased(rng, _model(rng))
    # onnxruntime refuses most channels-last cubics.
    return replace(case, layout="nchw") if case.mode == "bicubic" else case


def _channels_last(rng: Random) -> Case:
    return replace(_model(rng), layout="nhwc")


def _tflite(rng: Random) -> Case:
    return replace(_tensor(rng, ("float32", "int8", "uint8"), _FILTERS[:2]), layout="nhwc")


def _photograph(rng: Random, modes: Sequence[str], antialias: bool) -> Case:
    size = (rng.choice(_MODEL_SIDES),) * 2
    source = rng.choice(_FRAMES) if rng.random() < 0.3 else _lengths(rng, 2, 200, 2600)
    return Case("uint8", 3, source, size, rng.choice(modes), antialias, "nhwc")


KINDS: dict[str, tuple[float, Callable[[Random], Case]]] = {
    "opencv resize": (1, _opencv),
    "pillow resize": (1, _pillow),
    "torch interpolate": (1.5, _torch),
    "torch gradient": (0.5, lambda rng: _torch(rng, ["float32"])),
    "onnx resize": (0.5, _onnx),
    "tflite resize": (0.25, _tflite),
    "tensorflow resize": (0.25, lambda rng: _sometimes_antialiased(rng, _channels_last(rng))),
    "tensorflow_v1 resize": (0.25, _channels_last),
    "jax resize": (0.25, lambda rng: _sometimes_antialiased(rng, _channels_last(rng))),
    "topi resize": (0.25, _model),
    "torch preprocess": (0.125, lambda rng: _photograph(rng, _FILTERS[1:], True)),
    "pillow preprocess": (0.125, lambda rng: _photograph(rng, _FILTERS[1:], True)),
    "opencv preprocess": (0.125, lambda rng: _photograph(rng, ["bilinear"], False)),
    "torch model": (0.25, _model),
}
"""For each convention and interface: its share of ``--count``, and how to draw a call."""


def draw(kind: str, seed: int, count: int) -> Iterator[Case]:
    """Yields calls of one of the `KINDS`. A larger ``count`` only adds calls at the end."""
    share, one = KINDS[kind]
    rng, left = Random(f"{kind} {seed}"), math.ceil(share * count)
    while left:
        case = replace(one(rng), variant=kind)
        samples = sum(math.prod(case.shape(size)) for size in (case.source, case.size))
        if samples * case.empty((1,) * len(case.source)).itemsize <= _MOST_BYTES:
            left -= 1
            yield case
