"""Guesses which axes of an array are spatial, and writes the NumPy code that reorders them.

A layout has one letter per axis: N for the batch, C for channels, and D, H and W.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..spec import Spec

_BY_RANK = {
    1: ("W",),
    2: ("HW",),
    3: ("NCW", "HWC", "CHW", "DHW"),
    4: ("NCHW", "NHWC", "CDHW", "DHWC"),
    5: ("NCDHW", "NDHWC"),
}


def nhwc(array: np.ndarray, letters: str) -> np.ndarray:
    """Returns a view of ``array``, whose layout is ``letters``, with the axes N, H, W and C."""
    missing = [letter for letter in "NHWC" if letter not in letters]
    order = [[*letters, *missing].index(letter) for letter in "NHWC"]
    return array.reshape(*array.shape, *[1] * len(missing)).transpose(order)


def rearranged(source: str, target: str) -> str:
    """Returns code that converts a layout. HWC to NCHW is ".transpose(2, 0, 1)[None]"."""

    def subscript(entries: list[str]) -> str:
        while entries and entries[-1] == ":":
            entries.pop()
        return f"[{', '.join(entries)}]" if entries else ""

    kept = [letter for letter in source if letter in target]
    order = tuple(kept.index(letter) for letter in target if letter in source)
    return (
        subscript([":" if letter in target else "0" for letter in source])
        + ("" if order == tuple(range(len(order))) else f".transpose{order}")
        + subscript([":" if letter in source else "None" for letter in target])
    )


@dataclass(frozen=True)
class Layout:
    """One interpretation of an input's axes. ``letters`` is empty if it is no usual layout."""

    letters: str
    spatial: tuple[int, ...]
    shape: tuple[int, ...]

    def length(self, letter: str) -> int:
        """Returns the length of the axis ``letter``, or 1 if the layout has no such axis."""
        return self.shape[self.letters.index(letter)] if letter in self.letters else 1

    def shape_in(self, letters: str) -> tuple[int, ...]:
        """Returns the shape that the input would have in the layout ``letters``."""
        return tuple(map(self.length, letters))

    def adopt(self, spec: Spec, letters: str) -> Spec:
        """Converts ``spec`` from the layout ``letters`` to this layout."""
        axes = tuple(replace(a, axis=self.letters.index(letters[a.axis])) for a in spec.axes)
        alpha = None if spec.alpha is None else self.letters.index("C")
        return replace(spec, shape=self.shape, axes=axes, alpha=alpha)


def layouts(shape: tuple[int, ...], out_shape: tuple[int, ...]) -> list[Layout]:
    """Returns the likely layouts: those whose spatial axes include every axis that changed length.

    If a 1-D layout fits, the first 2-D or 3-D layout that fits is returned as well.
    """
    changed = tuple(p for p, (n, m) in enumerate(zip(shape, out_shape, strict=True)) if n != m)
    usual = (
        Layout(letters, tuple(p for p, letter in enumerate(letters) if letter in "DHW"), shape)
        for letters in _BY_RANK.get(len(shape), ())
    )
    # If only one axis changed, the channels could be at either end. Prefer the end with at most
    # four.
    found = []
    for layout in sorted(usual, key=lambda one: (len(one.spatial), one.length("C") > 4)):
        if set(changed) <= set(layout.spatial):
            found.append(layout)
            if len(layout.spatial) > 1:
                break
    return found or [Layout("", changed, shape)] * bool(changed)
