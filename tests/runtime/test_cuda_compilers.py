"""Finding nvcc and NVRTC, choosing between them, and compiling for every architecture."""

import pytest
from cuda_code import resources
from tools import need

from resize_tvm.backends.lower import lower
from resize_tvm.devices import driver, nvrtc
from resize_tvm.devices.targets import cuda_target
from resize_tvm.plan.program import Array
from resize_tvm.runtime.cuda import compilers, device_code, emulation, nvcc
from resize_tvm.runtime.cuda.code import Launch, launches
from topi_ref import conventions
from topi_ref.spec import DTYPES

SMALLEST = {"staging": "direct", "vector": 4, "lines": 1}
"""The knobs of the kernel that is quickest to compile."""


def launches_of(dtype, arch, knobs=SMALLEST):
    mode, target = "nearest" if dtype == "bool" else "linear", cuda_target(arch)
    spec = conventions.onnx((3, 13), dtype, sizes=(3, 7), mode=mode)
    return launches(lower(spec, target, knobs), target)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_87", "sm_90"])
@pytest.mark.parametrize(
    "knobs", [SMALLEST, pytest.param({}, marks=pytest.mark.exhaustive)], ids=["smallest", "default"]
)
def test_every_dtype_compiles(arch, knobs):
    need("nvcc")
    steps = [step for dtype in DTYPES for step in launches_of(dtype, arch, knobs)]
    assert all(report.registers for report in resources(steps, arch))


def test_a_bundle_includes_no_header_that_its_sources_do_not():
    need("nvcc")
    (step,) = launches_of("bfloat16", "sm_75")
    assert nvcc.report(step, "sm_75").registers
    only_tvms = step._replace(source=step.source.replace("#include <cuda_bf16.h>", "", 1))
    with pytest.raises(RuntimeError, match='"nv_bfloat16" is undefined'):
        resources([only_tvms], "sm_75")


@pytest.fixture
def installed(monkeypatch):
    """Pretends that compilers and a driver of the given major releases are installed."""

    def install(driver_release, nvcc_release, nvrtc_release):
        def release():
            if nvcc_release is None:
                raise compilers.MissingTool("nvcc")
            return nvcc_release

        def by_nvcc(source, arch):
            return compilers.run(["false"]) if arch == "sm_999" else "nvcc"

        monkeypatch.setattr(driver, "release", lambda: driver_release)
        monkeypatch.setattr(nvcc, "release", release)
        monkeypatch.setattr(nvcc, "cubin", by_nvcc)
        monkeypatch.setattr(nvrtc, "release", lambda: nvrtc_release)
        monkeypatch.setattr(nvrtc, "cubin", lambda source, arch: "NVRTC")

    return install


@pytest.mark.parametrize(
    ("releases", "arch", "chosen"),
    [
        ((13, 13, 13), "sm_80", "nvcc"),
        ((13, 12, None), "sm_80", "nvcc"),
        ((13, 13, 13), "sm_999", "NVRTC"),
        ((13, None, 12), "sm_80", "NVRTC"),
        ((12, 13, 12), "sm_80", "NVRTC"),
    ],
)
def test_the_compiler_suits_the_driver(installed, releases, arch, chosen):
    installed(*releases)
    device_code.check()
    assert device_code.cubin.__wrapped__("", arch) == chosen


@pytest.mark.parametrize(
    ("releases", "message"),
    [
        ((12, 13, None), "nvcc is from CUDA 13, but the driver loads no code later than CUDA 12"),
        ((12, 13, 13), "nvcc is from CUDA 13, but the driver loads no code later than CUDA 12"),
        (
            (12, None, 13),
            "NVRTC is from CUDA 13, but the driver loads no code later",
        ),
        ((12, None, None), "nvcc was not found: install the CUDA toolkit"),
    ],
)
def test_no_suitable_compiler_is_an_error_that_says_why(installed, releases, message):
    installed(*releases)
    with pytest.raises(RuntimeError, match=message):
        device_code.check()
    with pytest.raises(RuntimeError, match=message):
        device_code.cubin.__wrapped__("", "sm_80")


def test_cuda_home_comes_before_path(monkeypatch, tmp_path):
    for name in ("bin", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "nvcc").touch(0o700)
    monkeypatch.setenv("PATH", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert compilers.find("nvcc") == str(tmp_path / "bin" / "nvcc")


@pytest.mark.exhaustive
@pytest.mark.skipif(not nvrtc.release(), reason="nvidia-cuda-nvrtc is not installed")
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("arch", "antialias"), [("sm_75", 0), ("sm_80", 1)])
def test_nvrtc_compiles_with_only_the_headers_of_torchs_wheels(dtype, arch, antialias):
    target, options = cuda_target(arch), {"mode": "cubic", "antialias": antialias}
    spec = conventions.onnx((1, 64, 80), dtype, sizes=(1, 20, 20), **options)
    for step in launches(lower(spec, target), target):
        binary = nvrtc.cubin(step.source, arch)
        assert binary.startswith(b"\x7fELF") and step.name.encode() in binary


@pytest.mark.parametrize(
    "value", ["", pytest.param("aarch64-none-g++", marks=pytest.mark.exhaustive)]
)
def test_the_variable_cxx_chooses_no_compiler(value, monkeypatch):
    """Build systems leave it empty, or set it to a cross compiler."""
    need("nvcc", "g++")
    monkeypatch.setenv("CXX", value)
    source = f'extern "C" __global__ void one(int* y);  // {value}\n'
    source += 'extern "C" __global__ void one(int* y) { *y = 1; }'
    assert nvcc.cubin(source, "sm_80").startswith(b"\x7fELF")
    y = Array((1,), "int32")
    launch = Launch(source, "one", (1, 1, 1), (1, 1, 1), 0, (y,))
    assert emulation.run([emulation.Job([launch], {}, [y])]) == [[1]]
