"""``python -m topi_ref`` in a compiler's CI: crashes, known failures, tests and files."""

import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from case_rules import rule_of

from topi_ref import cases, conform, conventions, resize
from topi_ref.__main__ import main

SOURCE = """
import ctypes, os, time
import numpy as np
import topi_ref

def good(x, **arguments):
    return topi_ref.resize(x, topi_ref.conventions.onnx(x.shape, x.dtype, **arguments))

def noisy(x, antialias=0, **arguments):
    print("from Python")
    ctypes.CDLL(None).printf(b"from C")
    return good(x, **arguments)

def fragile(x, **arguments):
    if x.ndim == 1:
        time.sleep(600)
    if x.ndim == 5 and arguments["mode"] == "linear":
        os.abort()
    if x.ndim == 2:
        raise NotImplementedError
    return good(x, **arguments)

ranks = set()

def corrupts(x, **arguments):
    ranks.add(x.ndim)
    if ranks == {2, 3}:
        os.abort()
    return good(x, **arguments) + (x.ndim == 2)

def wears_out(x, **arguments):
    ranks.add(x.ndim)
    return os.abort() if ranks == {2, 3} else good(x, **arguments)

def ignores_strides(x, **arguments):
    return good(x if x.flags.c_contiguous else x[..., ::-1], **arguments)

def hangs_when_small(x, **arguments):
    if x.size < 35:
        print("waiting")
        time.sleep(600)
    return good(x, **arguments) + 1

def loses_signs(x, **arguments):
    return good(x, **arguments) + 0

number = 3
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def right(x, **arguments):
    return resize(x, conventions.onnx(x.shape, x.dtype, **arguments))


def test_what_the_function_prints_stays_out_of_the_json():
    words = "-m topi_ref mine:noisy --convention onnx --mode cubic --dtype float32 --json"
    env = {**os.environ, "PYTHONUNBUFFERED": ""}  # That would turn off C's buffer too.
    done = subprocess.run([sys.executable, *words.split()], capture_output=True, env=env)
    report = json.loads(done.stdout)
    assert (done.returncode, report["version"], report["ok"]) == (1, 1, False)
    assert [failure["cause"] for failure in report["failures"]] == ["antialias was dropped"]
    assert b"from Python" in done.stderr and b"from C" in done.stderr


@pytest.mark.parametrize("terminal", [False, True])
def test_a_right_function_passes_with_progress_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    assert main(["mine:good", "--convention", "onnx", "--rank", "5"]) == 0
    out, progress = capsys.readouterr()
    assert out == "onnx: 2 passed, 0 failed, 0 unsupported\n"
    assert "mine:good 2/2 linear-float32" in progress if terminal else not progress


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("mine:good", "--convention"),
        ("--convention onnx", "is required"),
        ("mine --convention onnx", "MODULE:FUNCTION"),
        ("no_such_module:f --convention onnx", "No module named"),
        ("mine:number --convention onnx", "is int, not a function"),
        ("mine:good --convention onnx --mode area", "no onnx case has mode"),
        ("mine:good --convention onnx --timeout nan", "the timeout must be above 0"),
        ("mine:good --convention onnx --known absent.txt", "there is no file absent.txt"),
        ("mine:good --convention onnx --known mine.py --update-known", "mine.py, line 2: no onnx"),
        ("mine:good --convention onnx --repro mine.py", "it is not a folder"),
        ("--engine stock-topi --convention onnx", "follows topi"),
        ("--results .", "there is no cases.json"),
    ],
)
def test_bad_usage_is_refused_and_loses_nothing(words, reason, folder, capsys):
    assert main(words.split()) == 2
    out, error = capsys.readouterr()
    assert not out and reason in error and error.count("\n") == 1
    assert (folder / "mine.py").read_text() == SOURCE


def test_a_crash_or_a_hang_costs_one_case():
    report = conform("mine:fragile", "onnx", rank=(1, 2, 3, 5), timeout=1, shrink=False)
    assert {f.original.input.ndim: f.cause for f in report.failures} == {
        5: "the function crashed: the process was ended by SIGABRT",
        1: "the function hung",
    }
    assert (len(report.passed), len(report.unsupported)) == (3, 2)


@pytest.mark.exhaustive
def test_a_crash_is_blamed_on_an_earlier_failure_only_if_there_was_one():
    corrupted, worn = (
        conform(name, "onnx", rank=(2, 3), mode="linear", shrink=False)
        for name in ("mine:corrupts", "mine:wears_out")
    )
    assert [failure.original.input.ndim for failure in corrupted.failures] == [2]
    assert [failure.original.input.ndim for failure in worn.failures] == [3]


def test_a_shrunk_failure_becomes_a_test_that_keeps_its_strides(folder):
    words = "mine:ignores_strides --convention onnx --mode linear --dtype float32 --repro new"
    assert main(words.split()) == 1
    (path,) = (folder / "new").iterdir()
    assert "topi_ref" not in path.read_text()
    test = runpy.run_path(str(path))["test_resize"]
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        test()
    test.__globals__["ignores_strides"] = right
    test()


def test_the_test_for_a_lost_sign_of_zero_fails(folder):
    words = "mine:loses_signs --convention onnx --mode nearest --dtype float32 --repro new"
    assert main([*words.split(), "--no-shrink"]) == 1
    (path,) = (folder / "new").iterdir()
    test = runpy.run_path(str(path))["test_resize"]
    with pytest.raises(AssertionError):
        test()
    test.__globals__["loses_signs"] = right
    test()


@pytest.mark.exhaustive
def test_shrinking_stops_at_the_first_hang(capsys):
    report = conform("mine:hangs_when_small", "onnx", rank=2, mode="linear", timeout=1)
    assert len(report.failures) == 1
    assert capsys.readouterr().err.count("waiting") == 2  # It is confirmed in a new worker.


def failing(*ranks):
    return lambda x, **arguments: right(x, **arguments) + (x.ndim in ranks)


def test_known_failures_may_fail_and_must_not_pass(folder):
    options = {"rank": (1, 2, 3), "known": folder / "known.txt", "shrink": False}
    assert len(conform(failing(1, 2), "onnx", update_known=True, **options).known) == 3
    assert conform(failing(1, 2), "onnx", **options).ok
    worse, better = (conform(failing(*ranks), "onnx", **options) for ranks in ((1, 2, 3), (2,)))
    assert not worse.ok and {f.original.input.ndim for f in worse.failures} == {3}
    assert not better.ok and better.to_dict()["fixed"] == ["nearest-float32-7-sizes=11"]
    assert "remove it from the known failures: nearest-float32-7-sizes=11" in str(better)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_an_update_keeps_comments_and_the_cases_that_did_not_run(folder, encoding):
    path, vector, (nearest, linear) = folder / "k", *cases("onnx", rank=1), cases("onnx", rank=2)
    path.write_bytes(f"# caf\xe9\r\n {vector} # why\r\n\r\n{nearest}\r\n".encode(encoding))
    conform(failing(), "onnx", rank=2, mode="nearest", known=path, update_known=True)
    conform(failing(2), "onnx", rank=2, mode="linear", known=path, update_known=True)
    comment, kept, _, added = path.read_bytes().splitlines()
    assert comment in ("# caf\xe9".encode(), b"# caf\xe9") and kept == f" {vector} # why".encode()
    assert added.startswith(f"{linear}  # wrong values".encode())


def test_a_listed_crash_is_not_run_in_the_callers_process(folder):
    (case,) = cases("onnx", rank=5, mode="linear")
    (folder / "k").write_text(f"{case}  # it used to be wrong\n")
    options = {"rank": 5, "mode": "linear", "known": "k"}
    assert conform("mine:fragile", "onnx", update_known=True, **options).ok
    calls = []
    assert conform(lambda x, **_: calls.append(x), "onnx", **options).known and not calls


def test_known_failures_under_pytest(folder):
    lines = [*map(str, cases("onnx", rank=3))]
    lines += [f"{case}  # the function crashed" for case in cases("onnx", rank=5)]
    (folder / "known.txt").write_text("\n".join(lines))
    (folder / "test_mine.py").write_text(
        """import topi_ref, mine

