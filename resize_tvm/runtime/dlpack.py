"""Arrays of any other library, such as JAX, TensorFlow or CuPy, through DLPack.

Kernels read such an array in place. The result is allocated here and handed to the library once it
is complete, because most libraries treat their own arrays as immutable.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..devices import driver


def through_dlpack(resize: Callable[[Any], Any], x: Any) -> Any:
    """Apply ``resize`` to a view of ``x``. Returns an array of the same library if possible."""
    import tvm_ffi

    name = type(x).__name__
    try:
        view = tvm_ffi.from_dlpack(_capsule(x))
    except Exception as error:  # Each library refuses with exceptions of its own.
        raise ValueError(f"the {name} does not share its memory: {error}") from error
    on_cpu = view.device.type == "cpu"
    if on_cpu and not (view.is_contiguous() or 0 in view.shape or view.dtype == "bfloat16"):
        view = np.from_dlpack(x)  # Unlike TVM, NumPy can copy a view that no kernel reads in place.
    y = resize(view)
    if not on_cpu:
        # The library may read the result on another stream.
        driver.device(y.device.index).synchronize()
    if adopt := _importer(x):
        return adopt(y)
    return y.numpy() if on_cpu and not isinstance(y, np.ndarray) else y


def _capsule(x: Any) -> Any:
    try:
        return x.__dlpack__(max_version=(1, 0))  # Before 1.0, DLPack has no read-only memory.
    except TypeError:
        return x.__dlpack__()


def _importer(x: Any) -> Callable[[Any], Any] | None:
    """Return the ``from_dlpack`` function of the library of ``x``, if it has one."""
    if hasattr(x, "__array_namespace__"):
        return getattr(x.__array_namespace__(), "from_dlpack", None)
    library: Any = sys.modules.get(name := type(x).__module__.partition(".")[0])
    if name == "tensorflow":
        return lambda y: library.experimental.dlpack.from_dlpack(y.__dlpack__())
    return getattr(library, "from_dlpack", None)
