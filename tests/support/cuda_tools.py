"""What the CUDA tests share: running a function on a GPU if there is one, or else emulated."""

import numpy as np
import pytest
from cuda_code import Code
from tvm import s_tir

from resize_tvm.backends.lower import lower
from resize_tvm.devices import driver
from resize_tvm.devices.targets import cuda_target
from resize_tvm.plan.program import Array
from resize_tvm.runtime.cuda import device_code, emulation
from resize_tvm.runtime.cuda.operator import Place
from topi_ref import conventions

TARGET = cuda_target("sm_80")
LIMITS = {
    "max_shared_memory_per_block": 48 * 1024,
    "max_threads_per_block": 1024,
    "max_local_memory_per_block": 1024,
    "max_vector_bytes": 16,
}
"""What every CUDA device allows, and a bound on a thread's own arrays."""
WHERE = "device" if driver.present() else "emulated"
on_a_device = pytest.mark.skipif(WHERE != "device", reason="there is no CUDA device")


def torch(shape, dtype, size, mode="bilinear", antialias=False, last=False):
    spec = conventions.torch(shape, dtype, size, mode=mode, antialias=antialias, channels_last=last)
    return spec.transposed((0, 2, 3, 1)) if last else spec


def kernels(spec, knobs=()):
    return [call.routine for call in lower(spec, TARGET, dict(knobs)).run]


def verified(code):
    """Returns whether every kernel passes TVM's verify_gpu_code, which needs static sizes."""
    return all(s_tir.analysis.verify_gpu_code(kernel, LIMITS) for kernel in code.kernels.values())


def func_job(func, inputs, outputs):
    """Returns a job for a function of the arrays ``inputs``, then (shape, dtype) ``outputs``."""
    given = {Array(x.shape, str(x.dtype)): x for x in inputs}
    made = [Array(tuple(shape), dtype) for shape, dtype in outputs]
    code = func if isinstance(func, Code) else Code(func, TARGET)
    return emulation.Job(code.launches([*given, *made]), given, made)


def launch_all(launches, addresses, place):
    """Queues ``launches`` at ``place``. An array that is not in ``addresses`` is scratch memory."""
    used = {a for launch in launches for a in launch.arguments if isinstance(a, Array)}
    scratch = {array: place.allocate(array.nbytes) for array in used - set(addresses)}
    addresses = addresses | {array: memory.data_ptr() for array, memory in scratch.items()}
    with place.device as device:
        for source, name, grid, block, _, given in filter(lambda each: all(each.grid), launches):
            function = device.function(device_code.cubin(source, device.arch), name)
            values = [addresses[a] if isinstance(a, Array) else a for a in given]
            driver.launch(function, [*grid, *block], values, place.stream())


def run_on_device(job):
    """Runs ``job`` on this thread's GPU, and returns its outputs."""
    device = driver.current()
    host = {**job.inputs, **{array: np.empty(array.shape, array.dtype) for array in job.outputs}}
    memory = {array: driver.Memory(device, array.nbytes) for array in host}
    for array, data in job.inputs.items():
        dense = np.ascontiguousarray(data)
        memory[array].upload(dense.ctypes.data)
    place = Place(device, lambda: 0, lambda nbytes: driver.Memory(device, nbytes))
    launch_all(job.launches, {array: each.address for array, each in memory.items()}, place)
    for array in job.outputs:
        memory[array].download(host[array].ctypes.data)
    return [host[array] for array in job.outputs]
