"""Emits our resize operator into a Relax module, as a ``call_tir`` that any target can compile.

    static lengths     call_tir(resize, [x, starts, weights, ...])    the tables are constants
    dynamic lengths    call_tir(resize, [x, sizes...])                it computes its tables

The static form also carries its `Spec` as an attribute. Both are marked opaque to fusion, so that
`OptimizeResize` can recognize them before or after TVM's own passes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvm import relax, te, tirx

from topi_ref.conventions.arguments import as_scale
from topi_ref.sizes import Size
from topi_ref.spec import Spec

from .._tvm.expressions import Expr, is_symbolic
from .._tvm.precision import keeping_dtype
from ..compute.passes import AxisTaps, resample
from ..compute.planned import SPEC, Variables, compute_resize
from ..compute.taps import Taps
from ..kernels.tables import axis_tables
from ..plan.plan import Pass, Plan
from ..plan.program import Array, Call, Program
from ..runtime.host import fill_tables
from .host_calls import check_limits
from .scalars import typed
from .tensors import dtype_of, shaped

OPAQUE = 8
"""The ``op_pattern`` of a function that never fuses."""


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Re-raises errors as `ValueError`, with ``label``, the name of a node, before the message."""
    try:
        yield
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(f"{label}: {error}") from error


def stand_in(n: Expr, scale: Expr = 1) -> int:
    """Returns ``n`` if it is static, or else a small placeholder length.

    The conventions take only integers, so a dynamic resize has its arguments validated on these
    placeholders. Each is large enough to leave one sample after ``scale``. If only axes that are
    not resized are symbolic, the resulting spec is valid for `emit_spec`.
    """
    if not is_symbolic(n):
        return n
    if is_symbolic(scale) or as_scale("a scale", scale) >= 1:
        return 1
    return math.ceil(min(1 / scale, 2.0**26)) + 1


def emit_spec(builder: relax.BlockBuilder, data: Expr, spec: Spec) -> Expr:
    """Emits ``spec`` on ``data``. Axes that are not resized may be symbolic: see `stand_in`."""
    data, shape = shaped(builder, data)
    if not spec.axes and spec.out_dtype == spec.dtype:
        return data
    func, constants = with_tables(_input(data), spec)
    for axis in spec.axes:
        shape[axis.axis] = axis.length
    return _call(builder, func, [data, *constants], shape, spec.out_dtype)


def with_tables(data: Expr, spec: Spec, flags: str = "int8") -> tuple[tirx.PrimFunc, list[Expr]]:
    """Returns a PrimFunc for ``spec`` that takes its tables as arguments, and those constants.

    ``data`` is a tensor or buffer with the input's shape and dtype. ``flags`` is the dtype to use
    for `Taps.inside`.
    """
    plan, passes = Plan.of(spec), []
    setup: list[Call] = []
    tables: dict[Array, te.Tensor] = {}
    for each in plan.ordered():
        arrays, call = axis_tables(each, each.width, plan.weights(each))
        taps = {
            name: _placeholder(
                a.shape, flags if name == "inside" else a.dtype, f"{name}{each.axis}"
            )
            for name, a in arrays.items()
        }
        tables.update(zip(arrays.values(), taps.values(), strict=True))
        passes.append(AxisTaps(each.axis, Taps(**taps), plan.weights(each)))
        setup.append(call)
    ends = Array(spec.shape, spec.dtype), Array(spec.out_shape, spec.out_dtype)
    arena = fill_tables(Program(*ends, tuple(setup), ()))
    constants = [relax.const(arena.view(a).copy(), str(table.dtype)) for a, table in tables.items()]
    x = _placeholder(data.shape, str(data.dtype), "x")
    y = resample(x, passes, spec.out_dtype, spec.fill, alpha=spec.alpha)
    func = te.create_prim_func([x, *tables.values(), y], "int64").with_attr(SPEC, spec.to_json())
    return func, constants


class DynamicResize:
    """Builds a resize of ``data`` whose sizes are symbolic.

    A `Pass` takes the planner's `Size` values, not Relax expressions. ``shape`` has the input's
    lengths in that form, and `size` and `out_length` convert others. Build the passes from those,
    and then call `emit`.
    """

    def __init__(self, builder: relax.BlockBuilder, label: str, data: Expr) -> None:
        self.builder, self.label = builder, label
        self.data, self.given_shape = shaped(builder, data)
        self.x, self.variables = _input(self.data), Variables()
        self.shape = self.variables.lengths("n", self.x.shape)
        self.arguments: dict[Expr, Expr] = {}
        self.lengths: dict[int, Expr] = {}

    def _parameter(self, value: Expr) -> Expr:
        """Returns a new PrimFunc parameter that receives ``value``, unless it is a constant."""
        if not is_symbolic(value):
            return value
        self.arguments[param := tirx.Var(f"size{len(self.arguments)}", "int64")] = value
        return param

    def size(self, value: Expr) -> Size:
        """Converts a Relax integer expression to a `Size`."""
        param = self._parameter(value)
        return self.variables.size(f"argument {getattr(param, 'name', '')}", param)

    def out_length(self, axis: int, value: Expr) -> Size:
        """Sets the result's length along ``axis`` to ``value``, and returns it as a `Size`."""
        self.lengths[axis] = value
        return self.variables.size(f"m{axis}", self._parameter(value))

    def emit(self, passes: Sequence[Pass], like: Spec, checks: Sequence[Expr] = ()) -> Expr:
        """Emits ``passes``, with the arithmetic, the fill and the output dtype of ``like``.

        ``checks``, and a check of the size limits, run before the output is allocated.
        """
        for check in (
            *checks,
            check_limits(self.builder, self.label, self.given_shape, self.lengths),
        ):
            self._parameter(check)
        # Run the innermost axis first, as torch does. The order changes uint8 results.
        inner_first = tuple(sorted(passes, reverse=True))
        plan = Plan(self.shape, like.dtype, inner_first, like.arithmetic, like.fill, like.out_dtype)
        y = compute_resize(self.x, plan, self.variables, keep=True)
        func = te.create_prim_func([self.x, *self.arguments, y], "int64")
        shape = [self.lengths.get(axis, n) for axis, n in enumerate(self.given_shape)]
        return _call(
            self.builder, func, [self.data, *self.arguments.values()], shape, like.out_dtype
        )


def _placeholder(shape: Sequence[Expr], dtype: str, name: str) -> te.Tensor:
    return te.placeholder(tuple(typed(n, "int64") for n in shape), dtype, name)


def _input(data: Expr) -> te.Tensor:
    """Returns a placeholder like ``data``, with a new variable for each symbolic length."""
    lengths = enumerate(data.ty.shape.values)
    shape = [tirx.Var(f"n{axis}", "int64") if is_symbolic(n) else n for axis, n in lengths]
    return _placeholder(shape, dtype_of(data), "x")


def _call(
    builder: relax.BlockBuilder,
    func: tirx.PrimFunc,
    arguments: Sequence[Expr],
    shape: Sequence[Expr],
    dtype: str,
) -> Expr:
    func = func.without_attr("global_symbol").with_attr("op_pattern", OPAQUE)
    kind = relax.TensorType([typed(n, "int64") for n in shape], dtype, arguments[0].ty.vdevice)
    arguments = [keeping_dtype(builder, argument) for argument in arguments]
    return builder.emit(relax.call_tir(builder.add_func(func, "resize"), arguments, kind))
