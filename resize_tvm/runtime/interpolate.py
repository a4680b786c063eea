"""torch's ``interpolate`` and its gradient, on arrays that have memory.

A call is looked up among the `recent` ones, and if it is there it costs only an allocation and the
kernel. Otherwise it becomes a `Work`, which a `CachedCall` hands to the operator of its family
(Note [Operator]).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from topi_ref import conventions
from topi_ref.conventions import torch_rules
from topi_ref.conventions.arguments import cached

from ..plan.family import Arrays, Family, Request
from ..plan.formats import overlooks_lone_batch
from ..plan.gradient import Gradient
from .arrays import Layout, TorchTensors, check_room, find_kind, kind_of
from .cached_call import CachedCall, frozen, recent_call
from .dlpack import through_dlpack
from .operator import processor_of
from .work import Work, described, usual_lengths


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
    arguments = size, scale_factor, *options
    if (kind := find_kind(input)) is None:
        return through_dlpack(lambda x: interpolate(x, *arguments), input)
    key = frozen(size), frozen(scale_factor), options, type(align_corners)
    return recent_call(input, kind, key, _forward_call, arguments)(input)


def _forward_call(
    x: Any,
    layout: Layout,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: Any,
    recompute_scale_factor: Any,
    antialias: Any,
) -> CachedCall:
    shape, rank = layout.shape, len(layout.shape)
    of_torch = kind_of(x) is TorchTensors
    dtype = x.dtype if of_torch and x.is_quantized else layout.dtype
    options = mode, align_corners, recompute_scale_factor, antialias
    family = _family(rank, dtype, layout.plain, layout.device, of_torch, *options)
    processor = processor_of(x, layout.device)
    each_size = (size,) * (rank - 2) if type(size) is int else size
    lengths = usual_lengths(shape, shape[2:], each_size)
    if lengths and scale_factor is None and family.resize.is_simple:
        sizes = *shape, *layout.strides, *lengths
        work = Work(family, sizes, (*shape[:2], *lengths), layout.dtype)
        resamples = True
    else:
        outline = family.resize.outline(shape, layout.strides, size, scale_factor=scale_factor)
        work = described(outline, family.arrays, layout.strides, processor)
        resamples = bool(outline.axes)
    # torch needs no kernel for an empty batch, or for an antialiased copy.
    if of_torch and x.is_cpu and 0 not in shape and (resamples or not antialias):
        _check_kernel(dtype, rank, mode, antialias)
    return CachedCall(work, processor, x, layout)


@cached
def _family(
    rank: int,
    dtype: Any,
    plain: bool,
    device: str,
    of_torch: bool,
    mode: str,
    align_corners: Any,
    recompute_scale_factor: Any,
    antialias: Any,
) -> Family:
    """Return the family of these options at any ``size``. A quantized dtype is torch's own."""
    torch_rules.rule(mode, align_corners, antialias)  # It raises for a wrong option.
    named = _named(mode, align_corners, antialias, device)
    named["recompute_scale_factor"] = recompute_scale_factor
    request = Request.of("torch", dtype, named)
    format_ = _format(mode, rank, of_torch, quantized=not isinstance(dtype, str))
    return Family(request, Arrays(rank, plain, None, format_), size_count=3 * rank - 2)


def _named(mode: str, align_corners: Any, antialias: Any, device: str) -> dict[str, Any]:
    follows = "cpu" if device == "cpu" else "cuda"
    return {"mode": mode, "align_corners": align_corners, "antialias": antialias, "device": follows}


def _format(mode: str, rank: int, of_torch: bool, quantized: bool) -> tuple[Any, ...]:
    """Return the `Arrays.format` that gives a result the memory format that torch's has."""
    # torch pools a volume with its channels last only if it is quantized.
    area = mode == "area" and not (rank == 5 and quantized)
    return "torch", area, of_torch and overlooks_lone_batch()


@cached
def _check_kernel(dtype: Any, rank: int, mode: str, antialias: bool) -> None:
    """Refuse what torch does, but let nearest take integer masks, which torch wants as floats."""
    if not (isinstance(dtype, str) and mode.startswith("nearest")):
        try:
            torch_rules.check_kernel(dtype, rank, mode, antialias)
        except ValueError as error:
            raise ValueError(f"{error}: convert the tensor, or pass a NumPy array") from None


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
    sizes = tuple(lengths), size and tuple(size), scales and tuple(scales)
    arguments = *sizes, mode, align_corners, antialias, bool(channels_last)
    call = recent_call(gradient, kind_of(gradient), arguments, _backward_call, arguments)
    result = call(gradient)
    if call.bound is None:  # No kernel has run, since the resize had no outputs.
        result[...] = 0
    return result


def _backward_call(
    gradient: Any,
    layout: Layout,
    lengths: tuple[int, ...],
    size: Any,
    scales: Any,
    mode: str,
    align_corners: bool | None,
    antialias: bool,
    channels_last: bool,
) -> CachedCall:
    shape = *layout.shape[:2], *lengths
    named = _named(mode, align_corners, antialias, layout.device)
    outline = conventions.torch.outline(
        shape, layout.dtype, size, scales, **named, channels_last=channels_last
    )
    check_room(gradient, shape, layout.dtype)  # A spec's window corrections take time to list.
    format_ = _format(mode, len(shape), kind_of(gradient) is TorchTensors, quantized=False)
    arrays = Arrays(len(shape), layout.plain, None, format_)
    processor = processor_of(gradient, layout.device)
    work = described(Gradient(outline.spec()), arrays, layout.strides, processor)
    return CachedCall(work, processor, gradient, layout)
