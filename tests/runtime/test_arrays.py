"""Arrays as users hold them: each gives the clean array's result, or a clear error."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import tvm
import tvm_ffi
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import resize_tvm
from topi_ref import assert_matches, conventions

SPEC = conventions.torch((2, 3, 30, 67), "float32", (11, 50), mode="bilinear")
pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|beta state)")


@pytest.fixture(scope="module")
def kernel():
    return resize_tvm.build(SPEC)


@pytest.fixture
def x(rng):
    x = rng.random(SPEC.shape, np.float32)
    x[0, 0, 4, 5], x[1, 2, 20, 66] = np.nan, -np.inf
    return x


def holding(x, array):
    array[...] = x
    return array


def misaligned(x):
    return holding(x, np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape))


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


WRITABLE = {
    "misaligned": misaligned,
    "strided": lambda x: holding(x, np.empty((*x.shape, 2), x.dtype)[..., 0]),
    "field of a record": lambda x: holding(x, np.empty(x.shape, "u1, f4")["f1"]),
    "reversed": lambda x: holding(x, np.empty_like(x)[:, ::-1, ::-1]),
    "fortran": np.asfortranarray,
    "channels last": lambda x: x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("hold", [*WRITABLE.values(), read_only], ids=[*WRITABLE, "read-only"])
def test_any_input(kernel, x, hold):
    clean = kernel(x)
    assert_matches(clean, x, SPEC)
    np.testing.assert_array_equal(kernel(hold(x)), clean)


@pytest.mark.parametrize("hold", WRITABLE.values(), ids=WRITABLE)
def test_any_out(kernel, x, hold):
    out = hold(np.zeros(SPEC.out_shape, np.float32))
    assert kernel(x, out) is out
    np.testing.assert_array_equal(out, kernel(x))


def test_broadcast_and_memory_mapped_inputs(kernel, x, tmp_path):
    repeated = np.broadcast_to(x[:1, :, :1], x.shape)
    np.testing.assert_array_equal(kernel(repeated), kernel(repeated.copy()))
    np.save(tmp_path / "x.npy", x)
    np.testing.assert_array_equal(kernel(np.load(tmp_path / "x.npy", mmap_mode="r")), kernel(x))


@pytest.mark.parametrize("wrap", [torch.from_numpy, tvm.runtime.tensor])
def test_the_kind_that_goes_in_comes_out(kernel, x, wrap):
    got, out = kernel(wrap(x)), wrap(np.zeros(SPEC.out_shape, np.float32))
    assert type(got) is type(out) and kernel(wrap(x), out) is out
    for result in (got, out):
        np.testing.assert_array_equal(result.numpy(), kernel(x))


def test_a_tvm_tensor_may_be_a_crop_but_no_other_view(kernel, x):
    wide = np.zeros((2, 3, 30, 134), "float32")
    crop = tvm_ffi.from_dlpack(holding(x, wide[..., 3:70]))
    np.testing.assert_array_equal(kernel(crop).numpy(), kernel(x))
    for view in (wide[..., ::2], WRITABLE["channels last"](x)):
        with pytest.raises(ValueError, match="must be contiguous, or a crop"):
            kernel(tvm_ffi.from_dlpack(view))


def test_an_empty_batch_and_a_resize_that_changes_nothing(x):
    empty = conventions.torch((0, 3, 4, 4), "float32", 2)
    assert resize_tvm.build(empty)(np.empty(empty.shape, "float32")).shape == (0, 3, 2, 2)
    copy = resize_tvm.build(conventions.torch(x.shape, x.dtype, x.shape[2:], mode="bilinear"))(x)
    assert copy.tobytes() == x.tobytes() and not np.shares_memory(copy, x)


def blank(shape=SPEC.out_shape, dtype="float32"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("call", "error", "reason"),
    [
        (lambda x: (x[:1],), ValueError, r"input has shape \(1, 3, 30, 67\)"),
        (lambda x: (x.astype("float64"),), ValueError, "input has dtype float64"),
        (lambda x: (x.astype(object),), ValueError, "dtype object"),
        (lambda x: (x.tolist(),), TypeError, "not list"),
        (lambda x: (Lent(x[:1]),), ValueError, "input has shape"),
        (lambda x: (Lent(x.astype(object)),), ValueError, "Lent does not share its memory"),
        (lambda x: (Lent(x), blank()), TypeError, "out needs a NumPy, torch or TVM input"),
        (lambda x: (x, Lent(blank())), TypeError, "not Lent"),
        (lambda x: (np.ma.masked_invalid(x),), TypeError, "mask"),
        (lambda x: (torch.from_numpy(x).to("meta"),), ValueError, "input is on meta"),
        (lambda x: (torch.from_numpy(x).to_sparse_csr(2),), ValueError, "only dense"),
        (lambda x: (x, blank((2, 3, 11, 49))), ValueError, "out has shape"),
        (lambda x: (x, blank(dtype="int32")), ValueError, "out has dtype int32"),
        (lambda x: (x, read_only(blank())), ValueError, "read-only"),
        (lambda x: (x, torch.from_numpy(blank())), TypeError, "out is a Tensor"),
        (lambda x: (x, x[:, :, -11:, -50:]), ValueError, "overlaps"),
        (lambda x: (x[::-1], x.ravel()[:3300].reshape(SPEC.out_shape)), ValueError, "overlaps"),
        (
            lambda x: (torch.from_numpy(x), torch.zeros(50).expand(2, 3, 11, 50)),
            ValueError,
            "broadcast",
        ),
    ],
)
def test_wrong_arguments_are_refused(kernel, x, call, error, reason):
    kernel(x, blank())  # A cached call must not excuse the next call.
    with pytest.raises(error, match=reason):
        kernel(*call(x))


def jit_traces():
    """torch 2.16 has dropped this tracer."""
    try:
        torch.jit.trace(torch.neg, torch.ones(1))
    except (AttributeError, RuntimeError):
        return False
    return True


def test_a_jit_trace_is_refused_since_it_would_record_only_the_allocation(kernel, x):
    if not jit_traces():
        pytest.skip("this torch has no torch.jit.trace")
    kernel(tensor := torch.from_numpy(x))
    for resize in (kernel, lambda t: resize_tvm.interpolate(t.long(), 4)):
        with pytest.raises(ValueError, match=r"torch\.jit\.trace"):
            torch.jit.trace(lambda t, resize=resize: resize(t), tensor)


def test_a_kernel_refuses_what_torch_would_silently_lose(kernel, x):
    kernel(tensor := torch.from_numpy(x))
    for pre_dispatch in (False, True):
        with pytest.raises(ValueError, match="tracers cannot record"):
            make_fx(lambda t: kernel(t), pre_dispatch=pre_dispatch)(tensor)
    with pytest.raises(ValueError, match=r"under torch\.func"):
        torch.vmap(kernel)(tensor[None])
    torch.vmap(lambda k: k * kernel(tensor))(torch.ones(2))  # vmap leaves a constant unwrapped.
    with forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
        kernel(forward_ad.make_dual(tensor, tensor))
    with pytest.raises(ValueError, match="requires gradients"):
        kernel(tensor.requires_grad_())


def test_autograd_learns_that_out_has_changed(kernel, x):
    out = torch.ones(SPEC.out_shape)
    loss = (torch.ones(1, requires_grad=True) * out).sum()
    kernel(torch.from_numpy(x), out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():  # Such a tensor has no version.
        out = torch.ones(SPEC.out_shape)
        assert kernel(torch.from_numpy(x), out) is out


class Lent:
    """An array of a library that speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack_device__, self.array = array.__dlpack_device__, array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Standard(Lent):
    """One of a library that follows the array API standard."""

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda y: Standard(np.from_dlpack(y)))


