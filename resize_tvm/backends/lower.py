"""From a `Spec` or a `Plan` to a program, for any target.

A target with kernels is a module here with three functions: ``program`` and ``knob_space`` for
plans, and ``schedule_func`` for functions that are made of TE blocks. The other targets share
`generic`, which has only the last.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType

from tvm.target import Target

from topi_ref.spec import Spec

from ..devices.targets import KINDS
from ..plan.plan import Plan
from ..plan.program import THREADS, Knobs, KnobSpace, Program


@cache
def backend(target: Target) -> ModuleType:
    """The module for the kind of ``target``."""
    kind = target.kind.name
    return import_module(f".{kind if kind in KINDS else 'generic'}", __package__)


def knob_space(resize: Spec | Plan, target: Target) -> KnobSpace:
    """The knobs that a tuner may set. Every combination gives a correct program."""
    return backend(target).knob_space(Plan.of(resize), target)


def try_lower(plan: Plan, target: Target, knobs: Knobs | None = None) -> Program | None:
    """The program of ``plan``, or None if the target has no kernels for it.

    A knob that is absent, or not in `knob_space`, takes its default.
    """
    known = {
        name: value
        for name, value in (knobs or {}).items()
        if name == THREADS or value in knob_space(plan, target).get(name, ())
    }
    return backend(target).program(plan, target, known)


def lower(resize: Spec | Plan, target: Target, knobs: Knobs | None = None) -> Program:
    """`try_lower` for a dense resize of fixed lengths, which always has a program."""
    program = try_lower(Plan.of(resize), target, knobs)
    assert program
    return program
