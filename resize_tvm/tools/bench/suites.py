"""The suites, and a run of them with the same threads and target for every contender."""

from __future__ import annotations

import os
import platform
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ...runtime.host import check_runnable
from ...runtime.threads import limited, prepare_tvm_pool, thread_count
from . import calls, cases, compiled, processes, reference, sweep
from .case import Case
from .peers import library_of
from .results import Report, Row, summarize
from .settings import PEERS, Job, Settings, as_host
from .sizes import built, new_sizes

Suite = Callable[[Settings], Iterable[Job]]
_SWEEP_COUNT = 32
_INTERFACES = {
    "resize": calls.beside_library,
    "interpolate": calls.beside_library,
    "gradient": calls.gradient,
    "preprocess": calls.beside_steps,
    "model": compiled.model,
}
_THREAD_VARIABLES = "TVM_NUM_THREADS OMP_NUM_THREADS RAYON_NUM_THREADS TF_NUM_INTRAOP_THREADS NPROC"
"""They reach the Rust peers, TensorFlow, JAX and the programs in other processes."""


def _listed(make: Callable[[], Iterable[Case]], measure: Any, needs: str | None = None) -> Suite:
    """Returns a suite of fixed cases. By default a case needs the library that it follows."""
    return lambda _: (
        Job(case.name, measure, case, case.variant, library_of(case) if needs is None else needs)
        for case in make()
    )


def _sweep(settings: Settings) -> Iterator[Job]:
    for kind in sweep.KINDS:
        drawn = partial(sweep.draw, kind, settings.seed, settings.count or _SWEEP_COUNT)
        yield from _listed(drawn, _INTERFACES[kind.split()[1]])(settings)


def _programs(function: str, libraries: Sequence[str], count: int, turns: int) -> Suite:
    def jobs(settings: Settings) -> Iterator[Job]:
        for library in libraries:
            program = processes.Program(function, library, settings.count or count, turns)
            name = f"{function} {library}" + f" n{program.images}" * (count > 1)
            yield Job(name, processes.measure, program, library, program.peer)

    return jobs


def _beside_peers(make: Callable[[], Iterable[Case]]) -> Suite:
    return _listed(make, calls.beside_peers, "")


SUITES: dict[str, list[Suite]] = {
    "uint8": [_beside_peers(cases.uint8)],
    "float": [_beside_peers(cases.floats)],
    "photo": [_beside_peers(cases.photo)],
    "quantized": [_beside_peers(cases.quantized), _listed(cases.observers, compiled.qparams)],
    "sweep": [_sweep],
    "reductions": [_beside_peers(cases.reductions)],
    "thumbnails": [_beside_peers(cases.thumbnails)],
    "libraries": [_listed(cases.libraries, calls.beside_library)],
    "feature-maps": [_beside_peers(cases.feature_maps)],
    "tiny": [_listed(cases.tiny, calls.beside_library)],
    "gradient": [_listed(cases.gradients, calls.gradient)],
    "threads": [_listed(cases.threads, calls.beside_one_thread, "")],
    "resize": [_listed(cases.any_photograph, partial(new_sizes, spread=4 / 7))],
    "sizes": [_listed(cases.every_mode, partial(new_sizes, spread=17 / 23))],
    "crops": [_listed(cases.crops, new_sizes)],
    "build": [_listed(cases.builds, partial(new_sizes, ours=built))],
    "dynamic": [_listed(cases.dynamic, compiled.dynamic)],
    "epilogue": [_listed(cases.epilogue, compiled.epilogue, "")],
    "stock": [_listed(cases.stock, compiled.stock, "")],
    "preprocess": [_listed(cases.pipelines, calls.beside_torchvision, "torchvision")],
    "startup": [_programs("startup", ("opencv", "pillow"), 1, turns=5)],
    "server": [_programs("server", ("opencv", "pillow"), 200, turns=3)],
    "cold": [_programs("sizes", ["torch"], 1000, turns=1)],
    "dataloader": [
        _programs("dataloader", ("tensor", "pil", "tensor-training", "pil-training"), 300, turns=1)
    ],
    "reference": [reference.jobs],
    "quantized-long": [_beside_peers(cases.quantized_long)],
}


def _machine(settings: Settings) -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line for line in lines if line.startswith("model name")).partition(": ")[2]
    versions = {}
    for package in ("resize-tvm", "numpy", *(PEERS[name][1] for name in settings.imported)):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": cpu,
        "target": str(settings.target.attrs.get("mcpu", "generic")),
        "threads": settings.threads,
        "rounds": settings.rounds,
        "seed": settings.seed,
        "python": platform.python_version(),
        "versions": versions,
    }


def run(suites: Sequence[str], settings: Settings, progress: Callable[[str, int], Any]) -> Report:
    """Runs ``suites``, without the tuning database. ``progress`` opens a bar."""
    if settings.target.kind.name != "llvm":
        raise ValueError("bench measures the CPU: give an llvm target")
    check_runnable(settings.target)
    needed = max(settings.threads, 2 if "threads" in suites else 1)
    with limited(needed):
        if thread_count() < needed:
            raise ValueError(f"{needed} threads are needed, but only {thread_count()} may be used")
    listed = ((name, job) for name in suites for part in SUITES[name] for job in part(settings))
    jobs = [(suite, job) for suite, job in listed if settings.chooses(job.name)]
    if not jobs:
        raise ValueError(f"no case of {', '.join(suites)} has all the words of --cases")
    rows, threads = [], dict.fromkeys(_THREAD_VARIABLES.split(), str(settings.threads))
    with (
        tempfile.TemporaryDirectory() as empty,
        patch.dict(os.environ, threads, RESIZE_TVM_DATABASE=empty, JAX_PLATFORMS="cpu"),
        limited(settings.threads),
        as_host(settings.target),
        progress("bench", len(jobs)) as step,
    ):
        for suite, job in jobs:
            if not job.needs or settings.peer(job.needs):
                prepare_tvm_pool()
                rows.append(Row(suite, job.name, job.group))
                job.measure(rows[-1], job.case, settings)
            step(job.name)
    if not (rows or settings.missing):
        raise ValueError(f"those cases need the peer {jobs[0][1].needs}, which --peers leaves out")
    return Report(_machine(settings), settings.missing, rows, list(summarize(rows)))
