"""Building and timing tuning candidates on this machine's CPU or one of its GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil
from tvm.target import Target

from topi_ref.workers import Crash, Hopeless

from ...devices import driver
from ...devices.targets import is_cuda
from ...runtime.cuda import compilers, device_code
from ...runtime.cuda.code import launches
from ...runtime.cuda.timing import device_seconds
from ...runtime.database import Machine
from ...runtime.host import check_runnable
from ...runtime.kernel import Kernel
from ...runtime.threads import limited, thread_count
from ..timing import Timed, interleaved
from .candidates import Candidate
from .inputs import junk, mismatch, noise
from .verdict import Timing


def is_busy() -> bool:
    """Whether other work uses more than a quarter of this machine's CPUs."""
    return psutil.cpu_percent(interval=0.2) > 25


class Local(NamedTuple):
    """This CPU with ``threads`` threads, or the GPU whose ordinal is ``gpu``.

    The caller chooses the GPU, and this object carries the choice to the worker processes that call
    `build` and `race`. They would otherwise use GPU 0. ``width`` is the number of races at a time.
    It is 1, so that timings do not disturb each other.
    """

    threads: int
    width: int = 1
    gpu: int = 0

    @classmethod
    def open(cls, target: Target) -> tuple[Local, Machine]:
        """Return the site, and the key of its records. Raises if ``target`` cannot run here."""
        if target.kind.name == "llvm":
            check_runnable(target)
            return cls(thread_count()), Machine(target, thread_count())
        if (gpu := driver.current()).arch != target.attrs["arch"]:
            raise ValueError(f"the target is {target.attrs['arch']}, but this GPU is {gpu.arch}")
        return cls(thread_count(), gpu=gpu.ordinal), Machine(target)

    def build(self, candidate: Candidate, path: str) -> None:
        """Compile into the compile cache, where `race` finds the code, and save at ``path``."""
        try:
            if is_cuda(target := candidate.target):  # Only `race` may take a context on the GPU.
                for launch in launches(candidate.program(), target):
                    device_code.cubin(launch.source, str(target.attrs["arch"]))
            else:
                Kernel(candidate.spec, target, candidate.knobs)
        except compilers.MissingTool as error:
            raise Hopeless(str(error)) from error
        candidate.save(path)

    def race(self, paths: Sequence[str], rounds: int, check: bool) -> list[Timing]:
        """Time the candidates saved at ``paths`` in turn. ``check`` also verifies their results."""
        candidates = [Candidate.load(path) for path in paths]
        try:
            with driver.device(self.gpu) if is_cuda(candidates[0].target) else nullcontext():
                return self._timings(candidates, rounds, check)
        except driver.DriverError as error:
            raise Crash(str(error)) from error

    def _timings(self, candidates: Sequence[Candidate], rounds: int, check: bool) -> list[Timing]:
        spec = candidates[0].spec
        x, kernels = noise(spec), [Kernel(spec, each.target, each.knobs) for each in candidates]
        wrong = [mismatch(kernel(x, junk(spec)), spec) if check else None for kernel in kernels]
        if is_cuda(candidates[0].target):
            samples = device_seconds([each.program() for each in candidates], x, rounds)
        else:
            samples = self._cpu_seconds(kernels, x, junk(spec), rounds)
        return [Timing(row, fault) for row, fault in zip(samples, wrong, strict=True)]

    def _cpu_seconds(
        self, kernels: Sequence[Kernel], x: np.ndarray, y: np.ndarray, rounds: int
    ) -> list[list[float]]:
        for kernel in kernels:
            kernel(x, y)  # `interleaved` would take a slow first call for a slow kernel.
        with limited(self.threads):
            return interleaved([Timed(partial(kernel, x, y)) for kernel in kernels], rounds)
