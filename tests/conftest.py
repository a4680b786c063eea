import gc
import hashlib
import os
import shutil
import tempfile
from importlib.util import find_spec

import pytest

if find_spec("tvm"):
    pytest_plugins = ["cuda_fixtures"]
else:  # `make test-reference` has topi_ref alone, so it leaves out comparisons with libraries.
    COMPARISONS = (
        "conform_libraries",
        "dropins",
        "identify",
        "images",
        "onnx",
        "pipelines",
        "properties",
        "sampling",
        "torch",
    )
    collect_ignore = [f"reference/test_ref_{name}.py" for name in COMPARISONS]


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the long sweeps")
    parser.addoption(
        "--tenth", metavar="DATE", help="run only a tenth of the long sweeps, chosen by DATE"
    )
    parser.addoption("--pretrained", action="store_true", help="also download and tune models")


def pytest_configure(config):
    # Given a GPU driver, `tvm.compile` also compiles the CUDA source, and needs cuda-bindings.
    os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
    # Every run starts with cold caches and leaves the user's own alone. xdist workers and child
    # processes inherit the folder from the process that made it.
    if not hasattr(config, "workerinput"):
        home = tempfile.mkdtemp(prefix="resize-tvm-tests-")
        for name in ("RESIZE_TVM_CACHE", "RESIZE_TVM_DATABASE", "TOPI_REF_CACHE"):
            os.environ[name] = os.path.join(home, name.lower())
        config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))


def is_wanted(item, config):
    if item.get_closest_marker("pretrained") and not config.getoption("--pretrained"):
        return False
    is_long = item.get_closest_marker("exhaustive") is not None
    date = config.getoption("--tenth")
    if date is None:
        return not is_long or config.getoption("--exhaustive")
    # Python's own hash differs between processes, and every xdist worker must choose the same.
    digest = hashlib.sha256(f"{date} {item.nodeid}".encode()).hexdigest()
    return is_long and int(digest, 16) % 10 == 0


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item, config)])
    items[:] = [item for item in items if is_wanted(item, config)]


def pytest_collection_finish():
    # Walking the objects of torch and TVM again and again would take a tenth of the suite's time.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture
def rng():
    import numpy as np

    return np.random.default_rng(0)


@pytest.fixture
def database(tmp_path, monkeypatch):
    """The path of a tuning database that starts empty."""
    monkeypatch.setenv("RESIZE_TVM_DATABASE", str(tmp_path / "database"))
    return tmp_path / "database" / "tuning.sqlite3"


@pytest.fixture
def row_kernels(monkeypatch):
    """A list of the row kernels emitted during the test, to detect a fallback to plain loops."""
    from resize_tvm.kernels.cpu.rows import RowKernel

    built, func = [], RowKernel.func
    monkeypatch.setattr(RowKernel, "func", lambda kernel: built.append(kernel) or func(kernel))
    return built
