"""Running launches on the CPU under the sanitizers, to check their results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tvm.target import Target

from topi_ref.arrays import numpy_dtype
from topi_ref.spec import Spec

from ...._tvm.expressions import itemsize
from ....backends.lower import lower
from ....plan.program import Array, Knobs, Program
from ...host import fill_tables
from ..code import Launch, arrays_in, launches
from .building import EmulationError, Emulator, Mode, built

_ORDERS = ("forward", "backward")
_SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_CHECKING = Mode(
    driver_flags=[*_SANITIZED, "-O1"],
    kernel_flags=[*_SANITIZED, "-fno-sanitize=null,pointer-overflow"],
)


class Job(NamedTuple):
    """Launches, the contents of the arrays that they read, and the arrays to return.

    The arrays in ``skewed`` start one element past a 16-byte boundary, as a slice may.
    ``tables`` are the arrays of windows and weights, which `count_jobs` keeps apart from the data.
    """

    launches: Sequence[Launch]
    inputs: Mapping[Array, np.ndarray]
    outputs: Sequence[Array]
    skewed: Sequence[Array] = ()
    tables: Sequence[Array] = ()


def program_job(program: Program, target: Target, x: np.ndarray | None = None) -> Job:
    """Returns the job that runs ``program`` on ``x``, its first input. Counting needs no ``x``."""
    tables = fill_tables(program)
    inputs = {} if x is None else {program.x: x}
    inputs |= {table: tables.view(table) for table in program.tables}
    return Job(launches(program, target), inputs, [program.y], tables=program.tables)


def spec_job(spec: Spec, target: Target, knobs: Knobs | None, x: np.ndarray) -> Job:
    """Returns the job that resizes ``x``."""
    if (x.shape, x.dtype) != (spec.shape, numpy_dtype(spec.dtype)):
        raise ValueError(f"the input is {x.dtype}{list(x.shape)}, but the kernel is for {spec}")
    return program_job(lower(spec, target, knobs), target, x)


def _commands(emulator: Emulator, job: Job, label: int) -> Iterator[str]:
    """Yields the driver's commands for ``job``, and writes its inputs to files for the driver."""
    numbers = {array: k for k, array in enumerate(arrays_in(job.launches, *job.outputs))}
    files = {array: f"{label}.{numbers[array]}" for array in job.inputs if array in numbers}
    for array, name in files.items():
        np.ascontiguousarray(job.inputs[array]).tofile(emulator.folder / name)
    for order in _ORDERS:
        yield f"order {order}"
        for array in numbers:
            skew = itemsize(array.dtype) * (array in job.skewed)
            yield f"array {array.nbytes} {skew} {files.get(array, '-')}"
        yield from (emulator.launch_command(launch, numbers) for launch in job.launches)
        yield from (f"save {numbers[a]} {label}.{k}.{order}" for k, a in enumerate(job.outputs))
        yield "clear"


def _result(folder: Path, name: str, array: Array) -> np.ndarray:
    first, second = (np.fromfile(folder / f"{name}.{order}", np.uint8) for order in _ORDERS)
    if differing := np.count_nonzero(first != second):
        raise EmulationError(
            f"{differing} bytes of result {name} depend on the order of the threads: "
            "a barrier is missing, or nothing writes them"
        )
    return first.view(numpy_dtype(array.dtype)).reshape(array.shape)


def run(jobs: Sequence[Job]) -> list[list[np.ndarray]]:
    """Returns the outputs of each job. Raises `EmulationError` for a fault or a race."""
    with built([launch for job in jobs for launch in job.launches], _CHECKING) as emulator:
        emulator.run(line for k, job in enumerate(jobs) for line in _commands(emulator, job, k))
        return [
            [_result(emulator.folder, f"{k}.{i}", array) for i, array in enumerate(job.outputs)]
            for k, job in enumerate(jobs)
        ]
