"""torch's ``interpolate`` and its gradient, on our kernels and without torch's dispatcher.

A call takes the first of these three paths that applies:

1. The plan cache holds a `CachedCall` for these very shapes, strides and arguments.
2. It holds an `AnySize` for the call's *family*, which is everything but the batch, the lengths and
   the strides. That runs a new size with no planning, and caches nothing for it.
3. The call is planned in full and stored for path 1. This happens to the first call of a family,
   to a size that repeats, and to whatever `AnySize` cannot take.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from topi_ref import conventions
from topi_ref.conventions import torch_rules
from topi_ref.spec import Spec, check_shape

from ..backends import llvm  # noqa: F401  # Imported with this module, and not by the first call.
from ..devices.targets import cuda_target, host_target
from ..kernels.gradient import Gradient
from ..plan.torch_passes import LongNearest, Variant
from .any_size import AnySize
from .arrays import Layout, TorchTensors, check_room, find_kind, kind_of
from .cached_call import CachedCall, Resize
from .cuda.launching import Place
from .dlpack import through_dlpack
from .formats import FIRST, LAST, gives_channels_last, is_channels_last
from .kernel import Binder
from .plan_cache import PlanCache

_LONG = 2**20
"""Axes from this length on are always planned in full, which also checks the size limits."""
_plans = PlanCache()


def forget_plans() -> None:
    """Empty the plan cache, so that later calls use the knobs that have been tuned since."""
    global _plans
    _plans = PlanCache()


def _frozen(value: Any) -> tuple[Any, ...]:
    """Return an argument as part of a key. Types are included: 2.0 equals 2, but is not a size."""
    if isinstance(value, tuple | list):
        return *value, *map(type, value)
    return type(value), value


def _is_constant(value: Any) -> bool:
    """Whether an argument is safe in a key. A tensor is hashed by identity, and can be changed."""
    if isinstance(value, tuple | list):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, Number | str | np.generic)


def interpolate(
    input: Any,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """`resize_tvm.interpolate` of an array that has memory, and whose gradient is not tracked."""
    options = mode, align_corners, recompute_scale_factor, antialias
    if (kind := find_kind(input)) is None:
        return through_dlpack(lambda x: interpolate(x, size, scale_factor, *options), input)
    signature: Any = kind.signature(input)
    given = _frozen(size) if scale_factor is None else (size is None, _frozen(scale_factor))
    key: Any = signature, given, options, type(align_corners)
    try:
        call = _plans.get(key)
    except TypeError:  # An argument cannot be hashed. The convention will say what it should be.
        return _plan_call(input, kind.layout(input), size, scale_factor, *options)(input)
    if call is not None:
        return call(input)
    shape, strides, facts = signature[0], kind.strides(signature) or (), signature[2:]
    sizes = strides and _plain_sizes(shape, size, scale_factor)
    family: Any = None
    if sizes and ((packed := strides[1] == 1 < shape[1] == strides[-1]) or strides[-1] == 1):
        # Only nearest on many channels depends on whether torch takes the input for channels-last.
        dense = shape[1] > 3 and packed and is_channels_last(shape, strides)
        last = gives_channels_last(shape, strides, mode == "area", kind is TorchTensors)
        formats = packed, last, dense
        family = kind, facts, len(shape), shape[1], formats, size is None, options, key[-1]
        if (any_size := _plans.get(family)) and any_size.is_new(key):
            result = any_size(kind, input, shape, strides, sizes, scale_factor)
            if result is not None:
                return result
    call = _plan_call(input, layout := kind.layout(input), size, scale_factor, *options)
    if _is_constant((size, scale_factor, options)):
        _plans.keep(key, call)
        spec, usual = call.resize, layout.plain and not _is_quantized(input)
        if family and family not in _plans and usual and isinstance(spec, Spec) and spec.axes:
            order, out_order = ((LAST if each else FIRST)[len(shape)] for each in formats[:2])
            scaled = size is None and not recompute_scale_factor and mode != "area"
            variant = _variant(layout, mode, align_corners, antialias, dense)
            any_size = AnySize(spec, variant, order, out_order, scaled, Place.find(input))
            _plans.keep(family, any_size)
    return call(input)


def _plain_sizes(shape: Sequence[int], size: Any, scale_factor: Any) -> Sequence[int] | None:
    """Return the result's lengths, or None unless all are plain numbers well within the limits."""
    given, count = scale_factor if size is None else size, len(shape) - 2
    given = given if isinstance(given, tuple | list) else (given,) * count
    if len(given) != count or count > 2 or not (size is None or scale_factor is None):
        return None
    if size is None:
        if not all(type(scale) in (int, float) and 0 < scale < _LONG for scale in given):
            return None
        given = [int(n * scale) for n, scale in zip(shape[2:], given, strict=True)]
    for n in (*shape, *given):
        if type(n) is not int or not 0 < n < _LONG:
            return None
    return given if given and shape[0] * shape[1] * given[0] * given[-1] < 2**31 else None


