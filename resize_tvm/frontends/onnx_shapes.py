"""Evaluates at import time the small tensors in which an ONNX graph computes sizes.

Their entries may be symbolic, so the resize that reads them still gets a symbolic shape. For an
input of shape (1, 3, h, w)::

    Shape                  [1, 3, h, w]
    Slice from 2           [h, w]
    Mul by 2               [2 * h, 2 * w]
    Concat after [1, 3]    [1, 3, 2 * h, 2 * w]

A function here raises `LookupError` for a case that it leaves to TVM.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .._tvm.expressions import Expr, is_symbolic
from .scalars import calculate, cast_scalar, compare, nearest, select, settled, whole

MOST_ENTRIES = 16
"""The most entries in a `ShapeTensor`: enough for the roi of an input of rank 8."""
DTYPES = {1: "float32", 6: "int32", 7: "int64", 9: "bool", 11: "float64"}
"""The types that sizes are computed in, by ONNX's number for each."""


class ShapeTensor(NamedTuple):
    """A small tensor. ``items`` are Python numbers or symbolic expressions, in row-major order.

    A symbolic integer is an int64 whatever the ``dtype``, since Relax lengths have no other type.
    """

    items: tuple[Expr, ...]
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> ShapeTensor | None:
        """Converts ``array``, or returns None if it is too large or of another dtype."""
        if array.size > MOST_ENTRIES or array.dtype.name not in DTYPES.values():
            return None
        return cls(tuple(array.ravel().tolist()), array.dtype.name, array.shape)

    @classmethod
    def listing(cls, lengths: Sequence[Expr]) -> ShapeTensor:
        """Returns the 1-D int64 tensor of ``lengths``."""
        return cls(tuple(lengths), "int64", (len(lengths),))

    @property
    def symbolic(self) -> bool:
        return any(map(is_symbolic, self.items))

    @property
    def positions(self) -> np.ndarray:
        """An array of indices into ``items``. Rearrange it with NumPy, and then call `at`."""
        return np.arange(len(self.items)).reshape(self.shape)

    def at(self, positions: np.ndarray) -> ShapeTensor:
        """Returns the tensor of the entries at ``positions``."""
        if positions.size > MOST_ENTRIES:
            raise LookupError("not small")
        items = tuple(self.items[k] for k in positions.ravel())
        return ShapeTensor(items, self.dtype, positions.shape)


Attributes = dict[str, Any]
Input = ShapeTensor | None


def _known(value: Input, default: Any = None) -> Any:
    """Returns the entries of an optional input, which must be constant."""
    if value is not None and value.symbolic:
        raise LookupError("not a constant")
    return default if value is None else list(value.items)


def _axes(attributes: Attributes, axes: Input) -> Any:
    """Returns the axes, which are an attribute in early opsets and an input in later ones."""
    return tuple(_known(axes, attributes.get("axes", ()))) or None


def _constant(attributes: Attributes) -> ShapeTensor | None:
    ((name, value),) = attributes.items()
    dtype = {"int": "int64", "float": "float32"}[name.removeprefix("value_").removesuffix("s")]
    return ShapeTensor.of(np.array(value, dtype))


def _filled(attributes: Attributes, shape: ShapeTensor) -> ShapeTensor | None:
    value = ShapeTensor.of(attributes.get("value", np.zeros(1, "float32")))
    return value and value.at(np.broadcast_to(0, _known(shape)))


def _gather(attributes: Attributes, x: ShapeTensor, indices: ShapeTensor) -> ShapeTensor:
    picks = np.array(_known(indices), "int64").reshape(indices.shape)
    return x.at(np.take(x.positions, picks, attributes.get("axis", 0)))


def _slice(attributes: Attributes, x: ShapeTensor, *inputs: Input) -> ShapeTensor:
    given = zip((*inputs, *[None] * 4), ("starts", "ends", "axes", "steps"), strict=False)
    starts, ends, axes, steps = (_known(value, attributes.get(name)) for value, name in given)
    index = [slice(None)] * len(x.shape)
    for k, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(max(starts[k], -x.shape[axis]), ends[k], steps[k] if steps else 1)
    return x.at(x.positions[tuple(index)])


def _concat(attributes: Attributes, *parts: ShapeTensor) -> ShapeTensor:
    offsets = np.cumsum([0, *(len(x.items) for x in parts)])
    positions = [x.positions + offset for x, offset in zip(parts, offsets, strict=False)]
    every = parts[0]._replace(items=sum((x.items for x in parts), ()))
    return every.at(np.concatenate(positions, attributes["axis"]))


