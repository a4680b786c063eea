"""What users stored with an earlier release still opens.

The files in ``stored/v1`` were written by commit db74c5f. Never write them again.
"""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import te

from resize_tvm.compute.planned import compute_resize
from resize_tvm.devices.targets import resolve_target
from resize_tvm.plan.serialization import from_json
from resize_tvm.runtime.database import tuned_knobs
from resize_tvm.runtime.kernel import Kernel
from resize_tvm.tools.tuning.bundle_results import import_results
from topi_ref import Spec, assert_matches, conventions
from topi_ref.sizes import variable

V1 = Path(__file__).parent / "stored" / "v1"
SPECS = {
    "cubic": conventions.torch((1, 3, 40, 70), "uint8", (9, 33), mode="bicubic", antialias=True),
    "nudged": conventions.pillow((2, 4, 3), "uint8", (14, 7), "nearest"),
}


@pytest.mark.parametrize("name", SPECS)
def test_specs(name):
    unpickled = pickle.loads((V1 / f"{name}_spec.pickle").read_bytes())
    assert unpickled == Spec.from_json((V1 / f"{name}.json").read_text()) == SPECS[name]
    assert hash(unpickled) == hash(SPECS[name])
    assert SPECS[name].to_json() == (V1 / f"{name}.json").read_text()


@pytest.mark.parametrize("name", SPECS)
def test_kernels(name, rng):
    kernel = pickle.loads((V1 / f"{name}_kernel.pickle").read_bytes())
    x = rng.integers(0, 256, SPECS[name].shape, np.uint8)
    assert_matches(kernel(x), x, SPECS[name])


def test_a_new_pickle_holds_the_json_and_names_one_function():
    data = pickle.dumps(SPECS["nudged"])
    assert SPECS["nudged"].to_json().encode() in data and b"Axis" not in data
    assert pickle.loads(data) == SPECS["nudged"]


def test_a_tuning_database(database, rng):
    database.parent.mkdir()
    shutil.copy(V1 / "tuning.sqlite3", database)
    spec = SPECS["cubic"]
    knobs = tuned_knobs(spec, resolve_target({"kind": "llvm", "mcpu": "haswell"}))
    assert knobs == {"across": 1, "rows": 8, "staged": 1}
    x = rng.integers(0, 256, spec.shape, np.uint8)
    assert_matches(Kernel(spec, resolve_target("llvm"), knobs)(x), x, spec)


def test_the_results_of_an_exported_bundle(database):
    target, _, (imported,) = import_results(V1 / "results.json")
    assert target.attrs["arch"] == "sm_90" and imported.result.trials == 2
    assert not imported.result.wrong and not imported.result.failed


@pytest.mark.parametrize(("line", "mode"), [(0, "nearest"), (1, "nearest-exact")])
def test_the_plans_of_a_dynamic_module(line, mode):
    """Commit cb7f5d7 wrote these, for torch's nearest at a scale of 2.2."""
    plan = from_json((V1 / "plans.jsonl").read_text().splitlines()[line])
    n, m = te.var("n", "int64"), te.var("m", "int64")
    data = te.placeholder((1, 1, 1, n), "float32")
    result = compute_resize(data, plan, {variable("n3"): n, variable("m3"): m})
    run = tvm.compile(te.create_prim_func([data, result]), "llvm")
    for length in 4, 300:  # torch's kernel for small results doubles the first.
        x = np.arange(length, dtype="float32").reshape(1, 1, 1, -1)
        spec = conventions.torch(x.shape, x.dtype, None, (1, 2.2), mode)
        run(tvm.runtime.tensor(x), y := tvm.runtime.empty(spec.out_shape))
        assert_matches(y, x, spec)
