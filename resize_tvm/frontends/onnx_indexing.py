"""ONNX's operators that index, slice and reshape."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tvm import relax

from .._tvm.expressions import Expr, int64, is_symbolic
from . import indexing
from .broadcasting import broadcast_length, demand_broadcast, expanded, is_one_unless_empty
from .extras import require
from .gathering import checked_along, checked_indices, position, scattered, scattered_along
from .indexing import Range
from .lengths import Context, all_of, larger
from .onnx_inputs import Node, counted
from .onnx_nodes import node_attributes
from .scalars import compare, select, settled
from .tensors import dtype_of, shaped


def in_bounds(context: Context, node: Any, data: Expr, indices: Expr) -> Expr:
    """Returns the `checked_indices` of a node that gathers or scatters."""
    attributes, (_, shape) = node_attributes(node), shaped(context.builder, data)
    if not node.op_type.endswith("ND"):
        return checked_along(context, data, attributes.get("axis", 0), indices)
    if is_symbolic(count := shaped(context.builder, indices)[1][-1]):
        raise ValueError("the last length of the indices must be constant")
    return checked_indices(context, indices, shape[attributes.get("batch_dims", 0) :][:count])


def _scatter(node: Node) -> Expr:
    data, indices, updates = map(node.tensor, node.proto.input)
    reduction = node.attributes.get("reduction", b"none").decode().replace("none", "update")
    indices = in_bounds(node.context, node.proto, data, indices)
    if node.proto.op_type == "ScatterND":
        return scattered(node.context, data, indices, updates, reduction)
    axis = node.attributes.get("axis", 0)
    return scattered_along(node.context, data, axis, indices, updates, reduction)


def _required(node: Node, k: int, name: str) -> list[Expr]:
    if (numbers := node.integers(k, name)) is None:
        raise ValueError(f"{name} is missing")
    return numbers


def _slice(node: Node) -> Expr | None:
    if node.name(3) and not isinstance(node.numbers(node.name(3)), list):
        return None  # Even the axes are known only at run time.
    data, shape = node.shaped(0)
    starts = _required(node, 1, "starts")
    ends = counted("ends", _required(node, 2, "ends"), len(starts))
    steps = counted("steps", node.integers(4, "steps") or [1] * len(starts), len(starts))
    for axis, *bounds in zip(node.axes(3, len(shape)), starts, ends, steps, strict=False):
        picks = Range.of_slice(node.context, shape[axis], *bounds)
        data = indexing.sliced(node.context, data, axis, picks)
    return data


def _split(node: Node) -> list[Expr]:
    data, shape = node.shaped(0)
    axis, parts = node.attributes.get("axis", 0) % len(shape), len(node.proto.output)
    if not (counts := node.integers(1, "split", parts)):
        most = (shape[axis] + parts - 1) // parts
        counts = [most] * (parts - 1) + [shape[axis] - most * (parts - 1)]
    return indexing.split(node.context, data, axis, counts)


def _gather(node: Node) -> Expr:
    data, shape = node.shaped(0)
    context, axis = node.context, node.attributes.get("axis", 0) % len(shape)
    indices, lengths = node.shaped(1)
    if lengths or not isinstance(known := node.numbers(node.name(1)), list):
        indices = checked_indices(context, indices, [shape[axis]])
        return context.builder.emit(relax.op.take(data, indices, axis, mode="clip"))
    picks = Range(position(context, known[0], shape[axis]), 1)
    return context.builder.emit(
        relax.op.squeeze(indexing.sliced(context, data, axis, picks), [axis])
    )


def _reshape(node: Node) -> Expr:
    data, own = node.shaped(0)
    shape, copies = _required(node, 1, "shape"), not node.attributes.get("allowzero")
    # A computed length is taken as it is. Only a number from a tensor may turn out to be 0 or -1.
    from_tensor = node.name(1) and not isinstance(node.numbers(node.name(1)), list)
    for k, n in enumerate(own[: len(shape)] if copies else ()):
        if from_tensor or not is_symbolic(shape[k]):
            shape[k] = select(settled(compare(operator.eq, shape[k], 0)), n, shape[k])
    if from_tensor:
        rest = math.prod(own) // larger(0 - math.prod(shape), 1)
        shape = [
            node.context.short(select(compare(operator.eq, n, -1), rest, n), is_length=True)
            for n in shape
        ]
    return indexing.reshaped(node.context, data, shape)


def _squeeze(node: Node) -> Expr | None:
    data, shape = node.shaped(0)
    if node.name(1) and not isinstance(node.numbers(node.name(1)), list):
        return None
    if node.integers(1, "axes"):
        axes = node.axes(1, len(shape))
    else:  # Every length of 1 goes, so the rank is known only if no dynamic length is 1.
        axes = [k for k, n in enumerate(shape) if is_one_unless_empty(n)]
        for n in (n for k, n in enumerate(shape) if k not in axes):
            node.context.demand(
                compare(operator.ne, n, 1), "without axes, no dynamic length may be 1"
            )
    ones = [1 if axis in axes else n for axis, n in enumerate(shape)]
    data = node.context.with_lengths(data, ones, "only an axis of length 1 can be squeezed")
    return node.context.builder.emit(relax.op.squeeze(data, axes)) if axes else data


def _lengths(node: Node, k: int) -> list[Expr]:
    shape = _required(node, k, "shape")
    node.context.demand(all_of([compare(operator.ge, n, 0) for n in shape]), "a length is negative")
    return shape


def _expand(node: Node) -> Expr:
    (data, own), shape = node.shaped(0), _lengths(node, 1)
    rank = max(len(own), len(shape))
    pairs = zip(*([1] * (rank - len(lengths)) + lengths for lengths in (own, shape)), strict=True)
    wanted = [broadcast_length(node.context, n, m) for n, m in pairs]
    for m, length in zip(reversed(shape), reversed(wanted), strict=False):
        demand_broadcast(node.context, m, length)
    return expanded(node.context, data, wanted)


def _constant_of_shape(node: Node) -> Expr | None:
    if not any(map(is_symbolic, shape := _lengths(node, 0))):
        return None
    read = require("onnx.numpy_helper", "onnx").to_array
    value = read(node.attributes["value"]) if "value" in node.attributes else None
    fill = (
        relax.const(0, "float32") if value is None else relax.const(value.item(), value.dtype.name)
    )
    return node.context.builder.emit(relax.op.full([*map(int64, shape)], fill))


def _tile(node: Node) -> Expr:
    data, shape = node.shaped(0)
    counts = counted("repeats", node.integers(1, "repeats", len(shape)) or [], len(shape))
    return indexing.tiled(node.context, data, counts)


def _range(node: Node) -> Expr | None:
    if "float" in (dtype := dtype_of(node.tensor(node.name(2)))):
        return None
    first, end, step = (_required(node, k, "a bound")[0] for k in range(3))
    return Range.between(node.context, first, end, step).tensor(node.context, dtype)


INDEXING: dict[str, Callable[[Node], Any]] = {
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _scatter),
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Tile": _tile,
    "Range": _range,
}
