"""Multiplies colours by alpha, or divides them by it, on any CPU. See Note [Alpha].

Interleaved pixels are handled a vector at a time. A shuffle gives each colour its pixel's alpha,
and gives alpha itself 255, which leaves it unchanged::

    pixels     r0  g0  b0  a0     r1  g1  b1  a1
    alpha      a0  a0  a0  255    a1  a1  a1  255
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

from tvm import tirx

from topi_ref.sizes import Size, is_known

from ..._tvm.builder import Builder, let, loop
from ..._tvm.expressions import Expr, int64, like
from ...plan.program import Call
from ..alpha import AlphaStep, weighed
from .vectors import Memory, VectorLoop, size

_LANES = 64


class AlphaRows(NamedTuple):
    """The routine of an `AlphaStep`. Tasks split the pixels; planar data is split within planes."""

    divides: bool
    channels: int
    interleaved: bool
    threaded: bool

    def func(self) -> tirx.PrimFunc:
        with Builder() as code:
            x, y = Memory.argument("x", "uint8"), Memory.argument("y", "uint8")
            tasks = self.threaded and code.counted("task", size("tasks"), tirx.ForKind.PARALLEL)
            with tasks or nullcontext() as task:
                first, end = int64(0), size("planes" if self.interleaved else "run")
                if task is not None:
                    first, end = (let(end * t // size("tasks")) for t in (task, task + 1))
                (self._pixels if self.interleaved else self._planes)(x, y, first, end)
        return code.func()

    def _pixels(self, x: Memory, y: Memory, first: Expr, end: Expr) -> None:
        channels = self.channels
        # Lane `_LANES` of the shuffle is the first lane of the vector of 255s.
        order = [k | channels - 1 if (k + 1) % channels else _LANES for k in range(_LANES)]

        def vector(offsets: list[Expr], count: Expr) -> None:
            at = first * channels + offsets[0]
            pixels = let(x.load(at, _LANES, count))
            alpha = let(tirx.Shuffle([pixels, like(pixels, 255)], order))
            y.store(at, let(weighed(self.divides, pixels, alpha)), count)

        VectorLoop(_LANES, None).emit(let((end - first) * channels), _LANES, vector)

    def _planes(self, x: Memory, y: Memory, first: Expr, end: Expr) -> None:
        def vector(offsets: list[Expr], count: Expr) -> None:
            origin = plane * self.channels * size("run") + first + offsets[0]
            *places, last = (let(origin + c * size("run")) for c in range(self.channels))
            y.store(last, alpha := let(x.load(last, _LANES, count)), count)
            for at in places:
                y.store(at, let(weighed(self.divides, x.load(at, _LANES, count), alpha)), count)

        with loop(0, size("planes")) as plane:
            VectorLoop(_LANES, None).emit(let(end - first), _LANES, vector)


def alpha_call(tasks: Size, threaded: bool, step: AlphaStep) -> Call:
    """Returns the call that runs ``step`` on the CPU."""
    routine = AlphaRows(step.divides, step.channels, is_known(step.run) and step.run == 1, threaded)
    sizes = {"planes": step.planes, "run": step.run, "tasks": tasks}
    return Call(routine, {"x": step.x, "y": step.y, **sizes})
