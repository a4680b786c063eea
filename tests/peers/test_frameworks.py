"""The conventions of TensorFlow, JAX and TFLite against the libraries: ``make test-peers``."""

import numpy as np
import pytest
from hypothesis import assume
from peers import PEERS
from strategies import CALLS, assert_agrees, examples, for_all

import topi_ref
from topi_ref import assert_matches, conform, conventions, identify, resize
from topi_ref.conventions import jax_rules, tensorflow_rules

tf, jax = pytest.importorskip("tensorflow"), pytest.importorskip("jax")
FLAGS = {}, {"align_corners": True}, {"half_pixel_centers": True}
LONG = [(1201, 999), (1001, 3072), (30000, 17011)]
"""Lengths at which float32 coordinates are well off the exact ones."""


def images(rng, count, dtype="float32"):
    """Noise, each with a size to resize it to."""
    shapes = [((3, n), (2, m)) for n, m in LONG] + rng.integers(1, 40, (count, 2, 2)).tolist()
    for source, size in shapes:
        unit = rng.random((1, *source, rng.integers(1, 5)))
        if dtype != "float32":
            unit = np.iinfo(dtype).min + np.floor(unit * 2.0 ** np.iinfo(dtype).bits)
        yield unit.astype(dtype), tuple(size)


def compared(convention, x, **arguments):
    """The spec, and the largest difference of the library's result, which must match it."""
    got = PEERS[convention](x, **arguments)
    spec = getattr(conventions, convention)(x.shape, x.dtype, **arguments)
    assert_matches(got, x, spec, foreign=not spec.gathers)
    return spec, np.abs(got.astype(float) - resize(x, spec)).max()


@pytest.mark.parametrize("convention", PEERS)
def test_a_library_passes_its_own_cases(convention):
    report = conform(PEERS[convention], convention)
    assert report.ok and not report.unsupported, report


@examples(100, 1500)
@pytest.mark.parametrize("convention", PEERS)
def test_random_calls_of_any_length(convention, count):
    def check(call):
        if convention == "tflite":  # Its step may drift out of the input.
            assume(
                all(a.origin + (a.length - 1) * a.step < call.shape[a.axis] for a in call.spec.axes)
            )
        assert_agrees(PEERS[convention](call.x, **call.arguments), call)

    for_all(CALLS[convention], count, check)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", tensorflow_rules.FILTERS)
def test_tensorflow(method, antialias, rng):
    for x, size in images(rng, 20):
        spec, error = compared("tensorflow", x, size=size, method=method, antialias=antialias)
        if x.shape[2] < 40 or spec.axes[0].rule.phases:
            assert error < 1e-5, spec


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32"])
def test_a_tensors_own_shape_and_dtype_describe_it(dtype):
    x = tf.zeros((4, 5, 3), dtype)
    expected = conventions.tensorflow((4, 5, 3), dtype, (2, 3))
    assert conventions.tensorflow(x.shape, x.dtype, tf.constant([2, 3])) == expected


@pytest.mark.parametrize("flags", FLAGS, ids=str)
@pytest.mark.parametrize("method", tensorflow_rules.V1_METHODS)
def test_tensorflow_v1(method, flags, rng):
    for x, size in images(rng, 20):
        spec, error = compared("tensorflow_v1", x, size=size, method=method, **flags)
        if x.shape[2] < 40 or method == "bicubic":
            assert error < 1e-5, spec


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", jax_rules.RULES)
def test_jax(method, antialias, rng):
    for shape, out_shape in rng.integers(1, 12, (2, 2, 3)).tolist():
        x = rng.random(shape, "float32")
        assert compared("jax", x, out_shape=out_shape, method=method, antialias=antialias)[1] < 1e-5


@pytest.mark.parametrize("flags", FLAGS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int16"])
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_tflite(method, dtype, flags, rng):
    for x, size in images(rng, 20, dtype):
        spec = conventions.tflite(x.shape, dtype, size, method, **flags)
        ends = [(a.origin + (a.length - 1) * a.step) / x.shape[a.axis] for a in spec.axes]
        if max(ends, default=0) < 1:  # Otherwise its step has drifted out of the input.
            compared("tflite", x, size=size, method=method, **flags)


@pytest.mark.parametrize(
    "line",
    [
        'tf.image.resize(x[None], size=(5, 9), method="gaussian", antialias=True).numpy()[0]',
        "tf.compat.v1.image.resize_bicubic(x[None], size=(5, 9), align_corners=True).numpy()[0]",
        'np.asarray(jax.image.resize(x, (5, 9, 3), method="lanczos5"))',
    ],
)
def test_every_line_of_identify_reproduces_the_output(line, rng):
    x = rng.random((7, 6, 3), "float32")
    names = {"np": np, "tf": tf, "jax": jax, "topi_ref": topi_ref, "x": x}
    matches = identify(x, y := eval(line, names))
    assert line in [match.name for match in matches if match.rank == 1]
    for match in [match for match in matches if match.library in ("TensorFlow", "JAX")]:
        np.testing.assert_allclose(eval(match.name, names), y, atol=1e-5)
