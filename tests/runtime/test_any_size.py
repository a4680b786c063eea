"""`interpolate` on images of changing size: planned once, on symbols, and right at every size."""

import numpy as np
import pytest
import torch
from guarded import guarded

from resize_tvm import interpolate
from resize_tvm.devices.targets import host_target
from resize_tvm.kernels.cpu.isa import available
from resize_tvm.runtime import interpolate as module
from resize_tvm.runtime import threads
from topi_ref import assert_matches, conventions

pytestmark = pytest.mark.skipif(not available(host_target()), reason="this CPU has no row kernels")

SIZES = [
    (1, 1),  # shorter than any window or vector
    (7, 5),  # both axes are enlarged, from rows too short for a load
    (20, 70),  # neither changes, or a scale leaves one as it is
    (9, 151),  # only the width shrinks
    (45, 60),  # only the height does
    (71, 700),  # a large reduction
]
CALLS = {
    "bytes, antialiased": ("uint8", {"size": (20, 70), "mode": "bicubic", "antialias": True}),
    "bytes, corners": ("uint8", {"size": (20, 70), "mode": "bilinear", "align_corners": True}),
    "nearest": ("uint8", {"size": (20, 70)}),
    "nearest-exact, scaled": ("uint8", {"scale_factor": (1.04, 2.3), "mode": "nearest-exact"}),
    "floats, scaled": ("float32", {"scale_factor": (1.04, 1.7), "mode": "bilinear"}),
    "area": ("float32", {"size": (20, 70), "mode": "area"}),
}


@pytest.fixture
def planned(monkeypatch):
    """The shapes that get a plan of their own."""
    module.forget_plans()
    shapes, plan = [], module._plan_call
    monkeypatch.setattr(
        module, "_plan_call", lambda x, *rest: shapes.append(x.shape) or plan(x, *rest)
    )
    return shapes


SLOW = ("bytes, corners", "area")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.exhaustive if n in SLOW else ()) for n in CALLS]
)
def test_only_the_first_size_is_planned(name, planned, rng):
    dtype, options = CALLS[name]
    for k, (height, width) in enumerate([(33, 80), *SIZES]):
        side = "front" if k % 2 else "back"
        whole = guarded((2, height + 2, width + 3, 3), dtype, side).transpose(0, 3, 1, 2)
        x = whole[..., :height, :width] if side == "front" else whole[..., 2:, 3:]
        x[...] = rng.integers(0, 256, x.shape)
        assert_matches(interpolate(x, **options), x, conventions.torch(x.shape, dtype, **options))
    assert planned == [(2, 3, 33, 80)] or "scale_factor" in options


def test_a_size_that_comes_again_gets_its_own_plan(planned):
    for height in (33, 35, 36, 35, 35):
        interpolate(np.zeros((1, 1, height, 200), "uint8"), (20, 70), mode="bilinear")
    assert [shape[2] for shape in planned] == [33, 35]


def test_a_crop_of_a_torch_photograph_has_torchs_bytes_and_strides(planned):
    photo = torch.randint(0, 256, (90, 120, 3), dtype=torch.uint8).permute(2, 0, 1)
    for k in range(3):  # With a batch axis made so, torch returns planes.
        x = photo[None, :, k : 70 + 2 * k, 5 : 100 + k]
        options = {"size": (20, 70), "mode": "bilinear", "antialias": True}
        got, want = interpolate(x, **options), torch.nn.functional.interpolate(x, **options)
        assert torch.equal(got, want) and got.stride() == want.stride()
    assert len(planned) == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"size": (0, 70)}, "at least 1"),
        ({"size": (20.0, 70)}, "integer"),
        ({"size": (2**28, 1)}, "limit"),
    ],
)
def test_arguments_are_still_checked(options, reason, planned):
    interpolate(np.zeros((1, 1, 33, 200), "uint8"), (20, 70), mode="bilinear")
    with pytest.raises(ValueError, match=reason):
        interpolate(np.zeros((1, 1, 35, 200), "uint8"), **options, mode="bilinear")


def test_small_work_starts_no_threads(planned, monkeypatch):
    monkeypatch.setattr(threads, "prepare", lambda: pytest.fail("a pool was started"))
    for height in (33, 35):
        interpolate(np.zeros((1, 1, height, 200), "uint8"), (20, 70), mode="bilinear")
    assert len(planned) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(60))
def test_random_calls_against_torch(seed, planned):
    rng = np.random.default_rng(seed)
    mode = str(rng.choice(["nearest", "nearest-exact", "bilinear", "bicubic", "area"]))
    dtype = "float32" if mode == "area" or rng.random() < 0.4 else "uint8"
    options = {"mode": mode, "antialias": mode.startswith("bi") and bool(rng.integers(2))}
    channels, last, scaled = int(rng.choice([1, 3, 4, 5, 40])), rng.integers(2), rng.integers(2)
    for _ in range(40):
        height, width = (int(n) for n in np.exp(rng.uniform(0.7, 5.5, 2)))
        x = rng.integers(0, 256, (2, channels, height, width)).astype(dtype)
        x = x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if last else x
        scale, size = round(float(rng.uniform(0.5, 2.5)), 2), rng.integers(1, 150, 2).tolist()
        given = {**options, "scale_factor": scale} if scaled else {**options, "size": size}
        spec = conventions.torch(x.shape, dtype, **given, channels_last=bool(last))
        assert_matches(interpolate(x, **given), x, spec)
    assert len(planned) <= 4
