"""Running the parallel loops of one module on a thread pool other than TVM's.

In TVM's pool, every calling thread gets workers of its own, idle workers spin, and a thread or
process that ends waits for them to stop spinning. With one thread, a task's error is dropped.

TVM compiles a parallel loop into a *body* function and a *closure*, a struct of the variables that
the body uses. It hands both to a launcher, which it finds through a pointer in the module:

    (*__TVMBackendParallelLaunch)(body, closure, 0)

The launcher calls ``body(task, &{NULL, tasks}, closure)`` for each task below ``tasks``, a number
of its own choice, and the body runs that share of the iterations. Overwriting the pointer redirects
this one module and no other.
"""

from __future__ import annotations

from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import tirx

from .expressions import Expr, int64
from .native import Word, call

_SHARE_ALL_CORES = -3
REDIRECT = """
@__TVMBackendParallelLaunch = linkonce global ptr null
define void @store_launcher(i64 %launcher) {
  store i64 %launcher, ptr @__TVMBackendParallelLaunch
  ret void
}
define i64 @opaque(i64 %value) {
  ret i64 %value
}
"""
"""The LLVM IR that a module must import to use `with_extents_exposed` and `set_launcher`."""
CALL_BODY = """
define i32 @call_body(i64 %body, i64 %task, i64 %tasks, i64 %closure) {
  %function = inttoptr i64 %body to ptr
  %task32 = trunc i64 %task to i32
  %tasks32 = trunc i64 %tasks to i32
  %filled = insertvalue {ptr, i32} zeroinitializer, i32 %tasks32, 1
  %group = alloca {ptr, i32}
  store {ptr, i32} %filled, ptr %group
  %status = call i32 %function(i32 %task32, ptr %group, i64 %closure)
  ret i32 %status
}
"""
"""The LLVM IR that a module must import to use `run_task`."""


def with_extents_exposed(body: tirx.Stmt) -> tirx.Stmt:
    """Returns ``body``, with parallel loops whose launcher can read their `iterations`."""

    def expose_extent(loop: tirx.For) -> tirx.Stmt:
        # TVM does not tell the launcher how many iterations there are. But if the extent is a
        # variable, that variable comes first in the closure. So bind it to one, through a call that
        # TVM cannot simplify away.
        if loop.kind != tirx.ForKind.PARALLEL:
            return loop
        extent, index = tirx.Var("extent", "int64"), tirx.Var("index", "int64")
        value = tirx.call_extern("int64", "opaque", int64(loop.extent))
        position = tirx.Bind(loop.loop_var, loop.min + index.astype(loop.loop_var.ty.dtype))
        body = tirx.stmt_seq(position, loop.body)
        return tirx.SeqStmt(
            [tirx.Bind(extent, value), tirx.For(index, int64(0), extent, loop.kind, body)]
        )

    return tvm_ffi.structural_map(body, (tirx.For, expose_extent))


def set_launcher(launcher: Expr) -> None:
    """Emits a function that sends its module's parallel loops to the C function ``launcher``."""
    call("void", "store_launcher", launcher)


def iterations(closure: Expr) -> Expr:
    """In a launcher, returns the extent of the loop that ``closure`` belongs to."""
    return Word(closure).get()


def run_task(body: Expr, closure: Expr, task: Expr, tasks: Expr) -> Expr:
    """In a launcher, runs one task. The result is 0 unless it failed."""
    return call("int32", "call_body", body, task, tasks, closure)


def size_tvm_pool(count: int, cpus: Sequence[int]) -> None:
    """Gives TVM's own pool for this thread ``count`` threads that share ``cpus``.

    Left alone, that pool takes half the CPUs and pins the calling thread to one of them.
    """
    configure = tvm.get_global_func("runtime.config_threadpool")
    configure(_SHARE_ALL_CORES, count, [str(cpu) for cpu in cpus])
