"""The ends of a window, by Note [Windows], for a TVM expression or a NumPy array of positions."""

from __future__ import annotations

from typing import Any

from topi_ref.spec.lattice import Lattice, reach
from topi_ref.spec.rule import SUPPORT, Rule


def window_end(rule: Rule, grid: Lattice, x: Any, side: int) -> Any:
    """Returns the first (side 0) or last (side 1) sample of the window at ``x / grid.unit``."""
    if rule.filter == "nearest":
        return _round(rule.rounding, x, grid.unit)
    radius = reach(rule, grid.stretch, grid.unit)
    if side == 0:
        return (x - radius) // grid.unit + 1
    return (x + radius - (0 if SUPPORT[rule.filter].closed else 1)) // grid.unit


def _round(rounding: str, x: Any, unit: Any) -> Any:
    half = unit // 2
    if rounding == "half_even":  # The two differ only at a tie, where one of them is even.
        up, down = (x + half) // unit, (x + half - 1) // unit
        return up - (up - down) * (up % 2)
    bias = {"floor": 0, "ceil": unit - 1, "half_down": half - 1, "half_up": half}[rounding]
    return (x + bias) // unit
