"""Dividing the passes of a plan among launches, and choosing a kernel for each.

Images with few channels take the tiled kernel, and those with many the direct one. Where no tile
fits, or more than two axes are resized, a launch hands its result to the next through global
memory, in the dtype that the passes work in. For example::

    image, few channels     x -> tiled (H and W) -> y
    image, many channels    x -> direct (H and W) -> y
    no tile fits            x -> one pass -> global memory -> the other pass -> y

A plan is *unusual* if it needs 64-bit indices, or has an axis shorter than its filter. It then gets
slower kernels that are right at any size. Sizes may be symbols: see Note [Symbolic planning].
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from topi_ref.sizes import Size, is_known, minimum, round_up
from topi_ref.spec import FLOATS, TWO_PASS

from ..._tvm.expressions import itemsize
from ...plan.plan import MOST_UNROLLED, Pass, Plan
from ...plan.program import Array, Call, KnobSpace, Program
from .cuda_builder import MOST_NARROW
from .knobs import AUTO, Choices
from .memory import SECTOR, WIDEST
from .stage import BUSY_THREADS, Resized, Stage, extent, if_few, remainder
from .sums import Types
from .tiled import steps
from .tiled.sizing import Tiling
from .untiled import direct, shared_window

_FEW_TAPS = 16
_MOST_DIRECT_TAPS = 64


def _table_width(plan: Plan, each: Pass, unusual: bool, exported: bool) -> Size:
    """Returns the taps in the table of ``each``. Zero weights pad it to a width that is faster."""
    if unusual:
        return minimum(each.span, each.n)
    if is_known(each.width) and each.width <= MOST_UNROLLED:
        return each.width
    for unrolled in () if exported or is_known(each.width) else (2, MOST_UNROLLED):
        if (each.span <= unrolled) & (unrolled <= each.n):
            return unrolled
    if each is max(plan.passes) and if_few(math.prod(plan.shape[each.axis + 1 :])):
        return minimum(round_up(each.span, steps.TAPS), each.n)
    return each.width


def _whole(plan: Plan, unusual: bool, exported: bool) -> Stage:
    """Returns all the passes of ``plan`` as one stage, which `_next_launch` then divides."""
    passes = {
        p.axis: Resized.of(p, _table_width(plan, p, unusual, exported), plan.weights(p))
        for p in plan.ordered()
    }
    masks = {k: p.tables["inside"] for k, p in passes.items() if "inside" in p.tables}
    source, result = plan.dtype, plan.out_dtype
    if plan.gathers and source == result and not masks and not plan.epilogue:
        source = result = f"uint{8 * itemsize(source)}"  # Nearest only copies bits.
    weights, index = "" if plan.gathers else plan.weights(), "int64" if unusual else "int32"
    types = Types(source, result, weights, source not in FLOATS, index)
    ends = plan.strides, plan.out_strides, plan.epilogue
    return Stage(plan.shape, passes, types, masks, plan.fill, *ends, exported)


def _ends(plan: Plan) -> tuple[Array, Array]:
    """Returns the input and output arrays. A strided one is flat, and covers its whole extent."""
    shape, out_shape = plan.shape, plan.out_shape
    if plan.strides:
        shape = (extent(shape, plan.strides),)
    if plan.out_strides:
        origin = plan.epilogue.origin if plan.epilogue else 0
        out_shape = (origin + extent(out_shape, plan.out_strides),)
    return Array(shape, plan.dtype), Array(out_shape, plan.stored_dtype)


def _is_usual(plan: Plan) -> Size:
    """Whether 32-bit indices reach every array, and no axis is shorter than its tables are wide."""
    longest = [*plan.shape]
    usual: Size = True
    for each in plan.passes:
        usual &= (each.n >= each.width) & (each.count * (each.width + 3) <= MOST_NARROW)
    for each in plan.ordered():
        longest[each.axis] = each.count
        usual &= math.prod(longest) <= MOST_NARROW
    for array in _ends(plan):
        usual &= math.prod(array.shape) <= MOST_NARROW
    return usual


def _split(stage: Stage, count: int) -> tuple[Stage, Stage | None]:
    """Returns a stage of the first ``count`` passes, and a stage of the others or None."""
    if count >= len(stage.passes):
        return stage, None
    passes, types = list(stage.passes.items()), stage.types
    head_types = replace(types, result=types.work)
    ends = stage.strides, None, None
    head = Stage(stage.shape, dict(passes[:count]), head_types, {}, 0.0, *ends, stage.exported)
    rest = stage._replace(shape=head.out_shape, passes=dict(passes[count:]), strides=None)
    return head, rest._replace(types=replace(types, source=types.work))


def _swapped(stage: Stage) -> Stage:
    """Exchanges the first two passes, unless the array between them would be too large."""
    first, second, *others = stage.passes.items()
    swapped = stage._replace(passes=dict([second, first, *others]))
    between = math.prod(_split(swapped, 1)[0].out_shape)
    return swapped if stage.may_branch and between <= MOST_NARROW else stage


def _has_many_channels(stage: Stage) -> bool:
    """Whether a pixel is whole vectors, and enough of them that `Direct` wastes no sector."""
    channel = (stage.dims() or [stage.unit])[-1]
    if channel.resized or channel.strides[:2] != (1, 1):
        return False
    if not (stage.may_branch or is_known(channel.n)):
        return False
    size = channel.n * itemsize(stage.types.source)
    return remainder(size, WIDEST) <= 0 and (size >= 4 * SECTOR or remainder(size, SECTOR) <= 0)


def _skips_sectors(stage: Stage) -> bool:
    """Whether horizontal windows lie so far apart that a tile would load mostly unused bytes."""
    *_, (axis, resized) = sorted(stage.passes.items())
    grid, pixel = resized.axis.lattice, math.prod(stage.shape[axis + 1 :])
    if not (stage.may_branch or is_known(*grid, pixel, resized.width)):
        return False
    gap = grid.step // grid.unit - resized.width
    return (gap >= resized.width) & (gap * pixel * itemsize(stage.types.source) > 2 * SECTOR)


def _starves(stage: Stage) -> bool:
    """Whether the sums are so few and so long that a thread for each would leave the GPU idle."""
    few = math.prod(stage.out_shape) < BUSY_THREADS // 2
    return stage.may_branch and few & (stage.taps > _MOST_DIRECT_TAPS)


class _TileTooSmall(Exception):
    """An exported plan is tiled at some sizes, but its windows do not fit a tile at these."""


def _idles(stage: Stage, call: Call) -> bool:
    """Whether a launch reads a large input with fewer blocks than a GPU has multiprocessors."""
    blocks, size = call.arguments["blocks"], math.prod(stage.shape) * itemsize(stage.types.source)
    return stage.may_branch and (blocks < 128) & (size > blocks * 2**18)


def _tiled(stage: Stage, choices: Choices) -> Call | None:
    tiling = Tiling.of(stage, choices)
    if tiling and stage.exported and not is_known(tiling.fits) and not tiling.fits:
        raise _TileTooSmall
    return tiling.call() if tiling and tiling.fits else None


def _next_launch(plan: Plan, stage: Stage, choices: Choices) -> tuple[Call, Stage, Stage | None]:
    """Returns the launch for the first passes of ``stage``, those passes, and the rest or None."""
    staging, free = choices.staging, plan.order_is_free
    # Nearest and the 11-bit arithmetics have no dtype for a result between two launches.
    one_launch = plan.gathers or plan.arithmetic in TWO_PASS
    most_taps = _MOST_DIRECT_TAPS if staging == "direct" else _FEW_TAPS
    few_taps = one_launch or (
        (stage.may_branch or is_known(stage.taps)) and stage.taps <= most_taps
    )
    alone, others = _split(stage, 1)
    may_share = (free or stage.types.fixed) and not (
        alone.masks or one_launch or staging == "direct"
    )
    starves = staging == AUTO and may_share and _starves(alone)
    if starves and (call := shared_window(alone, choices)):
        return call, alone, others
    tries_tile = staging != "direct" and bool(stage.passes)
    if staging == AUTO and tries_tile:
        tries_tile = not (_has_many_channels(stage) or _skips_sectors(stage))
    if tries_tile and (staging != "separate" or one_launch):
        for ordered in (
            [stage, _swapped(stage)] if free and others and stage.may_branch else [stage]
        ):
            head, rest = (ordered, None) if one_launch else _split(ordered, 2)
            call = _tiled(head, choices)
            if call and not (staging == AUTO and others and _idles(head, call) and not few_taps):
                return call, head, rest
    if few_taps and (staging != "separate" or one_launch):
        return direct(stage, choices), stage, None
    call = _tiled(alone, choices) if tries_tile and others and stage.may_branch else None
    call = call or (shared_window(alone, choices) if may_share else None)
    return call or direct(alone, choices), alone, others


def _launches(plan: Plan, whole: Stage, choices: Choices) -> Iterator[tuple[Call, Stage]]:
    left: Stage | None = whole
    if choices.order == "swapped" and plan.order_is_free and len(whole.passes) > 1:
        left = _swapped(whole)
    while left is not None:
        call, done, left = _next_launch(plan, left, choices)
        yield call, done


def _is_supported(plan: Plan, exported: bool) -> bool:
    """Whether the kernels can take the strides and the epilogue of ``plan``."""
    strides = [*(plan.strides or ()), *(plan.out_strides or ())]
    if any((is_known(stride) or not exported) and stride < 0 for stride in strides):
        return False
    return not (plan.epilogue and plan.epilogue.channels)


def planned(plan: Plan, choices: Choices, exported: bool = False) -> Program | None:
    """Returns the program of ``plan``, or None if no kernel takes its strides or its epilogue.

    ``exported`` says that the program is for a dynamic model, whose module must hold a kernel for
    every size. To keep those kernels few, all rare sizes then share the ones of an unusual plan.
    """
    if not _is_supported(plan, exported):
        return None
    x, y = _ends(plan)
    if 0 in plan.shape:
        return Program(x, y, (), ())
    launches = None
    long_sums = exported and not is_known(plan.has_long_sums) and plan.has_long_sums
    if not long_sums and _is_usual(plan):
        with suppress(_TileTooSmall):
            launches = list(_launches(plan, whole := _whole(plan, False, exported), choices))
    if launches is None:
        if exported and not is_known(*plan.shape, *plan.out_shape):
            choices = choices._replace(staging="direct")
        launches = list(_launches(plan, whole := _whole(plan, True, exported), choices))
    data = [x, *(Array(done.out_shape, done.types.result) for _, done in launches[:-1]), y]
    run = [
        Call(call.routine, {"x": data[k], "y": data[k + 1], **call.arguments})
        for k, (call, _) in enumerate(launches)
    ]
    return Program(x, y, tuple(resized.setup for resized in whole.passes.values()), tuple(run))


@lru_cache(maxsize=64)
def choices_for(plan: Plan, shared_kib: int) -> KnobSpace:
    """Returns the knobs, each with only the values that give ``plan`` different programs."""
    space: KnobSpace = {
        "staging": (AUTO, "direct", "tile", "separate"),
        "order": ("usual", "swapped"),
        "threads": (256, 128, 64),
        "vector": (AUTO, 16, 8, 4),
        "lines": (AUTO, 1, 2, 4, 8),
        "tile_height": (100, 50, 200),
        "tile_width": (100, 50, 200),
    }

    def distinct(name: str, values: Sequence[int | str], stagings: Sequence[int | str]) -> tuple:
        firsts: dict[object, int | str] = {}
        for value in values:
            settings = [Choices.of({"staging": s, name: value}, shared_kib) for s in stagings]
            programs = [planned(plan, choices) for choices in settings]
            firsts.setdefault(tuple(c.identity for p in programs if p for c in p.run), value)
        return tuple(firsts.values())

    stagings = distinct("staging", space["staging"], [AUTO])
    space = {name: distinct(name, values, stagings) for name, values in space.items()}
    return {name: values for name, values in space.items() if len(values) > 1}
