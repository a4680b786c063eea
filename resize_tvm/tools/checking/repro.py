"""Writes a failing node as a minimal, stand-alone pytest file that fails in the same way."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from topi_ref import resize
from topi_ref.atomic import replacing
from topi_ref.diagnose.compare import tolerance

from ..._tvm.versions import PINS
from ..tflite_model import one_resize
from . import sampler_engines
from .attempts import OK, Attempt
from .engines import IMPORTERS, OURS, RUNTIMES, STOCK, onnx_parts, torch_keywords
from .findings import Examined
from .pool import Pool
from .probes import sample, smaller
from .samplers import SamplingCall
from .sites import ResizeCall

_FILE = '''\
"""A resize that {engine} gets wrong, with apache-tvm {version}. Run this file with pytest."""

{imports}

NODE = {node}
FAULT = {fault}


def test_resize():
{body}

    vm = relax.VirtualMachine(tvm.compile({importer}(model), "llvm"), tvm.cpu())
    got = vm["main"]({arguments}){pick}.numpy()

    assert got.shape == expected.shape, FAULT
    np.testing.assert_allclose(
        got.astype(float), expected.astype(float), rtol=0, atol={tolerance:.2g}, err_msg=FAULT
    )
'''
_ONNX = """\
{arrays}
# What the ONNX standard gives.
{expected}

kind = helper.np_dtype_to_tensor_dtype
graph = helper.make_graph(
    [helper.make_node({node})],
    "resize",
    [{inputs}],
    [helper.make_tensor_value_info("y", kind(x.dtype), [None] * {rank})],
    [{constants}],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", {opset})], ir_version=9)"""
_TORCH = """\
class Resize(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, {keywords})

x = torch.tensor({x}, dtype=torch.{dtype})
expected = Resize()({example}).double().numpy()
model = torch.export.export(Resize(), ({example},))"""
_TORCH_SAMPLING = """\
class Sample(torch.nn.Module):
    def forward(self, {names}):
        return {home}.{operator}({names}, {numbers})

{tensors}
expected = Sample()({names}).double().numpy()
model = torch.export.export(Sample(), ({names},))"""


def _kind(attempt: Attempt) -> tuple[str, set[str]]:
    """Returns a failure's status and the words of its cause, without the numbers."""
    return attempt.status, set(re.findall(r"[A-Za-z_]+", attempt.cause)) - {"and"}


def _shrunk(pool: Pool, task: tuple[str, ResizeCall]) -> Attempt:
    """Minimizes a failing probe: each axis in turn is shortened while the same failure shows.

    The smaller call must still resize something, and the framework's own runtime must do no worse
    on it than on the original.
    """
    engine, probe = task
    runtime = RUNTIMES[probe.framework]
    failure, baseline = (pool.attempt(probe, each) for each in (engine, runtime))
    for axis in range(len(probe.shape)) if isinstance(probe, ResizeCall) else ():
        for call in smaller(failure.probe, axis):
            if call.spec.out_shape == call.shape and probe.spec.out_shape != probe.shape:
                continue
            if pool.attempt(call, runtime).status not in (OK, baseline.status):
                continue
            if _kind(attempt := pool.attempt(call, engine)) == _kind(failure):
                failure = attempt
                break
    return failure


def _literal(array: np.ndarray, column: int) -> str:
    """Formats ``array`` as nested lists indented to ``column``, with digits that round-trip."""
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    layout: Any = {"separator": ", ", "prefix": " " * column, "threshold": array.size}
    return np.array2string(array, 84, formatter={"all": str}, **layout)


def _array(name: str, array: np.ndarray) -> str:
    start = f"{name} = np.array("
    return f'{start}{_literal(array, len(start))}, "{array.dtype}")'


def _keywords(keywords: dict[str, Any]) -> list[str]:
    return [f"{name}={value!a}".replace("'", '"') for name, value in keywords.items()]


def _onnx_test(call: ResizeCall | SamplingCall) -> dict[str, Any]:
    if isinstance(call, SamplingCall):
        (op, opset, pairs), (feeds, constants) = call.node, sampler_engines.onnx_parts(call)
        arrays, attributes, fed = feeds | constants, dict(pairs), list(feeds)
        names, expected = list(arrays), call.expected()
    else:
        opset, op, names, small, attributes = onnx_parts(call.keywords)
        arrays, fed = {"x": sample(call), **small}, ["x", *(r for r in call.fed if r in small)]
        expected = resize(arrays["x"], call.spec)
    declare = 'helper.make_tensor_value_info("{0}", kind({0}.dtype), {0}.shape)'.format
    body = _ONNX.format(
        arrays="\n".join(_array(name, array) for name, array in arrays.items()),
        expected=_array("expected", expected),
        rank=expected.ndim,
        node=", ".join([f'"{op}"', str(names).replace("'", '"'), '["y"]', *_keywords(attributes)]),
        inputs=",\n     ".join(map(declare, fed)),
        constants=", ".join(f'numpy_helper.from_array({n}, "{n}")' for n in arrays if n not in fed),
        opset=opset,
    )
    imports = ["from onnx import helper" + ", numpy_helper" * ("numpy_helper" in body)]
    imports += ["from numpy import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", body))
    arguments = ", ".join(f"tvm.runtime.tensor({name})" for name in fed)
    return {"imports": imports, "body": body, "arguments": arguments, "pick": ""}


