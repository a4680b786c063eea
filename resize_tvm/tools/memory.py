"""Refusing work that would not fit in this machine's memory."""

from __future__ import annotations

import psutil


def check_memory(doing: str, needed: int) -> None:
    """Raises `MemoryError` if ``needed`` bytes exceed the RAM. ``doing`` starts the message.

    Linux would grant the allocation, and kill the process when it used the memory.
    """
    present = psutil.virtual_memory().total
    if needed > present:
        sizes = f"{needed / 2**30:.1f} GiB, and this machine has {present / 2**30:.1f} GiB"
        raise MemoryError(f"{doing} this size needs {sizes}")
