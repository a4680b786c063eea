"""The cases as files, for an engine in any language, and the results that it writes beside them.

docs/conformance.md describes the layout.
"""

from __future__ import annotations

import json
import math
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import numpy_dtype
from ..diagnose.compare import SPACINGS
from ..diagnose.deviations import Cause
from ..engines.repro import Expected
from ..reference.evaluator import resize
from ..spec import INTEGERS
from .attempt import FAILED, UNSUPPORTED, Attempt, error_text, errored, judged
from .case import Case, every_case

FORMAT_VERSION = 1
MANIFEST = "cases.json"
_RESULTS = ("result.npy", "result.pb", "result.bin", "error.txt", "unsupported.txt")


def _tolerances(case: Case, right: np.ndarray) -> dict[str, float]:
    """Returns tolerances around the rounded result ``right`` that admit every right rounding."""
    exact = Expected.of(case.input, case.spec, case.foreign)
    if exact.atol and exact.dtype in INTEGERS:
        return {"atol": math.floor(np.abs(exact.values - right).max() + exact.atol), "rtol": 0}
    return {"atol": exact.atol, "rtol": SPACINGS[exact.dtype] if exact.rtol else 0}


def _write_case(case: Case, folder: Path) -> dict[str, Any]:
    """Writes the files of ``case`` into ``folder``, and returns its description."""
    for name in _RESULTS:  # An old result would pass for an engine that now writes none.
        (folder / name).unlink(missing_ok=True)
    x, y = np.ascontiguousarray(case.input), np.ascontiguousarray(resize(case.input, case.spec))
    facts = {"version": FORMAT_VERSION, **case.to_dict(), "folder": folder.name}
    facts |= {"out_shape": y.shape, "out_dtype": y.dtype.name, **_tolerances(case, y)}
    if case.convention == "onnx":
        model, as_tensor = case.to_onnx(), import_module("onnx.numpy_helper").from_array
        (data := folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        (data / "input_0.pb").write_bytes(as_tensor(x, "x").SerializeToString())
        (data / "output_0.pb").write_bytes(as_tensor(y, "y").SerializeToString())
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in (("input.npy", x), ("output.npy", y)):
            np.save(folder / name, array.view("u2") if array.dtype.name == "bfloat16" else array)
    (folder / "data.json").write_text(json.dumps(facts, indent=2) + "\n")
    return facts


def export(chosen: list[Case], folder: Path) -> None:
    """Writes the ``chosen`` cases into ``folder``, which may hold an earlier export of theirs."""
    convention = chosen[0].convention
    if (folder / MANIFEST).exists():
        exported(folder, convention)
    entries = [_write_case(case, folder / f"test_{case}") for case in chosen]
    manifest = {"version": FORMAT_VERSION, "convention": convention, "cases": entries}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def exported(folder: Path, convention: str | None) -> list[Case]:
    """Returns the cases that were exported to ``folder``, which must be of ``convention``."""
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["version"] != FORMAT_VERSION:
            raise ValueError(f"it has format {manifest['version']}, not {FORMAT_VERSION}")
        if convention not in (None, manifest["convention"]):
            raise ValueError(f"its cases are {manifest['convention']}'s, not {convention}'s")
        every = {str(case): case for case in every_case(manifest["convention"])}
        return [every[entry["id"]] for entry in manifest["cases"]]
    except FileNotFoundError:
        raise ValueError(f"there is no {path}: --export writes it") from None
    except (LookupError, TypeError, ValueError) as error:
        reason = f"{error} is unknown or missing" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot use {path}: {reason}") from None


def _read(path: Path, case: Case) -> np.ndarray:
    dtype = numpy_dtype(case.spec.out_dtype)
    if path.suffix == ".pb":
        onnx = import_module("onnx")
        return onnx.numpy_helper.to_array(onnx.load_tensor(path), str(path.parent))
    if path.suffix == ".bin":
        size, wanted = path.stat().st_size, math.prod(case.spec.out_shape) * dtype.itemsize
        if size != wanted:
            raise ValueError(f"it has {size} bytes instead of {wanted}")
        return np.fromfile(path, dtype).reshape(case.spec.out_shape)
    array = np.load(path, allow_pickle=False)
    array = array.astype(array.dtype.newbyteorder("="))
    return array.view(dtype) if (dtype.name, array.dtype.name) == ("bfloat16", "uint16") else array


def written_result(folder: Path, case: Case, strict: bool) -> Attempt:
    """Judges what an engine wrote for ``case``, in the export at ``folder``."""
    found = [path for name in _RESULTS if (path := folder / f"test_{case}" / name).exists()]
    if len(found) != 1:
        names = " and ".join(path.name for path in found) or f"none of {', '.join(_RESULTS)}"
        return Attempt(case, FAILED, fault=Cause.of(f"the case's folder holds {names}"))
    (path,) = found
    if path.stem == "unsupported":
        return Attempt(case, UNSUPPORTED)
    if path.stem == "error":
        return errored(case, "the engine reported an error", path.read_text("utf-8-sig", "replace"))
    try:
        got = _read(path, case)
    except ImportError:
        raise
    except Exception as error:  # NumPy and protobuf have many errors for a damaged file.
        return errored(case, f"{path.name} is unreadable", error_text(error))
    return judged(case, got, strict)
