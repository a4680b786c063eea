"""When a model is exported or traced, `interpolate` records torch's own function.

The recording may run where this package is not installed. ``torch.compile`` is no recording in that
sense: its code stays in this process, so it keeps our faster operator.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.compiler import is_compiling, is_exporting
from torch.overrides import handle_torch_function

from topi_ref.conventions import torch_rules

from ..runtime.torch_checks import is_fx_tracing, is_jit_tracing

_TORCHS = torch.nn.functional.interpolate
"""Taken now, since the user may put our function in its place."""
_WAS_REPLACED = getattr(_TORCHS, "__module__", "").startswith("resize_tvm.")


def is_recording() -> bool:
    """Whether ``torch.export`` or a tracer is running. Both ONNX exporters use one of those."""
    if is_compiling():
        return is_exporting()
    return is_jit_tracing() or is_fx_tracing()


def torch_has_kernel(x: Any, mode: str, antialias: bool) -> bool:
    if x.is_cuda:
        return torch_rules.follows_cuda("cuda", x.dtype, mode) and (
            x.is_floating_point() or (x.dtype == torch.uint8 and mode != "area")
        )
    try:
        torch_rules.check_kernel(x.dtype, x.dim(), mode, antialias)
    except ValueError:
        return False
    return True


def record(x: Any, *arguments: Any) -> Any:
    """Call torch's ``interpolate`` on a tensor, or on a stand-in such as a torch.fx proxy."""
    if _WAS_REPLACED:
        raise RuntimeError(
            "torch's interpolate was replaced before resize-tvm saw it, so it cannot be recorded: "
            "import torch before you first use resize_tvm.interpolate"
        )
    if isinstance(x, torch.Tensor):
        return _TORCHS(x, *arguments)
    return handle_torch_function(_TORCHS, (x,), x, *arguments)
