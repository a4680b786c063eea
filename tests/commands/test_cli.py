"""The command line's frame, ``verify`` and ``explain``."""

import argparse
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from resize_tvm.cli import COMMANDS, main, options, output
from resize_tvm.devices import driver
from resize_tvm.runtime.kernel import Kernel
from resize_tvm.tools.checking import verify


@pytest.fixture
def photo(tmp_path, monkeypatch, rng):
    """The pixels of in.png, in a working folder of its own."""
    monkeypatch.chdir(tmp_path)
    pixels = rng.integers(0, 256, (45, 60, 3), np.uint8)
    Image.fromarray(pixels).save("in.png")
    return pixels


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], text=True, check=False, **options)


def test_help_imports_nothing_heavy():
    done = python(
        "import sys; from resize_tvm.cli import COMMANDS, main\n"
        "assert not any(main([*words, '--help']) for words in [[], *zip(COMMANDS)])\n"
        "assert not {'tvm', 'numpy', 'torch', 'PIL', 'rich'} & set(sys.modules)",
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f"usage: resize-tvm {name}" in done.stdout for name in COMMANDS)


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    code = "import sys; from resize_tvm.cli import main; sys.exit(main(['--version']))"
    done = python(code, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_ctrl_c_is_quiet(photo, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(verify, "verify", interrupt)
    assert main(["verify", "in.png", "-o", "out.png"]) == 130
    assert capsys.readouterr() == ("", "")
    assert os.listdir() == ["in.png"]


@pytest.mark.parametrize(
    ("parse", "texts", "value"),
    [
        (options.size, ["224x224", "224X224", "224,224", "224", "(224, 224)"], (224, 224)),
        (options.size, ["3x5", "3 x 5", "3\N{MULTIPLICATION SIGN}5"], (3, 5)),
        (options.scale, ["0.5", "1/2", "50%", ".5x", "0.5,0.5"], (0.5, 0.5)),
        (options.scale, ["2x0.25", "2 1/4"], (2, 0.25)),
        (options.mode, ["Bilinear", "LINEAR", "INTER_LINEAR", "triangle"], "bilinear"),
        (options.mode, ["nearest_neighbor", "Nearest Neighbour", "NN"], "nearest"),
        (options.mode, ["NEAREST_EXACT"], "nearest-exact"),
    ],
)
def test_options_as_people_type_them(parse, texts, value):
    assert {parse(text) for text in texts} == {value}


def test_a_decimal_comma_is_not_read_as_two_scales():
    with pytest.raises(argparse.ArgumentTypeError, match=r"1\.5 or 1x5"):
        options.scale("1,5")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "choose a command"),
        ("verify in.png --size 0x5", "at least 1"),
        ("verify in.png --size -5", "at least 1"),
        ("verify in.png --size -5x5", "at least 1"),
        ("verify in.png --size 2.5", "whole numbers"),
        ("verify in.png --size 5 --scale 2", "not allowed with"),
        ("verify in.png --scale nan", "finite number above 0"),
        ("verify in.png --scale -1", "finite number above 0"),
        ("verify in.png --scale 1e9", "limit"),
        ("verify --scale 1e9", "limit"),
        ("verify in.png --scale 1e-9", "1e-09"),
        ("verify in.png --size 1000000", "limit of 2^36"),
        ("verify in.png --mode blurry", "unknown mode 'blurry'"),
        ("verify in.png --mode nearest --antialias", "antialias needs"),
        ("verify in.png --layout chw", "--layout is for .npy"),
        ("verify in.png --target metal", "unknown target"),
        ("verify in.png --target {llvm", "JSON"),
        ('verify in.png --target {"kind":"llvm","cpu":"x"}', "cpu"),
        ("verify in.png -o nowhere/out.png", "no folder nowhere"),
        ("verify -o out.png", "need a FILE"),
        ("verify absent\x1b.png", "absent\\x1b.png: No such file"),
        ("explain in.png absent.png", "absent.png: No such file"),
    ],
)
def test_bad_input_gets_one_line(photo, capfd, words, cause):
    assert main(words.split()) == 2
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_a_size_past_the_memory_is_refused_before_it_is_allocated(photo, monkeypatch, capsys):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**20))
    assert main(["verify", "in.png", "--size", "1000"]) == 2
    assert "not enough memory" in capsys.readouterr().err


def test_cuda_without_a_device_says_so(photo, monkeypatch, capfd):
    monkeypatch.setattr(driver, "api", driver.api.__wrapped__)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert main(["verify", "in.png", "--target", "CUDA"]) == 2
    assert capfd.readouterr().err.startswith("resize-tvm: error: no CUDA device: cuda-bindings")