def _torch_sampling_test(call: SamplingCall) -> dict[str, Any]:
    tensors = dict(zip(sampler_engines.NAMES[call.operator], call.inputs(), strict=False))
    library = "torchvision" if call.operator == "roi_align" else "torch"
    body = _TORCH_SAMPLING.format(
        names=", ".join(tensors),
        home="torch.ops.torchvision" if library == "torchvision" else "torch.nn.functional",
        operator=call.operator,
        numbers=", ".join(map(ascii, sampler_engines.torch_numbers(call))).replace("'", '"'),
        tensors="\n".join(
            f"{name} = torch.tensor({_literal(x, len(name) + 16)}, dtype=torch.{x.dtype})"
            for name, x in tensors.items()
        ),
    )
    arguments = ", ".join(f"tvm.runtime.from_dlpack({name})" for name in tensors)
    imports = list({"import torch", f"import {library}"})
    return {"imports": imports, "body": body, "arguments": arguments, "pick": "[0]"}


def _torch_test(call: ResizeCall | SamplingCall) -> dict[str, Any]:
    if isinstance(call, SamplingCall):
        return _torch_sampling_test(call)
    packed = "x.movedim(1, -1).contiguous().movedim(-1, 1)"
    body = _TORCH.format(
        keywords=", ".join(_keywords(torch_keywords(call))),
        x=_literal(sample(call), len("x = torch.tensor(")),
        dtype=call.dtype,
        example=packed if "channels_last" in call.keywords else "x",
    )
    arguments = "tvm.runtime.from_dlpack(x)"
    return {"imports": ["import torch"], "body": body, "arguments": arguments, "pick": "[0]"}


def _tflite_test(call: ResizeCall) -> dict[str, Any]:
    digits = textwrap.wrap(one_resize(call.shape, call.dtype, **call.keywords).hex(), 80)
    lines = [
        _array("x", sample(call)),
        "# What TFLite's reference kernel gives.",
        _array("expected", resize(sample(call), call.spec)),
        f"# A model of one resize: {', '.join(_keywords(call.keywords))}.",
        "file = bytes.fromhex(",
        *(f'    "{line}"' for line in digits),
        ")",
        "model = tflite.Model.GetRootAsModel(file, 0)",
    ]
    arguments = "tvm.runtime.tensor(x)"
    return {
        "imports": ["import tflite"],
        "body": "\n".join(lines),
        "arguments": arguments,
        "pick": "",
    }


def source(name: str, engine: str, failure: Attempt) -> str:
    """Returns the test file's text. The node's name and the fault appear only as literals."""
    call = failure.probe
    writer: Any = {"onnx": _onnx_test, "tflite": _tflite_test, "torch": _torch_test}[call.framework]
    parts = writer(call)
    if isinstance(call, SamplingCall):
        allowed = call.tolerance
    else:
        allowed = tolerance(sample(call), call.spec, foreign=engine == STOCK)
    importer = IMPORTERS[call.framework]
    home = "resize_tvm" if engine == OURS else f"tvm.relax.frontend.{call.framework}"
    imports = ["import numpy as np", "import tvm", "from tvm import relax", *parts.pop("imports")]
    imports.append(f"from {home} import {importer}")
    return _FILE.format(
        engine=engine,
        version=PINS["apache-tvm"],
        imports="\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))),
        node=ascii(name),
        fault=ascii(failure.cause),
        body=textwrap.indent(parts.pop("body"), "    "),
        importer=importer,
        tolerance=allowed,
        **parts,
    )


def write(folder: Path, results: Sequence[Examined], pool: Pool) -> list[Path | None]:
    """Writes a test file for each failing node, and returns each node's path or None.

    The file tests resize-tvm if that is at fault, and otherwise stock TVM.
    """
    chosen = {
        row: (engine, each.faults[engine].probe)
        for row, each in enumerate(results)
        for engine in (STOCK, OURS)
        if engine in each.faults
    }
    failures = pool.each("shrinking", _shrunk, list(chosen.values()))
    paths: list[Path | None] = [None] * len(results)
    for row, task in chosen.items():
        name = results[row].finding.name
        words = re.findall(r"[a-z0-9]+", name.lower())
        paths[row] = path = folder / f"test_{row + 1:03}_{'_'.join(words)[-60:] or 'node'}.py"
        with replacing(path) as file:
            file.write(source(name, task[0], failures[task]).encode())
    return paths
