"""Keeps ``tvm.compile`` from failing on a copy whose dynamic length is a sum.

TVM tests each function that only moves elements for being a reshape. That test raises an error on
some shapes, such as (2, 2, h + 2, 5). Just the calls on which it would are put in another form.
"""

from __future__ import annotations

import tvm_ffi
from tvm import IRModule, relax, tirx

from .._tvm.expressions import Expr, is_symbolic
from .._tvm.precision import keeping_dtype_in_place
from .rewriting import legalized, rewritten
from .tensors import known_shape

_COPIES = {
    f"relax.{name}"
    for name in (
        *("astype", "permute_dims", "expand_dims", "squeeze", "reshape", "flatten"),
        *("broadcast_to", "flip", "tile", "repeat", "strided_slice"),
    )
}


def _fails(func: tirx.PrimFunc) -> bool:
    try:
        relax.analysis.has_reshape_pattern(func)
    except RuntimeError:
        return True
    return False


def _disguised(store: tirx.BufferStore) -> tirx.Stmt:
    """Returns ``store`` with a value that is not a plain load, until TVM simplifies it."""
    value = tirx.Select(tirx.const(True, "bool"), store.value, store.value)
    return tirx.BufferStore(store.buffer, value, store.indices)


def with_compilable_copies(mod: IRModule) -> IRModule:
    """Returns ``mod`` without the calls on which TVM's test for a reshape fails."""

    def rewrite(builder: relax.BlockBuilder, _: Expr, call: relax.Call) -> Expr:
        lengths = [n for x in (call, *call.args[:1]) for n in known_shape(x) or ()]
        if call.op.name not in _COPIES or not any(map(is_symbolic, lengths)):
            return call
        if not (called := legalized(mod, call)) or not _fails(func := called[0]):
            return call
        if call.op.name == "relax.astype":  # The cast is to the same dtype.
            return keeping_dtype_in_place(builder, call.args[0])
        func = func.with_body(tvm_ffi.structural_map(func.body, (tirx.BufferStore, _disguised)))
        return relax.call_tir(builder.add_func(func, "copy"), [*called[1].values()], call.ty)

    is_dynamic = relax.analysis.defined_symbolic_vars(mod["main"])
    return rewritten(mod, rewrite) if is_dynamic else mod
