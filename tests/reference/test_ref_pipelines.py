"""identify on a model's input: the line that it prints must give that input again."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

import topi_ref
from resize_tvm.cli import main

NAMES = {"np": np, "cv2": cv2, "torch": torch, "F": F, "Image": Image, "topi_ref": topi_ref}
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
NORMALISE = "divide by 255; subtract [0.485, 0.456, 0.406]; divide by [0.229, 0.224, 0.225]"


def pillow(x, height, width):
    return np.asarray(Image.fromarray(x).resize((width, height)))


def normalised(y):
    return (y / np.float32(255) - MEAN) / STD


def classifier(x):
    return normalised(pillow(x, 36, 54)[2:34, 11:43]).transpose(2, 0, 1)[None]


def letterbox(x, colour):
    return cv2.copyMakeBorder(cv2.resize(x, (40, 27)), 6, 7, 0, 0, 0, value=colour)


def in_floats(x):
    tensor = torch.from_numpy(normalised(x)).permute(2, 0, 1)[None]
    return F.interpolate(tensor, (24, 24), mode="bilinear", antialias=True).numpy()


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.exhaustive)


PIPELINES = [
    (
        classifier,
        "Pillow",
        f"resize to 36x54; centre crop to 32x32; cast to float32; {NORMALISE}; HWC to NCHW",
    ),
    (
        lambda x: letterbox(x, (114,) * 3)[..., ::-1].transpose(2, 0, 1) / np.float32(255),
        "OpenCV",
        "resize to 27x40; swap RGB and BGR; letterbox to 40x40 with 114; cast to float32; "
        "divide by 255; HWC to CHW",
    ),
    (in_floats, "torch", f"cast to float32; resize to 24x24; {NORMALISE}; HWC to NCHW"),
    (normalised, "NumPy", f"no resize; cast to float32; {NORMALISE}"),
    (
        lambda x: (pillow(x, 20, 30) - np.float32(128)).astype("int8")[None],
        "Pillow",
        "resize to 20x30; cast to float32; subtract 128; cast to int8; HWC to NHWC",
    ),
    (
        lambda x: np.asarray(ImageOps.fit(Image.fromarray(x), (23, 22))) / np.float32(255),
        "Pillow",
        "centre crop to the output's shape; resize to 22x23; cast to float32; divide by 255",
    ),
    slow(lambda x: pillow(x, 20, 30).T, "Pillow", "resize to 20x30; HWC to CWH"),
    slow(lambda x: pillow(x[:, 15:75], 20, 20), "Pillow", "centre crop to 60x60; resize to 20x20"),
    slow(
        lambda x: cv2.resize(x, (40, 45))[6:38, 4:36],
        "OpenCV",
        "resize to 45x40; centre crop to 32x32",
    ),
    slow(
        lambda x: letterbox(x, (124, 116, 104)),
        "OpenCV",
        "resize to 27x40; cast to float32; letterbox to 40x40 with [124, 116, 104]; cast to uint8",
    ),
    slow(
        lambda x: np.pad(normalised(pillow(x, 20, 30)), [(0, 12), (0, 2), (0, 0)]),
        "Pillow",
        f"resize to 20x30; cast to float32; {NORMALISE}; letterbox to 32x32 with 0",
    ),
    slow(  # OpenCV's cubic bytes are within 1 of the reference's.
        lambda x: (cv2.resize(x, (30, 30), interpolation=2) / 127.5 - 1).astype("float16"),
        "OpenCV",
        "resize to 30x30; cast to float32; divide by 255; subtract 0.5; divide by 0.5; "
        "cast to float16",
    ),
]


@pytest.fixture(params=["noise", slow("smooth")])
def image(request, rng):
    x = rng.integers(0, 256, (60, 90, 3), "uint8")
    return x if request.param == "noise" else pillow(x[:9, :12], 60, 90)


@pytest.mark.parametrize(("pipeline", "library", "steps"), PIPELINES, ids=range(len(PIPELINES)))
def test_the_steps_are_recovered(image, pipeline, library, steps):
    y = pipeline(image)
    matches = topi_ref.identify(image, y)
    match = next(match for match in matches if match.library == library and match.rank == 1)
    assert "; ".join(match.steps) == steps and steps in str(matches)
    again = eval(match.name, {**NAMES, "x": image})
    np.testing.assert_allclose(again, y, rtol=0, atol=1e-5, strict=True)


@pytest.mark.exhaustive
def test_the_nearest_miss_has_the_steps_too(image):
    y = classifier(image)
    y[0, 0, 9, 9] += 0.5
    matches = topi_ref.identify(image, y)
    assert not matches and "centre crop to 32x32" in matches.closest.steps
    assert topi_ref.identify(image, classifier(image[::-1])).closest is None


def test_explain_prints_the_steps(tmp_path, rng, capsys):
    x = rng.integers(0, 256, (20, 30, 3), "uint8")
    Image.fromarray(x).convert("RGBA").save(tmp_path / "x.png")
    np.save(tmp_path / "y.npy", pillow(x, 8, 9)[None] / np.float32(255))
    assert main(["explain", str(tmp_path / "x.png"), str(tmp_path / "y.npy")]) == 0
    steps = "# Steps: resize to 8x9; cast to float32; divide by 255; HWC to NHWC\n"
    assert capsys.readouterr().out.startswith(steps)
