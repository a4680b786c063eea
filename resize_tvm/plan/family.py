"""A *family*: everything about a resize that its compiled code depends on, but not its sizes.

`family_of` splits a plan of numbers in two, and `Family.plan` puts it together again, with a symbol
for each size. So photographs of all sizes are planned once::

    shape (1, 480, 640, 3)  ->  family (1, None, None, 3), sizes 480, 640, ...

A number stays in the family if a planner does much better for knowing it, and a program meets few
values of it: a length of 1, the channels of a pixel, a stride inside a pixel, a filter's taps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ref.conventions.formulas import Formula
from topi_ref.sizes import Size
from topi_ref.spec.lattice import Lattice
from topi_ref.spec.rule import Rule

from .plan import MOST_UNROLLED, Pass, Plan
from .program import Array, Knobs
from .recipe import Packing, Recipe

_MOST_CHANNELS = 64
"""Inside a lone pass, a longer axis is more likely to be a width that stays than the channels."""
_SHORT_STRIDE = 4
_PACKED = "packed"
"""Stands for the stride of an axis that leaves no gap after the axes inside it."""


class PassFamily(NamedTuple):
    """A `Pass` without its sizes. None stands for a number that is one of the sizes."""

    axis: int
    rule: Rule
    step: int | None
    span: int | None
    slack: int | None
    formula: tuple[str, int] | None
    """The formula's name and its number of parameters."""
    listed: bool
    transposes: tuple[Any, ...] | None


class Family(NamedTuple):
    """A `Plan` without its sizes, which None stands for. ``passes`` hold a `PassFamily`'s fields.

    ``knobs`` were tuned for one size, which the family then holds as ``fixed``. After its other
    sizes come the addresses of the arrays that `Pass.listed` names.
    """

    shape: tuple[int | None, ...]
    dtype: str
    passes: tuple[tuple[Any, ...], ...]
    arithmetic: str
    fill: str
    out_dtype: str
    strides: tuple[int | str | None, ...] | None
    out_strides: tuple[int | str | None, ...] | None
    alpha: int | None
    knobs: tuple[tuple[str, Any], ...]
    fixed: tuple[int, ...]
    size_count: int

    def plan(self, sizes: Sequence[Size]) -> Plan:
        """The plan with these ``sizes``, which may be symbols."""
        numbers, addresses = iter(self.fixed or sizes), reversed(sizes)
        passes = tuple(_pass(PassFamily(*each), numbers, addresses) for each in self.passes)
        resized = {each.axis: each.n for each in passes}
        shape = tuple(
            resized[axis] if axis in resized else _or_next(n, numbers)
            for axis, n in enumerate(self.shape)
        )
        values = self.arithmetic, float(self.fill), self.out_dtype
        plan = Plan(shape, self.dtype, passes, *values, alpha=self.alpha)
        return plan._replace(
            strides=self.strides and _strides(self.strides, shape, numbers),
            out_strides=self.out_strides and _strides(self.out_strides, plan.out_shape, numbers),
        )


class PreprocessFamily(NamedTuple):
    """A `Preprocess` of images with one ``packing``.

    The sizes are an image's height and width, and the strides of its rows and planes. ``dense``
    asks for plain loops on an image without gaps, for a CPU that has no row kernels.
    """

    recipe: Recipe
    packing: Packing
    dense: bool = False
    size_count: int = 4


