"""Plans one row kernel: the variant of each pass, their order, and the call's arguments."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from topi_ref.sizes import Size, is_known, maximum, minimum, select
from topi_ref.spec import FLOATS

from ..._tvm.expressions import itemsize
from ...plan.plan import Epilogue, Operand, Pass, dense_strides
from ...plan.program import Arguments, Array, Call, Knobs
from ..tables import prefixed
from .blend import Blend, plan_blend, vector_loop_for
from .horizontal import Candidate, candidates_for, choose, distance_of, suits_dot
from .layouts import Layout, layout_of
from .needed_rows import plan_needed_rows
from .output import FEW, Store, array_names
from .permute import Permute
from .rows import FUSED, HORIZONTAL_FIRST, VERTICAL_FIRST, RowKernel
from .segments import SUBPIXELS, plan_permute
from .sums import NarrowSums, RealSums, Sums
from .transposed import Transposed, plan_transposed
from .two_pass import HalvingSums
from .windows import Dot, Pixelwise, plan_windows

_LARGE_PIXEL = 128
"""If a pixel has this many bytes or more, staged rows overflow the cache, so passes are fused."""
_SHORT_ROW = 2048
"""The hardware's prefetcher loses track of rows of up to this many bytes, read side by side."""
_CACHED = 2**20
"""An input of up to this many bytes may well be in the second-level cache."""
_NARROW = "uint8", "uint16"
"""The dtypes that a horizontal pass in float32 reads in place: see `NarrowSums`."""
_FUSED_FROM = {2: 3, 4: 8}
"""For each tap count, the reduction from which fusing was faster for small pixels on a Zen 5.

It was one less for four channels. With two taps and AVX-512, fusing was faster at any reduction.
"""


class Stage(NamedTuple):
    """The passes that one row kernel makes, on an input of ``shape``.

    ``any_order`` is `Plan.order_is_free`. The ``depth`` pass, on the axis just outside the vertical
    one, is computed along with it: see `DeepCode`.
    """

    shape: tuple[Size, ...]
    vertical: Pass | None
    horizontal: Pass | None
    horizontal_first: bool
    any_order: bool
    depth: Pass | None = None


def _if_few(number: Size) -> int | None:
    """Returns ``number`` if it is small enough to compile into the kernel, else None."""
    return number if is_known(number) and 0 <= number <= FEW else None


class KernelArrays(NamedTuple):
    """The arrays that one kernel reads and writes.

    ``dtype`` is that of the passes' result, before any epilogue. The later fields are as in `Plan`.
    """

    x: Array
    y: Array
    dtype: str
    strides: tuple[Size, ...] | None
    out_strides: tuple[Size, ...] | None = None
    epilogue: Epilogue | None = None

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.epilogue.operands if self.epilogue else ()

    @property
    def input_strides(self) -> tuple[Size, ...]:
        return self.strides or dense_strides(self.x.shape)

    def layout(self, stage: Stage) -> Layout | None:
        """Returns the arrays' `Layout`, or None if the kernel cannot use them without a copy."""
        strides = [self.input_strides]
        if stage.depth:  # Its own table says where a plane's input lies.
            strides = [tuple(s * (k != stage.depth.axis) for k, s in enumerate(strides[0]))]
        strides += [self.out_strides or dense_strides(self.y.shape)]
        strides += [operand.strides for operand in self.operands]
        axes = (each.axis if each else None for each in (stage.vertical, stage.horizontal))
        layout = layout_of(self.y.shape, strides, *axes)
        return layout if layout and layout.has_dense_rows(0) else None


