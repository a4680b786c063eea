"""The choose_qparams operator against the reference: on this CPU, and as emulated CUDA."""

from typing import NamedTuple

import numpy as np
import pytest
import tvm
from cuda_code import Code, resources
from cuda_tools import TARGET, func_job, on_a_device, run_on_device, verified
from qparams_kernel import QparamsKernel
from tools import need
from tvm import te, tirx

import resize_tvm
import topi_ref
from resize_tvm.runtime.cuda import emulation
from topi_ref.arrays import numpy_dtype


class Case(NamedTuple):
    shape: tuple
    axis: int | None = None
    source: str = "float32"
    dtype: str = "quint8"
    symmetric: bool = False
    reduce_range: bool = False
    symbolic: bool = False

    @property
    def options(self):
        return {"dtype": self.dtype, "symmetric": self.symmetric, "reduce_range": self.reduce_range}

    def data(self):
        x = np.random.default_rng(0).normal(0.5, 3, self.shape)
        if self.shape == EDGES.shape:
            x = EDGES
        return np.array(x, numpy_dtype(self.source))

    def func(self):
        lengths = [tirx.Var("n", "int64") if self.symbolic else n for n in self.shape]
        data = te.placeholder(lengths, self.source)
        results = resize_tvm.topi.choose_qparams(data, axis=self.axis, **self.options)
        return te.create_prim_func([data, *results])

    def wanted(self):
        x = self.data()
        others = tuple(k for k in range(x.ndim) if self.axis not in (k, k - x.ndim))
        return topi_ref.choose_qparams(x.min(others), x.max(others), **self.options)

    def outputs(self):
        shape = () if self.axis is None else (self.shape[self.axis],)
        return [(shape, "float32"), (shape, "int32")]


# All zero, below the smallest scale, all positive, all negative, a tie, and near float32's limit.
EDGES = np.array([[0, -0.0], [1e-9, -1e-9], [2, 5], [-7, -3], [-0.5, 254.5], [-1e38, 2e38]])
CASES = {
    "a scalar": Case(()),
    "edges": Case(EDGES.shape, 0),
    "edges, qint32": Case(EDGES.shape, 0, dtype="qint32"),
    "edges, symmetric": Case(EDGES.shape, 0, "float64", "qint8", True, True),
    "several pieces": Case((3, 90_001), None, "float16", symmetric=True),
    "pieces that end within a channel": Case((5, 7, 11_301), 1, reduce_range=True),
    "few channels, last": Case((90_002, 3), -1, "bfloat16", "qint8"),
    "symbolic": Case((5, 3, 41), 1, symbolic=True),
}


def check(got, case):
    for result, wanted in zip(got, case.wanted(), strict=True):
        np.testing.assert_array_equal(result, wanted)


def on_llvm(case):
    results = [np.empty(*output) for output in case.outputs()]
    kernel = tvm.compile(resize_tvm.schedule(case.func(), "llvm"), "llvm")
    kernel(tvm.runtime.tensor(case.data()), *results)
    return results


def cuda_job(case):
    return func_job(resize_tvm.schedule(case.func(), "cuda"), [case.data()], case.outputs())


def pipeline():
    """Observe, quantize and resize in one function."""
    data = te.placeholder((1, 2, 5, 7), "float32")
    scale, zero_point = resize_tvm.topi.choose_qparams(data)

    def quantize(*at):
        steps = tirx.nearbyint(data(*at) / scale()).astype("int32") + zero_point()
        return tirx.max(tirx.min(steps, 255), 0).astype("uint8")

    stored = te.compute(data.shape, quantize)
    resized = resize_tvm.topi.resize2d(stored, None, (9, 4), method="nearest_neighbor")
    return te.create_prim_func([data, resized])


PIPELINE = Case((1, 2, 5, 7))
NOT_FINITE = np.array(
    [[1, np.nan], [1, -np.nan], [np.inf, 1], [-np.inf, 1], [-3e38, 3e38], [-1, 2]]
)


def check_pipeline(y):
    x, (scale, zero_point) = PIPELINE.data(), PIPELINE.wanted()
    stored = (np.rint(x / np.float32(scale)) + zero_point).clip(0, 255).astype("uint8")
    spec = topi_ref.conventions.topi(x.shape, "uint8", None, (9, 4), method="nearest_neighbor")
    topi_ref.assert_matches(y, stored, spec)


def check_not_finite(scale, zero_point):
    assert np.isnan(scale).tolist() == [True] * 5 + [False]
    assert zero_point.tolist() == [0] * 5 + [85]


