"""`Preprocess` beside torchvision, Pillow and OpenCV.

torchvision needs another build of torch than the other tests have: run ``make test-peers-vision``.
"""

import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pipelines import MEAN, STD, assert_same, photo
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from resize_tvm import Preprocess
from resize_tvm.cli import main

SIZES = [(375, 500), (500, 333), (256, 383), (224, 224), (97, 61), (1080, 1920), (1500, 400)]
NORMALISE = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]


def tensor(x):
    return torch.from_numpy(x).permute(2, 0, 1)


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [
        *((mode, antialias) for mode in ("bilinear", "bicubic") for antialias in (True, False)),
        *((mode, True) for mode in ("nearest", "nearest-exact", "lanczos")),
    ],
)
def test_resize_centre_crop_and_normalise(mode, antialias):
    mode = InterpolationMode(mode)
    theirs = v2.Compose([v2.Resize(256, mode, antialias=antialias), v2.CenterCrop(224), *NORMALISE])
    ours = Preprocess(256, crop=224, mode=mode, antialias=antialias, mean=MEAN, std=STD)
    for image in (tensor(photo(*size)) for size in SIZES):
        assert torch.equal(ours(image), theirs(image))
        assert torch.equal(ours(image.contiguous()), theirs(image.contiguous()))


@pytest.mark.parametrize("mode", ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"])
def test_torchvision_on_pil_images_is_pillow(mode):
    theirs = v2.Compose([v2.Resize(256, InterpolationMode(mode)), v2.CenterCrop(224), *NORMALISE])
    ours = Preprocess(256, crop=224, mode=mode, mean=MEAN, std=STD)
    for image in (Image.fromarray(photo(*size)) for size in SIZES):
        assert_same(ours(image), theirs(image).numpy())


def test_a_pil_image_of_several_blocks():
    image = Image.fromarray(photo(2448, 3264))
    theirs = v2.Compose([v2.Resize(256), v2.CenterCrop(224), *NORMALISE])
    ours = Preprocess(256, crop=224, mean=MEAN, std=STD)
    assert_same(ours(image), theirs(image).numpy())


def test_max_size_and_a_crop_that_pads():
    theirs = v2.Compose([v2.Resize(200, max_size=300), v2.CenterCrop((225, 250)), *NORMALISE])
    ours = Preprocess(200, max_size=300, crop=(225, 250), mean=MEAN, std=STD)
    for image in (tensor(photo(*size)) for size in SIZES):
        assert torch.equal(ours(image), theirs(image))


@pytest.mark.parametrize("like", ["torch", "pillow"])
def test_random_resized_crop(like):
    crop = v2.RandomResizedCrop(224)
    theirs, ours = (
        v2.Compose([crop, *NORMALISE]),
        Preprocess((224, 224), like=like, mean=MEAN, std=STD),
    )
    for seed in range(40):
        x = photo(*SIZES[seed % len(SIZES)])
        image = tensor(x) if like == "torch" else Image.fromarray(x)
        torch.manual_seed(seed)
        box = crop.get_params(image, crop.scale, crop.ratio)
        torch.manual_seed(seed)
        assert_same(np.asarray(ours(image, box=box)), theirs(image).numpy())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_rounded_from_float32(dtype):
    image, theirs = tensor(photo(375, 500)), v2.Compose([v2.Resize(256), *NORMALISE])
    assert torch.equal(
        Preprocess(256, mean=MEAN, std=STD, dtype=dtype)(image), theirs(image).to(dtype)
    )


@pytest.mark.parametrize(
    "mode", ["NEAREST", "NEAREST_EXACT", "LINEAR", "LINEAR_EXACT", "CUBIC", "AREA", "LANCZOS4"]
)
def test_a_letterbox_like_opencv(mode):
    flag = getattr(cv2, f"INTER_{mode}")
    ours = Preprocess(320, pad=114, like="opencv", mode=flag, dtype="uint8", layout="HWC")
    for x in (photo(*size) for size in [*SIZES, (480, 640), (320, 200)]):
        scale = 320 / max(x.shape[:2])
        rows, columns = (round(n * scale) for n in x.shape[:2])
        top, left = (320 - rows) // 2, (320 - columns) // 2
        margins = top, 320 - rows - top, left, 320 - columns - left
        small = cv2.resize(x, (columns, rows), interpolation=flag)
        want = cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3)
        # The convention has OpenCV's very bytes in these modes, and is within 1 in the others.
        exact = mode.startswith(("NEAREST", "LINEAR"))
        assert np.abs(ours(x).astype(int) - want).max() <= (0 if exact else 1)


@pytest.mark.parametrize("mode", ["bilinear", "nearest-exact"])
def test_masks_and_clips(mode):
    mode = InterpolationMode(mode)
    theirs = v2.Compose([v2.Resize(256, mode), v2.CenterCrop((224, 300)), *NORMALISE])
    ours = Preprocess(256, crop=(224, 300), mode=mode, mean=MEAN, std=STD)
    for x in (tensor(photo(*size, 6)) for size in SIZES):
        for mask in (tv_tensors.Mask(x[0]), tv_tensors.Mask(x)):
            assert type(ours(mask)) is tv_tensors.Mask and torch.equal(ours(mask), theirs(mask))
        clip = tv_tensors.Video(x.unflatten(0, (2, 3)))
        assert torch.equal(ours(clip), theirs(clip))


def test_the_bench_suite_runs(capsys):
    words = "bench preprocess dataloader --cases 375x500-* --cases dataloader,tensor --images 50"
    assert main([*words.split(), "--rounds", "1", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [list(row["peers"]) for row in rows] == [["torchvision"]] * 4
