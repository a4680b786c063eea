"""Sizing the launches of the `Direct` and `SharedWindow` kernels."""

from __future__ import annotations

import math

from topi_ref.sizes import ceil_div, is_known, maximum, minimum

from ..._tvm.expressions import itemsize
from ...plan.program import Call
from .cuda_builder import WARP, divisor
from .direct import Direct
from .knobs import Choices
from .memory import WIDEST
from .shared_window import SharedWindow
from .stage import BUSY_THREADS, Dim, Stage, if_few, power_above, power_below

_MOST_WORDS = 32  # loaded 32-bit words that a thread holds at once; more would cost occupancy
_LONGEST_RUN = 16  # rows that a thread slides down
_LEAST_SHARE = 4  # taps for each of the threads that share a sum


def _unrolled_taps(dims: list[Dim]) -> int:
    """Returns how many loads a thread has in flight for one output, one for each tap."""
    taps = (dim.taps for dim in dims)
    return math.prod(each if isinstance(each, int) else 4 if each == "any" else 1 for each in taps)


def _lanes(stage: Stage, choices: Choices, pixel: Dim, channel: Dim) -> tuple[int, int]:
    """Returns how many elements a thread stores at once, and how many channels it loads."""
    channels, stored = stage.factor(channel.n), stage.store.dtype
    adjacent = [channel.n == 1 or stride == 1 for stride in channel.strides]
    if not adjacent[1]:
        return 1, 1
    dense = pixel.strides[1] == channel.n and is_known(channel.n)
    lanes = math.gcd(channels * (stage.factor(pixel.m) if dense else 1), choices.lanes(stored))
    loaded = math.gcd(channels, lanes, WIDEST // itemsize(stage.types.source)) if adjacent[0] else 1
    may_shrink = not (stage.may_branch or is_known(pixel.m, pixel.n)) or pixel.m <= pixel.n
    if lanes > loaded and pixel.taps != "nearest" and not choices.vector and may_shrink:
        # Loads outnumber stores here. With fewer outputs per thread, neighbouring threads load from
        # neighbouring addresses.
        lanes = min(lanes, max(loaded, 4 // itemsize(stored)))
    while lanes > loaded and lanes // loaded * _unrolled_taps(stage.dims()) > 2 * _MOST_WORDS:
        lanes //= 2
    return lanes, loaded


def _may_slide(stage: Stage, dims: list[Dim], lanes: int) -> bool:
    """Whether short vertical windows enlarge, after a horizontal pass over wide vectors."""
    resized = [dim.resized for dim in reversed(dims[-2:])]
    if len(resized) < 2 or list(stage.passes.values()) != resized or stage.masks:
        return False
    if lanes * itemsize(stage.store.dtype) < WIDEST or not isinstance(dims[-2].taps, int):
        return False
    return isinstance(dims[-1].taps, int) and not dims[-2].shrinks


def direct(stage: Stage, choices: Choices) -> Call:
    """Returns the call that computes ``stage`` with the `Direct` kernel."""
    dims, store = stage.dims(), stage.store
    channel = dims.pop() if dims and not (dims[-1].resized or dims[-1].inside) else stage.unit
    dims = dims or [stage.unit]
    lanes, load_lanes = _lanes(stage, choices, dims[-1], channel)
    all_rows, row_vectors = math.prod(dim.m for dim in dims[:-1]), dims[-1].m * channel.n // lanes

    words = lanes // load_lanes * ceil_div(load_lanes * itemsize(stage.types.source), 4)
    words *= _unrolled_taps(dims)
    if slides := not choices.lines and lanes == load_lanes and _may_slide(stage, dims, lanes):
        rows = maximum(minimum(all_rows * row_vectors // BUSY_THREADS, _LONGEST_RUN), 1)
        spacing, held = 1, (dims[-2].width + 2) * lanes
    else:
        rows = min(4 if lanes > 1 else 8, _MOST_WORDS // words) if len(dims) > 1 else 1
        if stage.may_branch:
            busy = minimum(rows, all_rows * row_vectors // BUSY_THREADS)
            rows = minimum(choices.lines or busy, all_rows)
        rows = power_below(minimum(rows, 2 * _MOST_WORDS // max(words, lanes)))
        spacing = minimum(ceil_div(choices.threads, row_vectors), ceil_div(all_rows, rows))
        held = rows * (max(words, lanes) + 2) + (0 if stage.taps == 1 else 4 * lanes // load_lanes)
    threads = ceil_div(all_rows, spacing * rows) * spacing * row_vectors
    places = {dim.resized.axis.axis: k for k, dim in enumerate(dims) if dim.resized}
    routine = Direct(
        stage.types,
        store,
        tuple(dim.taps for dim in dims),
        tuple(places[axis] for axis in stage.passes),
        tuple(k for k, dim in enumerate(dims) if dim.inside),
        str(stage.fill) if stage.masks else "",
        choices.threads,
        lanes,
        load_lanes,
        if_few(channel.n),
        None if slides else rows,
        stage.types.registers * (2 if held > 44 or (store.operands and held > 24) else 1),
    )
    arguments = stage.arguments() | channel.arguments("channel", store)
    for k, dim in enumerate(dims):
        arguments |= dim.arguments(f"axis{k}", store)
    arguments |= divisor("row_vectors", row_vectors) | divisor("spacing", spacing) | {"run": rows}
    return Call(
        routine, arguments | {"blocks": ceil_div(threads, choices.threads), "rows": all_rows}
    )


def shared_window(stage: Stage, choices: Choices) -> Call | None:
    """Returns the `SharedWindow` call for a ``stage`` of one pass, or None if it would not pay."""
    if not (stage.may_branch and stage.strides is stage.out_strides is stage.epilogue is None):
        return None
    ((k, resized),) = stage.passes.items()
    pixels, channels = math.prod(stage.out_shape[: k + 1]), math.prod(stage.shape[k + 1 :])
    block_channels = power_above(minimum(channels, WARP))
    # Give each sum enough threads that a warp loads neighbouring samples, and more if the GPU would
    # otherwise be partly idle.
    wanted = maximum(WARP // block_channels, BUSY_THREADS // (pixels * channels))
    most = minimum(choices.threads // block_channels, resized.width // _LEAST_SHARE)
    shares, tiles = power_below(minimum(wanted, most)), ceil_div(channels, block_channels)
    blocks = tiles * ceil_div(pixels, choices.threads // (block_channels * shares))
    if shares < 4 or blocks >= 2**31:
        return None
    arguments = next(dim for dim in stage.dims() if dim.resized).arguments("axis", stage.store)
    arguments |= {"blocks": blocks, "pixels": pixels, "channels": channels}
    routine = SharedWindow(stage.types, choices.threads, block_channels, shares)
    return Call(routine, arguments | divisor("channel_tiles", tiles))
