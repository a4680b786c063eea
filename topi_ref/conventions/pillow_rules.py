"""What ``PIL.Image.Image.resize`` computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..sizes import Size, equal, is_known
from ..spec import dtype_name
from ..spec.rule import Rule, check_choice
from .arguments import (
    as_length,
    as_list,
    as_number,
    as_option,
    as_release,
    cached,
    image_shape,
    installed_version,
    rounded,
)
from .formulas import Formula, bits, drift
from .outline import AxisOutline, Outline, convention, outline, resample

FILTERS = {
    "nearest": "nearest",
    "lanczos": "lanczos3",
    "bilinear": "triangle",
    "bicubic": "cubic",
    "box": "box",
    "hamming": "hamming",
}
"""In the order of the values of ``Image.Resampling``."""

_MODES = {
    **{"1": ("bool", 1), "I": ("int32", 1), "I;16": ("uint16", 1), "F": ("float32", 1)},
    **dict.fromkeys(("L", "P"), ("uint8", 1)),
    **dict.fromkeys(("LA", "La"), ("uint8", 2)),
    **dict.fromkeys(("RGB", "YCbCr", "HSV"), ("uint8", 3)),
    **dict.fromkeys(("RGBA", "RGBa", "RGBX", "CMYK"), ("uint8", 4)),
}
"""For each image mode: the dtype of its array, and its number of channels."""
_ARITHMETICS = {"uint8": "fixed22", "uint16": "rounded16"}


def installed_pillow() -> str:
    """Returns the version of the installed Pillow, or else the newest that is known."""
    return installed_version("PIL", ("pillow",)) or "13"


class _Options(NamedTuple):
    """The checked arguments that do not depend on lengths. ``formula`` may be empty."""

    rule: Rule
    dtype: str
    arithmetic: str
    formula: str
    release: tuple[int, int]


@cached
def _options(dtype: Any, method: Any, mode: Any, version: Any, named: bool) -> _Options:
    """Only a release that the caller ``named`` is refused for a bug that we do not reproduce."""
    dtype, release = dtype_name(dtype), as_release("a Pillow release", version)
    name = "bicubic" if method is None else as_option("resample", method, tuple(FILTERS))
    if release < (11, 0) and version != installed_pillow():
        raise ValueError(f"version {version} is not supported: the oldest known Pillow is 11")
    if mode is not None:
        check_choice("mode", mode, _MODES)
    if name == "nearest" or dtype == "bool" or mode == "P":  # Modes 1 and P ignore the filter.
        formula = "pillow_nearest_16" if dtype == "uint16" else "running_sum"
        return _Options(Rule("nearest", "tf_half_pixel_for_nn"), dtype, "real", formula, release)
    if named and dtype == "uint16" and release < (12, 3) and name in ("bicubic", "lanczos"):
        raise ValueError(
            f"version {version} is not supported for I;16 with bicubic or lanczos: before 12.3, "
            "Pillow clips only the high byte of an overshoot"
        )
    chosen = Rule(FILTERS[name], antialias=True, edge="renormalize", cubic_a=-0.5)
    formula = "pillow_box" if name == "box" else ""
    return _Options(chosen, dtype, _ARITHMETICS.get(dtype, "real"), formula, release)


def _check_mode(mode: str, shape: tuple[Size, ...], dtype: str) -> None:
    wanted, channels = _MODES[mode]
    if (dtype, (*shape, 1)[2]) != (wanted, channels):
        form = "(H, W)" if channels == 1 else f"(H, W, {channels})"
        raise ValueError(f"mode {mode} is {wanted} of shape {form}, not {dtype} of shape {shape}")


def _height_goes_first(shape: Sequence[Size], rows: Size, columns: Size, options: _Options) -> Size:
    """Whether Pillow runs the vertical pass first."""
    height, width = shape[:2]
    if options.release >= (13, 0):
        first = (height > rows) & (height - rows > 2 * (width - columns))
    else:
        first = options.release >= (12, 2) and (height > rows) & (height > 100 * width)
    # Only arithmetic that rounds each pass is worth a planner's branch.
    return (options.arithmetic != "real" or is_known(first)) and first


Extent = tuple[float, float]
"""The start and the length of a box along one axis, each a float32."""


def _extents(box: Any, height: Size, width: Size) -> tuple[Extent, Extent]:
    """Returns the extents of ``box`` along the height and the width."""
    if not is_known(height, width):
        raise ValueError("a box needs an image of fixed lengths")
    corners = as_list("box", box, 4)
    left, top, right, bottom = (rounded(as_number("box", c), "float32") for c in corners)
    if not (0 <= left <= right <= width and 0 <= top <= bottom <= height):
        raise ValueError(f"box {tuple(corners)} must lie in the image, (0, 0, {width}, {height})")
    return (top, rounded(bottom - top, "float32")), (left, rounded(right - left, "float32"))


def _axis(axis: int, options: _Options, n: Size, m: Size, extent: Extent | None) -> AxisOutline:
    """``extent`` is None for the whole axis."""
    if extent is None and type(n) is int and n > 2**24:
        extent = 0.0, rounded(n, "float32")
    if extent is None:
        ratio, shift, parameters = (n, m), None, (0, -1)
    else:
        p, q = extent[1].as_integer_ratio()
        ratio, shift = (p, q * m), extent[0].as_integer_ratio()
        parameters = bits(extent[0]), bits(extent[1])
    if not options.formula:
        return resample(axis, options.rule, n, m, ratio, shift=shift)
    formula, slack = Formula(options.formula, parameters), drift(n, None if shift else ratio)
    return resample(axis, options.rule, n, m, ratio, formula, slack, shift=shift)


@convention
def pillow(
    shape: Sequence[Size],
    dtype: Any,
    size: Sequence[Size],
    resample: Any = None,
    box: Sequence[float] | None = None,
    reducing_gap: float | None = None,
    mode: str | None = None,
    version: str | int | None = None,
) -> Outline:
    """Returns the spec of ``Image.resize`` on an image whose array is (H, W) or (H, W, C).

    ``size`` is (width, height). ``resample`` is a name or an ``Image.Resampling``, and bicubic by
    default. Channels are resized independently, unless the image's ``mode`` is "RGBA" or "LA",
    whose colours are premultiplied by alpha. ``version`` is Pillow's, such as "12.3.0" or 12, and
    by default the installed one. It decides the order of the passes.
    """
    shape = image_shape(shape)
    named = version is not None
    options = _options(dtype, resample, mode, version if named else installed_pillow(), named)
    if mode is not None:
        _check_mode(mode, shape, options.dtype)
    if reducing_gap is not None:
        raise ValueError("reducing_gap is not supported: it chains two resizes")
    height, width = shape[:2]
    columns, rows = as_list("size", size, 2)
    columns, rows = as_length("size", columns), as_length("size", rows)
    down, across = (None, None) if box is None else _extents(box, height, width)
    axes = []
    for axis, n, m, extent in (1, width, columns, across), (0, height, rows, down):
        if m != n or extent not in (None, (0, m)):
            axes.append(_axis(axis, options, n, m, extent))
    if _height_goes_first(shape, rows, columns, options):
        axes.reverse()
    alpha = None
    if mode in ("RGBA", "LA") and options.arithmetic != "real" and axes:
        copied = box is None and equal(rows, height) & equal(columns, width)
        alpha = None if copied else 2
    return outline(shape, options.dtype, axes, options.arithmetic, alpha=alpha)
