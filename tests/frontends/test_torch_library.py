"""`interpolate` as a torch operator, under everything in torch that has to see it."""

import io
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import resize_tvm
from resize_tvm import interpolate

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|quantize)")
exhaustive = partial(pytest.param, marks=pytest.mark.exhaustive)
ours, theirs = (partial(f, size=(8, 9), mode="bilinear") for f in (interpolate, F.interpolate))
CALLS = [
    ((2, 3, 5, 6), {"size": (8, 9), "mode": "bilinear"}),
    ((2, 3, 5, 6), {"scale_factor": 2}),
    exhaustive((2, 3, 7), {"scale_factor": 1.7, "mode": "linear"}),
    exhaustive((2, 3, 9), {"scale_factor": 0.6, "mode": "area"}),
    exhaustive((1, 2, 9, 7), {"size": (1, 12), "mode": "bicubic", "align_corners": True}),
    exhaustive((1, 2, 19, 17), {"size": (4, 5), "mode": "bicubic", "antialias": True}),
    exhaustive((1, 2, 9, 7), {"size": (4, 7), "mode": "nearest-exact"}),
    exhaustive((1, 2, 3, 4), {"size": (3, 4), "mode": "bilinear"}),
    exhaustive((0, 2, 3, 4), {"size": 5, "mode": "bilinear"}),
    exhaustive((1, 2, 3, 4, 5), {"scale_factor": (2, 0.5, 1.3), "mode": "trilinear"}),
]


def noise(*shape, seed=0):
    return torch.rand(shape or (2, 3, 5, 6), generator=torch.Generator().manual_seed(seed))


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


class Model(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.function = forward

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(("shape", "arguments"), CALLS)
def test_first_and_second_gradients_are_torchs(shape, arguments):
    def gradients(resize):
        x = noise(*shape).requires_grad_()
        y = resize(x, **arguments)
        (first,) = torch.autograd.grad((y * y).sum(), x, create_graph=True)
        return y, first, *torch.autograd.grad(first.sin().sum(), x)

    assert_close(gradients(interpolate), gradients(F.interpolate), rtol=1e-4, atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("shape", "arguments"), CALLS)
def test_finite_differences(shape, arguments):
    x, resize = noise(*shape).double().requires_grad_(), partial(interpolate, **arguments)
    assert torch.autograd.gradcheck(resize, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(resize, x, check_fwd_over_rev=True, fast_mode=True)


def test_derivatives_of_nearest_follow_the_picks_of_the_inputs_format():
    resize = partial(interpolate, size=(128, 41), mode="nearest-exact")
    planar, gradient = noise(1, 4, 2, 2), noise(1, 4, 128, 41).round()
    packed = channels_last(planar)
    assert not torch.equal(resize(planar), resize(packed))
    for x, other in ((planar, packed), (packed, planar)):
        assert torch.equal(torch.func.jvp(resize, (x,), (other,))[1], resize(x))
        y, pull_back = torch.func.vjp(resize, x)
        sums = [gradient[y == value].sum() for value in x.flatten()]
        assert torch.equal(pull_back(gradient)[0].flatten(), torch.stack(sums))


def test_a_tangent_is_carried_on():
    with forward_ad.dual_level():
        y = ours(forward_ad.make_dual(noise(), noise(seed=1)))
        assert_close(tuple(forward_ad.unpack_dual(y)), (theirs(noise()), theirs(noise(seed=1))))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x: torch.vmap(f, in_dims=2)(torch.stack([x, 2 * x], 2)),
        lambda f: lambda x: torch.vmap(torch.func.grad(f))(x[:, None]),
        torch.func.hessian,
        lambda f: torch.func.jacrev(torch.func.jacrev(f)),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
        torch.func.functionalize,
    ],
    ids=["vmap", "vmap of grad", "hessian", "reverse twice", "forward twice", "functionalize"],
)
def test_transforms_of_torch_func(transform):
    got, want = (
        transform(lambda x, f=f: f(x.sin()).square().mean())(noise(2, 1, 5, 6))
        for f in (ours, theirs)
    )
    assert_close(got, want)


@pytest.mark.parametrize(
    "options", [{}, {"pre_dispatch": True}, exhaustive({"tracing_mode": "symbolic"})], ids=str
)
def test_make_fx_records_the_call(options):
    ours(noise())  # A cached call must not hide the next call from the tracer.
    graph = make_fx(lambda x: ours(x), **options)(noise())
    assert_close(graph(noise(seed=1)), theirs(noise(seed=1)))
    assert "resize_tvm" not in graph.code


