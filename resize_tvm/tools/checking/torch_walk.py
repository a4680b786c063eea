"""Finds the resizes of an exported torch program, from the shapes that the export recorded."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from ...frontends import torch_calls, torch_guards
from ...frontends.extras import require
from ...frontends.sampling_calls import TORCH_SAMPLERS, torch_sampling
from ...frontends.torch_guards import Guard
from .runs import observe_torch
from .sites import (
    ResizeCall,
    Site,
    after_run,
    ask_for,
    check_names,
    pattern,
    run_failed,
    sampling_site,
)
from .torch_inputs import Symbols, bind, concrete_inputs, lengths_of

torch = require("torch", "torch")

_REMEDY = "check a module that makes this call at a typical size"
_RESIZES = torch_calls.UPSAMPLES + torch_calls.AREAS
_PYTHON: dict[str, Any] = {
    **vars(math),
    **vars(operator),
    **{
        "sym_max": max,
        "sym_min": min,
        "sym_float": float,
        "sym_not": operator.not_,
        "round": round,
    },
    "sym_ite": lambda condition, yes, no: yes if condition else no,
}
"""The operations that a guard may use, on Python numbers."""


class _Unbound(Exception):
    """Raised when a length depends on symbols that have no value. ``args`` are those symbols."""


def _example(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, torch.fx.Node) else node


def _resolved(value: Any, symbols: Symbols) -> Any:
    if isinstance(value, list | tuple):
        return [_resolved(item, symbols) for item in value]
    value = _example(value)
    if not isinstance(value, torch.SymInt | torch.SymFloat):
        return value
    number = value.node.expr.subs(symbols)
    if number.free_symbols:
        raise _Unbound(*number.free_symbols)
    return int(number) if isinstance(value, torch.SymInt) else float(number)


def _nodes(
    module: Any, names: Sequence[str], path: tuple[str, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Yields (path, node) for each call of ``names``, in subgraphs such as cond's too."""
    for node in module.graph.nodes:
        if node.op == "get_attr":
            if isinstance(inner := attrgetter(node.target)(module), torch.fx.GraphModule):
                yield from _nodes(inner, names, (*path, node.target))
        elif getattr(node.target, "__name__", "") in names:
            owners = [owner for owner, _ in node.meta.get("nn_module_stack", {}).values()]
            yield "/".join(filter(None, (*path, *owners[-1:], node.name))), node


def _call(node: Any, symbols: Symbols) -> ResizeCall | None:
    """Returns the call that ``node`` makes, or None for a global average, which is not a resize."""
    source, arguments = torch_calls.aten_arguments(node.target, node.args, node.kwargs)
    if arguments["mode"] == "area" and all(
        isinstance(m, int) and m == 1 for m in arguments["size"]
    ):
        return None
    x = _example(source)
    shape, arguments = (
        _resolved(x.shape, symbols),
        {name: _resolved(value, symbols) for name, value in arguments.items()},
    )
    if arguments["mode"] == "area" and len(arguments["size"]) == len(shape) - 1:
        shape = [1, *shape]
    arguments = torch_calls.settle_size(shape[2:], arguments)
    arguments["antialias"] = arguments["antialias"] or None
    arguments["channels_last"] = (torch_calls.is_channels_last(x) and shape[1] > 1) or None
    return ResizeCall.of("torch", shape, str(x.dtype).removeprefix("torch."), arguments)


def _site(name: str, node: Any, symbols: Symbols, guards: Mapping[Guard, bool]) -> Site | None:
    """Returns the site of ``node``. ``guards`` is the result of `broken_guards`."""
    if node.target.__name__ in TORCH_SAMPLERS:
        kind, tensors, keywords = torch_sampling(node.target.__name__, node.args, node.kwargs)
        shapes = [_resolved(_example(x).shape, symbols) for x in tensors]
        keywords = {key: _resolved(value, symbols) for key, value in keywords.items()}
        dtype = str(_example(tensors[0]).dtype).removeprefix("torch.")
        return sampling_site(name, "torch", kind, shapes, dtype, keywords)
    if (call := _call(node, symbols)) is None:
        return None
    _, given = torch_calls.aten_arguments(node.target, node.args, node.kwargs)
    if guard := torch_guards.freezing(list(guards), given["size"] or given["scale_factor"]):
        note = f"it is frozen by a guard, which stock TVM drops: {guard.message}"
        return Site(name, "torch", call, notes=(note,), broken_guard=str(guard) * guards[guard])
    return Site(name, "torch", call)


def broken_guards(program: Any, inputs: Mapping[str, Any], symbols: Symbols) -> dict[Guard, bool]:
    """Maps each guard of ``program`` to whether it is known to fail for ``symbols``."""
    lengths, guards = {}, {}
    for name, example in inputs.items():
        for axis, n in enumerate(example.shape) if hasattr(example, "shape") else [(None, example)]:
            with suppress(_Unbound):
                lengths[torch_guards.length_name(name, axis)] = _resolved(n, symbols)
    with suppress(ValueError):  # Our importer reports a guard that cannot be read.
        guards = dict.fromkeys(torch_guards.guards(program), False)
    for guard in guards:
        with suppress(ArithmeticError, LookupError, TypeError, ValueError):
            guards[guard] = not guard.holds(_PYTHON, lengths)
    return guards


def program_sites(
    program: Any, given: Mapping[str, Any], sampling: bool
) -> tuple[list[Site], list[str]]:
    """Returns the sites of an ``ExportedProgram``, and notes on its guards.

    ``sampling`` includes the sampling operators.
    """
    inputs = {node.name: _example(node) for node in torch_guards.user_inputs(program)}
    check_names(given, inputs, inputs)
    symbols = bind(program, inputs, given)
    guards, names = (
        broken_guards(program, inputs, symbols),
        (*_RESIZES, *(TORCH_SAMPLERS if sampling else ())),
    )

    def walk() -> list[Site]:
        sites: list[Site] = []
        needs = {}
        for name, node in _nodes(program.graph_module, names):
            try:
                sites += filter(None, [_site(name, node, symbols, guards)])
            except _Unbound as lacking:
                kind = TORCH_SAMPLERS.get(node.target.__name__, "resize")
                sites.append(
                    Site(name, "torch", None, "its sizes depend on the data", _REMEDY, kind)
                )
                for key, example in inputs.items():
                    lengths = lengths_of(example)
                    if any(set(lacking.args) & getattr(n, "free_symbols", set()) for n in lengths):
                        needs[key] = pattern(lengths)
            except ValueError as error:
                raise ValueError(f"node {name!r}: {error}") from error
        if needs:
            raise ask_for(needs)
        return sites

    sites = walk()
    notes = [
        f"the given shapes break a guard: {g.message}" for g, broken in guards.items() if broken
    ]
    notes += [g.message for g, broken in guards.items() if g.frozen is not None and not broken]
    if any(site.remedy for site in sites):
        try:
            symbols |= observe_torch(program, concrete_inputs(program, given, symbols))
        except Exception as error:
            return run_failed(sites, "torch", error), notes
        sites = after_run(sites, walk(), "torch")
    return sites, notes
