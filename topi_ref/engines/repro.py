"""Writes a failure as a test for an upstream report, which needs only the engine and pytest."""

from __future__ import annotations

import re
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..atomic import check_writable, replacing
from ..diagnose.compare import SPACINGS, tolerance
from ..reference.evaluator import resize
from ..spec import INTEGERS, Spec
from .steps import Constant, Source, Step

_FILE = '''\
"""A resize that goes wrong. Run this file with pytest."""

{imports}

ENGINE = {engine!a}
NODE = {name!a}
FAULT = {fault!a}
{functions}

def test_resize():
{statements}

    got = np.asarray(got.numpy() if hasattr(got, "numpy") else got)
    assert (got.shape, got.dtype.name) == (expected.shape, {dtype!a}), FAULT
    {comparison}
'''
_EQUAL = "np.testing.assert_array_equal(got, expected, err_msg=FAULT)"
_SIGNS = "np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))"
_CLOSE = """np.testing.assert_allclose(
        got.astype(float), expected.astype(float), rtol={rtol:.3g}, atol={atol:.6g}, err_msg=FAULT
    )"""


def output_folder(folder: Path) -> None:
    """Makes the ``folder`` for tests, or raises `ValueError`. Call it before any long work."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"cannot write into {folder}: it is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder / "test_resize.py")


class Expected(NamedTuple):
    """A right result has ``dtype``, and lies within ``atol + rtol * abs(values)`` of ``values``."""

    values: np.ndarray
    dtype: str
    atol: float = 0.0
    rtol: float = 0.0

    @classmethod
    def of(cls, x: np.ndarray, spec: Spec, foreign: bool) -> Expected:
        """Returns what ``spec`` makes of ``x``.

        Sums are left unrounded, so that an integer may go either way at a tie, and only there.
        """
        dtype, slack = spec.out_dtype, tolerance(x, spec, foreign)
        if not slack or dtype in ("float32", "float64"):
            return cls(resize(x, spec), dtype, slack)
        real = resize(x, replace(spec, out_dtype="float64"))
        if dtype not in INTEGERS:
            return cls(real, dtype, slack, SPACINGS[dtype] / 2)
        return cls(real.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype, slack + 0.5)


class Repro(NamedTuple):
    """The node or case ``name``, on which ``step`` shows the ``fault`` of ``engine``."""

    name: str
    engine: str
    fault: str
    step: Step
    expected: Expected

    def text(self) -> str:
        """Returns the test's source. The names and the fault appear in it only as literals."""
        source, expected = Source(), self.expected
        source.add([self.step, Constant("expected", expected.values.copy())])
        imports = sorted(source.imports, key=lambda line: (line.startswith("from"), line))
        too_wide = expected.values.dtype.name in ("int64", "uint64")  # For a float to hold.
        checks = [_EQUAL if too_wide else _CLOSE.format(**expected._asdict())]
        if not expected.atol and np.signbit(expected.values[expected.values == 0]).any():
            checks.append(_SIGNS)  # Nearest must copy -0, which compares equal to 0.
        return _FILE.format(
            **self._asdict(),
            imports="\n".join(imports),
            functions="".join(f"\n\n{text}" for text in source.functions.values()),
            statements=textwrap.indent("\n".join(source.statements.values()), "    "),
            dtype=expected.dtype,
            comparison="\n    ".join(checks),
        )

    def write(self, folder: Path, number: int) -> Path:
        """Writes the test into ``folder``, and returns its path."""
        words = "_".join(re.findall(r"[a-z0-9]+", self.name.lower()))
        path = folder / f"test_{number:03}_{words[-60:] or 'node'}.py"
        with replacing(path) as file:
            file.write(self.text().encode())
        return path
