"""The usual horizontal pass: it loads a stretch of the row and permutes it in registers.

Note [Segments]
---------------
Gathering each tap from memory is slow. But neighbouring outputs read neighbouring inputs, so one
contiguous load holds the taps of several outputs, and a permute moves each to its lane.

An output row, with its channels interleaved, is cut into *segments* of ``used`` elements: as many
outputs as one or two registers of input can feed, and at most one for each lane. Tables give each
segment the ``base`` offset of its load, and each lane the ``index`` of its first tap and its
weights. Here one channel is doubled, with two taps and four lanes::

    loaded at base       a     b     c     d
    output positions    0.75  1.25  1.75  2.25
    index                0     1     1     2

    step 0: permute by index       a  b  b  c    times   0.25  0.75  0.25  0.75
    step 1: permute by index + 1   b  c  c  d    times   0.75  0.25  0.75  0.25

This load serves two steps, so ``steps_per_load`` is 2. A longer window is summed in several
*chunks*, each with its own load further to the right. Where a load would pass the end of the row,
its base is moved left and its indices are raised to match.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._tvm.builder import let, loop
from ..._tvm.expressions import Expr, bits, itemsize, lanes_of, like, splat
from .blend import FusedRows
from .fixed import in_quads
from .isa import ZERO
from .sums import Sums
from .vectors import Memory, Rows, accumulate, concat, size, split, when


class Permute(NamedTuple):
    """The variant of such a pass. See Note [Segments].

    A load fills ``registers`` registers and serves ``steps_per_load`` steps. The ``chunks`` are
    unrolled, and 0 stands for a loop over any number. With ``quads``, a step of fixed point takes
    four taps instead of two: see `QuadSums`.
    """

    registers: int
    steps_per_load: int
    chunks: int
    quads: bool = False

    def arithmetic(self, sums: Sums) -> Sums:
        """Returns the form of ``sums`` that this variant computes with."""
        return (self.quads and in_quads(sums)) or sums


def write_block(values: Sequence[Expr], result: Rows, at: Expr, may_overrun: bool = True) -> None:
    """Stores one of ``values`` in each row of ``result``, masked where it would pass the end."""

    def write(count: Expr = None) -> None:
        for start, value in zip(result.starts, values, strict=True):
            result.memory.store(start + at, value, count)

    if result.memory.padded or not may_overrun:
        write()
    else:
        left = let(size("out_row") - at)
        when(left >= lanes_of(values[0]), write, lambda: write(left))


class PermuteCode:
    """Emits a `Permute`."""

    def __init__(self, variant: Permute, name: str, sums: Sums) -> None:
        self.variant, self.sums, self.picker = variant, sums, sums.picker
        self.lanes = self.picker.unit // sums.lane
        self.granules = self.picker.unit // self.picker.granule
        self.bases = Memory.argument(f"{name}_base", "int64")
        self.indices = Memory.argument(f"{name}_index", self.picker.index_dtype)
        self.table = Memory.argument(f"{name}_weights", sums.digit) if sums.weights else None
        self.shift = sums.shift(name)
        self.used, self.blocks = size(f"{name}_used"), size(f"{name}_blocks")
        self.chunks = variant.chunks or size(f"{name}_chunks")
        # A step advances by this many input elements, and step s adds moves[s - 1] to the index.
        self.stride = let(size("channels") * sums.taps)
        moved = self.stride * itemsize(sums.sample) // self.picker.granule
        dtype, lanes = self.picker.index_dtype, self.granules * self.picker.rows_per_register
        self.moves = [
            let(splat((moved * s).astype(dtype), lanes)) for s in range(1, variant.steps_per_load)
        ]
        first = let(self._table_entry(self.indices, 0, self.granules))
        self.wanted = first != like(first, ZERO)
        if sums.accumulators > 1:
            self.in_order = let(
                self._table_entry(self.indices, self.blocks * sums.accumulators, self.granules)
            )

    def _table_entry(self, table: Memory, entry: Expr, lanes: int) -> Expr:
        """Loads entry ``entry`` of ``lanes`` elements, repeated for each row in a register."""
        return concat([table.load(entry * lanes, lanes)] * self.picker.rows_per_register)

    def horizontal(self, source: Rows | FusedRows, result: Rows) -> None:
        """Emits the pass for a group of rows, which share each load of indices and weights.

        A *block* is the segments whose sums are packed into one stored vector.
        """
        sums, rows_per_register = self.sums, self.picker.rows_per_register
        row_sets = [
            range(r, r + rows_per_register) for r in range(0, len(result.starts), rows_per_register)
        ]
        if isinstance(source, FusedRows):
            self.vertical_weights = [source.weights(rows, self.lanes) for rows in row_sets]
            taps = source.taps
        else:
            self.vertical_weights, taps = [], [[start] for start in source.starts]
        # starts[register][vertical tap] has the offsets of the rows that share that register.
        starts = [list(zip(*(taps[r] for r in rows), strict=True)) for rows in row_sets]
        with loop(0, self.blocks) as block:
            parts = [
                self._segment(source.memory, starts, block * sums.accumulators + part)
                for part in range(sums.accumulators)
            ]
            values = []
            for totals in zip(*parts, strict=True):
                value = sums.finish(totals, self.shift)
                if sums.accumulators > 1:
                    value = bits(sums.ops.pick([value], self.in_order), sums.work)
                values += split(result.memory.rounded(value, sums.finite), rows_per_register)
            # The unused lanes are stored too. The next block overwrites them.
            write_block(values, result, let(block * sums.accumulators * self.used))

    def _segment(self, source: Memory, starts: list[list[Expr]], segment: Expr) -> list[Expr]:
        """Emits one segment, and returns a vector of sums for each register of rows."""
        sums, steps_per_load = self.sums, self.variant.steps_per_load
        base = self.bases.position(segment)
        index = let(self._table_entry(self.indices, segment, self.granules))

        def chunk(totals: list[Expr], c: Expr) -> list[Expr]:
            at, entry = (
                base + c * self.stride * steps_per_load,
                (segment * self.chunks + c) * steps_per_load,
            )
            loaded = [[self._load_registers(source, rows, at) for rows in taps] for taps in starts]
            for s in range(steps_per_load):
                moved = let(index + self.moves[s - 1]) if s else index
                samples = [
                    [let(sums.select_samples(each, moved, self.wanted)) for each in taps]
                    for taps in loaded
                ]
                if self.vertical_weights:
                    blended = list(map(sums.weighted, samples, self.vertical_weights))
                else:
                    blended = [picked for (picked,) in samples]
                totals = sums.step(iter(totals), blended, self._weights(entry + s))
            return totals

        zeros = sums.zeros(self.lanes * self.picker.rows_per_register, self.shift)
        return sums.complete(accumulate(zeros * len(starts), self.chunks, chunk))

    def _weights(self, step: Expr) -> list[Expr]:
        """Loads each digit of the weights of one ``step``, counted from the start of the table."""
        if not self.table:
            return []
        parts, lanes = self.sums.parts, self.lanes * self.sums.taps
        return [let(self._table_entry(self.table, step * parts + k, lanes)) for k in range(parts)]

    def _load_registers(self, source: Memory, rows: Sequence[Expr], at: Expr) -> list[Expr]:
        """Loads the registers of input that start ``at`` elements into each of ``rows``."""
        lanes = self.picker.unit // itemsize(self.sums.sample)
        return [
            let(concat([source.load(row + at + w * lanes, lanes) for row in rows]))
            for w in range(self.variant.registers)
        ]
