"""Converts a torch ``interpolate``, whose lengths may be known only at run time."""

from __future__ import annotations

from typing import Any

from tvm import relax

from topi_ref.conventions import torch_rules

from .._tvm.expressions import Expr, is_symbolic, plain
from .emit import Emitter


def emit_interpolate(
    builder: relax.BlockBuilder,
    label: str,
    data: Expr,
    arguments: dict[str, Any],
    channels_last: bool = False,
) -> Expr:
    """Emits ``interpolate(data, **arguments)``, whose size and scales are lists or None.

    ``channels_last`` is the memory format that torch would see, which can change nearest's pixels.
    """
    emitter, options = Emitter(builder, label, data), dict(arguments)
    sizes, scales = options.pop("size"), options.pop("scale_factor")
    if any(map(is_symbolic, scales or ())):
        raise ValueError("scale_factor depends on a dynamic size: compute a size instead")
    outline = torch_rules.torch.outline(
        emitter.shape,
        emitter.dtype,
        sizes and [emitter.size(plain(m), axis) for axis, m in enumerate(sizes, 2)],
        scales,
        **options,
        channels_last=channels_last,
    )
    return emitter.emit(outline)
