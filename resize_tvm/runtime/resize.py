"""Any library's resize of an array that has memory. It takes the steps that `interpolate` does."""

from __future__ import annotations

from functools import cache
from inspect import signature
from typing import Any

from topi_ref import conventions
from topi_ref.conventions import opencv_rules, pillow_rules
from topi_ref.conventions.arguments import cached

from ..plan.family import Arrays, Family, Request
from .arrays import Layout, TorchTensors, find_kind
from .cached_call import CachedCall, frozen, recent_call
from .dlpack import through_dlpack
from .operator import processor_of
from .torch_checks import refuse_transforms
from .work import Work, described, usual_lengths

_ROW_MAJOR = ("row-major",)
_RELEASES = {"opencv": opencv_rules.installed_opencv, "pillow": pillow_rules.installed_pillow}
"""The conventions of images, whose first argument is a width and a height."""


def resize(x: Any, convention: str, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """`resize_tvm.resize` of an array, with the convention's ``given`` and ``named`` arguments."""
    if (kind := find_kind(x)) is None:
        return through_dlpack(lambda view: resize(view, convention, given, named), x)
    if kind is TorchTensors:
        refuse_transforms(x, "resize", "call resize_tvm.interpolate")
    names, values = tuple(named), (*given, *named.values())
    key = convention, names, *map(frozen, values)
    return recent_call(x, kind, key, _new_call, (convention, names, *values))(x)


def _new_call(
    x: Any, layout: Layout, convention: str, keywords: tuple[str, ...], *values: Any
) -> CachedCall:
    shape, processor = layout.shape, processor_of(x, layout.device)
    size_name, names = _names(convention, len(values) - len(keywords), keywords)
    named = dict(zip(names, values, strict=True))
    if convention in _RELEASES and len(shape) <= 3:
        size = usual_lengths(shape, shape[1::-1], named.get(size_name))
        options = {name: value for name, value in named.items() if name != size_name}
        setting = convention, len(shape), layout.dtype, layout.plain
        family = _image_family(*setting, tuple(options), *options.values())
        if size and family.resize.is_simple:
            sizes, out_shape = (*shape, *layout.strides, *size), (size[1], size[0], *shape[2:])
            return CachedCall(Work(family, sizes, out_shape, layout.dtype), processor, x, layout)
    outline = getattr(conventions, convention).outline(shape, layout.dtype, **named)
    arrays = Arrays(len(shape), layout.plain, None, _ROW_MAJOR)
    return CachedCall(described(outline, arrays, layout.strides, processor), processor, x, layout)


@cache
def _names(convention: str, count: int, keywords: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Return the name of the first argument, and those of ``count`` and then the ``keywords``."""
    parameters = signature(getattr(conventions, convention))
    parameters.bind(*range(2 + count), **dict.fromkeys(keywords))  # It raises as a call would.
    _, _, *names = parameters.parameters
    return names[0], (*names[:count], *keywords)


@cached
def _image_family(
    convention: str, rank: int, dtype: str, plain: bool, names: tuple[str, ...], *values: Any
) -> Family:
    named = dict(zip(names, values, strict=True))
    # What is kept on disk must not outlive an upgrade of the library.
    named["version"] = named.get("version") or _RELEASES[convention]()
    arrays = Arrays(rank, plain, None, _ROW_MAJOR)
    return Family(Request.of(convention, dtype, named), arrays, size_count=2 * rank + 2)
