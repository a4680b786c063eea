"""The arithmetics "fixed11" and "truncated11", in integers. See Note [Arithmetic]."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..spec import Spec
from ..spec.axis import Axis
from ..spec.windows import windows
from .filters import raw_weights

_ONE = 2**11


def _two_taps(axis: Axis, shape: tuple[int, ...], part: slice) -> tuple[np.ndarray, np.ndarray]:
    """Returns the samples and integer weights of the outputs in ``part``, with a row per tap.

    A tap beyond the border reads the border sample, but is not merged with the other tap.
    """
    outputs = np.arange(part.start, part.stop)
    first, last = windows(axis, outputs)
    raw = raw_weights(axis, outputs, np.stack([first, first + 1]))
    alone = (first >= last) | (raw.sum(0) == 0)
    second = np.where(alone, 0, raw[1] / np.where(alone, 1, raw.sum(0)))
    second = second.astype(np.float32) if axis.rule.filter == "ramp" else second
    weights = np.rint(_ONE * np.stack([1 - second, second])).astype(np.int32)
    samples = np.stack([first, first + 1]).clip(0, shape[axis.axis] - 1)
    return samples, weights.reshape(2, -1, *[1] * (len(shape) - 1 - axis.axis))


def two_pass_values(x: np.ndarray, spec: Spec, box: tuple[slice, ...]) -> np.ndarray:
    """Returns the outputs in ``box``, as integers."""
    source, taps = list(box), []
    for axis in spec.axes:
        samples, weights = _two_taps(axis, x.shape, box[axis.axis])
        source[axis.axis] = slice(low := samples.min(), samples.max() + 1)
        taps.append(list(zip(samples - low, weights, strict=True)))
    first, second = (axis.axis for axis in spec.axes)
    sums: Any = sum(w * x[tuple(source)].take(j, first) for j, w in taps[0])
    if spec.arithmetic == "truncated11":
        upper, lower = (w * (sums.take(j, second) >> 4) >> 16 for j, w in taps[1])
        return (upper + lower + 2) >> 2
    total: Any = sum(w * sums.take(j, second) for j, w in taps[1])
    return np.sign(total) * ((np.abs(total) + _ONE**2 // 2) // _ONE**2)
