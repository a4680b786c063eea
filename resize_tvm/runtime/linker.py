"""Loading an object file into this process, with LLVM's JIT linker and no C compiler.

The linker is that of ``tvm_ffi_orcjit``, called through the C interface of ``tvm_ffi``. Their
Python packages are not imported, as they import torch where it is installed, which takes seconds.
"""

from __future__ import annotations

import ctypes
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_NONE, _INTEGER, _BOOLEAN, _TEXT, _BYTES = 0, 1, 2, 8, 9
"""The values of ``TVMFFITypeIndex`` for the arguments that are passed here."""


class _Value(ctypes.Structure):
    """``TVMFFIAny``. An object in it is never released, so loaded code stays until exit."""

    _fields_ = (("kind", ctypes.c_int32), ("padding", ctypes.c_int32), ("word", ctypes.c_void_p))


class _Bytes(ctypes.Structure):
    """``TVMFFIByteArray``."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


def _library(package: str) -> ctypes.CDLL:
    if not (found := find_spec(package)) or not found.origin:
        raise ImportError(f"{package} is not installed: pip install resize-tvm again")
    folder = Path(found.origin).with_name("lib")
    suffixes = (".so", ".dylib", ".dll")
    path = next(path for path in folder.glob(f"*{package}.*") if path.suffix in suffixes)
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL if package == "tvm_ffi" else ctypes.RTLD_LOCAL)


@cache
def _ffi() -> ctypes.CDLL:
    ffi = _library("tvm_ffi")
    _library("tvm_ffi_orcjit")  # It registers its functions with the other.
    return ffi


def _call(function: str | _Value, *arguments: Any) -> _Value:
    """Calls a function object, or the global function of that name."""
    handle = ctypes.c_void_p(None if isinstance(function, str) else function.word)
    if isinstance(function, str):
        name = _Bytes(function.encode(), len(function))
        _ffi().TVMFFIFunctionGetGlobal(ctypes.byref(name), ctypes.byref(handle))
    values, result = (_Value * len(arguments))(*arguments), _Value()
    if not handle or _ffi().TVMFFIFunctionCall(handle, values, len(values), ctypes.byref(result)):
        raise RuntimeError(f"compiled code cannot be loaded into this process: {function} failed")
    return result


@cache
def session() -> _Value:
    """Starts the linker. Our objects have no constructors, so they need no runtime library."""
    return _call("tvm_ffi_orcjit.ExecutionSession", _Value(_NONE), _Value(_INTEGER))


def link(code: bytes, count: int) -> list[int]:
    """Loads the object file of a `CLibrary`. Returns the addresses of its ``count`` functions."""
    given, names = _Bytes(code, len(code)), ctypes.create_string_buffer(b"main")
    main, empty = (_Value(_TEXT, 0, ctypes.addressof(names) + skip) for skip in (0, len("main")))
    objects = _call("ffi.Array", _Value(_BYTES, 0, ctypes.addressof(given)))
    no_cxx_runtime = _Value(_NONE), _Value(_NONE)
    module = _call("tvm_ffi_orcjit.SessionLoadModule", session(), objects, empty, *no_cxx_runtime)
    addresses = (ctypes.c_int64 * count)()
    list_addresses = _call("ffi.ModuleGetFunction", module, main, _Value(_BOOLEAN))
    _call(list_addresses, _Value(_INTEGER, 0, ctypes.addressof(addresses)))
    return list(addresses)
