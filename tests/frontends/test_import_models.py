"""Tiny whole models, through every importer: against torch, and against onnxruntime for ONNX."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from models import ROUTES, compiled, imported, noise
from torch import nn

from resize_tvm import OptimizeResize


class UNet(nn.Module):
    """Odd sizes, so each step up takes the size of its skip connection."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(3, 3, 3, stride=2, padding=1) for _ in range(2))
        self.up = nn.ModuleList(nn.Conv2d(6, 3, 1) for _ in range(2))

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up in self.up:
            skip = skips.pop()
            x = F.interpolate(x, size=skip.shape[-2:], mode="bilinear")
            x = up(torch.cat([x, skip], dim=1))
        return x


class Neck(nn.Module):
    """FPN's sum and YOLO's concatenation, after doublings that fit only some input sizes."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(3, 3, 3, stride=2, padding=1) for _ in range(2))
        self.up = nn.Upsample(scale_factor=2)
        self.head = nn.Conv2d(6, 2, 1)

    def forward(self, x):
        middle = self.down[0](x)
        middle = middle + self.up(self.down[1](middle))
        return self.head(torch.cat([self.up(middle), x], 1))


class SegmentationHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.classify = nn.Conv2d(3, 4, 3, stride=3)

    def forward(self, x):
        return F.interpolate(self.classify(x), x.shape[2:], mode="bilinear", align_corners=True)


class PositionGrid(nn.Module):
    """A vision transformer's patches, plus a learned grid of another size."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 2, stride=2)
        self.positions = nn.Parameter(torch.rand(1, 25, 8))

    def forward(self, x):
        x = self.patches(x)
        grid = self.positions.reshape(1, 5, 5, 8).permute(0, 3, 1, 2)
        x = x + F.interpolate(grid, size=(x.shape[2], x.shape[3]), mode="bicubic")
        return x.flatten(2).transpose(1, 2)


class Preprocessing(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 2, 3)

    def forward(self, x):
        x = F.interpolate(x, size=(6, 5), mode="bilinear", antialias=True)
        return self.stem(x.float() / 255)


SIZES = {
    UNet: [(13, 11), (6, 21)],
    Neck: [(8, 12), (20, 8)],  # At a width of 4 a map is 1 wide, which torch's program refuses.
    SegmentationHead: [(13, 11), (6, 21)],
    PositionGrid: [(14, 8), (5, 23)],
    Preprocessing: [(23, 17), (6, 40)],
}
SAMPLE = {
    (Neck, "fx", "dynamic"),
    (SegmentationHead, "onnx", "dynamic"),
    (PositionGrid, "export", "static"),
    (Preprocessing, "export", "static"),
}
CASES = [(m, route, shapes) for m in SIZES for route in ROUTES for shapes in ("static", "dynamic")]


@pytest.mark.parametrize(
    "model, route, shapes",
    [pytest.param(*case, marks=() if case in SAMPLE else pytest.mark.exhaustive) for case in CASES],
)
def test_model(model, route, shapes, request):
    torch.manual_seed(0)
    dtype = "uint8" if model is Preprocessing else "float32"
    inputs = [noise((2 + k, 3, *size), dtype) for k, size in enumerate(SIZES[model])]
    dynamic = (0, 2, 3) if shapes == "dynamic" else ()
    mod, judge = imported(route, model(), inputs[:1], dynamic)
    # We follow the standard's rounding of bytes, from which onnxruntime may differ by 1.
    tolerance = 2 / 255 if (model, route) == (Preprocessing, "onnx") else 1e-5
    runs = [compiled(mod)]
    if not dynamic or request.config.getoption("--exhaustive"):
        runs.append(compiled(OptimizeResize("llvm")(mod)))
    for run in runs:
        for x in inputs if dynamic else inputs[:1]:
            np.testing.assert_allclose(run(x), judge(x), rtol=0, atol=tolerance, strict=True)
