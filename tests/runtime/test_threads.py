"""The worker pool, and how many threads a kernel gets."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from tools import finish, start_python
from tvm import ir, tirx

import resize_tvm
from resize_tvm._tvm.builder import Builder
from resize_tvm._tvm.native import call
from resize_tvm.plan.program import Call
from resize_tvm.runtime import cached_call, threads
from resize_tvm.runtime.cgroups import cpu_quotas
from resize_tvm.runtime.host import make_call
from topi_ref import conventions, resize

SPEC = conventions.torch((1, 3, 500, 500), "uint8", (700, 700))  # large enough for threads
SETUP = """
import os, signal, threading, time, numpy as np, resize_tvm, topi_ref
from resize_tvm.runtime import cache, threads
spec = topi_ref.conventions.torch((1, 3, 500, 500), "uint8", (700, 700))
x = np.random.default_rng(0).integers(0, 256, spec.shape, "uint8")
kernel, want = resize_tvm.build(spec), topi_ref.resize(x, spec)
def works():
    return np.array_equal(kernel(x), want)
def tasks():
    return set(map(int, os.listdir("/proc/self/task")))
def call_from_new_threads(count):
    results = []
    callers = [threading.Thread(target=lambda: results.append(works())) for _ in range(count)]
    for step in (threading.Thread.start, threading.Thread.join):
        for caller in callers:
            step(caller)
    assert results == [True] * count
    while tasks() & {caller.native_id for caller in callers}:  # `join` returns a little early.
        time.sleep(0.001)
