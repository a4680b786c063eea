"""Building the emulator's driver and the generated kernels with g++, and starting the driver."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ....plan.program import Array
from ...cache import cached_bytes
from .. import compilers
from ..code import Launch

_HERE = Path(__file__).parent
_CUDA_HEADERS = ("cuda.h", "cuda_fp16.h", "cuda_bf16.h", "math_constants.h")
# Generated code reads a float's bits through a cast pointer, and fuses only where it says so.
_KERNEL_FLAGS = ["-fno-strict-aliasing", "-ffp-contract=off", "-shared", "-fPIC"]
# The address sanitizer calls a function before each access, and leaves the fibers' stacks alone.
_KERNEL_FLAGS += ["--param=asan-stack=0", "--param=asan-instrumentation-with-call-threshold=0"]


class EmulationError(RuntimeError):
    """The kernels did something that would be a fault or a race on a device."""


class Mode(NamedTuple):
    """How to build for checking or for counting. ``edit`` is applied to each kernel's source."""

    driver_flags: Sequence[str]
    kernel_flags: Sequence[str]
    edit: Callable[[str], str] = str


class Emulator(NamedTuple):
    """A folder with the built driver and kernels. ``entries`` are symbols, by source and name."""

    folder: Path
    entries: Mapping[tuple[str, str], str]

    def launch_command(self, launch: Launch, numbers: Mapping[Array, int]) -> str:
        """Returns the driver's command for ``launch``, given the driver's number for each array."""
        source, name, grid, block, _, arguments = launch
        words = [f"array {numbers[a]}" if isinstance(a, Array) else f"value {a}" for a in arguments]
        head = self.entries[source, name], int("__syncthreads" in source), *grid, *block, len(words)
        return " ".join(["launch", *map(str, head), *words])

    def run(self, commands: Iterable[str]) -> str:
        """Runs the commands that driver.cc describes, and returns what the driver printed."""
        done = subprocess.run(
            [self.folder / "driver", "./kernels"],
            input="\n".join(commands),
            cwd=self.folder,
            env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            # The sanitizer first warns about the fibers' stacks, and ends that with this link.
            report = done.stderr.rpartition("issues/189")[2].strip()[:1500]
            raise EmulationError(f"the emulated kernels stopped ({done.returncode}):\n{report}")
        return done.stdout


def _compile(folder: Path, name: str, source: str, flags: Sequence[str]) -> None:
    compiler = compilers.find("g++")
    headers = {path.name: path.read_text() for path in sorted(_HERE.glob("*.h"))}

    def make() -> bytes:
        files = {**dict.fromkeys(_CUDA_HEADERS, ""), **headers, f"{name}.cc": source}
        for file, text in files.items():
            (folder / file).write_text(text)
        command = [compiler, "-std=c++17", "-w", "-I.", f"{name}.cc", *flags, "-o", name]
        compilers.run(command, folder)
        return (folder / name).read_bytes()

    key = f"{compilers.version(compiler)} {flags} {headers} {source}"
    (folder / name).write_bytes(cached_bytes(key, make))
    (folder / name).chmod(0o700)


@contextmanager
def built(launches: Sequence[Launch], mode: Mode) -> Iterator[Emulator]:
    """Builds an emulator for ``launches`` in a temporary folder, with one run of g++ for all."""
    sources = list(dict.fromkeys(launch.source for launch in launches))
    lines = ['#include "cuda_on_cpu.h"', compilers.bundle(list(map(mode.edit, sources)))]
    entries = {}
    for source, name in dict.fromkeys((launch.source, launch.name) for launch in launches):
        k = sources.index(source)
        entry = entries[source, name] = f"run_{compilers.bundled(name, k)}"
        call = f"call_kernel(unit{k}::{compilers.bundled(name, k)}, words)"
        lines.append(f'extern "C" void {entry}(const uint64_t* words) {{ {call}; }}')
    with tempfile.TemporaryDirectory() as path:
        folder, driver = Path(path), (_HERE / "driver.cc").read_text()
        _compile(folder, "driver", driver, [*mode.driver_flags, "-rdynamic", "-ldl"])
        _compile(folder, "kernels", "\n".join(lines), [*mode.kernel_flags, *_KERNEL_FLAGS])
        yield Emulator(folder, entries)
