"""A whole model of each framework, as `whole` needs it: its inputs, its runtime and its import."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from topi_ref.arrays import to_numpy
from topi_ref.engines.models import torch_tensor

from ...frontends.extras import require
from ...frontends.onnx_nodes import node_name
from ...frontends.torch_guards import user_inputs
from ..tflite_model import interpreter
from .runs import made_up, onnx_feeds, run_program, with_outputs

Feeds = dict[str, np.ndarray]
"""An array for each input, in the model's order."""
Growth = Callable[[int], int]

_OPEN_LENGTH = 32
"""The length of a dynamic ONNX axis other than the batch, where the user has given none."""


class Subject(Protocol):
    def feeds(self, grow: Growth) -> Feeds:
        """Returns the given inputs, with ``grow`` applied to each dynamic length."""

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        """Returns the outputs in the model's own runtime."""

    def imported(self) -> Any:
        """Returns the Relax module that our importer makes."""

    def exposed(self) -> tuple[Subject, list[tuple[str, str]]]:
        """Returns the model with each node's result as an output, and their names and operators."""


@dataclass
class OnnxSubject:
    model: Any
    given: Mapping[str, Any]

    def feeds(self, grow: Growth) -> Feeds:
        from .onnx_scopes import graph_inputs
        from .onnx_values import Value, supplied

        graph, inputs, given = self.model.graph, {}, dict(self.given)
        weights = {tensor.name for tensor in graph.initializer}
        for declared, value in zip(graph.input, graph_inputs(graph, given), strict=True):
            if (name := declared.name) in weights:
                continue
            value = supplied(name, value, given[name]) if name in given else value
            if value.data is None:
                fixed = Value(declared.type).lengths or [None] * len(value.lengths or ())
                own = [n or (_OPEN_LENGTH if k else 1) for k, n in enumerate(value.lengths or ())]
                shape = tuple(grow(n) if m is None else m for n, m in zip(own, fixed, strict=True))
                value = value.reshaped(shape)
                if getattr(given.get(name), "shape", None) != shape:
                    given.pop(name, None)
            inputs[name] = value
        return onnx_feeds(inputs, given)

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        from .onnx_values import run_onnxruntime

        return run_onnxruntime(self.model, feeds)

    def imported(self) -> Any:
        from ...frontends.onnx_importer import from_onnx

        return from_onnx(self.model)

    def exposed(self) -> tuple[Subject, list[tuple[str, str]]]:
        graph = self.model.graph
        used = {name for node in graph.node for name in node.input}
        used |= {output.name for output in graph.output}
        nodes = {
            name: (node_name(node), node.op_type)
            for node in graph.node
            for name in node.output
            if name
            and name in used
            and not ("Sequence" in node.op_type or "Optional" in node.op_type)
        }
        return OnnxSubject(with_outputs(self.model, nodes), self.given), [*nodes.values()]


@dataclass
class TorchSubject:
    program: Any
    given: Mapping[str, Any]
    is_exposed: bool = False

    def _symbols(self, tensors: Mapping[str, Any]) -> dict[Any, int]:
        from .torch_inputs import bind

        return bind(self.program, self._examples(), tensors)

    def _examples(self) -> dict[str, Any]:
        return {node.name: node.meta.get("val") for node in user_inputs(self.program)}

    def feeds(self, grow: Growth) -> Feeds:
        from .torch_inputs import concrete_inputs

        tensors = concrete_inputs(self.program, self.given, self._symbols(self.given))
        symbols = self._symbols(tensors)
        if (grown := {symbol: grow(n) for symbol, n in symbols.items()}) != symbols:
            tensors = concrete_inputs(self.program, {}, grown)
        return {name: to_numpy(x) for name, x in tensors.items()}

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        from .torch_walk import broken_guards

        torch, tensors = require("torch", "torch"), {k: torch_tensor(x) for k, x in feeds.items()}
        for guard, is_broken in broken_guards(
            self.program, self._examples(), self._symbols(tensors)
        ).items():
            if is_broken:
                raise ValueError(f"the program holds only where {guard}")
        results = run_program(torch.fx.Interpreter, self.program, tensors)
        if not self.is_exposed:  # The graph also returns the buffers that it has changed.
            pairs = zip(results, self.program.graph_signature.output_specs, strict=True)
            results = [x for x, spec in pairs if spec.kind.name == "USER_OUTPUT"]
        return [to_numpy(x) for x in results if x is not None]

    def imported(self) -> Any:
        from ...frontends.torch_importer import from_exported_program

        return from_exported_program(self.program, run_ep_decomposition=not self.is_exposed)

    def exposed(self) -> tuple[Subject, list[tuple[str, str]]]:
        from ...frontends.torch_programs import decomposed

        torch, program = require("torch", "torch"), decomposed(deepcopy(self.program))
        calls = [node for node in program.graph.nodes if node.op == "call_function"]
        nodes = [node for node in calls if isinstance(node.meta.get("val"), torch.Tensor)]
        program.graph.output_node().args = (tuple(nodes),)
        # An item of a tuple is named after the node that has computed the tuple.
        makers = [node.args[0] if node.target.__name__ == "getitem" else node for node in nodes]
        names = [(node.name, node.target.__name__) for node in makers]
        return TorchSubject(program, self.given, is_exposed=True), names


@dataclass
class TfliteSubject:
    """TVM imports a TFLite model with static shapes, so it runs at one size."""

    model: Any
    given: Mapping[str, Any]

    def _interpreter(self) -> Any:
        file = bytes(self.model._tab.Bytes)
        indices = {x["name"]: x["index"] for x in interpreter(file).get_input_details()}
        shapes = {indices[name]: getattr(x, "shape", x) for name, x in self.given.items()}
        return interpreter(file, shapes=shapes)

    def feeds(self, grow: Growth) -> Feeds:
        inputs = self._interpreter().get_input_details()
        return {x["name"]: made_up(x["shape"].tolist(), x["dtype"]) for x in inputs}

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        runner = self._interpreter()
        for x in runner.get_input_details():
            runner.set_tensor(x["index"], feeds[x["name"]])
        runner.invoke()
        return [runner.get_tensor(y["index"]) for y in runner.get_output_details()]

    def imported(self) -> Any:
        from ...frontends.tflite_importer import from_tflite

        return from_tflite(self.model, {name: x.shape for name, x in self.feeds(int).items()})

    def exposed(self) -> tuple[Subject, list[tuple[str, str]]]:
        raise NotImplementedError("TVM's importer cannot return a TFLite model's inner tensors")


SUBJECTS: dict[str, Callable[[Any, Mapping[str, Any]], Subject]] = {
    "onnx": OnnxSubject,
    "torch": TorchSubject,
    "tflite": TfliteSubject,
}