def _is_quantized(x: Any) -> bool:
    return getattr(x, "is_quantized", False)


def _device(layout: Layout) -> str:
    """Return the device whose torch kernels we follow. `CachedCall` refuses any other."""
    return "cuda" if layout.device.startswith("cuda") else "cpu"


def _variant(layout: Layout, mode: str, corners: Any, antialias: bool, last: bool) -> Variant:
    return Variant(layout.dtype, mode, corners, antialias, last, _device(layout))


def _plan_call(x: Any, layout: Layout, *arguments: Any) -> CachedCall:
    """Check the ``arguments`` of `interpolate`, and plan it in full."""
    _, _, mode, _, _, antialias = arguments
    shape, dtype = layout.shape, x.dtype if _is_quantized(x) else layout.dtype
    last = layout.plain and is_channels_last(shape, layout.strides)
    device = _device(layout)
    outline = conventions.torch.outline(shape, dtype, *arguments, channels_last=last, device=device)
    # Check the memory first: a spec's window corrections can be as long as an axis.
    check_room(x, outline.out_shape, layout.dtype)
    plain_nearest = mode.startswith("nearest") and not _is_quantized(x)
    if plain_nearest and max(outline.out_shape[2:]) >= _LONG:
        return _cached_call(LongNearest(outline), x, layout, mode)
    spec = outline.spec()
    # A CPU tensor is refused where torch would refuse it. torch needs no kernel for an empty batch
    # or an antialiased copy, and we let nearest take integer masks, which torch wants as floats.
    of_torch = kind_of(x) is TorchTensors and x.is_cpu
    if of_torch and x.numel() and (spec.axes or not antialias) and not plain_nearest:
        try:
            torch_rules.check_kernel(dtype, len(shape), mode, antialias)
        except ValueError as error:
            raise ValueError(f"{error}: convert the tensor, or pass a NumPy array") from None
    return _cached_call(spec, x, layout, mode)


def _cached_call(resize: Resize, x: Any, layout: Layout, mode: str) -> CachedCall:
    """Plan ``resize`` for the device of ``x``, with its result in torch's memory format."""
    rank, place = len(layout.shape), Place.find(x)
    # torch pools a volume with its channels last only if it is quantized.
    area = mode == "area" and not (rank == 5 and _is_quantized(x))
    last = gives_channels_last(layout.shape, layout.strides, area, kind_of(x) is TorchTensors)
    target = cuda_target(place.device.arch) if place else host_target()
    return Binder(resize, target).cached_call(x, order=(LAST if last else FIRST)[rank])


def interpolate_backward(
    gradient: Any,
    lengths: Sequence[int],
    size: Sequence[int] | None,
    scales: Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
    antialias: bool,
    channels_last: bool | None,
) -> Any:
    """Return the gradient of the input of `interpolate`, whose resized axes had ``lengths``."""
    kind = kind_of(gradient)
    arguments = size and tuple(size), scales and tuple(scales), mode, align_corners, None, antialias
    key = Gradient, kind.signature(gradient), tuple(lengths), arguments, channels_last
    if (call := _plans.get(key)) is None:
        layout = kind.layout(gradient)
        shape, last = check_shape((*layout.shape[:2], *lengths)), bool(channels_last)
        check_room(gradient, shape, layout.dtype)
        spec = conventions.torch(
            shape, layout.dtype, *arguments, channels_last=last, device=_device(layout)
        )
        call = _plans.keep(key, _cached_call(Gradient(spec), gradient, layout, mode))
    return call(gradient)
