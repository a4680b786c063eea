"""Coordinates as computed by a library that looks its weights up in a table.

See Note [Phases] in `topi_ref.spec.rule`.
"""

from __future__ import annotations

import numpy as np
from tvm import tirx

from topi_ref.spec.lattice import Lattice
from topi_ref.spec.rule import Rule

from .._tvm.expressions import Expr, int64


def phased_position(rule: Rule, grid: Lattice, i: Expr) -> Expr:
    """Returns the coordinate of output ``i``, as an int64 in units of 1 / ``rule.phases``."""
    centred = rule.coordinates == "half_pixel"
    zero, one, centre = (tirx.const(v, "float64") for v in (0, 1, 0.5 * centred))
    step, unit = (int64(part).astype("float64") for part in (grid.step, grid.unit))
    offset = (
        int64(grid.origin - grid.step // 2 if centred else grid.origin).astype("float64") / unit
    )

    def single(value: Expr) -> Expr:
        # float64 holds the product of two float32 values exactly, so rounding it gives float32's
        # result.
        if isinstance(value, tirx.FloatImm):  # TVM folds the cast of a constant without rounding.
            return tirx.const(float(np.float32(value.value)), "float64")
        return value.astype("float32").astype("float64")

    if rule.precision == "float32":
        along = single(single(single(i) + centre) * single(step / unit))
        x = single(along + single(offset))
    else:
        along = (i.astype("float64") + centre) * (one / (unit / step))
        # The Select changes no value. It stops compilers from fusing the product and the sum into
        # an FMA, which would round differently.
        x = tirx.Select(step < zero, tirx.min(along, zero), tirx.max(along, zero)) + offset
        x = single(x) if rule.precision == "mixed" else x
    whole = tirx.floor(x)
    x = x if rule.precision == "float64" else whole + single(x - whole)
    return tirx.nearbyint(x * tirx.const(rule.phases, "float64")).astype("int64")
