"""Timing programs on a GPU, with the GPU's own clock.

A resize of an image takes a few microseconds, which is less than Python needs to launch it, and its
data fits in the L2 cache. A loop of launches would time Python, on cached data. So each program is
captured as a CUDA graph of many launches, which take turns on several copies of the input and the
output. One sample is queued on the stream as::

    graph (warm-up)  ->  event  ->  graph (timed)  ->  event

The warm-up keeps the GPU busy while the host queues the rest. The copies add up to several times
the L2 cache, so each has left the cache before its next turn. Very small arrays would need too
many copies for that: their graph uses each copy once, and the cache is flushed after the warm-up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from topi_ref.sizes import round_up

from ...devices import driver
from ...devices.targets import cuda_target
from ...plan.program import Program
from .launching import DeviceProgram
from .rotation import CACHES, Rotation

_ALIGNMENT = 256  # the alignment of cuMemAlloc's addresses


class _Stopwatch:
    """A stream and two events on the current device. ``cleanup`` destroys all that it makes."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self.stream = cleanup, driver.new_stream()
        self._handle = self._owned(self.stream, "cuStreamDestroy")
        self._start, self._end = (
            self._owned(driver.call("cuEventCreate", 0), "cuEventDestroy") for _ in range(2)
        )

    def _owned(self, handle: Any, destroy: str) -> Any:
        self._cleanup.callback(driver.call, destroy, handle)
        return handle

    def capture(self, launch: Callable[[], None]) -> Any:
        """Return an executable graph of what ``launch`` queues on the stream."""
        driver.call("cuStreamBeginCapture", self._handle, driver.api().CUstreamCaptureMode(2))
        try:
            launch()
        finally:
            graph = driver.call("cuStreamEndCapture", self._handle)
            self._owned(graph, "cuGraphDestroy")
        executable = driver.call("cuGraphInstantiate", graph, 0)
        return self._owned(executable, "cuGraphExecDestroy")

    def seconds(self, graph: Any, flushed: driver.Memory | None) -> float:
        """Take one sample. Writing to ``flushed`` pushes all other data out of the cache."""
        driver.call("cuGraphLaunch", graph, self._handle)
        if flushed:
            address, nbytes = flushed.address, flushed.nbytes
            driver.call("cuMemsetD8Async", address, 0, nbytes, self._handle)
        driver.call("cuEventRecord", self._start, self._handle)
        driver.call("cuGraphLaunch", graph, self._handle)
        driver.call("cuEventRecord", self._end, self._handle)
        driver.call("cuEventSynchronize", self._end)
        milliseconds = driver.call("cuEventElapsedTime", self._start, self._end)
        return max(milliseconds / 1e3, 1e-9)


def device_seconds(programs: Sequence[Program], x: np.ndarray, rounds: int) -> list[list[float]]:
    """Return the seconds that one run of each program takes in each round, on the current GPU.

    The programs must all compute the same resize of ``x``. They take turns within a round, so a
    change in the GPU's clock speed affects them all alike.
    """
    device, x = driver.current(), np.ascontiguousarray(x)
    x_step, y_step = (round_up(a.nbytes, _ALIGNMENT) for a in (programs[0].x, programs[0].y))
    copies, runs, flushes = Rotation.of(x_step + y_step, device.l2_bytes)
    sources, results = (driver.Memory(device, copies * step) for step in (x_step, y_step))
    pairs = [(sources.address + k * x_step, results.address + k * y_step) for k in range(copies)]
    for source, _ in pairs:
        device.upload(source, x.ctypes.data, x.nbytes)
    flushed = driver.Memory(device, CACHES * device.l2_bytes) if flushes else None
    loaded = [DeviceProgram(each, cuda_target(device.arch)).on(device) for each in programs]
    scratch = [[driver.Memory(device, array.nbytes) for array in each.scratch] for each in loaded]
    samples: list[list[float]] = [[] for _ in programs]
    with device, ExitStack() as cleanup:
        watch = _Stopwatch(cleanup)

        def graph_of(k: int) -> Any:
            def launch() -> None:
                for pair in pairs * (runs // copies):
                    loaded[k].queue([*pair, *(each.address for each in scratch[k])], watch.stream)

            return watch.capture(launch)

        graphs = [graph_of(k) for k in range(len(programs))]
        for turn in range(rounds):
            for k in range(len(programs))[:: -1 if turn % 2 else 1]:
                samples[k].append(watch.seconds(graphs[k], flushed) / runs)
    return samples
