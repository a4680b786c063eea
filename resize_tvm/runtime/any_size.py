"""`interpolate` on a stream of images that each have their own size and strides."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any

from topi_ref.sizes import Size, variable
from topi_ref.spec import Spec

from .._tvm.expressions import itemsize
from ..backends.lower import try_lower
from ..devices.targets import host_target
from ..plan.plan import Plan, dense_strides
from ..plan.torch_passes import Variant
from .arrays import Kind, Order
from .cuda.launching import Place
from .cuda.symbolic import SymbolicLaunches
from .symbolic import KEPT_WORKSPACE, SymbolicProgram

_REMEMBERED = 8
"""A size that repeats within this many calls is planned in full, and keeps its tables."""


class AnySize:
    """Runs any call that differs from that of ``spec`` only in its batch, lengths and strides.

    The input's axes lie in memory in ``order``, and the result's in ``out_order``. ``scaled`` says
    that scale factors set the steps. ``place`` is the arrays' GPU, or None for this CPU.
    """

    nbytes = KEPT_WORKSPACE

    def __init__(
        self,
        spec: Spec,
        variant: Variant,
        order: Order,
        out_order: Order,
        scaled: bool,
        place: Place | None,
    ) -> None:
        self.spec, self.variant, self.order, self.out_order = spec, variant, order, out_order
        self.scaled, self.place = scaled, place
        self.recent: deque[int] = deque(maxlen=_REMEMBERED)
        self.alignment_mask = itemsize(spec.dtype) - 1
        self.allocator: tuple[Any, Any] = None, None
        self.program: SymbolicProgram | None = None

    def _symbolic_program(self) -> SymbolicProgram:
        """Plan with the shape, the strides, the output lengths and the scales as variables."""
        spec, rank, place = self.spec, len(self.spec.shape), self.place
        shape, strides, sizes = ([variable(f"{v}{k}") for k in range(rank)] for v in "nsm")
        given = [*shape, *strides, *sizes[2:]]
        plan = self._plan([shape[0], spec.shape[1], *shape[2:]], [*strides], sizes[2:])
        if place is None:
            return SymbolicProgram(lambda: try_lower(plan, host_target()), given)
        return SymbolicLaunches(lambda: try_lower(plan, place.target), given, place)

    def _plan(self, shape: list[Size], strides: list[Size], sizes: Sequence[Size]) -> Plan:
        spec, order = self.spec, self.order
        # `interpolate` has checked that each row is contiguous, which fixes the inner strides.
        strides[1], strides[-1] = (1, shape[1]) if order[-1] == 1 else (strides[1], 1)
        passes = self.variant.passes(shape, order, sizes)
        out_strides = dense_strides([*shape[:2], *sizes], self.out_order)
        stored, source, result = (tuple(v[k] for k in order) for v in (shape, strides, out_strides))
        return Plan(stored, spec.dtype, passes, spec.arithmetic, 0, spec.dtype, source, result)

    def is_new(self, call: Hashable) -> bool:
        """Whether ``call`` is not among the last few. If it is new, it is added to them."""
        if (number := hash(call)) in self.recent:
            return False
        self.recent.append(number)
        return True

    def __call__(
        self,
        kind: Kind,
        x: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        sizes: Sequence[int],
        scale_factor: Any,
    ) -> Any:
        """Return ``x`` resized to ``sizes``, or None if the symbolic plan has no kernel for it."""
        given, source = [*shape, *strides, *sizes], kind.address(x)
        # The GPU kernels take no negative stride, and cannot tell the sign of a symbol.
        if not source or source & self.alignment_mask or (self.place and min(strides) < 0):
            return None
        if self.scaled:
            return None
        if (allocator := self.allocator)[0] != (out_shape := (shape[0], shape[1], *sizes)):
            made = kind.allocator(x, out_shape, self.spec.dtype, self.out_order)
            allocator = self.allocator = out_shape, made
        y = allocator[1](x)
        self.program = self.program or self._symbolic_program()
        return y if self.program.run(source, kind.address(y), given) else None
