"""`Outline`: what a convention makes of a call, before any work for each output.

Note [Outlines]
---------------
Each library's rule is written once, as a function from its arguments to an outline. The lengths may
be numbers or symbols (see Note [Symbolic planning]), and the cost does not depend on them::

    conventions.torch.outline(...)  -->  Outline  --.spec()-->  Spec, for the reference
                                                  --Plan.of-->  Plan, for the kernels

An outline only names a library's floating-point formula, where a `Spec` lists the window
corrections that it leads to. See Note [Formulas].

Three operations on symbols are left to whoever knows their values: "scaled" (`scaled_length`), and
the "numerator" and "denominator" of a float (`simplest_ratio`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Protocol

from ..sizes import Size, is_known
from ..spec import TWO_PASS, Spec
from ..spec.axis import Axis, check_length
from ..spec.lattice import WHOLE_AXIS, Lattice, Ratio, Region, lattice_of, span_of, stretch_of
from ..spec.rule import BLURRING_FILTERS, Rule
from .arguments import as_shape
from .formulas import Formula, corrected

_Arguments = ParamSpec("_Arguments")
EXACT_IN_FLOAT32 = 2**22
"""Below this length, float32 holds every sample's position and its centre, with a bit to spare."""


class AxisOutline(NamedTuple):
    """The resampling of one axis, from ``n`` input samples to ``m`` outputs.

    ``lattice`` is the coordinate map, and ``span`` the most samples in any window. A library's
    ``formula`` may move some windows from where the map puts them. Two windows then start at most
    ``slack`` samples farther apart than the map says.
    """

    axis: int
    rule: Rule
    n: Size
    m: Size
    lattice: Lattice
    span: Size
    shrinks: Size
    slack: Size
    formula: Formula | None

    @property
    def copies(self) -> bool:
        """Whether the samples are known to stay unchanged."""
        origin, step, stretch, unit = self.lattice
        if self.n != self.m or origin != 0 or stretch != unit or (step != unit and self.n != 1):
            return False
        exact = not self.formula or (is_known(self.n) and self.n < EXACT_IN_FLOAT32)
        return exact and self.rule.filter not in BLURRING_FILTERS

    def evaluated(self) -> Axis:
        """Returns the axis of a `Spec`. All sizes must be numbers."""
        axis = Axis.on(self.axis, self.m, self.rule, self.lattice)
        return corrected(axis, self.n, self.formula) if self.formula else axis


def resample(
    axis: int,
    rule: Rule,
    n: Size,
    m: Size,
    ratio: Ratio | None = None,
    formula: Formula | None = None,
    slack: Size = 0,
    *,
    region: Region = WHOLE_AXIS,
    shift: Ratio | None = None,
    scaled: bool = False,
) -> AxisOutline:
    """Returns the outline of an axis from ``n`` samples to ``m``.

    ``ratio`` is the distance between outputs, in input samples, and defaults to n / m. ``scaled``
    says that m was computed from it. ``region`` and ``shift`` are as for `lattice_of`.
    """
    if n == 0 or (m == 0 and ratio is None):
        check_length(f"the {'input' if n == 0 else 'output'} length", 0)
    p, q = ratio = ratio or ((1, 1) if n == m else (n, m))
    shrinks = m < n
    if scaled and not is_known(shrinks) and is_known(p, q) and not q < p < 1.001 * q:
        shrinks = p > q  # This spares a planner a branch. Near 1, m may round to n.
    grid = lattice_of(rule, n, m, ratio, region, shift)
    span = span_of(rule, stretch_of(rule, p, q), q)
    return AxisOutline(axis, rule, n, m, grid, span, shrinks, slack, formula)


class Outline(NamedTuple):
    """One resize. The fields are as in `Spec`, but any length may be a symbol."""

    shape: tuple[Size, ...]
    dtype: str
    axes: tuple[AxisOutline, ...]
    arithmetic: str
    fill: float
    out_dtype: str
    alpha: int | None
    out_shape: tuple[Size, ...]

    @property
    def gathers(self) -> bool:
        """Whether every output is one input sample (or the fill), with no arithmetic."""
        return all(axis.rule.filter == "nearest" for axis in self.axes)

    def spec(self) -> Spec:
        """Returns the `Spec`. All sizes must be numbers."""
        axes = tuple(axis.evaluated() for axis in self.axes)
        values = self.arithmetic, self.fill, self.out_dtype, self.alpha
        return Spec(self.shape, self.dtype, axes, *values)


def outline(
    shape: tuple[Size, ...],
    dtype: str,
    axes: Iterable[AxisOutline],
    arithmetic: str = "real",
    fill: float = 0.0,
    out_dtype: str = "",
    alpha: int | None = None,
) -> Outline:
    """Returns the outline of a checked input, without the axes that are only copied."""
    lengths, kept = list(shape), []
    for axis in axes:
        lengths[axis.axis] = axis.m
        if axis.n != axis.m or arithmetic in TWO_PASS or not axis.copies:
            kept.append(axis)
    out_shape, out_dtype = as_shape(tuple(lengths), "output"), out_dtype or dtype
    made = Outline(shape, dtype, tuple(kept), arithmetic, fill, out_dtype, alpha, out_shape)
    if "bool" in (dtype, out_dtype) and not made.gathers:
        raise ValueError("dtype bool can only be resized with nearest")
    return made


class Convention(Protocol[_Arguments]):
    """A function from a library's arguments to a `Spec`. ``outline`` takes the same arguments."""

    __name__: str
    outline: Callable[_Arguments, Outline]

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Spec: ...


def convention(rule: Callable[_Arguments, Outline]) -> Convention[_Arguments]:
    """Turns the function that gives a library's outlines into its public convention."""

    @wraps(rule)
    def spec(*args: Any, **kwargs: Any) -> Spec:
        return rule(*args, **kwargs).spec()

    public: Any = spec
    public.outline = rule
    return public
