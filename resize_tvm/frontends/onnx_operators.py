"""Converters for operators that often surround a resize, and that TVM gets wrong or refuses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm

from .._tvm.expressions import Expr, is_symbolic
from .onnx_indexing import INDEXING
from .onnx_inputs import Node, counted
from .padding import emit_pad
from .sampling import EMITTERS
from .sampling_calls import ONNX_SAMPLERS, onnx_sampling
from .scalars import calculate
from .tensors import entries


def _pad(node: Node) -> Expr:
    attributes, (data, shape) = node.attributes, node.shaped(0)
    axes, fill = node.axes(3, len(shape)), attributes.get("value", 0)
    pads = counted("pads", node.integers(1, "pads", 2 * len(axes)) or [], 2 * len(axes))
    if node.name(2):
        fill = node.tensor(node.name(2))
        if isinstance(fill, tvm.ir.GenericConst):
            fill = fill.value.numpy().item() if fill.value.numpy().size else 0
    amounts = {axis: (pads[k], pads[k + len(axes)]) for k, axis in enumerate(axes)}
    mode = attributes.get("mode", b"constant").decode()
    return emit_pad(node.context, data, amounts, mode, fill)


def _center_crop_pad(node: Node) -> Expr:
    data, shape = node.shaped(0)
    axes = node.axes(2, len(shape))
    sizes = counted("shape", node.integers(1, "shape", len(axes)) or [], len(axes))
    amounts = {}
    for axis, m in zip(axes, sizes, strict=True):
        # If the difference is odd, the extra sample is added or removed at the end.
        before = calculate("truncdiv", m - shape[axis], 2, "int64")
        amounts[axis] = before, m - shape[axis] - before
    return emit_pad(node.context, data, amounts)


def _sample(node: Node) -> Expr:
    def size(name: str) -> list[Expr]:
        _, (*_, columns) = node.shaped(0)
        value = node.numbers(name)
        count = 4 if is_symbolic(columns) else columns + 1
        return value if isinstance(value, list) else entries(node.context.builder, value, count)

    name, tensors, keywords = onnx_sampling(node.proto, node.opset, size)
    return EMITTERS[name](node.context.builder, *map(node.tensor, tensors), **keywords)


CONVERTERS: dict[str, Callable[[Node], Any]] = {
    "Pad": _pad,
    "CenterCropPad": _center_crop_pad,
    **INDEXING,
    **dict.fromkeys(ONNX_SAMPLERS, _sample),
}
"""A converter that returns None leaves the node to TVM."""
