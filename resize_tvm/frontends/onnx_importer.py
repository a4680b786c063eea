"""`from_onnx`: TVM's ONNX importer, extended with our converters.

Each node goes to the first of these that can take it:

1. `onnx_shapes`, which evaluates arithmetic on sizes at import time.
2. `onnx_resize`, `onnx_operators` or `onnx_indexing`, our converters.
3. TVM's converter.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import tvm
from tvm import IRModule, relax

from .._tvm.expressions import Expr, is_symbolic, plain
from .copies import with_compilable_copies
from .emit import naming
from .extras import require
from .lengths import Context
from .onnx_functions import inlined, node_opset
from .onnx_inputs import Node
from .onnx_nodes import (
    RESIZES,
    is_resize,
    is_standard,
    model_opset,
    node_arguments,
    node_attributes,
    node_label,
)
from .onnx_operators import CONVERTERS, check_result, prepared
from .onnx_resize import emit_resize
from .onnx_shapes import MOST_ENTRIES, ShapeTensor, evaluate, measured
from .tensors import as_tensor, entries, is_tensor, known_shape, shaped

onnx = require("onnx", "onnx")

from .._tvm.onnx_frontend import GraphImporter  # noqa: E402

_TVMS_TOO = ("Gather", "Reshape", "Slice", "Split", "Squeeze")
"""These go to TVM on constants, which it folds for its other converters, and at an unknown rank."""


class Importer(GraphImporter):
    """Converts resizes, arithmetic on sizes and `CONVERTERS`, and leaves other nodes to TVM."""

    own_operators = frozenset(CONVERTERS)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.shape_tensors: dict[str, ShapeTensor] = {}
        self.from_parameters: set[str] = set()
        """Values that depend on a parameter which the caller may replace."""
        self.concatenations: dict[str, list[str]] = {}
        self.names: dict[Any, Expr] = {}

    def remember_parameters(self, graph: Any) -> None:
        """Records the values of small initializers, before TVM turns them into inputs."""
        for tensor in graph.initializer:
            wanted = np.prod(tensor.dims) <= MOST_ENTRIES
            if wanted and (small := ShapeTensor.of(onnx.numpy_helper.to_array(tensor))):
                self.shape_tensors[tensor.name] = small
                self.from_parameters |= {tensor.name} if "float" in small.dtype else set()

    def convert_nodes(self, graph: Any) -> None:
        outer = self.opset
        for node in graph.node:
            self.opset = node_opset(node, outer)
            self.convert_node(node)
        self.opset = outer
        for output in graph.output:
            self.values[output.name] = self._tensor(output.name)

    def convert_node(self, node: Any) -> None:
        if node.op_type in RESIZES and not is_standard(node):  # TVM ignores the domain.
            raise ValueError(f"{node_label(node)}: unknown domain {node.domain!r}")
        context = Context(self.bb, node_label(node), self.names, self.declared)
        if node.op_type == "If":
            return self._choose(node)
        with naming(context.label):
            if self._evaluate(node, context):
                return
            result = self._convert(node, context)
            if result is None:
                self._hand_over(node, context)
            else:
                results = result if isinstance(result, list) else [result]
                self.values.update(zip(node.output, results, strict=True))
            for name in filter(None, node.output):
                self.values[name] = context.tidied(self.values[name])

    def _convert(self, node: Any, context: Context) -> Any:
        """Converts ``node`` with one of our converters, or returns None to leave it to TVM."""
        if is_resize(node):
            arguments = node_arguments(node, self.opset, self._numbers)
            return emit_resize(self.bb, context.label, self._tensor(node.input[0]), arguments)
        values: list[Any] = [self.values.get(name) for name in node.input if name]
        is_constant = all(isinstance(value, tvm.ir.GenericConst) for value in values)
        is_unranked = any(is_tensor(value) and value.ty.ndim < 0 for value in values[:1])
        if node.op_type not in CONVERTERS or (
            node.op_type in _TVMS_TOO and (is_constant or is_unranked)
        ):
            return None
        return CONVERTERS[node.op_type](
            Node(node, context, self.opset, self._tensor, self._numbers)
        )

    def _choose(self, node: Any) -> None:
        """Converts an If. Where the shapes decide it, the other branch may not even be valid."""
        condition = self._shape_tensor(node.input[0])
        if condition is None or condition.symbolic or node.input[0] in self.from_parameters:
            return self._hand_over(node, Context(self.bb))
        graph = node_attributes(node)["then_branch" if condition.items[0] else "else_branch"]
        self.values |= {tensor.name: self.constant(tensor) for tensor in graph.initializer}
        self.convert_nodes(graph)
        for name, result in zip(node.output, graph.output, strict=True):
            self.values[name] = self.values[result.name]
            if result.name in self.shape_tensors.keys() - self.from_parameters:
                self.shape_tensors[name] = self.shape_tensors[result.name]

    def convert_branch(self, graph: Any) -> Expr:
        def emit() -> list[Expr]:
            self.values |= {tensor.name: self.constant(tensor) for tensor in graph.initializer}
            self.convert_nodes(graph)
            return [self.values[output.name] for output in graph.output]

        scoped = ("values", "shape_tensors", "from_parameters", "concatenations", "names")
        outer = {name: getattr(self, name) for name in scoped}
        for name, known in outer.items():
            setattr(self, name, copy(known))
        body = self.in_own_scope(emit)
        for name, known in outer.items():
            setattr(self, name, known)
        return body

    def _shape_tensor(self, name: str) -> ShapeTensor | None:
        if name in self.shape_tensors:
            return self.shape_tensors[name]
        value = self.values[name]
        if isinstance(value, relax.ShapeExpr):
            return ShapeTensor.listing([*map(plain, value.values)])
        if isinstance(value, tvm.ir.GenericConst) and np.prod(value.value.shape) <= MOST_ENTRIES:
            return ShapeTensor.of(value.value.numpy())
        return None

    def _evaluate(self, node: Any, context: Context) -> bool:
        """Tries to evaluate ``node`` at import time. Returns True if it needs no conversion."""
        measures = node.op_type in ("Shape", "Size")
        if measures and (lengths := self._lengths(node.input[0])) is not None:
            self.shape_tensors[node.output[0]] = measured(
                node.op_type, node_attributes(node), lengths
            )
            return True
        inputs = {name: self._shape_tensor(name) for name in node.input if name}
        if any(small is None for small in inputs.values()):
            return False
        attributes = node_attributes(node)
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        if node.op_type == "ConstantOfShape" and "value" in attributes:
            attributes["value"] = onnx.numpy_helper.to_array(attributes["value"])
        outputs = evaluate(node.op_type, attributes, [*map(inputs.get, node.input)])
        for name, small in zip(node.output, outputs, strict=False):
            self.shape_tensors[name] = small._replace(items=tuple(map(context.short, small.items)))
        if self.from_parameters.intersection(inputs):
            self.from_parameters.update(node.output)
        return bool(outputs) and node.output[0] not in self.from_parameters

    def _lengths(self, name: str) -> Sequence[Expr] | None:
        """Returns the shape of the value ``name``, or None if its rank is unknown."""
        if small := self._shape_tensor(name):
            return small.shape
        if not is_tensor(tensor := self.values[name]) or tensor.ty.ndim < 0:
            return None
        self.values[name], lengths = shaped(self.bb, tensor)
        return lengths

    def _tensor(self, name: str) -> Expr:
        """Returns the value ``name`` as a Relax tensor."""
        if name in self.from_parameters or name not in self.shape_tensors:
            value = self.values[name]
            if not isinstance(value, relax.ShapeExpr):
                return value
        small = self._shape_tensor(name)
        assert small is not None
        if not small.symbolic:
            return relax.const(np.array(small.items, small.dtype).reshape(small.shape), small.dtype)
        tensor = as_tensor(self.bb, small.items, small.dtype)
        return (
            tensor if len(small.shape) == 1 else self.bb.emit(relax.op.reshape(tensor, small.shape))
        )

    def _hand_over(self, node: Any, context: Context) -> None:
        """Passes ``node`` to TVM's converter, with its inputs in the forms that TVM expects."""
        names, op = [name for name in node.input if name], node.op_type
        values = [*map(self._tensor, names)]
        values = prepared(context, node, values)
        if op == "Concat":
            self.concatenations[node.output[0]] = names
        before = {name: self.values[name] for name in names if name in self.values}
        self.values.update(zip(names, values, strict=True))
        super().convert_node(node)
        self.values.update(before)
        check_result(context, node, self.values.get(node.output[0]))

    def _numbers(self, name: str) -> Any:
        """Returns a short 1-D value, such as sizes, as a list; or as a tensor if none is known."""
        if small := self._shape_tensor(name):
            return list(small.items)
        parts = [self._numbers(part) for part in self.concatenations.get(name, ())]
        shapes = [[len(part)] if isinstance(part, list) else known_shape(part) for part in parts]
        if not parts or not all(shape and not is_symbolic(shape[0]) for shape in shapes):
            return self.values[name]
        # Read a Concat part by part, to keep constant entries for the batch and channels constant.
        lists = (p if isinstance(p, list) else entries(self.bb, p, MOST_ENTRIES) for p in parts)
        return [number for numbers in lists for number in numbers]


def from_onnx(
    model: Any,
    shape_dict: dict[str, list] | None = None,
    dtype_dict: str | dict[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> IRModule:
    """``tvm.relax.frontend.onnx.from_onnx``, with every Resize and Upsample as our operator."""
    if not isinstance(model, onnx.ModelProto):
        kind = type(model).__name__
        raise TypeError(f"from_onnx takes a ModelProto, as onnx.load returns, not {kind}")
    if model.ir_version < 3:
        raise ValueError(f"ONNX IR version {model.ir_version} is not supported: 3 is the oldest")
    try:
        onnx.checker.check_model(model)
    except Exception as error:  # As in TVM: the checker rejects many models that run well.
        warnings.warn(str(error), stacklevel=2)
    if opset is not None and opset < model_opset(model):
        warnings.warn(f"reading a model of opset {model_opset(model)} as {opset}", stacklevel=2)
    graph = inlined(model)
    importer = Importer(shape_dict, dtype_dict, keep_params_in_input, sanitize_input_names)
    if keep_params_in_input:
        importer.remember_parameters(graph)
    mod = importer.from_onnx(graph, model_opset(model) if opset is None else opset)
    return with_compilable_copies(mod)