def family_of(plan: Plan, knobs: Knobs) -> tuple[Family, list[int], list[np.ndarray]]:
    """Splits ``plan``, which has no crop or epilogue. It runs at every new size, so it is terse.

    Returns the family, the sizes, and the arrays whose addresses are among them.
    """
    sizes: list[int] = []
    arrays: list[np.ndarray] = []
    shape: list[Any] = list(plan.shape)
    passes = tuple([_pass_family(each, sizes, arrays) for each in plan.passes])
    innermost = -1 if passes else len(shape)
    for each in plan.passes:
        shape[each.axis] = None
        innermost = max(innermost, each.axis)
    for axis, n in enumerate(shape):
        if n is None or n == 1 or axis == plan.alpha:
            continue
        if axis < innermost or (n > _MOST_CHANNELS and len(passes) < 2):
            shape[axis] = None
            sizes.append(n)
    strides = plan.strides and _stride_family(plan.strides, plan.shape, sizes)
    out_strides = plan.out_strides and _stride_family(plan.out_strides, plan.out_shape, sizes)
    tuned, fixed = (tuple(sorted(knobs.items())), tuple(sizes)) if knobs else ((), ())
    if fixed:
        sizes = []
    if arrays:
        sizes += [array.ctypes.data for array in reversed(arrays)]
    family = Family(
        *(tuple(shape), plan.dtype, passes, plan.arithmetic, str(plan.fill), plan.out_dtype),
        *(strides, out_strides, plan.alpha, tuned, fixed, len(sizes)),
    )
    return family, sizes, arrays


def _or_next(number: int | None, sizes: Iterator[Size]) -> Size:
    return next(sizes) if number is None else number


def _pass_family(each: Pass, sizes: list[int], arrays: list[np.ndarray]) -> tuple[Any, ...]:
    """Returns the fields of a `PassFamily`, and adds the numbers that they leave out to sizes."""
    rule, span, (origin, step, stretch, unit) = each.rule, each.span, each.lattice
    sizes += each.n, each.m, origin, stretch, unit, each.shrinks
    if step >= 0:  # A planner takes a step that is a symbol for one that runs forwards.
        sizes.append(step)
        step = None
    if rule.antialias or (span > MOST_UNROLLED and (stretch != unit or each.transposes)):
        sizes.append(span)
        span = None
    if each.slack:
        sizes.append(each.slack)
    formula = None
    if each.formula:
        formula = each.formula.name, len(each.formula.parameters)
        sizes += each.formula.parameters
    if listed := bool(each.nudges or each.listed):
        arrays.append(each.listed_windows().data)
    forward = each.transposes and _pass_family(each.transposes, sizes, arrays)
    return each.axis, rule, step, span, None if each.slack else 0, formula, listed, forward


def _pass(family: PassFamily, sizes: Iterator[Size], addresses: Iterator[Size]) -> Pass:
    n, m, origin, stretch, unit, shrinks = (next(sizes) for _ in range(6))
    step, span, slack = (_or_next(each, sizes) for each in (family.step, family.span, family.slack))
    lattice = Lattice(origin, step, stretch, unit)
    made = Pass(family.axis, family.rule, n, m, lattice, span, shrinks, 0, m, slack)
    if family.formula:
        name, count = family.formula
        made = made._replace(formula=Formula(name, tuple(next(sizes) for _ in range(count))))
    if family.listed:
        shape = (m,) if family.transposes else (m, 2)
        made = made._replace(listed=Array(shape, "int32", next(addresses)))
    if family.transposes:
        made = made._replace(transposes=_pass(PassFamily(*family.transposes), sizes, addresses))
    return made


def _stride_family(strides: Sequence[int], shape: Sequence[int], sizes: list[int]) -> tuple:
    """Returns the strides from the innermost on, as `Family` holds them, and adds to sizes."""
    kinds: list[int | str | None] = []
    packed = 1
    for stride, n in zip(strides[::-1], shape[::-1], strict=True):
        if stride == packed or n == 1:
            kinds.append(_PACKED)
            stride = packed
        elif abs(stride) <= _SHORT_STRIDE:
            kinds.append(stride)
        else:
            kinds.append(None)
            sizes.append(stride)
        packed = stride * n
    return tuple(kinds)


def _strides(kinds: Sequence[Any], shape: Sequence[Size], sizes: Iterator[Size]) -> tuple:
    strides, packed = [], 1
    for kind, n in zip(kinds, shape[::-1], strict=True):
        strides.append(packed if kind == _PACKED else _or_next(kind, sizes))
        packed = strides[-1] * n
    return tuple(strides[::-1])
