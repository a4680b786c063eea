"""Two pretend GPUs: a stand-in driver whose launches the emulator carries out."""

import ctypes
import re
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tvm_ffi

from resize_tvm.plan.program import Array
from resize_tvm.runtime.cuda import compilers, emulation
from resize_tvm.runtime.cuda.code import Launch

ON_MEMORY = ctypes.CFUNCTYPE(c_int, c_int, c_uint64, c_size_t)
ON_LAUNCH = ctypes.CFUNCTYPE(
    c_int, c_int, c_void_p, c_char_p, POINTER(c_uint), c_void_p, POINTER(c_void_p)
)
ON_GRAPH = ctypes.CFUNCTYPE(c_int, c_void_p, c_int)
LAUNCH_FAILED = 719
STREAM = 0x7F00_0000_1234  # wider than a C int


class Seen(NamedTuple):
    """A launch that has run."""

    device: int
    arch: str
    stream: int
    pointers: list


def build_library(folder):
    path, source = str(folder / "libcuda.so.1"), str(Path(__file__).with_suffix(".cc"))
    options = ["-shared", "-Xcompiler", "-fPIC", "-cudart", "none", "--no-device-link"]
    options += ["-Xlinker", "-soname=libcuda.so.1"]  # Once loaded, it answers to that name.
    compilers.run([compilers.find("nvcc"), *options, source, "-o", path])
    return path


class Machine:
    """``memory`` holds (device, bytes) by address, and ``compiled`` (source, arch) by cubin.

    ``seen`` lists the launches that have run, and ``captured`` those of the capture in progress.
    On the device's clock, a launch takes as many microseconds as its block has threads. Emulating
    one takes about a second, so a test that reads no result should turn ``emulates`` off.
    """

    def __init__(self, path):
        self.library, self.memory, self.compiled, self.seen = ctypes.CDLL(path), {}, {}, []
        self.hooks = {"on_memory": ON_MEMORY(self._memory), "on_launch": ON_LAUNCH(self._launch)}
        self.hooks["on_graph"] = ON_GRAPH(self._graph)
        self.captured, self.graphs, self.emulates = [], {}, True
        for name, hook in self.hooks.items():
            c_void_p.in_dll(self.library, name).value = ctypes.cast(hook, c_void_p).value
        self.devices = self._setting(c_int, "devices", 2)
        self.version = self._setting(c_int, "version", 99000)
        self.capture = self._setting(c_void_p, "capture", None)
        self.capture_ruined = self._setting(c_int, "capture_ruined", 0)
        self.l2_bytes = self._setting(c_int, "l2_bytes", 2**12)
        self.waits = self._setting(c_int, "waits", 0)
        self.uploads = self._setting(c_int, "uploads", 0)
        self.handles = self._setting(c_int, "handles", 0)
        self.milliseconds = self._setting(c_double, "milliseconds", 0)

    def _setting(self, kind, name, value):
        variable = kind.in_dll(self.library, name)
        variable.value = value
        return variable

    def tvm_tensor(self, array, device, kind=2):
        """The memory of ``array``, as a TVM tensor that claims DLPack's ``kind`` of device."""
        span = np.dot(np.subtract(array.shape, 1), array.strides) + array.itemsize
        self.memory[array.ctypes.data] = device, int(span)
        capsule, pointer = array.__dlpack__(), ctypes.pythonapi["PyCapsule_GetPointer"]
        pointer.restype, pointer.argtypes = c_void_p, [ctypes.py_object, c_char_p]
        (c_int * 2).from_address(pointer(capsule, b"dltensor") + 8)[:] = kind, device
        return tvm_ffi.from_dlpack(capsule)

    def _memory(self, device, address, nbytes):
        if nbytes:
            self.memory[address] = device, nbytes
        else:
            self.memory.pop(address, None)  # It may be an earlier test's.
        return 0

    def rest_of(self, pointer, device):
        """The bytes from ``pointer`` to the end of the memory on ``device`` that it points into."""
        ends = [a + n for a, (d, n) in self.memory.items() if d == device and a <= pointer < a + n]
        return np.frombuffer((ctypes.c_uint8 * (max(ends) - pointer)).from_address(pointer), "u1")

    def _launch(self, device, image, name, sizes, stream, words):
        known = (c for c in self.compiled if ctypes.cast(c_char_p(c), c_void_p).value == image)
        source, arch = self.compiled[next(known)]
        types = re.search(rf" {name.decode()}\((.*)\);", source)[1].split(", ")
        # As the driver does, read each argument at the width that the kernel declares.
        widths = [c_int if kind.startswith("int ") else c_int64 for kind in types]
        values = [width.from_address(words[k]).value for k, width in enumerate(widths)]
        pointers = [value for value, kind in zip(values, types, strict=True) if "*" in kind]
        launch = Launch(source, name.decode(), sizes[:3], sizes[3:6], 0, values)
        work = Seen(device, arch, stream or 0, pointers), launch
        if stream and stream == self.capture.value:
            self.captured.append(work)
            return 0
        return self.run([work])

    def _graph(self, graph, launches):
        if launches:
            return self.run(self.graphs[graph], emulates=False)  # It would take minutes.
        self.graphs[graph], self.captured = self.captured, []
        return 0

    def run(self, work, emulates=True):
        """Run launches as the device would, and return the driver's status."""
        try:
            for seen, launch in work:
                self.seen.append(seen)
                self.milliseconds.value += np.prod(launch.block) / 1e3
                views = {pointer: self.rest_of(pointer, seen.device) for pointer in seen.pointers}
                if self.emulates and emulates:
                    _emulate(launch, views)
        except Exception as error:
            print(f"the mock launch failed: {error!r}")
            return LAUNCH_FAILED
        return 0


def _emulate(launch, views):
    arrays = {pointer: Array(view.shape, "uint8") for pointer, view in views.items()}
    arguments = tuple(arrays.get(value, value) for value in launch.arguments)
    before = {arrays[pointer]: view.copy() for pointer, view in views.items()}
    job = emulation.Job([launch._replace(arguments=arguments)], before, list(before))
    for view, old, new in zip(views.values(), before.values(), *emulation.run([job]), strict=True):
        view[old != new] = new[old != new]
