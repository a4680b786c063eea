"""Exiting while a daemon thread is inside a call of TVM.

Once Python is shutting down, it ends a daemon thread that asks for the GIL, with ``pthread_exit``.
On Linux that unwinds the thread's stack, and a destructor in tvm_ffi asks for the GIL again. C++
then calls ``std::terminate``, and a process that had finished its work dies of SIGABRT.

So at exit, if other threads are alive, we install a terminate handler that puts such a thread to
sleep for good. Python itself does the same from version 3.14 on. This adds no cost to a call.
"""

from __future__ import annotations

import ctypes
import sys
import threading

import tvm_ffi
from tvm import tirx
from tvm.target import Target

from .builder import current
from .native import CLibrary, c_addresses, call

_CALL_ADDRESS = """
define void @call_address(i64 %address) {
  %function = inttoptr i64 %address to ptr
  call void %function()
  ret void
}
"""


def park_daemons() -> None:
    """Installs the handler. This is for `atexit`, and compiles for a few hundredths of a second."""
    if sys.platform != "linux" or sys.version_info >= (3, 14) or len(sys._current_frames()) == 1:
        return
    cxx = ctypes.CDLL(tvm_ffi.core.__file__)
    get_terminate, set_terminate = cxx["_ZSt13get_terminatev"], cxx["_ZSt13set_terminatePFvvE"]
    get_terminate.restype = ctypes.c_int64
    is_finalizing = "Py_IsFinalizing" if sys.version_info >= (3, 13) else "_Py_IsFinalizing"

    def handler() -> None:
        is_daemon = call("int64", "PyThread_get_thread_ident") != threading.get_ident()
        with current().repeat_while(tirx.all(is_daemon, call("int32", is_finalizing) != 0)):
            call("int32", "pause")
        call("void", "call_address", get_terminate())  # Any other terminate still aborts.

    module = CLibrary({"park": handler}, _CALL_ADDRESS).compile(Target("llvm"))
    set_terminate(ctypes.c_void_p(*c_addresses(module, 1)))
