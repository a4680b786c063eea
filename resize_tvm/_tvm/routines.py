"""A routine as a C function: ``int32 routine(int64 *arguments)``, with an address for a buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import tirx

from . import parallel, temporaries
from .builder import current, let
from .expressions import Expr
from .functions import at_addresses
from .lowering import without_blocks
from .native import CLibrary, words_at


def c_routine(func: tirx.PrimFunc, names: Sequence[str]) -> Callable[[Expr], None]:
    """Returns the emitter of ``func``, for a `CLibrary`. ``names`` is the arguments' order.

    The function fails only if there is no memory for a temporary.
    """

    def emit(arguments: Expr) -> None:
        words = words_at(arguments)
        given = {name: let(words[k]) for k, name in enumerate(names)}
        body = temporaries.checked(at_addresses(without_blocks(func), given))
        current().emit(parallel.with_extents_exposed(body))

    return emit


def routine_library(func: tirx.PrimFunc, names: Sequence[str]) -> CLibrary:
    """Returns two functions: `c_routine`, and the one that sets its parallel loops' launcher."""
    emitters = {"routine": c_routine(func, names), "set_launcher": parallel.set_launcher}
    return CLibrary(emitters, parallel.REDIRECT)
