"""conventions.pillow and conventions.opencv against the libraries themselves."""

from enum import IntEnum

import cv2
import numpy as np
import PIL
import pytest
from packaging.version import Version
from PIL import Image
from size_pairs import sweep

from topi_ref import assert_matches, conventions, resize

RESAMPLE = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
INTERPOLATION = ["nearest", "nearest-exact", "linear", "linear-exact", "cubic", "lanczos4", "area"]
MKS2013 = IntEnum("Resampling", {"MKS2013": 6}).MKS2013  # Only Pillow 13 has it.
COUNTS = pytest.mark.parametrize("count", [20, pytest.param(1500, marks=pytest.mark.exhaustive)])


def check_pillow(x, size, name, box=None):
    resample = Image.Resampling[name.upper()]
    image = Image.fromarray(x)
    made = {"mode": image.mode, "version": PIL.__version__}
    spec = conventions.pillow(x.shape, x.dtype, size, resample, box, **made)
    assert_matches(np.asarray(image.resize(size, resample, box)), x, spec)


def check_opencv(x, name, dsize=None, **factors):
    interpolation = getattr(cv2, f"INTER_{name.upper().replace('-', '_')}")
    got = cv2.resize(x, dsize, interpolation=interpolation, **factors)
    spec = conventions.opencv(x.shape, x.dtype, dsize, interpolation=interpolation, **factors)
    assert spec == conventions.opencv(x.shape, x.dtype, dsize, interpolation=name, **factors)
    # Halving an odd length leaves a last row or column that OpenCV averages on its own.
    ragged = factors == {"fx": 0.5, "fy": 0.5} and 3 in (x.shape[0] % 4, x.shape[1] % 4)
    inexact = ragged or (name in ("cubic", "lanczos4", "area") and spec.arithmetic == "real")
    if x.dtype == np.uint8 and inexact:
        assert np.abs(got.astype(int) - resize(x, spec)).max() <= 1, spec
    else:
        assert_matches(got, x, spec, foreign=not spec.gathers)


@sweep
@pytest.mark.parametrize("name", RESAMPLE)
def test_pillow_weights_and_bytes(pairs, name, rng):
    noise = rng.integers(0, 256, (256, 64), np.uint8)
    for n, m in pairs:
        check_pillow(np.eye(n, dtype="float32"), (m, n), name)
        check_pillow(noise[:, :n].copy(), (m, 256), name)


@sweep
def test_pillow_nearest_in_16_bits(pairs):
    for n, m in pairs:
        check_pillow(np.arange(n, dtype="uint16")[None], (m, 1), "nearest")


@COUNTS
@pytest.mark.parametrize("name", RESAMPLE)
def test_pillow_pass_order_and_box(count, name, rng):
    for turn in range(count):
        height, width, *size = rng.integers(1, 60, 4).tolist()
        left, right = np.sort(rng.random(2) * width)
        top, bottom = np.sort(rng.random(2) * height)
        box = [None, (left, top, right, bottom), (int(left), int(top), width, height)][turn % 3]
        shape = height, width, (3, 4, 3, 2)[turn % 4]
        check_pillow(rng.integers(0, 256, shape, np.uint8), size, name, box)


@pytest.mark.parametrize(
    ("version", "first_axes"),
    [(11, [1, 1]), ("12.1.1", [1, 1]), ("12.2.0", [1, 0]), (12, [1, 0]), ("13.0.0.dev0", [0, 0])],
)
def test_the_release_of_pillow_decides_which_pass_is_first(version, first_axes):
    shapes = (500, 333), (500, 4)  # a portrait, and a strip over a hundred times as tall as wide
    specs = [conventions.pillow(shape, "uint8", (224, 224), version=version) for shape in shapes]
    assert [spec.axes[0].axis for spec in specs] == first_axes


@pytest.mark.parametrize("name", ["lanczos", "hamming", "bicubic"])
def test_pillow_rounds_and_clips_16_bits_after_each_pass(name, rng):
    if name != "hamming" and Version(PIL.__version__) < Version("12.3"):
        pytest.skip("before 12.3, Pillow clips only the high byte of an overshoot")
    check_pillow(rng.integers(0, 2, (20, 20), np.uint16) * np.uint16(65535), (13, 15), name)


@pytest.mark.parametrize("name", ["linear", "linear-exact"])
@pytest.mark.parametrize(
    ("shape", "dsize"),
    [
        ((3, 4097), (4096, 5)),  # coordinates that lie between two float32
        ((3, 1501), (256, 512)),  # weights that lie between two entries of the table
        ((1, 9, 3), (20, 7)),
        ((6, 9, 3), (9, 11)),
        *(((10, 14, channels), (7, 5)) for channels in (2, 3, 4, 5)),
    ],
)
def test_opencv_bytes(shape, dsize, name, rng):
    check_opencv(rng.integers(0, 256, shape, np.uint8), name, dsize)


@sweep
@pytest.mark.parametrize("name", INTERPOLATION)
def test_opencv_weights(pairs, name):
    for n, m in pairs:
        check_opencv(np.eye(n, dtype="float32"), name, (m, n))


@sweep
def test_opencv_area_stops_averaging_when_the_other_axis_grows(pairs):
    for n, m in pairs:
        check_opencv(np.eye(n, dtype="float32"), "area", (m, n + 1))


@COUNTS
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", INTERPOLATION)
def test_opencv_sizes_and_scales(count, dtype, name, rng):
    for turn in range(count):
        height, width, *size = rng.integers(3, 60, 4).tolist()
        x = (rng.random((height, width, 3)) * 255).astype(dtype)
        if turn % 2:
            check_opencv(x, name, size)
        else:
            fx, fy = rng.choice([0.25, 0.3, 0.5, 0.7, 1, 1.01, 1.5, 1.7, 2], 2).tolist()
            check_opencv(x, name, fx=fx, fy=fy)


@pytest.mark.parametrize(
    ("convention", "shape", "arguments", "reason"),
    [
        ("pillow", (1, 3, 4, 4), {"size": (2, 2)}, r"\(H, W\) or \(H, W, C\)"),
        ("pillow", (4, 4), {"size": 2}, "sequence"),
        ("pillow", (4, 4), {"size": (0, 2)}, "at least 1"),
        ("pillow", (4, 4), {"size": (2, 2), "resample": MKS2013}, "MKS2013"),
        ("pillow", (4, 4), {"size": (2, 2), "box": (0, 0, 5, 4)}, "must lie in the image"),
        ("pillow", (4, 4), {"size": (2, 2), "reducing_gap": 2.0}, "reducing_gap"),
        ("pillow", (4, 4, 3), {"size": (2, 2), "mode": "RGBA"}, r"RGBA is uint8 of shape .H, W, 4"),
        ("pillow", (4, 4), {"size": (2, 2), "mode": "rgb"}, "unknown mode 'rgb'"),
        ("pillow", (4, 4), {"size": (2, 2), "version": "new"}, "must be a Pillow release"),
        ("pillow", (4, 4), {"size": (2, 2), "version": 9}, "oldest known Pillow is 11"),
        ("opencv", (4, 4), {}, "dsize or both"),
        ("opencv", (4, 4), {"fx": 2}, "fy must be above 0"),
        ("opencv", (4, 4), {"fx": 0.1, "fy": 1}, "leaves no samples"),
        ("opencv", (4, 4), {"dsize": (2, 2), "interpolation": 9}, "unknown interpolation 9"),
    ],
)
def test_invalid_calls_are_refused(convention, shape, arguments, reason):
    with pytest.raises(ValueError, match=reason):
        getattr(conventions, convention)(shape, "uint8", **arguments)
