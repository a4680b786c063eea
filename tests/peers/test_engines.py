"""The stock engines, in an environment that has topi_ref and an engine, but no resize_tvm."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from topi_ref.engines import ENGINES

NAMES = ("stock-topi", "stock-onnx", "openvino", "tract", "mnn")
INSTALLED = [engine.name for engine in ENGINES if engine.name in NAMES and not engine.missing]
BUGS = {
    "stock-topi": "integers wrapped around instead of saturating",
    "stock-onnx": "antialias was dropped",
    "openvino": "antialias was dropped",
    "tract": "values passed through float32",
    "mnn": "negative coordinates were truncated towards zero, not floored",
}


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def test_the_environment_is_a_peers():
    assert INSTALLED and not find_spec("resize_tvm")


@pytest.mark.parametrize("name", INSTALLED)
def test_an_engines_failures_are_explained(name, tmp_path):
    done = python(tmp_path, "-m", "topi_ref", "--engine", name, "--no-shrink", "--json")
    report = json.loads(done.stdout)
    counts = {failure["cause"]: len(failure["cases"]) for failure in report["failures"]}
    unexplained = sum(n for cause, n in counts.items() if "no known cause" in cause)
    assert report["passed"] > 75 and BUGS[name] in counts and unexplained <= report["failed"] / 4


@pytest.mark.parametrize("name", INSTALLED)
def test_each_cause_becomes_a_test_that_fails_alone(name, tmp_path):
    cubic = ["--mode", "cubic", "--dtype", "float32" if name == "mnn" else "uint8"]
    done = python(tmp_path, "-m", "topi_ref", "--engine", name, *cubic, "--json", "--repro", ".")
    causes = len(json.loads(done.stdout)["failures"])
    assert not any("topi_ref" in path.read_text() for path in tmp_path.glob("*.py"))
    output = python(tmp_path, "-m", "pytest", "--tb=line").stdout
    assert f" {causes} failed" in output and "Not equal to tolerance" in output, output


def test_no_engine_loads_its_telemetry(tmp_path):
    code = """if True:
        import sys, topi_ref, topi_ref.engines
        case = topi_ref.cases("onnx")[0]
        for engine in topi_ref.engines.ENGINES:
            if engine.name in ("openvino", "mnn") and not engine.missing:
                engine(case.input, **case.arguments)
        sys.exit(any(map(sys.modules.get, ("openvino_telemetry", "MNN.tools"))))
    """
    assert python(tmp_path, "-c", code).returncode == 0