@topi_ref.parametrize("onnx", rank=(1, 2, 3, 5), known="known.txt")
def test_resize(case, tmp_path):
    if case.input.ndim == 1:
        raise NotImplementedError
    assert (case.input.ndim, case.mode) != (3, "linear")
    case.check(mine.good(case.input, **case.arguments))
"""
    )
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True, env=env)
    assert "1 failed, 2 passed, 1 skipped, 3 xfailed" in done.stdout and "XPASS" in done.stdout


def exported(folder, words):
    assert main(["--export", "out", *words.split()]) == 0
    manifest = json.loads((folder / "out" / "cases.json").read_text())
    assert manifest["version"] == 1
    return [(entry, folder / "out" / entry["folder"]) for entry in manifest["cases"]]


def judged(capsys, *words):
    status = main(["--results", "out", "--json", *words])
    report = json.loads(capsys.readouterr().out)
    assert status == (not report["ok"])
    return report


@pytest.mark.parametrize("convention", [name for name in conventions.__all__ if name != "onnx"])
def test_an_engine_needs_only_the_exported_files(folder, capsys, convention):
    for entry, place in exported(folder, f"--convention {convention} --dtype uint8"):
        x = np.load(place / "input.npy")
        y = resize(x, rule_of(convention)(x.shape, x.dtype, **entry["arguments"]))
        np.testing.assert_array_equal(y, np.load(place / "output.npy"))
        assert entry == json.loads((place / "data.json").read_text()) and entry["atol"] <= 1
        y.tofile(place / "result.bin")
    assert judged(capsys, "--strict")["passed"] == len(cases(convention, dtype="uint8"))


def test_a_new_export_leaves_no_old_result_to_pass(folder, capsys):
    words = "--convention torch --rank 3"
    for _, place in exported(folder, words):
        np.save(place / "result.npy", np.load(place / "output.npy"))
    assert judged(capsys)["ok"]
    exported(folder, words)
    assert judged(capsys)["passed"] == 0


def test_written_results_get_causes_and_the_expected_outputs_are_none(folder, capsys):
    found = exported(folder, "--convention torch --mode bicubic --dtype float32")
    assert judged(capsys)["passed"] == 0
    for entry, place in found:
        x, plain = np.load(place / "input.npy"), entry["arguments"] | {"antialias": False}
        y = resize(x, conventions.torch(x.shape, x.dtype, **plain))
        np.save(place / "result.npy", np.asfortranarray(y.astype(">f4")))
    written = {"result.bin": b"abc", "error.txt": b"bad axis 3", "unsupported.txt": b""}
    written["result.npy"] = b""
    for (_, place), (name, data) in zip(found, written.items(), strict=False):
        (place / "result.npy").unlink()
        (place / name).write_bytes(data)
    report = judged(capsys)
    assert len(report["unsupported"]) == 1
    assert {failure["cause"].partition(":")[0] for failure in report["failures"]} == {
        "antialias was dropped",
        "result.bin is unreadable",
        "result.npy is unreadable",
        "the engine reported an error",
    }
    assert judged(capsys, "--known", "k", "--update-known")["ok"]
    assert judged(capsys, "--known", "k", "--rank", "4")["ok"]
    assert main(["--export", "out", "--convention", "topi"]) == 2
    assert "its cases are torch's" in capsys.readouterr().err
