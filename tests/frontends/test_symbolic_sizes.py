"""Code that is compiled for any size gives the result of the spec of each size."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from models import Apply, compiled, imported, module, noise, resize_model
from strategies import CALLS, examples, for_all, geometries
from tvm import relax

import resize_tvm
from resize_tvm import OptimizeResize, Preprocess, from_onnx, interpolate
from topi_ref import assert_matches, cases, conventions

exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize("pair", [(225, 224), (6000, 4001)])
def test_the_kernels_give_torchs_bytes_where_its_weights_take_another_precision(pair):
    x = torch.from_numpy(noise((1, 1, 5, pair[0]), "uint8"))
    options = {"size": (4, pair[1]), "mode": "bicubic"}
    assert torch.equal(interpolate(x, **options), F.interpolate(x, **options))


@examples(1, 400)
def test_interpolate(count):
    def check(call):
        assert_matches(interpolate(call.x, **call.arguments), call.x, call.spec)

    for_all(CALLS["torch"], count, check)


@exhaustive
@pytest.mark.parametrize("convention", sorted(set(CALLS) - {"torch"}))
def test_resize(convention):
    def check(call):
        assert_matches(resize_tvm.resize(call.x, convention, **call.arguments), call.x, call.spec)

    for_all(CALLS[convention], 40, check)


def test_an_area_without_outputs_has_a_gradient_of_zero():
    x = torch.rand(1, 2, 1, 8, requires_grad=True)
    y = interpolate(x, scale_factor=0.5, mode="area")
    torch.ones_like(x)  # The gradient is likely to get this memory.
    y.sum().backward()
    assert y.shape == (1, 2, 0, 4) and not x.grad.any()


def library_spec(like, mode, shape, size):
    if like == "pillow":
        return conventions.pillow(shape, "uint8", size[::-1], mode)
    if like == "opencv":
        return conventions.opencv(shape, "uint8", size[::-1], interpolation=mode)
    return conventions.torch((1, 3, *shape[:2]), "uint8", size, mode=mode).transposed((0, 2, 3, 1))


@pytest.mark.parametrize(
    ("like", "mode"),
    [
        ("pillow", "nearest"),  # a running sum
        *(
            pytest.param(like, mode, marks=exhaustive)
            for like, modes in {
                "torch": ("nearest", "nearest-exact", "bilinear", "bicubic"),
                "pillow": ("box", "bilinear"),
                "opencv": ("nearest", "nearest-exact", "linear", "area"),
            }.items()
            for mode in modes
        ),
    ],
)
def test_preprocess(like, mode):
    def check(geometry):
        lengths, size, _ = geometry
        x, spec = noise((*lengths, 3), "uint8"), library_spec(like, mode, (*lengths, 3), size)
        options = {"antialias": False} if like == "torch" else {}
        got = Preprocess(size, like=like, mode=mode, dtype="uint8", layout="HWC", **options)(x)
        assert_matches(got.reshape(spec.out_shape), x.reshape(spec.shape), spec)

    for pair in (225, 224), (6000, 4001), (2, 7):
        check((*zip((2, 3), pair, strict=True), None))
    for_all(geometries(), 10, check)


def dynamic_onnx(x, arguments):
    """The node's result if every length, and every input of the node, arrives at run time."""
    fed = [
        role for role in ("roi", "sizes") if arguments.get("opset", 19) > 10 and role in arguments
    ]
    model, feeds = resize_model([f"n{k}" for k in range(x.ndim)], x.dtype, fed=fed, **arguments)
    return compiled(from_onnx(model))(x, *feeds)


def dynamic_torch(route, x, arguments):
    example = noise((*x.shape[:2], *(max(n, 40) for n in x.shape[2:])), x.dtype)
    model = Apply(lambda x: F.interpolate(x, **arguments))
    return compiled(imported(route, model, [example], range(2, x.ndim))[0])(x)


def dynamic_stock(x, arguments):
    options = {"rounding_method": "", **arguments}
    body = lambda _, data: relax.op.image.resize2d(data, **options)  # noqa: E731
    return compiled(OptimizeResize("llvm")(module(body, (1, 1, "h", "w"))))(x)


ROUTES = {
    "from_onnx": ("onnx", dynamic_onnx),
    "from_fx": ("torch", lambda *call: dynamic_torch("fx", *call)),
    "from_exported_program": ("torch", lambda *call: dynamic_torch("export", *call)),
    "OptimizeResize": ("topi", dynamic_stock),
}


@exhaustive
@pytest.mark.parametrize("route", ROUTES)
def test_random_calls_in_an_importer(route):
    convention, run = ROUTES[route]

    def check(call):
        if route != "from_exported_program" or min(*call.shape[2:], *call.spec.out_shape[2:]) > 1:
            assert_matches(run(call.x, call.arguments), call.x, call.spec)

    for_all(CALLS[convention], 20, check)


@exhaustive
@pytest.mark.parametrize("part", range(16))
@pytest.mark.parametrize("route", ["from_onnx", "from_fx"])
def test_every_conformance_case_in_an_importer(route, part):
    convention, run = ROUTES[route]
    for case in cases(convention)[part::16]:
        if 0 not in case.spec.shape and "channels_last" not in case.arguments:
            x = np.ascontiguousarray(case.input)
            assert_matches(run(x, case.arguments), x, case.spec)


@pytest.mark.parametrize(("scale", "n"), [(1.875, 1_200_001), (1.5, 5_600_001)])
def test_a_dynamic_length_is_the_float32_product(scale, n):
    x = np.zeros(n, "uint8")
    assert len(dynamic_onnx(x, {"scales": [scale]})) == int(np.float32(n) * np.float32(scale))


@exhaustive
def test_a_whole_scale_is_refused_where_float32_rounds_its_product():
    """Its length is written in integers, so that TVM can prove it equal to others."""
    with pytest.raises(ValueError, match=r"past 2\^24 samples"):
        dynamic_onnx(np.zeros(5_600_001, "uint8"), {"scales": [3]})
