"""The inputs of a torch model: values for its symbolic sizes, and tensors to run it on."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from ...frontends.extras import require
from ...frontends.torch_guards import user_inputs
from .runs import made_up
from .sites import check_names, given_shape, pattern

torch = require("torch", "torch")

Symbols = dict[Any, int]


def _expression(number: Any) -> Any:
    """Returns a Python number, or the SymPy expression of a symbolic one."""
    if not isinstance(number, torch.SymInt | torch.SymFloat):
        return number
    expression = number.node.expr
    return int(expression) if expression.is_Integer else expression


def lengths_of(example: Any) -> list[Any]:
    """Returns the lengths of a tensor input. An integer input counts as one length."""
    return [*map(_expression, getattr(example, "shape", [example]))]


def bind(program: Any, inputs: Mapping[str, Any], given: Mapping[str, Any]) -> Symbols:
    """Solves for the program's symbolic sizes, from the ``given`` input shapes."""
    symbols: Symbols = {}
    for name, numbers in given.items():
        lengths = lengths_of(inputs[name])
        shape = given_shape(name, [numbers] if isinstance(numbers, int) else numbers, lengths)
        for length, n in zip(lengths, shape, strict=True):
            if isinstance(length, int):
                continue
            rest = length.subs(symbols) - n
            for symbol in rest.free_symbols:  # torch allows only a * symbol + b here.
                symbols[symbol] = int(-rest.subs(symbol, 0) / rest.coeff(symbol))
            bounds = program.range_constraints.get(length)
            # torch records a lower bound of 2 for lengths that may well be 1.
            inside = bounds is None or (
                n <= bounds.upper and (n >= bounds.lower or bounds.lower <= 2)
            )
            if length.subs(symbols) != n or not inside:
                raise ValueError(
                    f"input {name!r} cannot have shape {pattern(shape)}: the program was exported "
                    f"for {lengths} with {program.range_constraints}"
                )
    return symbols


def _made_up(shape: Any, dtype: Any) -> Any:
    array = made_up(
        shape,
        "float32" if dtype.is_floating_point else "uint8" if dtype == torch.uint8 else "int32",
    )
    return torch.from_numpy(array).to(dtype)


def concrete_inputs(program: Any, given: Mapping[str, Any], symbols: Symbols) -> dict[str, Any]:
    """Returns each input: the given tensor, else the example if it fits, else a synthetic one."""
    nodes, values = user_inputs(program), {}
    examples = [None] * len(nodes)
    if program.example_inputs:
        examples = program.call_spec.in_spec.flatten_up_to(program.example_inputs)
    for node, example in zip(nodes, examples, strict=True):
        traced = node.meta.get("val")
        if not isinstance(traced, torch.Tensor):
            values[node.name] = given.get(node.name, traced if example is None else example)
            continue
        example = given[node.name] if hasattr(given.get(node.name), "shape") else example
        shape = [n if isinstance(n, int) else n.subs(symbols) for n in lengths_of(traced)]
        lengths = zip(shape, getattr(example, "shape", [2] * len(shape)), strict=True)
        shape = [int(n) if getattr(n, "is_number", True) else default for n, default in lengths]
        fits = example is not None and list(example.shape) == shape
        values[node.name] = torch.as_tensor(example) if fits else _made_up(shape, traced.dtype)
    return values


def exported(module: Any, given: Any) -> Any:
    """Exports an ``nn.Module``, for a tuple of arguments or for inputs by name."""
    args, kwargs = (given if isinstance(given, tuple) else (given,)), {}
    if isinstance(given, Mapping):
        signature = inspect.signature(module.forward).parameters
        plain = {
            k: p for k, p in signature.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        check_names(given, plain if len(plain) == len(signature) else given, plain)
        missing = [k for k, p in plain.items() if p.default is p.empty and k not in given]
        if missing:
            raise ValueError(
                f"a module needs a shape or a tensor: give inputs={{{missing[0]!r}: ...}}"
            )
        weights = (p.dtype for p in module.parameters() if p.is_floating_point())
        dtype = next(weights, torch.float32)
        args, kwargs = (), {name: _tensor(name, value, dtype) for name, value in given.items()}
    try:
        return torch.export.export(module, args, kwargs)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"torch.export cannot trace the module: {reason}") from error


def _tensor(name: str, value: Any, dtype: Any) -> Any:
    if isinstance(value, list | tuple) and all(isinstance(n, int) for n in value):
        return _made_up(given_shape(name, value), dtype)
    return torch.as_tensor(value) if hasattr(value, "shape") else value
