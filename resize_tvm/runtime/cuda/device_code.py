"""Choosing between nvcc and NVRTC, so that this machine's driver can load the compiled code."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from ...devices import driver, nvrtc
from . import compilers, nvcc


def _objection(compiler: str, release: int) -> RuntimeError | None:
    """Returns the error to raise if the driver cannot load what a compiler of ``release`` makes."""
    supported = driver.release()
    if release <= supported:
        return None
    return RuntimeError(
        f"{compiler} is from CUDA {release}, but the driver loads no code later than CUDA "
        f"{supported}. Upgrade the driver, set CUDA_HOME to a CUDA {supported} toolkit, or install "
        f"torch's build for CUDA {supported}"
    )


def _compilers() -> list[Callable[[str, str], bytes]]:
    """Returns the compilers that suit the driver, the first choice first. Raises if none does."""
    try:
        against_nvcc = _objection("nvcc", nvcc.release())
    except RuntimeError as error:
        against_nvcc = error
    release = nvrtc.release()
    against_nvrtc = _objection("nvcc was not found, and NVRTC", release) if release else None
    fallback = [nvrtc.cubin] if release and not against_nvrtc else []
    if against_nvcc is None:
        return [nvcc.cubin, *fallback]
    if fallback:
        return [*fallback]
    if against_nvrtc and isinstance(against_nvcc, compilers.MissingTool):
        raise against_nvrtc
    raise against_nvcc


def check() -> None:
    """Raises what `cubin` would if no installed compiler suits the driver. Compiles nothing."""
    _compilers()


@lru_cache(maxsize=256)
def cubin(source: str, arch: str) -> bytes:
    """Compiles ``source`` for an architecture such as "sm_90", with nvcc or else with NVRTC.

    NVRTC also takes over if nvcc fails, as it does for a GPU or a g++ that it does not know.
    """
    *preferred, last = _compilers()
    for compile_ in preferred:
        with suppress(RuntimeError):
            return compile_(source, arch)
    return last(source, arch)
