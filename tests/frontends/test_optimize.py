"""`OptimizeResize`."""

import os
import platform
import re
import shutil
from fractions import Fraction

import numpy as np
import pytest
import tvm
from models import compiled, load, noise, onnxruntime, parsed, resize_model
from tvm import relax, te, tirx

import resize_tvm
import topi_ref
from resize_tvm import OptimizeResize, from_onnx
from resize_tvm._tvm import external
from resize_tvm.devices.targets import resolve_target
from resize_tvm.frontends import optimize
from topi_ref import conventions
from topi_ref.spec.axis import Axis
from topi_ref.spec.rule import Rule

image = relax.op.image
CUDA = {"kind": "cuda", "arch": "sm_80"}


def module(body, shape, dtype="float32"):
    """A module whose "main" is ``body(builder, x)``. A string in ``shape`` is a symbolic length."""
    lengths = [tirx.Var(n, "int64") if isinstance(n, str) else n for n in shape]
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(lengths, dtype))
    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit_output(body(builder, x))
        builder.emit_func_output(y)
    return builder.get()


def optimized(mod):
    """``mod`` after the pass, which must leave no resize to TVM."""
    given, before = mod, mod.script()
    mod = OptimizeResize("llvm")(given)
    assert given.script() == before
    relax.analysis.well_formed(mod)
    text = mod.script()
    assert "R.call_dps_packed" in text and 'T.sblock("resize")' not in text
    assert "R.image.resize" not in text
    return mod


def test_stock_operators_get_our_kernels():
    def body(_, x):
        flat = image.resize2d(x, (9, 4), layout="NHWC", method="cubic", out_dtype="float32")
        return image.resize3d(relax.op.expand_dims(flat, 0), (5, 7, 6), method="linear")

    x = noise((1, 5, 7, 3), "uint8")
    first = conventions.topi(x.shape, x.dtype, None, (9, 4), "NHWC", "cubic", out_dtype="float32")
    flat = topi_ref.resize(x, first)[None]
    got = compiled(optimized(module(body, x.shape, "uint8")))(x)
    topi_ref.assert_matches(got, flat, conventions.topi(flat.shape, flat.dtype, None, (5, 7, 6)))


def test_a_stock_crop_of_dynamic_size():
    roi, mode = [-0.1, 0.25, 0.9, 1.3], "tf_crop_and_resize"

    def body(_, x):
        size = (2 * x.ty.shape[2], 5)
        return image.resize2d(x, size, roi, coordinate_transformation_mode=mode)

    run = compiled(optimized(module(body, [1, 2, "h", "w"])))
    for x in map(noise, [(1, 2, 3, 8), (1, 2, 11, 1)]):
        options = {"size": (2 * x.shape[2], 5), "coordinate_transformation_mode": mode}
        topi_ref.assert_matches(run(x), x, conventions.topi(x.shape, x.dtype, roi, **options))


def test_a_symbolic_batch_keeps_the_static_kernel_and_its_tables():
    arguments = {"mode": "linear", "scales": [1, 1, 1.5, 2]}
    mod = optimized(from_onnx(resize_model(["n", 2, 6, 20], **arguments)[0]))
    assert "check_resize" not in mod.script()
    run = compiled(mod)
    for x in (noise((n, 2, 6, 20)) for n in (3, 1, 0)):
        topi_ref.assert_matches(run(x), x, conventions.onnx(x.shape, x.dtype, **arguments))


def sandwich():
    """A resize between operators that fuse, and a check of its result."""
    arguments = {"mode": "linear", "scales": [1, 1, 1.5, 2]}
    x = noise((1, 2, 6, 20))
    spec = conventions.onnx(x.shape, x.dtype, **arguments)

    def body(builder, x):
        y = builder.emit_te(lambda t: resize_tvm.topi.resize(t, spec), builder.emit(-(x + x)))
        return relax.op.abs(image.resize2d(-y, spec.out_shape[2:]))

    return module(body, x.shape), lambda run: topi_ref.assert_matches(run(x), 2 * x, spec)


