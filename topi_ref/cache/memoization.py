"""`memoize`: a function's array results, kept on disk between test runs."""

from __future__ import annotations

import functools
import inspect
import io
import json
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..arrays import numpy_dtype
from . import opened
from .fingerprint import Fingerprint
from .store import Store, cache_folder
from .trusted import Opaque

MAX_BYTES = 2**30
FORMAT_VERSION = 2
_SEED = re.compile("seed|random_state|^rng$")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _outline(value: Any, arrays: io.BytesIO) -> Any:
    """Returns the structure of ``value`` as JSON data, and appends its arrays to ``arrays``."""
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        array, is_bfloat16 = np.asarray(value), value.dtype.name == "bfloat16"
        np.save(arrays, array.view(np.uint16) if is_bfloat16 else array, allow_pickle=False)
        return {"array": {"bfloat16": is_bfloat16, "scalar": isinstance(value, np.generic)}}
    if type(value) in (tuple, list, dict):
        entries = value.items() if isinstance(value, dict) else value
        return {type(value).__name__: [_outline(entry, arrays) for entry in entries]}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        "memoize keeps NumPy arrays of numbers, plain numbers and strings, and tuples, lists and "
        f"dicts of those, not a {type(value).__qualname__}"
    )


def _rebuild(outline: Any, arrays: io.BytesIO) -> Any:
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind != "array":
        container = {"tuple": tuple, "list": list, "dict": dict}[kind]
        return container([_rebuild(entry, arrays) for entry in content])
    array = np.load(arrays, allow_pickle=False)
    array = array.view(numpy_dtype("bfloat16")) if content["bfloat16"] else array
    return array[()] if content["scalar"] else array


def _torch_generator() -> bytes:
    """Returns the state of torch's global generator, which a tensor's methods can draw from."""
    torch = sys.modules.get("torch")
    return torch.get_rng_state().numpy().tobytes() if torch else b""


def _warn(function: Any, error: Opaque) -> None:
    name = getattr(function, "__name__", "the function")
    warnings.warn(f"{name} is not memoized: it depends on {error}", stacklevel=3)


def memoize(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Caches the results of ``function`` on disk, for test data that is slow to compute.

    A result is used again only while the arguments, the code, the values and helpers that it names,
    the files that it opened and the installed versions are the same. If it uses anything that is
    not known to be covered by those, it runs every time, with a warning. Entries go to
    ``$TOPI_REF_CACHE``, by default ``~/.cache/topi_ref``, which holds at most 1 GiB.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def memoized(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        inputs = FORMAT_VERSION, function, dict(call.arguments)
        store = Store(cache_folder("TOPI_REF_CACHE", "topi_ref"), MAX_BYTES)
        try:
            if any(value is None and _SEED.search(name) for name, value in call.arguments.items()):
                raise Opaque("a seed of None")
            with opened.watching(hidden=True):
                before = Fingerprint(inputs)
                entry = io.BytesIO(store.get(before.key) or b"")
            if header := entry.readline():
                files, outline = json.loads(header)
                if all(opened.digest(path) == digest for path, digest in files.items()):
                    return _rebuild(outline, entry)
        except Opaque as error:
            _warn(function, error)
            return function(*args, **kwargs)
        for helper in before.caches:  # It may hold values from files, or from older globals.
            helper.cache_clear()
        generator, arrays = _torch_generator(), io.BytesIO()
        with opened.watching() as openings:
            result = function(*args, **kwargs)
        outline = _outline(result, arrays)
        try:
            with opened.watching(hidden=True):
                if _torch_generator() != generator:
                    raise Opaque("torch's global generator")
                header = json.dumps([opened.digests(openings), outline]).encode()
                # A stored result could not repeat what the call did to its inputs.
                if Fingerprint(inputs).key == before.key:
                    store.put(before.key, header + b"\n" + arrays.getvalue())
        except Opaque as error:
            _warn(function, error)
        return result

    return memoized
