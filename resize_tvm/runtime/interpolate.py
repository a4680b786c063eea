"""torch's ``interpolate``, its gradient and every other library's resize, on arrays with memory.

Each takes the same steps. The convention turns the arguments into an outline, and a `CachedCall`
connects the arrays to the operator of its family (Note [Operator]). `recent` keeps the latest ones,
so a call that repeats is only a lookup, an allocation and the kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from topi_ref import conventions
from topi_ref.conventions import torch_rules

from ..plan.gradient import Gradient
from .arrays import Kind, Layout, TorchTensors, check_room, find_kind, kind_of
from .cached_call import CachedCall, Resize, recent
from .dlpack import through_dlpack
from .formats import FIRST, LAST, gives_channels_last, is_channels_last
from .operator import processor_of
from .threads import recent_thread_count
from .torch_checks import refuse_transforms

_PLAIN = {int, float, bool, str, type(None)}


def _frozen(value: Any) -> Any:
    """Return an argument as part of a key. Types are included: 2.0 equals 2, but is not a size."""
    if isinstance(value, tuple | list):
        return *value, *map(type, value)
    return type(value), value


def _is_constant(value: Any) -> bool:
    """Whether an argument is safe in a key. A tensor is hashed by identity, and can be changed."""
    if isinstance(value, tuple | list):
        return _PLAIN.issuperset(map(type, value)) or all(map(_is_constant, value))
    return value is None or isinstance(value, Number | str | np.generic)


def _call_for(
    x: Any, kind: Kind, frozen: Any, new_call: Callable[..., CachedCall], arguments: tuple
) -> CachedCall:
    """Return the recent call whose arguments were ``frozen``, or ``new_call(x, *arguments)``."""
    key = kind.signature(x), frozen, new_call, recent_thread_count()
    try:
        call = recent.get(key)
    except TypeError:  # An argument cannot be hashed. The convention will say if it is wrong.
        return new_call(x, kind.layout(x), *arguments)
    if call is None:
        call = new_call(x, kind.layout(x), *arguments)
        if _is_constant(arguments):
            recent.keep(key, call)
    return call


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
    arguments = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    if (kind := find_kind(input)) is None:
        return through_dlpack(lambda x: interpolate(x, *arguments), input)
    frozen = _frozen(size), _frozen(scale_factor), arguments[2:], type(align_corners)
    return _call_for(input, kind, frozen, _forward_call, arguments)(input)


def _forward_call(x: Any, layout: Layout, *arguments: Any) -> CachedCall:
    _, _, mode, _, _, antialias = arguments
    quantized = getattr(x, "is_quantized", False)
    dtype = x.dtype if quantized else layout.dtype
    last = layout.plain and is_channels_last(layout.shape, layout.strides)
    outline = conventions.torch.outline(
        layout.shape, dtype, *arguments, channels_last=last, device=_torch_device(layout)
    )
    # A CPU tensor is refused where torch would refuse it. torch needs no kernel for an empty batch
    # or an antialiased copy, and we let nearest take integer masks, which torch wants as floats.
    of_torch = layout.device == "cpu" and kind_of(x) is TorchTensors
    needs_kernel = 0 not in layout.shape and (outline.axes or not antialias)
    if of_torch and needs_kernel and (quantized or not mode.startswith("nearest")):
        try:
            torch_rules.check_kernel(dtype, len(layout.shape), mode, antialias)
        except ValueError as error:
            raise ValueError(f"{error}: convert the tensor, or pass a NumPy array") from None
    return _in_torchs_format(outline, x, layout, mode)


def _torch_device(layout: Layout) -> str:
    """Return the device whose torch kernels we follow. `CachedCall` refuses any other."""
    return "cuda" if layout.device.startswith("cuda") else "cpu"


def _in_torchs_format(resize: Resize, x: Any, layout: Layout, mode: str) -> CachedCall:
    """Return the call of ``resize`` whose result has the memory format that torch's would."""
    rank = len(layout.shape)
    # torch pools a volume with its channels last only if it is quantized.
    area = mode == "area" and not (rank == 5 and getattr(x, "is_quantized", False))
    last = gives_channels_last(layout.shape, layout.strides, area, kind_of(x) is TorchTensors)
    wanted = (LAST if last else FIRST)[rank]
    return CachedCall(resize, processor_of(x, layout.device), x, layout, wanted=wanted)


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
    forward = size and tuple(size), scales and tuple(scales), mode, align_corners, None, antialias
    arguments = tuple(lengths), forward, bool(channels_last)
    return _call_for(gradient, kind_of(gradient), arguments, _backward_call, arguments)(gradient)


def _backward_call(
    gradient: Any, layout: Layout, lengths: tuple[int, ...], forward: tuple, last: bool
) -> CachedCall:
    shape, device = (*layout.shape[:2], *lengths), _torch_device(layout)
    outline = conventions.torch.outline(
        shape, layout.dtype, *forward, channels_last=last, device=device
    )
    check_room(gradient, shape, layout.dtype)  # A spec's window corrections take time to list.
    return _in_torchs_format(Gradient(outline.spec()), gradient, layout, mode=forward[2])


def resize(x: Any, convention: str, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """`resize_tvm.resize` of an array, with the convention's ``given`` and ``named`` arguments."""
    if (kind := find_kind(x)) is None:
        return through_dlpack(lambda view: resize(view, convention, given, named), x)
    if kind is TorchTensors:
        refuse_transforms(x, "resize", "call resize_tvm.interpolate")
    names, values = tuple(named), (*given, *named.values())
    frozen = convention, names, *map(_frozen, values)
    return _call_for(x, kind, frozen, _resize_call, (convention, names, *values))(x)


def _resize_call(
    x: Any, layout: Layout, convention: str, names: tuple[str, ...], *values: Any
) -> CachedCall:
    count = len(values) - len(names)
    named = dict(zip(names, values[count:], strict=True))
    outline = getattr(conventions, convention).outline(
        layout.shape, layout.dtype, *values[:count], **named
    )
    row_major = tuple(range(len(layout.shape)))
    return CachedCall(outline, processor_of(x, layout.device), x, layout, wanted=row_major)