@pytest.mark.parametrize("backend", ["aot_eager", exhaustive("inductor")])
def test_one_compiled_graph_trains_at_every_size(backend):
    def model(resize, x):
        y = resize(x.sin(), (x.shape[2] + 3, 9), mode="bilinear")
        return resize(y, scale_factor=2.0).square()

    compiled = torch.compile(
        lambda x: model(resize_tvm.interpolate, x), fullgraph=True, dynamic=True, backend=backend
    )
    for stance, shape in (("default", (2, 3, 5, 6)), ("fail_on_recompile", (4, 3, 6, 7))):
        x = noise(*shape).requires_grad_()
        with torch.compiler.set_stance(stance):
            got, want = compiled(x), model(F.interpolate, x)
        assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in (got, want)))


@pytest.mark.parametrize("strict", [False, exhaustive(True)])
@pytest.mark.parametrize(
    "arguments",
    [
        {"scale_factor": 2, "mode": "bilinear"},
        exhaustive({"scale_factor": 1.5}),
        exhaustive({"scale_factor": 1.5, "mode": "area"}),
        exhaustive({"size": (4, 5), "mode": "bicubic", "antialias": True}),
    ],
    ids=str,
)
def test_an_export_of_dynamic_shape_is_saved_and_imported(arguments, strict):
    model, saved = Model(lambda x: interpolate(x, **arguments)), io.BytesIO()
    dynamic = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)
    program = torch.export.export(model, (noise(),), dynamic_shapes=dynamic, strict=strict)
    assert "resize_tvm" not in str(program.graph)
    torch.export.save(program, saved)
    program, x = torch.export.load(saved), noise(3, 3, 7, 11)
    assert_close(program.module()(x), want := F.interpolate(x, **arguments))
    assert_close(run(resize_tvm.from_exported_program(program), x)[0].numpy(), want.numpy())


def test_a_program_that_holds_our_operator_loads_and_is_imported():
    # An earlier release recorded this call for every resize.
    operator, saved = torch.ops.resize_tvm.interpolate, io.BytesIO()
    model = Model(lambda x: operator(x, [8, 9], None, "bilinear", None, False, None))
    torch.export.save(torch.export.export(model, (x := noise(),)), saved)
    program = torch.export.load(saved)
    assert_close(program.module()(x), theirs(x))
    assert_close(run(resize_tvm.from_exported_program(program), x)[0].numpy(), theirs(x).numpy())


@pytest.mark.parametrize("strict", [False, exhaustive(True)])
def test_an_export_keeps_our_operator_where_torch_has_no_kernel(strict):
    model, mask = Model(lambda x: interpolate(x, 7)), (noise() * 9).long()
    program = torch.export.export(model, (mask,), strict=strict)
    assert torch.equal(program.module()(mask), F.interpolate(mask.float(), 7).long())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, exhaustive(True)])
def test_an_onnx_export_runs_at_other_sizes(dynamo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = Model(lambda x: interpolate(interpolate(x, None, 2), x.shape[2:], mode="bicubic"))
    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "h", 3: "w"}}, "dynamo": dynamo}
    torch.onnx.export(model.eval(), (noise(),), path := tmp_path / "model.onnx", **options)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": (x := noise(2, 3, 9, 7)).numpy()})
    assert_close(y, model(x).numpy())


@pytest.mark.parametrize("patched", [False, True])
def test_compiling_keeps_our_operator_and_exporting_does_not(patched, monkeypatch):
    model, graphs, want = Model(ours), [], theirs(x := noise())
    if patched:  # This is how to reach into a model that cannot be edited.
        monkeypatch.setattr(F, "interpolate", interpolate)
        model = Model(torch.nn.Upsample((8, 9), mode="bilinear"))
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph) or graph)
    assert_close(torch.compile(model, backend=backend, fullgraph=True)(x), want)
    assert "resize_tvm.interpolate" in graphs[0].code
    assert "resize_tvm" not in str(torch.export.export(model, (x,)).graph)


