"""Lists the calls of torch, Pillow and OpenCV that could have resized an array, for `identify`.

Each call is given as a line of Python and as the `Spec` of that line.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import conventions
from ..conventions import opencv_rules, pillow_rules, torch_rules
from ..spec import INTEGERS, Spec
from .layouts import Layout, rearranged
from .scale_search import common_scales

Scales = tuple[float, ...] | None
LibraryCall = tuple[str, Spec]
FIT = "  # ImageOps.fit"
_LEAST_RANGE = 16
"""An error of 1 is tolerated only if integer data spans this range, which a mask does not."""


@dataclass(frozen=True)
class Match:
    """A library call that reproduces the output.

    ``name`` is the call, as a line of Python in terms of the NumPy array ``x``. ``error`` is the
    largest difference between the output and ``resize(x, spec)``, and ``inexact`` counts the
    outputs that are off by 1 or a tie. ``rank`` is 1 for the best matches. Matches that fit this
    input equally well share a rank, and are marked ``tied``.

    If the resize was part of a pipeline, ``steps`` says each step in words. ``name`` and ``error``
    are then those of the whole pipeline, and ``spec`` is its resize alone.
    """

    name: str
    library: str
    spec: Spec
    error: float = math.inf
    rank: int = 1
    tied: bool = False
    steps: tuple[str, ...] = ()
    inexact: int = field(default=0, repr=False)


class Family(NamedTuple):
    """A library call whose options are all chosen except for the size or scale.

    ``call`` takes a scale for each spatial axis, or None to pass the output size instead. It raises
    `ValueError` where the library would. The library turns a scale into the length floor(n * scale
    + ``rounds``); ``rounds`` is None if passing a scale makes no difference.
    """

    library: str
    call: Callable[[Scales], LibraryCall]
    rounds: float | None = None

    def at(self, scales: Scales, out_shape: tuple[int, ...]) -> Match | None:
        """Returns the untested call at ``scales``, or None if it is invalid or of another shape."""
        try:
            line, spec = self.call(scales)
        except ValueError:
            return None
        return Match(line, self.library, spec) if spec.out_shape == out_shape else None


def forgiving(spec: Spec, data_range: float) -> bool:
    """Whether an error of 1 is allowed, as in integers that are rounded once.

    OpenCV's bytes depend on its build, and onnxruntime and TVM truncate.
    """
    rigid = spec.gathers or spec.arithmetic in ("fixed16", "fixed22")
    return spec.dtype in INTEGERS and not rigid and data_range >= _LEAST_RANGE


@dataclass(frozen=True)
class Job:
    """The resize to identify: the input's layout and dtype, and the output's shape.

    ``source`` is the Python expression for the input, such as "x".
    """

    layout: Layout
    dtype: str
    source: str
    out_shape: tuple[int, ...]
    opaque: bool
    """Whether the last channel is 255 everywhere, so that Pillow's alpha handling has no effect."""

    @classmethod
    def of(cls, x: np.ndarray, layout: Layout, source: str, out_shape: tuple[int, ...]) -> Job:
        alpha = layout.length("C") in (2, 4) and x.take(-1, layout.letters.index("C")) == 255
        return cls(layout, x.dtype.name, source, out_shape, bool(np.all(alpha)))

    @property
    def lengths(self) -> list[int]:
        return [self.layout.shape[position] for position in self.layout.spatial]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.out_shape[position] for position in self.layout.spatial)

    @property
    def shrinks(self) -> bool:
        return any(m < n for n, m in zip(self.lengths, self.sizes, strict=True))

    def guesses(self, family: Family) -> list[Scales]:
        """Returns None, for the output's size, and the round scales that give that size."""
        return [None, *common_scales(self.lengths, self.sizes, family.rounds)]

    def views(self, letters: str) -> tuple[str, str]:
        """Returns code for the input in layout ``letters``, and a suffix that converts back."""
        own = self.layout.letters
        return self.source + rearranged(own, letters), rearranged(letters, own)


def keywords(options: dict[str, Any]) -> str:
    """Formats ``options`` as the keyword arguments of a call."""
    return ", ".join(
        f"{name}={json.dumps(value) if isinstance(value, str) else value}"
        for name, value in options.items()
    )


def _torch_call(job: Job, options: dict[str, Any], in_floats: bool, scales: Scales) -> LibraryCall:
    letters = "NC" + "DHW"[-len(job.sizes) :]
    if scales is None:
        options = {"size": job.sizes, **options}
    else:
        options = {"scale_factor": scales[0] if len(set(scales)) == 1 else scales, **options}
    dtype, packed = "float32" if in_floats else job.dtype, job.layout.letters.endswith("C")
    torch_rules.check_kernel(dtype, len(letters), options["mode"], "antialias" in options)
    spec = conventions.torch(job.layout.shape_in(letters), dtype, **options, channels_last=packed)
    view, back = job.views(letters)
    before = after = ""
    if in_floats:
        limits, before = np.iinfo(job.dtype), ".float()"
        after = f".round().clamp({limits.min}, {limits.max}).to(torch.{job.dtype})"
        spec = replace(spec, dtype=job.dtype, out_dtype=job.dtype)
    line = f"F.interpolate(torch.from_numpy({view}){before}, {keywords(options)}){after}"
    return f"{line}.numpy(){back}", job.layout.adopt(spec, letters)


