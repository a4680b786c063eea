"""`choose_qparams` on a GPU: a reduction in one launch, or in two for long channels.

Each thread finds the *peaks* of its share of a channel's samples: the minimum and the maximum, both
encoded as maxima of integers (Note [Peaks]). The block then takes their maximum in shared memory,
halving the number of values at each step::

    3 9 4 1 | 5 2 8 6   ->   5 9 | 8 6   ->   8 | 9   ->   9

Where several blocks share a channel, a second launch reduces their peaks in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import tirx

from ..._tvm.builder import Registers
from ..._tvm.expressions import Expr, bits, clamp, int64
from ..observers import Observation
from .cuda_builder import MOST_NARROW, WARP, CudaBuilder
from .stage import power_above

_THREADS = 512
_MOST_BLOCKS = 512  # about as many blocks as a large GPU runs at once
_SAMPLES = 32  # the samples that a thread must have before a channel is split among blocks


class _Reduction(NamedTuple):
    """One launch of the reduction, over ``count`` items in each channel.

    A block takes ``block_channels`` channels, and each such group is split among ``pieces`` blocks.
    ``read(channel, item)`` returns an item as the two integers whose maxima are taken, and
    ``write(channel, piece, peaks)`` stores a block's result.
    """

    block_channels: int
    pieces: Expr
    count: Expr
    read: Callable[[Expr, Expr], Sequence[Expr]]
    write: Callable[[Expr, Expr, Sequence[Expr]], None]


def _launch(w: CudaBuilder, job: Observation, reduction: _Reduction) -> None:
    threads, observer = _THREADS, job.observer
    # Use a smaller block for short channels, which would leave most threads idle.
    if isinstance(reduction.count, tirx.IntImm | int):
        busy = power_above(int(reduction.count)) * reduction.block_channels
        threads = min(threads, max(busy, 2 * WARP))
    shares = threads // reduction.block_channels
    channels, pieces, count = (int64(n).astype(w.index) for n in (job.channels, *reduction[1:3]))
    blocks = tirx.ceildiv(channels, reduction.block_channels) * pieces
    with w.launch(blocks, threads, 64) as (block, thread):
        parts = [w.allocate("parts", threads, key, "shared") for key in observer.keys]
        tile, piece = w.divide(block, pieces)
        share, lane = w.divide(thread, reduction.block_channels)
        channel = w.let("channel", tile * reduction.block_channels + lane)
        held = [Registers(w, "peak", [zero]) for zero in observer.zeros]
        with (
            w.when(channel < channels),
            w.strided("item", piece * shares + share, count, pieces * shares, 8) as item,
        ):
            for peak, key in zip(held, reduction.read(channel, item), strict=True):
                peak.set([tirx.max(*peak.get(), key)])
        for part, peak in zip(parts, held, strict=True):
            w.store(part, thread, *peak.get())
        for half in (threads >> k for k in range(1, shares.bit_length())):
            w.barrier()
            with w.when(thread < half):
                for part in parts:
                    w.store(part, thread, tirx.max(part[thread], part[thread + half]))
        w.barrier()
        with w.when(tirx.all(share == 0, channel < channels)):
            reduction.write(channel, piece, [w.let("peak", part[thread]) for part in parts])


def observe(job: Observation) -> tirx.Stmt:
    """Returns the statement with the one or two launches that compute ``job``."""
    observer, total = job.observer, job.outer * job.channels * job.inner
    w = CudaBuilder("int32" if isinstance(total, int) and total <= MOST_NARROW else "int64")
    channels, inner = (int64(n).astype(w.index) for n in (job.channels, job.inner))
    x = w.view(job.data, observer.keys[0])
    results = [w.view(result, str(result.dtype)) for result in (job.scale, job.zero_point)]

    def sample(channel: Expr, item: Expr) -> list[Expr]:
        row, k = (
            (0, item) if isinstance(job.outer, int) and job.outer == 1 else w.divide(item, inner)
        )
        loaded = w.let("loaded", x[(row * channels + channel) * inner + k])
        return [bits(loaded, key) for key in observer.keys]

    def choose(channel: Expr, _: Expr, peaks: Sequence[Expr]) -> None:
        for result, value in zip(results, observer.choose(*peaks), strict=True):
            w.store(result, channel, value)

    block_channels, count = _block_channels(job), int64(job.outer * job.inner)
    room = _MOST_BLOCKS // tirx.ceildiv(int64(job.channels), block_channels)
    pieces = clamp(count // (_THREADS // block_channels * _SAMPLES), int64(1), room)
    if isinstance(pieces, tirx.IntImm) and int(pieces) == 1:
        _launch(w, job, _Reduction(block_channels, pieces, count, sample, choose))
        return w.body()
    partial = [w.allocate("peaks", pieces * job.channels, key, "global") for key in observer.keys]

    def keep(channel: Expr, piece: Expr, peaks: Sequence[Expr]) -> None:
        for memory, peak in zip(partial, peaks, strict=True):
            w.store(memory, piece * channels + channel, peak)

    def kept(channel: Expr, piece: Expr) -> list[Expr]:
        return [memory[piece * channels + channel] for memory in partial]

    _launch(w, job, _Reduction(block_channels, pieces, count, sample, keep))
    _launch(w, job, _Reduction(block_channels, 1, pieces, kept, choose))
    return w.body()


def _block_channels(job: Observation) -> int:
    """Returns how many channels a block must take so that a warp reads neighbouring samples."""
    if not isinstance(job.inner, int) or job.inner >= WARP:
        return 1
    most = WARP // power_above(job.inner)
    return min(most, power_above(job.channels)) if isinstance(job.channels, int) else most
