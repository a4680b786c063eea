"""Converts an ONNX Resize, whose lengths, scales or roi may be known only at run time."""

from __future__ import annotations

from typing import Any

from tvm import relax

from topi_ref.conventions import onnx_rules
from topi_ref.conventions.arguments import as_list
from topi_ref.spec.axis import MAX_LENGTH

from .._tvm.expressions import Expr, is_symbolic
from . import host_calls
from .emit import Emitter
from .tensors import entries


def emit_resize(
    builder: relax.BlockBuilder, label: str, data: Expr, arguments: dict[str, Any]
) -> Expr:
    """Emits one node. ``arguments`` are those of `conventions.onnx`, or Relax tensors."""
    emitter = Emitter(builder, label, data)
    axes = onnx_rules.listed_axes(arguments.get("axes"), len(emitter.shape))

    def read(role: str, count: int) -> list[Expr]:
        value = arguments.get(role)
        if isinstance(value, relax.Expr):
            value = entries(builder, value, count)
        return as_list(role, value, count) if value else []

    scales, sizes = read("scales", len(axes)), read("sizes", len(axes))
    roi = read("roi", 2 * len(axes))
    inputs: dict[str, Any] = {
        "scales": [*map(emitter.size, scales)],
        "sizes": [*map(emitter.size, sizes, axes)],
        "roi": [*map(emitter.size, roi)],
    }
    outline = onnx_rules.onnx.outline(emitter.shape, emitter.dtype, **arguments | inputs)
    # The convention cannot check a symbol, so the model does when it runs.
    low, least = ("at least 1", 1) if arguments["opset"] < 10 else ("above 0", host_calls.SMALLEST)
    stretches = arguments.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    ranges = [
        (scales, least, f"a scale must be {low} and within the limit of 2^27"),
        (roi, -MAX_LENGTH, "roi must be finite and within the limit of 2^27"),
        ([] if stretches else sizes, 1, "a size must be from 1 to 2^27"),
    ]
    checks = [
        host_calls.check_range(builder, values, least, f"{label}: {message}")
        for values, least, message in ranges
        if any(map(is_symbolic, values))
    ]
    return emitter.emit(outline, checks=checks)
