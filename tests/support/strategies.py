"""Hypothesis strategies for each library's calls, on thin images as long as users bring."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from topi_ref import assert_matches, conventions, resize
from topi_ref.conventions import jax_rules, opencv_rules, pillow_rules, tensorflow_rules
from topi_ref.spec.rule import COORDINATES

USUAL, LONG = 8192, 2**20
flags = st.booleans()


def one_of(*choices):
    return st.sampled_from(choices)


def examples(quick, long):
    """Parametrizes a test by its ``count`` of examples, with the long run under --exhaustive."""
    counts = [quick, pytest.param(long, marks=pytest.mark.exhaustive)]
    return pytest.mark.parametrize("count", counts)


def for_all(strategy, count, check):
    """Calls ``check`` on ``count`` examples, the same ones in every run.

    A failure is not shrunk, since its lengths come from a seed.
    """
    options = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}

    @seed(count)
    @settings(max_examples=count, phases=[Phase.generate], **options)
    @given(strategy)
    def holds(example):
        check(example)

    holds()


class Call(NamedTuple):
    """One call of a library."""

    convention: str
    shape: tuple
    dtype: str
    arguments: dict

    @property
    def spec(self):
        return getattr(conventions, self.convention)(self.shape, self.dtype, **self.arguments)

    @property
    def x(self):
        """Noise over the range of an integer dtype, or from 0 to 1."""
        rng = np.random.default_rng(0)
        if "float" in self.dtype:
            return rng.random(self.shape).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        return rng.integers(limits.min, limits.max, self.shape, self.dtype, endpoint=True)


@st.composite
def length_pairs(draw, longest=LONG + USUAL):
    """An input and an output length: unrelated, nearly equal, or a whole factor apart."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))  # Hypothesis favours tiny numbers.
    if longest > LONG and rng.random() < 0.01:
        pair = int(rng.integers(LONG, longest)), int(rng.integers(100, USUAL))
        return pair[:: rng.choice([1, 1, -1])]
    most = min(rng.choice([16, 600, USUAL, USUAL]), longest)
    n, other = rng.integers(1, most + 1, 2).tolist()
    factor = int(rng.integers(2, 9))
    near = max(n + int(rng.integers(-3, 4)), 1)
    return n, draw(one_of(other, other, near, max(n // factor, 1), min(n * factor, longest, USUAL)))


@st.composite
def geometries(draw, longest=LONG + USUAL):
    """The (height, width) of a thin image and of its result, and scales that give about that."""
    short = draw(st.integers(1, 6)), draw(st.integers(1, 6))
    pairs = [short, draw(length_pairs(longest))][:: draw(one_of(1, -1))]
    digits = draw(one_of(1, 2, 4, 17))
    scales = [round((m + draw(one_of(0.01, 0.3))) / n, digits) for n, m in pairs]
    scales = [
        s if s * n >= 1.001 else (m + 0.3) / n for s, (n, m) in zip(scales, pairs, strict=True)
    ]
    return *zip(*pairs, strict=True), tuple(scales)


@st.composite
def torch_calls(draw):
    lengths, size, scales = draw(geometries())
    mode = draw(one_of("bilinear", "bicubic", "nearest", "nearest-exact", "lanczos", "area"))
    arguments = {"mode": mode, **draw(one_of({"size": size}, {"scale_factor": scales}))}
    if mode in ("bilinear", "bicubic"):
        arguments |= {"antialias": draw(flags), "align_corners": draw(one_of(False, False, True))}
    elif mode == "lanczos":
        arguments["antialias"] = True
    dtypes = ("float32", "float64") if mode == "area" else ("uint8", "uint8", "float32", "float64")
    return Call("torch", (1, draw(one_of(1, 3, 4)), *lengths), draw(one_of(*dtypes)), arguments)


@st.composite
def pillow_calls(draw):
    (height, width), size, _ = draw(geometries())
    arguments = {"size": size[::-1], "resample": draw(one_of(*pillow_rules.FILTERS))}
    if draw(one_of(False, False, True)):
        left, top = draw(one_of(0, 0.1, 0.25)), draw(one_of(0, 0.37))
        arguments["box"] = left * width, top * height, draw(one_of(0.7, 1)) * width, height
    forms = {"L": "uint8", "RGB": "uint8", "RGBA": "uint8", "F": "float32", "I;16": "uint16"}
    mode = draw(one_of(*forms))
    channels = (len(mode),) if mode.startswith("RGB") else ()
    return Call("pillow", (height, width, *channels), forms[mode], {**arguments, "mode": mode})


@st.composite
def opencv_calls(draw):
    lengths, size, (fy, fx) = draw(geometries())
    arguments = draw(one_of({"dsize": size[::-1]}, {"dsize": None, "fx": fx, "fy": fy}))
    arguments = {**arguments, "interpolation": draw(one_of(*opencv_rules.RULES))}
    shape = *lengths, draw(one_of(2, 3, 4))
    return Call("opencv", shape, draw(one_of("uint8", "uint8", "float32")), arguments)


@st.composite
def onnx_calls(draw):
    lengths, size, scales = draw(geometries())
    arguments = draw(one_of({"sizes": (1, 1, *size)}, {"scales": (1, 1, *scales)}))
    arguments = {**arguments, "mode": draw(one_of("linear", "nearest", "cubic"))}
    arguments["coordinate_transformation_mode"] = draw(one_of(*COORDINATES[:5]))
    if arguments["mode"] == "nearest":
        roundings = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        arguments["nearest_mode"] = draw(one_of(*roundings))
    else:
        arguments["antialias"] = int(draw(flags))
    return Call("onnx", (1, 1, *lengths), "float32", arguments)


@st.composite
def topi_calls(draw):
    lengths, size, _ = draw(geometries())
    arguments = {"size": size, "method": draw(one_of("linear", "nearest_neighbor", "cubic"))}
    maps = "half_pixel", "asymmetric", "align_corners"
    arguments["coordinate_transformation_mode"] = draw(one_of(*maps))
    return Call("topi", (1, 1, *lengths), "float32", arguments)


@st.composite
def tensorflow_calls(draw):
    lengths, size, _ = draw(geometries())
    arguments = {"size": size, "method": draw(one_of(*tensorflow_rules.FILTERS))}
    return Call("tensorflow", (1, *lengths, 1), "float32", {**arguments, "antialias": draw(flags)})


def _flagged_calls(convention, methods, dtypes):
    @st.composite
    def calls(draw):
        lengths, size, _ = draw(geometries())
        chosen = draw(one_of({}, {"align_corners": True}, {"half_pixel_centers": True}))
        arguments = {"size": size, "method": draw(one_of(*methods)), **chosen}
        return Call(convention, (1, *lengths, 2), draw(one_of(*dtypes)), arguments)

    return calls()


@st.composite
def jax_calls(draw):
    method = draw(one_of("nearest", *jax_rules.RULES))
    # JAX's filters are dense matrices, of the input length times the output length.
    lengths, size, _ = draw(geometries() if method == "nearest" else geometries(longest=3000))
    arguments = {"out_shape": size, "method": method, "antialias": draw(flags)}
    return Call("jax", lengths, "float32", arguments)


CALLS = {
    "jax": jax_calls(),
    "onnx": onnx_calls(),
    "opencv": opencv_calls(),
    "pillow": pillow_calls(),
    "tensorflow": tensorflow_calls(),
    "tensorflow_v1": _flagged_calls("tensorflow_v1", tensorflow_rules.V1_METHODS, ["float32"]),
    "tflite": _flagged_calls(
        "tflite", ["bilinear", "nearest"], ["int8", "uint8", "int16", "float32"]
    ),
    "topi": topi_calls(),
    "torch": torch_calls(),
}


def assert_agrees(got, call, ignored=0):
    """A library's samples and fixed-point bytes must be the spec's, and its floats close."""
    x, spec = call.x, call.spec
    if (spec.gathers and spec.axes) or spec.arithmetic != "real" or "int" in call.dtype:
        return assert_matches(got, x, spec, foreign=spec.arithmetic == "real" and not spec.gathers)
    # A coordinate takes a few roundings, which an enlarging area filter magnifies by m / n.
    longest = sum(max(spec.shape[axis.axis], axis.length) for axis in spec.axes)
    error = np.finfo(call.dtype).eps * (64 + 2 * longest)
    np.testing.assert_allclose(got, resize(x, spec), rtol=0, atol=error + ignored, strict=True)
