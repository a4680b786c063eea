"""`from_exported_program`, `from_fx`, and `from_onnx` on torch's files, under plain compile."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from models import ROUTES, Apply, compiled, imported, noise
from torch import nn
from tvm import relax

from resize_tvm import from_exported_program, from_fx

exhaustive = pytest.mark.exhaustive


def interpolating(**arguments):
    return Apply(lambda x: F.interpolate(x, **arguments))


def assert_same(got, want):
    # torch keeps its coordinates in float32, which drifts with the length.
    tolerance = 1e-5 + max(want.shape) * 2.0**-23 if want.dtype.kind == "f" else 0
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)


LINE, IMAGE, VOLUME = (2, 3, 13), (2, 3, 13, 10), (2, 2, 5, 7, 4)
FORMS = {
    "nearest 2x": (IMAGE, {"scale_factor": 2}),
    "nearest odd": (IMAGE, {"size": (25, 7)}),
    "nearest quarter": (IMAGE, {"scale_factor": 0.25}),
    "nearest 1-D": (LINE, {"scale_factor": 2.2}),
    "nearest 3-D": (VOLUME, {"size": (7, 5, 9)}),
    "nearest-exact": (IMAGE, {"size": (8, 15), "mode": "nearest-exact"}),
    "nearest-exact 1-D": (LINE, {"size": 20, "mode": "nearest-exact"}),
    "nearest-exact 3-D": (VOLUME, {"scale_factor": 1.5, "mode": "nearest-exact"}),
    "linear": (LINE, {"scale_factor": 0.7, "mode": "linear"}),
    "bilinear fractional": (IMAGE, {"scale_factor": (1.3, 1.05), "mode": "bilinear"}),
    "bilinear corners": (IMAGE, {"size": (1, 17), "mode": "bilinear", "align_corners": True}),
    "bilinear antialias": (IMAGE, {"size": (5, 4), "mode": "bilinear", "antialias": True}),
    "recomputed": (
        IMAGE,
        {"scale_factor": 1.7, "mode": "bilinear", "recompute_scale_factor": True},
    ),
    "bicubic": (IMAGE, {"scale_factor": (1.5, 1.05), "mode": "bicubic"}),
    "bicubic antialias": (IMAGE, {"scale_factor": 0.6, "mode": "bicubic", "antialias": True}),
    "antialiased corners": (
        IMAGE,
        {"size": (1, 6), "mode": "bicubic", "antialias": True, "align_corners": True},
    ),
    "lanczos": (IMAGE, {"size": (6, 14), "mode": "lanczos", "antialias": True}),
    "trilinear": (VOLUME, {"size": (8, 3, 5), "mode": "trilinear"}),
    "area": (IMAGE, {"scale_factor": 0.4, "mode": "area"}),
    "area 1-D": (LINE, {"size": 5, "mode": "area"}),
    "area 3-D": (VOLUME, {"size": (2, 3, 6), "mode": "area"}),
}
SAMPLE = {("export", "nearest-exact 3-D"), ("export", "lanczos"), ("export", "area 1-D")}
NO_ONNX = ("lanczos", "area 3-D")
"""torch cannot export these to ONNX."""


def sampled(route, form):
    wanted = route == "fx" or (route, form) in SAMPLE
    return pytest.param(route, form, marks=() if wanted else exhaustive)


EVERY = [(r, form) for r in ROUTES for form in FORMS if r != "onnx" or form not in NO_ONNX]


@pytest.mark.parametrize("route, form", [sampled(*pair) for pair in EVERY])
def test_every_form(route, form):
    shape, arguments = FORMS[form]
    x = noise(shape)
    mod, judge = imported(route, interpolating(**arguments), [x])
    # torch's ONNX exporter writes some forms out as gathers.
    assert "resize_tvm.spec" in mod.script() or (route == "onnx" and "gather" in mod.script())
    assert_same(compiled(mod)(x), judge(x))


@exhaustive
@pytest.mark.parametrize("route, form", EVERY)
def test_every_form_with_dynamic_shapes(route, form):
    shape, arguments = FORMS[form]
    dynamic = {0, *range(2, len(shape))}
    mod, judge = imported(route, interpolating(**arguments), [noise(shape)], dynamic)
    run = compiled(mod)
    for x in map(noise, [shape, (3, shape[1], *(3 * n + 4 for n in shape[2:]))]):
        assert_same(run(x), judge(x))


@pytest.mark.parametrize(
    "route", [pytest.param(r, marks=() if r == "fx" else exhaustive) for r in ROUTES]
)
def test_modules(route):
    module = nn.Sequential(
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.UpsamplingNearest2d(size=(9, 13)),
        nn.UpsamplingBilinear2d(scale_factor=2),
    )
    x = noise((1, 2, 5, 7))
    mod, judge = imported(route, module, [x])
    assert_same(compiled(mod)(x), judge(x))


class Like(nn.Module):
    def __init__(self, **arguments):
        super().__init__()
        self.arguments = arguments

    def forward(self, x, skip):
        return F.interpolate(x, size=skip.shape[-2:], **self.arguments)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=exhaustive)])
def test_dynamic_nearest_picks_torchs_pixels(mode, dtype, rng):
    mod, judge = imported("fx", Like(mode=mode), [noise((1, 1, 2, 2), dtype)] * 2, {2, 3})
    run = compiled(mod)
    # float32 rounding decides these, and an output height of 88 moves torch to its other kernel.
    known = [(2, 2, 87, 41), (2, 2, 88, 41), (2, 2, 3, 82), (2, 2, 82, 61), (1, 1, 1, 1)]
    for *lengths, h, w in [*known, *rng.integers(1, [65, 65, 129, 129], (300, 4))]:
        x, skip = noise((1, 1, *lengths), dtype), np.empty((1, 1, h, w), dtype)
        np.testing.assert_array_equal(run(x, skip), judge(x, skip))


def test_fx_takes_weights_in_the_order_of_their_names():
    """As TVM's does. A norm's weight and bias have one shape, so a swap would raise no error."""
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(2), torch.nn.Upsample(scale_factor=2)).eval()
    x = noise((1, 2, 3, 4))
    graph = torch.fx.symbolic_trace(model)
    mod = from_fx(graph, [(x.shape, "float32")], keep_params_as_input=True)
    mod, stored = relax.frontend.detach_params(mod)
    bias, weight = (each.numpy() for each in stored["main"])
    assert bias.tolist() == [0, 0] and weight.tolist() == [1, 1]
    want = model(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(compiled(mod)(x, bias, weight), want, rtol=1e-5)


def test_dynamic_nearest_keeps_a_scale_only_where_torch_does():
    mod, judge = imported("fx", interpolating(scale_factor=2.2), [noise((1, 1, 4, 4))], {2, 3})
    run = compiled(mod)
    for x in map(noise, [(1, 1, 4, 4), (1, 1, 4, 60), (1, 1, 1, 35)]):
        np.testing.assert_array_equal(run(x), judge(x))


def test_nearest_follows_the_memory_format_of_the_example():
    x = noise((1, 4, 4, 60))
    module = interpolating(scale_factor=2.2)
    example = torch.from_numpy(x).contiguous(memory_format=torch.channels_last)
    want = module(example).numpy()
    assert (want != module(torch.from_numpy(x)).numpy()).any()
    run = compiled(from_exported_program(torch.export.export(module, (example,))))
    np.testing.assert_array_equal(run(x), want)


@pytest.mark.parametrize(
    "arguments",
    [
        {"mode": "bicubic", "antialias": True},
        pytest.param({"mode": "bilinear"}, marks=exhaustive),
        pytest.param({"mode": "bicubic", "align_corners": True}, marks=exhaustive),
        pytest.param({"mode": "lanczos", "antialias": True}, marks=exhaustive),
    ],
)
def test_dynamic_bytes_are_torchs(arguments, rng):
    mod, judge = imported("fx", Like(**arguments), [noise((1, 3, 2, 2), "uint8")] * 2, {2, 3})
    run = compiled(mod)
    for *lengths, h, w in [(5, 9, 5, 4), (1, 2, 3, 3), (9, 9, 1, 2), *rng.integers(2, 70, (40, 4))]:
        x, skip = noise((1, 3, *lengths), "uint8"), np.empty((1, 3, h, w), "uint8")
        np.testing.assert_array_equal(run(x, skip), judge(x, skip))


@pytest.mark.parametrize(
    "route", [pytest.param(r, marks=() if r == "fx" else exhaustive) for r in ROUTES]
)
def test_sizes_computed_in_python(route):
    def resize(x):
        size = x.size(2) // 2 + 1, math.floor(x.shape[-1] * 0.7)
        return F.interpolate(x, size, mode="bilinear")

    mod, judge = imported(route, Apply(resize), [noise((1, 2, 9, 10))], {2, 3})
    run = compiled(mod)
    for x in map(noise, [(1, 2, 9, 10), (1, 2, 4, 33)]):
        assert_same(run(x), judge(x))


@pytest.mark.parametrize(
    "route, size",
    [
        ("fx", lambda x: x.shape[2:3] + (x.shape[3] ** 2 // 9,)),  # noqa: RUF005
        ("export", lambda x: (round(x.shape[2] * 0.5), 3)),
    ],
)
def test_sizes_from_tuples_powers_and_rounding(route, size):
    module = Apply(lambda x: F.interpolate(x, size(x)))
    mod, judge = imported(route, module, [noise((1, 1, 8, 10))], {2} if route == "export" else {3})
    run = compiled(mod)
    shapes = [(9, 10), (11, 10), (6, 10)] if route == "export" else [(8, 10), (8, 4)]
    for x in (noise((1, 1, *shape)) for shape in shapes):
        assert_same(run(x), judge(x))


@pytest.mark.parametrize("mode", ["bilinear", pytest.param("bicubic", marks=exhaustive)])
def test_a_direct_call_of_an_aten_operator(mode):
    op, x = getattr(torch.ops.aten, f"upsample_{mode}2d").default, noise((1, 1, 9, 11))
    module = Apply(lambda x: op(op(x, [15, 7], False, 1.7, 0.7), [4, 9], True))
    program = torch.export.export(module, (torch.from_numpy(x),))
    before = str(program.graph)
    mod = from_exported_program(program)
    assert str(program.graph) == before and mod.script().count("resize_tvm.spec") == 2
    assert_same(compiled(mod)(x), module(torch.from_numpy(x)).numpy())


def test_a_size_beside_scales_is_not_dropped():
    module = Apply(lambda x: torch.ops.aten.upsample_nearest1d.default(x, [15], 1.7))
    mod, judge = imported("fx", module, [x := noise((1, 1, 9))], {2})
    run = compiled(mod)
    assert_same(run(x), judge(x))
    with pytest.raises(ValueError, match="'upsample_nearest1d': its scales give another size"):
        run(noise((1, 1, 20)))


@pytest.mark.parametrize(
    "resize",
    [
        lambda x: F.interpolate(x, scale_factor=20 / x.shape[2]),
        lambda x: F.interpolate(x, scale_factor=0.5, mode="area"),
    ],
)
def test_an_argument_that_the_export_has_fixed_is_refused(resize):
    with pytest.raises(ValueError, match=r"node '\w+1d': .*holds only where"):
        imported("export", Apply(resize), [noise(LINE)], {2})


def test_fx_reads_channels_last_data():
    module, x = interpolating(scale_factor=(1.5, 0.6), mode="bicubic"), noise((1, 3, 5, 9))
    stored = x.transpose(0, 2, 3, 1)
    for width in (9, tvm.tirx.Var("w", "int64")):
        inputs = [((1, 5, width, 3), "float32")]
        mod = from_fx(torch.fx.symbolic_trace(module), inputs, default_image_layout="NHWC")
        got = compiled(mod)(stored).transpose(0, 3, 1, 2)
        assert_same(got, module(torch.from_numpy(x)).numpy())


def test_tvms_own_options_still_work():
    module = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Upsample(scale_factor=2), nn.ReLU())
    program = torch.export.export(module, (torch.zeros(1, 1, 2, 2),))
    mod = from_exported_program(
        program,
        keep_params_as_input=True,
        unwrap_unit_return_tuple=True,
        run_ep_decomposition=False,
        custom_convert_map={"relu.default": lambda node, importer: importer.env[node.args[0]]},
    )
    assert len(mod["main"].params) == 3 and "relu" not in mod.script()
    assert list(mod["main"].ret_ty.shape) == [1, 1, 4, 4]


@pytest.mark.parametrize("dynamic", [(), {2, 3}])
@pytest.mark.parametrize(
    "arguments, reason",
    [
        ({"scale_factor": 1e9}, "limit of 2\\^27"),
        ({"scale_factor": math.nan}, "finite"),
        ({"scale_factor": 0.0}, "above 0"),
        ({"size": (-1, 4)}, "at least 1"),
        ({"size": 4, "mode": "linear"}, "needs a 3-D input"),
        ({"size": 4, "antialias": True}, "antialias needs"),
    ],
)
def test_a_refusal_names_the_node_and_the_reason(arguments, reason, dynamic):
    with pytest.raises(ValueError, match=rf"node 'interpolate\w*': .*{reason}"):
        imported("fx", interpolating(**arguments), [noise((1, 1, 4, 4))], dynamic)


def test_a_module_must_be_traced_first():
    with pytest.raises(TypeError, match=r"torch\.export\.export"):
        from_exported_program(nn.ReLU())
    with pytest.raises(TypeError, match="symbolic_trace"):
        from_fx(nn.ReLU(), [])
