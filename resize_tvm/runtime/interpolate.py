"""torch's ``interpolate``, its gradient and every other library's resize, on arrays with memory.

Each call is looked up among the `recent` ones, and if it is there it costs only an allocation and
the kernel. Otherwise it becomes a `Work`, which a `CachedCall` hands to the operator of its family
(Note [Operator]).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from topi_ref import conventions
from topi_ref.conventions import opencv_rules, pillow_rules, torch_rules
from topi_ref.conventions.arguments import cached
from topi_ref.spec.axis import MAX_LENGTH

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
"""On shorter axes, no convention has a rule that it applies only to lengths that are numbers."""
_ROW_MAJOR = ("row-major",)
_RELEASES = {"opencv": opencv_rules.installed_opencv, "pillow": pillow_rules.installed_pillow}
"""The conventions of images, whose first argument is a width and a height."""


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


def _forward_call(x: Any, layout: Layout, size: Any, scale: Any, *options: Any) -> CachedCall:
    shape, processor = layout.shape, processor_of(x, layout.device)
    of_torch = kind_of(x) is TorchTensors
    dtype = x.dtype if of_torch and x.is_quantized else layout.dtype
    family = _torch_family(len(shape), dtype, layout.plain, layout.device, of_torch, *options)
    lengths = (size,) * (len(shape) - 2) if type(size) is int else size
    if scale is None and family.size_count and _are_usual(shape, shape[2:], lengths):
        sizes = *shape, *layout.strides, *lengths
        work, resamples = Work(family, sizes, (*shape[:2], *lengths), layout.dtype), True
    else:
        request = family.resize._replace(given=(scale, *options))
        outline = request.outline(shape, layout.strides, size)
        work = described(outline, family.arrays, layout.strides, processor)
        resamples = bool(outline.axes)
    # torch needs no kernel for an empty batch, or for an antialiased copy.
    mode, _, _, antialias = options
    if of_torch and x.is_cpu and 0 not in shape and (resamples or not antialias):
        _check_kernel(dtype, len(shape), mode, antialias)
    return CachedCall(work, processor, x, layout)


@cached
def _torch_family(
    rank: int, dtype: Any, plain: bool, device: str, of_torch: bool, *options: Any
) -> Family:
    mode, align_corners, _, antialias = options
    torch_rules.rule(mode, align_corners, antialias)  # It raises for a wrong option.
    quantized = not isinstance(dtype, str)
    arrays = Arrays(rank, plain, None, _torch_format(mode, rank, of_torch, quantized))
    return _family(Request("torch", dtype, (None, *options), _device(device)), arrays, rank - 2)


def _family(request: Request, arrays: Arrays, resized: int) -> Family:
    """Return the family of ``request`` at any size of its ``resized`` axes.

    It has no sizes if the arguments hold more numbers, each of which would be another family.
    """
    values = *request.given, *(value for _, value in request.named)
    request = request._replace(types=tuple(map(type, values)))
    simple = all(value is None or isinstance(value, int | str) for value in values)
    return Family(request, arrays, 2 * arrays.rank + resized if simple else 0)


def _are_usual(shape: Sequence[int], resized: Sequence[int], lengths: Any) -> bool:
    """Whether the bytecode of a `Request` can resize the lengths ``resized`` to ``lengths``.

    It cannot if the convention might refuse the numbers or leave out an axis, or if tuning may have
    a winner for them.
    """
    if not isinstance(lengths, tuple | list) or not 0 < len(lengths) == len(resized):
        return False
    count = out_count = math.prod(shape)
    for n, m in zip(resized, lengths):  # noqa: B905
        if type(m) is not int or not (0 < m < _LONG and 0 < n < _LONG) or n == m:
            return False
        out_count = out_count // n * m
    return 0 < count <= MAX_LENGTH and out_count <= MAX_LENGTH and not may_be_tuned(shape)


@cached
def _check_kernel(dtype: Any, rank: int, mode: str, antialias: bool) -> None:
    """Refuse what torch does, but let nearest take integer masks, which torch wants as floats."""
    if not (isinstance(dtype, str) and mode.startswith("nearest")):
        try:
            torch_rules.check_kernel(dtype, rank, mode, antialias)
        except ValueError as error:
            raise ValueError(f"{error}: convert the tensor, or pass a NumPy array") from None


def _device(device: str) -> tuple[tuple[str, str], ...]:
    """Return the argument that names the device whose torch kernels we follow."""
    return () if device == "cpu" else (("device", "cuda"),)


def _torch_format(mode: str, rank: int, of_torch: bool, quantized: bool) -> tuple[Any, ...]:
    # torch pools a volume with its channels last only if it is quantized.
    area = mode == "area" and not (rank == 5 and quantized)
    return "torch", area, of_torch and overlooks_lone_batch()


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
    shape, named = (*layout.shape[:2], *lengths), (("channels_last", last), *_device(layout.device))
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
    shape, processor = layout.shape, processor_of(x, layout.device)
    count = len(values) - len(names)
    if convention in _RELEASES and 0 < count < 5 and len(shape) <= 3:
        size, *others = values
        family = _image_family(convention, len(shape), layout.dtype, layout.plain, names, *others)
        if family.size_count and _are_usual(shape, shape[1::-1], size):
            sizes, out_shape = (*shape, *layout.strides, *size), (size[1], size[0], *shape[2:])
            return CachedCall(Work(family, sizes, out_shape, layout.dtype), processor, x, layout)
    given, named = values[:count], dict(zip(names, values[count:], strict=True))
    outline = getattr(conventions, convention).outline(shape, layout.dtype, *given, **named)
    arrays = Arrays(len(shape), layout.plain, None, _ROW_MAJOR)
    return CachedCall(described(outline, arrays, layout.strides, processor), processor, x, layout)


@cached
def _image_family(
    convention: str, rank: int, dtype: str, plain: bool, names: tuple[str, ...], *others: Any
) -> Family:
    count = len(others) - len(names)
    named = dict(zip(names, others[count:], strict=True))
    # What is kept on disk must not outlive an upgrade of the library.
    named["version"] = named.get("version") or _RELEASES[convention]()
    request = Request(convention, dtype, others[:count], tuple(named.items()))
    return _family(request, Arrays(rank, plain, None, _ROW_MAJOR), 2)