"""
on_linux = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="lists threads in /proc")


@dataclass(frozen=True)
class Probe:
    """A routine whose task k adds 1 to ``runs[k]``, sleeps, and records its thread in ``ids[k]``.

    Then it fails, unless that thread is ``spared`` or ``spared`` is 0.
    """

    def func(self):
        with Builder() as code:
            ids, runs = code.array("ids", "int64"), code.array("runs", "int64")
            with code.counted("task", code.size("tasks"), tirx.ForKind.PARALLEL) as task:
                code.store(runs, task, runs[task] + 1)
                call("int32", "usleep", code.size("microseconds", "int32"))
                code.store(ids, task, me := call("int64", "PyThread_get_thread_native_id"))
                passes = tirx.any(code.size("spared") == 0, me == code.size("spared"))
                text = [ir.StringImm("a task failed")]
                code.emit(tirx.AssertStmt(passes, ir.StringImm("MemoryError"), text))
        return code.func()


def probe(ids, runs, microseconds=0, spared=0):
    given = {"ids": ids.ctypes.data, "runs": runs.ctypes.data, "tasks": len(ids)}
    threads.prepare()
    make_call(Call(Probe(), given | {"microseconds": microseconds, "spared": spared}), {})


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 4)
    with threads.limited(4):
        yield


def test_many_threads_share_one_kernel(rng):
    kernel = resize_tvm.build(SPEC)
    inputs = [rng.integers(0, 256, SPEC.shape, np.uint8) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(kernel, inputs * 5))
    for got, want in zip(results, [resize(x, SPEC) for x in inputs] * 5, strict=True):
        assert np.array_equal(got, want)


def test_every_iteration_runs_once_whoever_else_is_calling(four_threads):
    def calls(tasks):
        ids, runs = np.zeros((2, tasks + 1), "int64")
        for _ in range(20):
            probe(ids[:-1], runs)
        return runs.tolist() == [20] * tasks + [0]

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(calls, [0, 1, 2, 3, 5, 16, 17, 50]))


@pytest.mark.parametrize("tasks", [1, 2, 8])
def test_a_loop_gets_one_thread_for_each_iteration_up_to_the_limit(tasks, four_threads):
    ids, runs = np.zeros((2, tasks), "int64")
    counts = (probe(ids, runs, 5000) or len(set(ids)) for _ in range(200))
    assert min(tasks, 4) in counts and len(set(ids)) <= 4


@pytest.mark.parametrize("failing", ["workers", "everyone"])
def test_an_error_reaches_the_caller_after_all_tasks_have_ended(failing, four_threads):
    spared = threading.get_native_id() if failing == "workers" else -1
    ids, runs = np.zeros((2, 4), "int64")
    with pytest.raises(MemoryError, match="no memory"):
        for _ in range(200):  # until a worker wakes in time to get a task
            ids[:] = runs[:] = 0
            probe(ids, runs, 5000, spared)
    assert np.array_equal(ids != 0, runs)
    probe(ids, runs)  # The error is not raised a second time.


def test_an_error_arrives_with_one_thread_too():
    with threads.limited(1), pytest.raises(MemoryError, match="no memory"):
        probe(*np.zeros((2, 4), "int64"), spared=-1)


def test_threads_follow_the_affinity_the_quota_and_the_environment(monkeypatch):
    now, quotas = time.monotonic(), []
    monkeypatch.setattr(threads, "monotonic", lambda: now)
    monkeypatch.setattr(threads, "cpu_quotas", quotas.copy)
    monkeypatch.setattr(threads, "allowed_cpus", lambda: [0, 1, 2, 3])
    monkeypatch.setenv("TVM_NUM_THREADS", "8")
    now += 1e6
    assert threads.thread_count() == 4
    quotas.append(3)
    now += 1
    assert threads.thread_count() == 3
    monkeypatch.setenv("TVM_NUM_THREADS", "1")
    assert threads.thread_count() == 1
    monkeypatch.delenv("TVM_NUM_THREADS")
    monkeypatch.setenv("OMP_NUM_THREADS", "2,1")
    assert threads.thread_count() == 2


def test_a_spawned_data_loader_worker_gets_one_thread(monkeypatch):
    monkeypatch.setattr(threads, "allowed_cpus", lambda: [0, 1, 2, 3])
    monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(get_worker_info=object))
    assert threads.thread_count() == 1


@pytest.mark.parametrize(
    "call",
    [resize_tvm.Preprocess(700), lambda x: resize_tvm.resize(x, "opencv", (700, 700))],
    ids=["Preprocess", "resize"],
)
def test_a_repeated_call_follows_a_change_of_the_thread_count(call, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: threads._state.limit)
    cached_call.forget_plans()
    for count in (1, 1, 1, 4, 4, 4, 1):
        with threads.limited(count):
            call(np.zeros((700, 500, 3), "uint8"))
    kept = [getattr(each, "bound", each) for each in cached_call.recent.values()]
    assert [each.threaded for each in kept] == [False, True]


@on_linux
def test_each_new_thread_does_not_move_the_workers_again(monkeypatch):
    moved = []
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    monkeypatch.setattr(threads, "monotonic", lambda: 1e9)
    monkeypatch.setattr(threads, "worker_pool", lambda: SimpleNamespace(allow=range))
    monkeypatch.setattr(os, "sched_setaffinity", lambda worker, _: moved.append(worker))
    for _ in range(3):
        with ThreadPoolExecutor(1) as request:
            request.submit(threads.prepare).result()
    assert moved == [0, 1]


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        (
            "1:name=old:/other\n0::/pod/job",
            {"cpu.max": "800000 100000", "pod/cpu.max": "15 10", "pod/job/cpu.max": "max 10"},
            [2, 8],
        ),
        (
            "3:cpuset:/other\n2:cpu,cpuacct:/pod/job",
            {"cpu,cpuacct/pod/job/cpu.cfs_quota_us": -1, "cpu,cpuacct/pod/cpu.cfs_quota_us": 25}
            | {f"cpu,cpuacct/{group}/cpu.cfs_period_us": 10 for group in ("pod", "pod/job")},
            [3],
        ),
        # A container whose own group is mounted at the top.
        ("2:cpu:/docker/a:b", {"cpu/cpu.cfs_quota_us": 5, "cpu/cpu.cfs_period_us": 10}, [1]),
        (None, {}, []),
    ],
)
def test_the_quotas_of_nested_cgroups_all_count(tmp_path, membership, files, quotas):
    for name, text in ({**files, "member": membership} if membership else files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quotas(tmp_path, tmp_path / "member") == quotas


@on_linux
def test_a_process_has_one_sleeping_pool_and_forks_and_exits_in_mid_call():
    code = """
