"""Calls that can be run, or written out as the source of a test that needs none of this package.

So a test for an upstream report runs the very code that showed the failure.
"""

from __future__ import annotations

import inspect
import pprint
import textwrap
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ..cached import cached_property

_WIDTH = 96


class Imported(NamedTuple):
    """The object at the dotted ``path`` in ``module``, which is imported when it is needed."""

    module: str
    path: str

    @property
    def value(self) -> Any:
        return reduce(getattr, self.path.split("."), import_module(self.module))


class Constant(NamedTuple):
    """An array, or other data, that the source assigns to the variable ``name``."""

    name: str
    value: Any


class Step:
    """The statement ``name = function(*arguments, **keywords)``, which runs once it is needed.

    An argument is a literal, an `Imported`, a `Constant`, a `Step`, or a list or dictionary of
    those. A function that is not `Imported` is copied into the source, so it may use no global
    but ``np`` and ``Any``.
    """

    def __init__(self, name: str, function: Any, /, *arguments: Any, **keywords: Any) -> None:
        self.name, self.function = name, function
        self.arguments, self.keywords = list(arguments), keywords

    @cached_property
    def value(self) -> Any:
        return _value(self.function)(*_value(self.arguments), **_value(self.keywords))


def _value(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_value(item) for item in argument]
    if isinstance(argument, dict):
        return {key: _value(item) for key, item in argument.items()}
    return argument.value if isinstance(argument, Imported | Constant | Step) else argument


def strided(values: np.ndarray, strides: tuple[int, ...]) -> np.ndarray:
    """Returns a copy of ``values`` that has these strides, in bytes."""
    memory = bytearray(int(np.dot(values.shape, strides)))
    copy: np.ndarray = np.ndarray(values.shape, values.dtype, memory, strides=strides)
    copy[...] = values
    return copy


class Source:
    """Collects the ``imports``, ``functions`` and ``statements`` that make up some steps."""

    def __init__(self) -> None:
        self.imports = {"import numpy as np"}
        self.functions: dict[str, str] = {}
        self.statements: dict[str, str] = {}

    def add(self, item: Any) -> str:
        """Adds whatever ``item`` needs, and returns the expression that stands for it."""
        if isinstance(item, Imported):
            self.imports.add(f"from {item.module} import {item.path.partition('.')[0]}")
            return item.path
        if isinstance(item, Constant | Step):
            text = self._call(item) if isinstance(item, Step) else self._literal(item)
            self.statements[item.name] = f"{item.name} = {text}"
            return item.name
        if isinstance(item, list):
            return f"[{', '.join(map(self.add, item))}]"
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key!a}: {self.add(each)}" for key, each in item.items()) + "}"
        if inspect.isfunction(item):
            self.imports.add("from typing import Any")
            self.functions[item.__name__] = inspect.getsource(item)
            return item.__name__
        if isinstance(item, float) and not np.isfinite(item):
            return f"float('{item}')"
        return ascii(item)

    def _call(self, step: Step) -> str:
        parts = [*map(self.add, step.arguments)]
        parts += [f"{name}={self.add(item)}" for name, item in step.keywords.items()]
        function, arguments = self.add(step.function), ", ".join(parts)
        if len(f"{step.name} = {function}({arguments})") > _WIDTH:
            arguments = "\n" + textwrap.indent(",\n".join(parts), "    ") + ",\n"
        return f"{function}({arguments})"

    def _literal(self, constant: Constant) -> str:
        """Formats an array as nested lists, with digits that read back exactly."""
        array = constant.value
        if not isinstance(array, np.ndarray):
            return pprint.pformat(array)
        if array.dtype.name == "bfloat16":
            self.imports.add("import ml_dtypes  # It gives NumPy bfloat16.")
            array = array.astype(np.float32)
        if not np.isfinite(array).all():
            self.imports.add("from numpy import inf, nan")
        indent = " " * len(f"{constant.name} = np.array(")
        layout: Any = {"separator": ", ", "prefix": indent, "threshold": array.size}
        lists = np.array2string(array, 84, formatter={"all": str}, **layout)
        text = f"np.array({lists}, {constant.value.dtype.name!a})"
        if constant.value.flags.c_contiguous:
            return text
        return f"{self.add(strided)}({text}, {constant.value.strides})"
