"""torch's ``interpolate``, its gradient and every other library's resize, on arrays with memory.

Each call is looked up among the `recent` ones, and if it is there it costs only an allocation and
the kernel. Otherwise it becomes a `Work`, which a `CachedCall` hands to the operator of its family
(Note [Operator]).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np

from topi_ref import conventions
from topi_ref.conventions import opencv_rules, pillow_rules, torch_rules

from ..plan.family import Arrays, Family, Request
from ..plan.formats import overlooks_lone_batch
from ..plan.gradient import Gradient
from .arrays import Kind, Layout, TorchTensors, check_room, find_kind, kind_of
from .cached_call import CachedCall, Work, described, recent
from .database import may_be_tuned
from .dlpack import through_dlpack
from .operator import processor_of
from .threads import recent_thread_count
from .torch_checks import refuse_transforms

_LONG = 2**20
"""Shorter axes, in an array of fewer than `_MANY` elements, are far from every limit."""
_MANY = 2**32
_RELEASES = {"opencv": opencv_rules.installed_opencv, "pillow": pillow_rules.installed_pillow}
"""The conventions of images, whose size is a width and a height."""
_SIMPLE = (type(None), int, str)
_checked: set[Any] = set()
"""The families, with an image's channels, whose options the convention has accepted."""


def _frozen(value: Any) -> Any:
    """Return an argument as part of a key. Types are included: 2.0 equals 2, but is not a size."""
    if isinstance(value, tuple | list):
        return *value, *map(type, value)
    return type(value), value


def _is_constant(value: Any) -> bool:
    """Whether an argument is safe in a key. A tensor is hashed by identity, and can be changed."""
    if isinstance(value, tuple | list):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, Number | str | np.generic)


def _call_for(
    x: Any, kind: Kind, frozen: Any, new_call: Callable[..., CachedCall], arguments: tuple
) -> CachedCall:
    """Return the recent call whose arguments were ``frozen``, or else a ``new_call``."""
    key = kind.signature(x), frozen, new_call, recent_thread_count()
    try:
        call = recent.get(key)
    except TypeError:  # An argument cannot be hashed. The convention will say if it is wrong.
        return new_call(x, kind.layout(x), *arguments)
    if call is None:
        call = new_call(x, kind.layout(x), *arguments)
        if recent.repeats(key) and _is_constant(arguments):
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


def _forward_call(x: Any, layout: Layout, size: Any, *others: Any) -> CachedCall:
    scale_factor, mode, _, _, antialias = others
    of_torch, rank = kind_of(x) is TorchTensors, len(layout.shape)
    quantized = of_torch and x.is_quantized
    dtype = x.dtype if quantized else layout.dtype
    request = Request("torch", dtype, others, _device(layout), tuple(map(type, others)))
    arrays = Arrays(rank, layout.plain, None, _torch_format(mode, rank, of_torch, quantized))
    processor = processor_of(x, layout.device)
    lengths = (size,) * (rank - 2) if type(size) is int else size
    if scale_factor is None and _only_lengths_vary(layout.shape, layout.shape[2:], lengths, others):
        out_shape = *layout.shape[:2], *lengths
        work, resamples = _requested(request, arrays, layout, lengths, out_shape), True
    else:
        outline = request.outline(layout.shape, layout.strides, size)
        work, resamples = described(outline, arrays, layout.strides, processor), bool(outline.axes)
    # torch needs no kernel for an empty batch, or for an antialiased copy.
    if of_torch and x.is_cpu and 0 not in layout.shape and (resamples or not antialias):
        _check_kernel(dtype, quantized, rank, mode, bool(antialias))
    return CachedCall(work, processor, x, layout)


@lru_cache(maxsize=256)
def _check_kernel(dtype: Any, quantized: bool, rank: int, mode: str, antialias: bool) -> None:
    """Refuse what torch does, but let nearest take integer masks, which torch wants as floats."""
    if quantized or not mode.startswith("nearest"):
        try:
            torch_rules.check_kernel(dtype, rank, mode, antialias)
        except ValueError as error:
            raise ValueError(f"{error}: convert the tensor, or pass a NumPy array") from None


