"""Where a tensor's launches go, and launches of fixed sizes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from functools import partial
from typing import Any, NamedTuple

import tvm_ffi

from ...devices import driver
from ...plan.program import Array
from ..arrays import TorchTensors, kind_of
from ..host import Arena
from . import device_code
from .code import Launch

_captured: set[driver.Memory] = set()
"""Tables that a CUDA graph reads. We cannot tell when a graph is destroyed, so they stay."""


def function_of(launch: Launch, device: driver.Device) -> c_void_p:
    """Compile the kernel of ``launch`` for ``device``, load it, and return its handle."""
    return device.function(device_code.cubin(launch.source, device.arch), launch.name)


def lasting_tables(device: driver.Device, source: int, nbytes: int, stream: int) -> driver.Memory:
    """Upload tables that many calls will read. ``stream`` is the caller's, and may be capturing."""
    with device:
        if not driver.capturing(stream):
            device.free_unused()  # Frees the tables of programs that were garbage-collected.
    tables = driver.Memory(device, nbytes, lasting=True)
    if nbytes:
        tables.upload(source)
    return tables


def keep_for_graph(tables: driver.Memory) -> int:
    """Keep ``tables`` for every replay of a captured graph, and return their address."""
    _captured.add(tables)
    return tables.address


class _Step:
    """One launch. Its arguments are fixed, except for the addresses of the ``varying`` arrays."""

    def __init__(
        self,
        launch: Launch,
        device: driver.Device,
        tables: Mapping[Array, int],
        varying: Sequence[Array],
    ) -> None:
        given = launch.arguments
        self.values = [tables.get(a, 0) if isinstance(a, Array) else a.value for a in given]
        self.slots = [(k, varying.index(a)) for k, a in enumerate(given) if a in varying]
        self.function, self.extents = function_of(launch, device), (*launch.grid, *launch.block)


class Loaded:
    """Launches on one device, with their ``tables`` uploaded. Many threads may call `launch`.

    ``data`` are the arrays that the caller supplies. Any other array is scratch memory.
    """

    def __init__(
        self,
        device: driver.Device,
        steps: Sequence[Launch],
        data: Sequence[Array],
        tables: Arena,
        stream: int = 0,
    ) -> None:
        used = dict.fromkeys(a for step in steps for a in step.arguments if isinstance(a, Array))
        fixed = {array: tables.offsets[array] for array in used if array in tables.offsets}
        self.scratch = [array for array in used if array not in fixed and array not in data]
        end = max((array.nbytes + offset for array, offset in fixed.items()), default=0)
        self.device, self.tables = device, lasting_tables(device, tables.base, end, stream)
        addresses = {array: self.tables.address + offset for array, offset in fixed.items()}
        varying = [*data, *self.scratch]
        self.steps = [_Step(step, device, addresses, varying) for step in steps if all(step.grid)]

    def queue(self, addresses: Sequence[int], stream: int) -> None:
        """Queue the launches, given the addresses of the data and then of the scratch arrays.

        The device must be the current one.
        """
        for step in self.steps:
            values = step.values.copy()
            for slot, k in step.slots:
                values[slot] = addresses[k]
            driver.launch(step.function, step.extents, values, stream)

    def launch(self, data: Sequence[int], stream: int, allocate: Callable[[int], Any]) -> None:
        """Queue the work on ``stream``, given the addresses of the ``data``.

        ``allocate(nbytes)`` gives scratch memory, which is dropped while the kernels are still
        queued. torch's allocator allows that, and `driver.Memory` waits for them.
        """
        scratch = [allocate(array.nbytes) for array in self.scratch]
        addresses = [*data, *(memory.data_ptr() for memory in scratch)] if scratch else data
        with self.device:
            if driver.capturing(stream):
                keep_for_graph(self.tables)
            self.queue(addresses, stream)


class Place(NamedTuple):
    """A GPU, with the current stream and the allocator of a tensor's library."""

    device: driver.Device
    stream: Callable[[], int]
    allocate: Callable[[int], Any]

    @classmethod
    def of(cls, x: Any) -> Place:
        """Return the place of ``x``, which is on a CUDA device."""
        where = x.device
        device = driver.device(where.index)
        if kind_of(x) is not TorchTensors:
            stream: Any = lambda: tvm_ffi.get_raw_stream(where) or 0  # noqa: E731
            return cls(device, stream, partial(driver.Memory, device))
        torch = sys.modules["torch"]
        # torch.cuda.current_stream gives the same, but costs as much as a launch.
        stream = partial(torch._C._cuda_getCurrentRawStream, where.index)
        return cls(device, stream, partial(torch.empty, dtype=torch.uint8, device=where))
