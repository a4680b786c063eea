"""Generated CUDA, run on the CPU under the address and undefined-behaviour sanitizers.

`run` takes many jobs, and compiles all their kernels at once.
`count_jobs` counts the kernels' memory accesses instead of checking them: see `Counts`.

`run` executes each job twice, with blocks and threads in opposite orders and with different junk in
the outputs. A missing barrier or an unwritten element makes the two results differ. This checks the
source's logic, addresses and alignment. It does not check nvcc's machine code, or measure speed.
"""

from .building import EmulationError
from .counting import count_jobs
from .counts import Counts
from .jobs import Job, program_job, run, spec_job

__all__ = ["Counts", "EmulationError", "Job", "count_jobs", "program_job", "run", "spec_job"]
