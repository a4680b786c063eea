"""Translating symbolic sizes into TVM expressions, or into a flat Python function."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from tvm import tirx

from topi_ref.sizes import Branch, Size, Symbol, translate

from .._tvm.expressions import Expr, int64

_IN_TIR = {"min": tirx.min, "max": tirx.max, "eq": tirx.EQ}
_ARITHMETIC = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "floordiv": ast.FloorDiv,
    "and_": ast.BitAnd,
    "or_": ast.BitOr,
}
_COMPARISONS = {"lt": ast.Lt, "le": ast.LtE, "eq": ast.Eq, "min": ast.Lt, "max": ast.Gt}


class UnboundVariable(LookupError):
    """A size depends on a variable that was given no value."""


def in_tir(op: str, *operands: Expr) -> Expr:
    """One operation of a `Symbol` as an int64 expression. A comparison gives 0 or 1."""
    if op == "variable":
        raise UnboundVariable(*operands)
    first, *rest = map(int64, operands)
    if op == "select":
        return tirx.Select(first != 0, *rest)
    return (
        first if op == "staged" else int64((_IN_TIR.get(op) or getattr(operator, op))(first, *rest))
    )


def as_expression(size: Size, done: dict[Symbol, Expr]) -> Expr:
    """``size`` in TIR, given the values of its variables in ``done``."""
    return translate(size, done, in_tir)


def as_function(tree: Any, variables: Sequence[Symbol], result: Callable[[Any], Any]) -> Any:
    """A function of ``variables`` that follows ``tree`` to a leaf, and returns ``result(leaf)``.

    ``result(leaf)`` may be nested tuples, and each symbol in them is replaced by its value. The
    function holds only the planner's arithmetic, so it is far faster than running the planner.
    """
    return _Writer(result).define("planned", tree, variables)


class _Writer:
    """Generates that function. Each leaf is a separate one, compiled when it is first reached."""

    def __init__(self, result: Callable[[Any], Any]) -> None:
        self.result, self.namespace, self.numbers = result, dict[str, Any](), count()

    def define(self, name: str, tree: Any, given: Iterable[Symbol]) -> Any:
        known = {each: self._name() for each in given}
        module: Any = ast.parse("def function(): pass")
        (function,) = module.body
        function.name, function.args.args = name, [ast.arg(v.id, **_HERE) for v in known.values()]
        function.body = self._block(tree, known, top=True)
        exec(compile(module, "<plan>", "exec"), self.namespace)
        return self.namespace[name]

    def _name(self) -> ast.Name:
        return ast.Name(f"v{next(self.numbers)}", ast.Load(), **_HERE)

    def _node(self, value: Any) -> ast.expr:
        if isinstance(value, ast.expr):
            return value
        if isinstance(value, int):
            return ast.Constant(value, **_HERE)
        self.namespace[(name := self._name()).id] = value
        return name

    def _block(self, tree: Any, outer: Mapping[Symbol, Any], top: bool = False) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        done = dict(outer)

        def assign(op: str, *operands: Any) -> ast.expr:
            target = ast.Name((name := self._name()).id, ast.Store(), **_HERE)
            body.append(ast.Assign([target], _in_python(op, *map(self._node, operands)), **_HERE))
            return name

        def value(item: Any) -> ast.expr:
            if type(item) is tuple:
                return ast.Tuple([*map(value, item)], ast.Load(), **_HERE)
            return self._node(translate(item, done, assign))

        if isinstance(tree, Branch):
            test = value(tree.condition)
            ways = self._block(tree.then, done), self._block(tree.otherwise, done)
            return [*body, ast.If(test, *ways, **_HERE)]
        if top:
            returned = value(self.result(tree))
        else:
            leaf = self._name()
            self.namespace[leaf.id] = lambda *given: self.define(leaf.id, tree, done)(*given)
            returned = ast.Call(leaf, [*done.values()], [], **_HERE)
        return [*body, ast.Return(returned, **_HERE)]


_HERE: Any = {"lineno": 1, "col_offset": 0}


def _in_python(op: str, first: ast.expr, *rest: ast.expr) -> ast.expr:
    if op in _ARITHMETIC:
        return ast.BinOp(first, _ARITHMETIC[op](), rest[0], **_HERE)
    if op not in _COMPARISONS:
        return ast.IfExp(first, rest[0], rest[1], **_HERE) if op == "select" else first
    test = ast.Compare(first, [_COMPARISONS[op]()], [*rest], **_HERE)
    return ast.IfExp(test, first, rest[0], **_HERE) if op in ("min", "max") else test
