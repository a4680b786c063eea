"""A Ctrl-C or a fork at any moment leaves every lock free and every cache working."""

import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tvm_ffi

import resize_tvm
import topi_ref
from resize_tvm._tvm.forks import preparing
from resize_tvm.plan.program import Call
from resize_tvm.runtime import cache, compiling, operator
from resize_tvm.runtime.cached_call import recent
from topi_ref.cached import cached_property

PACKAGES = tuple(str(Path(package.__file__).parent) for package in (resize_tvm, topi_ref))


def interrupt_somewhere_new(work, visited):
    """Run ``work``, pressing Ctrl-C at the first place not in ``visited``. False if there is none.

    Python looks for signals when a function starts and when a C function returns.
    """

    def profile(frame, event, _):
        place = frame.f_code, frame.f_lasti
        ours = event in ("call", "c_return") and frame.f_code.co_filename.startswith(PACKAGES)
        if ours and place not in visited:
            visited.add(place)
            raise KeyboardInterrupt

    count = len(visited)
    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt as error:
        return error  # Its traceback keeps the frames alive, as an interactive session does.
    finally:
        sys.setprofile(None)
    return len(visited) > count  # Python drops an interrupt that lands in a finalizer.


def is_free(lock):
    return lock.acquire(blocking=False) and lock.release() is None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("loading", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_ctrl_c_anywhere_in_a_call(loading, rng):
    x = rng.integers(0, 256, (1, 1, 20, 70), np.uint8)

    def call():
        return resize_tvm.interpolate(x, (9, 80), mode="bilinear")

    want, visited = call(), set()
    with ThreadPoolExecutor(1) as other_thread:
        while True:
            recent.clear()
            if loading:
                cache._linked.clear()
                operator._operator_for.cache_clear()
            if not (_kept := interrupt_somewhere_new(call, visited)):
                break
            assert other_thread.submit(is_free, preparing.lock).result()
            assert np.array_equal(call(), want)
    assert len(visited) > 50


def test_ctrl_c_while_tvm_calls_back_in_a_compile_is_a_keyboard_interrupt(monkeypatch, tmp_path):
    monkeypatch.setenv("RESIZE_TVM_CACHE", str(tmp_path))
    callback = tvm_ffi.convert(lambda: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiling.routine(Call(SimpleNamespace(func=callback), {}), "llvm")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_nothing_uses_the_cached_property_whose_lock_a_fork_would_inherit():
    sources = [path for package in PACKAGES for path in Path(package).rglob("*.py")]
    pattern = re.compile(rb"from functools import .*cached_property|@functools\.cached_property")
    assert [path for path in sources if pattern.search(path.read_bytes())] == []


def test_a_cached_property_makes_no_other_thread_wait():
    class Node:
        def __init__(self, child):
            self.child = child

        @cached_property
        def depth(self):
            return 1 + other_thread.submit(lambda: self.child.depth).result(60) if self.child else 0

    with ThreadPoolExecutor(1) as other_thread:
        root = Node(Node(None))
        assert root.depth == vars(root)["depth"] == 1