def test_text_from_users_is_not_markup(capsys):
    output.print_table(["name"], [["[red]a[/red] :smile: \x1b[2J"]])
    assert "[red]a[/red] :smile: \\x1b[2J" in capsys.readouterr().out


def test_json_has_no_nan(capsys):
    output.print_json("verify", {"errors": np.array([np.inf, 1])})
    assert json.loads(capsys.readouterr().out)["errors"] == ["inf", 1]


RESIZE = ["--size", "33x40", "--antialias"]


def by_torch(pixels):
    x = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    y = torch.nn.functional.interpolate(x, (33, 40), mode="bilinear", antialias=True)
    return y[0].permute(1, 2, 0).numpy()


def test_verify_writes_torchs_bytes(photo, capsys):
    assert main(["verify", "in.png", *RESIZE, "-o", "out.png", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["version"], document["ok"], document["output"]) == (1, True, "out.png")
    assert [(case["out_shape"], case["error"]) for case in document["cases"]] == [([33, 40, 3], 0)]
    np.testing.assert_array_equal(Image.open("out.png"), by_torch(photo))


@pytest.mark.parametrize("name", ["in.png", "./in.png", "link.png"])
def test_verify_never_overwrites_its_input(photo, capsys, name):
    os.symlink("in.png", "link.png")
    assert main(["verify", "in.png", "-o", name]) == 2
    assert "it is the input" in capsys.readouterr().err
    np.testing.assert_array_equal(Image.open("in.png"), photo)


def test_verify_takes_the_layout_of_an_array(photo):
    np.save("in.npy", np.asfortranarray(photo[None]))
    assert main(["verify", "in.npy", *RESIZE, "--layout", "nhwc", "-o", "out.NPY"]) == 0
    np.testing.assert_array_equal(np.load("out.NPY"), by_torch(photo)[None], strict=True)


def test_verify_reports_a_wrong_kernel_and_writes_nothing(photo, monkeypatch, capsys):
    right = Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, x: right(kernel, x) ^ 1)
    assert main(["verify", "in.png", *RESIZE, "-o", "out.png"]) == 1
    assert "3960 of 3960 outputs are wrong" in capsys.readouterr().out
    assert os.listdir() == ["in.png"]


def test_verify_runs_a_grid_without_a_file(monkeypatch, capsys):
    monkeypatch.setattr(verify, "_GRID", verify._GRID[:1] * 2)
    assert main(["verify"]) == 0
    assert "Matching the reference: 2 of 2" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_the_whole_grid_needs_neither_torch_nor_onnx():
    done = python(
        "import sys; sys.modules.update(torch=None, onnx=None); from resize_tvm.cli import main\n"
        "sys.exit(main(['verify', '--json']))",
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert {case["mode"] for case in json.loads(done.stdout)["cases"]} == set(options.MODES)


def test_explain_prints_lines_that_reproduce_the_output(photo, capsys):
    Image.open("in.png").resize((25, 20), Image.Resampling.HAMMING).save("out.png")
    assert main(["explain", "in.png", "out.png"]) == 0
    heading, call = capsys.readouterr().out.splitlines()
    assert heading == "# Reproduces the output exactly:"
    names = {"x": photo, "np": np, "Image": Image}
    np.testing.assert_array_equal(eval(call, names), Image.open("out.png"))


@pytest.mark.parametrize(
    ("turn", "note"), [(ImageOps.exif_transpose, "upright"), (Image.Image.copy, "as stored")]
)
def test_explain_tries_an_exif_image_both_ways(photo, capsys, turn, note):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(photo).save("in.png", exif=exif)
    cv2.imwrite("out.png", cv2.resize(np.asarray(turn(Image.open("in.png"))), (25, 20))[..., ::-1])
    assert main(["explain", "in.png", "out.png", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert "OpenCV" in [match["library"] for match in document["matches"]]
    assert note in document["notes"][0]


@pytest.mark.exhaustive
def test_explain_says_when_nothing_fits(photo, capsys):
    Image.open("in.png").resize((25, 20)).save("out.jpg")
    assert main(["explain", "in.png", "out.jpg"]) == 1
    out, err = capsys.readouterr()
    assert "No known call" in out
    assert "compression" in err


def test_explain_drops_an_opaque_alpha_and_refuses_other_conversions(photo, capsys):
    small = Image.open("in.png").resize((25, 20))
    small.save("out.png")
    small.convert("L").save("grey.png")
    Image.open("in.png").convert("RGBA").save("in.png")
    assert main(["explain", "in.png", "out.png"]) == 0
    assert main(["explain", "in.png", "grey.png"]) == 2
    assert "the input is RGBA but the output is L" in capsys.readouterr().err
