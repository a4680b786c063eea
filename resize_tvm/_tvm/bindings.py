"""Keeping TVM's passes from removing the run-time checks of a Relax function."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import relax, tirx
from tvm.ir import is_prim_var

from .expressions import Expr


def keep(builder: relax.BlockBuilder, result: Expr) -> None:
    """Protects the call that produced ``result`` from dead-code elimination.

    TVM considers a PrimFunc that only asserts to be pure, and removes a call whose result is
    unused. So the result is used in a match_cast to another type, which TVM never removes.
    """
    builder.match_cast(result, relax.AnyType())


def compared(wanted: Expr, actual: Expr) -> Expr:
    """Returns the length ``wanted`` in a form that a match_cast will compare with ``actual``.

    CanonicalizeBindings treats a bare variable ``n`` in a match_cast as a definition, even if ``n``
    is bound already. It then drops the check, or segfaults if ``actual`` contains ``n``. It treats
    ``max(n, n)`` as a value to compare.
    """
    bare = is_prim_var(wanted) and not wanted.same_as(actual)
    return tirx.Max(wanted, wanted) if bare else wanted


def uncompared(length: Expr) -> Expr:
    """Undoes `compared`."""
    return length.a if isinstance(length, tirx.Max) and length.a.same_as(length.b) else length


def opaque_shape(lengths: Sequence[Expr]) -> Expr:
    """Returns the shape ``lengths`` in a form whose entries TVM's passes cannot see.

    CanonicalizeBindings would put the entries back in place of the variables that are bound to
    them, and VMShapeLower fails on a match_cast of a plain shape.
    """
    kind = relax.ShapeType(ndim=len(lengths))
    return relax.call_pure_packed("vm.builtin.copy", relax.ShapeExpr(lengths), ty_args=kind)
