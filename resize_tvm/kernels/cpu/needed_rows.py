"""Lists the input rows that a vertical pass reads.

A reduction without antialiasing skips rows, and the horizontal pass should skip them too. So it
runs over the list ``needed``, and ``slot`` says where each output's window starts in that list.
For windows of two rows::

    start     1  5  6
    needed    1  2  5  6  7
    slot      0  2  3
"""

from __future__ import annotations

from typing import NamedTuple

from tvm import tirx

from topi_ref.sizes import minimum

from ..._tvm.builder import Builder, Variable, let, loop
from ..._tvm.expressions import int64
from ...plan.plan import Pass
from ...plan.program import Arguments, Array, Call
from .vectors import Memory, size

MOST_ROWS = 16
"""The most rows in a group."""


def plan_needed_rows(each: Pass, pass_arguments: Arguments) -> tuple[Arguments, Call]:
    """Returns the two tables of the vertical pass ``each``, and their setup call."""
    m, width = pass_arguments["m"], pass_arguments["width"]
    # Without window corrections the windows never move backwards, so no row is listed twice.
    most = m * width if each.slack != 0 else minimum(m * width, each.n + width)
    tables = {"slot": Array((m,), "int64"), "needed": Array((most + MOST_ROWS,), "int64")}
    given = {name: pass_arguments[name] for name in ("start", "n", "m", "width")}
    return tables, Call(NumberRows(), tables | given)


class NumberRows(NamedTuple):
    """The setup routine."""

    def func(self) -> tirx.PrimFunc:
        with Builder() as code:
            slots, needed = (Memory.argument(name, "int64") for name in ("slot", "needed"))
            starts, width = Memory.argument("start", "int32"), size("width")
            listed, previous_end = Variable(int64(0)), Variable(int64(-1))
            with loop(0, size("m")) as i:
                start = starts.position(i)
                # A window that starts inside the previous one reuses the rows that they share.
                shared = let(previous_end.value - start)
                shared = let(tirx.Select(tirx.all(shared > 0, shared <= width), shared, int64(0)))
                slots.store(i, slot := let(listed.value - shared))
                with loop(shared, width) as k:
                    needed.store(slot + k, tirx.min(start + k, size("n") - 1))
                listed.assign(slot + width)
                previous_end.assign(start + width)
            with loop(0, MOST_ROWS) as k:  # The last group of rows may reach past the last window.
                needed.store(listed.value + k, needed.position(listed.value - 1))
        return code.func()
