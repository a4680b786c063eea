"""The engines that ``resize-tvm conform`` scores: the stock ones of `topi_ref`, and ours."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from topi_ref import cases, conventions, engines
from topi_ref.engines import Engine, called, from_onnx, from_topi, from_torch
from topi_ref.engines.steps import Imported
from topi_ref.spec.rule import check_choice


def _build(x: np.ndarray, convention: str, **arguments: Any) -> np.ndarray:
    spec = getattr(conventions, convention)(x.shape, x.dtype, **arguments)
    return import_module("resize_tvm").build(spec)(x)


_OURS = "resize_tvm"
ENGINES = (
    *engines.ENGINES,
    Engine("our-topi", "topi", (_OURS,), partial(from_topi, "resize_tvm.topi")),
    Engine("our-onnx", "onnx", (_OURS, "onnx"), partial(from_onnx, _OURS)),
    Engine("our-torch", "torch", (_OURS, "torch"), partial(from_torch, _OURS)),
    Engine("our-interpolate", "torch", (_OURS,), partial(called, Imported(_OURS, "interpolate"))),
    *(
        Engine("our-build", name, (_OURS,), partial(called, _build, convention=name))
        for name in conventions.__all__
    ),
)


def choose(names: list[str], filters: dict) -> tuple[list[Engine], dict[str, str]]:
    """Returns the engines to run, and why each other one is skipped. No ``names`` means all."""
    for name in names:
        check_choice("engine", name, dict.fromkeys(engine.name for engine in ENGINES))
    chosen, skipped = [], {}
    for engine in (engine for engine in ENGINES if engine.name in names or not names):
        if engine.missing:
            if names:
                raise ImportError(f"{engine.name} is {engine.missing}")
            skipped[engine.name] = engine.missing
            continue
        try:
            cases(engine.convention, **filters)
            chosen.append(engine)
        except ValueError as error:  # The filters may still suit another convention.
            skipped[f"{engine.name} on {engine.convention}"] = str(error)
    if not chosen:
        raise ValueError(next(iter(skipped.values())))
    return chosen, skipped
