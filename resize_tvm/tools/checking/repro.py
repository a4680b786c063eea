"""Writes a failing node as a minimal, standalone pytest file that fails in the same way."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from topi_ref.conformance.case import Case
from topi_ref.conformance.shrinking import shrink
from topi_ref.conformance.suite import Call
from topi_ref.engines.repro import Expected, Repro

from ..._tvm.versions import PINS
from .attempts import OK, Attempt
from .engines import OURS, RUNTIMES, STOCK, in_tvm
from .findings import Examined
from .pool import Pool
from .probes import sample
from .samplers import SamplingCall
from .sites import ResizeCall


def _kind(attempt: Attempt) -> tuple[str, set[str]]:
    """Returns a failure's status and the words of its cause, without the numbers."""
    return attempt.status, set(re.findall(r"[A-Za-z_]+", attempt.cause)) - {"and"}


def _shrunk(pool: Pool, task: tuple[str, ResizeCall | SamplingCall]) -> Attempt:
    """Minimizes a failing probe, while the same failure shows.

    The smaller call must still resize something, and the framework's own runtime must do no worse
    on it than on the original.
    """
    engine, probe = task
    failure = pool.attempt(probe, engine)
    if isinstance(probe, SamplingCall):
        return failure
    runtime = RUNTIMES[probe.framework]
    baseline = pool.attempt(probe, runtime)

    def call_of(case: Case) -> ResizeCall:
        shape, dtype = case.call.shape, case.call.dtype
        return ResizeCall.of(probe.framework, shape, dtype, case.arguments, probe.fed)

    def fails_alike(case: Case) -> bool:
        call = call_of(case)
        if call.spec.out_shape == call.shape and probe.spec.out_shape != probe.shape:
            return False
        if _kind(pool.attempt(call, engine)) != _kind(failure):
            return False
        return pool.attempt(call, runtime).status in (OK, baseline.status)

    case = Case(probe.framework, Call("", probe.shape, probe.keywords, probe.dtype))
    return pool.attempt(call_of(shrink(case, fails_alike)), engine)


def _repro(name: str, engine: str, failure: Attempt) -> Repro:
    call = failure.probe
    if isinstance(call, SamplingCall):
        expected = Expected(call.expected(), call.dtype, call.tolerance)
    else:
        expected = Expected.of(sample(call), call.spec, foreign=engine == STOCK)
    culprit = f"{engine}, with apache-tvm {PINS['apache-tvm']}"
    return Repro(name, culprit, failure.cause, in_tvm(call, engine), expected)


def write(folder: Path, results: Sequence[Examined], pool: Pool) -> list[Path | None]:
    """Writes a test file for each failing node, and returns each node's path or None.

    The file tests resize-tvm if that is at fault, and otherwise stock TVM.
    """
    chosen = {
        row: (engine, each.faults[engine].probe)
        for row, each in enumerate(results)
        for engine in (STOCK, OURS)
        if engine in each.faults
    }
    failures = pool.each("shrinking", _shrunk, list(chosen.values()))
    paths: list[Path | None] = [None] * len(results)
    for row, task in chosen.items():
        repro = _repro(results[row].finding.name, task[0], failures[task])
        paths[row] = repro.write(folder, row + 1)
    return paths
