"""Converters for operators that often surround a resize, and that TVM gets wrong or refuses."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import tvm

from .._tvm.expressions import Expr, is_symbolic
from .broadcasting import agreeing, with_equal_axes
from .lengths import Context, all_of
from .onnx_indexing import INDEXING, in_bounds
from .onnx_inputs import Node, counted
from .onnx_nodes import node_attributes
from .padding import emit_pad
from .sampling import EMITTERS
from .sampling_calls import ONNX_SAMPLERS, onnx_sampling
from .scalars import calculate, compare
from .tensors import entries, known_shape, shaped

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_INDEXED = ("GatherElements", "GatherND")
_BROADCASTING = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Sum", "Mean", "Min", "Max", "PRelu", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift"),
}


def prepared(context: Context, node: Any, values: list[Any]) -> list[Any]:
    """Returns the inputs ``values`` with the lengths and indices that TVM relies on."""
    attributes, shapes = node_attributes(node), [known_shape(value) for value in values]
    if None not in shapes:
        _demand_enough(context, node, values)
        if equation := _equation(node.op_type, attributes, values):
            values = with_equal_axes(context, values, equation)
    if node.op_type in _BROADCASTING:
        return agreeing(context, values)
    if node.op_type == "MatMul":
        return agreeing(context, values, skipped=(-1, -2))
    if node.op_type == "Concat":
        return agreeing(context, values, [attributes["axis"]], broadcasts=False)
    if node.op_type in _INDEXED:
        return [values[0], in_bounds(context, node, *values[:2]), *values[2:]]
    if sum(any(map(is_symbolic, known_shape(value) or ())) for value in values) > 1:
        return [_as_declared(context, value) for value in values]
    return values


def _equation(op_type: str, attributes: dict[str, Any], values: list[Any]) -> str:
    """Returns the axes of a product's operands in Einsum's notation, or "" for other operators."""
    if op_type == "MatMul":
        return "k,k" if values[1].ty.ndim == 1 else "k,kn"
    if op_type == "Gemm":
        a, b = (
            "km" if attributes.get("transA") else "mk",
            "nk" if attributes.get("transB") else "kn",
        )
        return f"{a},{b}"
    return attributes["equation"].decode() if op_type == "Einsum" else ""


def _demand_enough(context: Context, node: Any, values: list[Any]) -> None:
    """Checks the lengths that TVM's TopK and SpaceToDepth take on trust."""
    attributes = node_attributes(node)
    if node.op_type == "TopK" and isinstance(values[-1], tvm.ir.GenericConst) and values[1:]:
        n = shaped(context.builder, values[0])[1][attributes.get("axis", -1)]
        k = values[1].value.numpy().item()
        context.demand(compare(operator.ge, n, k), "k is more than the axis has")
    if node.op_type == "SpaceToDepth":
        lengths = shaped(context.builder, values[0])[1][2:]
        tests = [compare(operator.eq, n % attributes["blocksize"], 0) for n in lengths]
        context.demand(all_of(tests), "blocksize does not divide the height and the width")


def _as_declared(context: Context, value: Any) -> Any:
    """Returns ``value`` with one variable for lengths of inputs that the file names alike."""
    if not (shape := known_shape(value)):
        return value
    message = "the model's inputs differ in a length for which its file has one name"
    return context.with_lengths(value, [*map(context.as_declared, shape)], message)


def check_result(context: Context, node: Any, result: Any) -> None:
    """Refuses a pooling with no output, for which onnxruntime would make one up."""
    if node.op_type in _POOLS:
        lengths = (known_shape(result) or [])[2:]
        context.demand(all_of([n >= 1 for n in lengths]), "the input is smaller than a window")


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
