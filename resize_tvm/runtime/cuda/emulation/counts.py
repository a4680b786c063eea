"""The memory accesses that the emulator counted, and the figures that summarise them.

These are counts of the accesses in the CUDA source, never timings. nvcc may still merge
neighbouring accesses, or drop a repeated one.

A *request* is one load or store instruction executed by one warp. In global memory it touches
*sectors*, which are aligned pieces of 32 bytes. In shared memory it takes *bank passes*, each of
which serves one 4-byte word from each of 32 banks. For example, when thread t loads a float::

    from global x[t]       128 bytes in 4 sectors    efficiency 1
    from global x[t + 1]   128 bytes in 5 sectors    efficiency 0.8
    from global x[0]         4 bytes in 1 sector     efficiency 0.125
    from shared s[2 * t]   two words in each even bank: 2 passes

*Data* is the input, the output and the results between launches. *Tables* hold windows and weights.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

SECTOR = 32
"""Bytes in a sector."""

FIGURES = (
    "load_efficiency",
    "store_efficiency",
    "bytes_per_load",
    "bank_conflicts",
    "traffic",
    "table_efficiency",
    "memory_work",
)

Role = Literal["input", "intermediate", "output", "table", "shared"]
_DATA = ("input", "intermediate", "output")


class Access(NamedTuple):
    """Totals for one instruction over a whole launch, scaled up from the sampled blocks."""

    launch: int
    role: Role
    store: bool
    width: int
    """Bytes that one thread moves."""
    requests: float
    threads: float
    """Active threads, summed over the requests."""
    nbytes: float
    """Distinct bytes of each request, summed. Threads that share an address count once."""
    cost: float
    """Sectors in global memory, or bank passes in shared memory."""
    best: float
    """The least that requests for as many bytes could cost."""


def _ratio(top: float, bottom: float, otherwise: float = 1.0) -> float:
    return top / bottom if bottom else otherwise


def _efficiency(accesses: list[Access]) -> float:
    return _ratio(sum(a.nbytes for a in accesses), SECTOR * sum(a.cost for a in accesses))


class Counts(NamedTuple):
    """The accesses of all the launches of one job."""

    accesses: tuple[Access, ...]
    moved: tuple[float, ...]
    """For each launch, the bytes of the distinct sectors of data that each block loads, plus
    those that it stores."""
    least_bytes: int
    """Bytes that any kernel must move. `count_jobs` takes the whole input and output."""
    outputs: int
    """Elements of the output."""

    def _of(self, roles: Iterable[str], store: bool | None = None) -> list[Access]:
        return [a for a in self.accesses if a.role in roles and store in (None, a.store)]

    def of_launch(self, k: int) -> Counts:
        """Returns the counts of launch ``k`` alone, with earlier launches' results as input.

        `least_bytes` stays that of the job, so the launches' `traffic` adds up to the job's.
        """
        own = (
            a._replace(role="input") if a.role == "intermediate" and not a.store else a
            for a in self.accesses
            if a.launch == k
        )
        return self._replace(accesses=tuple(own), moved=(self.moved[k],))

    @property
    def load_efficiency(self) -> float:
        """Distinct bytes that each load of data asks for, over the bytes of its sectors."""
        return _efficiency(self._of(_DATA, store=False))

    @property
    def store_efficiency(self) -> float:
        """Distinct bytes that each store of data writes, over the bytes of its sectors."""
        return _efficiency(self._of(_DATA, store=True))

    @property
    def table_efficiency(self) -> float:
        """Like `load_efficiency`, for the tables. It is low where threads share a weight."""
        return _efficiency(self._of(["table"], store=False))

    @property
    def bytes_per_load(self) -> float:
        """The mean width of a thread's load from the input."""
        loads = self._of(["input"], store=False)
        return _ratio(sum(a.width * a.threads for a in loads), sum(a.threads for a in loads), 0.0)

    @property
    def bank_conflicts(self) -> float:
        """Bank passes, divided by those that the same requests would take without conflicts.

        Without conflicts a full warp takes 1 pass for up to 4 bytes a thread, 2 for 8 bytes and
        4 for 16. A kernel without shared memory has the best value, 1.
        """
        shared = self._of(["shared"])
        return _ratio(sum(a.cost for a in shared), sum(a.best for a in shared))

    @property
    def traffic(self) -> float:
        """The total of `moved`, divided by `least_bytes`.

        This assumes a cache that keeps every sector while a block runs and shares nothing between
        blocks. So it estimates the traffic between L1 and L2. A device's L2 serves part of what
        neighbouring blocks share, and less than this reaches its memory. Tables are left out.
        """
        return _ratio(sum(self.moved), self.least_bytes)

    @property
    def per_output(self) -> dict[str, float]:
        """Requests, sectors and bank passes for each element of the output."""
        data, tables, shared = self._of(_DATA), self._of(["table"]), self._of(["shared"])
        totals = {
            "data_requests": sum(a.requests for a in data),
            "data_sectors": sum(a.cost for a in data),
            "table_requests": sum(a.requests for a in tables),
            "table_sectors": sum(a.cost for a in tables),
            "shared_requests": sum(a.requests for a in shared),
            "shared_passes": sum(a.cost for a in shared),
        }
        return {name: _ratio(total, self.outputs, 0.0) for name, total in totals.items()}

    @property
    def memory_work(self) -> float:
        """One number to rank kernels of the same resize by. Less is better.

        It counts, for each element of the output, the steps that the memory system takes: one for
        each sector in `moved`, one for each bank pass, and one for each four sectors of a
        global request (at least one for each request), as L1 serves 128 bytes at once. It knows
        nothing of arithmetic, latency or occupancy.
        """
        passes = sum(a.cost for a in self._of(["shared"]))
        served = sum(max(a.requests, a.cost / 4) for a in self._of([*_DATA, "table"]))
        return _ratio(sum(self.moved) / SECTOR + passes + served, self.outputs, 0.0)

    @property
    def figures(self) -> dict[str, float]:
        """The summary figures, by the names that reports use."""
        return {name: getattr(self, name) for name in FIGURES}
