"""Keeping memory for as long as a captured CUDA graph may read it.

The graph gets a *user object*, whose destructor the driver calls once the graph and all executables
of it are destroyed and have finished. That happens on a thread of the driver's, where neither CUDA
nor Python may be used. So the destructor is CPython's C function that releases a lock, and the next
capture drops whatever has a free lock.
"""

from __future__ import annotations

import ctypes
from ctypes import PYFUNCTYPE, c_int, c_void_p, pythonapi

from . import driver

_new_lock = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", pythonapi))
_acquire = PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", pythonapi))
_free_lock = PYFUNCTYPE(None, c_void_p)(("PyThread_free_lock", pythonapi))
_RELEASE = ctypes.cast(pythonapi["PyThread_release_lock"], c_void_p).value

_kept: dict[int, object] = {}
"""What graphs read, by their locks. A thread takes an entry out while it tries the lock."""


def keep_for_graph(memory: object, stream: int) -> None:
    """Keep ``memory`` alive for the graph that ``stream``, of the current device, is capturing."""
    _drop_ended()
    api, lock = driver.api(), _new_lock()
    _acquire(lock, False)
    _kept[lock] = memory
    _, _, _, graph, *_ = api.cuStreamGetCaptureInfo(stream)
    no_wait = api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    owner = driver.call("cuUserObjectCreate", lock, _RELEASE, 1, no_wait)
    moved = api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
    driver.call("cuGraphRetainUserObject", graph, owner, 1, moved)


def _drop_ended() -> None:
    for lock in list(_kept):
        if (memory := _kept.pop(lock, None)) is None:
            continue
        if _acquire(lock, False):
            _free_lock(lock)
        else:
            _kept[lock] = memory
