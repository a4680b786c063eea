"""Reads a model from a file or an object, and finds its resizes with their real shapes."""

from __future__ import annotations

import logging
import os
import string
import struct
import sys
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ...frontends import tflite_nodes
from ...frontends.extras import require
from .sites import Site


class Model(NamedTuple):
    """A model and its sites.

    ``source`` is the path of its file, or else the framework's own object. ``notes`` are remarks on
    the model as a whole. ``given`` has the inputs that the user gave.
    """

    framework: str
    source: Any
    sites: list[Site]
    notes: Sequence[str] = ()
    given: Mapping[str, Any] = {}


def _read_onnx(path: Path, weights: bool) -> Any:
    if zipfile.is_zipfile(path):
        raise ValueError("it is a zip archive, and only a file named .pt2 is loaded by torch")
    onnx = require("onnx", "onnx")
    # onnx picks one of its text formats by the file's extension.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It calls one of those experimental.
        model = onnx.load(path, load_external_data=weights)
    if not model.HasField("graph") or not model.opset_import:
        raise ValueError("it is empty or cut short")
    return model


def _read_program(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is not the zip archive that torch.export.save writes")
    torch, before = require("torch", "torch"), logging.root.manager.disable
    with suppress(Exception):
        import_module("torchvision")  # It registers roi_align, which the program may call.
    # Likewise for resize-tvm's torch operator.
    import_module("...frontends.torch_library", __package__)
    logging.disable(logging.WARNING)  # torch logs a traceback before it raises.
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.export.load(file)
    finally:
        logging.disable(before)


def read(path: Path, weights: bool = False) -> Any:
    """Loads the model in a file. ONNX's external data is loaded only if ``weights`` is true."""
    with path.open("rb") as file:
        start = file.read(200)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, not the model: fetch it with git lfs pull")
    kind, reader = {
        ".pt2": ("an exported torch program", _read_program),
        ".tflite": ("a TFLite model", lambda path: tflite_nodes.parsed(path.read_bytes())),
    }.get(path.suffix.lower(), ("an ONNX model", lambda path: _read_onnx(path, weights)))
    try:
        return reader(path)
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        if start and all(chr(byte) in string.printable for byte in start) and "corrupt" in reason:
            reason = "it is text, which is read only from a .textproto, .json or .onnxtxt file"
        raise ValueError(f"cannot read {path} as {kind}: {reason}") from error


def find_resizes(model: Any, inputs: Any = None) -> list[Site]:
    """Returns a site for each resize of ``model``, in order, with a ``name`` and a ``spec``.

    ``model`` and ``inputs`` are as in `check`. Nothing is compiled, and TVM is not imported. A
    ``spec`` is None if the sizes cannot be found even by running the model.

    Raises `ValueError` or `OSError` for an unreadable file, a missing input, or a node that is
    invalid or past the size limits.
    """
    return read_model(model, inputs, sampling=False).sites


def read_model(model: Any, inputs: Any = None, sampling: bool = True) -> Model:
    """Like `find_resizes`, but returns a `Model`. ``sampling`` includes the sampling operators."""
    inputs = {} if inputs is None else inputs
    if not isinstance(model, str | os.PathLike):
        return _examined(model, inputs, "", sampling)
    loaded = read(path := Path(model))
    try:
        return _examined(loaded, inputs, str(path.parent), sampling)._replace(source=path)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _examined(model: Any, inputs: Any, folder: str, sampling: bool) -> Model:
    torch, onnx = sys.modules.get("torch"), sys.modules.get("onnx")
    if torch and isinstance(model, torch.nn.Module):
        from .torch_inputs import exported

        model, inputs = exported(model, inputs), {}
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs maps names to shapes, and is not a {type(inputs).__name__}")
    if torch and isinstance(model, torch.export.ExportedProgram):
        from .torch_walk import program_sites

        return Model("torch", model, *program_sites(model, inputs, sampling), inputs)
    if onnx and isinstance(model, onnx.ModelProto):
        from .onnx_walk import onnx_sites

        return Model("onnx", model, onnx_sites(model, inputs, folder, sampling), given=inputs)
    if (schema := sys.modules.get("tflite")) and isinstance(model, schema.Model):
        from .tflite_walk import tflite_sites

        try:
            return Model("tflite", model, tflite_sites(model, inputs), given=inputs)
        except (AttributeError, struct.error, TypeError) as error:  # Flatbuffers are read lazily.
            raise ValueError(f"the TFLite model is damaged or cut short: {error}") from error
    raise TypeError(
        "a model is a path, an ONNX ModelProto, a tflite.Model, an ExportedProgram "
        f"or an nn.Module, not {type(model).__name__}"
    )
