"""`verify`: compiles one resize, runs it, compares it with the reference and times it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from topi_ref import Spec, conventions
from topi_ref.diagnose.compare import Comparison, compare

from ..memory import check_memory
from ..timing import Timed, interleaved, once

_ROUNDS = 7
_COPIES = 3
"""The copies of the result that are alive at once: checked, timed, and encoded for the file."""


class Request(NamedTuple):
    """A 2-D resize in the terms of torch's ``interpolate``."""

    size: tuple[int, int] | None
    scale: tuple[float, float] | None
    mode: str
    antialias: bool


class Verdict(NamedTuple):
    """A kernel's result and its comparison. On a CPU, ``seconds`` includes the allocation."""

    result: np.ndarray
    comparison: Comparison
    build_seconds: float
    seconds: float


_GRID = (
    ("uint8", "NHWC", (1, 270, 268, 3), Request((224, 224), None, "bilinear", True)),
    ("uint8", "NHWC", (1, 64, 64, 3), Request((224, 224), None, "bicubic", False)),
    ("uint8", "NHWC", (1, 481, 641, 4), Request((97, 131), None, "lanczos", True)),
    ("uint8", "NCHW", (2, 3, 101, 67), Request(None, (1.7, 1.7), "bilinear", False)),
    ("uint8", "NCHW", (1, 1, 125, 250), Request((50, 99), None, "nearest-exact", False)),
    ("float32", "NCHW", (1, 3, 270, 268), Request((224, 224), None, "bilinear", False)),
    ("float32", "NCHW", (2, 8, 17, 20), Request(None, (3, 3), "bicubic", False)),
    ("float32", "NCHW", (1, 64, 40, 40), Request(None, (2, 2), "nearest", False)),
    ("float32", "NCHW", (1, 3, 360, 640), Request((37, 53), None, "area", False)),
    ("float32", "NHWC", (1, 33, 47, 32), Request((65, 20), None, "bilinear", True)),
)
"""Covers uint8 and float32, both layouts, every mode, and sizes that leave partial vectors."""


def grid(
    size: tuple[int, int] | None,
    scale: tuple[float, float] | None,
    mode: str | None,
    antialias: bool,
) -> Iterator[tuple[np.ndarray, str, Request]]:
    """Yields the built-in cases as (data, layout, request). Given arguments override theirs."""
    rng = np.random.default_rng(0)
    for dtype, layout, shape, request in _GRID:
        if size or scale:
            request = request._replace(size=size, scale=scale)
        if mode:
            request = request._replace(mode=mode, antialias=antialias or mode == "lanczos")
        elif antialias:
            request = request._replace(antialias=request.mode in ("bilinear", "bicubic", "lanczos"))
        yield (rng.random(shape) * 256).astype(dtype), layout, request


def spec_of(x: np.ndarray, layout: str, request: Request) -> Spec:
    """Returns the spec of ``request`` on ``x``, with leading axes of length 1 to make it 4-D."""
    if len(layout) != x.ndim:
        raise ValueError(f"layout {layout} does not fit an array of shape {x.shape}")
    last = layout.endswith("C")
    n, *rest = (1,) * (4 - x.ndim) + x.shape
    shape = (n, rest[2], *rest[:2]) if last else (n, *rest)
    size, scale, mode, antialias = request
    spec = conventions.torch(
        shape, x.dtype, size, scale, mode, antialias=antialias, channels_last=last
    )
    check_memory("Verifying", _COPIES * math.prod(spec.out_shape) * x.itemsize)
    return spec.transposed((0, 2, 3, 1)) if last else spec


def verify(x: np.ndarray, spec: Spec, target: str) -> Verdict:
    """Checks and times the kernel of ``spec`` on ``x``. The result has the rank of ``x``."""
    from ...devices.targets import resolve_target
    from ...runtime.kernel import build

    data, resolved = x.reshape(spec.shape), resolve_target(target)
    kernel, build_seconds = once(lambda: build(spec, resolved))
    result = kernel(data)
    if resolved.kind.name == "cuda" and data.size:
        from ...backends.lower import lower
        from ...runtime.cuda.timing import device_seconds
        from ...runtime.database import tuned_knobs

        program = lower(spec, resolved, tuned_knobs(spec, resolved))
        (samples,) = device_seconds([program], data, _ROUNDS)
    else:
        (samples,) = interleaved([Timed(partial(kernel, data))], _ROUNDS)
    shaped = result.reshape(spec.out_shape[-x.ndim :])
    return Verdict(shaped, compare(result, data, spec), build_seconds, median(samples))
