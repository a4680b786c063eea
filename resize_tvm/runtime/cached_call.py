"""`CachedCall`: connects arrays of one layout to an operator at their size.

All checks that do not need an address are made once, when it is created, so a repeated call costs
little more than allocating its result. A kernel reads and writes a view in place if it can take the
view's strides, which it usually can if each row is contiguous. Other views are copied.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

from topi_ref.conventions.outline import Outline
from topi_ref.spec import Spec

from .._tvm.dtypes import itemsize
from ..plan.family import family_of
from ..plan.gradient import Gradient
from ..plan.plan import Plan, dense_strides
from ..plan.program import Knobs
from .arrays import Layout, Order, TorchTensors, check_room, kind_of
from .database import tuned_knobs
from .operator import Bound, Processor
from .torch_checks import check_quantized_alike, check_storage, note_write

Resize: TypeAlias = Outline | Spec | Gradient
"""What a kernel can compute. Each has the shapes and dtypes of its input and its result."""
_MOST_CALLS = 128
_MOST_BYTES = 64 * 2**20


class RecentCalls(OrderedDict[Hashable, Any]):
    """The calls that were made last, up to a number of them and of bytes in their tables.

    It has no lock that a fork or a Ctrl-C could leave held. Threads that race can only make the
    byte count wrong for a while.
    """

    nbytes = 0

    def keep(self, key: Hashable, call: Any) -> Any:
        """Stores ``call``, whose tables take ``call.nbytes``, and returns it."""
        self.nbytes += call.nbytes
        while len(self) >= _MOST_CALLS or self.nbytes > _MOST_BYTES:
            try:
                self.nbytes -= self.popitem(last=False)[1].nbytes
            except KeyError:
                self.nbytes = call.nbytes
                break
        self[key] = call
        return call


recent = RecentCalls()
"""Those of `interpolate`, `resize` and `Preprocess`. Each `Kernel` has its own."""


def forget_plans() -> None:
    """Forgets the recent calls, so that later ones use the knobs that have been tuned since."""
    recent.clear()


class Way(NamedTuple):
    """How a kernel reaches the two arrays: the ``order`` of its axes, and the arrays' strides.

    Strides count elements, and are None for an array that is dense or is copied to a dense one.
    """

    order: Order
    strides: tuple[int, ...] | None = None
    out_strides: tuple[int, ...] | None = None
    copies_input: bool = False
    copies_output: bool = False


def bind(
    resize: Resize, way: Way, processor: Processor, knobs: Knobs | None, fills: bool = True
) -> Bound | None:
    """Returns the operator of ``resize`` at its size, or None if no kernel takes the strides.

    Without ``knobs`` it has those that tuning saved. ``fills`` is as for `Operator.reshape`.
    """
    if isinstance(resize, Gradient):
        plan, knobs = resize.plan(way.order), knobs or {}
    else:
        plan = Plan.of(resize, way.order)
        knobs = tuned_knobs(resize, processor.tuning_key, way.order) if knobs is None else knobs
    if way.strides or way.out_strides:
        plan = plan._replace(strides=way.strides, out_strides=way.out_strides)
    family, sizes, _arrays_kept_alive = family_of(plan, knobs)
    return processor.reshape(family, sizes, fills)


def _ways(
    resize: Resize, source: Layout, result: Layout | None, wanted: Order | None
) -> Iterator[Way]:
    """Yields the ways to ``source`` and ``result``, those that copy the fewest elements first.

    Without a ``result``, a new one has its axes in the order ``wanted``, or else in any order.
    """
    row_major = tuple(range(len(source.shape)))
    if source.is_dense(order := wanted or row_major) and (not result or result.is_dense(order)):
        yield Way(order)
    if wanted and not result:
        result = Layout(resize.out_shape, dense_strides(resize.out_shape, wanted), resize.out_dtype)
    own = source.order()
    if source.plain and (not result or result.plain) and _keeps_passes(resize, own):
        yield Way(own, _strides(source, own), _strides(result, own))
    ways = []
    for order in dict.fromkeys([own, row_major, (result or source).order()]):
        if _keeps_passes(resize, order):
            ways += [
                Way(order, strides, out_strides, copies_input, copies_output)
                for strides, copies_input in _choices(source, order)
                for out_strides, copies_output in _choices(result, order)
            ]

    def cost(way: Way) -> tuple[int, int]:
        copied = way.copies_input * math.prod(resize.shape)
        copied += way.copies_output * math.prod(resize.out_shape)
        return copied, bool(way.strides) + bool(way.out_strides)

    yield from sorted(ways, key=cost)


def _keeps_passes(resize: Resize, order: Order) -> bool:
    """Whether ``order`` swaps no two filtered axes, which would change how the passes round."""
    places = [order.index(axis) for axis in sorted([each.axis for each in resize.axes])]
    return places == sorted(places) or resize.gathers


def _strides(layout: Layout | None, order: Order) -> tuple[int, ...] | None:
    if layout is None or layout.is_dense(order):
        return None
    return tuple([layout.strides[axis] for axis in order])


def _choices(layout: Layout | None, order: Order) -> list[tuple[tuple[int, ...] | None, bool]]:
    """Lists how a kernel with axes in ``order`` could use an array, as (strides, copies it)."""
    if (strides := _strides(layout, order)) is None:
        return [(None, False)]
    return [(strides, False), (None, True)] if layout and layout.plain else [(None, True)]


def _check(what: str, layout: Layout, shape: tuple[int, ...], dtype: str, device: str) -> None:
    if layout.shape != shape:
        raise ValueError(f"{what} has shape {layout.shape}, but the kernel is for {shape}")
    if layout.dtype != dtype:
        raise ValueError(f"{what} has dtype {layout.dtype}, but the kernel is for {dtype}")
    if device not in (layout.device, layout.device.partition(":")[0]):
        raise ValueError(f"{what} is on {layout.device}, but the kernel runs on {device}")


def _checked_out(resize: Resize, x: Any, source: Layout, out: Any) -> Layout:
    if (kind := kind_of(out)) is not kind_of(x):
        raise TypeError(f"out is a {type(out).__name__}, but the input is a {type(x).__name__}")
    result = kind.layout(out)
    _check("out", result, resize.out_shape, resize.out_dtype, source.device)
    if not result.writable:
        raise ValueError("out is read-only")
    if any(n > 1 and not step for n, step in zip(result.shape, result.strides, strict=True)):
        raise ValueError("out is broadcast, so its elements overlap each other")
    return result


class CachedCall:
    """Calls of one resize on ``processor``, for arrays like ``x``, whose layout is ``source``.

    Without ``out``, the result's axes lie in the order ``wanted``, or else in the order that the
    kernel works in. ``knobs`` are as for `bind`.
    """

    def __init__(
        self,
        resize: Resize,
        processor: Processor,
        x: Any,
        source: Layout,
        out: Any = None,
        wanted: Order | None = None,
        knobs: Knobs | None = None,
    ) -> None:
        _check("the input", source, resize.shape, resize.dtype, processor.reads)
        self.resize, self.processor, self.knobs = resize, processor, knobs
        self.kind = kind_of(x)
        self.spanned = source.extent()[1] if self.kind is TorchTensors else 0
        if out is None:
            result = None
            check_room(x, resize.out_shape, resize.out_dtype)
        else:
            result = _checked_out(resize, x, source, out)
            self.extents = *source.extent(), *result.extent()
            self.quantized = all(getattr(array, "is_quantized", False) for array in (x, out))
        self.alignment_masks = itemsize(resize.dtype) - 1, itemsize(resize.out_dtype) - 1
        self.bound: Bound | None = None
        for way in _ways(resize, source, result, wanted):
            if 0 in resize.shape or 0 in resize.out_shape:
                break
            if bound := bind(resize, way, processor, knobs):
                self.bound = bound
                break
        else:
            raise AssertionError("every resize of dense arrays has a kernel")
        self.way, self.copies = way, way.copies_input or way.copies_output
        self.nbytes = self.bound.nbytes if self.bound else 0
        order = wanted or way.order
        self.new_result = self.kind.allocator(x, resize.out_shape, resize.out_dtype, order)

    def __call__(self, x: Any, out: Any = None) -> Any:
        if self.bound is None:
            return self.new_result(x) if out is None else out
        address = self.kind.address
        source = address(x)
        if self.spanned and source:
            check_storage(x, self.spanned)
        if out is None:
            out = self.new_result(x)
            result = address(out)
        else:
            result = address(out)
            self._before_writing(x, out, result - source)
        if not (source and result):
            raise ValueError("the tensor has no memory of its own")
        if (source & self.alignment_masks[0]) | (result & self.alignment_masks[1]):
            # An address is not a multiple of the element size, so both arrays are copied.
            way = Way(self.way.order, copies_input=True, copies_output=True)
            self._run_on_copies(bind(self.resize, way, self.processor, self.knobs), way, x, out)
        elif self.copies:
            self._run_on_copies(self.bound, self.way, x, out)
        else:
            self.bound.run(source, result)
        return out

    def _before_writing(self, x: Any, out: Any, distance: int) -> None:
        """Checks an ``out`` that starts ``distance`` bytes after ``x``."""
        low, high, out_low, out_high = self.extents
        if low < distance + out_high and distance + out_low < high:
            raise ValueError("out overlaps the input")
        if self.quantized:
            check_quantized_alike(x, out)
        if self.kind is TorchTensors:
            check_storage(out, out_high)
            note_write(out)

    def _run_on_copies(self, bound: Any, way: Way, x: Any, out: Any) -> None:
        kind, resize, source, result = self.kind, self.resize, x, out
        if way.copies_input:
            source = kind.allocator(x, resize.shape, resize.dtype, way.order)(x)
            kind.assign(source, x)
        if way.copies_output:
            result = kind.allocator(x, resize.out_shape, resize.out_dtype, way.order)(x)
        bound.run(kind.address(source), kind.address(result))
        if way.copies_output:
            kind.assign(out, result)