@pytest.mark.parametrize("hold", [np.copy, read_only, misaligned, WRITABLE["reversed"]])
def test_any_array_that_speaks_dlpack(kernel, x, hold):
    np.testing.assert_array_equal(kernel(Lent(hold(x))), kernel(x), strict=True)
    got = resize_tvm.interpolate(Standard(hold(x)), (11, 50), mode="bilinear")
    assert type(got) is Standard
    np.testing.assert_array_equal(got.array, kernel(x))


def test_a_quantized_out_has_the_scale_of_the_input():
    def quantized(length, scale):
        return torch.quantize_per_tensor(torch.ones(1, 1, length), scale, 0, torch.quint8)

    kernel = resize_tvm.build(conventions.torch((1, 1, 4), "quint8", 4))
    assert kernel(quantized(4, 0.5), quantized(4, 0.5)).dequantize().eq(1).all()
    with pytest.raises(ValueError, match="scale and zero point"):
        kernel(quantized(4, 0.5), quantized(4, 0.25))


@pytest.mark.parametrize(
    ("spec", "target", "error", "reason"),
    [
        ((1, 3, 4, 4), "llvm", TypeError, "takes a Spec"),
        (SPEC, {"kind": "llvm", "mcpu": "generik"}, ValueError, "did you mean generic"),
        (SPEC, "metal", ValueError, "unknown target 'metal'"),
        (SPEC, {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}, ValueError, "cannot run"),
        (SPEC, {"kind": "llvm", "mtriple": "x86_64-pc-windows-msvc"}, ValueError, "cannot run"),
        (SPEC, {"kind": "llvm", "mcpu": "i486"}, ValueError, "32-bit|unknown mcpu"),
    ],
)
def test_build_refuses(spec, target, error, reason):
    with pytest.raises(error, match=reason):
        resize_tvm.build(spec, target)


def test_nearest_takes_fortran_order_where_it_lies(x):
    spec = conventions.torch(x.shape, x.dtype, (7, 82))
    got = resize_tvm.build(spec)(np.asfortranarray(x))
    assert got.flags.f_contiguous
    assert_matches(got, x, spec)


@pytest.mark.skipif(not os.path.isdir("/sys/kernel/mm/transparent_hugepage"), reason="needs Linux")
def test_a_large_torch_result_asks_for_huge_pages():
    y = resize_tvm.interpolate(torch.zeros(1, 1, 4, 4), 1100)
    middle, maps = y.data_ptr() + y.nbytes // 2, Path("/proc/self/smaps").read_text()
    found = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", maps, re.MULTILINE | re.DOTALL)
    (flags,) = (flags for low, high, flags in found if int(low, 16) <= middle < int(high, 16))
    assert "hg" in flags.split()
