"""Programs: what a target makes of a `Plan`.

A program is a list of calls. Each gives arrays and sizes, by name, to a `Routine`. A routine has no
sizes compiled in, so one compile serves many shapes. The ``setup`` calls fill the tables of window
starts and weights, and read no image. The ``run`` calls turn ``x`` into ``y``. Either `bytecode`
lists the calls for an operator, or `linking` joins them into one PrimFunc for TVM's own pipeline.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from topi_ref.sizes import Size

from .._tvm.dtypes import itemsize

if TYPE_CHECKING:
    from tvm import tirx

ALIGNMENT = 64
Knobs = Mapping[str, int | str]
"""Choices that change only speed: integer results stay the same, and floats within tolerance."""
THREADS = "threads of the CPU"
"""An entry of `Knobs` that is not tuned: the number of threads, which may be a symbol."""
KnobSpace = dict[str, tuple[int | str, ...]]
"""The values of each knob, the default first."""
Arguments = dict[str, Any]
"""Arrays and sizes, by the names of a routine's parameters. Extra names are ignored."""


class Routine(Hashable, Protocol):
    """A function that takes its sizes as arguments. Its ``repr`` is its compile cache key."""

    def func(self) -> tirx.PrimFunc:
        """The scheduled function, whose parameters are buffers and int64 sizes."""
        ...


@dataclass(eq=False, slots=True)
class Array:
    """Memory that calls read or write. A routine may view it in any shape and dtype.

    Arrays are compared by identity. One with ``data`` is a constant. That is a NumPy array, or in a
    `Family` the symbol of its address.
    """

    shape: tuple[Size, ...]
    dtype: str
    data: Any = None

    @property
    def nbytes(self) -> Size:
        return math.prod(self.shape) * itemsize(self.dtype)


class Call(NamedTuple):
    """A routine with its arguments. A resizing call lists its input and output first."""

    routine: Routine
    arguments: Arguments

    @property
    def key(self) -> str:
        """What the compiled code depends on, apart from the target."""
        return f"{self.routine!r} {tuple(self.arguments)}"

    @property
    def identity(self) -> tuple[Any, ...]:
        """A key that is equal for calls that do the same work, perhaps on different arrays."""
        given = self.arguments.values()
        return self.routine, *((a.shape, a.dtype) if type(a) is Array else int(a) for a in given)

    def values(self, addresses: Mapping[Array, Size]) -> tuple[Size, ...]:
        """The arguments in order, with an address for each array."""
        return tuple([addresses[a] if type(a) is Array else a for a in self.arguments.values()])


def arrays_of(calls: Iterable[Call]) -> list[Array]:
    """The arrays that ``calls`` use, each once."""
    return list({a: None for call in calls for a in call.arguments.values() if type(a) is Array})


def lay_out(arrays: Iterable[Array], start: Size = 0) -> tuple[dict[Array, Size], Size]:
    """Packs ``arrays`` from ``start``, 64-byte aligned. Returns their addresses and the end."""
    addresses = {}
    for array in arrays:
        addresses[array] = start
        start = start + ((array.nbytes + (ALIGNMENT - 1)) & -ALIGNMENT)
    return addresses, start


class Program(NamedTuple):
    """All the calls of one resize. ``threaded`` says that some of them share out their work.

    Setup routines are written for the CPU. `backends.device_tables` turns them into GPU launches.
    """

    x: Array
    y: Array
    setup: tuple[Call, ...]
    run: tuple[Call, ...]
    threaded: Size = False
    note: int = 0
    """A number that the planner leaves for whoever runs the program."""

    @property
    def calls(self) -> tuple[Call, ...]:
        return *self.setup, *self.run

    @property
    def constants(self) -> list[Array]:
        """The constant arrays that the run calls read, such as an epilogue's mean."""
        return [array for array in arrays_of(self.run) if array.data is not None]

    @property
    def tables(self) -> list[Array]:
        """The arrays that must be ready before the run calls: setup's results, and constants."""
        filled = arrays_of(self.setup) + self.constants
        return [a for a in arrays_of(self.run) if a in filled]
