"""`build`: a spec as a callable kernel."""

from __future__ import annotations

from typing import Any

from tvm.target import Target

from topi_ref.spec import Spec

from ..devices import driver
from ..devices.targets import TargetLike, host_target, is_cuda, resolve_target
from ..plan.program import Knobs
from .arrays import NumpyArrays, TorchTensors, find_kind, kind_of
from .cache import LlvmTarget
from .cached_call import CachedCall, RecentCalls, Way, bind
from .cuda import device_code
from .cuda.operator import Gpu, HostArrays
from .dlpack import through_dlpack
from .host import check_runnable
from .operator import Cpu, Processor, processor_of
from .threads import recent_thread_count
from .torch_checks import refuse_transforms


class Kernel:
    """One resize, as a function of arrays. Many threads may call it at once, and it pickles.

    It is compiled at once for row-major arrays, and for any other memory layout at its first call.
    Without ``knobs`` it uses those that tuning saved. A cuda ``target`` stands for any GPU: arrays
    are planned for the architecture of the GPU that they run on, with the knobs tuned for it.
    """

    def __init__(self, spec: Spec, target: Target, knobs: Knobs | None = None) -> None:
        self.spec, self._target, self._knobs = spec, target, knobs
        self._on_gpu, self._calls = is_cuda(target), RecentCalls()
        if self._on_gpu:
            device_code.check()  # Raises if there is no GPU, or no compiler for it.
            self._processor: Processor = Gpu(str(target.attrs["arch"]))
        else:
            check_runnable(target)
            self._processor = Cpu(LlvmTarget.of(target))
        if 0 not in spec.shape and 0 not in spec.out_shape:
            bind(spec, Way(tuple(range(len(spec.shape)))), self._processor, knobs, fills=False)

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Resize ``x`` into ``out``, or into a new array of the same library. Returns that."""
        if (kind := find_kind(x)) is None:
            if out is not None:
                raise TypeError(f"out needs a NumPy, torch or TVM input, not {type(x).__name__}")
            return through_dlpack(self, x)
        if kind is TorchTensors:
            refuse_transforms(x, "a kernel", "call resize_tvm.interpolate")
        gpu = driver.current() if self._on_gpu and kind is NumpyArrays else None
        out_signature = None if out is None else kind_of(out).signature(out)
        key = kind.signature(x), out_signature, gpu, recent_thread_count()
        if (call := self._calls.get(key)) is None:
            layout, processor = kind.layout(x), self._processor
            if gpu:
                processor = HostArrays(gpu, self.spec)
            elif self._on_gpu and layout.device != "cpu":
                processor = processor_of(x, layout.device)
            call = CachedCall(self.spec, processor, x, layout, out, knobs=self._knobs)
            self._calls.keep(key, call)
        return call(x, out)

    def __reduce__(self) -> tuple[Any, ...]:
        # The process that loads the kernel may run on another CPU.
        target = "llvm" if self._target.same_as(host_target()) else str(self._target)
        return _unpickle, (self.spec.to_json(), target)

    def __repr__(self) -> str:
        return f"<{self._target.kind.name} kernel of {self.spec}>"


def _unpickle(spec: str, target: str) -> Kernel:
    """Stored pickles name this function, so it keeps its name, its module and its arguments."""
    return build(Spec.from_json(spec), target)


def build(spec: Spec, target: TargetLike = "llvm") -> Kernel:
    """Return a kernel for ``spec``, which is called as ``kernel(x, out=None)``.

    A bare "llvm" is this CPU with all its vector instructions, and a bare "cuda" this GPU. Raises
    if the target cannot run here. The kernel uses the knobs that `tune` saved.
    """
    if not isinstance(spec, Spec):
        kind = type(spec).__name__
        raise TypeError(f"build takes a Spec, as topi_ref.conventions makes, not {kind}")
    return Kernel(spec, resolve_target(target))
