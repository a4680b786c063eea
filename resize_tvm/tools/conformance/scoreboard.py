"""Scores engines. Each runs in a worker process, so that a crash fails only one case."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

import topi_ref
from topi_ref.conformance.report import Report
from topi_ref.spec.rule import check_choice
from topi_ref.workers import Workers, without_torch

from .engines import ENGINES, Engine


class Score(NamedTuple):
    """One engine's results on the cases of its convention."""

    engine: Engine
    version: str
    report: Report


class _Raised(NamedTuple):
    """An exception as text, because some engines' exceptions cannot be pickled."""

    name: str
    text: str

    def rebuilt(self) -> Exception:
        base = NotImplementedError if self.name == "NotImplementedError" else Exception
        return type(self.name, (base,), {})(self.text)


def missing(engine: Engine) -> list[str]:
    """Returns the packages that ``engine`` needs and that are not installed."""
    return [name for name in engine.packages if not any(metadata.distributions(name=name))]


def choose(names: Sequence[str]) -> list[Engine]:
    """Returns the engines with these ``names``, which must be installed; without names, all."""
    for name in names:
        check_choice("engine", name, dict.fromkeys(engine.name for engine in ENGINES))
    chosen = [engine for engine in ENGINES if engine.name in names]
    for engine in chosen:
        if absent := missing(engine):
            raise ImportError(f"{engine.name} is not installed: pip install {' '.join(absent)}")
    return chosen or list(ENGINES)


def _with_torch() -> None:
    """Does nothing. It replaces `without_torch` for workers whose engine needs torch."""


def _run(function: Callable[..., Any], x: np.ndarray, arguments: dict[str, Any]) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(x, **arguments)
    except Exception as error:
        return _Raised(type(error).__name__, str(error))


def score(engine: Engine, advance: Callable[[], Any] = lambda: None, **options: Any) -> Score:
    """Runs `topi_ref.conform` with ``options``. ``advance`` is called after each resize."""
    prepare = _with_torch if "torch" in engine.packages else without_torch
    with Workers(prepare, TVM_NUM_THREADS="1", OMP_NUM_THREADS="1") as workers:
        workers.call(int)  # If no worker can start, that is no failure of the engine.

        def function(x: np.ndarray, **arguments: Any) -> np.ndarray:
            outcome = workers.call(_run, engine.function, x, arguments)
            advance()
            if isinstance(outcome, _Raised):
                raise outcome.rebuilt()
            return outcome

        report = topi_ref.conform(function, engine.convention, **options)
    return Score(engine, metadata.version(engine.packages[0]), report)
