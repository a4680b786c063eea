"""`CachedCall`: connects arrays of one layout to an operator at their size.

All checks that do not need an address are made once, when it is created, so a repeated call costs
little more than allocating its result. Which arrays are used in place is up to `plan.ways`.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from topi_ref.conventions.outline import Outline
from topi_ref.spec import Spec

from .._tvm.dtypes import itemsize
from ..plan.family import Arrays, Family, Passes
from ..plan.formats import result_order
from ..plan.gradient import Gradient
from ..plan.plan import Plan
from ..plan.program import Knobs
from ..plan.ways import Way, memory_order
from .arrays import Layout, TorchTensors, check_room, kind_of
from .database import forget_tuned_shapes, may_be_tuned, tuned_knobs
from .operator import Processor
from .torch_checks import check_quantized_alike, check_storage, note_write

Resize: TypeAlias = Outline | Spec | Gradient
"""What a kernel can compute. Each has the shapes and dtypes of its input and its result."""
_MOST_CALLS = 128
_MOST_BYTES = 64 * 2**20


class RecentCalls(OrderedDict[Hashable, Any]):
    """The calls that repeated lately, up to a number of them and of bytes in their tables.

    It has no lock that a fork or a Ctrl-C could leave held. Threads that race can only make the
    byte count wrong for a while.
    """

    def __init__(self) -> None:
        self.nbytes, self._seen = 0, set[int]()

    def repeats(self, key: Hashable) -> bool:
        """Whether this was asked lately of ``key`` already.

        A call that comes only once is not worth keeping: its tables would go to memory that is not
        in the CPU's cache, and push out those of calls that do repeat.
        """
        if (number := hash(key)) in self._seen:
            return True
        if len(self._seen) >= _MOST_CALLS:
            self._seen.clear()
        self._seen.add(number)
        return False

    def keep(self, key: Hashable, call: Any) -> None:
        """Stores ``call``, whose tables take ``call.nbytes``."""
        self.nbytes += call.nbytes
        while len(self) >= _MOST_CALLS or self.nbytes > _MOST_BYTES:
            try:
                self.nbytes -= self.popitem(last=False)[1].nbytes
            except KeyError:
                self.nbytes = call.nbytes
                break
        self[key] = call


recent = RecentCalls()
"""Those of `interpolate`, `resize` and `Preprocess`. Each `Kernel` has its own."""


def forget_plans() -> None:
    """Forgets the recent calls, so that later ones use the knobs that have been tuned since."""
    recent.clear()
    forget_tuned_shapes()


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
    resize: Resize,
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


class CachedCall:
    """Calls of ``work`` on ``processor``, for arrays like ``x``, whose layout is ``source``.

    ``result`` is the layout of the ``out`` that each call is given, if any.
    """

    def __init__(
        self, work: Work, processor: Processor, x: Any, source: Layout, result: Layout | None = None
    ) -> None:
        family, sizes, out_shape, out_dtype, _ = self.work = work
        self.processor, self.source, self.result = processor, source, result
        self.kind = kind = kind_of(x)
        if result is None:
            check_room(x, out_shape, out_dtype)
        if 0 in source.shape or 0 in out_shape:
            self.bound, self.nbytes = None, 0
            order = result_order(source.shape, source.strides, *family.arrays.format)
            out_order = order or tuple(range(len(out_shape)))
        else:
            self.bound = bound = processor.reshape(family, sizes)
            assert bound, "every resize of dense copies has a kernel"
            self.way = way = Way.of(bound.note)
            self.nbytes, out_order = bound.nbytes, way.out_order
            self.copies = way.copies_input or way.copies_output
            self.extent = source.extent() if kind is TorchTensors or result else (0, 0)
            # The low bits of an address must be 0, unless its array is copied.
            self.source_bits = 0 if way.copies_input else itemsize(source.dtype) - 1
            self.result_bits = 0 if way.copies_output else itemsize(out_dtype) - 1
        if result is None:
            self.new_result = kind.allocator(x, out_shape, out_dtype, out_order)
        else:
            self.out_extent = result.extent()

    def __call__(self, x: Any, out: Any = None) -> Any:
        if self.bound is None:
            return self.new_result(x) if out is None else out
        kind = self.kind
        source, y = kind.address(x), self.new_result(x) if out is None else out
        result = kind.address(y)
        if not (source and result):
            raise ValueError("the tensor has no memory of its own")
        if kind is TorchTensors:
            check_storage(x, self.extent[1])
        if out is not None:
            self._before_writing(x, out, result - source)
        if (source & self.source_bits) | (result & self.result_bits):
            return self._on_copies_only(x)(x, out)
        if self.copies:
            self._run_on_copies(x, y)
        else:
            self.bound.run(source, result)
        return y

    def _before_writing(self, x: Any, out: Any, distance: int) -> None:
        """Checks an ``out`` that starts ``distance`` bytes after ``x``."""
        (low, high), (out_low, out_high) = self.extent, self.out_extent
        if low < distance + out_high and distance + out_low < high:
            raise ValueError("out overlaps the input")
        if self.kind is TorchTensors:
            if x.is_quantized and out.is_quantized:
                check_quantized_alike(x, out)
            check_storage(out, out_high)
            note_write(out)

    def _on_copies_only(self, x: Any) -> CachedCall:
        """Returns this call for addresses that are not multiples of the element size."""
        family = self.work.family
        arrays = family.arrays._replace(plain=False, plain_out=self.result and False)
        work = self.work._replace(family=family._replace(arrays=arrays))
        return CachedCall(work, self.processor, x, self.source, self.result)

    def _run_on_copies(self, x: Any, y: Any) -> None:
        kind, way, source, result = self.kind, self.way, x, y
        if way.copies_input:
            source = kind.allocator(x, self.source.shape, self.source.dtype, way.order)(x)
            kind.assign(source, x)
        if way.copies_output:
            result = kind.allocator(x, self.work.out_shape, self.work.out_dtype, way.order)(x)
        assert self.bound
        self.bound.run(kind.address(source), kind.address(result))
        if way.copies_output:
            kind.assign(y, result)
