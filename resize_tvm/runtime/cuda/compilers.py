"""Finding and running the compilers that CUDA needs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

_ADVICE = {
    "nvcc": "install the CUDA toolkit, and put nvcc on PATH or set CUDA_HOME",
    "nvdisasm": "install the CUDA toolkit, or pip install nvidia-cuda-nvdisasm",
    "g++": "install it with its sanitizers, as in apt install g++",
}
_IN_TOOLKIT = ("nvcc", "nvdisasm")
_CONDITION = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b")


class MissingTool(RuntimeError):
    """The program ``name`` is not installed."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"{self.name} was not found: {_ADVICE.get(self.name, 'install it')}"


def _in_wheels(pattern: str) -> list[Path]:
    """Returns the paths in NVIDIA's installed wheels that match a glob ``pattern``."""
    roots = (Path(folder, "nvidia") for folder in sys.path)
    return [path for root in roots for path in sorted(root.glob(pattern), reverse=True)]


def find(name: str) -> str:
    """Returns the path of a program, or raises `MissingTool`.

    A program of the CUDA toolkit is looked for under CUDA_HOME and CUDA_PATH, on PATH, in
    /usr/local/cuda and in NVIDIA's wheels, in that order.
    """
    folders: list[str | Path | None] = [None]  # None stands for PATH.
    if name in _IN_TOOLKIT:
        homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
        chosen = [Path(home, "bin") for home in homes]
        folders = [*chosen, None, "/usr/local/cuda/bin", *_in_wheels("*/bin")]
    for folder in folders:
        if path := shutil.which(name, path=folder and str(folder)):
            return path
    raise MissingTool(name)


def run(command: Sequence[str], folder: str | Path | None = None) -> str:
    """Runs a compiler and returns what it printed. Raises `RuntimeError` with that if it fails."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed:\n{done.stdout}{done.stderr}"[:4000])
    return done.stdout + done.stderr


@cache
def version(path: str) -> str:
    """Returns a compiler's version text, which cache keys include."""
    return run([path, "--version"])


def _includes(source: str) -> str:
    """Returns the #include lines of ``source``, under the conditions that they have there."""
    lines = source.replace("\\\n", "").splitlines()
    return "\n".join(line for line in lines if _CONDITION.match(line) or "#include" in line)


def bundle(sources: Sequence[str]) -> str:
    """Joins generated sources into one, as starting a compiler takes longer than a kernel does.

    Source k goes into the namespace ``unit<k>``, and `bundled` gives its kernels' new names. A
    header cannot be included in a namespace, so the sources' own #include lines come first too.
    """
    lines = list(dict.fromkeys(map(_includes, sources)))
    for k, source in enumerate(sources):
        names = sorted(set(re.findall(r"__global__ void (?:\S+\(.*?\) )?(\w+)\(", source)))
        lines += [f"#define {name} {bundled(name, k)}" for name in names]
        lines += [f"namespace unit{k} {{ using ::min; using ::max;", source, "}"]
        lines += [f"#undef {name}" for name in names]
    return "\n".join(lines) + "\n"


def bundled(name: str, k: int) -> str:
    """Returns the name that the kernel ``name`` of source ``k`` has in a `bundle`."""
    return f"unit{k}_{name}"