@pytest.fixture(scope="module")
def emulated():
    need("g++")
    jobs = {name: cuda_job(case) for name, case in CASES.items()}
    edges = jobs["edges"]
    jobs["not finite"] = edges._replace(inputs=dict.fromkeys(edges.inputs, np.float32(NOT_FINITE)))
    whole = resize_tvm.schedule(pipeline(), "cuda")
    jobs["pipeline"] = func_job(whole, [PIPELINE.data()], [((1, 2, 9, 4), "uint8")])
    return jobs, dict(zip(jobs, emulation.run(list(jobs.values())), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_llvm(name):
    check(on_llvm(CASES[name]), CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_cuda_emulated(name, emulated):
    check(emulated[1][name], CASES[name])


@on_a_device
@pytest.mark.parametrize("name", CASES)
def test_cuda_on_the_device(name):
    check(run_on_device(cuda_job(CASES[name])), CASES[name])


def test_a_range_that_is_not_finite_gives_nan():
    x = np.float32(NOT_FINITE)
    check_not_finite(*QparamsKernel(x, axis=0)(x))


def test_a_range_that_is_not_finite_gives_nan_emulated(emulated):
    check_not_finite(*emulated[1]["not finite"])


def test_observe_quantize_and_resize_are_one_function():
    y = np.empty((1, 2, 9, 4), "uint8")
    tvm.compile(resize_tvm.schedule(pipeline(), "llvm"), "llvm")(PIPELINE.data(), y)
    check_pipeline(y)


def test_observe_quantize_and_resize_are_one_function_emulated(emulated):
    check_pipeline(*emulated[1]["pipeline"])


def test_a_small_tensor_takes_one_launch_and_no_other_memory():
    code = Code(resize_tvm.schedule(Case((3, 32, 32)).func(), "cuda"), TARGET)
    job = func_job(code, [np.zeros((3, 32, 32), "float32")], [((), "float32"), ((), "int32")])
    (launch,) = job.launches
    assert set(launch.arguments) == {*job.inputs, *job.outputs} and verified(code)


def test_short_channels_take_small_blocks():
    (launch,) = cuda_job(Case((960, 9), 0)).launches
    assert launch.block == (64, 1, 1)


@pytest.mark.parametrize("arch", ["sm_80", pytest.param("sm_90", marks=pytest.mark.exhaustive)])
def test_nvcc_compiles_without_spills(arch, emulated):
    need("nvcc")
    reports = resources([step for job in emulated[0].values() for step in job.launches], arch)
    assert {report.local_bytes for report in reports} == {0}


def test_it_also_runs_without_our_schedule():
    case = CASES["edges"]
    results = [tvm.runtime.empty(*output) for output in case.outputs()]
    tvm.compile(case.func(), "llvm")(tvm.runtime.tensor(case.data()), *results)
    check([result.numpy() for result in results], case)


def test_the_callable_refuses_another_tensor():
    x = np.float32(EDGES)
    kernel = QparamsKernel(x, axis=0)
    check(kernel(x), CASES["edges"])
    with pytest.raises(ValueError, match="not like the one"):
        kernel(x[1:])
    with pytest.raises(ValueError, match="contiguous"):
        QparamsKernel(x.T)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case((3,), source="int32"), "unknown dtype to observe 'int32'"),
        (Case((3,), dtype="uint8"), "unknown quantized dtype 'uint8'"),
        (Case((3,), axis=1), "axis 1 is not an axis of a rank 1 input"),
        (Case((3, 0)), "empty"),
        (Case((3,), symmetric=True, reduce_range=True), "reduce_range cannot be combined"),
    ],
)
def test_refusals(case, message):
    with pytest.raises(ValueError, match=message):
        case.func()


@pytest.mark.exhaustive
def test_random_shapes_and_options(rng):
    need("g++")
    cases = []
    while len(cases) < 60:
        shape = tuple(rng.choice([1, 2, 3, 17, 64, 65, 700, 4099], rng.integers(1, 4)).tolist())
        axis = rng.choice([None, *range(len(shape))])
        source = str(rng.choice(["float16", "bfloat16", "float32", "float64"]))
        dtype, flags = str(rng.choice(["quint8", "qint8", "qint32"])), rng.random(3) < 0.3
        if np.prod(shape) < 10**6 and not (dtype == "quint8" and flags[:2].all()):
            cases.append(Case(shape, axis, source, dtype, *flags.tolist()))
    for case, got in zip(cases, emulation.run(list(map(cuda_job, cases))), strict=True):
        check(got, case)
        check(on_llvm(case), case)


def test_one_number_from_a_large_tensor_is_found_by_threads():
    # Scheduled as plain TE the values are right too, but the reduction is one serial loop.
    assert "T.parallel" in resize_tvm.schedule(Case((3, 512, 512)).func(), "llvm").script()
