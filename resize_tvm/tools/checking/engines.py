"""Runs one call as a model of a single node: in stock TVM, resize-tvm or its framework."""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from topi_ref.arrays import to_numpy
from topi_ref.engines import in_relax
from topi_ref.engines.models import INTERPOLATE, exported, onnx_model, resize_model, torch_tensor
from topi_ref.engines.runners import TARGET as TARGET
from topi_ref.engines.runners import run_onnxruntime
from topi_ref.engines.steps import Constant, Imported, Step

from ...frontends.extras import require
from ..tflite_model import interpret, one_resize
from .probes import sample
from .sampler_engines import NAMES, torch_function, torch_numbers
from .samplers import SamplingCall
from .sites import ResizeCall

STOCK, OURS = "stock TVM", "resize-tvm"
RUNTIMES = {"onnx": "onnxruntime", "tflite": "tflite", "torch": "torch"}
IMPORTERS = {"onnx": "from_onnx", "tflite": "from_tflite", "torch": "from_exported_program"}


class _Node(NamedTuple):
    """A ``model`` of one node, with the arrays to feed to it."""

    model: Step
    feeds: dict[str, Constant]


def _importer(framework: str, engine: str) -> Imported:
    home = "resize_tvm" if engine == OURS else f"tvm.relax.frontend.{framework}"
    return Imported(home, IMPORTERS[framework])


def load(framework: str) -> dict[str, Any]:
    """Imports the engines' libraries, and returns stock TVM's importer and ours by engine name."""
    require(RUNTIMES[framework], framework)
    return {engine: _importer(framework, engine).value for engine in (STOCK, OURS)}


def _resize_node(call: ResizeCall) -> _Node:
    x, keywords = Constant("x", sample(call)), call.keywords
    if call.framework == "onnx":
        return _Node(*resize_model(x.value, call.fed, **keywords))
    if call.framework == "tflite":
        file = Constant("file", one_resize(call.shape, call.dtype, **keywords))
        return _Node(Step("model", Imported("tflite", "Model.GetRootAsModel"), file), {"x": x})
    tensor = Step("tensor", torch_tensor, x, keywords.pop("channels_last", False))
    return _Node(Step("model", exported, INTERPOLATE, [tensor], **keywords), {"x": x})


def _sampling_node(call: SamplingCall) -> _Node:
    arrays = zip(NAMES[call.operator], call.inputs(), strict=False)
    feeds = {name: Constant(name, array) for name, array in arrays}
    if call.framework == "torch":
        tensors = [Step(f"{name}_tensor", torch_tensor, x) for name, x in feeds.items()]
        function = torch_function(call)
        return _Node(Step("model", exported, function, tensors, *torch_numbers(call)), feeds)
    (op, opset, attributes), size = call.node, call.keywords.get("size")
    constants = {"size": Constant("size", np.array(size, "int64"))} if size else {}
    graph = [*feeds, *constants], feeds, constants, len(call.out_shape)
    return _Node(Step("model", onnx_model, op, opset, *graph, **dict(attributes)), feeds)


@lru_cache(maxsize=1)  # The engines take turns on one call, and exporting a torch program is slow.
def _node(call: ResizeCall | SamplingCall) -> _Node:
    return _resize_node(call) if isinstance(call, ResizeCall) else _sampling_node(call)


def in_tvm(call: ResizeCall | SamplingCall, engine: str) -> Step:
    """Returns the step that runs ``call`` through the importer of ``engine``, unscheduled."""
    # Our importer keeps an upsample whole, so decomposing its program would only take time.
    upsample = isinstance(call, ResizeCall) and call.keywords.get("mode") != "area"
    whole = upsample and (call.framework, engine) == ("torch", OURS)
    options = {"run_ep_decomposition": False} if whole else {}
    node = _node(call)
    return in_relax(_importer(call.framework, engine), node.model, node.feeds, **options)


def run(call: ResizeCall | SamplingCall, engine: str, x: np.ndarray) -> np.ndarray:
    """Returns the result of ``call`` in ``engine``. ``x`` is the call's test input."""
    if engine == "tflite":
        return interpret(x, **call.keywords)
    if engine == "onnxruntime":
        return Step("got", run_onnxruntime, *_node(call)).value
    if engine != "torch":
        return in_tvm(call, engine).value
    function, tensors, *numbers = (model := _node(call).model).arguments
    if isinstance(call, SamplingCall) and call.operator == "roi_align":
        import_module("torchvision")  # It registers the operator.
        function = Imported("torch", "ops.torchvision.roi_align")
    return to_numpy(Step("got", function, *tensors, *numbers, **model.keywords).value)
