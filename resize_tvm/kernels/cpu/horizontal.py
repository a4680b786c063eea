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
from .segments import SUBPIXELS, lanes_used, permute_cost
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
    sums: Sums, each: Pass, channels: Size, rows: Size, fused: bool = False
) -> tuple[Candidate, ...]:
    """Returns the candidates for a pass over ``rows`` rows, the cheapest first.

    If the ratio is symbolic they cannot be sorted, and the last is the one for the largest
    reductions. Each then becomes a kernel in the compiled model, so only a few are offered.
    ``fused`` says that the pass also computes the vertical one, on the samples that it loads.
    """
    if not is_known(channels) or channels * itemsize(sums.sample) >= 2 * sums.picker.unit:
        return (Candidate(0, None),)
    steps = ceil_div(each.width if is_known(each.n) else each.span, sums.taps)
    many_rows = not is_known(rows) or rows >= sums.ops.VECTOR // 8
    # Two taps gain nothing from `QuadSums`. An antialiased resize uses them anyway, so that it
    # shares kernels with its other sizes.
    quads = bool(in_quads(sums)) and (steps != 1 or each.rule.antialias)
    distance = distance_of(each)
    found = _shuffling(sums, channels, distance, each.slack, steps, quads, many_rows)
    if fused and isinstance(sums, RealSums):
        found = _fused(sums, found, steps)
    if pixelwise := _pixelwise(sums, channels, steps, fused):
        found.append(pixelwise)
    elif not fused and (is_known(distance, steps) or not found or channels > MOST_CHANNELS):
        # A `Permute` stores indices and weights for every channel. So where a pixel fills a vector,
        # it is chosen only if its estimated cost is under half that of a `Blend`.
        fills = channels * itemsize(sums.work) >= sums.ops.VECTOR
        found.append(Candidate(blend_cost(sums, steps, channels) // (1 + fills), None))
    if is_known(*(candidate.cost for candidate in found)):
        found.sort(key=lambda candidate: candidate.cost)
    return tuple(found)


def _fused(sums: Sums, permutes: list[Candidate], taps: int) -> list[Candidate]:
    """Returns those of ``permutes`` that are worth fusing with a vertical pass of ``taps`` taps.

    A fused `Permute` loads whole registers from every row of the vertical window. Against a
    `Pixelwise` that pays only for two taps in AVX-512, or for narrow samples in 16-byte loads.
    """
    whole = Permute(sums.picker.registers, taps, looped=False)
    kept = [candidate for candidate in permutes if candidate.variant == whole]
    if sums.picker.unit == 64 and taps == 2:
        return [candidate._replace(cost=2 * candidate.cost) for candidate in kept]
    return kept if sums.picker.unit == 16 and sums.sample != sums.work else []


def _pixelwise(sums: Sums, channels: int, taps: Size, fused: bool) -> Candidate | None:
    """Returns the `Pixelwise` candidate, unless it cannot run or a `Permute` is always faster."""
    if not isinstance(sums, RealSums) or channels > PIXEL:
        return None
    unrolled = is_known(taps) and 2 <= taps <= 2 * MOST_UNROLLED
    if not (fused or channels >= PIXEL - 1 or (unrolled and taps * channels in (4, 8))):
        return None
    variant = Pixelwise(channels, taps if unrolled else 0)
    return Candidate(pixelwise_cost(sums, variant, taps), variant)


def suits_dot(sums: Sums, each: Pass) -> bool:
    """Whether the windows are so long and so far apart that a `Dot` beats any `Permute`."""
    widens = each.rule.antialias or each.rule.filter in ("bins", "coverage")
    lanes = sums.ops.VECTOR // sums.lane
    return bool(widens and each.width * distance_of(each) >= lanes * lanes * SUBPIXELS // 2)


def _permutes(sums: Sums, steps: Size, quads: bool, transposes: bool) -> list[list[Permute]]:
    """Returns the `Permute` variants to consider, in lists.

    For a symbolic ratio, only the first variant that fits is taken from each list. Where a
    `Transposed` pass can take the long windows, the lists are kept short, so that a few kernels
    serve photographs of every size.
    """
    registers = range(1, 1 + sums.picker.registers)
    if transposes and not is_known(steps):
        shapes = [(1, 1), (1, 2), (2, 3)] if quads else [(1, 1), (1, 2), (1, 3)]
        return [[Permute(w, steps_per_load, False, quads)] for w, steps_per_load in shapes]
    if not is_known(steps):
        return [
            [Permute(w, steps_per_load, True, quads) for steps_per_load in range(w + 1, 0, -1)]
            for w in registers
        ]
    if transposes and quads:
        return [[Permute(1, min(steps, 2), steps > 2, True)], [Permute(2, 3, steps > 3, True)]]
    shares = range(min(steps, _MOST_STEPS_PER_LOAD), 0, -1)
    return [
        [Permute(w, steps_per_load, steps_per_load < steps, quads) for steps_per_load in shares]
        for w in registers
    ]


def _shuffling(
    sums: Sums,
    channels: int,
    distance: Size,
    slack: Size,
    steps: Size,
    quads: bool,
    many_rows: bool,
) -> list[Candidate]:
    """Returns the `Permute` and `Transposed` candidates. The arguments are `candidates_for`'s."""
    known, candidates = is_known(distance, steps), []
    transposes = isinstance(sums, FixedSums) and channels <= MOST_CHANNELS
    own_steps = ceil_div(steps, 2) if quads else steps
    for variants in _permutes(
        sums, own_steps, quads, transposes and (known or not is_known(steps))
    ):
        used = {
            variant: lanes_used(sums, variant, channels, distance, slack) for variant in variants
        }
        fitting = [
            Candidate(permute_cost(sums, k, own_steps, n), k, n) for k, n in used.items() if n != 0
        ]
        candidates += fitting if known else fitting[:1]
    if transposes and (many_rows if known else not is_known(steps)):
        variant = Transposed(channels, sums.ops.VECTOR // 4, bool(in_quads(sums)))
        candidates.append(Candidate(transposed_cost(sums, variant, steps, distance), variant))
    return candidates


def choose(candidates: tuple[Candidate, ...], rank: int = 0) -> Candidate:
    """Returns the cheapest candidate, or for ``rank`` 1 the second cheapest, and so on.

    Symbolic costs are compared at run time, and ``rank`` is then ignored.
    """
    if is_known(*(candidate.cost for candidate in candidates)):
        return candidates[min(rank, len(candidates) - 1)]
    least = reduce(minimum, [candidate.cost for candidate in candidates])
    return next(
        (candidate for candidate in candidates[:-1] if equal(candidate.cost, least)), candidates[-1]
    )
