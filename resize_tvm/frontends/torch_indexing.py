"""ATen's operators that index, slice and reshape. Each converter has its operator's arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from .._tvm.expressions import Expr, is_symbolic
from . import indexing
from .broadcasting import agreeing, expanded
from .gathering import checked_along, checked_indices, position, scattered, scattered_along
from .indexing import Range
from .lengths import Context, all_of
from .scalars import compare, same, select, settled
from .tensors import as_dtype, dtype_of, is_tensor, shaped


def _shape(context: Context, x: Expr) -> list[Expr]:
    return shaped(context.builder, x)[1]


def _picks(context: Context, x: Expr, dim: int, start: Any, end: Any, step: Expr) -> Range:
    n = _shape(context, x)[dim]
    return Range.of_slice(
        context, n, 0 if start is None else start, n if end is None else end, step
    )


def _slice(
    context: Context, x: Expr, dim: int = 0, start: Any = None, end: Any = None, step: Expr = 1
) -> Expr:
    return indexing.sliced(context, x, dim % x.ty.ndim, _picks(context, x, dim, start, end, step))


def _narrow(context: Context, x: Expr, dim: int, start: Expr, length: Expr) -> Expr:
    start = select(settled(compare(operator.lt, start, 0)), start + _shape(context, x)[dim], start)
    return _slice(context, x, dim, start, start + length)


def _slice_scatter(
    context: Context,
    x: Expr,
    src: Expr,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Expr = 1,
) -> Expr:
    picks, src = (
        _picks(context, x, dim, start, end, step),
        as_dtype(context.builder, src, dtype_of(x)),
    )
    return indexing.overwritten(context, x, dim % x.ty.ndim, picks, src)


def _split(context: Context, x: Expr, counts: Sequence[Expr], dim: int = 0) -> list[Expr]:
    return indexing.split(context, x, dim % x.ty.ndim, counts)


def _squeeze(context: Context, x: Expr, dims: int | Sequence[int]) -> Expr:
    """Unlike TVM's, torch's squeeze keeps an axis that is longer than 1."""
    shape, listed = _shape(context, x), [dims] if isinstance(dims, int) else dims
    axes = [dim for dim in listed if shape and same(shape[dim], 1)]
    kept = [compare(operator.ne, shape[dim], 1) for dim in listed if shape and dim not in axes]
    context.demand(all_of(kept), "a dynamic length is 1, so the result would have fewer axes")
    return context.builder.emit(relax.op.squeeze(x, axes)) if axes else x


def _expand(context: Context, x: Expr, size: Sequence[Expr], implicit: bool = False) -> Expr:
    own = [1] * (len(size) - x.ty.ndim) + _shape(context, x)
    shape = [m if is_symbolic(m) or m != -1 else n for n, m in zip(own, size, strict=True)]
    return expanded(context, x, shape)


def _copy(context: Context, x: Expr, src: Expr, non_blocking: bool = False) -> Expr:
    return expanded(context, as_dtype(context.builder, src, dtype_of(x)), _shape(context, x))


def _index_select(context: Context, x: Expr, dim: int, index: Expr) -> Expr:
    index = checked_indices(context, index, [_shape(context, x)[dim]], from_end=False)
    if not index.ty.ndim:
        index = relax.op.reshape(index, [1])
    return context.builder.emit(relax.op.take(x, index, dim, mode="clip"))


def _embedding(context: Context, weight: Expr, indices: Expr, *for_gradients: Any) -> Expr:
    indices = checked_indices(context, indices, _shape(context, weight)[:1], from_end=False)
    return context.builder.emit(relax.op.take(weight, indices, 0, mode="clip"))


def _gather(context: Context, x: Expr, dim: int, index: Expr, sparse_grad: bool = False) -> Expr:
    index = checked_along(context, x, dim, index, from_end=False)
    return context.builder.emit(relax.op.gather_elements(x, index, dim % x.ty.ndim))


def _scatter(context: Context, x: Expr, dim: int, index: Expr, src: Any) -> Expr:
    index, shape = checked_along(context, x, dim, index, from_end=False), _shape(context, index)
    if not is_tensor(src):
        src = expanded(context, relax.const(src, dtype_of(x)), shape)
    for axis, n in enumerate(shape):  # torch ignores the part of src that has no index.
        src = _slice(context, src, axis, 0, n)
    return scattered_along(context, x, dim, index, src, "update")


class _Indexed(NamedTuple):
    """The parts of ``x[indices]``, for checked ``indices`` of one shape along ``axes``.

    ``front`` permutes those axes of x to the front. ``back`` then takes the axes of the result to
    torch's order: the indices' axes replace ``axes`` if those are adjacent, and else stay first.
    """

    indices: list[Expr]
    axes: list[int]
    front: list[int]
    back: list[int]

    @classmethod
    def of(cls, context: Context, x: Expr, given: Sequence[Any]) -> _Indexed | None:
        """In ``given``, None stands for a whole axis. Returns None if an index is a mask."""
        axes, shape = [k for k, index in enumerate(given) if index is not None], _shape(context, x)
        if any(dtype_of(given[axis]) in ("bool", "uint8") for axis in axes):
            return None
        indices = agreeing(context, [checked_indices(context, given[k], [shape[k]]) for k in axes])
        common = _shape(context, reduce(lambda a, b: context.builder.normalize(a + b), indices))
        rest = [axis for axis in range(len(shape)) if axis not in axes]
        before, count = axes[0] if axes[-1] - axes[0] < len(axes) else 0, len(common)
        back = [
            *range(count, count + before),
            *range(count),
            *range(count + before, count + len(rest)),
        ]
        return cls([expanded(context, index, common) for index in indices], axes, axes + rest, back)

    def stacked(self, context: Context) -> Expr:
        return context.builder.emit(relax.op.stack(self.indices, self.indices[0].ty.ndim))


def _permuted(context: Context, x: Expr, order: Sequence[int]) -> Expr:
    is_sorted = [*order] == sorted(order)
    return x if is_sorted else context.builder.emit(relax.op.permute_dims(x, order))


def _index(context: Context, x: Expr, indices: Sequence[Any]) -> Expr | None:
    if not (parts := _Indexed.of(context, x, indices)):
        return None
    if len(parts.axes) == 1:
        return context.builder.emit(relax.op.take(x, parts.indices[0], parts.axes[0], mode="clip"))
    taken = relax.op.gather_nd(_permuted(context, x, parts.front), parts.stacked(context))
    return _permuted(context, context.builder.emit(taken), parts.back)


def _index_put(
    context: Context, x: Expr, indices: Sequence[Any], values: Expr, accumulate: bool = False
) -> Expr | None:
    if not (parts := _Indexed.of(context, x, indices)):
        return None
    x, reduction = _permuted(context, x, parts.front), "add" if accumulate else "update"
    shape = [*_shape(context, parts.indices[0]), *_shape(context, x)[len(parts.axes) :]]
    values = expanded(context, values, [shape[axis] for axis in parts.back])
    values = _permuted(context, values, np.argsort(parts.back).tolist())
    x = scattered(context, x, parts.stacked(context), values, reduction)
    return _permuted(context, x, np.argsort(parts.front).tolist())


def _select(context: Context, x: Expr, dim: int, index: Expr) -> Expr:
    picks = Range(position(context, index, _shape(context, x)[dim]), 1)
    return _squeeze(context, indexing.sliced(context, x, dim % x.ty.ndim, picks), dim)


def _arange(context: Context, *numbers: Expr, dtype: Any = None, **placement: Any) -> Expr | None:
    if not any(map(is_symbolic, numbers)) or any(isinstance(n, float) for n in numbers):
        return None
    first, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    return Range.between(context, first, end, step).tensor(context)


INDEXING: dict[str, Callable[..., Any]] = {
    "slice.Tensor": _slice,
    "slice_scatter.default": _slice_scatter,
    "split_with_sizes.default": _split,
    "select.int": _select,
    "expand.default": _expand,
    "copy.default": _copy,
    "repeat.default": indexing.tiled,
    "index_select.default": _index_select,
    "embedding.default": _embedding,
    "gather.default": _gather,
    **dict.fromkeys(("scatter.src", "scatter.value"), _scatter),
    "index.Tensor": _index,
    "index_put.default": _index_put,
    "narrow.default": _narrow,
    **dict.fromkeys(("squeeze.dim", "squeeze.dims"), _squeeze),
    **dict.fromkeys(("view.default", "reshape.default", "_unsafe_view.default"), indexing.reshaped),
    **dict.fromkeys(("arange.default", "arange.start", "arange.start_step"), _arange),
}
"""A converter that returns None leaves the node to TVM."""