def _device(layout: Layout) -> tuple[tuple[str, str], ...]:
    """Return the argument that names the device whose torch kernels we follow."""
    return () if layout.device == "cpu" else (("device", "cuda"),)


def _torch_format(mode: str, rank: int, of_torch: bool, quantized: bool) -> tuple[Any, ...]:
    # torch pools a volume with its channels last only if it is quantized.
    area = mode == "area" and not (rank == 5 and quantized)
    return "torch", area, of_torch and overlooks_lone_batch()


def _only_lengths_vary(
    shape: Sequence[int], resized: Sequence[int], lengths: Any, others: Sequence[Any]
) -> bool:
    """Whether a `Request` can resize the axes of length ``resized`` to ``lengths``.

    It cannot if the convention might refuse the numbers or leave out an axis, if tuning may have a
    winner for them, or if ``others`` hold more numbers, each of which would be another family.
    """
    if not isinstance(lengths, tuple | list) or not 0 < len(lengths) == len(resized):
        return False
    for n, m in zip(resized, lengths):  # noqa: B905
        if type(m) is not int or not 0 < m < _LONG or not n < _LONG or n == m:
            return False
    for each in others:
        if not isinstance(each, _SIMPLE):
            return False
    count = math.prod(shape)
    return (
        0 < count * math.prod(lengths) < _MANY * math.prod(resized)
        and count < _MANY
        and not may_be_tuned(shape)
    )


def _requested(
    request: Request, arrays: Arrays, layout: Layout, size: Sequence[int], out_shape: tuple
) -> Work:
    sizes = *layout.shape, *layout.strides, *size
    family = Family(request, arrays, len(sizes))
    key = family, request.convention != "torch" and layout.shape[2:]
    if key not in _checked:
        request.outline(layout.shape, layout.strides, size)
        _checked.add(key)
    return Work(family, sizes, out_shape, layout.dtype)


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
    others = scales and tuple(scales), mode, align_corners, None, antialias
    arguments = tuple(lengths), size and tuple(size), others, bool(channels_last)
    return _call_for(gradient, kind_of(gradient), arguments, _backward_call, arguments)(gradient)


def _backward_call(
    gradient: Any, layout: Layout, lengths: tuple[int, ...], size: Any, others: tuple, last: bool
) -> CachedCall:
    shape, named = (*layout.shape[:2], *lengths), (("channels_last", last), *_device(layout))
    outline = Request("torch", layout.dtype, others, named).outline(shape, layout.strides, size)
    check_room(gradient, shape, layout.dtype)  # A spec's window corrections take time to list.
    format_ = _torch_format(others[1], len(shape), kind_of(gradient) is TorchTensors, False)
    arrays = Arrays(len(shape), layout.plain, None, format_)
    processor = processor_of(gradient, layout.device)
    work = described(Gradient(outline.spec()), arrays, layout.strides, processor)
    return CachedCall(work, processor, gradient, layout)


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
    shape, count = layout.shape, len(values) - len(names)
    given, named = values[:count], dict(zip(names, values[count:], strict=True))
    arrays = Arrays(len(shape), layout.plain, None, ("row-major",))
    processor = processor_of(x, layout.device)
    is_image = convention in _RELEASES and 0 < count < 5 and len(shape) <= 3
    if is_image and _only_lengths_vary(shape, shape[1::-1], given[0], values[1:]):
        # What is kept on disk must not outlive an upgrade of the library.
        named["version"] = named.get("version") or _RELEASES[convention]()
        types = tuple(map(type, values[1:]))
        request = Request(convention, layout.dtype, given[1:], tuple(named.items()), types)
        work = _requested(request, arrays, layout, given[0], (*given[0][::-1], *shape[2:]))
    else:
        outline = getattr(conventions, convention).outline(shape, layout.dtype, *given, **named)
        work = described(outline, arrays, layout.strides, processor)
    return CachedCall(work, processor, x, layout)
