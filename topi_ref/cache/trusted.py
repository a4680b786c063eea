"""What `memoize` knows to depend on nothing but its arguments, its files and the installed code."""

from __future__ import annotations

import hashlib
import re
import sys
import sysconfig
import types
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_STANDARD = sysconfig.get_path("stdlib")
_TRUSTED = re.compile(
    r"""
    builtins\.(abs|all|any|ascii|bin|callable|chr|dir|divmod|format|(get|has|set)attr|hex|iter|len
        |is(instance|subclass)|locals|max|min|next|oct|ord|pow|print|repr|round|sorted|sum|vars)
    | (abc|c?math|_?collections|copy|enum|fractions|_?functools|itertools|json|_?operator|re)\..*
    | (_?struct|_?hashlib|zlib|ml_dtypes|_pytest\.assertion)\..* | topi_ref\.(?!.*\.conform$).*
    | _?io\.(open|BytesIO|StringIO) | (nt|posix)path\.(join|split|splitext|basename|dirname)
    | dataclasses\.(as(dict|tuple)|_?replace|FrozenInstanceError) | typing\.Generic | random\.Random
    # These four look for a file without opening it, and as_strided reads outside its argument.
    | numpy\.((linalg|fft)\.)?(?!loadtxt|genfromtxt|fromregex|DataSource)\w+
    | numpy\.lib\.stride_tricks\.sliding_window_view
    | numpy\.random\.(\w+\.)?(default_rng|Generator|RandomState|SeedSequence|PCG64|MT19937)
    | scipy\.(ndimage|interpolate|signal)\..*
    | tvm\.topi\.testing\..*(_python|adaptive_pool)
    | onnx\.(helper|numpy_helper|reference)\..*
    | PIL\.Image\.(open|new|fromarray|frombytes|Image|Resampling)
    | cv2\.(resize|cvtColor|remap|warpAffine)
    | torch\.(from_numpy|tensor|as_tensor|arange|ones|zeros|cat|stack)
    | torch\.nn\.functional\.(interpolate|grid_sample|affine_grid|adaptive_avg_pool\dd|pad)
    """,
    re.VERBOSE,
)


class Opaque(TypeError):
    """Something that a call depends on, and that no key can cover."""


@cache
def installation() -> str:
    """Returns a digest of this package's source, Python's version and every installed version."""
    text = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    folders = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    installed = sorted(path.name for folder in folders for path in folder.glob("*.*-info"))
    return hashlib.sha256(text + f"{installed} {sys.version}".encode()).hexdigest()


def home(value: Any) -> str:
    """Returns the module that defines a callable. A wrapper's ``__module__`` would mislead."""
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__"))
    if isinstance(value, np.ufunc):
        return "numpy"
    named = getattr(value, "__module__", None)
    if named is None and isinstance(value, types.BuiltinFunctionType):  # OpenCV's give no module.
        return "cv2" if getattr(sys.modules.get("cv2"), value.__name__, None) is value else ""
    return named if isinstance(named, str) else "builtins"  # Nor do Cython's types.


def is_library(module_name: str) -> bool:
    """Whether a module is Python's, this package's or installed, as opposed to the user's."""
    package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    if package in sys.stdlib_module_names:
        return not file or file.startswith(_STANDARD)
    return package == "topi_ref" or (package != "__main__" and "-packages" in file)


def is_stock(value: Any) -> bool:
    """Whether a library ships this callable, as opposed to making it, as a decorator does."""
    if isinstance(value, types.BuiltinFunctionType):
        return True
    if isinstance(value, type) or not is_library(home(value)):
        return is_library(home(value))
    found: Any = sys.modules.get(home(value))
    for name in getattr(value, "__qualname__", getattr(value, "__name__", "")).split("."):
        found = getattr(found, name, None)
    return found is value


def stock_parts(value: Any) -> list[Any]:
    """Returns what identifies a library's callable. Raises `Opaque` unless it is trusted."""
    name = f"{getattr(value, '__module__', None) or home(value)}.{value.__name__}"
    if not (_TRUSTED.fullmatch(name) or (home(value) == "builtins" and isinstance(value, type))):
        raise Opaque(name)
    return [name.encode(), _settings(name.partition(".")[0])]


def _settings(package: str) -> str:
    """Returns the global settings that change a library's results."""
    library = sys.modules.get(package)
    if library and package == "torch":
        return f"{library.get_default_dtype()} {library.is_autocast_enabled('cpu')}"
    if library and package == "cv2":
        return f"{library.useOptimized()} {library.ipp.useIPP()} {library.ipp.useIPP_NotExact()}"
    return ""


def check_unpatched(module_names: set[str]) -> None:
    """Raises `Opaque` if these modules or their classes hold a mock or a user's function."""
    if any(name.startswith("topi_ref") for name in module_names):
        module_names = module_names | {name for name in sys.modules if name.startswith("topi_ref")}
    for name in module_names.intersection(sys.modules):
        members = list(vars(sys.modules[name]).values())
        classes = [kind for kind in members if type(kind) is type and kind.__module__ == name]
        members += [member for kind in classes for member in vars(kind).values()]
        # Methods that Python generates have the file "<string>".
        functions = [member for member in members if type(member) is types.FunctionType]
        homes = {home(each) for each in functions if each.__code__.co_filename != "<string>"}
        mocked = any(kind.__module__ == "unittest.mock" for kind in set(map(type, members)))
        if mocked or not all(map(is_library, homes)):
            raise Opaque(f"a patch in {name}")
