"""Imports the whole model in stock TVM and in resize-tvm, and lists the operators that fail.

An importer stops at its first error. To list every blocker, a second import, the *survey*, replaces
each failed node by a tensor of zeros and carries on.
"""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...frontends.extras import require
from ...frontends.onnx_functions import inlined, subgraphs
from ...frontends.onnx_nodes import model_opset, node_name
from ...frontends.torch_guards import unguarded
from . import engines, models
from .attempts import CANNOT_IMPORT, OK, UNCHECKED
from .engines import OURS
from .sites import message

_UNKNOWN = "TVM has no converter for it"

Failure = tuple[str, str, str]
"""An operator, the name of its node, and the cause."""


@dataclass(frozen=True)
class Blocker:
    """The ``nodes`` of one ``operator`` that an importer refuses. ``cause`` is the first one's."""

    operator: str
    nodes: tuple[str, ...]
    cause: str


@dataclass(frozen=True)
class Import:
    """The result of importing the whole model. ``cause`` is the error that the importer raised."""

    engine: str
    status: str
    cause: str = ""
    blockers: tuple[Blocker, ...] = ()


def attempt_import(source: Any, framework: str, engine: str) -> Import:
    """Imports a model, or the file at a path, without compiling it."""
    try:
        model = models.read(source, weights=True) if isinstance(source, Path) else source
    except ValueError as error:
        return Import(engine, UNCHECKED, str(error))
    if framework == "torch" and engine != OURS:
        # Stock TVM ignores guards, and decomposing would add some to the caller's program.
        model = unguarded(model)
    importer, failures = engines.load(framework)[engine], list[Failure]()
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            importer(model)
            return Import(engine, OK)
        except Exception as error:
            cause = message(error)
        # A survey that could not replace some value raises at its end, but has listed the blockers
        # by then.
        with suppress(Exception):
            # TFLite needs no survey: TVM's error already lists the operators that it lacks.
            if survey := {"onnx": _survey_onnx, "torch": _survey_torch}.get(framework):
                survey(model, engine == OURS, failures.append)
    groups: dict[str, list[Failure]] = {}
    for failure in failures:
        groups.setdefault(failure[0], []).append(failure)
    blockers = (
        Blocker(op, tuple(f[1] for f in group), group[0][2]) for op, group in groups.items()
    )
    return Import(engine, CANNOT_IMPORT, cause, tuple(blockers))


def _stand_in(builder: Any, shape: Any, dtype: str) -> Any:
    """Returns zeros to replace the output of a failed node, or None if that is not possible.

    Only a static float tensor of two or more axes is replaced. Any other may hold sizes or indices,
    whose values a later converter needs.
    """
    from tvm import relax

    static = shape is not None and len(shape) > 1 and all(isinstance(n, int) for n in shape)
    usable = static and "float" in dtype and math.prod(shape) > 0
    return builder.emit(relax.op.zeros(tuple(shape), dtype)) if usable else None


def _nested(node: Any) -> Iterator[Any]:
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from _nested(inner)


def _survey_onnx(model: Any, ours: bool, report: Callable[[Failure], None]) -> None:
    """Converts every node whose inputs are available, and reports those that fail."""
    from ..._tvm.onnx_frontend import GraphImporter
    from ...frontends.onnx_importer import Importer
    from .onnx_values import UNKNOWN, Value, onnx

    graph, lost, types = inlined(model) if ours else model.graph, set[str](), {}
    with suppress(Exception):  # Without inferred shapes, no failed node can be replaced by zeros.
        inferred = onnx.shape_inference.infer_shapes(model).graph
        types = {value.name: Value(value.type) for value in inferred.value_info}
    base: Any = Importer if ours else GraphImporter

    class Survey(base):
        inside = False

        def refuse_unknown(self, graph: Any) -> None:
            pass

        def convert_node(self, node: Any) -> None:
            if self.inside:
                return super().convert_node(node)
            unknown = [each for each in _nested(node) if not self.knows(each.op_type)]
            for each in unknown:
                report((each.op_type, node_name(each), _UNKNOWN))
            if not unknown and all(lost.isdisjoint(each.input) for each in _nested(node)):
                try:
                    self.inside = True
                    return super().convert_node(node)
                except Exception as error:
                    report((node.op_type, node_name(node), message(error)))
                finally:
                    self.inside = False
            for name in filter(None, node.output):
                value = types.get(name, UNKNOWN)
                dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element or 7).name
                self.values[name] = _stand_in(self.bb, value.shape, dtype)
                lost.update([name] * (self.values[name] is None))

    Survey({}, "float32").from_onnx(graph, model_opset(model))


def _survey_torch(program: Any, ours: bool, report: Callable[[Failure], None]) -> None:
    """`_survey_onnx` for an exported program, after the decompositions of its importer."""
    from ..._tvm.torch_frontend import ProgramImporter
    from ...frontends.torch_importer import Importer
    from ...frontends.torch_programs import decomposed

    torch, lost = require("torch", "torch"), set[Any]()
    importer = Importer() if ours else ProgramImporter()
    program = decomposed(program) if ours else program.run_decompositions()

    def convert(converter: Callable[[Any], Any] | None, node: Any) -> Any:
        if converter and lost.isdisjoint(node.all_input_nodes):
            try:
                return converter(node)
            except Exception as error:
                report((node.target.__name__, node.name, message(error)))
        result = None
        if isinstance(x := node.meta.get("val"), torch.Tensor):
            result = _stand_in(importer.block_builder, x.shape, str(x.dtype).removeprefix("torch."))
        lost.update([node] * (result is None))
        return result

    converters = dict(importer.convert_map)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if hasattr(module, "graph") else ():
            if node.op == "call_function":
                name = node.target.__name__
                importer.convert_map[name] = partial(convert, converters.get(name))
                if name not in converters:
                    report((name, node.name, _UNKNOWN))
    importer.from_exported_program(program, False, False, False, None)
