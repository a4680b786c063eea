"""The program for a CPU without row kernels: the TE compute as a routine, with scheduled loops."""

from __future__ import annotations

from typing import NamedTuple

from tvm import te, tirx

from topi_ref.sizes import is_known

from .._tvm.expressions import itemsize
from .._tvm.functions import size_vars
from ..compute.passes import AxisTaps, resample
from ..compute.taps import FIXED_WEIGHTS, Taps
from ..kernels.tables import axis_tables, prefixed
from ..plan.plan import MOST_UNROLLED, Plan
from ..plan.program import Arguments, Array, Call, Program
from ..schedules.llvm import schedule_loops


class PassKind(NamedTuple):
    """One pass without its sizes. ``taps`` is 0 for nearest, and None if it is an argument."""

    axis: int
    taps: int | None
    extrapolates: bool
    weights: str


class PortablePasses(NamedTuple):
    """`resample` as a routine, for all resizes of one rank, pair of dtypes and kinds of pass."""

    rank: int
    dtype: str
    out_dtype: str
    passes: tuple[PassKind, ...]
    fill: str
    threaded: bool

    def func(self) -> tirx.PrimFunc:
        sizes = size_vars(*(f"n{axis}" for axis in range(self.rank)))
        x = te.placeholder(tuple(sizes), self.dtype, "x")
        passes = []
        for axis, taps, extrapolates, kind in self.passes:
            name = f"axis{axis}"
            m, width = size_vars(f"{name}_m", f"{name}_width")
            sizes += [m, width]
            weights = shift = None
            if taps != 0:
                stored = FIXED_WEIGHTS.get(kind, kind)
                weights = te.placeholder((m, taps or width), stored, f"{name}_weights")
                if kind in FIXED_WEIGHTS:
                    shift = te.placeholder((1,), "int32", f"{name}_shift")
            inside = te.placeholder((m,), "int8", f"{name}_inside") if extrapolates else None
            start = te.placeholder((m,), "int32", f"{name}_start")
            passes.append(AxisTaps(axis, Taps(start, weights, shift, inside), kind))
        y = resample(x, passes, self.out_dtype, float(self.fill), name="y")
        tables = [table for each in passes for table in each.taps if table is not None]
        return schedule_loops(te.create_prim_func([x, y, *tables, *sizes]), self.threaded)


def portable_program(plan: Plan, threaded: bool) -> Program:
    """The program of a dense plan. It has one run call."""
    shape, places = plan.merged_shape()
    x, y = Array(plan.shape, plan.dtype), Array(plan.out_shape, plan.out_dtype)
    arguments: Arguments = {"x": x, "y": y, **{f"n{k}": n for k, n in enumerate(shape)}}
    kinds, setup = [], []
    for each in plan.ordered():
        weights = "" if plan.gathers else plan.weights(each)
        tables, call = axis_tables(each, width := each.width, weights)
        unrolled = is_known(width) and width <= MOST_UNROLLED
        taps = 0 if "weights" not in tables else width if unrolled else None
        kinds.append(PassKind(places[each.axis], taps, each.rule.extrapolates, weights))
        setup.append(call)
        arguments |= prefixed(
            f"axis{places[each.axis]}", {**tables, "m": each.count, "width": width}
        )
    fills = any(kind.extrapolates for kind in kinds)
    dtypes = plan.dtype, plan.out_dtype
    if plan.gathers and plan.dtype == plan.out_dtype and not fills:
        # Nearest only copies bits, so dtypes of one size can share a routine.
        dtypes = (f"uint{8 * itemsize(plan.dtype)}",) * 2
    fill = str(plan.fill if fills else 0.0)
    routine = PortablePasses(len(shape), *dtypes, tuple(kinds), fill, threaded)
    return Program(x, y, tuple(setup), (Call(routine, arguments),), threaded)