@pytest.mark.parametrize("first", ["ours", "fusion"])
def test_it_composes_with_fusion(first):
    mod, check = sandwich()
    fuse = relax.get_pipeline("zero")
    mod = fuse(optimized(mod)) if first == "ours" else optimized(fuse(mod))
    assert "fused_add_" in mod.script()
    check(compiled(mod))


def test_a_second_run_changes_nothing():
    once = optimized(sandwich()[0])
    twice = OptimizeResize("llvm")(once)
    assert twice.script() == once.script() and len(twice.attrs["external_mods"]) == 1


@pytest.mark.skipif(not shutil.which("g++"), reason="export_library needs a C++ compiler")
def test_the_result_survives_export_and_reload(tmp_path):
    mod, check = sandwich()
    tvm.compile(optimized(mod), "llvm").export_library(str(tmp_path / "model.so"))
    check(load(tvm.runtime.load_module(str(tmp_path / "model.so"))))


@pytest.mark.skipif(os.cpu_count() == 1, reason="the knob has one value on one CPU")
def test_tuned_knobs_reach_the_kernel(monkeypatch):
    mod = module(lambda _, x: image.resize2d(x, (9, 40)), (1, 2, 6, 20))
    sources = []
    for knobs in ({"tasks": 1}, {"tasks": os.cpu_count()}):
        monkeypatch.setattr(optimize, "tuned_knobs", lambda *_, knobs=knobs: knobs)
        sources.append(optimized(mod).attrs["external_mods"][0].inspect_source())
    assert ["TVMBackendParallelLaunch" in source for source in sources] == [False, True]


@pytest.mark.parametrize("resample, shape", [("nearest", (2, 4)), ("lanczos", (40, 31))])
def test_pillows_preprocessing_keeps_its_pixels(resample, shape):
    from PIL import Image

    x = noise((*shape, 3), "uint8")
    spec = conventions.pillow(x.shape, x.dtype, (14, 7), resample)
    assert resample != "nearest" or any(axis.nudges for axis in spec.axes)
    want = Image.fromarray(x).resize((14, 7), Image.Resampling[resample.upper()])
    mod = module(
        lambda b, x: b.emit_te(lambda t: resize_tvm.topi.resize(t, spec), x), x.shape, "uint8"
    )
    for each in (mod, optimized(mod)):
        np.testing.assert_array_equal(compiled(each)(x), want)


def test_a_linked_lattice_survives_tvms_simplifier():
    # The step and the unit share the divisor 2^31, and reach the tables' routine as constants.
    axis = Axis(0, 4, Rule("triangle", "align_corners", True), 0, 3, Fraction(2**31 + 1, 2**30))
    spec, target = topi_ref.Spec((10,), "float32", (axis,)), resolve_target("llvm")
    data = te.placeholder(spec.shape)
    func = te.create_prim_func([data, resize_tvm.topi.resize(data, spec)])
    x, y = noise(spec.shape), tvm.runtime.empty(spec.out_shape, "float32")
    tirx.build(resize_tvm.schedule(func, target), target)(tvm.runtime.tensor(x), y)
    topi_ref.assert_matches(y.numpy(), x, spec)


@pytest.mark.parametrize("scale", [0.49999999, 0.6999999999999998])
def test_a_scale_next_to_a_simple_one_keeps_its_length(scale):
    def resize(data):
        return resize_tvm.topi.resize1d(data, None, None, scales=[scale])

    run = compiled(module(lambda builder, x: builder.emit_te(resize, x), [1, 1, "w"]))
    for x in map(noise, [(1, 1, 10), (1, 1, 5001)]):
        topi_ref.assert_matches(run(x), x, conventions.topi(x.shape, x.dtype, scales=[scale]))


def test_a_static_resize_may_share_a_function_with_a_dynamic_one():
    data, m = te.placeholder((1, 1, 4)), tirx.Var("m", "int64")
    result = resize_tvm.topi.resize1d(resize_tvm.topi.resize1d(data, None, [6]), None, [m])
    assert resize_tvm.schedule(te.create_prim_func([data, result]), CUDA).attrs["tirx.is_scheduled"]


