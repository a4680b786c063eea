"""Runs `identify` on two image files, allowing for EXIF orientation and a dropped alpha channel."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from topi_ref.diagnose.identification import Matches, identify

from .. import files


def explain(source: Path, result: Path) -> tuple[Matches, list[str]]:
    """Returns the calls that turn ``source`` into ``result``, and notes on reading the files."""
    x, y = files.read(source), files.read(result)
    matches, notes = _identify(x, y)
    if not matches and x.turned:
        # Pillow and torchvision resize the pixels as they are stored; viewers and OpenCV do not.
        stored, more = _identify(*(files.read(path, upright=False) for path in (source, result)))
        if stored:
            return stored, [f"x is {source.name} as stored, ignoring its EXIF orientation", *more]
    if x.turned:
        notes.append(f"x is {source.name} turned upright, as its EXIF orientation says")
    if not matches and y.lossy:
        notes.append(f"{result.name} may have lost detail to compression: save it as PNG or .npy")
    return matches, notes


def _identify(x: files.Loaded, y: files.Loaded) -> tuple[Matches, list[str]]:
    a, b, notes = x.array, y.array, []
    # A model's input is a .npy, which has no mode.
    mode = y.mode or ("RGB" if x.mode == "RGBA" and 3 in b.shape and 4 not in b.shape else "")
    if x.mode and mode and a.shape[2:] != (b.shape[2:] if y.mode else (3,)):
        opaque = np.iinfo(a.dtype).max if a.dtype.kind == "u" else None
        if x.mode != f"{mode}A" or a[..., -1].min() != opaque:
            raise ValueError(
                f"the input is {x.mode} but the output is {mode}, which no resize does: "
                "convert one of them as the code in question did"
            )
        a = a[..., :3] if mode == "RGB" else a[..., 0]
        notes.append("x is the input without its alpha channel, which is opaque")
    matches = identify(a, b)
    if matches and matches[0].spec.alpha is not None:
        notes.append("Pillow multiplies the colours by alpha, resizes them, and divides again")
    return matches, notes
