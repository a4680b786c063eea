"""Reads a call of ``grid_sample``, ``affine_grid`` or ``roi_align``, from ONNX or from torch.

Either becomes a `Sampling`, whose keywords have torch's names.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .onnx_nodes import node_attributes

ONNX_SAMPLERS = {"GridSample": "grid_sample", "AffineGrid": "affine_grid", "RoiAlign": "roi_align"}
_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")
"""The modes and the paddings are both in the order of ATen's enums."""

Defaults = dict[str, Any]
_GRID: Defaults = {
    "input": None,
    "grid": None,
    "mode": 0,
    "padding_mode": 0,
    "align_corners": False,
}
_AFFINE: Defaults = {"theta": None, "size": None, "align_corners": False}
_BOXES = {"input": None, "boxes": None}
_BINS = {"sampling_ratio": -1, "aligned": False}
_ROI: Defaults = {**_BOXES, "spatial_scale": 1.0, "pooled_height": 1, "pooled_width": 1, **_BINS}
_RENAMED = {"interpolation_mode": "mode", "rois": "boxes"}
_GRID_NAMES = ("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
TORCH_SAMPLERS = {
    **{f"{name}.default": "grid_sample" for name in _GRID_NAMES},
    **dict.fromkeys(("affine_grid_generator.default", "affine_grid.default"), "affine_grid"),
    "roi_align.default": "roi_align",
}
"""Maps the ``__name__`` of each operator of ATen, torchvision or ours to what it computes."""


class Sampling(NamedTuple):
    """A call of a sampling operator. ``tensors`` are fx nodes, or the names of ONNX values."""

    operator: str
    tensors: Sequence[Any]
    keywords: dict[str, Any]


def _choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if isinstance(value, int) and 0 <= value < len(choices):
        return choices[value]
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}")
    return value


def _checked(operator: str, tensors: Sequence[Any], keywords: dict[str, Any]) -> Sampling:
    for flag in {"align_corners", "aligned"} & set(keywords):
        keywords[flag] = bool(keywords[flag])
    if operator == "grid_sample":
        keywords["mode"] = _choice("mode", keywords["mode"], _MODES)
        keywords["padding_mode"] = _choice("padding_mode", keywords["padding_mode"], _PADDINGS)
    if operator == "roi_align":
        keywords["mode"] = _choice("mode", keywords["mode"], ("avg", "max"))
        size = keywords["output_size"]
        keywords["output_size"] = size = (size, size) if isinstance(size, int) else tuple(size)
        if len(size) != 2 or not all(isinstance(n, int) and n > 0 for n in size):
            raise ValueError(f"the output size must be two constants of at least 1, not {size}")
    return Sampling(operator, tensors, keywords)


def torch_sampling(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sampling:
    """Reads a call of one of `TORCH_SAMPLERS`."""
    operator = TORCH_SAMPLERS[name]
    defaults = {"grid_sample": _GRID, "affine_grid": _AFFINE}.get(operator, _ROI)
    keywords = {**defaults, **dict(zip(defaults, args, strict=False))}
    keywords |= {_RENAMED.get(key, key): value for key, value in kwargs.items()}
    tensors = [keywords.pop(key) for key in ("input", "grid", "theta", "boxes") if key in keywords]
    if operator == "roi_align":
        keywords["mode"] = "avg"
        keywords["output_size"] = keywords.pop("pooled_height"), keywords.pop("pooled_width")
    return _checked(operator, tensors, keywords)


def onnx_sampling(node: Any, opset: int, entries_of: Callable[[str], Any]) -> Sampling:
    """Reads a node of one of `ONNX_SAMPLERS`. ``entries_of`` reads a short input by its name."""
    operator, tensors = ONNX_SAMPLERS[node.op_type], list(node.input)
    if len(tensors) != (count := 3 if operator == "roi_align" else 2) or not all(tensors):
        raise ValueError(f"it takes {count} inputs")
    given = {k: v.decode() if isinstance(v, bytes) else v for k, v in node_attributes(node).items()}
    keywords: dict[str, Any]
    if operator == "roi_align":
        shifts = ("output_half_pixel", "half_pixel")
        shift = given.pop("coordinate_transformation_mode", shifts[opset >= 16])
        keywords = {
            "output_size": (given.pop("output_height", 1), given.pop("output_width", 1)),
            "spatial_scale": given.pop("spatial_scale", 1.0),
            "sampling_ratio": given.pop("sampling_ratio", 0),
            "aligned": _choice("coordinate_transformation_mode", shift, shifts) == "half_pixel",
            "mode": given.pop("mode", "avg"),
        }
    else:
        keywords = {"align_corners": given.pop("align_corners", 0)}
    if operator == "affine_grid":
        # The standard gives no coordinate for an axis of length 1, so follow onnxruntime.
        keywords |= {"size": entries_of(tensors.pop()), "lone": 1}
    if operator == "grid_sample":
        mode = given.pop("mode", "linear")  # Opset 20 has renamed two modes.
        keywords["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
        keywords["padding_mode"] = given.pop("padding_mode", "zeros")
    if given:
        raise ValueError(f"unknown attribute {next(iter(given))!r}")
    return _checked(operator, tensors, keywords)
