"""TVM's names of dtypes, for code that must not import TVM."""

from functools import cache


@cache
def itemsize(dtype: str) -> int:
    """Returns the bytes in one element of a scalar ``dtype``."""
    return 1 if dtype == "bool" else int(dtype.lstrip("abfilnotu")) // 8
