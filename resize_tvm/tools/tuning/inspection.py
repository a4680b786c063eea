"""Checking CUDA candidates without a GPU: compiling them, and emulating them. Nothing is timed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from topi_ref.spec import Spec
from topi_ref.workers import JobFailed, Workers

from ..._tvm.interrupts import interruptible
from ...runtime.cuda import compilers, emulation, nvcc
from ...runtime.cuda.code import launches
from ...runtime.threads import thread_count
from .candidates import Candidate
from .inputs import mismatch, noise
from .ranking import shortlist
from .space import Space
from .verdict import Result, describe

_FEW_ELEMENTS = 2**16
_TOO_MANY_ELEMENTS = 2**25
"""With more elements than this in the input and output, an emulation would take minutes."""
_MOST_WORKERS = 8


def missing_tools() -> dict[str, str]:
    """Returns advice on installing each compiler that an inspection needs and cannot find."""
    missing = {}
    for name in ("nvcc", "g++"):
        try:
            compilers.find(name)
        except compilers.MissingTool as error:
            missing[name] = str(error)
    return missing


def _elements(spec: Spec) -> int:
    return math.prod(spec.shape) + math.prod(spec.out_shape)


def _half(length: int) -> int:
    """Returns about half of ``length``. From 32 on it keeps the remainder by 16, for alignment."""
    return length - length // 32 * 16 if length >= 32 else -(-length // 2)


def _halved(spec: Spec, position: int) -> Spec:
    """Returns the first half of ``spec`` along the axis at ``position``, at the same scale."""
    shape, axes = list(spec.shape), []
    shape[position] = _half(shape[position])
    for axis in spec.axes:
        if axis.axis == position:
            length = _half(axis.length)
            corrections = tuple(one for one in axis.nudges if one[0] < length)
            axis = replace(axis, length=length, nudges=corrections)
            dropped = int((spec.out_shape[position] - length) * abs(axis.step))
            shape[position] = max(1, spec.shape[position] - dropped)
        axes.append(axis)
    return replace(spec, shape=tuple(shape), axes=tuple(axes))


def stand_in(candidate: Candidate) -> Candidate:
    """Returns a smaller resize that runs the same kernels as ``candidate``, for emulation."""

    def routines(one: Candidate) -> list[Any]:
        return [call.routine for call in one.program().run]

    wanted = routines(candidate)
    while _elements(spec := candidate.spec) > _FEW_ELEMENTS:
        longest_first = sorted(range(len(spec.shape)), key=lambda k: -spec.out_shape[k])
        parts = (candidate._replace(spec=_halved(spec, k)) for k in longest_first)
        smaller = (part for part in parts if _elements(part.spec) < _elements(spec))
        if (part := next((p for p in smaller if routines(p) == wanted), None)) is None:
            break
        candidate = part
    return candidate


def _emulate(candidate: Candidate) -> dict[str, Any]:
    spec, _, knobs = stand_in(candidate)
    if _elements(spec) > _TOO_MANY_ELEMENTS:
        return {}
    try:
        ((y,),) = emulation.run([emulation.spec_job(spec, candidate.target, knobs, noise(spec))])
        wrong = mismatch(y, spec)
    except emulation.EmulationError as error:
        wrong = str(error)
    return {"emulated": True, "emulated_shape": spec.shape, "wrong": wrong}


def _compile(candidate: Candidate) -> dict[str, Any]:
    steps, arch = launches(candidate.program(), candidate.target), candidate.target.attrs["arch"]
    return {"compiled": True, "reports": [nvcc.report(step, str(arch))._asdict() for step in steps]}


def examine(candidate: Candidate, entry: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Compiles and emulates ``candidate``, as far as the compilers are installed.

    Returns its `Ranked.entry` with the findings filled in, and the compilers' errors.
    """
    found, errors = dict(entry), []
    for learn in (_compile, _emulate):
        try:
            found.update(learn(candidate))
        except compilers.MissingTool:
            continue
        except RuntimeError as error:
            errors.append(" ".join(str(error).split())[:300])
    if reports := found.pop("reports", None):
        found["kernels"] = [a | b for a, b in zip(found["kernels"], reports, strict=True)]
    return found, errors


def inspect(space: Space, trials: int, workers: Workers, step: Callable[[], None]) -> Result:
    """Runs `examine` in workers on a `shortlist` of ``trials`` candidates."""
    with interruptible():
        chosen = [(one.knobs, one.entry(space)) for one in shortlist(space, trials)]
    width = min(thread_count(), _MOST_WORKERS)
    jobs = [
        workers.submit(width, examine, Candidate(space.spec, str(space.target), knobs), entry)
        for knobs, entry in chosen
    ]
    found, wrong, failed = [], [], []
    for (_, entry), job in zip(chosen, jobs, strict=True):
        name = describe(entry["knobs"])
        try:
            entry, errors = job.result()
        except JobFailed as error:
            errors = [str(error)]
        found.append(entry)
        wrong += [f"{name}: {entry['wrong']}"] if entry["wrong"] else []
        failed += [f"{name}: {message}" for message in errors]
        step()
    return Result(space.spec, False, len(chosen), wrong=wrong, failed=failed, candidates=found)
