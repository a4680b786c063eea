"""Running a program whose sizes are known only at each call.

The planner runs once, on symbols (Note [Symbolic planning]). The result is a flat Python function
from the sizes to the arguments of each routine. Every call evaluates it, and fills the tables anew
in a workspace, so nothing is kept for any one size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from topi_ref.sizes import Size, Symbol, explore, variable

from ..devices.targets import host_target
from ..plan.evaluation import as_function
from ..plan.program import Array, Call, Program, arrays_of, lay_out
from .arrays import NumpyArrays
from .cache import compiled
from .host import Arena, make_calls
from .locks import planning

KEPT_WORKSPACE = 2**20
"""The bytes of the largest workspace that is kept for the next call."""
X, Y, WORKSPACE = map(variable, ("x", "y", "workspace"))
"""The addresses of the input, the result and the workspace."""
Planner = Callable[[], Program | None]


class HostCalls:
    """Calls of routines on this CPU. They are compiled when they are first made."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, self._functions = calls, list[Any]()

    def make(self, values: Sequence[Sequence[int]], threaded: bool) -> None:
        """Make each call, with its entry of ``values`` as the arguments."""
        if not self._functions:
            self._functions = [compiled(call, host_target()) for call in self._calls]
        make_calls(self._functions, values, threaded)


def constant_addresses(arrays: Iterable[Array]) -> dict[Array, Size]:
    """Return the addresses of the arrays that bring their own data. Their calls keep it alive."""
    return {array: NumpyArrays.address(array.data) for array in arrays if array.data is not None}


class SymbolicProgram:
    """The program that ``planner`` makes, ready to run on this CPU for any ``variables``."""

    def __init__(self, planner: Planner, variables: Sequence[Symbol]) -> None:
        tree = planning.run(explore, planner)
        given = [X, Y, WORKSPACE, *variables]
        self._evaluate = as_function(tree, given, lambda leaf: leaf and self.describe(leaf))
        self._workspaces = list[Arena]()

    def describe(self, program: Program) -> tuple[Size, Callable[..., None], tuple[Any, ...]]:
        """Return the bytes of workspace, a function that runs ``program``, and its arguments.

        The arguments are nested tuples. At each call, numbers replace the symbols in them.
        """
        arrays = arrays_of(calls := (*program.setup, *program.run))
        fixed = {program.x: X, program.y: Y} | constant_addresses(arrays)
        places, end = lay_out([array for array in arrays if array not in fixed], WORKSPACE)
        values = tuple(call.values(places | fixed) for call in calls)
        return end - WORKSPACE, HostCalls(calls).make, (values, program.threaded)

    def run(self, x: int, y: int, given: Sequence[int]) -> bool:
        """Run from address ``x`` to ``y``. Returns False if the sizes ``given`` have no program."""
        while True:
            # A call takes its workspace off the list, so threads never share one and need no lock.
            try:
                workspace = self._workspaces.pop()
            except IndexError:
                workspace = Arena([])
            if not (described := self._evaluate(x, y, workspace.base, *given)):
                return False
            needed, function, arguments = described
            if needed <= workspace.nbytes:
                function(*arguments)
                if workspace.nbytes <= KEPT_WORKSPACE:
                    self._workspaces.append(workspace)
                return True
            self._workspaces.append(Arena([Array((needed + needed // 4,), "uint8")]))