@pytest.mark.exhaustive
def test_an_unsupported_torch_is_named_and_does_not_disturb_numpy():
    script = """
import numpy, pytest, torch
del torch._C._are_functorch_transforms_active
from resize_tvm import Preprocess, interpolate
assert interpolate(numpy.ones((1, 1, 4), "float32"), 8).shape == (1, 1, 8)
for call in (lambda x: interpolate(x, 8), Preprocess(8)):
    with pytest.raises(ImportError, match=f"does not support torch {torch.__version__[:4]}"):
        call(torch.ones(1, 1, 4, dtype=torch.uint8))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def run(module, x):
    machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return machine["main"](tvm.runtime.tensor(x.numpy()))


def test_a_symbolic_trace_is_imported():
    graph, x = torch.fx.symbolic_trace(Model(ours)), noise()
    assert_close(graph(x), theirs(x))
    assert "resize_tvm" not in graph.code
    module = resize_tvm.from_fx(graph, [(x.shape, "float32")])
    assert_close(run(module, x).numpy(), theirs(x).numpy())


@pytest.mark.exhaustive
def test_a_batch_that_depends_on_the_data_is_exported():
    model = Model(lambda x: interpolate(x[x[:, 0, 0, 0] > 0.3], scale_factor=2))
    x = noise(9, 3, 5, 6)
    assert_close(torch.export.export(model, (x,)).module()(x), model(x))


@pytest.mark.parametrize("hold", [exhaustive(torch.clone), channels_last])
@pytest.mark.parametrize("mode", ["bilinear", exhaustive("nearest"), exhaustive("area")])
def test_opcheck(mode, hold):
    operators, options = torch.ops.resize_tvm, ([8, 9], None, mode, None, False)
    x, gradient = (hold(noise(2, 4, *size)).requires_grad_() for size in ((5, 6), (8, 9)))
    for operator, arguments in (
        (operators.interpolate, (x, *options, None)),
        (operators.interpolate_backward, (gradient, [5, 6], *options, True)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("hold", [torch.clone, channels_last])
@pytest.mark.parametrize(("shape", "arguments"), CALLS)
def test_a_meta_tensor_gives_the_real_shape_and_strides(shape, arguments, hold):
    x = hold(noise(*shape))
    got, want = interpolate(x.to("meta"), **arguments), interpolate(x, **arguments)
    assert got.is_meta and (got.shape, got.stride()) == (want.shape, want.stride())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("rank", "mode"), [(3, "nearest"), (4, "bilinear"), (4, "area"), (5, "area"), (4, "lanczos")]
)
def test_autocast_gives_torchs_dtype(device, dtype, rank, mode):
    torch.set_autocast_enabled(device, True)  # torch.autocast would ask for a real GPU.
    try:
        with FakeTensorMode():
            x = torch.empty((2,) * rank, dtype=dtype, device=device)
            arguments = {"size": 3, "mode": mode, "antialias": mode == "lanczos"}
            assert interpolate(x, **arguments).dtype == F.interpolate(x, **arguments).dtype
    finally:
        torch.set_autocast_enabled(device, False)


def test_a_subclass_and_a_quantized_tensor_pass_through_the_operator():
    class Image(torch.Tensor):
        pass

    assert type(ours(noise().as_subclass(Image).requires_grad_())) is Image
    pair = ours(TwoTensor(noise(), noise(seed=1)))  # It has no memory of its own.
    assert_close((pair.a, pair.b), (theirs(noise()), theirs(noise(seed=1))))
    x = torch.quantize_per_tensor(noise(), 0.01, 3, torch.quint8)
    with torch.autocast("cpu"):
        assert torch.equal(interpolate(x, 7), F.interpolate(x, 7))


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": (np.int64(7), torch.tensor(8))},
        {"scale_factor": np.float32(0.7), "mode": "area"},  # 7 in float32, else 6
        {"scale_factor": (np.float32(0.7), 2), "mode": "bilinear"},
        {"scale_factor": 1.55, "mode": "bilinear", "recompute_scale_factor": True},
    ],
    ids=str,
)
def test_arguments_mean_the_same_to_the_operator(arguments):
    x = noise(1, 1, 10, 10)
    assert interpolate(x.to("meta"), **arguments).shape == F.interpolate(x, **arguments).shape


def test_a_call_that_nothing_watches_stays_out_of_the_dispatcher():
    def dispatches(x):
        with torch.autograd.profiler.profile() as profile:
            ours(x)
        return "resize_tvm::interpolate" in {event.name for event in profile.function_events}

    assert dispatches(noise().to("meta"))
    assert not dispatches(noise()) and not dispatches(noise().requires_grad_())


def test_a_batch_of_gradients_goes_back():
    x, gradients = noise().requires_grad_(), noise(4, 2, 3, 8, 9)
    assert_close(
        *(torch.autograd.grad(f(x), x, gradients, is_grads_batched=True) for f in (ours, theirs))
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "first_use",
    [
        "torch.compile(model, fullgraph=True, backend='aot_eager')(x)",
        "torch.export.export(model, (x,)).module()(x)",
    ],
)
def test_a_tracer_may_be_the_first_to_use_the_function(first_use):
    script = f"""
import sys, resize_tvm
assert "torch" not in sys.modules
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return resize_tvm.interpolate(x, 4)
model, x = Model(), torch.rand(5, 6, 3).permute(2, 0, 1)[None]
assert torch.equal({first_use}, torch.nn.functional.interpolate(x, 4))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
