"""The cost model that picks the horizontal pass.

A `Permute` suits enlarging and small reductions, and a `Blend` pixels of many channels. Larger
reductions take a `Transposed` in fixed point, and a `Pixelwise` or a `Dot` in floating point.
For antialiased bilinear on uint8 RGB with AVX-512, the estimated cycles for 1,000 output
elements are::

    width           best Permute    Transposed     Blend
    448 to 224           125            270        9,333
    4480 to 224        2,333          1,200       69,333
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from topi_ref.sizes import Size, ceil_div, equal, is_known, minimum

from ..._tvm.expressions import itemsize
from ...plan.plan import MOST_UNROLLED, Pass
from .blend import blend_cost
from .fixed import FixedSums, in_quads
from .permute import Permute
from .segments import NEVER, SUBPIXELS, lanes_used, permute_cost
from .sums import RealSums, Sums
from .transposed import MOST_CHANNELS, Transposed, transposed_cost
from .windows import PIXEL, Dot, Pixelwise, pixelwise_cost

_MOST_STEPS_PER_LOAD = 4
"""The most steps that one load of a `Permute` serves."""


class Candidate(NamedTuple):
    """One way to make the pass, with its estimated cost.

    A ``variant`` of None stands for a `Blend`. ``used`` is the length of a `Permute`'s segments.
    """

    cost: Size
    variant: Permute | Transposed | Pixelwise | Dot | None
    used: Size = 0


def distance_of(each: Pass) -> Size:
    """Returns the distance between neighbouring outputs, in 48ths of an input pixel, rounded up.

    Halving an axis gives 96, and tripling it gives 16.
    """
    _, step, _, unit = each.lattice
    # Reduce the fraction step / unit by this factor, so that the product fits in 64 bits.
    factor = unit // 2**24 + 1
    return ceil_div(ceil_div(step, factor) * SUBPIXELS, unit // factor)


def candidates_for(
    sums: Sums, each: Pass, channels: Size, fused: bool = False
) -> tuple[Candidate, ...]:
    """Returns the ways to make the pass. The last is the one for the largest reductions.

    With a symbolic ratio each becomes a kernel in a compiled model, so only a few are offered.
    ``fused`` says that the pass also computes the vertical one, on the samples that it loads.
    """
    if not is_known(channels) or channels * itemsize(sums.sample) >= 2 * sums.picker.unit:
        return (Candidate(0, None),)
    taps, distance = each.width if is_known(each.n) else each.span, distance_of(each)
    steps, found = ceil_div(taps, sums.taps), []
    transposes = isinstance(sums, FixedSums) and channels <= MOST_CHANNELS and each.rule.antialias
    for variants in _permutes(sums, steps, channels, transposes):
        for variant in variants:
            if (used := lanes_used(sums, variant, channels, distance, each.slack)) != 0:
                found.append(Candidate(permute_cost(sums, variant, taps, used), variant, used))
                break
    if fused and isinstance(sums, RealSums):
        found = _fused(sums, found, taps)
    if transposes:
        transposed = Transposed(channels, sums.ops.VECTOR // 4, bool(in_quads(sums)))
        found.append(Candidate(transposed_cost(sums, transposed, steps, distance), transposed))
    elif pixelwise := _pixelwise(sums, channels, taps, fused):
        found.append(pixelwise)
    elif not found or channels > MOST_CHANNELS:
        # A `Permute` stores indices and weights for every channel. So where a pixel fills a vector,
        # it is chosen only if its estimated cost is under half that of a `Blend`.
        fills = channels * itemsize(sums.work) >= sums.ops.VECTOR
        found.append(Candidate(blend_cost(sums, steps, channels) // (1 + fills), None))
    return tuple(found)


def _permutes(sums: Sums, steps: Size, channels: int, transposes: bool) -> list[list[Permute]]:
    """Returns lists of `Permute` variants. Only the first that fits is taken from each list.

    Where a `Transposed` pass can take the long windows, none has a loop over the taps, and a few
    kernels serve photographs of every size.
    """
    # Two taps gain nothing from `QuadSums`. An antialiased resize uses them anyway, so that it
    # shares kernels with its other sizes.
    quads = bool(in_quads(sums)) and (steps != 1 or transposes)
    if transposes:
        shapes = (1, 1), (1, 2), (2 if quads else 1, 3)
        return [[Permute(w, steps_per_load, 1, quads)] for w, steps_per_load in shapes]
    steps, lists = ceil_div(steps, 2) if quads else steps, []
    for w in range(1, 1 + sums.picker.registers):
        most = min(steps, _MOST_STEPS_PER_LOAD) if is_known(steps) else w + 1
        lists.append([Permute(w, k, int(k == steps), quads) for k in range(most, 0, -1)])
    if not sums.picker.one_step and (steps, channels) not in ((1, 1), (2, 1)):
        # Two registers are dear. One fills all its lanes in any enlargement, if it serves one step.
        lists[0] = [Permute(1, 1, steps if is_known(steps) and steps <= MOST_UNROLLED else 0)]
    return lists


def _fused(sums: Sums, permutes: list[Candidate], taps: int) -> list[Candidate]:
    """Returns those of ``permutes`` that are worth fusing with a vertical pass of ``taps`` taps.

    A fused `Permute` loads whole registers from every row of the vertical window. Against a
    `Pixelwise` that pays only for two taps in AVX-512, or for narrow samples in 16-byte loads.
    """
    whole = Permute(sums.picker.registers, taps, chunks=1)
    kept = [candidate for candidate in permutes if candidate.variant == whole]
    if sums.picker.unit == 64 and taps == 2:
        return [candidate._replace(cost=2 * candidate.cost) for candidate in kept]
    return kept if sums.picker.unit == 16 and sums.sample != sums.work else []


def _pixelwise(sums: Sums, channels: int, taps: Size, fused: bool) -> Candidate | None:
    """Returns the `Pixelwise` candidate, unless it cannot run or a `Permute` is always faster."""
    readable = fused or sums.sample == sums.work
    if not isinstance(sums, RealSums) or channels > PIXEL or not readable:
        return None
    unrolled = is_known(taps) and 2 <= taps <= 2 * MOST_UNROLLED
    if not (fused or channels >= PIXEL - 1 or (unrolled and taps * channels in (4, 8))):
        return None
    variant = Pixelwise(channels, taps if unrolled else 0)
    return Candidate(pixelwise_cost(sums, variant, taps), variant)


def suits_dot(sums: Sums, each: Pass) -> bool:
    """Whether the windows are so long and so far apart that a `Dot` beats any `Permute`."""
    widens = each.rule.antialias or each.rule.filter in ("bins", "coverage")
    widens &= sums.sample == sums.work  # AVX2 has no masked load of narrow samples.
    lanes = sums.ops.VECTOR // sums.lane
    return bool(widens and each.width * distance_of(each) >= lanes * lanes * SUBPIXELS // 2)


def choose(candidates: tuple[Candidate, ...], rank: int = 0) -> Candidate:
    """Returns the cheapest candidate, or for ``rank`` 1 the second cheapest, and so on.

    Symbolic costs are compared at run time, and ``rank`` is then ignored.
    """
    if is_known(*(candidate.cost for candidate in candidates)):
        ranked = sorted(candidates, key=lambda candidate: candidate.cost)
        return [candidate for candidate in ranked if candidate.cost < NEVER][: rank + 1][-1]
    least = reduce(minimum, [candidate.cost for candidate in candidates])
    return next(
        (candidate for candidate in candidates[:-1] if equal(candidate.cost, least)), candidates[-1]
    )
