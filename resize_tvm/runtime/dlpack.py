"""Arrays of any other library, such as JAX, TensorFlow or CuPy, through DLPack.

Kernels read such an array in place. The result is allocated here and handed to the library once it
is complete, because most libraries treat their own arrays as immutable.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi_ref.arrays import numpy_dtype

from ..devices import driver

_CUDA = 2  # DLPack's number for that kind of device
_DEFAULT_STREAM = 1  # DLPack's name for CUDA's stream 0
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def through_dlpack(resize: Callable[[Any], Any], x: Any) -> Any:
    """Apply ``resize`` to a view of ``x``. Returns an array of the same library if possible."""
    import tvm_ffi

    try:
        kind, ordinal = x.__dlpack_device__()
        options = {}
        if kind == _CUDA:
            stream = tvm_ffi.get_raw_stream(tvm_ffi.device("cuda", ordinal)) or 0
            # The library makes this stream wait for the work that produces ``x``. TensorFlow
            # refuses to be told a stream, and waits for that work itself.
            if _library(x) != "tensorflow":
                options["stream"] = stream or _DEFAULT_STREAM
        view = tvm_ffi.from_dlpack(_capsule(x, **options))
    except Exception as error:  # Each library refuses with exceptions of its own.
        raise ValueError(f"the {type(x).__name__} does not share its memory: {error}") from error
    on_cpu = view.device.type == "cpu"
    if on_cpu and not (view.is_contiguous() or 0 in view.shape or view.dtype == "bfloat16"):
        view = np.from_dlpack(x)  # Unlike TVM, NumPy can copy a view that no kernel reads in place.
    y = resize(view)
    if kind == _CUDA:  # The library may read the result on another stream.
        with driver.device(ordinal):
            driver.call("cuStreamSynchronize", stream)
    if adopt := _importer(x):
        return adopt(y)
    return y.numpy() if on_cpu and not isinstance(y, np.ndarray) else y


def _capsule(x: Any, **options: int) -> Any:
    try:  # Before 1.0, DLPack has no read-only memory.
        return x.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return x.__dlpack__(**options)


class _Head(ctypes.Structure):
    """The first fields of DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _OnDevice:
    """Describes device memory to NumPy, which never reads it but keeps it alive."""

    def __init__(self, memory: driver.Memory, shape: Sequence[int], itemsize: int) -> None:
        self.memory = memory
        described = {"shape": tuple(shape), "typestr": f"u{itemsize}", "version": 3}
        self.__array_interface__ = described | {"data": (memory.address, False)}


def empty_on_gpu(shape: Sequence[int], dtype: str, ordinal: int) -> Any:
    """Return a TVM tensor in memory from the driver. TVM's own allocator needs libcudart 13."""
    import tvm_ffi

    itemsize = numpy_dtype(dtype).itemsize
    memory = driver.Memory(driver.device(ordinal), math.prod(shape) * itemsize)
    # NumPy writes the capsule and its deleter. Only the device and the kind of number are ours.
    capsule = np.asarray(_OnDevice(memory, shape, itemsize)).__dlpack__()
    head = _Head.from_address(_capsule_pointer(capsule, b"dltensor"))
    head.device = _CUDA, ordinal
    head.type_code = tvm_ffi.dtype(dtype).type_code
    return tvm_ffi.from_dlpack(capsule)


def _library(x: Any) -> str:
    return type(x).__module__.partition(".")[0]


def _importer(x: Any) -> Callable[[Any], Any] | None:
    """Return the ``from_dlpack`` function of the library of ``x``, if it has one."""
    if hasattr(x, "__array_namespace__"):
        return getattr(x.__array_namespace__(), "from_dlpack", None)
    library: Any = sys.modules.get(name := _library(x))
    if name == "tensorflow":
        return lambda y: library.experimental.dlpack.from_dlpack(y.__dlpack__())
    return getattr(library, "from_dlpack", None)
