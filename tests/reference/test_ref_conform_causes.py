"""A report names the cause that the cases show, and none that they only allow."""

from dataclasses import replace

import numpy as np
import pytest

from topi_ref import assert_matches, conform, conventions, resize

MAP = "coordinate_transformation_mode"


def right(x, **arguments):
    return resize(x, conventions.onnx(x.shape, x.dtype, **arguments))


def causes(function, **options):
    options = {"dtype": "float32", "shrink": False, **options}
    return {failure.cause for failure in conform(function, "onnx", **options).failures}


def rounding(name, only_opset=None):
    def function(x, **arguments):
        spec = conventions.onnx(x.shape, x.dtype, **arguments)
        axes = tuple(replace(a, rule=replace(a.rule, rounding=name)) for a in spec.axes)
        changed = only_opset in (None, arguments.get("opset"))
        return resize(x, replace(spec, axes=axes) if changed else spec)

    return function


@pytest.mark.parametrize("name", ["half_down", "half_up"])
def test_cases_without_a_tie_do_not_say_where_ties_go(name):
    found = causes(rounding(name, only_opset=10), mode="nearest")
    assert found == {"nearest rounds to the closest sample"}


def test_cases_with_ties_settle_it_for_the_others():
    found = causes(rounding("half_even"), mode="nearest", rank=4)
    assert "nearest rounds ties to even" in found
    assert not found & {"nearest rounds ties up", "nearest rounds to the closest sample"}


def test_one_tie_that_two_rules_break_alike_names_neither():
    x = np.float32([5, 6, 7, 8])
    spec = conventions.onnx(x.shape, x.dtype, sizes=[1])  # At 1.5, up is also even.
    with pytest.raises(AssertionError, match="cause: ties between two samples went the other way"):
        assert_matches(x[2:3], x, spec)


def corners_of_onnx_1_19(x, **arguments):
    y = right(x, **arguments)
    if arguments.get(MAP) != "align_corners" or "scales" not in arguments:
        return y
    lengths = zip(x.shape, y.shape, arguments.pop("scales"), strict=True)
    ends = [(m - 1) / (n * scale - 1) if scale != 1 else 1 for n, m, scale in lengths]
    crop = {MAP: "tf_crop_and_resize", "roi": [0] * x.ndim + ends, "sizes": y.shape}
    return right(x, **arguments | crop)


def test_what_onnx_1_19_expects_of_align_corners_is_excused_or_named():
    row = np.float32([1, 2, 3, 4])
    old = corners_of_onnx_1_19(row, scales=[0.6], mode="linear", **{MAP: "align_corners"})
    np.testing.assert_allclose(old, [1, 3.142857])
    options = {"mode": ["nearest", "cubic"], "rank": 4}
    assert not causes(corners_of_onnx_1_19, **options)
    (cause,) = causes(corners_of_onnx_1_19, strict=True, **options)
    assert "ONNX 1.19" in cause


def cubic_with_int(x, sizes=None, mode=None, antialias=0, **others):
    """Takes int(x) for floor(x), and drops antialias, as MNN 3.6.1 does."""
    if others or not sizes:
        raise NotImplementedError
    y = x.astype(float)
    for axis, (n, m) in enumerate(zip(x.shape, sizes, strict=True)):
        at = (np.arange(m) + 0.5) * n / m - 0.5
        t = np.abs(at % 1 - np.arange(-1, 3)[:, None])
        near, far = (1.25 * t - 2.25) * t * t + 1, -0.75 * (((t - 5) * t + 8) * t - 4)
        read = (at.astype(int) + np.arange(-1, 3)[:, None]).clip(0, n - 1)
        sums = (np.moveaxis(y, axis, -1)[..., read] * np.where(t <= 1, near, far)).sum(-2)
        y = np.moveaxis(sums, -1, axis)
    return y.astype(x.dtype)


def test_a_truncated_coordinate_is_named_alone_and_beside_another_bug():
    assert causes(cubic_with_int, mode="cubic") == {
        "negative coordinates were truncated towards zero, not floored",
        "antialias was dropped",
    }


def test_a_default_mode_of_linear_is_not_taken_for_chance():
    def function(x, mode="linear", **arguments):
        y = right(x, mode=mode, **arguments)
        return y**2 if x.shape[-1] == 7 else y  # More failures, of no known cause.

    assert "the filter was linear" in causes(function, mode="nearest", rank=4)


def test_weights_of_seven_bits_are_named(rng):
    x = rng.integers(-128, 128, (9, 7), "int8")
    at = (np.arange(11) + 0.5) * 7 / 11 - 0.5
    left, right = (x[:, (np.floor(at).astype(int) + k).clip(0, 6)] for k in (0, 1))
    got = np.rint((left * np.floor((1 - at % 1) * 128) + right * np.floor(at % 1 * 128)) / 128)
    spec = conventions.onnx(x.shape, x.dtype, sizes=(9, 11), mode="linear")
    with pytest.raises(AssertionError, match="cause: the weights of axis 1 were cut to 7 bits"):
        assert_matches(got.astype("int8"), x, spec)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_weight_taken_from_a_truncated_coordinate_is_named(dtype, rng):
    x = rng.integers(64, 192, (9, 7)).astype(dtype)
    at = (np.arange(11) + 0.5) * 7 / 11 - 0.5
    left = at.astype(int)  # The first output gets a negative weight.
    got = x[:, left] * (1 - at + left) + x[:, np.minimum(left + 1, 6)] * (at - left)
    spec = conventions.onnx(x.shape, dtype, sizes=(9, 11), mode="linear")
    with pytest.raises(AssertionError, match=r"cause: the border was extrapolated.*at the start"):
        assert_matches((got.round() if dtype == "uint8" else got).astype(dtype), x, spec)
