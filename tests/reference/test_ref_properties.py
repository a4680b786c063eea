"""Each convention against its real library, at random lengths of up to 2^20 and more.

The exceptions are those that docs/conventions.md lists. TensorFlow, JAX and TFLite have the same
test in tests/peers.
"""

import cv2
import numpy as np
import PIL
import pytest
import torch
import torch.nn.functional as F
import tvm
from hypothesis import assume
from models import UNOPTIMIZED, onnxruntime, resize_model
from PIL import Image
from strategies import CALLS, assert_agrees, examples, for_all
from tvm import te, topi

from topi_ref import assert_matches, conventions, resize


def assert_within_one(got, call):
    assert np.abs(got.astype(int) - resize(call.x, call.spec)).max() <= 1


@examples(100, 6000)
def test_torch(count):
    def check(call):
        assume(call.spec.out_shape[-1] > 1)  # torch repeats the first row, or fails.
        assert_agrees(F.interpolate(torch.from_numpy(call.x), **call.arguments).numpy(), call)

    for_all(CALLS["torch"], count, check)


@examples(60, 3000)
def test_pillow(count):
    def check(call):
        size, name, box = map(call.arguments.get, ("size", "resample", "box"))
        if call.dtype == "uint16" and name in ("bicubic", "lanczos"):
            assume(tuple(map(int, PIL.__version__.split(".")[:2])) >= (12, 3))
        got = np.asarray(Image.fromarray(call.x).resize(size, Image.Resampling[name.upper()], box))
        if call.spec.arithmetic == "rounded16":  # Its float64 error decides the ties.
            return assert_within_one(got, call)
        assert_agrees(got, call)

    for_all(CALLS["pillow"], count, check)


@examples(60, 4000)
def test_opencv(count):
    def check(call):
        name, spec = call.arguments["interpolation"], call.spec
        method = getattr(cv2, f"INTER_{name.upper().replace('-', '_')}")
        # OpenCV 4 overflows its 16.16 coordinates.
        assume(name != "nearest-exact" or cv2.__version__ >= "5" or max(call.shape) < 2**15)
        got = cv2.resize(call.x, **call.arguments | {"interpolation": method})
        halved = call.arguments.get("fx") == call.arguments.get("fy") == 0.5
        if call.dtype == "uint8" and (halved or spec.arithmetic == "real") and not spec.gathers:
            assume(max(call.shape) < 2**16)  # Its float32 coordinates then move bytes farther.
            return assert_within_one(got, call)
        # Area ignores an overlap of under a thousandth of a sample, at each end along each axis.
        assert_agrees(got, call, ignored=4e-3 * (name == "area"))

    for_all(CALLS["opencv"], count, check)


@examples(40, 4000)
def test_onnx(count):
    def check(call):
        x, spec = call.x, call.spec
        # onnxruntime copies an axis or a tensor whose length a scale leaves unchanged.
        stays = [axis.length == x.shape[axis.axis] for axis in spec.axes]
        assume(not (any(stays) if call.arguments.get("antialias") else all(stays)))
        # It rounds i (n - 1) / (n - 1) in float32 along an axis that the spec omits as unchanged.
        if call.arguments["coordinate_transformation_mode"] == "align_corners":
            scaled = np.flatnonzero(np.not_equal(call.arguments.get("scales", 1), 1))
            assume(set(scaled) <= {axis.axis for axis in spec.axes})
        got = onnxruntime(resize_model(x.shape, **call.arguments)[0], x)
        assert_matches(got, x, spec, foreign=True) if spec.gathers else assert_agrees(got, call)

    for_all(CALLS["onnx"], count, check)


@examples(3, 150)
def test_topi(count):
    def check(call):
        x, spec = call.x, call.spec
        assume(min(call.arguments["size"]) > 1)  # Its align_corners divides by zero.
        data, got = te.placeholder(x.shape, "float32"), tvm.runtime.empty(spec.out_shape)
        func = te.create_prim_func([data, topi.image.resize2d(data, [0.0] * 4, **call.arguments)])
        tvm.compile(func, UNOPTIMIZED)(tvm.runtime.tensor(x), got)
        assert_matches(got, x, spec, foreign=True) if spec.gathers else assert_agrees(
            got.numpy(), call
        )

    for_all(CALLS["topi"], count, check)


LONG_ROWS = [
    (225, 224, "bicubic"),  # The precision counts the border weight before its last tap.
    (6000, 4001, "bilinear"),  # A float32 coordinate rounds up, and a weight of 1 halves it.
    (2**20 + 2, 173, "bicubic"),
    (2**24 + 4099, 1001, "bilinear"),  # Here float32 also rounds down, past a sample.
]


@pytest.mark.parametrize(("n", "m", "mode"), LONG_ROWS)
def test_torchs_bytes_where_its_weights_take_another_precision(n, m, mode, rng):
    x = rng.integers(0, 256, (1, 1, 8 if n < 2**20 else 1, n), "uint8")
    size = x.shape[2], m
    got = F.interpolate(torch.from_numpy(x), size, mode=mode)
    assert_matches(got, x, conventions.torch(x.shape, x.dtype, size, mode=mode))