before, cpus, modules = tasks(), os.sched_getaffinity(0), set(sys.modules)
kernel(x)
assert set(sys.modules) == modules, "a child forked during an import would wait for it for ever"
call_from_new_threads(3)
assert tasks() == before, "with one thread allowed, no worker starts"

del os.environ["TVM_NUM_THREADS"]
threads.thread_count = lambda: 1 if threads._forked else 3
call_from_new_threads(8)
assert len(workers := tasks() - before) == 2
while any(open(f"/proc/self/task/{k}/stat").read().split()[-50] != "S" for k in workers):
    time.sleep(0.001)
used = [open(f"/proc/self/task/{k}/schedstat").read() for k in workers]
time.sleep(0.05)
assert used == [open(f"/proc/self/task/{k}/schedstat").read() for k in workers], "they sleep"

for allowed in ({min(cpus)}, cpus):
    os.sched_setaffinity(0, allowed)
    threads._state.recheck_at = 0
    assert works() and all(os.sched_getaffinity(k) == allowed for k in (0, *workers))

def forever():
    while True:
        kernel(x)
for _ in range(2):
    threading.Thread(target=forever, daemon=True).start()
for _ in range(3):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(not (works() and len(tasks()) == 1))
    assert os.waitpid(child, 0)[1] == 0 and works()
"""
    finish(start_python(SETUP + code, TVM_NUM_THREADS=1))


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to one thread")
def test_ctrl_c_is_raised_when_no_worker_has_the_job_any_more(four_threads):
    import signal

    ids, runs = np.zeros((2, 4), "int64")

    def press():
        while not runs.any():
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=press).start()
            probe(ids, runs, 100_000)
            time.sleep(60)
    finally:
        signal.signal(signal.SIGINT, before)
    assert ids.all() and runs.tolist() == [1] * 4
    assert any(probe(ids, runs, 5000) or len(set(ids)) == 4 for _ in range(200))


@on_linux
@pytest.mark.exhaustive
def test_soak_a_threaded_server_beside_busy_loops_keeps_its_threads_and_memory_flat():
    code = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

def lasting_thread():  # A new size each time, as photographs have.
    rng = np.random.default_rng()
    while True:
        height, width = rng.integers(20, 1200, 2)
        y = resize_tvm.interpolate(photo[..., :height, :width], 64, mode="bilinear", antialias=True)
        wrong.extend(y[y != 7][:1])

def serve(seconds):  # and a thread for each request, with pauses in which the workers fall asleep
    end, most = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        call_from_new_threads(6)
        most = max(most, len(tasks()))
        time.sleep(0.005)
    return most, resident()

photo, wrong, before = np.full((1, 3, 1200, 1200), 7, "uint8"), [], len(tasks())
for height in range(20, 1200, 59):  # Compile first: the compiler's memory is not under test.
    for width in range(20, 1200, 59):
        resize_tvm.interpolate(photo[..., :height, :width], 64, mode="bilinear", antialias=True)
print(flush=True)
for _ in range(2):
    threading.Thread(target=lasting_thread, daemon=True).start()
seconds = float(os.environ.get("SOAK_SECONDS", 20))
(_, early), (most, late) = serve(seconds / 3), serve(seconds * 2 / 3)
print(f"{most - before} threads added, {(late - early) / 2**20:.1f} MiB grown", file=sys.stderr)
assert not wrong and most <= before + 2 + threads.thread_count() - 1
assert late - early < 32 * 2**20
"""
    server, busy = start_python(SETUP + code), []
    try:
        server.stdout.readline()
        spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
        busy += [start_python(spin) for _ in threads.allowed_cpus()]
        finish(server)
    finally:
        for process in busy:
            process.kill()
            process.communicate()
