"""The CUDA source that TVM generates for a program's routines, and their launches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import tirx
from tvm.target import Target

from ..._tvm.cuda_source import generate
from ..._tvm.interrupts import interruptible
from ...plan.program import Arguments, Array, Program, Routine


class Launch(NamedTuple):
    """One launch of the kernel ``name`` in ``source``, with its arguments in the kernel's order.

    ``shared_bytes`` is the shared memory that the source declares. No launch asks for any more.
    """

    source: str
    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    arguments: tuple[Array | int, ...]


def arrays_in(steps: Iterable[Launch], *first: Array) -> list[Array]:
    """Returns the arrays ``first``, and then the others that ``steps`` use, each once."""
    used = (each for step in steps for each in step.arguments if isinstance(each, Array))
    return list(dict.fromkeys([*first, *used]))


def shared_bytes_of(kernel: tirx.PrimFunc) -> int:
    """Returns the shared memory that ``kernel`` declares."""
    allocations: list[tirx.AllocBuffer] = []
    tvm_ffi.structural_walk(kernel.body, (tirx.AllocBuffer, allocations.append))
    shared = [each.buffer for each in allocations if each.buffer.scope() == "shared"]
    return sum(math.prod(map(int, buffer.shape)) * buffer.dtype.itemsize for buffer in shared)


class RoutineCode:
    """The code of a ``routine``: one launch, of as many blocks as its argument "blocks" says."""

    @interruptible()
    def __init__(self, routine: Routine, target: Target) -> None:
        source, functions = generate(routine.func(), target)
        (name,) = (name for name, f in functions.items() if f.attrs.get("tirx.is_global_func"))
        kernel = functions[name]
        notes: list[tirx.AttrStmt] = []
        tvm_ffi.structural_walk(kernel.body, (tirx.AttrStmt, notes.append))
        extents = {a.node.thread_tag: a.value for a in notes if a.attr_key == "thread_extent"}
        block = int(extents["threadIdx.x"]), 1, 1
        self._launch = Launch(source, name, (0, 1, 1), block, shared_bytes_of(kernel), ())
        # TVM drops unused parameters, sorts the others, and adds a suffix to an array's name.
        self._names = [
            each.name if tvm.ir.is_prim_expr(each) else each.name.removesuffix("_ptr")
            for each in kernel.params
        ]

    def launch(self, arguments: Arguments) -> Launch:
        """Returns the launch of a call with these ``arguments``, which may be symbols."""
        values = tuple(arguments[name] for name in self._names)
        return self._launch._replace(grid=(arguments["blocks"], 1, 1), arguments=values)


routine_code = lru_cache(maxsize=256)(RoutineCode)


def launches(program: Program, target: Target) -> list[Launch]:
    """The launches that turn ``program.x`` into ``program.y``."""
    return [routine_code(routine, target).launch(arguments) for routine, arguments in program.run]