def _torch_families(job: Job) -> Iterator[Family]:
    linear = ("linear", "bilinear", "trilinear")[len(job.sizes) - 1]
    modes = [linear, "bicubic", "lanczos"] if len(job.sizes) == 2 else [linear]
    flags = [{}, {"antialias": True}, {"align_corners": True}]
    flags.append({"align_corners": True, "antialias": True})
    for mode in ("nearest", "nearest-exact"):
        yield Family("torch", partial(_torch_call, job, {"mode": mode}, False), 0.0)
    for in_floats in (False, True) if job.dtype in INTEGERS else (False,):
        yield Family("torch", partial(_torch_call, job, {"mode": "area"}, in_floats))
        for mode, more in itertools.product(modes, flags):
            call = partial(_torch_call, job, {"mode": mode, **more}, in_floats)
            yield Family("torch", call, None if "align_corners" in more else 0.0)


def _image_letters(job: Job) -> str:
    return "HWC" if job.layout.length("C") > 1 else "HW"


def _pillow_call(
    job: Job, resample: str, other_order: bool, mode: str | None, _: Scales
) -> LibraryCall:
    """With ``other_order``, two calls give what another release's order of passes gives in one."""
    letters = _image_letters(job)
    shape, (view, back), size = job.layout.shape_in(letters), job.views(letters), job.sizes[::-1]
    spec = conventions.pillow(shape, job.dtype, size, resample, mode=mode)
    image, constant = f"Image.fromarray({view})", f"Image.Resampling.{resample.upper()}"
    if shape[2:] == (4,) and not (job.opaque or mode):
        image = f'Image.frombytes("CMYK", {shape[1::-1]}, {view}.tobytes())'
    if other_order:
        newest = conventions.pillow(shape, job.dtype, size, resample, mode=mode, version=13)
        if spec.arithmetic == "real" or len(spec.axes) < 2:
            raise ValueError("the order does not matter")
        if spec.axes[0].axis == 0:
            between, releases = (size[0], shape[0]), "before Pillow 13"
        elif newest.axes[0].axis == 0:
            between, releases = (shape[1], size[1]), "from Pillow 13"
        else:
            raise ValueError("the width goes first in both")
        if mode:  # The colours must stay premultiplied between the two calls.
            image += f'.convert("{mode[:-1]}a")'
        image += f".resize({between}, {constant})"
        back += f"  # one call, {releases}"
        spec = replace(spec, axes=spec.axes[::-1])
    image += f".resize({size}, {constant})" + f'.convert("{mode}")' * bool(mode and other_order)
    return f"np.asarray({image}){back}", job.layout.adopt(spec, letters)


def _opencv_call(job: Job, interpolation: str, scales: Scales) -> LibraryCall:
    letters = _image_letters(job)
    (view, back), dsize = job.views(letters), None if scales else job.sizes[::-1]
    factors: dict[str, Any] = {"fx": scales[1], "fy": scales[0]} if scales else {}
    shape = job.layout.shape_in(letters)
    spec = conventions.opencv(shape, job.dtype, dsize, interpolation=interpolation, **factors)
    constant = f"interpolation=cv2.INTER_{interpolation.upper().replace('-', '_')}"
    arguments = filter(None, (view, str(dsize), keywords(factors), constant))
    return f"cv2.resize({', '.join(arguments)}){back}", job.layout.adopt(spec, letters)


def _image_families(job: Job) -> Iterator[Family]:
    if len(job.sizes) != 2 or job.layout.length("N") > 1:
        return
    channels = job.layout.length("C")
    modes: list[str | None] = []
    if job.dtype == "uint8" and channels in (2, 4) and not job.opaque:
        modes = ["LA"] if channels == 2 else ["RGBA", None]
    elif job.dtype == "uint8":
        modes = [None] * (channels <= 4)
    elif job.dtype in ("bool", "uint16", "int32", "float32"):
        modes = [None] * (channels == 1)
    for mode, other_order, name in itertools.product(modes, (False, True), pillow_rules.FILTERS):
        yield Family("Pillow", partial(_pillow_call, job, name, other_order, mode))
    if job.dtype == "uint8" and channels in (1, 3):
        yield from (Family("Pillow", partial(_fit_call, job, n)) for n in pillow_rules.FILTERS)
    if channels <= 4 and job.dtype in ("uint8", "uint16", "int16", "float32", "float64"):
        for name in opencv_rules.RULES:
            if name != "linear-exact" or job.dtype == "uint8":
                rounds = None if name == "nearest-exact" else 0.5
                yield Family("OpenCV", partial(_opencv_call, job, name), rounds)


def _fit_call(job: Job, resample: str, _: Scales) -> LibraryCall:
    """``ImageOps.fit`` resizes the central box of the output's shape. Its taps read beyond that."""
    letters, (height, width), size = _image_letters(job), job.lengths, job.sizes[::-1]
    across, down = min(width, size[0] / size[1] * height), min(height, width / (size[0] / size[1]))
    left, top = (width - across) / 2, (height - down) / 2
    if height * size[0] == width * size[1]:
        raise ValueError("nothing is cropped")
    box, (view, back) = (left, top, left + across, top + down), job.views(letters)
    spec = conventions.pillow(job.layout.shape_in(letters), job.dtype, size, resample, box)
    image = f"Image.fromarray({view}).resize({size}, Image.Resampling.{resample.upper()}, {box})"
    return f"np.asarray({image}){back}{FIT}", job.layout.adopt(spec, letters)


def families(job: Job) -> list[Family]:
    """Returns the calls to try, starting with the libraries that usually have this layout."""
    torch, images = list(_torch_families(job)), list(_image_families(job))
    return images + torch if job.layout.letters.startswith("HW") else torch + images