def _split(attributes: Attributes, x: ShapeTensor, sizes: Input = None) -> list[ShapeTensor]:
    axis, count = attributes.get("axis", 0), attributes["num_outputs"]
    lengths = _known(sizes, attributes.get("split")) or [-(-x.shape[axis] // count)] * count
    return [*map(x.at, np.split(x.positions, np.cumsum(lengths[:-1], dtype=int), axis))]


def _reshape(attributes: Attributes, x: ShapeTensor, shape: ShapeTensor) -> ShapeTensor:
    copies = not attributes.get("allowzero")
    lengths = [x.shape[k] if n == 0 and copies else n for k, n in enumerate(_known(shape))]
    return x.at(x.positions.reshape(lengths))


def _expand(_: Attributes, x: ShapeTensor, shape: ShapeTensor) -> ShapeTensor:
    return x.at(np.broadcast_to(x.positions, np.broadcast_shapes(x.shape, _known(shape))))


def _cast(value: Expr, dtype: str) -> Expr:
    if dtype == "bool":
        return settled(compare(operator.ne, value, 0))
    return cast_scalar(value, _work_dtype(dtype, value))


def _work_dtype(dtype: str, *values: Expr) -> str:
    return "int64" if dtype == "int32" and any(map(is_symbolic, values)) else dtype


def _each(function: Callable[..., Expr], dtype: str, *operands: ShapeTensor) -> ShapeTensor:
    """Applies ``function`` elementwise to the broadcast ``operands``, giving ``dtype``."""
    positions = np.broadcast_arrays(*(x.positions for x in operands))
    columns = [x.at(at).items for x, at in zip(operands, positions, strict=True)]
    items = tuple(_cast(function(*row), dtype) for row in zip(*columns, strict=True))
    return ShapeTensor(items, dtype, positions[0].shape)


def _combine(name: str, attributes: Attributes, *operands: ShapeTensor) -> ShapeTensor:
    dtype = operands[0].dtype
    if name == "mod" and "int" not in dtype:
        raise LookupError("Relax has no remainder of real lengths")
    if name == "mod" and attributes.get("fmod"):
        name = "truncmod"
    if name == "truediv" and "int" in dtype:
        name = "truncdiv"

    def pair(a: Expr, b: Expr) -> Expr:
        return calculate(name, a, b, _work_dtype(dtype, a, b))

    return _each(lambda *row: reduce(pair, row), dtype, *operands)


def _reduce(name: str, attributes: Attributes, x: ShapeTensor, axes: Input = None) -> ShapeTensor:
    if len(x.shape) != 1 or not x.items or attributes.get("noop_with_empty_axes"):
        raise LookupError("not the reduction of a list")
    total = _combine(name, {}, *map(x.at, x.positions))
    return total._replace(shape=(1,) * attributes.get("keepdims", 1))


def _clip(attributes: Attributes, x: ShapeTensor, *bounds: Input) -> ShapeTensor:
    for name, key, bound in zip(
        ("max", "min"), ("min", "max"), (*bounds, None, None), strict=False
    ):
        bound = ShapeTensor((attributes[key],), x.dtype, ()) if key in attributes else bound
        x = _combine(name, {}, x, bound._replace(shape=())) if bound else x
    return x


def _unary(function: Callable[[Expr], Expr], _: Attributes, x: ShapeTensor) -> ShapeTensor:
    return _each(function, x.dtype, x)


def _root(value: Expr) -> float:
    if is_symbolic(value):
        raise LookupError("Relax takes no call in a length")
    return math.sqrt(value)


def _test(function: Callable[..., Expr], _: Attributes, *operands: ShapeTensor) -> ShapeTensor:
    return _each(function, "bool", *operands)


_RELATIONS = {
    "Equal": "eq",
    "Less": "lt",
    "Greater": "gt",
    "LessOrEqual": "le",
    "GreaterOrEqual": "ge",
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Identity": lambda _, x: x,
    "Cast": lambda attributes, x: _each(lambda item: item, DTYPES[attributes["to"]], x),
    "CastLike": lambda _, x, like: _each(lambda item: item, like.dtype, x),
    "Concat": _concat,
    "Split": _split,
    "Gather": _gather,
    "Slice": _slice,
    "Unsqueeze": lambda given, x, axes=None: x.at(np.expand_dims(x.positions, _axes(given, axes))),
    "Squeeze": lambda given, x, axes=None: x.at(np.squeeze(x.positions, _axes(given, axes))),
    "Transpose": lambda given, x: x.at(np.transpose(x.positions, given.get("perm"))),
    "Reshape": _reshape,
    "Expand": _expand,
    "Neg": partial(_unary, operator.neg),
    "Abs": lambda _, x: _combine("max", {}, x, _each(operator.neg, x.dtype, x)),
    "Sqrt": partial(_unary, _root),
    "Round": partial(_unary, nearest),
    **{op: partial(_unary, partial(whole, op.lower())) for op in ("Floor", "Ceil")},
    "Reciprocal": lambda _, x: _combine("truediv", {}, ShapeTensor((1,), x.dtype, ()), x),
    "Div": partial(_combine, "truediv"),
    **{op: partial(_combine, op.lower()) for op in ("Add", "Sub", "Mul", "Mod", "Min", "Max")},
    "Clip": _clip,
    **{f"Reduce{op}": partial(_reduce, op.lower()) for op in ("Min", "Max")},
    "ReduceSum": partial(_reduce, "add"),
    "ReduceProd": partial(_reduce, "mul"),
    **{op: partial(_test, partial(compare, getattr(operator, f))) for op, f in _RELATIONS.items()},
    "Not": partial(_test, lambda a: select(a, False, True)),
    "And": partial(_test, lambda a, b: select(a, b, False)),
    "Or": partial(_test, lambda a, b: select(a, True, b)),
    "Where": lambda _, condition, yes, no: _each(select, yes.dtype, condition, yes, no),
}


def measured(op: str, attributes: Attributes, lengths: Sequence[Expr]) -> ShapeTensor:
    """Returns the output of a Shape or a Size node."""
    if op == "Size":
        return ShapeTensor((math.prod(lengths),), "int64", ())
    return ShapeTensor.listing(lengths[attributes.get("start") : attributes.get("end")])


def evaluate(op: str, attributes: Attributes, inputs: Sequence[Input]) -> list[ShapeTensor]:
    """Returns the outputs of a node, or [] to leave it to TVM. An absent input is None."""
    try:
        result = _OPERATORS[op](attributes, *inputs)
    except (ArithmeticError, LookupError, ValueError):
        return []
    return result if isinstance(result, list) else [result] if result else []
