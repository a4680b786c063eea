"""Whole programs that `processes` times, each written once for us and for the peer.

``python -m resize_tvm.tools.bench.programs PROGRAM LIBRARY SIDE COUNT`` runs one. It prints a line
of JSON and then waits for its input to close, so that its memory can be read. This module imports
only NumPy, so a program loads nothing that a user's would not.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SIZE = 224, 224
_SIDES = 240, 1600
_CLIENTS = 8
_FILES, _WORKERS, _BATCH, _EPOCHS = 50, 2, 25, 3
Outcome = tuple[list[float], Any]
"""A program's timings in seconds, and its last result."""


def distinct_sizes(count: int, *sides: tuple[int, int]) -> list[tuple[int, ...]]:
    """Returns ``count`` different sizes, whose lengths are log-uniform within ``sides``."""
    low, high = np.log(sides).T
    drawn = np.exp(np.random.default_rng(0).uniform(low, high, (20 * count, len(sides))))
    found = list(dict.fromkeys(map(tuple, drawn.round().astype(int).tolist())))
    # Long runs on a narrow range run out of sizes, and then meet each again much later.
    return [found[k % len(found)] for k in range(count)]


def _resizer(library: str, ours: bool) -> Callable[[np.ndarray], Any]:
    """Returns a function that resizes an HWC array as a user of ``library`` would."""
    if library == "torch":
        import torch

        home: Any = import_module("resize_tvm") if ours else torch.nn.functional
        call = partial(home.interpolate, size=_SIZE, mode="bilinear", antialias=True)
        return lambda x: call(torch.from_numpy(x[None]).permute(0, 3, 1, 2))
    resize = import_module("resize_tvm").resize if ours else None
    if library == "pillow":
        from PIL import Image

        if resize:
            return lambda x: resize(Image.fromarray(x), "pillow", _SIZE)
        return lambda x: Image.fromarray(x).resize(_SIZE)
    if resize:
        return lambda x: resize(x, "opencv", _SIZE)
    return partial(import_module("cv2").resize, dsize=_SIZE)


def _photographs(count: int) -> list[np.ndarray]:
    noise = np.random.default_rng(0).integers(0, 256, 3 * _SIDES[1] ** 2, np.uint8)
    return [noise[: h * w * 3].reshape(h, w, 3) for h, w in distinct_sizes(count, _SIDES, _SIDES)]


def startup(library: str, ours: bool, count: int) -> Outcome:
    """Resizes one image. It has no timings, because the whole process is timed."""
    x = np.resize(np.arange(251, dtype=np.uint8), (480, 640, 3))
    return [], _resizer(library, ours)(x)


def sizes(library: str, ours: bool, count: int) -> Outcome:
    """Times ``count`` photographs of as many sizes, with every import but that of torch."""
    import torch  # noqa: F401

    images, start = _photographs(count), time.perf_counter()
    resize = _resizer(library, ours)
    for image in images:
        result = resize(image)
    return [time.perf_counter() - start], result


def server(library: str, ours: bool, count: int) -> Outcome:
    """Gives the 99th percentile of the time that a busy pool of threads spends on a request."""
    from concurrent.futures import ThreadPoolExecutor

    resize, images = _resizer(library, ours), _photographs(count)

    def handle(image: np.ndarray) -> float:
        start = time.perf_counter()
        resize(image)
        return time.perf_counter() - start

    with ThreadPoolExecutor(_CLIENTS) as pool:
        seconds = list(pool.map(handle, images))
    return [float(np.percentile(seconds, 99))], resize(images[-1])


def classifier(source: str, ours: bool, box: tuple[int, ...] | None = None) -> Any:
    """Returns our pipeline or torchvision's, for a "pil" or "tensor" image and an optional box.

    A ``source`` that ends in "-training" crops and flips at random.
    """
    if ours and box:
        return partial(import_module("resize_tvm").Preprocess(_SIZE, mean=MEAN, std=STD), box=box)
    import torch
    from torchvision.transforms import v2

    steps = [v2.Resize(256), v2.CenterCrop(_SIZE)]
    if box:
        steps = [lambda image: v2.functional.resized_crop(image, *box, _SIZE)]
    if source.endswith("-training"):
        steps = [v2.RandomResizedCrop(_SIZE), v2.RandomHorizontalFlip()]
    steps += [v2.PILToTensor()] if "pil" in source else []
    theirs = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    return import_module("resize_tvm").Preprocess.from_transform(theirs) if ours else theirs


def _jpeg(rng: np.random.Generator, path: str) -> str:
    """Writes a file of smooth colours with some grain, at about ImageNet's size."""
    from PIL import Image

    size = [500, int(rng.integers(300, 500))][:: rng.choice([1, 1, 1, -1])]
    smooth = Image.fromarray(rng.integers(20, 200, (40, 40, 3), np.uint8)).resize(size)
    grain = rng.integers(0, 40, (*size[::-1], 1), np.uint8)
    Image.fromarray(np.asarray(smooth) + grain).save(path, quality=90)
    return path


def dataloader(source: str, ours: bool, count: int) -> Outcome:
    """Times epochs of ``count`` JPEG files. Only the workers resize, and each epoch forks anew."""
    from tempfile import TemporaryDirectory

    from PIL import Image
    from torch import manual_seed
    from torch.utils.data import DataLoader, default_collate
    from torchvision.io import decode_image

    prepare, decode = classifier(source, ours), Image.open if "pil" in source else decode_image
    rng, seconds = np.random.default_rng(0), []
    with TemporaryDirectory() as folder:
        files = [_jpeg(rng, f"{folder}/{k}.jpg") for k in range(_FILES)]
        loader = DataLoader(
            [files[k % _FILES] for k in range(count)],
            _BATCH,
            num_workers=_WORKERS,
            collate_fn=lambda paths: default_collate([prepare(decode(path)) for path in paths]),
            multiprocessing_context="fork",
            generator=manual_seed(0),
        )
        for _ in range(_EPOCHS):
            start = time.perf_counter()
            for batch in loader:
                result = batch[-1]
            seconds.append(time.perf_counter() - start)
    return seconds, result


if __name__ == "__main__":
    program, library, side, count = sys.argv[1:]
    seconds, result = globals()[program](library, side == "ours", int(count))
    print(json.dumps([seconds, np.asarray(result).ravel()[::997].tolist()]), flush=True)
    sys.stdin.read()
