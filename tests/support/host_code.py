"""Following the host code of a CUDA function in Python, to learn which launches it would make.

The host code is integer arithmetic on sizes, with branches and loops around the launches. It is
translated once into Python closures, so that following it at new sizes makes no call into TVM.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx

from resize_tvm._tvm.expressions import Expr, element
from resize_tvm._tvm.host_code import ALLOCATE, FREE, IDENTITY
from resize_tvm.plan.program import Array
from topi_ref.sizes import Size, maximum, minimum

Frame = list[Any]
"""The values of the variables, by slot. Slot 0 is the list of the launches so far."""
Step = Callable[[Frame], Any]


@dataclass(frozen=True, slots=True)
class Pointer:
    """The address of byte ``offset`` of an array in device memory."""

    array: Array
    offset: int = 0

    def __add__(self, nbytes: int) -> Pointer:
        return Pointer(self.array, self.offset + nbytes)

    __radd__ = __add__


def _truncated_quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "LShift": operator.lshift,
}
"""The operations that can overflow."""
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Div": _truncated_quotient,
    "Mod": lambda a, b: a - b * _truncated_quotient(a, b),
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": minimum,
    "Max": maximum,
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "RShift": operator.rshift,
}
_ERRORS = {"ValueError": ValueError, "MemoryError": MemoryError}


class HostCode:
    """The host function ``func``, as TVM has it once the kernels are split off."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self._slots: dict[Expr, int] = {}
        self._params = [(self._slot(param), self._open_lengths(param)) for param in func.params]
        self._body = self._statement(func.body)

    def __call__(self, arguments: Sequence[Array | Size]) -> list[tuple[str, list[Any]]]:
        """Each launch as its kernel's name and its arguments, which are ints and `Pointer`s."""
        frame: Frame = [[], *[None] * len(self._slots)]
        for (slot, lengths), given in zip(self._params, arguments, strict=True):
            if isinstance(given, Array):
                frame[slot] = Pointer(given)
                if len(lengths) == len(given.shape):
                    for own, n in zip(lengths, given.shape, strict=True):
                        if own:
                            frame[own] = n
            else:
                frame[slot] = given
        self._body(frame)
        return frame[0]

    def _slot(self, variable: Expr) -> int:
        return self._slots.setdefault(variable, len(self._slots) + 1)

    def _open_lengths(self, param: Expr) -> list[int]:
        """For each axis of a buffer, the slot of the variable that is its length, or else 0."""
        shape = getattr(param, "shape", ())
        return [self._slot(n) if isinstance(n, tirx.Var) else 0 for n in shape]

    def _assignment(self, variable: Expr, value: Step) -> Step:
        slot = self._slot(variable)
        return lambda frame: operator.setitem(frame, slot, value(frame))

    def _statement(self, node: tirx.Stmt | None) -> Step:
        match node:
            case None:
                return lambda frame: None
            case tirx.SeqStmt():
                steps = list(map(self._statement, node.seq))
                return lambda frame: [step(frame) for step in steps]
            case tirx.AttrStmt():
                return self._statement(node.body)
            case tirx.Evaluate():
                return self._value(node.value)
            case tirx.Bind():
                return self._assignment(node.var, self._value(node.value))
            case tirx.DeclBuffer():
                return self._assignment(node.buffer, self._value(node.data))
            case tirx.AllocBuffer():
                shape, size = list(map(self._value, node.buffer.shape)), node.buffer.dtype.itemsize
                return self._assignment(
                    node.buffer, lambda frame: _allocated(math.prod(n(frame) for n in shape) * size)
                )
            case tirx.BufferStore():
                memory, at, value = map(self._value, (node.buffer, *node.indices, node.value))
                return lambda frame: operator.setitem(memory(frame), at(frame), value(frame))
            case tirx.IfThenElse():
                holds = self._value(node.condition)
                then, otherwise = map(self._statement, (node.then_case, node.else_case))
                return lambda frame: then(frame) if holds(frame) else otherwise(frame)
            case tirx.For():
                return self._loop(node)
            case tirx.AssertStmt():
                return self._assertion(node)
        raise ValueError(f"cannot follow the host code: it has a {type(node).__name__} statement")

    def _loop(self, node: tirx.For) -> Step:
        slot, body = self._slot(node.loop_var), self._statement(node.body)
        first, count = self._value(node.min), self._value(node.extent)

        def run(frame: Frame) -> None:
            for i in range(first(frame), first(frame) + count(frame)):
                frame[slot] = i
                body(frame)

        return run

    def _assertion(self, node: tirx.AssertStmt) -> Step:
        holds, kind = self._value(node.condition), _ERRORS.get(node.error_kind.value, RuntimeError)
        message = "".join(part.value for part in node.message_parts)

        def run(frame: Frame) -> None:
            if not holds(frame):
                raise kind(message)

        return run

    def _value(self, node: Expr) -> Step:
        kind = type(node).__name__
        if isinstance(node, tirx.Var):
            return operator.itemgetter(self._slot(node))
        if isinstance(node, tirx.IntImm):
            number = int(node)
            return lambda frame: number
        if operation := _ARITHMETIC.get(kind) or _BINARY.get(kind):
            a, b = self._value(node.a), self._value(node.b)
            result: Step = lambda frame: operation(a(frame), b(frame))  # noqa: E731
            return _wrapped(result, element(node)) if kind in _ARITHMETIC else result
        if kind == "Cast":
            return _wrapped(self._value(node.value), element(node))
        if kind == "Not":
            a = self._value(node.a)
            return lambda frame: not a(frame)
        if kind == "Select":
            return self._choice(node.condition, node.true_value, node.false_value)
        if isinstance(node, tvm.ir.TensorLoad):
            memory, at = map(self._value, (node.source, *node.indices))
            return lambda frame: memory(frame)[at(frame)]
        if isinstance(node, tvm.ir.Call):
            return self._call(node.op.name.rpartition(".")[2], list(node.args))
        raise ValueError(f"cannot follow the host code: it has a {kind} expression")

    def _choice(self, *parts: Expr) -> Step:
        holds, then, otherwise = map(self._value, parts)
        return lambda frame: then(frame) if holds(frame) else otherwise(frame)

    def _call(self, op: str, args: list[Expr]) -> Step:
        if op == "call_ffi_kernel":
            name, values = str(args[0].value), list(map(self._value, args[1:]))
            return lambda frame: frame[0].append((name, [value(frame) for value in values]))
        if op in ("call_extern", "tvm_call_packed"):
            op, *args = str(args[0].value), *args[1:]
        # Each of these returns the address that it is given.
        if op in ("buffer_data", "reinterpret", "memmove"):
            return self._value(args[0])
        if op == "if_then_else":
            return self._choice(*args)
        if op == "tvm_stack_alloca":
            return lambda frame: defaultdict(int)
        if op == ALLOCATE:
            nbytes = self._value(args[2])
            return lambda frame: _allocated(nbytes(frame))
        if op in (FREE, IDENTITY):  # The second gives the device's number.
            return lambda frame: 0
        raise ValueError(f"cannot follow the host code: it calls {op}")


def _allocated(nbytes: int) -> Pointer:
    return Pointer(Array((nbytes,), "uint8"))


def _wrapped(value: Step, dtype: str) -> Step:
    """``value``, wrapped around to fit ``dtype`` as compiled code would."""
    if dtype == "bool":
        return lambda frame: bool(value(frame))
    half = 1 << int(dtype.lstrip("uint")) - 1
    low, high = (0, 2 * half) if dtype.startswith("u") else (-half, half)

    def wrapped(frame: Frame) -> Any:
        result = value(frame)
        if type(result) is int and not low <= result < high:
            return (result - low) % (high - low) + low
        return result

    return wrapped
