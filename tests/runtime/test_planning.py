"""When planning happens, and what it must not cost."""

import itertools
import sys
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import resize_tvm
from resize_tvm.runtime import interpolate as runtime
from resize_tvm.runtime import kernel as kernel_module
from topi_ref import assert_matches, conventions

HUGE = (2**24, 4096)  # 64 GiB of bytes


@pytest.fixture
def plans(monkeypatch):
    """The plans that are lowered for fixed sizes from now on."""
    made, lower = [], kernel_module.try_lower
    monkeypatch.setattr(kernel_module, "try_lower", lambda *a: made.append(a[0]) or lower(*a))
    return made


def test_build_plans_at_once_and_then_once_for_each_layout(plans):
    x = np.zeros((1, 30, 67, 3), "float32").transpose(0, 3, 1, 2)
    kernel = resize_tvm.build(conventions.torch(x.shape, x.dtype, (11, 50), mode="bilinear"))
    assert len(plans) == 1
    kernel(x, kernel(x))
    kernel(torch.from_numpy(x))
    assert [plan.shape for plan in plans] == [(1, 3, 30, 67), (1, 30, 67, 3)]


def _gradient():
    return runtime.interpolate_backward(
        torch.ones(1, 1, 4, 4), HUGE, (4, 4), None, "nearest", None, False, False
    )


def _kernel():
    spec = conventions.torch((1, 1, 4, 4), "uint8", HUGE, mode="bilinear", antialias=True)
    return resize_tvm.build(spec)(np.zeros(spec.shape, "uint8"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies this limit to mappings")
@pytest.mark.parametrize(
    "call",
    [
        lambda: resize_tvm.interpolate(np.zeros((1, 1, 4, 4), "uint8"), HUGE),
        lambda: resize_tvm.interpolate(torch.zeros(1, 1, 4, 4), HUGE, mode="bicubic"),
        lambda: resize_tvm.Preprocess(HUGE)(np.zeros((4, 4), "uint8")),
        lambda: resize_tvm.Preprocess(HUGE, mode="nearest")(torch.zeros(4, 4, dtype=torch.uint8)),
        _kernel,
        _gradient,
    ],
    ids=["numpy", "torch", "preprocess", "preprocess torch", "kernel", "gradient"],
)
def test_a_result_that_cannot_be_allocated_is_refused_before_planning(call, monkeypatch):
    import resource

    def planned(*_):
        pytest.fail("the work was planned")

    monkeypatch.setattr("topi_ref.conventions.outline.corrected", planned)
    monkeypatch.setattr("resize_tvm.preprocess.Preprocess._run", planned)
    monkeypatch.setattr(kernel_module.Binder, "bind", planned)
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (min(2**35, before[0] % 2**64), before[1]))
    try:
        with pytest.raises(MemoryError):
            call()
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1, 1_500_001), {"size": 2_055_007}),
        ((1, 1, 3_000_001), {"scale_factor": 0.37, "mode": "nearest-exact"}),
        ((1, 1, 800_003, 2), {"size": (1_100_009, 2)}),
    ],
)
def test_nearest_on_a_long_axis_has_torchs_picks_and_lists_none(shape, options, plans):
    x = torch.arange(np.prod(shape), dtype=torch.float32).reshape(shape)
    assert torch.equal(resize_tvm.interpolate(x, **options), F.interpolate(x, **options))
    assert [any(each.nudges for each in plan.passes) for plan in plans] == [False]


def test_an_interrupt_anywhere_leaves_the_caches_working(rng, plans):
    """Raise KeyboardInterrupt at one function call after another, of all three paths."""
    options = {"size": (11, 50), "mode": "bilinear"}
    first, second = (rng.random((2, 3, n, 67), "float32") for n in (30, 31))

    def work():
        return [resize_tvm.interpolate(x, **options) for x in (first, second, second, second)]

    def interrupt(frame, *_):
        if "runtime" in frame.f_code.co_filename and next(calls) == when:
            raise KeyboardInterrupt

    work()
    for when in itertools.count(0, 7):  # noqa: B007  # `interrupt` reads it.
        runtime.forget_plans()
        calls, tracer = itertools.count(), sys.gettrace()
        sys.settrace(interrupt)
        try:
            work()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        # Another thread would wait for any lock that this one still holds.
        (other := threading.Thread(target=work, daemon=True)).start()
        other.join(60)
        plans.clear()
        assert not other.is_alive()
        assert_matches(work()[1], second, conventions.torch(second.shape, "float32", **options))
        assert not plans
    assert when > 50
