"""An ONNX node as our converters see it: its inputs as tensors, integers and axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._tvm.expressions import Expr, is_symbolic
from .lengths import Context
from .onnx_nodes import node_attributes
from .tensors import known_shape, shaped, signed_entries


class Node(NamedTuple):
    """A node that is being converted, with what its converter needs.

    ``tensor(name)`` returns a value as a Relax tensor. ``numbers(name)`` returns it as a list, or
    as a tensor if it is known only at run time.
    """

    proto: Any
    context: Context
    opset: int
    tensor: Callable[[str], Expr]
    numbers: Callable[[str], Any]

    @property
    def attributes(self) -> dict[str, Any]:
        return node_attributes(self.proto)

    def name(self, k: int) -> str:
        """Returns the name of input ``k``, or "" if it is absent."""
        return self.proto.input[k] if k < len(self.proto.input) else ""

    def shaped(self, k: int) -> tuple[Expr, list[Expr]]:
        """Returns input ``k`` and its lengths."""
        return shaped(self.context.builder, self.tensor(self.name(k)))

    def integers(self, k: int, attribute: str, count: int | None = None) -> list[Expr] | None:
        """Returns the integers of input ``k``, or of the ``attribute`` that earlier opsets have.

        ``count`` is their expected number, in case their tensor's type does not say.
        """
        if not self.name(k):
            return self.attributes.get(attribute)
        if isinstance(value := self.numbers(self.name(k)), list):
            return value
        if (shape := known_shape(value)) is not None and not any(map(is_symbolic, shape)):
            count = shape[0] if shape else 1
        if count is None:
            raise ValueError(f"the number of entries in {attribute} must be constant")
        return signed_entries(self.context.builder, value, count)

    def axes(self, k: int, rank: int) -> list[int]:
        """Returns the non-negative axes that input ``k`` or the attribute lists, or else all."""
        axes = self.integers(k, "axes")
        if axes is None:
            return list(range(rank))
        if any(map(is_symbolic, axes)):
            raise ValueError("axes must be constant")
        if not all(-rank <= a < rank for a in axes) or len({a % rank for a in axes}) < len(axes):
            raise ValueError(f"axes {axes} are not distinct axes of an input of rank {rank}")
        return [axis % rank for axis in axes]


def counted(name: str, numbers: list[Expr], count: int) -> list[Expr]:
    """Returns ``numbers``, of which there must be ``count``."""
    if len(numbers) != count:
        raise ValueError(f"{name} must have {count} entries, not {len(numbers)}")
    return numbers
