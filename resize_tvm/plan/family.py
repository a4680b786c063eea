"""A *family*: everything about a call that its compiled code depends on, but not its sizes.

The sizes of a `Family` are the input's shape and strides, the strides of an ``out``, and the
numbers that its ``resize`` leaves open. That is one of two things:

- A `Request` is a convention's arguments without the size. The convention then runs on symbols, so
  a new size needs nothing of it.
- `Passes` are those of an outline, a spec or a gradient, without their coordinate maps. They serve
  what is not given by lengths alone, such as a scale factor or a box.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ref import conventions
from topi_ref.conventions.formulas import Formula
from topi_ref.sizes import Size
from topi_ref.spec.lattice import Lattice
from topi_ref.spec.rule import Rule

from .formats import is_channels_last
from .plan import MOST_UNROLLED, Pass, Plan
from .program import Array
from .recipe import Packing, Recipe


class Request(NamedTuple):
    """A call of ``convention`` on an array of ``dtype``, with the ``named`` arguments but no size.

    It has their ``types`` too, since each library has an enum with a member that equals 3. Only one
    that ``is_simple`` makes a family: a program may meet any number of floats.
    """

    convention: str
    dtype: Any
    named: tuple[tuple[str, Any], ...]
    types: tuple[type, ...]
    is_simple: bool

    @classmethod
    def of(cls, convention: str, dtype: Any, named: Mapping[str, Any]) -> Request:
        simple = all(value is None or isinstance(value, int | str) for value in named.values())
        return cls(convention, dtype, (*named.items(),), (*map(type, named.values()),), simple)

    def outline(
        self, shape: Sequence[Size], strides: Sequence[Size], size: Any, **more: Any
    ) -> Any:
        """The outline for an input with this ``shape`` and ``strides``, which may be symbols."""
        if self.convention == "torch":
            more["channels_last"] = is_channels_last(shape, strides)
        rule = getattr(conventions, self.convention).outline
        return rule(shape, self.dtype, size, **dict(self.named), **more)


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
    transposes: PassFamily | None


class Passes(NamedTuple):
    """A `Plan` without its sizes. After those come the addresses of each `Pass.listed`."""

    dtype: str
    passes: tuple[PassFamily, ...]
    arithmetic: str
    fill: str
    out_dtype: str
    alpha: int | None

    @classmethod
    def split(cls, plan: Plan) -> tuple[Passes, list[int], list[np.ndarray]]:
        """Returns the family of ``plan``, its sizes, and the arrays that those point to."""
        sizes: list[int] = []
        arrays: list[np.ndarray] = []
        passes = tuple([_pass_family(each, sizes, arrays) for each in plan.passes])
        made = cls(plan.dtype, passes, plan.arithmetic, str(plan.fill), plan.out_dtype, plan.alpha)
        return made, sizes + [array.ctypes.data for array in reversed(arrays)], arrays

    def plan(self, shape: Sequence[Size], sizes: Sequence[Size]) -> Plan:
        """The plan for an input of ``shape``, with the ``sizes`` that `split` gave or symbols."""
        numbers, addresses = iter(sizes), reversed(sizes)
        passes = tuple(_pass(each, shape[each.axis], numbers, addresses) for each in self.passes)
        values = self.arithmetic, float(self.fill), self.out_dtype
        return Plan(tuple(shape), self.dtype, passes, *values, alpha=self.alpha)


class Arrays(NamedTuple):
    """What a family says of its arrays.

    ``plain`` is false if the input must be copied, and ``plain_out`` says the same of an ``out``,
    or is None without one. A new result has the memory ``format`` of `formats.result_order`.
    ``strided`` allows a kernel to use a view in place.
    """

    rank: int
    plain: bool = True
    plain_out: bool | None = None
    format: tuple[Any, ...] = ("any",)
    strided: bool = True


class Family(NamedTuple):
    """``knobs`` were tuned for one size. The family then holds its first sizes as ``fixed``."""

    resize: Any
    """A `Request` or `Passes`."""
    arrays: Arrays
    size_count: int
    knobs: tuple[tuple[str, Any], ...] = ()
    fixed: tuple[int, ...] = ()


class PreprocessFamily(NamedTuple):
    """A `Preprocess` of images with one ``packing``.

    The sizes are an image's height and width, and the strides of its rows and planes. ``dense``
    asks for plain loops on an image without gaps, for a CPU that has no row kernels.
    """

    recipe: Recipe
    packing: Packing
    dense: bool = False
    size_count: int = 4


def _pass_family(each: Pass, sizes: list[int], arrays: list[np.ndarray]) -> PassFamily:
    """Returns the family of ``each``, and adds the numbers that it leaves out to ``sizes``."""
    rule, span, (origin, step, stretch, unit) = each.rule, each.span, each.lattice
    sizes += each.m, origin, stretch, unit, each.shrinks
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
    slack = None if each.slack else 0
    return PassFamily(each.axis, rule, step, span, slack, formula, listed, forward)


def _pass(family: PassFamily, n: Size, sizes: Iterator[Size], addresses: Iterator[Size]) -> Pass:
    m, origin, stretch, unit, shrinks = (next(sizes) for _ in range(5))
    step, span, slack = (
        next(sizes) if each is None else each for each in (family.step, family.span, family.slack)
    )
    lattice = Lattice(origin, step, stretch, unit)
    made = Pass(family.axis, family.rule, n, m, lattice, span, shrinks, 0, m, slack)
    if family.formula:
        name, count = family.formula
        made = made._replace(formula=Formula(name, tuple(next(sizes) for _ in range(count))))
    if family.listed:
        shape = (m,) if family.transposes else (m, 2)
        made = made._replace(listed=Array(shape, "int32", next(addresses)))
    if family.transposes:
        made = made._replace(transposes=_pass(family.transposes, m, sizes, addresses))
    return made
