"""The arguments of a sampling operator in a model of one node."""

from __future__ import annotations

from typing import Any

from topi_ref.engines.steps import Imported, Step

from .samplers import SamplingCall

NAMES = {"grid_sample": ("x", "grid"), "affine_grid": ("x",), "roi_align": ("x", "boxes", "images")}
"""The names of each operator's input tensors, in a model of one node."""


def traceable_roi_align() -> Any:
    """Returns an operator that exports like torchvision's, which need not be installed.

    It has no implementation: TVM's importer recognizes it by name, and never runs it.
    """
    import torch

    name = "resize_tvm_check::roi_align"
    if hasattr(torch.ops.resize_tvm_check, "roi_align"):
        return torch.ops.resize_tvm_check.roi_align
    numbers = "float spatial_scale, SymInt pooled_height, SymInt pooled_width, int sampling_ratio"
    torch.library.define(name, f"(Tensor input, Tensor rois, {numbers}, bool aligned) -> Tensor")
    torch.library.register_fake(
        name, lambda x, rois, _, h, w, *rest: x.new_empty(rois.shape[0], x.shape[1], h, w)
    )
    return torch.ops.resize_tvm_check.roi_align


def torch_function(call: SamplingCall) -> Imported | Step:
    """Returns the function that a torch program calls for ``call``."""
    if call.operator == "roi_align":
        return Step("roi_align", traceable_roi_align)
    return Imported("torch.nn.functional", call.operator)


def torch_numbers(call: SamplingCall) -> tuple[Any, ...]:
    """Returns the arguments that follow the tensors in the torch or torchvision call."""
    given = call.keywords
    if call.operator == "roi_align":
        bins = *given["output_size"], given["sampling_ratio"]
        return given["spatial_scale"], *bins, given["aligned"]
    if call.operator == "affine_grid":
        return given["size"], given["align_corners"]
    return given["mode"], given["padding_mode"], given["align_corners"]
