"""`choose_qparams` as a callable on tensors, on the CPU or a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cuda_code import Code
from cuda_tools import launch_all
from tvm import te, tirx

from resize_tvm.backends.scheduling import schedule
from resize_tvm.compute.qparams import choose_qparams
from resize_tvm.devices.targets import cuda_target
from resize_tvm.plan.formats import is_dense
from resize_tvm.plan.program import Array, Call
from resize_tvm.runtime import threads
from resize_tvm.runtime.arrays import kind_of
from resize_tvm.runtime.cuda.operator import Place
from resize_tvm.runtime.host import make_call
from topi_ref.spec import dtype_name


@dataclass(frozen=True)
class ChooseQparams:
    """The operator for one shape, as a routine of the data, the scale and the zero point."""

    kind: str
    shape: tuple[int, ...]
    source: str
    dtype: str
    options: tuple[tuple[str, Any], ...]

    def func(self) -> tirx.PrimFunc:
        data = te.placeholder(self.shape, self.source, "data")
        results = choose_qparams(data, self.dtype, **dict(self.options))
        return schedule(te.create_prim_func([data, *results]), self.kind)


class QparamsKernel:
    """``kernel(x)`` returns ``(scale, zero_point)`` for a contiguous tensor ``x``.

    ``x`` must match the example ``like`` in library, shape, dtype and device, and the results are
    tensors of that library on that device. The other arguments are those of `choose_qparams`.
    """

    def __init__(self, like: Any, dtype: Any = "quint8", **options: Any) -> None:
        self.kind = kind = kind_of(like)
        layout, self.signature = kind.layout(like), kind.signature(like)
        x_rank = len(layout.shape)
        device = layout.device.partition(":")[0]
        if device not in ("cpu", "cuda") or not is_dense(*layout[:2], tuple(range(x_rank))):
            raise ValueError("the tensor must be contiguous, and on the CPU or a CUDA device")
        routine = ChooseQparams(
            "llvm" if device == "cpu" else "cuda",
            layout.shape,
            dtype_name(layout.dtype),
            str(dtype),
            tuple(sorted(options.items())),
        )
        self._run = self._on_host(routine) if device == "cpu" else self._on_device(routine, like)
        shape = () if options.get("axis") is None else (layout.shape[options["axis"]],)
        order = tuple(range(len(shape)))
        self._results = [kind.allocator(like, shape, t, order) for t in ("float32", "int32")]

    @staticmethod
    def _on_host(routine: ChooseQparams) -> Any:
        names = [param.name for param in routine.func().params]

        def run(addresses: Sequence[int]) -> None:
            threads.prepare()
            make_call(Call(routine, dict(zip(names, addresses, strict=True))), {})

        return run

    @staticmethod
    def _on_device(routine: ChooseQparams, like: Any) -> Any:
        place = Place.of(like)
        data = [Array((), dtype) for dtype in (routine.source, "float32", "int32")]
        steps = Code(routine.func(), cuda_target(place.device.arch)).launches(data)
        return lambda addresses: launch_all(steps, dict(zip(data, addresses, strict=True)), place)

    def __call__(self, x: Any) -> tuple[Any, Any]:
        kind = self.kind
        if kind_of(x) is not kind or kind.signature(x) != self.signature:
            raise ValueError("the tensor is not like the one that the kernel was made for")
        scale, zero_point = self._results[0](x), self._results[1](x)
        self._run((kind.address(x), kind.address(scale), kind.address(zero_point)))
        return scale, zero_point
