"""Finds the values outside a function that its code can read."""

from __future__ import annotations

import dis
import re
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .trusted import Opaque, is_stock

_COVERED = "name qualname doc module class dict init new call eq hash repr str setattr delattr"
_INTROSPECTION = {
    *(name for name in dir(types.FunctionType) + dir(type) if name.startswith("__")),
    *("__spec__", "__loader__", "__self__", "gi_frame", "cr_frame", "ag_frame", "tb_frame"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__builtins__"),
} - {f"__{name}__" for name in _COVERED.split()}
"""The attributes that lead from a covered value to others, such as ``__subclasses__``."""
_ATTRIBUTE = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"
_PADDING = "EXTENDED_ARG", "PUSH_NULL"
_GENERATORS = re.compile("default_rng|Random(State)?|SeedSequence|PCG64|MT19937")
_LOCAL = re.compile(r"LOAD_(FAST|DEREF|CLASSDEREF|FROM_DICT_OR_DEREF)")


def check_names(text: str) -> None:
    """Raises `Opaque` if ``text`` could name such an attribute, for `getattr` or `str.format`."""
    if found := _INTROSPECTION.intersection(re.findall(r"\w*_\w+", text)):
        raise Opaque(f"what {min(found)} gives")


@lru_cache(maxsize=1024)
def _steps(code: types.CodeType) -> list[dis.Instruction]:
    """Returns the instructions of ``code``, and then those of the functions within it."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return steps + [step for each in inner for step in _steps(each)]


def _followed(value: Any, steps: list[dis.Instruction], at: int) -> Iterator[Any]:
    """Follows ``module.a.b`` from the instruction ``at``, and yields what lies past the modules."""
    while isinstance(value, types.ModuleType) and steps[at + 1].opname in _ATTRIBUTE:
        at += 1
        value = getattr(value, steps[at].argval, Ellipsis)
    yield value
    after = steps[at + 1]
    if callable(value) and is_stock(value):
        seedless = "CALL" in after.opname or (after.opname, after.argval) == ("LOAD_CONST", None)
        if seedless and _GENERATORS.fullmatch(getattr(value, "__name__", "")):
            raise Opaque("a generator without a seed")
        # The key has only the name of a library's class, so it needs the constant that is read.
        member = getattr(value, after.argval, None) if after.opname in _ATTRIBUTE else None
        yield None if callable(member) else member


def _variables(step: dis.Instruction) -> tuple[str, ...]:
    """Since Python 3.13, one instruction may load or store two variables."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _imports(steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields each variable that an import statement binds, with its value."""
    source: Any = None
    value: Any = None
    for k, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, names = steps[k - 2].argval, steps[k - 1].argval
            try:
                source = value = __import__(step.argval, scope, None, names, level)
            except ImportError as error:
                raise Opaque(f"the missing module {step.argval}") from error
        elif step.opname == "IMPORT_FROM":
            value = getattr(source, step.argval, Ellipsis)
            source = source if names else value  # ``import a.b.c as d`` walks down from a.
        elif step.opname.startswith("STORE_") and steps[k - 1].opname.startswith("IMPORT_"):
            yield _variables(step)[0], value


def reads(function: Any) -> Iterator[Any]:
    """Yields the globals, builtins, closure and imports that ``function`` reads.

    For ``np.linalg.norm`` that is the function alone. A module itself is yielded only where the
    code does something else with it, such as passing it on.
    """
    code, scope = function.__code__, function.__globals__
    steps, bound = _steps(code), []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A cell is empty until its variable is assigned.
            bound.append((name, cell.cell_contents))
    bound += _imports(steps, scope)
    yield from (value for _, value in bound if not isinstance(value, types.ModuleType))
    modules = [(name, value) for name, value in bound if isinstance(value, types.ModuleType)]
    if any(step.argval in ("locals", "vars") for step in steps):
        yield from (module for _, module in modules)
    for k, step in enumerate(steps):
        if step.opname in _ATTRIBUTE:
            check_names(step.argval)
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            raise Opaque(f"the global {step.argval}, which it changes")
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            value = scope.get(step.argval, function.__builtins__.get(step.argval, Ellipsis))
            if value is not hash or code.co_name != "__hash__":
                yield from _followed(value, steps, k)
        elif _LOCAL.search(step.opname):
            *earlier, last = _variables(step)
            for module in (module for name, module in modules if name == last):
                yield from _followed(module, steps, k)
            if not step.opname.startswith("STORE_"):
                yield from (module for name, module in modules if name in earlier)
