"""An exported library gives the bits of its `Preprocess`: in C, under qemu, and loaded again."""

import ctypes
import pickle
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from guarded import guarded
from pages import ROOT, blocks
from PIL import Image
from pipelines import MEAN, STD, photo
from tools import finish, need, start_python

import resize_tvm
from resize_tvm import Preprocess
from resize_tvm.preprocess.libraries import Status, loading

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="it runs x86 libraries"
)
HASWELL = {"kind": "llvm", "mcpu": "haswell"}
ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}
PREPARE = Preprocess((224, 224), like="opencv", mean=(0.5, 0.5, 0.5), std=0.25)  # the manual's


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    need("cc")
    PREPARE.export(made := tmp_path_factory.mktemp("export") / "prepare.so", HASWELL)
    return made


def compile_the_manuals_program(folder, compiler, target):
    PREPARE.export(folder / "prepare.o", target)
    (source,) = blocks(ROOT / "docs" / "deploying.md", "c")
    (folder / "main.c").write_text(source)
    command = [compiler, "-Wall", "-Werror", "-static", "main.c", "prepare.o", "-lm", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "main"


def assert_runs(*command):
    for x in (photo(300, 411), photo(5, 3)):
        got = subprocess.check_output([*command, *map(str, x.shape[:2])], input=x.tobytes())
        assert got == PREPARE(x).tobytes()


def test_a_c_program_has_the_same_bits_and_an_old_cpu_is_refused(tmp_path):
    need("cc", "qemu-x86_64")
    program = compile_the_manuals_program(tmp_path, "cc", HASWELL)
    assert_runs(program)
    for cpu in ("Nehalem", "SandyBridge"):  # without AVX; with AVX, but not AVX2
        done = subprocess.run(["qemu-x86_64", "-cpu", cpu, program, "1", "1"], input=b"abc")
        assert done.returncode == Status.BAD_CPU


def test_aarch64_has_the_same_bits(tmp_path):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")
    assert_runs("qemu-aarch64", compile_the_manuals_program(tmp_path, "aarch64-linux-gnu-gcc", ARM))
    PREPARE.export(tmp_path / "prepare.so", ARM)
    with pytest.raises(ValueError, match="it is for Linux on aarch64"):
        resize_tvm.load(tmp_path / "prepare.so")


def c_call(path, x, box=None, **changes):
    """Calls the C function on an HWC view. Returns its status and its result."""
    out = guarded((3, 224, 224), "float32", "back")
    out[...] = 0
    box = box and (ctypes.c_int64 * 4)(*box)
    given = {"pixels": x.ctypes.data, "format": x.shape[2], "height": len(x), "width": x.shape[1]}
    given |= {"row": x.strides[0], "box": ctypes.addressof(box) if box else 0}
    given |= {"out": out.ctypes.data, "out_bytes": out.nbytes, **changes}
    return ctypes.CDLL(path).prepare_run(*map(ctypes.c_int64, given.values())), out


@pytest.mark.parametrize("stored", [1, 3, 4], ids=["grey", "RGB", "RGBX"])
def test_every_format_at_any_stride_and_box_from_many_threads(path, stored):
    def check(seed):
        rng = np.random.default_rng(seed)
        height, width = (int(n) for n in np.exp(rng.uniform(0, 7, 2)))
        whole = guarded((height, width + seed % 3, stored), "uint8", "back")
        x = whole[:: -1 if seed % 2 else 1, -width:]
        x[...] = photo(height, width, stored)
        box = (height // 3, width // 4, 1 + height // 2, 1 + width // 2) if seed % 5 else None
        status, got = c_call(path, x, box)
        return status == Status.OK and got.tobytes() == loaded(x[..., :3], box).tobytes()

    loaded = resize_tvm.load(path)
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(check, range(30)))


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        *[({name: 0}, Status.BAD_ARGUMENT) for name in ("pixels", "out", "height", "row")],
        ({"format": 2}, Status.BAD_ARGUMENT),
        ({"width": -(2**63)}, Status.BAD_ARGUMENT),
        ({"row": -(2**63)}, Status.BAD_ARGUMENT),
        ({"out": 4098}, Status.BAD_ARGUMENT),
        ({"height": 2**62}, Status.TOO_LARGE),
        ({"height": 2**27, "width": 2**27}, Status.TOO_LARGE),
        ({"box": (0, 0, 0, 5)}, Status.BAD_BOX),
        ({"box": (1, 0, 9, 5)}, Status.BAD_BOX),
        ({"box": (0, 2**63 - 1, 9, 5)}, Status.BAD_BOX),
        ({"out_bytes": 3 * 224 * 224 * 4 - 1}, Status.SHORT_OUTPUT),
    ],
    ids=str,
)
def test_a_bad_argument_has_its_code_and_nothing_is_written(path, changes, status):
    got, out = c_call(path, photo(9, 12), **changes)
    assert got == status and not out.any()


