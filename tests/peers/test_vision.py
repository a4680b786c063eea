"""`Preprocess` beside torchvision, Pillow, OpenCV and Hugging Face's image processors.

torchvision needs another build of torch than the other tests have, and the processors' settings
are downloaded. Run these with ``make test-peers-vision``.
"""

import json

import cv2
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from pipelines import MEAN, STD, assert_same, photo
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
    ours = Preprocess(256, crop=224, mode=mode, like="pillow", mean=MEAN, std=STD)
    for image in (Image.fromarray(photo(*size)) for size in SIZES):
        assert_same(ours(image), theirs(image).numpy())


def test_a_pil_image_of_several_blocks():
    image = Image.fromarray(photo(2448, 3264))
    theirs = v2.Compose([v2.Resize(256), v2.CenterCrop(224), *NORMALISE])
    ours = Preprocess(256, crop=224, like="pillow", mean=MEAN, std=STD)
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


@pytest.fixture(params=["torchvision", "pil"])
def backend(request):
    return request.param


def load(name, backend):
    return transformers.AutoImageProcessor.from_pretrained(name, backend=backend)


def compare(processor, backend, size, kept=np.s_[:], *, image, **options):
    """The processor's bytes must be ours, and its floats as close as float32 allows."""
    image = Image.fromarray(photo(*image))
    options["mode"] = Image.Resampling(processor.resample).name.lower()
    options["like"] = "pillow" if backend == "pil" else "torch"
    raw = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt")
    got = Preprocess(size, **options, dtype="uint8")([image])[kept]
    np.testing.assert_array_equal(got, raw["pixel_values"].numpy())
    # They scale by other operations than torchvision, which round in other places.
    got = Preprocess(size, **options, mean=processor.image_mean, std=processor.image_std)([image])
    want = processor(image, return_tensors="pt")["pixel_values"].numpy()
    np.testing.assert_allclose(got[kept], want, rtol=0, atol=1e-6)


def test_vit(backend):
    processor = load("google/vit-base-patch16-224", backend)
    for image in SIZES:
        compare(
            processor, backend, (processor.size["height"], processor.size["width"]), image=image
        )


def test_dinov2(backend):
    processor = load("facebook/dinov2-small", backend)
    size, crop = processor.size["shortest_edge"], processor.crop_size["height"]
    for image in set(SIZES) - {(256, 383), (97, 61), (1080, 1920)}:
        compare(processor, backend, size, crop=crop, image=image)
    # Of 159 spare columns, the processor drops 79 on the left and torchvision 80. The same happens
    # with 183 and 231 spare.
    compare(processor, backend, size, np.s_[..., 16:240, 79:303], image=(256, 383))
    compare(processor, backend, size, np.s_[..., 91:315, 16:240], image=(97, 61))
    compare(processor, backend, size, np.s_[..., 16:240, 115:339], image=(1080, 1920))


def test_detr(backend):
    processor = load("facebook/detr-resnet-50", backend)
    size, max_size = processor.size["shortest_edge"], processor.size["longest_edge"]
    for image in set(SIZES) - {(1080, 1920)}:
        compare(processor, backend, size, max_size=max_size, image=image)
    # Where the longer side is capped it rounds the shorter, 749.8, and torchvision truncates it.
    compare(processor, backend, (750, 1333), image=(1080, 1920))


def test_the_bench_suite_runs(capsys):
    words = "bench preprocess dataloader --cases 375x500-* --cases dataloader,tensor --images 50"
    assert main([*words.split(), "--rounds", "1", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [list(row["peers"]) for row in rows] == [["torchvision"]] * 4
