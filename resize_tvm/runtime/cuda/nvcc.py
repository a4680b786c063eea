"""Compiling generated CUDA with nvcc, without fast math, and reading what ptxas says of it."""

from __future__ import annotations

import math
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from ...devices.multiprocessors import Multiprocessor
from ..cache import cached_bytes
from . import compilers
from .code import Launch


class Report(NamedTuple):
    """The resources of one kernel. ``local_bytes`` is a thread's stack, spills included.

    ``occupancy`` is the fraction of a multiprocessor's warps that can be resident at once. It is
    computed from the other figures and the architecture's limits, and is no measure of speed.
    """

    registers: int
    shared_bytes: int
    spill_bytes: int
    local_bytes: int
    occupancy: float


def _compile(source: str, arch: str) -> tuple[bytes, str]:
    """Returns the cubin and ptxas's log, from the kernel cache if they are there."""
    nvcc = compilers.find("nvcc")

    def make() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.cu").write_text(source)
            options = ["-cubin", f"-arch={arch}", "-std=c++17", "-w", "-Xptxas", "-v"]
            log = compilers.run([nvcc, *options, "kernel.cu", "-o", "kernel.cubin"], folder)
            return log.encode() + b"\0" + Path(folder, "kernel.cubin").read_bytes()

    key = f"{compilers.version(nvcc)} {arch} {source}"
    log, _, binary = cached_bytes(key, make).partition(b"\0")
    return binary, log.decode()


def cubin(source: str, arch: str) -> bytes:
    """Returns the device code of ``source`` for an architecture such as "sm_90"."""
    return _compile(source, arch)[0]


def release() -> int:
    """Returns the major release of CUDA that nvcc belongs to, or 0 if nvcc does not say."""
    found = re.search(r"release (\d+)", compilers.version(compilers.find("nvcc")))
    return int(found[1]) if found else 0


def report(launch: Launch, arch: str) -> Report:
    """Returns what ptxas says of the very compilation whose `cubin` a device would run."""
    _, log = _compile(launch.source, arch)
    entry = log.split(f"entry function '{launch.name}'")[1].partition("entry function")[0]
    registers, shared, spills, stack = (
        sum(map(int, re.findall(rf"(\d+) {what}", entry)))
        for what in ("registers", "bytes smem", "bytes spill", "bytes stack frame")
    )
    share = Multiprocessor.of(arch).occupancy(math.prod(launch.block), registers, shared)
    return Report(registers, shared, spills, stack, share)
