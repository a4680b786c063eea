"""Views are read and written where they lie, and nothing around them is touched."""

import numpy as np
import pytest
from guarded import PAGE, guarded
from random_specs import random_data

from resize_tvm import build
from resize_tvm.backends.lower import try_lower
from resize_tvm.devices.targets import host_target
from resize_tvm.kernels.cpu.isa import available
from resize_tvm.plan.plan import Plan
from resize_tvm.plan.program import arrays_of
from resize_tvm.runtime.arrays import NumpyArrays
from resize_tvm.runtime.host import Arena, make_call
from resize_tvm.runtime.kernel import Kernel
from topi_ref import conventions

HOST = host_target()
pytestmark = pytest.mark.skipif(not available(HOST), reason="this CPU has no row kernels")


def photo(dtype, source, size, mode="bilinear", antialias=False):
    spec = conventions.torch((2, 3, *source), dtype, size, mode=mode, antialias=antialias)
    return spec.transposed((0, 2, 3, 1))


SPECS = {
    "permuted": photo("uint8", (9, 50), (21, 77)),
    "transposed": photo("uint8", (41, 199), (9, 23), "bicubic", True),
    "staged": photo("float32", (30, 67), (11, 50)),
    "short rows": photo("float32", (3, 2), (5, 3)),
    "nearest": photo("uint8", (7, 50), (15, 101), "nearest"),
    "three axes": conventions.torch((2, 2, 5, 6, 20), "float32", (9, 4, 33), mode="trilinear"),
}


@pytest.fixture(autouse=True)
def no_copies(monkeypatch):
    monkeypatch.setattr(NumpyArrays, "assign", lambda *_: pytest.fail("an array was copied"))


def corner(shape, dtype, side, margins):
    """A guarded array that is larger by ``margins``, and its view that touches the guard page."""
    whole = guarded([n + extra for n, extra in zip(shape, margins, strict=False)], dtype, side)
    whole.view(np.uint8)[...] = 0xA5
    return whole, whole[tuple(slice(n) if side == "front" else slice(-n, None) for n in shape)]


@pytest.mark.parametrize("isa", available(HOST))
@pytest.mark.parametrize("name", SPECS)
def test_a_crop_into_a_crop(name, isa, rng):
    spec, kernel = SPECS[name], Kernel(SPECS[name], HOST, {"isa": isa})
    x, margins = random_data(rng, spec), (1, 2, 5, 0) if len(spec.shape) == 4 else (1, 1, 2, 3, 5)
    for side in ("front", "back"):
        _, source = corner(spec.shape, spec.dtype, side, margins)
        whole, out = corner(spec.out_shape, spec.out_dtype, side, margins)
        source[...], blank = x, whole.flat[0]
        np.testing.assert_array_equal(kernel(source, out), kernel(x))
        out[...] = blank
        assert (whole == blank).all()


def test_no_row_is_read_past_its_ends(rng):
    spec = SPECS["transposed"]
    x, kernel = random_data(rng, spec), build(spec)
    # Rows at the ends of pages. A reach past the first or the last row crashes.
    pages = guarded((2 * 41, PAGE), "uint8", "back")
    for rows in (pages[:, : 199 * 3], pages[:, -199 * 3 :]):
        view = rows.reshape(spec.shape)
        view[...] = x
        assert np.shares_memory(view, pages)
        np.testing.assert_array_equal(kernel(view), kernel(x))


def test_rows_upside_down_and_a_broadcast_batch(rng):
    spec = SPECS["permuted"]
    view = np.broadcast_to(random_data(rng, spec)[:1, ::-1], spec.shape)
    np.testing.assert_array_equal(build(spec)(view), build(spec)(view.copy()))


@pytest.mark.parametrize("name", ["permuted", "nearest"])
def test_interleaved_pixels_into_planes(name, rng):
    spec = SPECS[name]
    x, (n, h, w, c) = random_data(rng, spec), spec.out_shape
    for side in ("front", "back"):
        out = guarded((n, c, h, w), spec.out_dtype, side).transpose(0, 2, 3, 1)
        np.testing.assert_array_equal(build(spec)(x, out), build(spec)(x))


@pytest.mark.parametrize("name", ["permuted", "transposed", "staged", "nearest"])
def test_an_output_window_has_the_values_of_the_whole(name, rng):
    spec = SPECS[name]
    x = random_data(rng, spec)
    whole, (_, height, width, _) = build(spec)(x), spec.out_shape
    for top, left, rows, columns in [(2, width // 2, 5, 7), (height - 1, width - 6, 1, 6)]:
        plan = Plan.of(spec).windowed({1: (top, rows), 2: (left, columns)})
        out = guarded(plan.out_shape, spec.out_dtype, "back")
        program = try_lower(plan, HOST)
        tables = Arena(arrays_of(program.setup))
        addresses = tables.addresses | {program.x: x.ctypes.data, program.y: out.ctypes.data}
        for call in program.calls:
            make_call(call, addresses)
        np.testing.assert_array_equal(out, whole[:, top : top + rows, left : left + columns])
