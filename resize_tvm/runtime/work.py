"""`Work`: one call, as the family and the sizes that an operator takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ref.conventions.outline import Outline
from topi_ref.spec import Spec
from topi_ref.spec.axis import MAX_LENGTH

from ..plan.family import Arrays, Family, Passes
from ..plan.formats import result_order
from ..plan.gradient import Gradient
from ..plan.plan import Plan
from ..plan.program import Knobs
from ..plan.ways import memory_order
from .database import may_be_tuned, tuned_knobs
from .operator import Processor

_LONG = 2**20
"""On shorter axes, no convention has a rule that it applies only to lengths that are numbers."""


class Work(NamedTuple):
    """One call for an operator: its ``family``, its ``sizes``, and what it gives.

    ``held`` keeps the arrays alive whose addresses are among the sizes.
    """

    family: Family
    sizes: Sequence[int]
    out_shape: tuple[int, ...]
    out_dtype: str
    held: Any = None


def described(
    resize: Outline | Spec | Gradient,
    arrays: Arrays,
    strides: Sequence[int],
    processor: Processor,
    knobs: Knobs | None = None,
) -> Work:
    """Returns the work of ``resize``. ``strides`` are the input's, and then those of an ``out``.

    Without ``knobs`` it has those that tuning saved.
    """
    shape = resize.shape
    passes, numbers, held = Passes.split(
        resize.plan() if isinstance(resize, Gradient) else Plan.of(resize)
    )
    sizes = *shape, *strides, *numbers
    if knobs is None and may_be_tuned(shape) and not isinstance(resize, Gradient):
        own = strides[: len(shape)]
        order = memory_order(shape, own, result_order(shape, own, *arrays.format))
        knobs = tuned_knobs(resize, processor.tuning_key, order)
    if knobs:
        fixed, sizes = sizes[: len(sizes) - len(held)], sizes[len(sizes) - len(held) :]
        family = Family(passes, arrays, len(sizes), tuple(sorted(knobs.items())), fixed)
    else:
        family = Family(passes, arrays, len(sizes))
    return Work(family, sizes, resize.out_shape, resize.out_dtype, held)


def usual_lengths(shape: Sequence[int], resized: Sequence[int], size: Any) -> list[int] | None:
    """Returns ``size`` as ints, if a `Request` can take the lengths ``resized`` to it.

    It cannot if the convention might refuse the numbers or leave out an axis, or if tuning may have
    a winner for them. Such a call is `described`.
    """
    if not isinstance(size, tuple | list) or not 0 < len(size) == len(resized):
        return None
    count = out_count = math.prod(shape)
    lengths = []
    for n, given in zip(resized, size):  # noqa: B905
        m = given if type(given) is int or not isinstance(given, np.integer) else int(given)
        if type(m) is not int or not (0 < m < _LONG and 0 < n < _LONG) or n == m:
            return None
        out_count = out_count // n * m
        lengths.append(m)
    usual = 0 < count <= MAX_LENGTH and out_count <= MAX_LENGTH and not may_be_tuned(shape)
    return lengths if usual else None
