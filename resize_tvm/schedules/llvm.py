"""The portable llvm schedule: it parallelizes the outer loops and vectorizes the innermost.

It uses no intrinsics, so it works for any llvm target. It schedules our TE operators and any other
blocks in the same function. Stock TOPI's resize is rewritten by `stock` first.
"""

from __future__ import annotations

from tvm import s_tir, tirx

from .._tvm.expressions import Expr
from ..compute.passes import PASS_AXIS
from ..compute.tables import TABLE
from .stock import rewrite_resizes

_MOST_LANES = 16


def schedule_loops(func: tirx.PrimFunc, threaded: bool = True) -> tirx.PrimFunc:
    """Schedules every block of ``func`` except those that fill tables."""
    sch = s_tir.Schedule(rewrite_resizes(func, threaded))
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        if TABLE not in sch.get(block).annotations:
            _schedule_block(sch, block, threaded)
    return sch.mod["main"]


def _schedule_block(sch: s_tir.Schedule, block: Expr, threaded: bool) -> None:
    node, loops = sch.get(block), list(sch.get_loops(block))
    summed = sum(var.iter_type == tirx.IterVar.CommReduce for var in node.iter_vars)
    spatial, taps = loops[: len(loops) - summed], loops[len(loops) - summed :]
    if not spatial:
        return
    *outer, inner = spatial
    # If the innermost axis is the resized one, vectorizing it would need gathers.
    scattered = int(node.annotations.get(PASS_AXIS, -1)) == len(spatial) - 1
    if taps and not scattered:
        sch.reorder(*taps, inner)
    extent = sch.get(inner).extent
    if isinstance(extent, tirx.IntImm) and not (taps and scattered):
        # Split by a divisor, so that there is no tail. LLVM vectorizes symbolic extents itself.
        lanes = max(n for n in range(1, _MOST_LANES + 1) if int(extent) % n == 0)
        if lanes > 1:
            inner, vector = sch.split(inner, [None, lanes])
            sch.vectorize(vector)
    if threaded and (outer or not taps or scattered):
        sch.parallel(sch.fuse(*outer) if outer else inner)
    if taps and not scattered:
        sch.decompose_reduction(block, taps[0])
