"""`schedule`: a PrimFunc with our kernels in it if they apply, or else with scheduled loops."""

from __future__ import annotations

import math

from tvm import IRModule, tirx
from tvm.target import Target

from .._tvm.expressions import Expr, int64, is_symbolic, substituted
from .._tvm.functions import buffer, rooted, scheduled
from .._tvm.interrupts import interruptible
from .._tvm.requirements import split_requirements, with_safe_divisors
from ..compute.planned import SPEC
from ..devices.targets import SCHEDULED_KINDS, TargetLike, names_cpu, parse_target
from .elementwise import blocks_of
from .functions import read_resize
from .linked import with_kernels
from .lower import backend
from .preprocessing import preprocess_kernels


@interruptible()
def schedule(func: tirx.PrimFunc, target: TargetLike) -> tirx.PrimFunc:
    """Schedule a PrimFunc made from one of our operators or from stock TOPI's, for ``target``.

    Compile the result for that same target. It is marked ``tirx.is_scheduled`` and takes arrays of
    any alignment. Only an llvm target that names its CPU gets that CPU's own instructions, as TVM
    compiles a bare "llvm" for the oldest one. Besides llvm and cuda, the target may be opencl,
    metal, webgpu, rocm or c.
    """
    if isinstance(func, IRModule) and len(func.functions) == 1:
        (func,) = func.functions.values()
    if not isinstance(func, tirx.PrimFunc):
        kind = type(func).__name__
        raise TypeError(f"schedule takes a PrimFunc, as te.create_prim_func makes, not {kind}")
    target = parse_target(target, SCHEDULED_KINDS)
    if func.attrs.get("tirx.is_scheduled"):
        return func
    name = func.attrs.get("global_symbol")
    kind = target.kind.name
    has_kernels = kind == "cuda" or (kind == "llvm" and names_cpu(target))
    done = _with_kernels(func, target) if has_kernels else None
    if done is None:
        asserts, unchecked = split_requirements(func)
        loops = with_safe_divisors(backend(target).schedule_func(unchecked, target))
        checks = [_with_lengths_of(loops, func, each) for each in asserts]
        body = tirx.stmt_seq(*checks, _unless_empty(loops, func))
        done = _unaligned(loops, list(loops.params), list(loops.params), body)
    return done.with_attr("global_symbol", name) if name else done.without_attr("global_symbol")


def _with_kernels(func: tirx.PrimFunc, target: Target) -> tirx.PrimFunc | None:
    if preprocess := preprocess_kernels(func, target):
        return _unaligned(func, *preprocess)
    # An importer's function has its tables as parameters. Only `OptimizeResize` can replace them.
    if (
        SPEC not in func.attrs
        and (read := read_resize(func))
        and (made := with_kernels(read[0], target, {}, False))
    ):
        return _unaligned(func, read[1], [*read[0].inputs, read[0].y], made[1])
    return None


def _with_lengths_of(loops: tirx.PrimFunc, func: tirx.PrimFunc, check: tirx.Stmt) -> tirx.Stmt:
    """``check``, which uses the variables of ``func``, in terms of those of ``loops``.

    A backend that changes dtypes copies the whole function, and with it every variable.
    """
    copies = {}
    for old, new in zip(func.params, loops.params, strict=True):
        pairs = zip(old.shape, new.shape, strict=True) if hasattr(old, "shape") else [(old, new)]
        copies.update({a: b for a, b in pairs if isinstance(a, tirx.Var)})
    return substituted(check, copies)


def _unless_empty(loops: tirx.PrimFunc, func: tirx.PrimFunc) -> tirx.Stmt:
    """The body of ``loops``, skipped if every output of ``func`` is empty at run time.

    A GPU refuses to launch a grid of no blocks.
    """
    written = {region.source for block in blocks_of(func) for region in block.writes}
    outputs = [new for old, new in zip(func.params, loops.params, strict=True) if old in written]
    sizes = [math.prod(map(int64, output.shape)) for output in outputs]
    if not sizes or not all(map(is_symbolic, sizes)):
        return loops.body
    return tirx.IfThenElse(tirx.any(*(size > 0 for size in sizes)), loops.body, None)


def _unaligned(
    func: tirx.PrimFunc, originals: list[Expr], used: list[Expr], body: tirx.Stmt
) -> tirx.PrimFunc:
    """A function with the signature of ``func`` and the given ``body``.

    The body refers to the parameters ``originals`` through the buffers ``used``. The function's
    arrays need only be aligned to their elements, where TVM would assume 64 bytes.
    """
    params = {
        p: buffer(p.shape, str(p.dtype), p.name) if hasattr(p, "shape") else p for p in func.params
    }
    views = [
        tirx.DeclBuffer(inner, data=params[original].data)
        for original, inner in zip(originals, used, strict=True)
        if hasattr(inner, "shape")
    ]
    return rooted(scheduled(list(params.values()), tirx.SeqStmt([*views, body])))
