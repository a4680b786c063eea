"""``resize-tvm conform``, and the conformance cases on our own operators and on real engines."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import resize_tvm
import topi_ref
import topi_ref.__main__
from resize_tvm.cli import conform, main
from resize_tvm.tools import scoreboard
from topi_ref.engines import Engine
from topi_ref.engines.runners import run_onnxruntime
from topi_ref.workers import Workers

exhaustive = pytest.mark.exhaustive
ENGINES = {(engine.name, engine.convention): engine for engine in scoreboard.ENGINES}

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:onnx")


def in_this_process(name, convention, **options):
    function = ENGINES[name, convention].__call__
    return topi_ref.conform(function, convention, shrink=False, **options)


@exhaustive
@pytest.mark.parametrize(("name", "convention"), [key for key in ENGINES if "our-" in key[0]])
def test_we_pass_every_case_with_no_excuse(name, convention):
    report = in_this_process(name, convention, strict=True)
    assert report.ok and not report.unsupported, report


@pytest.mark.parametrize(
    ("name", "failed"),
    [("onnxruntime", 2), ("onnx-reference", 11), pytest.param("stock-topi", 19, marks=exhaustive)],
)
def test_a_real_library_fails_only_on_its_own_bugs(name, failed):
    report = in_this_process(name, "topi" if "topi" in name else "onnx")
    assert report.departures and len(report.failures) <= failed, report
    assert "no known cause" not in str(report)


def test_the_scoreboard(capsys, monkeypatch):
    assert main(["conform", "onnxruntime", "--dtype", "int8"]) == 0
    _, _, row, *causes = capsys.readouterr().out.splitlines()
    assert row.split()[2:] == ["onnx", "2", "1", "0", "0"]
    assert causes[-1].startswith("excused 1 case: integers are truncated")
    # The first run has tested the worker process, which takes most of the time.
    monkeypatch.setattr(Workers, "call", lambda _, function, *arguments: function(*arguments))
    monkeypatch.setattr(Engine, "load", lambda _: row.split()[1])
    assert main(["conform", "onnxruntime", "--dtype", "int8", "--strict", "--json"]) == 1
    (entry,) = json.loads(capsys.readouterr().out)["engines"]
    assert entry["engine_version"] == row.split()[1]
    assert entry["report"]["failures"][0]["cause"] == "integers were truncated, not rounded"


@exhaustive
def test_an_engine_that_is_missing_is_skipped_unless_asked_for(monkeypatch, capsys):
    absent = replace(ENGINES["tract", "onnx"], modules=("no_such_package",))
    monkeypatch.setattr(scoreboard, "ENGINES", (absent, ENGINES["onnx-reference", "onnx"]))
    assert main(["conform", "--rank", "1"]) == 0
    assert "skipped tract: not installed: pip install no_such_package" in capsys.readouterr().err
    for words, reason in (
        ("tract", "tract is not installed"),
        ("tensorrt", "unknown engine 'tensorrt'"),
        ("onnx-reference --rank 7", "no onnx case has rank 7"),
    ):
        assert main(["conform", *words.split()]) == 2
        assert reason in capsys.readouterr().err


def test_the_help_names_every_engine():
    assert set(conform.ENGINE_NAMES) == {name for name, _ in ENGINES}


def test_listing_the_engines_imports_none():
    code = "import sys, topi_ref.__main__; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {name for engine in ENGINES.values() for name in engine.modules} & set(modules)


def test_every_onnx_case_is_a_valid_model_of_one_input():
    for case in topi_ref.cases("onnx") + topi_ref.cases("onnx", dtype="bfloat16"):
        onnx.checker.check_model(model := case.to_onnx(), full_check=True)
        assert [value.name for value in model.graph.input] == ["x"]
    with pytest.raises(ValueError, match="only onnx cases"):
        topi_ref.cases("torch")[0].to_onnx()


def test_onnx_loads_an_export_as_node_tests_and_its_results_are_judged(tmp_path):
    words = ["--convention", "onnx", "--mode", "cubic", "--dtype", "float32"]
    assert topi_ref.__main__.main(["--export", str(tmp_path / "ours"), *words]) == 0
    tests = load_model_tests(str(tmp_path), "ours")
    assert len(tests) == len(topi_ref.cases("onnx", mode="cubic", dtype="float32"))
    for test in tests:
        x, y = (
            onnx.numpy_helper.to_array(onnx.load_tensor(f"{test.model_dir}/test_data_set_0/{name}"))
            for name in ("input_0.pb", "output_0.pb")
        )
        got = run_onnxruntime(onnx.load(f"{test.model_dir}/model.onnx"), {"x": x})
        np.testing.assert_allclose(got, y, test.rtol, test.atol)
        assert test.atol < 1e-4 * np.ptp(x)
        onnx.save_tensor(onnx.numpy_helper.from_array(got), f"{test.model_dir}/result.pb")
    assert topi_ref.__main__.main(["--results", str(tmp_path / "ours")]) == 0


@exhaustive
def test_a_stock_failure_becomes_a_test_that_ours_passes(tmp_path):
    words = ["--engine", "stock-topi", "--dtype", "int8", "--mode", "cubic"]
    assert topi_ref.__main__.main([*words, "--repro", str(tmp_path)]) == 1
    (path,) = tmp_path.iterdir()
    test = runpy.run_path(str(path))["test_resize"]
    with pytest.raises(AssertionError, match="wrapped around"):
        test()
    test.__globals__["resize2d"] = resize_tvm.topi.resize2d
    test()