class KernelPlanner:
    """Plans one `Stage`. `call` returns its run call, and fills ``setup`` with its setup calls."""

    def __init__(
        self, stage: Stage, io: KernelArrays, layout: Layout, sums: Sums, knobs: Knobs
    ) -> None:
        self.stage, self.layout, self.sums, self.knobs = stage, layout, sums, knobs
        self.setup: list[Call] = []
        self.source, self.result = (io.x.dtype, io.dtype) if sums.weights else (sums.work,) * 2
        names = ["x", *array_names(len(io.operands))]
        arrays = io.x, io.y, *(operand.array for operand in io.operands)
        self.arguments: Arguments = dict(zip(names, arrays, strict=True)) | layout.arguments(names)
        if stage.depth:
            self._add("depth", *plan_blend(sums, stage.depth, 0)[1:])
            self.arguments["x_depth"] = io.input_strides[stage.depth.axis]
        self.store = None
        if io.epilogue or not layout.has_dense_rows(1):
            self.store = self._store(io, names[1:], layout)

    def _store(self, io: KernelArrays, names: list[str], layout: Layout) -> Store:
        """Plans the loop for the epilogue or the change of layout, and adds its arguments."""
        self.arguments["pixels"], kinds = layout.pixel.length, []
        for k, name in enumerate(names, 1):
            steps = layout.pixel.strides[k], layout.channel.strides[k]
            self.arguments[f"{name}_pixel"], self.arguments[f"{name}_channel"] = steps
            dtype = self.arguments[name].dtype if io.epilogue else self.result
            kinds.append((dtype, _if_few(steps[0]), _if_few(steps[1])))
        function, _, _, kept, self.arguments["y_origin"] = io.epilogue or (None, "", (), None, 0)
        return Store(function, io.dtype, _if_few(layout.channel.length), tuple(kinds), kept)

    def call(self, tasks: Size, threaded: bool) -> Call:
        _, vertical, horizontal, horizontal_first, _, depth = self.stage
        arguments, order = self.arguments, HORIZONTAL_FIRST if horizontal_first else VERTICAL_FIRST
        variant, rows, copy, length = None, 1, None, arguments["out_row"]
        if horizontal:
            variant, order, rows, copy = self._horizontal(horizontal, order)
            length = length if order == HORIZONTAL_FIRST else arguments["length"]
        blend = None
        if vertical:
            # Pass the row length only if the vertical pass loops over whole rows. Elsewhere the
            # length would only pick between variants with identical code, and each costs a compile.
            sweeps = order != FUSED and (self.sums.weights or not horizontal)
            blend, pass_arguments, setup = plan_blend(self.sums, vertical, length if sweeps else 0)
            self._add("vertical", pass_arguments, setup)
            if order == HORIZONTAL_FIRST:
                tables, numbering = plan_needed_rows(vertical, pass_arguments)
                arguments |= tables
                self.setup.append(numbering)
        arguments["advance"] = 0 if depth else self._advance(vertical)
        all_rows = arguments["planes"] * arguments["out_height"]
        arguments["tasks"] = minimum(tasks, maximum(all_rows, 1))
        passes, outer = (bool(depth), blend, variant, order, rows, copy), len(self.layout.outer)
        kernel = RowKernel(
            self.sums, self.source, self.result, *passes, outer, self.store, threaded
        )
        return Call(kernel, arguments)

    def _advance(self, vertical: Pass | None) -> Size:
        """Returns the input elements to prefetch for each output row, or 0 where that does not pay.

        It pays for short rows that are all read, if they are too many to be in the cache already.
        """
        stride, height = self.arguments["x_row"], self.layout.row.length
        rows, width = (vertical.n, vertical.width) if vertical else (height, 1)
        nbytes = stride * itemsize(self.source)
        pays = (nbytes > 0) & (nbytes <= _SHORT_ROW) & (rows <= height * width)
        pays &= self.arguments["planes"] * rows * nbytes > _CACHED
        return select(pays, rows * stride // maximum(height, 1), 0)

    def _add(self, name: str, arguments: Arguments, setup: list[Call]) -> None:
        """Adds the arguments of the pass ``name``, with that prefix, and its setup calls."""
        self.arguments |= prefixed(name, arguments)
        self.setup += setup

    def _horizontal(self, each: Pass, order: str) -> tuple[Any, str, int, Any]:
        """Plans the horizontal pass.

        Returns its variant, the order of the passes (which may have become `FUSED`), the rows in a
        group, and the loop that copies input rows to the staging buffer, or None if they are read
        in place.
        """
        vertical, channels = self.stage.vertical, self.layout.channel.length
        height = vertical.n if vertical and order == HORIZONTAL_FIRST else self.layout.row.length
        if isinstance(self.sums, HalvingSums) or self._skips_pixels(each, order):
            order = FUSED
        staged = order == VERTICAL_FIRST and vertical and self.sums.weights
        if not staged and self.source in _NARROW and self.sums.weights == "float32":
            self.sums = NarrowSums(self.sums.isa, self.sums.work, source=self.source)
        sums, row = self.sums.horizontal, each.n * channels
        candidates = candidates_for(sums, each, channels, order == FUSED)
        if sums.work == "float64" and not is_known(each.span):
            # float64 mostly serves windows of hundreds of taps, so do not compile a kernel for each
            # range of ratios.
            candidates = candidates[-1:]
        elif self.stage.any_order and channels == 1 and order != FUSED and suits_dot(sums, each):
            candidates = (Candidate(0, Dot()),)
        converts = self.source != sums.sample or self.knobs.get("staged")
        candidate = choose(candidates, int(self.knobs.get("across", 0)))
        variant, pass_arguments, setup, read_row = self._planned(candidate, each, channels)
        in_place = candidate.variant and not staged and order != FUSED
        copies = in_place and (converts or (row != read_row and row < read_row))
        if copies and not converts and not is_known(candidate.cost):
            # With symbolic sizes, let one variant serve every row that is shorter than a load.
            others = [other for other in candidates if not isinstance(other.variant, Pixelwise)]
            candidate = (others or candidates)[-1]
            variant, pass_arguments, setup, read_row = self._planned(candidate, each, channels)
            copies = candidate.variant is not None
        self._add("horizontal", pass_arguments, setup)
        left, right = _columns(each)
        length = (right - left) * channels
        self.arguments |= {"left": left * channels, "length": length, "read_row": read_row}
        if isinstance(variant, Blend):
            return variant, FUSED if self._fuses_pixels(each) else order, 1, None
        rows = int(self.knobs.get("rows", 4))
        rows = max(1 if height == 1 else rows, sums.picker.rows_per_register)
        rows = variant.rows if isinstance(variant, Transposed) else rows
        return variant, order, rows, vector_loop_for(sums, length, sums.sample) if copies else None

    def _planned(
        self, candidate: Candidate, each: Pass, channels: Size
    ) -> tuple[Any, Arguments, list[Call], Size]:
        """Returns the variant, its arguments and setup calls, and the row length it reads."""
        if isinstance(candidate.variant, Permute):
            return candidate.variant, *plan_permute(
                self.sums.horizontal, candidate.variant, candidate.used, each, channels
            )
        if isinstance(candidate.variant, Transposed):
            return candidate.variant, *plan_transposed(
                self.sums, candidate.variant, distance_of(each), each
            )
        if isinstance(candidate.variant, Pixelwise | Dot):
            return candidate.variant, *plan_windows(self.sums, candidate.variant, each)
        return *plan_blend(self.sums.horizontal, each, channels), each.n * channels

    def _has_short_windows(self, each: Pass, widths: Container[int]) -> bool:
        """Whether the sums are floats, and the tap counts of both passes are among ``widths``."""
        vertical = self.stage.vertical
        real = isinstance(self.sums, RealSums) and not self.knobs.get("staged")
        return bool(real and vertical and vertical.width in widths and each.width in widths)

    def _skips_pixels(self, each: Pass, order: str) -> bool:
        """Whether to fuse the passes of a resize in float32 whose windows are far apart.

        A separate vertical pass would sum whole rows, and the horizontal pass would then skip most
        of their pixels.
        """
        sums, channels = self.sums, self.layout.channel.length
        readable = self.source in (*_NARROW, "float32")
        simple = readable and (sums.work, order) == ("float32", VERTICAL_FIRST)
        if not (simple and self._has_short_windows(each, _FUSED_FROM) and _if_few(channels)):
            return False
        always = (each.width, sums.ops.VECTOR) == (2, 64) and not self.stage.depth
        least = 0 if always else _FUSED_FROM[each.width] - (channels == FEW)
        # Fused passes read the input in place, so its rows must be long enough for any load.
        loaded = each.width * channels + 2 * sums.ops.VECTOR // itemsize(self.source)
        return bool((distance_of(each) >= least * SUBPIXELS) & (each.n * channels >= loaded))

    def _fuses_pixels(self, each: Pass) -> bool:
        """Whether to fuse the passes of a float resize with large pixels and at most two taps."""
        channels = self.layout.channel.length
        floats = self.source == self.sums.weights and self.result in FLOATS
        short = floats and self._has_short_windows(each, (1, 2))
        return bool(short and channels * itemsize(self.source) >= _LARGE_PIXEL)


def _columns(each: Pass) -> tuple[Size, Size]:
    """Returns the range of input samples that the pass reads, if its output is cropped."""
    if each.count == each.m:
        return 0, each.n
    origin, step, _, unit = each.lattice
    first, last = ((origin + i * step) // unit for i in (each.first, each.first + each.count - 1))
    margin = each.span + each.slack + 1
    left, right = maximum(first - margin, 0), minimum(last + margin, each.n)
    return minimum(left, each.n - 1), maximum(right, 1)
