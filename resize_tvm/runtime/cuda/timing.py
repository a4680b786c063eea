"""Timing programs on this machine's GPU. `Stopwatch` has the method."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm.target import Target

from ...devices import driver
from ...devices.stopwatch import Stopwatch
from ...devices.targets import cuda_target
from ...plan.program import Array, Program
from ..host import fill_tables
from . import device_code
from .code import arrays_in, launches


def described(program: Program, target: Target) -> dict[str, Any]:
    """Returns a program of fixed sizes as plain data, which `Stopwatch.load` runs without TVM.

    An argument names an array by its number: 0 is the input, 1 the output, and "arrays" has the
    rest. Each of those is a table's contents, or the size in bytes of scratch memory.
    """
    tables, steps = fill_tables(program), launches(program, target)
    arrays = arrays_in(steps, program.x, program.y)

    def argument(given: Array | int) -> dict[str, Any]:
        return {"array": arrays.index(given)} if isinstance(given, Array) else {"value": given}

    return {
        "arrays": [tables.view(a) if a in program.tables else a.nbytes for a in arrays[2:]],
        "launches": [
            step._asdict() | {"arguments": list(map(argument, step.arguments))} for step in steps
        ],
    }


def device_seconds(programs: Sequence[Program], x: np.ndarray, rounds: int) -> list[list[float]]:
    """Returns the seconds that one run of each program takes in each round, on the current GPU.

    The programs must all compute the same resize of ``x``.
    """
    device = driver.current()
    plain = [described(program, cuda_target(device.arch)) for program in programs]
    with device, Stopwatch(device, np.ascontiguousarray(x), programs[0].y.nbytes) as watch:
        graphs = [watch.capture(watch.load(program, device_code.cubin)) for program in plain]
        return watch.race(graphs, rounds)
