"""The tuning database: what is looked up, and that nothing breaks it."""

import multiprocessing
import os
import resource
import signal
import sqlite3
from contextlib import closing

import pytest
from tuning_tools import SPEC, local_records

from resize_tvm.devices.targets import cuda_target, host_target, parse_target
from resize_tvm.runtime import database as module
from resize_tvm.runtime import threads
from resize_tvm.runtime.database import Machine, Records, Trial, database_path, tuned_knobs
from topi_ref import conventions

pytestmark = [
    pytest.mark.usefixtures("database"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
WINNER = Trial({"number": 2, "word": "b"}, 0.5)


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def status(process):
    process.join()
    return process.exitcode


def test_looking_up_makes_no_file(database):
    assert tuned_knobs(SPEC, host_target()) == {}
    assert not database.parent.exists()


def test_it_lives_among_the_users_data(monkeypatch):
    monkeypatch.delenv("RESIZE_TVM_DATABASE")
    monkeypatch.setenv("HOME", "/home/a")
    monkeypatch.setenv("XDG_DATA_HOME", "relative, so ignored")
    assert database_path() == "/home/a/.local/share/resize-tvm/tuning.sqlite3"
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    assert database_path() == "/data/resize-tvm/tuning.sqlite3"


def test_a_winner_is_for_its_spec_and_target_only():
    Records(SPEC, Machine(cuda_target("sm_90"))).crown(WINNER)
    same_shapes = conventions.torch(SPEC.shape, "float32", (40, 96), mode="bilinear")
    assert tuned_knobs(SPEC, parse_target({"kind": "cuda", "arch": "sm_90"})) == WINNER.knobs
    assert tuned_knobs(same_shapes, cuda_target("sm_90")) == {}
    assert tuned_knobs(SPEC, cuda_target("sm_80")) == tuned_knobs(SPEC, host_target()) == {}


def test_a_winner_for_this_cpu_serves_a_target_that_names_its_model():
    local_records().crown(WINNER)
    named = {"kind": "llvm", "mcpu": str(host_target().attrs["mcpu"])}
    assert tuned_knobs(SPEC, parse_target(named)) == WINNER.knobs
    assert tuned_knobs(SPEC, parse_target({**named, "mattr": ["-fma"]})) == {}
    assert tuned_knobs(SPEC, parse_target({"kind": "llvm", "mcpu": "generic"})) == {}


def test_a_database_of_format_1_is_read(database):
    database.parent.mkdir()
    spec = conventions.torch((1, 1, 4), "uint8", 8)
    text = (
        '{"version": 1, "shape": [1, 1, 4], "dtype": "uint8", "axes": [{"axis": 2, "length": 8, '
        '"rule": {"filter": "nearest", "coordinates": "asymmetric", "antialias": false, "edge": '
        '"clamp", "rounding": "floor", "cubic_a": -0.75}, "origin": "0", "step": "1/2", '
        '"stretch": "1", "nudges": []}], "arithmetic": "real", "fill": 0.0, "out_dtype": "uint8"}'
    )
    row = "cuda sm_90", 0, "[[1, 1, 4], [1, 1, 8]]", text, '{"threads": 64}', 0.5, "0.1.0", ""
    with closing(sqlite3.connect(database, isolation_level=None)) as link:
        columns = "target, threads, shapes, spec, knobs, share, release, saved"
        link.executescript(f"CREATE TABLE winners ({columns}); PRAGMA user_version = 1")
        link.execute("INSERT INTO winners VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    assert tuned_knobs(spec, cuda_target("sm_90")) == {"threads": 64}
    assert Records(spec, Machine(cuda_target("sm_90"))).winner() == Trial({"threads": 64}, 0.5)


def test_a_local_winner_is_for_its_number_of_threads():
    Records(SPEC, Machine(host_target(), 2)).crown(WINNER)
    with threads.limited(1):
        assert tuned_knobs(SPEC, host_target()) == {}
        Records(SPEC, Machine(host_target())).crown(Trial({"from": "a server"}, 0.1))
        assert tuned_knobs(SPEC, host_target()) == {"from": "a server"}
        local_records().crown(None)
        assert tuned_knobs(SPEC, host_target()) == {}


def test_another_process_is_seen_at_once():
    for trial in (WINNER, None):
        assert status(forked(local_records().crown, trial)) == 0
        assert tuned_knobs(SPEC, host_target()) == (trial.knobs if trial else {})


def test_two_writers_lose_nothing():
    records = local_records()

    def write(writer):
        for k in range(20):
            records.add(Trial({"writer": writer, "k": k}, 1.0))

    assert list(map(status, [forked(write, 0), forked(write, 1)])) == [0, 0]
    assert len(records.trials()) == 40


def test_a_writer_killed_with_the_file_half_written(database):
    def die():
        with module._opened(str(database), writes=True) as link:
            link.execute("PRAGMA cache_size = 1")  # Pages now reach the file before the commit.
            link.execute("UPDATE winners SET knobs = ?", ["?" * 2**20])
            os.kill(os.getpid(), signal.SIGKILL)

    local_records().crown(WINNER)
    size = database.stat().st_size
    assert status(forked(die)) == -signal.SIGKILL
    assert database.stat().st_size > size
    assert tuned_knobs(SPEC, host_target()) == WINNER.knobs


def test_a_full_disk_is_an_error_and_loses_nothing(database):
    records = local_records()

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (database.stat().st_size,) * 2)
        with pytest.raises(OSError, match="cannot write the tuning database"):
            records.crown(Trial({"long": "?" * 2**16}, 0.1))

    local_records().crown(WINNER)
    assert status(forked(fill)) == 0
    assert local_records().winner() == WINNER


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (None, "not a database"),
        ("PRAGMA user_version = 2", "format version 2"),
        ("PRAGMA user_version = 0", "another program"),
        ("UPDATE winners SET knobs = '[1]'", "a record is damaged"),
        ("UPDATE winners SET share = 'half'", "a record is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(database, damage, reason):
    local_records().crown(WINNER)
    if damage:
        with closing(sqlite3.connect(database, isolation_level=None)) as link:
            link.execute(damage)
    else:
        database.write_text("something else\n" * 20)
    before = database.read_bytes()
    with pytest.warns(RuntimeWarning, match=reason):
        assert tuned_knobs(SPEC, host_target()) == {}
    with pytest.raises(OSError, match=reason):
        local_records().winner()
    assert database.read_bytes() == before
