"""conventions.onnx against ONNX's node tests, onnx.reference and onnxruntime."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import CASES
from packaging.version import Version
from size_pairs import sweep

from topi_ref import assert_matches, conventions, resize
from topi_ref.diagnose.compare import compare

MAPS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
FILTERS = [
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    {"mode": "cubic", "antialias": 1},
]
METHODS = [*FILTERS, *({"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS)]
ENGINES = ["reference", "onnxruntime"]
OLD_ONNX = Version(onnx.__version__) < Version("1.24")  # Python 3.10 has no newer one.


def maps_of(engine):
    """The coordinate modes to compare.

    The old reference takes the unrounded length n * scale in align_corners, and puts the single
    output of pytorch_half_pixel at -0.5.
    """
    faulty = ("align_corners", "pytorch_half_pixel") if engine == "reference" and OLD_ONNX else ()
    return [name for name in MAPS if name not in faulty]


def label(options):
    return "-".join(value if isinstance(value, str) else name for name, value in options.items())


def runner(engine, given, opset=19, **attributes):
    """A function that runs one node on x and the inputs named in ``given``, with its spec."""
    order = ["scales"] if opset < 11 else ["roi", "scales", "sizes"]
    types = {name: "int64" if name == "sizes" else "float32" for name in ["x", *given]}
    names = [name if name in given else "" for name in order]
    node = helper.make_node(
        "Upsample" if opset < 10 else "Resize", ["x", *names], ["y"], **attributes
    )
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)
        for name, dtype in types.items()
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "resize", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    if engine == "reference":
        session = ReferenceEvaluator(model)
    else:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(x, **values):
        feed = {name: np.asarray(v, types[name]) for name, v in {"x": x, **values}.items()}
        spec = conventions.onnx(x.shape, x.dtype, opset=opset, **values, **attributes)
        return session.run(None, feed)[0], spec

    return run


def without_known_faults(engine, got, x, spec):
    """``got``, for an identity matrix, with the columns put right where the engine is at fault."""
    (axis,), got, want = spec.axes, got.copy(), resize(x, spec)
    for i in range(axis.length):
        at = axis.origin + i * axis.step
        if engine == "reference" and at.denominator == 1:
            # A float64 coordinate just past a whole number moves the window back by one sample.
            moved = replace(spec, axes=(replace(axis, origin=axis.origin - 1),))
            if np.allclose(got[..., i], resize(x, moved)[..., i], rtol=0, atol=1e-6):
                got[..., i] = want[..., i]
        if axis.rule.edge == "renormalize" and at > len(x[0, 0]) - 0.5:
            # Hardly any weight is left inside, and dividing by it magnifies float32's rounding.
            np.testing.assert_allclose(got[..., i], want[..., i], rtol=0, atol=1e-3)
            got[..., i] = want[..., i]
    return got


def test_there_are_forty_node_tests():
    assert len(CASES) == 40


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    if OLD_ONNX and "downsample_scales" in case.name and case.name.endswith("align_corners"):
        pytest.skip("before ONNX 1.24, these expect the unrounded length n * scale")
    np.testing.assert_allclose(resize(case.x, case.spec), case.expected, rtol=1e-5, atol=1e-6)


@sweep
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", METHODS, ids=label)
def test_weights(pairs, engine, method):
    # With sizes, half_pixel_symmetric is half_pixel, and so is pytorch_half_pixel unless m is 1.
    for name in maps_of(engine):
        run = runner(engine, ["sizes"], coordinate_transformation_mode=name, **method)
        for n, m in pairs:
            if m == 1 or name in ("half_pixel", "asymmetric", "align_corners"):
                x = np.eye(n, dtype="float32")[None, None]
                got, spec = run(x, sizes=[1, 1, n, m])
                if not compare(got, x, spec, foreign=True).ok:
                    assert_matches(
                        without_known_faults(engine, got, x, spec), x, spec, foreign=True
                    )


def test_onnx_reference_misses_a_whole_coordinate_by_a_sample():
    x = np.arange(7, dtype="float32")
    got, spec = runner("reference", ["sizes"], mode="linear")(x, sizes=[17])
    assert (got[8], resize(x, spec)[8]) == (2, 3)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", METHODS, ids=label)
def test_fractional_scales(engine, method, rng):
    x = rng.random((1, 2, 7, 11), "float32")
    for name in maps_of(engine):
        run = runner(engine, ["scales"], coordinate_transformation_mode=name, **method)
        for scales in ((1.7, 0.6), (0.45, 2.25), (1.3, 1.5)):
            got, spec = run(x, scales=[1, 1, *scales])
            assert_matches(got, x, spec, foreign=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_and_fill(engine, mode, rng):
    # onnx.reference filters the fill along the next axis, which only a zero survives exactly.
    fill = 0.0 if (engine, mode) == ("reference", "cubic") else 7.0
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": fill}
    run, x = runner(engine, ["roi", "sizes"], mode=mode, **options), rng.random((1, 2, 6, 9), "f4")
    for top, left, bottom, right in ((0.1, 0.2, 0.8, 0.9), (-0.2, 0.3, 0.7, 1.3), (0.9, 0, 0.1, 1)):
        for size in ((5, 7), (1, 12)):
            got, spec = run(x, roi=[0, 0, top, left, 1, 1, bottom, right], sizes=[1, 2, *size])
            assert_matches(got, x, spec, foreign=True)


def test_a_kept_aspect_ratio_that_empties_an_axis_is_refused():
    with pytest.raises(ValueError, match="not_larger takes scale 1/4, which leaves no samples"):
        conventions.onnx((1, 8), "float32", sizes=[1, 2], keep_aspect_ratio_policy="not_larger")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({}, "exactly one of"),
        ({"scales": [1, 2], "sizes": [4, 8]}, "exactly one of"),
        ({"scales": [2]}, "2 entries"),
        ({"scales": [1, 2], "colour": 1}, "unknown attribute 'colour'"),
        ({"scales": [1, 2], "mode": "area"}, "unknown mode"),
        ({"scales": [1, 2], "opset": 13, "antialias": 1}, "needs opset 18"),
        ({"scales": [1, 0.5], "opset": 9}, "at least 1"),
        ({"scales": [2, 2], "axes": [1, -1]}, "distinct"),
        ({"sizes": [4, 8], "coordinate_transformation_mode": "tf_crop_and_resize"}, "needs a roi"),
    ],
)
def test_invalid_nodes_are_refused(arguments, reason):
    with pytest.raises(ValueError, match=reason):
        conventions.onnx((4, 4), "float32", **arguments)
