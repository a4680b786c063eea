"""Runs one probe in one engine and compares it with the reference, in a worker process."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from topi_ref import Spec, resize
from topi_ref.diagnose.causes import likely_cause
from topi_ref.diagnose.compare import Comparison, compare

from . import engines
from .probes import sample
from .samplers import SamplingCall
from .sites import ResizeCall, message

OK, WRONG, DISPUTED, UNCHECKED = "ok", "wrong", "disputed", "unchecked"
CANNOT_IMPORT, CANNOT_RUN, CRASHED = "cannot import", "cannot run", "crashed"
UNEXPLAINED = "no known fault gives this result"
_SOURCES = {"onnx": "ONNX", "tflite": "TFLite", "torch": "torch"}
_CROP = 48
"""The side of the report's pictures, in samples."""


class Attempt(NamedTuple):
    """The outcome of one probe in one engine.

    ``ties`` counts the outputs where nearest took the other of two equally near samples.
    ``expected`` and ``got`` are small crops around the worst output, for the report's pictures.
    """

    probe: Any
    status: str
    cause: str = ""
    error: float | None = None
    ties: int = 0
    expected: np.ndarray | None = None
    got: np.ndarray | None = None


def _exact_in_float32(spec: Spec) -> bool:
    """Whether ``spec`` is a nearest resize whose coordinates float32 holds exactly.

    Rounding then cannot excuse the wrong sample at a tie. At 0.5x, for example, every output is a
    tie.
    """
    units = [axis.lattice.unit for axis in spec.axes]
    return spec.gathers and all(unit.bit_count() == 1 and unit <= 2**8 for unit in units)


def _crop(array: np.ndarray, spec: Spec, where: tuple[int, ...] | None) -> np.ndarray | None:
    """Returns a 2-D crop of ``array`` around ``where``, along the last two resized axes."""
    if not array.size or array.ndim != len(spec.shape):
        return None
    others = [p for p in range(array.ndim) if all(axis.axis != p for axis in spec.axes)]
    shown = [*others, *sorted(axis.axis for axis in spec.axes)][-2:]
    index: list[int | slice] = []
    for p, (n, at) in enumerate(zip(array.shape, where or [0] * array.ndim, strict=True)):
        start = max(0, min(at - _CROP // 2, n - _CROP))
        index.append(slice(start, start + _CROP) if p in shown else at)
    return np.atleast_2d(array[tuple(index)]).astype(np.float64)


def _failure(probe: ResizeCall, x: np.ndarray, got: np.ndarray, verdict: Comparison) -> Attempt:
    spec, where = probe.spec, verdict.where
    cause = likely_cause(got, x, spec, _SOURCES[probe.framework]) or UNEXPLAINED
    pictures = (_crop(array, spec, where) for array in (resize(x, spec), got))
    return Attempt(probe, WRONG, cause, None if where is None else verdict.error, 0, *pictures)


def _attempt_sampling(probe: SamplingCall, engine: str) -> Attempt:
    def picture(array: np.ndarray) -> np.ndarray:
        array = array[..., 0] if probe.operator == "affine_grid" else array
        return array[(0,) * (array.ndim - 2)]

    expected = probe.expected()
    try:
        got = engines.run(probe, engine, probe.inputs()[0]).astype(np.float64)
    except Exception as error:
        status = CANNOT_IMPORT if engine in (engines.STOCK, engines.OURS) else CANNOT_RUN
        return Attempt(probe, status, message(error), expected=picture(expected))
    pictures = picture(expected), picture(got)
    if got.shape != expected.shape:
        cause = f"the shape is {got.shape} and not {expected.shape}"
        if got.shape[2:] == probe.shapes[-1][2:] and probe.operator == "grid_sample":
            cause = "the grid was read with its coordinates in axis 1, and not in the last"
        return Attempt(probe, WRONG, cause, None, 0, *pictures)
    worst = float(np.nan_to_num(np.abs(got - expected), nan=np.inf, posinf=np.inf).max())
    if worst <= probe.tolerance:
        return Attempt(probe, OK, "", worst)
    early = np.allclose(got, probe.expected(early_shift=True), 0, probe.tolerance)
    cause = "the half pixel was subtracted before applying spatial_scale" if early else UNEXPLAINED
    return Attempt(probe, WRONG, cause, worst, 0, *pictures)


def attempt(probe: ResizeCall | SamplingCall, engine: str) -> Attempt:
    """Runs ``probe`` in ``engine`` and judges the result.

    The tolerance allows other engines the errors of float32 coordinates, but not resize-tvm.
    """
    if isinstance(probe, SamplingCall):
        return _attempt_sampling(probe, engine)
    x, spec = sample(probe), probe.spec
    try:
        got = engines.run(probe, engine, x)
    except Exception as error:
        if engine not in (engines.STOCK, engines.OURS):
            return Attempt(probe, CANNOT_RUN, message(error))
        expected = _crop(resize(x, spec), spec, None)
        return Attempt(probe, CANNOT_IMPORT, message(error), expected=expected)
    verdict = compare(got, x, spec, foreign=engine != engines.OURS and not _exact_in_float32(spec))
    if not verdict.ok:
        return _failure(probe, x, got, verdict)
    return Attempt(probe, OK, "", verdict.error, verdict.ties)
