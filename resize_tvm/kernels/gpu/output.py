"""The store at the end of a kernel, where the plan's epilogue is applied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import tirx

from ..._tvm.expressions import Expr, bits, element
from ...compute.rounding import round_to
from .cuda_builder import CudaBuilder
from .exact import exactly_rounded
from .memory import Vectors, decode, encode, stored_type


class Store(NamedTuple):
    """What a kernel is compiled to store: ``function(value, *operands)``, as ``dtype``.

    ``function`` is the epilogue, or None if there is none. The field ``operands`` has the dtype of
    each of the epilogue's other inputs.
    """

    dtype: str
    function: Callable[..., Any] | None = None
    operands: tuple[str, ...] = ()

    @property
    def arrays(self) -> list[str]:
        """The kernel's parameter names for the output, and then for each operand."""
        return ["y", *(f"operand{k}" for k in range(len(self.operands)))]


class Output:
    """The output and the operands of a kernel whose resize gives values of ``dtype``.

    A *position* is a list of offsets, one into each of these arrays, the output first.
    """

    def __init__(self, w: CudaBuilder, store: Store, dtype: str, lanes: int) -> None:
        self.w, self.store, self.dtype = w, store, dtype
        dtypes = map(stored_type, (store.dtype, *store.operands))
        self.y, *self.operands = map(w.array, store.arrays, dtypes)
        self.vectors = Vectors(w, self.y, lanes, callers=True)
        self.origin = [w.size("y_origin"), *(w.const(0) for _ in self.operands)]

    def stride(self, axis: str) -> Expr:
        """Returns the output's stride along the named ``axis``."""
        return self.w.size(f"y_{axis}")

    def moved(self, position: Sequence[Expr], **steps: Expr) -> list[Expr]:
        """Returns ``position`` moved along the named axes, as in ``moved(position, row=2)``."""
        w = self.w
        return [
            w.let("offset", sum((n * w.size(f"{name}_{axis}") for axis, n in steps.items()), at))
            for name, at in zip(self.store.arrays, position, strict=True)
        ]

    def finished(self, value: Expr, position: Sequence[Expr]) -> Expr:
        """Applies the epilogue at ``position``. ``value`` and the result are in `stored_type`."""
        w, (dtype, function, dtypes) = self.w, self.store
        if function is None:
            return w.let("value", value)
        stored = [value]
        stored += [array[at] for array, at in zip(self.operands, position[1:], strict=True)]
        numbers = map(_number, (w.let("stored", each) for each in stored), (self.dtype, *dtypes))
        result = exactly_rounded(function(*(w.let("number", each) for each in numbers)))
        if element(result) != dtype:
            result = round_to(w.let("result", result), dtype, interpolated=True)
        return w.let("value", encode(result))


def _number(stored: Expr, dtype: str) -> Expr:
    """Converts a stored element back to ``dtype``. A gather moves it as an unsigned integer."""
    if dtype == "bfloat16":
        return decode(stored, dtype)
    if dtype == "bool":
        return stored != tirx.const(0, element(stored))
    return stored if element(stored) == dtype else bits(stored, dtype)
