"""The CUDA source of any scheduled function, and the launches that its host code would make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import tvm
from host_code import HostCode, Pointer
from tvm import tirx
from tvm.target import Target

from resize_tvm._tvm.cuda_source import generate
from resize_tvm._tvm.expressions import element
from resize_tvm.plan.program import Arguments, Array
from resize_tvm.runtime.cuda import compilers, nvcc
from resize_tvm.runtime.cuda.code import Launch, shared_bytes_of


class _Signature(NamedTuple):
    """What a launch of one kernel needs: its parameters' dtypes, and the names of its extents."""

    dtypes: list[str | None]
    extents: list[str]
    shared_bytes: int

    @classmethod
    def of(cls, kernel: tirx.PrimFunc) -> _Signature:
        dtypes = [element(p) if tvm.ir.is_prim_expr(p) else None for p in kernel.params]
        extents = list(map(str, kernel.attrs["tirx.kernel_launch_params"]))
        return cls(dtypes, extents, shared_bytes_of(kernel))


class Code:
    """A scheduled function, lowered by TVM's own pipeline. ``kernels`` are its device functions."""

    def __init__(self, func: tirx.PrimFunc, target: Target) -> None:
        self.source, functions = generate(func, target)
        self._names = [str(param.name) for param in func.params]
        self.kernels = {n: f for n, f in functions.items() if f.attrs.get("tirx.is_global_func")}
        self._signatures = {name: _Signature.of(kernel) for name, kernel in self.kernels.items()}
        (self._host,) = (HostCode(f) for name, f in functions.items() if name not in self.kernels)

    def launches(self, arguments: Arguments | Sequence[Array | int]) -> list[Launch]:
        """The launches that a call with these ``arguments`` makes. They go by name or in order.

        Memory that the function allocates appears as new arrays. Where it divides an allocation
        into parts, each part is an array of its own.
        """
        if isinstance(arguments, dict):
            arguments = [arguments[name] for name in self._names]
        calls = self._host(arguments)
        arrays = _parts({v for _, values in calls for v in values if type(v) is Pointer})
        return [self._launch(name, values, arrays) for name, values in calls]

    def _launch(self, name: str, values: list[Any], arrays: Mapping[Pointer, Array]) -> Launch:
        dtypes, tags, shared_bytes = self._signatures[name]
        extents = dict(zip(tags, values[len(dtypes) :], strict=True))
        grid, block = (
            (extents.get(f"{kind}.x", 1), extents.get(f"{kind}.y", 1), extents.get(f"{kind}.z", 1))
            for kind in ("blockIdx", "threadIdx")
        )
        pairs = zip(values, dtypes, strict=False)
        arguments = [value if dtype else arrays[value] for value, dtype in pairs]
        return Launch(self.source, name, grid, block, shared_bytes, tuple(arguments))


def _parts(pointers: set[Pointer]) -> dict[Pointer, Array]:
    """The array at each pointer. Several pointers into one array cut it into parts."""
    arrays = {pointer: pointer.array for pointer in pointers}
    for whole in {pointer.array for pointer in pointers if pointer.offset}:
        cuts = sorted(pointer.offset for pointer in pointers if pointer.array is whole)
        for start, end in pairwise([*cuts, whole.nbytes]):
            arrays[Pointer(whole, start)] = Array((end - start,), "uint8")
    return arrays


def resources(launches, arch):
    """`nvcc.report` for each of many ``launches``, from one run of nvcc."""
    sources = list(dict.fromkeys(launch.source for launch in launches))
    whole = compilers.bundle(sources)
    names = [compilers.bundled(launch.name, sources.index(launch.source)) for launch in launches]
    renamed = (a._replace(source=whole, name=name) for a, name in zip(launches, names, strict=True))
    return [nvcc.report(launch, arch) for launch in renamed]
