"""The import rules and the public names, checked by reading the source."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import resize_tvm
import topi_ref

ROOT = Path(resize_tvm.__file__).parents[1]
LAYERS = [
    {"_tvm", "devices"},
    {"plan"},
    {"compute"},
    {"kernels", "topi"},
    {"schedules"},
    {"backends"},
    {"runtime"},
    {"preprocess"},
    {"frontends"},
    {"tools"},
    {"cli"},
    {"__init__", "__main__"},
]
"""From the bottom up. A part imports only itself and parts of lower layers."""
USE_THE_REFERENCE = {"tools", "cli"}
SHARED = ("arrays", "atomic", "cache.store", "cached", "conventions", "sizes", "spec", "__file__")
"""All of topi_ref that kernels may import. None of it computes a weight or an output."""


def imports(package):
    """Every (file, imported name) of a package. A use of ``topi_ref.name`` counts as one."""
    for path in sorted((ROOT / package).rglob("*.py")):
        file = path.relative_to(ROOT)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "topi_ref":
                yield file, f"topi_ref.{node.attr}"
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name(
                    "." * node.level + (node.module or ""), ".".join(file.parent.parts)
                )
                yield from ((file, f"{base}.{alias.name}") for alias in node.names)


OURS = [
    (file.with_suffix("").parts[1], *[*name.split("."), ""][:2], f"{file} imports {name}")
    for file, name in imports("resize_tvm")
]


def test_imports_run_one_way():
    level = {part: k for k, layer in enumerate(LAYERS) for part in layer}
    assert {part for part, *_ in OURS} <= set(level), "give the new part a layer"
    upward = [
        text
        for part, package, other, text in OURS
        if package == "resize_tvm"
        and other != part
        and level.get(other, len(LAYERS)) >= level[part]
    ]
    assert upward == []


def test_kernels_share_no_arithmetic_with_the_reference():
    borrowed = [
        f"{file} imports {name}"
        for file, name in imports("resize_tvm")
        if file.parts[1] not in USE_THE_REFERENCE and name.startswith("topi_ref.")
        if not name.removeprefix("topi_ref.").startswith(SHARED) or ".windows" in name
    ]
    assert borrowed == []


def test_the_reference_imports_only_numpy():
    # ml_dtypes is imported when a bfloat16 array is asked for, and no sooner.
    allowed = {"topi_ref", "numpy", "ml_dtypes", *sys.stdlib_module_names}
    # The engines' adapters import their engine inside the function that runs it.
    names = [name for file, name in imports("topi_ref") if file.parts[1] != "engines"]
    assert {name.partition(".")[0] for name in names} <= allowed


@pytest.mark.parametrize(
    ("module", "names"),
    [
        (
            topi_ref,
            "Spec adaptive_pool affine_grid_python assert_matches cases choose_qparams conform "
            "conventions crop_and_resize_python grid_sample_python identify memoize "
            "parametrize resize resize1d_python resize2d_python resize3d_python resize_gradient "
            "roi_align_nchw_python roi_align_nhwc_python roi_pool_nchw_python",
        ),
        (topi_ref.conventions, "jax onnx opencv pillow tensorflow tensorflow_v1 tflite topi torch"),
        (
            resize_tvm,
            "OptimizeResize Preprocess build check from_exported_program from_fx from_onnx "
            "from_tflite interpolate load resize schedule topi tune",
        ),
        (resize_tvm.topi, "choose_qparams resize resize1d resize2d resize3d"),
    ],
    ids=["topi_ref", "conventions", "resize_tvm", "topi"],
)
def test_the_public_names(module, names):
    assert sorted(module.__all__) == names.split()
    assert all(hasattr(module, name) for name in module.__all__)
