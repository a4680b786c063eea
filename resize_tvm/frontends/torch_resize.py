"""Converts a torch ``interpolate``, whose lengths may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import relax

from topi_ref.conventions import torch_rules

from .._tvm.expressions import Expr, is_symbolic, plain
from .emit import Emitter
from .scalars import is_real
from .tensors import entries


def emit_interpolate(
    builder: relax.BlockBuilder,
    label: str,
    data: Expr,
    arguments: dict[str, Any],
    channels_last: bool = False,
    order: Sequence[int] | None = None,
) -> Expr:
    """Emits ``interpolate(data, **arguments)``.

    ``order`` lists torch's axes in the order that ``data`` has them: (0, 2, 3, 1) for NHWC.
    ``channels_last`` is the memory format that torch would see, which can change nearest's pixels.
    """
    emitter, options = Emitter(builder, label, data), dict(arguments)
    order = list(order or range(len(emitter.shape)))
    places = [order.index(axis) for axis in range(len(order))]
    sizes, scales = (
        _per_axis(builder, name, options.pop(name, None), len(places[2:]))
        for name in ("size", "scale_factor")
    )
    if any(map(is_symbolic, scales or ())):
        raise ValueError("scale_factor depends on a dynamic size: compute a size instead")
    if any(is_symbolic(m) and is_real(m) for m in sizes or ()):
        raise ValueError("size must be an integer, not a float")
    outline = torch_rules.torch.outline(
        [emitter.shape[place] for place in places],
        emitter.dtype,
        sizes and [*map(emitter.size, sizes, places[2:])],
        scales,
        **options,
        channels_last=channels_last,
    )
    return emitter.emit(outline, order)


def _per_axis(builder: relax.BlockBuilder, name: str, value: Any, count: int) -> Any:
    """Returns ``value`` as a list with a number for each spatial axis, or None if it is None."""
    if value is None:
        return None
    if isinstance(value, relax.ShapeExpr):
        value = list(value.values)
    return [
        entries(builder, item, 1)[0]
        if isinstance(getattr(item, "ty", None), relax.TensorType)
        else plain(item)
        for item in torch_rules.per_axis(name, value, count)
    ]
