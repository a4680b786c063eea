"""`interpolate` beside torch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm

from resize_tvm import interpolate
from resize_tvm.runtime import interpolate as runtime
from resize_tvm.runtime.cached_call import forget_plans

pytestmark = pytest.mark.filterwarnings("ignore:.*quantize")


def noise(shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return (torch.rand(shape, generator=generator, dtype=torch.float64) * 256).to(dtype)


def same_as_torch(x, **arguments):
    got, want = interpolate(x, **arguments), F.interpolate(x, **arguments)
    exact = not x.is_floating_point() or "nearest" in arguments.get("mode", "nearest")
    # torch's own float32 coordinates drift, by up to its length times 2^-23 of the range.
    drift = 0 if exact else 256 * (1e-5 + sum(x.shape[2:]) * 2**-23)
    torch.testing.assert_close(got, want, rtol=0, atol=drift)
    for form in (torch.contiguous_format, torch.channels_last, torch.channels_last_3d):
        assert got.is_contiguous(memory_format=form) == want.is_contiguous(memory_format=form)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((2, 3, 2), {"size": 82}),  # float32 makes torch pick other samples than exact arithmetic
        ((1, 2, 9), {"scale_factor": 1.7, "mode": "linear"}),
        ((1, 2, 5, 40), {"scale_factor": 1.5, "mode": "bilinear", "recompute_scale_factor": True}),
        ((1, 2, 10), {"scale_factor": np.float32(0.7), "mode": "area"}),  # 7 in float32, else 6
        ((1, 2, 5, 40), {"size": (1, 67), "mode": "bicubic", "align_corners": True}),
        ((1, 2, 2, 2), {"size": (88, 41), "mode": "nearest-exact"}),
        ((1, 2, 9, 40), {"size": (4, 17), "mode": "area"}),
        ((1, 2, 9, 40), {"size": (4, 17), "mode": "lanczos", "antialias": True}),
        ((1, 2, 3, 4, 5), {"scale_factor": (2, 0.5, 1.3), "mode": "trilinear"}),
        ((0, 2, 3, 4), {"size": 5, "mode": "bilinear"}),
        ((1, 2, 3, 4), {"size": (3, 4), "mode": "bilinear"}),
    ],
)
def test_float_forms(shape, arguments):
    same_as_torch(noise(shape), **arguments)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("form", [torch.contiguous_format, torch.channels_last])
def test_uint8_gives_torchs_bytes(form, mode, antialias):
    x = noise((2, 3, 33, 80), torch.uint8).contiguous(memory_format=form)
    same_as_torch(x, size=(20, 70), mode=mode, antialias=antialias)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0].permute(2, 0, 1).unsqueeze(0),  # channels last, though not to torch 2.13
        lambda x: x.permute(0, 3, 1, 2)[:, :, 1:, ::2],
        lambda x: x.permute(0, 3, 2, 1),
        lambda x: x[:, :1, :, :1].permute(0, 3, 1, 2).expand(2, 3, 9, 160),
        lambda x: x[..., :1].permute(0, 3, 1, 2),
    ],
)
def test_views_give_torchs_memory_format(view):
    same_as_torch(view(noise((2, 80, 160, 3), torch.uint8)), size=(20, 70), mode="bilinear")


@pytest.mark.parametrize("mode", ["area", "nearest"])
def test_lines_give_torchs_strides(mode):
    for length in (3, 4):  # The second is a new size of a call that is known.
        x = noise((2, length, 3)).transpose(1, 2)
        got, want = (f(x, 6, mode=mode) for f in (interpolate, F.interpolate))
        torch.testing.assert_close(got, want, check_stride=True)


def test_a_torch_that_overlooks_the_stride_of_a_lone_batch_is_followed(monkeypatch):
    monkeypatch.setattr("resize_tvm.runtime.interpolate.overlooks_lone_batch", lambda: True)
    monkeypatch.setattr(runtime, "_family", runtime._family.__wrapped__)
    x = noise((81, 160, 3), torch.uint8).permute(2, 0, 1)[None]
    got = interpolate(x, (20, 70), mode="bilinear")
    forget_plans()
    assert got.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(got, F.interpolate(x, (20, 70), mode="bilinear"))
    assert interpolate(x.numpy(), (20, 70), mode="bilinear").flags.c_contiguous


@pytest.mark.parametrize("mode", ["area", "trilinear"])
def test_volumes_give_torchs_memory_format(mode):
    x = noise((1, 2, 3, 4, 5)).contiguous(memory_format=torch.channels_last_3d)
    same_as_torch(x, size=(2, 5, 3), mode=mode)


def test_a_lazily_negated_tensor_is_read_as_its_values():
    x = torch.complex(noise((1, 1, 3, 4)), noise((1, 1, 3, 4))).conj().imag
    same_as_torch(x, scale_factor=2)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8, torch.qint32])
def test_quantized_tensors_keep_their_parameters(dtype, mode):
    for scale, form in ((2.5, torch.contiguous_format), (3.0, torch.channels_last)):
        x = torch.quantize_per_tensor(noise((1, 2, 6, 20)), scale, 7, dtype)
        x = x.contiguous(memory_format=form)
        got, want = (f(x, (13, 41), mode=mode) for f in (interpolate, F.interpolate))
        assert (got.dtype, got.q_scale(), got.q_zero_point()) == (dtype, scale, 7)
        assert got.is_contiguous(memory_format=form)
        gap = (got.int_repr().long() - want.int_repr().long()).abs()
        assert gap.max() <= (mode == "bilinear") and gap.float().mean() < 0.01


def test_numpy_and_tvm_tensors_come_back_as_they_came():
    x = noise((1, 3, 33, 80), torch.uint8)
    want = F.interpolate(x, (20, 70), mode="bilinear").numpy()
    got = interpolate(x.numpy(), (20, 70), mode="bilinear")
    assert type(got) is np.ndarray and np.array_equal(got, want)
    got = interpolate(tvm.runtime.tensor(x.numpy()), (20, 70), mode="bilinear")
    assert isinstance(got, tvm.runtime.Tensor) and np.array_equal(got.numpy(), want)


def test_a_size_that_is_a_tensor_is_read_at_each_call():
    x, size = noise((1, 1, 3, 4)), torch.tensor(5)
    for _ in range(2):
        size += 1
        same_as_torch(x, size=(size, np.int64(8)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int64])
def test_nearest_takes_masks_and_picks_as_for_floats(dtype):
    x = noise((2, 3, 2), torch.int64).remainder(2 if dtype == torch.bool else 150).to(dtype)
    assert torch.equal(interpolate(x, 82), F.interpolate(x.float(), 82).to(dtype))


def test_a_dtype_without_a_torch_kernel_is_refused_in_a_tensor_only():
    x = noise((1, 1, 3, 4), torch.int16)
    with pytest.raises(ValueError, match=r"no 2-D area kernel for dtype int16.*NumPy"):
        interpolate(x, scale_factor=2, mode="area")
    got = interpolate(x.numpy(), scale_factor=2, mode="area")
    assert np.array_equal(got, x.numpy().repeat(2, 2).repeat(2, 3))
    same_as_torch(x.expand(2, 1, 3, 4), size=(3, 4), mode="bilinear", antialias=True)  # a copy


def test_no_graph_is_built_while_gradients_are_off():
    x = noise((1, 1, 3, 4)).requires_grad_()
    with torch.no_grad():
        assert not interpolate(x, scale_factor=2).requires_grad
    assert interpolate(x, scale_factor=2).requires_grad


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"size": (6.0, 8.0)}, "integer"),  # equal, as a key, to the sizes of the call before
        ({"size": (6, 8), "scale_factor": 2}, "exactly one"),
        ({"size": [[6], 8]}, "integer"),
        ({"size": 6, "mode": "linear"}, "3-D input"),
        ({"size": 6, "align_corners": True}, "align_corners"),
        ({"size": (6, 8), "mode": "bilinear", "align_corners": 0}, "True, False or None"),
        ({"scale_factor": torch.tensor(2.0)}, "must be a float"),
        ({"scale_factor": 1e9}, "limit"),
        ({"scale_factor": float("nan")}, "finite"),
        ({"size": 0}, "at least 1"),
    ],
)
@pytest.mark.parametrize("way", ["plain", "gradient", "meta"])
def test_invalid_calls_are_refused_with_the_reason(arguments, reason, way):
    x = noise((1, 1, 3, 4)).to("meta" if way == "meta" else "cpu").requires_grad_(way == "gradient")
    interpolate(x, (6, 8))
    interpolate(x, (6, 8), mode="bilinear", align_corners=False)
    with pytest.raises(ValueError, match=reason):
        interpolate(x, **arguments)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda x: x.to_sparse(), "dense"),
        (lambda x: x.to_mkldnn(), "dense"),
        (lambda x: x.to(torch.complex64), "complex64"),
        (
            lambda x: torch.quantize_per_channel(x, torch.ones(1), torch.zeros(1), 1, torch.qint8),
            "per tensor",
        ),
    ],
)
def test_tensors_without_plain_memory_are_refused(make, reason):
    with pytest.raises(ValueError, match=reason):
        interpolate(make(noise((1, 1, 3, 4))), (6, 8))
