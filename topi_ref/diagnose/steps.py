"""The steps around a resize in a model's input pipeline, as words and as a line of NumPy."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..spec import INTEGERS
from .placements import Placement

_MOST_DIGITS = 9
_SHORT = 4
"""People give a mean on the scale of bytes with fewer decimals than this, as in 123.675."""


class Scaling(NamedTuple):
    """``(values / unit - mean) / std``, with a mean and a standard deviation for each channel."""

    unit: float
    mean: np.ndarray
    std: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (values / self.unit - self.mean) / self.std

    @classmethod
    def fitted(cls, values: np.ndarray, got: np.ndarray, loose: bool = False) -> Scaling:
        """Fits each column by least squares. If ``loose``, some values may be off by 1."""
        centred = values - values.mean(0)
        spread, shared = (centred**2).sum(0), (centred * (got - got.mean(0))).sum(0)
        # A flat channel, such as an opaque alpha, is taken to be scaled as the others are.
        usual = spread.sum() / shared.sum() if shared.sum() else 1.0
        std = np.divide(spread, shared, np.full_like(spread, usual), where=shared != 0)
        scaling = cls(1, values.mean(0) - got.mean(0) * std, std)
        close = (np.abs((scaling(values) - got) * std) < 0.5).all(1)
        return cls.fitted(values[close], got[close]) if loose and close.any() else scaling

    def tidied(self, bounds: np.ndarray, dtype: str, error: float) -> Scaling:
        """Returns the form with the fewest digits that agrees within ``error``, on ``bounds``."""
        ends = bounds[:, None]
        error = max(error, float(np.abs(self(ends)).max()) * 2.0**-22)
        top = np.iinfo(dtype).max if dtype in INTEGERS else 1
        short = itertools.product(range(_SHORT), (top, 1))
        for digits, unit in [*short, *itertools.product(range(_SHORT, _MOST_DIGITS), [top])]:
            tidy = Scaling(unit, (self.mean / unit).round(digits), (self.std / unit).round(digits))
            if tidy.std.all() and np.abs(tidy(ends) - self(ends)).max() <= error:
                return tidy
        return self


def subscript(letters: str, rows: str = ":", columns: str = ":", channels: str = ":") -> str:
    """Returns the code that cuts an array of the layout ``letters``, such as "[:, 2:30, :]"."""
    cuts = {"N": ":", "H": rows, "W": columns, "C": channels}
    return f"[{', '.join(cuts[letter] for letter in letters)}]"


class Steps:
    """A line of ``code`` whose arrays have the layout ``letters``, and its steps in ``words``."""

    def __init__(self, code: str, letters: str, dtype: str) -> None:
        self.code, self.letters, self.dtype = code, letters, dtype
        self.words: tuple[str, ...] = ()

    def add(self, words: str, template: str = "{}") -> None:
        self.words += (words,)
        self.code = template.format(self.code)

    def _numbers(self, values: np.ndarray) -> tuple[str, str]:
        """Returns one number, or one for each channel, as words and as code."""
        numbers = [f"{value + 0.0:.9g}" for value in values]
        if len(set(numbers)) == 1:
            return numbers[0], numbers[0]
        listed = f"[{', '.join(numbers)}]"
        return listed, f"np.float32({listed})" + "[:, None, None]" * (self.letters[-1] != "C")

    def pad(self, placement: Placement, colour: np.ndarray) -> None:
        if all(span.length >= span.size for span in placement):
            return
        sides = [(span.placed.start, span.size - span.placed.stop) for span in placement]
        widths = [dict(zip("HW", sides, strict=True)).get(axis, (0, 0)) for axis in self.letters]
        words, code = self._numbers(colour)
        template = f"np.pad({{}}, {widths}, constant_values={code})"
        if words != code:  # np.pad takes no colour.
            self.cast("float32")
            template = f"(np.pad({{}} - {code}, {widths}) + {code})"
        self.add(f"letterbox to {placement[0].size}x{placement[1].size} with {words}", template)

    def scale(self, scaling: Scaling) -> None:
        for verb, sign, values, neutral in (
            ("divide by", "/", np.array([scaling.unit]), 1),
            ("subtract", "-", scaling.mean, 0),
            ("divide by", "/", scaling.std, 1),
        ):
            if (values != neutral).any():
                if self.dtype != "float64":
                    self.cast("float32")
                words, code = self._numbers(values)
                self.add(f"{verb} {words}", f"({{}} {sign} {code})")

    def cast(self, dtype: str) -> None:
        if dtype != self.dtype:
            self.add(f"cast to {dtype}", f'{{}}.astype("{dtype}")')
            self.dtype = dtype

    def crop_and_swap(self, placement: Placement, swapped: bool) -> None:
        """Adds the centre crop that follows the resize and the swap of channels, if any."""
        rows, columns = placement
        if any(span.length > span.size for span in placement):
            cuts = (f"{span.kept.start}:{span.kept.stop}" for span in placement)
            cut = subscript(self.letters, *cuts)
            self.add(f"centre crop to {rows.size}x{columns.size}", "{}" + cut)
        if swapped:
            self.add("swap RGB and BGR", "{}" + subscript(self.letters, channels="::-1"))
