"""Runs a whole model in its framework, as is needed to find shapes that depend on the data."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from ...frontends.extras import require


def made_up(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Returns a synthetic input: seeded noise for floats or bytes of two or more axes, else ones.

    Ones are valid as tokens, masks and parameters.
    """
    dtype = np.dtype(dtype)
    if len(shape) > 1 and (dtype.kind == "f" or dtype.name in ("int8", "uint8")):
        noise = np.random.default_rng(0).random(shape)
        return (noise if dtype.kind == "f" else 128 * noise).astype(dtype)
    return np.ones(shape, dtype)


def onnx_feeds(inputs: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns an array for the `Value` of each input. A length that is unknown is taken as 1."""
    feeds = {}
    for name, value in inputs.items():
        dtype = require("onnx.helper", "onnx").tensor_dtype_to_np_dtype(value.element)
        data = given[name] if hasattr(given.get(name), "shape") else value.data
        shape = [1 if n is None else n for n in value.lengths or ()]
        feeds[name] = made_up(shape, dtype) if data is None else np.asarray(data, dtype)
    return feeds


def with_outputs(model: Any, names: Collection[str]) -> Any:
    """Returns a copy of an ONNX ``model`` whose outputs are the tensors ``names``."""
    exposed = deepcopy(model)
    del exposed.graph.output[:]
    for name in names:
        exposed.graph.output.add(name=name)
    return exposed


def observe_onnx(
    model: Any, inputs: Mapping[str, Any], given: Mapping, names: Collection[str], folder: str
) -> dict[str, Any]:
    """Runs ``model`` on `onnx_feeds`, and returns the `Value` of each tensor in ``names``."""
    from .onnx_values import observed, run_onnxruntime

    arrays = run_onnxruntime(with_outputs(model, names), onnx_feeds(inputs, given), folder)
    return {k: observed(a) for k, a in zip(names, arrays, strict=True) if isinstance(a, np.ndarray)}


def observe_torch(program: Any, inputs: Mapping[str, Any]) -> dict[Any, int]:
    """Runs ``program`` and returns the value that each of its symbolic sizes took.

    ``inputs`` has a tensor or a number for each placeholder that is not a weight.
    """
    torch, symbols = require("torch", "torch"), {}

    class Watcher(torch.fx.Interpreter):  # type: ignore[name-defined]
        def run_node(self, node: Any) -> Any:
            result, example = super().run_node(node), node.meta.get("val")
            pairs = [(example, result)]
            if isinstance(example, torch.Tensor):
                pairs = list(zip(example.shape, result.shape, strict=True))
            for length, n in pairs:
                if isinstance(length, torch.SymInt) and length.node.expr.is_Symbol:
                    symbols[length.node.expr] = int(n)
            return result

    run_program(Watcher, program, inputs)
    return symbols


def run_program(interpreter: Any, program: Any, inputs: Mapping[str, Any]) -> Any:
    """Returns the results of the graph of ``program`` in a kind of ``torch.fx.Interpreter``."""
    torch = require("torch", "torch")
    weights = {**program.constants, **program.state_dict}
    # A program may change its buffers and its inputs, which belong to the caller.
    arguments = [
        inputs[spec.arg.name] if spec.arg.name in inputs else weights[spec.target]
        for spec in program.graph_signature.input_specs
    ]
    copies = [x.clone() if type(x) is torch.Tensor else x for x in arguments]
    with torch.no_grad():
        return interpreter(program.graph_module).run(*copies, enable_io_processing=False)