def images(x):
    planes = torch.from_numpy(x).permute(2, 0, 1).contiguous()
    return x, x[..., ::-1], x[::2, ::3], x[..., 0], Image.fromarray(x), planes, [x, x[::-1]]


def test_a_loaded_library_takes_the_same_images_and_pickles(path):
    loaded = pickle.loads(pickle.dumps(resize_tvm.load(path)))
    for image in images(photo(300, 411)):
        got, want = loaded(image), PREPARE(image)
        assert type(got) is type(want) and np.array_equal(got, want)


def test_a_second_library_is_not_taken_for_the_first(path, tmp_path):
    patched = path.read_bytes().replace(b"prepare_description", b"another_description")
    (tmp_path / path.name).write_bytes(patched)
    first, second = (resize_tvm.load(each)._function for each in (path, tmp_path / path.name))
    assert ctypes.cast(first, ctypes.c_void_p).value != ctypes.cast(second, ctypes.c_void_p).value


def test_loading_imports_no_tvm(path):
    code = f"""
import numpy as np, resize_tvm
assert resize_tvm.load({str(path)!r})(np.zeros((5, 7, 3), "uint8")).min() == -2
assert not {{"tvm", "tvm_ffi", "ml_dtypes"}} & set(sys.modules)
"""
    finish(start_python(code, RESIZE_TVM_CACHE=path.parent / "unused"))
    assert not (path.parent / "unused").exists()


def test_a_loaded_library_can_be_read_again_by_its_name(path):
    """TVM's backtraces do that, and crash if the name has passed to another file."""
    library = resize_tvm.load(path)
    assert Path(loading._opened(library._contents)._name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"text", "not a library that Preprocess.export wrote"),
        (lambda data: data[:-100], "cut short"),
        (lambda data: data.replace(b'{"version": 1', b'{"version": 2', 1), "version 2: upgrade"),
    ],
)
def test_a_file_that_cannot_be_loaded_is_named(path, tmp_path, damage, reason):
    (tmp_path / "other.so").write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"other\.so: .*{reason}"):
        resize_tvm.load(tmp_path / "other.so")


@pytest.mark.parametrize(
    ("name", "target", "reason"),
    [
        ("prepare.dll", "llvm", r"must end in \.so"),
        ("absent/prepare.o", "llvm", "no folder"),
        ("own.o", "llvm", r"would replace .*own\.h"),
        ("prepare.o", "cuda", "unknown target 'cuda'"),
        ("prepare.o", {"kind": "llvm", "mcpu": "nehalem"}, "AVX2"),
        ("prepare.o", {"kind": "llvm", "mtriple": "arm64-apple-macos"}, "for Linux"),
    ],
)
def test_an_export_is_refused_by_name(tmp_path, name, target, reason):
    (tmp_path / "own.h").write_text("int mine;")
    with pytest.raises(ValueError, match=reason):
        PREPARE.export(tmp_path / name, target)
    assert [path.name for path in tmp_path.iterdir()] == ["own.h"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "options",
    [
        {"size": 256, "crop": 224, "mean": MEAN, "std": STD},
        {"size": 40, "max_size": 90, "mode": "nearest", "dtype": "uint8", "layout": "HWC"},
        {"size": 64, "pad": (1, 2, 3), "like": "opencv", "mode": "area", "dtype": "float16"},
        {"size": (30, 50), "mode": "box", "mean": MEAN, "std": STD, "dtype": "bfloat16"},
    ],
    ids=lambda options: options.get("mode", "bilinear"),
)
def test_other_recipes_at_random_sizes(options, tmp_path, rng):
    prepare = Preprocess(**options)
    prepare.export(tmp_path / "operator.so")  # Our own functions have names like operator_run.
    loaded = resize_tvm.load(tmp_path / "operator.so")
    for height, width in np.exp(rng.uniform(0, 7, (25, 2))).astype(int).tolist():
        for image in images(photo(height, width))[:5]:
            assert loaded(image).tobytes() == prepare(image).tobytes()
