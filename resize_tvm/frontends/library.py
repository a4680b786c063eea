"""The CPU kernels of one module, compiled into one library that the disk cache keeps."""

from __future__ import annotations

import hashlib
import zlib

import tvm
from tvm import IRModule, tirx
from tvm.target import Target

from .._tvm import external
from .._tvm.expressions import Expr
from ..plan.program import Call
from ..runtime.cache import cached_bytes


class Library:
    """Collects kernels, and the routines that those of dynamic sizes call.

    A model's resizes mostly need the same routines, so each is compiled once. It is not even
    emitted if the cache has the library.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.kernels: dict[str, tirx.PrimFunc] = {}
        self.routines: dict[str, tuple[Expr, Call]] = {}

    def routine(self, call: Call) -> Expr:
        """Returns the global variable of the function that runs the routine of ``call``."""
        name = f"routine_{hashlib.sha256(call.key.encode()).hexdigest()[:16]}"
        return self.routines.setdefault(name, (tvm.ir.GlobalVar(name), call))[0]

    def add(self, kernel: tirx.PrimFunc) -> str:
        """Returns the symbol by which the module can call ``kernel``."""
        symbol = external.symbol_of(kernel, self.target)
        self.kernels[symbol] = kernel
        return symbol

    def attached_to(self, mod: IRModule) -> IRModule:
        """Returns ``mod`` with the compiled kernels, if there are any."""
        if not self.kernels:
            return mod
        # A symbol is a hash of the target and of its kernel, which names its routines by theirs.
        stored = cached_bytes(f"library of {sorted(self.kernels)}", self._compile)
        return external.with_library(mod, zlib.decompress(stored), self.target)

    def _compile(self) -> bytes:
        routines = {
            name: external.subroutine(call.routine.func(), [*call.arguments])
            for name, call in self.routines.values()
        }
        return zlib.compress(external.llvm_ir(self.kernels, routines, self.target), 1)
