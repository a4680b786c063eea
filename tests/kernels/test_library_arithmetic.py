"""The arithmetics and filters that only one library has, in every evaluator."""

import numpy as np
import pytest
import tvm
from cuda_code import resources
from cuda_tools import TARGET, func_job
from guarded import run_guarded
from neon import run_on_neon
from random_specs import random_data, random_library_spec
from tools import need
from tvm import relax, te

import resize_tvm
from resize_tvm.backends.lower import lower
from resize_tvm.devices.targets import host_target
from resize_tvm.frontends.emit import emit_spec
from resize_tvm.kernels.cpu.isa import available
from resize_tvm.kernels.cpu.rows import RowKernel
from resize_tvm.runtime.cuda import emulation
from resize_tvm.runtime.kernel import Kernel
from topi_ref import assert_matches, conventions

HOST = host_target()
exhaustive = pytest.mark.exhaustive
RGBA = conventions.pillow((9, 23, 4), "uint8", (37, 6), "bicubic", mode="RGBA")
SPECS = {
    # The resize enlarges, so that the first and last rows have a tap beyond the border.
    "truncated11": conventions.opencv((5, 47, 3), "uint8", (70, 23)),
    "alpha": RGBA,
    "fixed11": conventions.opencv((7, 3, 3), "uint8", (256, 5), interpolation="linear-exact"),
    "rounded16": conventions.pillow((20, 20), "uint16", (33, 15), "lanczos"),
    "one row, many channels": conventions.opencv((1, 9, 150), "uint8", (5, 11)),
    "ramp": conventions.opencv((9, 2), "uint8", (98, 4), interpolation="area"),
    "signed": conventions.tflite((2, 7, 9, 3), "int8", (16, 37), half_pixel_centers=True),
    "signed, many channels": conventions.tflite((5, 4, 150), "int8", (9, 7), align_corners=True),
    # It is long enough for float32 to choose other entries of the table than exact numbers would.
    "tabled cubic": conventions.tensorflow((3, 1201, 1), "float32", (4, 999), "bicubic"),
    "gaussian": conventions.tensorflow((9, 14, 2), "uint8", (9, 23), "gaussian"),
    "mitchell": conventions.tensorflow(
        (9, 40, 1), "float32", (20, 7), "mitchellcubic", False, True
    ),
    "lanczos5": conventions.jax((4, 30), "int32", (9, 17), "lanczos5"),
    "planar alpha": RGBA.transposed((2, 0, 1)),
}
QUICK = ("truncated11", "alpha")


def names(*quick):
    cases = [pytest.param(name, marks=() if name in quick else exhaustive) for name in SPECS]
    return pytest.mark.parametrize("name", cases)


def te_function(spec):
    data = te.placeholder(spec.shape, spec.dtype)
    return te.create_prim_func([data, resize_tvm.topi.resize(data, spec)])


@names(*QUICK, "signed")
def test_row_kernels(name, rng):
    spec = SPECS[name]
    assert RowKernel in [type(call.routine) for call in lower(spec, HOST).run]
    x = random_data(rng, spec)
    assert_matches(run_guarded(resize_tvm.build(spec), x), x, spec)


@exhaustive
@pytest.mark.parametrize("isa", [*available(HOST)[1:], "loops"])
@names()
def test_other_instruction_sets(name, isa, rng):
    x = random_data(rng, spec := SPECS[name])
    assert_matches(run_guarded(Kernel(spec, HOST, {"isa": isa}), x), x, spec)


@exhaustive
def test_neon(rng, tmp_path):
    specs = list(SPECS.values())
    inputs = [random_data(rng, spec) for spec in specs]
    for spec, x, got in zip(specs, inputs, run_on_neon(specs, inputs, tmp_path), strict=True):
        assert_matches(got, x, spec)


@names(*QUICK, "tabled cubic")
def test_te_loops(name, rng):
    x = random_data(rng, spec := SPECS[name])
    out = tvm.runtime.empty(spec.out_shape, spec.out_dtype)
    target = tvm.target.Target({"kind": "llvm", "opt-level": 0})
    tvm.compile(te_function(spec), target)(tvm.runtime.tensor(x), out)
    assert_matches(out, x, spec)


def test_a_tail_of_one_integer_stays_in_its_row_where_sizes_are_constants(rng):
    spec = conventions.onnx((4, 20), "uint8", sizes=[4, 33], mode="linear")
    x, out = random_data(rng, spec), tvm.runtime.empty(spec.out_shape, spec.out_dtype)
    tvm.compile(resize_tvm.schedule(te_function(spec), HOST), HOST)(tvm.runtime.tensor(x), out)
    assert_matches(out, x, spec)


@exhaustive
@pytest.mark.parametrize("optimized", [False, True])
@names()
def test_in_a_relax_module(name, optimized, rng):
    x = random_data(rng, spec := SPECS[name])
    builder, data = relax.BlockBuilder(), relax.Var("x", relax.TensorType(spec.shape, spec.dtype))
    with builder.function("main", [data]):
        builder.emit_func_output(emit_spec(builder, data, spec))
    module = resize_tvm.OptimizeResize(HOST)(builder.get()) if optimized else builder.get()
    main = relax.VirtualMachine(tvm.compile(module, HOST), tvm.cpu())["main"]
    assert_matches(main(tvm.runtime.tensor(x)), x, spec)


@pytest.mark.parametrize("chosen", [QUICK, pytest.param(SPECS, marks=exhaustive)], ids=len)
def test_cuda_kernels(chosen, rng):
    need("g++")
    cases = [(SPECS[name], random_data(rng, SPECS[name])) for name in chosen]
    results = emulation.run([emulation.spec_job(spec, TARGET, {}, x) for spec, x in cases])
    for (spec, x), (got,) in zip(cases, results, strict=True):
        assert_matches(got, x, spec)


@exhaustive
def test_nvcc_compiles_the_kernels(rng):
    need("nvcc")
    jobs = [emulation.spec_job(s, TARGET, {}, random_data(rng, s)) for s in SPECS.values()]
    steps = [step for job in jobs for step in job.launches]
    assert not any(report.spill_bytes for report in resources(steps, "sm_80"))


@exhaustive
def test_cuda_functions_that_fill_their_own_tables(rng):
    need("g++")
    cases = [(spec, random_data(rng, spec)) for spec in SPECS.values()]
    jobs = [
        func_job(resize_tvm.schedule(te_function(s), TARGET), [x], [(s.out_shape, s.out_dtype)])
        for s, x in cases
    ]
    for (spec, x), (got,) in zip(cases, emulation.run(jobs), strict=True):
        assert_matches(got, x, spec)


@exhaustive
def test_every_colour_under_every_alpha():
    levels = np.arange(256, dtype="uint8")
    x = np.stack(np.broadcast_arrays(*[levels[:, None]] * 3, levels), -1).reshape(-1, 1, 4)
    spec = conventions.pillow(x.shape, x.dtype, (2, len(x)), "bicubic", mode="RGBA")
    assert_matches(resize_tvm.build(spec)(x), x, spec)


@exhaustive
@pytest.mark.parametrize("seed", range(40))
def test_random_specs(seed):
    rng = np.random.default_rng(seed)
    x = random_data(rng, spec := random_library_spec(rng))
    knobs = {"isa": [*available(HOST), "loops"][seed % (len(available(HOST)) + 1)]}
    assert_matches(run_guarded(Kernel(spec, HOST, knobs), x), x, spec)
    # The same array with its axes in another order in memory.
    assert_matches(Kernel(spec, HOST, knobs)(np.asfortranarray(x)), x, spec)