@pytest.mark.parametrize("target", ["llvm", CUDA], ids=["schedule", "OptimizeResize"])
def test_a_scheduled_function_may_feed_another_operator(target):
    mod = module(lambda _, x: -image.resize2d(x, (3, 4)), (1, 1, 2, 2))
    mod = relax.transform.LegalizeOps()(mod)
    if target == "llvm":
        mod["resize2d"] = resize_tvm.schedule(mod["resize2d"], target)
    else:
        mod = OptimizeResize(target)(mod)
    assert "is_scheduled" in mod.script()
    tvm.compile(mod, tvm.target.Target(target))


def test_a_spec_must_fit_its_tensor():
    spec = conventions.torch((1, 1, 4, 4), "float32", 3)
    with pytest.raises(ValueError, match=r"spec is for float32\[1, 1, 4, 4\]"):
        resize_tvm.topi.resize(tvm.te.placeholder((1, 1, 4, 5)), spec)


def test_a_refusal_names_the_operator():
    mod = module(lambda _, x: image.resize2d(x, (2**28, 1)), (1, 1, 2, 2))
    with pytest.raises(ValueError, match=r"relax\.image\.resize2d 'gv': .*limit of 2\^27"):
        OptimizeResize("llvm")(mod)


@pytest.mark.parametrize(
    "shape, fed, optimize_first",
    [
        ([1, 2, 6, 20], (), True),
        ([1, 2, 6, 20], (), False),
        (["n", 2, 6, 20], (), True),
        pytest.param([1, 2, "h", 20], ["scales"], True, marks=pytest.mark.exhaustive),
        pytest.param([1, 2, "h", 20], ["scales"], False, marks=pytest.mark.exhaustive),
    ],
)
def test_cuda_source_is_generated(shape, fed, optimize_first):
    model, _ = resize_model(shape, fed=fed, mode="linear", axes=[2, 3], scales=[1.5, 2])
    mod = from_onnx(model)
    mod = OptimizeResize(CUDA)(mod) if optimize_first else mod
    (library,) = tvm.compile(mod, tvm.target.Target(CUDA)).mod.imports
    assert "resize" in library.imports[0].inspect_source()


def test_kernels_are_not_compiled_into_a_model_for_another_architecture():
    mod = OptimizeResize("llvm")(from_onnx(resize_model((1, 1, 4, 5), scales=[1, 1, 2, 2])[0]))
    other = "x86_64" if platform.machine() in ("aarch64", "arm64") else "aarch64"
    target = tvm.target.Target({"kind": "llvm", "mtriple": f"{other}-linux-gnu"})
    with pytest.raises(ValueError, match=f"not for {other}: give it the target"):
        tvm.compile(relax.transform.DeadCodeElimination()(mod), target)


def test_resizes_share_their_routines_and_a_second_pass_compiles_nothing(monkeypatch):
    """Two chains with equal epilogues need the same routines, and a third epilogue others."""
    model = parsed("""g (float[1, 2, h, w] x) => (float[1, 2, ?, ?] b, float[1, 2, ?, ?] c)
        <float[4] s = {1, 1, 2, 2}> {
        p = Resize (x, "", s)  a = Neg (p)  q = Resize (a, "", s)  b = Neg (q)
        r = Resize (x, "", s)  c = Exp (r) }""")
    compiles, llvm_ir = [], external.llvm_ir
    monkeypatch.setattr(
        external, "llvm_ir", lambda *given: compiles.append(given) or llvm_ir(*given)
    )
    *_, mod = (OptimizeResize("llvm")(from_onnx(model)) for _ in range(2))
    ((kernels, _, _),) = compiles
    called = [frozenset(re.findall(r"routine_\w+", kernel.script())) for kernel in kernels.values()]
    assert len(set(called)) == 2
    x = noise((1, 2, 3, 5))
    for got, want in zip(compiled(mod)(x), onnxruntime(model, x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)
