"""Long horizontal windows, in steps of four taps whose weights are one load.

Bytes with 16-bit weights take two taps to an instruction. ``dp2a`` multiplies two weights by the
low or the high two bytes of a word, and adds both products to a sum. So the bytes of a step are
first sorted by channel, in pairs of taps::

    as loaded    R0 G0 B0 R1 | G1 B1 R2 G2 | B2 R3 G3 B3
    sorted       G0 G1 B0 B1 | R2 R3 G2 G3 | R0 R1 B2 B3

Each sorted word takes one permute, as its bytes come from only two of the loaded words.
"""

from __future__ import annotations

from collections.abc import Iterator

from tvm import tirx

from ...._tvm.builder import Registers
from ...._tvm.expressions import Expr
from ..memory import Vectors
from ..sums import Batches, Sums, Window, dp2a, end_pass

TAPS = 4
"""The taps in one step. The table of weights must be a multiple of this wide."""
STEPS = 6
"""Windows of up to this many steps are unrolled."""


def by_steps(
    sums: Sums, window: Window, output: Expr, steps: Expr, channels: int, batches: Batches
) -> list[Expr]:
    """Emits the result of each channel of ``output``."""
    w = sums.w
    table = Vectors(w, window.weights, TAPS)
    running = Registers(w, "sums", [sums.types.zero] * channels)
    with w.loop("step", steps, STEPS) as step:
        weights = table.unpacked(_step_weights(table, output, steps, step))
        totals = running.get()
        for weight, samples in zip(weights, batches(step * TAPS, TAPS), strict=True):
            pairs = zip(samples, totals, strict=True)
            totals = [w.let("sum", sums.multiply_add(window, weight, *pair)) for pair in pairs]
        running.set(totals)
    return end_pass(w, window, running.get())


def _step_weights(table: Vectors, output: Expr, steps: Expr, step: Expr) -> list[Expr]:
    """Loads the weights of one ``step`` of the ``steps`` of ``output``, as words."""
    # Where ``steps`` is a constant, the row's address is one widening multiply-add.
    row_bytes = (steps * (TAPS * table.size)).astype("int64")
    row = table.w.view(table.array, table.word, output.astype("int64") * row_bytes)
    count = TAPS // table.lanes
    return [word for k in range(count) for word in table.load(row, step * count + k)]


def dot_products(
    chunk: Vectors, at: Expr, window: Window, output: Expr, steps: Expr, channels: int
) -> list[Expr]:
    """Like `by_steps`, for bytes whose window starts at the offset ``at`` in ``chunk``."""
    w = chunk.w
    table = Vectors(w, window.weights, TAPS)
    at = w.let("at", at)
    words = chunk.words(at & -4)
    # Rounding adds a half to each sum, so the sums start from it.
    half = w.let("half", (tirx.const(1, "int32") << window.shift) >> 1)
    running = Registers(w, "sums", [half] * channels)
    last_word = Registers(w, "last_word", chunk.load(words, 0))
    with w.loop("step", steps, STEPS) as step:
        loaded = last_word.get()
        loaded += [chunk.load(words, step * channels + k + 1)[0] for k in range(channels)]
        last_word.set(loaded[-1:])
        pixels = chunk.shifted(loaded, at, TAPS * channels)
        totals = running.get()
        weights = _step_weights(table, output, steps, step)
        for samples, pairs in _sorted(pixels):
            for part, (pair, channel) in enumerate(pairs):
                totals[channel] = w.let("sum", dp2a(weights[pair], samples, part, totals[channel]))
        running.set(totals)
    wholes = [total >> window.shift for total in running.get()]
    return [w.let("byte", tirx.max(tirx.min(whole, 255), 0)) for whole in wholes]


def _sorted(words: list[Expr]) -> Iterator[tuple[Expr, list[tuple[int, int]]]]:
    """Yields each sorted word of a step, with the pair of taps and the channel of each half."""
    channels = len(words)

    def places(pair: int, channel: int) -> list[int]:
        return [(2 * pair + tap) * channels + channel for tap in (0, 1)]

    # The pairs that straddle two words go together, and those within one word come last.
    halves = [(pair, channel) for pair in (0, 1) for channel in range(channels)]
    halves.sort(key=lambda half: len({place // 4 for place in places(*half)}) == 1)
    for k in range(0, len(halves), 2):
        wanted = [*places(*halves[k]), *places(*halves[k + 1])]
        low, high = min(wanted) // 4, max(wanted) // 4
        digits = [place % 4 + 4 * (place // 4 != low) for place in wanted]
        selector = sum(digit << 4 * byte for byte, digit in enumerate(digits))
        samples = tirx.call_pure_extern("uint32", "__byte_perm", words[low], words[high], selector)
        yield words[0] if channels == 1 else samples, halves[k : k + 2]
