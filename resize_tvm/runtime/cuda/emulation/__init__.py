"""Generated CUDA, run on the CPU under the address and undefined-behaviour sanitizers.

`emulate` runs one spec. `run` takes many jobs, and compiles all their kernels at once.
`count_jobs` counts the kernels' memory accesses instead of checking them: see `Counts`.

`run` executes each job twice, with blocks and threads in opposite orders and with different junk in
the outputs. A missing barrier or an unwritten element makes the two results differ. This checks the
source's logic, addresses and alignment. It does not check nvcc's machine code, or measure speed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from topi_ref.spec import Spec

from ....devices.targets import TargetLike
from ....plan.program import Knobs
from .building import EmulationError
from .counting import count_jobs, program_job
from .counts import Counts
from .jobs import Job, run, spec_job

__all__ = [
    "Counts",
    "EmulationError",
    "Job",
    "count_jobs",
    "emulate",
    "program_job",
    "run",
    "spec_job",
]


def emulate(spec: Spec, target: TargetLike, knobs: Knobs | None, x: Any) -> np.ndarray:
    """Returns the result of the CUDA kernels of ``spec`` for the NumPy array ``x``."""
    ((y,),) = run([spec_job(spec, target, knobs, x)])
    return y
