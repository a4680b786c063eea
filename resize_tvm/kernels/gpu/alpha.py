"""Multiplies colours by alpha, or divides them by it, on a GPU. See Note [Alpha].

Each thread takes one pixel::

    thread t    loads r g b a    stores (r * a / 255, g * a / 255, b * a / 255, a)
"""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx

from topi_ref.sizes import ceil_div, is_known

from ...plan.program import Call
from ..alpha import AlphaStep, weighed
from .cuda_builder import MOST_NARROW, CudaBuilder, divisor

_THREADS = 256


@dataclass(frozen=True)
class AlphaPixels:
    """The routine of an `AlphaStep`. ``index`` is the dtype of its indices."""

    divides: bool
    channels: int
    index: str

    def func(self) -> tirx.PrimFunc:
        w = CudaBuilder(self.index)
        x, y = w.array("x", "uint8"), w.array("y", "uint8")
        (blocks, pixels), run = w.sizes("blocks", "pixels"), w.divisor("run")
        with w.launch(blocks, _THREADS, 64) as (block, thread):
            pixel = w.let("pixel", block * _THREADS + thread)
            with w.when(pixel < pixels):
                plane, within = w.divide(pixel, run)
                origin = w.let("origin", plane * self.channels * run + within)
                *places, last = (origin + c * run for c in range(self.channels))
                w.store(y, last, alpha := w.let("alpha", x[last]))
                for at in places:
                    w.store(y, at, weighed(self.divides, w.let("colour", x[at]), alpha))
        return w.func()


def alpha_launch(step: AlphaStep, exported: bool) -> Call:
    """Returns the call that runs ``step`` on a GPU."""
    pixels = step.planes * step.run
    narrow = (is_known(pixels) or not exported) and pixels * step.channels <= MOST_NARROW
    sizes = {"blocks": ceil_div(pixels, _THREADS), "pixels": pixels, **divisor("run", step.run)}
    routine = AlphaPixels(step.divides, step.channels, "int32" if narrow else "int64")
    return Call(routine, {"x": step.x, "y": step.y, **sizes})
