"""The operator on a GPU. See Note [Operator].

The CPU follows the bytecode and fills the tables, with the routines that the CPU kernels use, so
both get the same weights. The run calls of the record are launches, which Python makes::

    host record        | calls | tables |
                                   |  one asynchronous copy, on the caller's stream
    device workspace           | tables | scratch arrays between launches |

The device workspace comes from the allocator of the tensor's library, and is returned as soon as
the launches are queued. So device memory does not grow with the number of sizes.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from topi_ref.spec import Spec

from ..._tvm.dtypes import itemsize
from ...devices import driver
from ...devices.targets import cuda_target
from ...plan.bytecode import Base
from ...plan.family import Family, PreprocessFamily
from ...plan.program import Array, Call, Program
from ..cache import compiler, this_cpu
from ..database import target_key
from ..operator import Bound, Operator, Reshaped
from . import device_code
from .code import launches
from .launching import Place, keep_for_graph, lasting_tables

_EXTENTS = 6
"""The first arguments of a launch are the lengths of its grid and of its block."""


class DeviceKernel(NamedTuple):
    """The routine of a launch: the kernel ``name`` in the CUDA ``source``."""

    source: str
    name: str


class GpuOperator(Operator):
    """Runs the resizes of one ``family`` on GPUs of one architecture. It uses no GPU to prepare.

    In place of an address, a launch has its kernel's position in ``kernels``, counted from 1.
    """

    def __init__(self, family: Family | PreprocessFamily, arch: str) -> None:
        super().__init__(family, this_cpu())
        self.arch, self.kernels = arch, list[Any]()

    def _extended(self, stored: bytes, sizes: Sequence[int]) -> bytes:
        return self._with_path(stored, sizes)

    def _program(self, values: Mapping[Any, int]) -> Program | None:
        target = cuda_target(self.arch)
        program = compiler().planned(self.family, values, target)
        if program is None:
            return None
        run = []
        for launch in launches(program, target):
            given = [each if isinstance(each, Array) else each.value for each in launch.arguments]
            named = {str(k): v for k, v in enumerate([*launch.grid, *launch.block, *given])}
            run.append(Call(DeviceKernel(launch.source, launch.name), named))  # type: ignore[arg-type]
        return program._replace(run=tuple(run))

    def _address(self, key: str, find_call: Callable[[], Call]) -> int:
        if not key.startswith(DeviceKernel.__name__):
            return super()._address(key, find_call)
        kernel: Any = find_call().routine
        device_code.cubin(kernel.source, self.arch)
        self.kernels.append(kernel)
        return len(self.kernels)


_operator_for = lru_cache(maxsize=1024)(GpuOperator)


class _Launch(NamedTuple):
    """One launch. ``relative`` lists the positions of the ``values`` that a `Base` is added to."""

    function: Any
    extents: Sequence[int]
    values: list[int]
    relative: list[tuple[int, int]]


class Launches:
    """A `Bound` for tensors at ``place``. A run returns once the work is queued."""

    def __init__(self, host: Reshaped, kernels: Sequence[DeviceKernel], place: Place) -> None:
        self._host, self._place, self._header = host, place, host.header()
        self.note = host.note
        self.nbytes, self._launches = host.nbytes, list[_Launch]()
        first = host.record + self._header.run
        words = (ctypes.c_int64 * ((self._header.tables - first) // 8)).from_address(first)[:]
        while number := words[0]:
            end = 2 + 2 * words[1]
            bases, values, words = words[2:end:2], words[3:end:2], words[end:]
            if all(extents := values[:_EXTENTS]):
                source, name = kernels[number - 1]
                cubin = device_code.cubin(source, place.device.arch)
                relative = [(k, base) for k, base in enumerate(bases[_EXTENTS:]) if base]
                function = place.device.function(cubin, name)
                self._launches.append(_Launch(function, extents, values[_EXTENTS:], relative))

    def run(self, x: int, y: int) -> None:
        place, header = self._place, self._header
        stream = place.stream()
        workspace = place.allocate(header.table_bytes + header.run_scratch_bytes)
        bases = {Base.X: x, Base.Y: y, Base.TABLES: workspace.data_ptr()}
        bases[Base.SCRATCH] = workspace.data_ptr() + header.table_bytes
        with place.device:
            if driver.capturing(stream):  # A captured copy would be made again at each replay.
                tables = lasting_tables(place.device, header.tables, header.table_bytes, stream)
                bases[Base.TABLES] = keep_for_graph(tables)
            else:
                driver.queue_upload(bases[Base.TABLES], header.tables, header.table_bytes, stream)
            for function, extents, values, relative in self._launches:
                arguments = values.copy()
                for k, base in relative:
                    arguments[k] += bases[base]  # type: ignore[index]
                driver.launch(function, extents, arguments, stream)


class Gpu:
    """A `Processor` of the architecture ``arch``. Without a ``place``, it can only compile."""

    reads = "cuda"

    def __init__(self, arch: str, place: Place | None = None) -> None:
        self.arch, self.place = arch, place
        self.tuning_key = target_key(cuda_target(arch))

    @classmethod
    def holding(cls, x: Any) -> Gpu:
        """The GPU that the tensor ``x`` is on."""
        place = Place.of(x)
        return cls(place.device.arch, place)

    def reshape(
        self, family: Family | PreprocessFamily, sizes: Sequence[int], fills: bool = True
    ) -> Bound | None:
        operator = _operator_for(family, self.arch)
        if (host := operator.reshape(sizes, fills)) is None:
            return None
        assert self.place
        return Launches(host, operator.kernels, self.place)


class HostArrays(Gpu):
    """A GPU as a `Processor` of the host's arrays, each of which goes there or back in one copy."""

    reads = "cpu"

    def __init__(self, device: driver.Device, spec: Spec) -> None:
        super().__init__(device.arch, Place(device, lambda: 0, partial(driver.Memory, device)))
        self._device = device
        self._x_bytes = math.prod(spec.shape) * itemsize(spec.dtype)
        self._y_bytes = math.prod(spec.out_shape) * itemsize(spec.out_dtype)

    def reshape(
        self, family: Family | PreprocessFamily, sizes: Sequence[int], fills: bool = True
    ) -> Bound | None:
        if (there := super().reshape(family, sizes)) is None:
            return None
        nbytes = self._x_bytes, self._y_bytes, there.nbytes
        return _ThereAndBack(there, self._device, *nbytes, there.note)


class _ThereAndBack(NamedTuple):
    there: Bound
    device: driver.Device
    x_bytes: int
    y_bytes: int
    nbytes: int
    note: int

    def run(self, x: int, y: int) -> None:
        source, result = (driver.Memory(self.device, n) for n in (self.x_bytes, self.y_bytes))
        source.upload(x)
        self.there.run(source.address, result.address)
        result.download(y)
