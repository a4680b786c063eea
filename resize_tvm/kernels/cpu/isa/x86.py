"""The primitives that AVX2 and AVX-512 share, for vectors of 16, 32 or 64 bytes."""

from __future__ import annotations

from collections.abc import Sequence

from ...._tvm.expressions import Expr, lanes_of
from . import intrinsic

_MULTIPLY = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_ROUNDING = {8: "ssse3.pmul.hr.sw.128", 16: "avx2.pmul.hr.sw", 32: "avx512.pmul.hr.sw.512"}
_PACK = {4: "sse2.{}.128", 8: "avx2.{}", 16: "avx512.{}.512"}


def multiply_pairs(a: Expr, b: Expr) -> Expr:
    lanes = lanes_of(a) // 2
    return intrinsic(f"x86.{_MULTIPLY[lanes]}", f"int32x{lanes}", a, b)


def multiply_rounding(a: Expr, b: Expr) -> Expr:
    return intrinsic(f"x86.{_ROUNDING[lanes_of(a)]}", f"int16x{lanes_of(a)}", a, b)


def pack(parts: Sequence[Expr]) -> Expr:
    lanes = lanes_of(parts[0])
    words, octets = (f"x86.{_PACK[lanes].format(name)}" for name in ("packssdw", "packuswb"))
    if len(parts) == 2:
        return intrinsic(words, f"int16x{2 * lanes}", *parts)
    return intrinsic(octets, f"uint8x{4 * lanes}", pack(parts[:2]), pack(parts[2:]))
