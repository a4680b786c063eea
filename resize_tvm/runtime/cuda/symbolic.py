"""Running a program on a GPU, for sizes that are known only at each call.

The CPU fills the tables, with the routines that the CPU kernels use, so both get the same weights.
One copy on the caller's stream takes them to the GPU, and the launches follow on that stream::

    host workspace     | tables | temporaries of the setup calls |
                           |  one asynchronous copy
    device workspace   | tables | scratch arrays between launches |

The device workspace comes from the allocator of the tensor's library, and is returned as soon as
the launches are queued. So device memory does not grow with the number of sizes.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from topi_ref.sizes import Size, Symbol

from ...devices import driver
from ...plan.program import Array, Program, arrays_of, lay_out
from ..symbolic import WORKSPACE, HostCalls, Planner, SymbolicProgram, X, Y, constant_addresses
from .code import launches
from .launching import Place, function_of, keep_for_graph, lasting_tables


class SymbolicLaunches(SymbolicProgram):
    """A `SymbolicProgram` for tensors at ``place``. `run` returns once the work is queued."""

    def __init__(self, planner: Planner, variables: Sequence[Symbol], place: Place) -> None:
        self._place = place
        super().__init__(planner, variables)

    def describe(self, program: Program) -> tuple[Size, Callable[..., None], tuple[Any, ...]]:
        device, steps = self._place.device, launches(program, self._place.target)
        used = dict.fromkeys(a for step in steps for a in step.arguments if isinstance(a, Array))
        ends = {program.x: X, program.y: Y}
        tables, table_bytes = lay_out([array for array in program.tables if array in used])
        scratch, scratch_bytes = lay_out([a for a in used if a not in tables and a not in ends])

        on_host = {array: WORKSPACE + offset for array, offset in tables.items()}
        constants = constant_addresses([*arrays_of(program.setup), *tables])
        copies = tuple((on_host[a], constants[a], a.nbytes) for a in tables if a in constants)
        on_host = constants | on_host
        others = [array for array in arrays_of(program.setup) if array not in on_host]
        temporaries, end = lay_out(others, WORKSPACE + table_bytes)
        setup = tuple(call.values(on_host | temporaries) for call in program.setup)

        # The device workspace has no address yet, so its arrays are given as offsets for now.
        kernels, values, known = [], [], ends | tables | scratch
        for step in steps:
            given = step.arguments
            slots = [[k for k, a in enumerate(given) if a in part] for part in (tables, scratch)]
            kernels.append((function_of(step, device), slots))
            arguments = tuple(known[a] if isinstance(a, Array) else a.value for a in given)
            values.append(((*step.grid, *step.block), arguments))
        run = partial(self._launch, program, HostCalls(program.setup), kernels)
        sizes = WORKSPACE, table_bytes, scratch_bytes
        return end - WORKSPACE, run, (copies, setup, sizes, tuple(values))

    def _launch(
        self,
        program: Program,  # Keeps the program's constant arrays alive.
        setup: HostCalls,
        kernels: Sequence[tuple[Any, list[list[int]]]],
        copies: Sequence[tuple[int, int, int]],
        setup_values: Sequence[Sequence[int]],
        sizes: tuple[int, int, int],
        values: Sequence[tuple[Sequence[int], Sequence[int]]],
    ) -> None:
        (host, table_bytes, scratch_bytes), place = sizes, self._place
        for copy in copies:
            ctypes.memmove(*copy)
        setup.make(setup_values, False)
        stream, workspace = place.stream(), place.allocate(table_bytes + scratch_bytes)
        tables = workspace.data_ptr()
        scratch = tables + table_bytes
        with place.device:
            if driver.capturing(stream):
                # A captured copy would read the host workspace at each replay, after its reuse.
                tables = keep_for_graph(lasting_tables(place.device, host, table_bytes, stream))
            elif table_bytes:
                driver.queue_upload(tables, host, table_bytes, stream)
            for (function, slots), (extents, offsets) in zip(kernels, values, strict=True):
                arguments = list(offsets)
                for base, positions in zip((tables, scratch), slots, strict=True):
                    for k in positions:
                        arguments[k] += base
                if all(extents):
                    driver.launch(function, extents, arguments, stream)
