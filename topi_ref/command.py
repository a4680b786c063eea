"""What ``python -m topi_ref`` and ``resize-tvm`` share: errors, exit statuses and safe output."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TextIO

_BAD_INPUT = ValueError, OSError, NotImplementedError, ImportError, MemoryError
_EXIT_STATUS = "Exit status: 0 on success, 1 if a result is wrong, 2 for bad input or usage."
_INTERRUPTED, _PIPE_CLOSED = 130, 141
"""What a shell reports for a process ended by SIGINT and by SIGPIPE."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(epilog=_EXIT_STATUS, **options)
        # Treat -5x5 as a value, as Python 3.14 does, so that the error is about the size.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def printable(text: object, stream: TextIO) -> str:
    """Escapes the control characters in ``text``, but line breaks, and what ``stream`` lacks."""
    encoding = stream.encoding or "utf-8"
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def _one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        text = f"{os.fsdecode(error.filename)}: {error.strerror}"
    elif isinstance(error, MemoryError):
        text = f"not enough memory. {error}"
    else:
        text = str(error)
    return printable(" ".join(text.split()), sys.stderr)


def exit_status(program: str, run: Callable[[], int], *bad_input: type[Exception]) -> int:
    """Calls ``run``. An error in `_BAD_INPUT` or ``bad_input`` becomes one line and status 2."""
    errors: tuple[type[Exception], ...] = *_BAD_INPUT, *bad_input
    try:
        status = run()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except errors as error:
        print(f"{program}: error: {_one_line(error)}", file=sys.stderr)
        return 2
    return status
