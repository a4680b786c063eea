"""Runs a model of one output in each engine. Each function stands alone, as `Step` requires."""

from __future__ import annotations

from typing import Any

import numpy as np

TARGET = {"kind": "llvm", "opt-level": 0}
"""LLVM's optimizations should change no value, and would take most of the time."""


def run_relax(module: Any, feeds: dict, target: dict) -> np.ndarray:
    """Compiles an imported module unchanged, and runs it."""
    import tvm
    from tvm import relax

    executable = tvm.compile(module, tvm.target.Target(target))
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    result = main(*map(tvm.runtime.tensor, feeds.values()))
    return (result if hasattr(result, "numpy") else result[0]).numpy()


def run_topi(operator: Any, x: np.ndarray, target: dict, **arguments: Any) -> np.ndarray:
    """Compiles one TOPI operator without a schedule, and runs it."""
    import tvm

    data = tvm.te.placeholder(x.shape, x.dtype.name)
    result = operator(data, **arguments)
    out = tvm.runtime.empty([int(n) for n in result.shape], str(result.dtype))
    kernel = tvm.compile(tvm.te.create_prim_func([data, result]), tvm.target.Target(target))
    kernel(tvm.runtime.tensor(x), out)
    return out.numpy()


def run_onnxruntime(model: Any, feeds: dict) -> np.ndarray:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )
    return session.run(None, feeds)[0]


def run_onnx_reference(model: Any, feeds: dict) -> np.ndarray:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, feeds)[0]


def run_openvino(model: Any, feeds: dict) -> np.ndarray:
    import sys

    # Block the telemetry package, so that importing OpenVINO sends no usage data.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    # On some CPUs it would otherwise compute in bfloat16.
    options = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", options)
    return compiled([np.ascontiguousarray(x) for x in feeds.values()])[0]


def run_tract(model: Any, feeds: dict) -> np.ndarray:
    import tempfile

    import onnx
    import tract

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        runnable = tract.onnx().load(f"{folder}/model.onnx").into_model().into_runnable()
    outputs = runnable.run([np.ascontiguousarray(x) for x in feeds.values()])
    return outputs[0].to_numpy().copy()


def run_mnn(model: Any, feeds: dict) -> np.ndarray:
    import os
    import tempfile

    # MNN.tools wraps this converter, but importing that runs pip and sends usage data.
    import _tools
    import MNN
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        source, converted = f"{folder}/model.onnx", f"{folder}/model.mnn"
        onnx.save(model, source)
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", source, "--MNNModel", converted])
        if not os.path.exists(converted):
            raise RuntimeError("MNN's converter wrote no model")
        module = MNN.nn.load_module_from_file(converted, ["x"], ["y"])
    x = np.ascontiguousarray(feeds["x"])
    kinds = {"float32": MNN.expr.float, "int32": MNN.expr.int, "uint8": MNN.expr.uint8}
    if x.dtype.name not in kinds:
        raise NotImplementedError(f"MNN's Python API has no {x.dtype} tensors")
    data = MNN.expr.const(x, list(x.shape), MNN.expr.NCHW, kinds[x.dtype.name])
    if not (outputs := module.forward([data])):
        raise RuntimeError("MNN returned no output")
    y = MNN.expr.convert(outputs[0], MNN.expr.NCHW)
    return np.array(y.read())
