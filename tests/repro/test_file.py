"""The store as a file: foreign and damaged ones, many writers, kills, and the format itself."""

import contextlib
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pyhip

ROOT = Path(__file__).parents[2]
# The processes fork from one that has imported pyhip, which spares them the imports.
PROLOGUE = """
import os, signal, sys, time
import pyhip
pyhip.ReproStore
path = sys.argv[1]
def start(work, *arguments):
    if pid := os.fork():
        return pid
    work(*arguments)
    os._exit(0)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bits ?#%41.sqlite"


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def run_forking(script, path):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYHIP_PLATFORM": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    finished = subprocess.run(
        [sys.executable, "-c", PROLOGUE + script, path], env=environment, capture_output=True, text=True, timeout=100
    )
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def rows(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return sorted(key for (key,) in connection.execute("SELECT key FROM records"))


def fill(path, count=40):
    with pyhip.ReproStore(path) as store:
        for n in range(count):
            store.check(f"key {n:03}", np.arange(n, n + 3))


def replace_bytes(path, old, new, count=-1):
    """It counts from the end, since the first pages may hold stale copies of rows."""
    data = path.read_bytes()
    assert old in data
    path.write_bytes(new.join(data.rsplit(old, count)))


def zero_page(path, number):
    with path.open("r+b") as file:
        file.seek(4096 * number)
        file.write(bytes(4096))


SPOILERS = {
    "text": (lambda path: path.write_text("name,digest\n" * 50), "not a store"),
    "one byte": (lambda path: path.write_text("\n"), "not a store"),
    "rocFFT's": (lambda path: (path.unlink(), execute(path, "CREATE TABLE rocfft_test_run (token)")), "not a store"),
    "newer": (lambda path: execute(path, "PRAGMA user_version = 2"), "format 2.*Upgrade pyhip"),
    "another hash": (lambda path: execute(path, "UPDATE about SET hash_algorithm = 'md5'"), "hash algorithm"),
    "no table": (lambda path: execute(path, "DROP TABLE records"), "damaged"),
    "cut short": (lambda path: os.truncate(path, path.stat().st_size - 5000), "damaged"),
    "a lost page": (lambda path: zero_page(path, 5), "damaged"),
    "a changed key": (lambda path: replace_bytes(path, b"key 007", b"kez 007", count=1), "damaged"),
    "a changed record": (lambda path: replace_bytes(path, b'"int64"', b'"int32"'), "damaged"),
}


@pytest.mark.parametrize("mode", ["record", "read-only", "update"])
@pytest.mark.parametrize("kind", SPOILERS)
def test_a_newer_foreign_or_damaged_file_is_refused_and_left_untouched(path, kind, mode):
    spoil, message = SPOILERS[kind]
    fill(path)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(pyhip.FormatError, match=message), pyhip.ReproStore(path, mode) as store:
        store.check("key 039", np.arange(39, 42))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_path_that_cannot_hold_a_store_is_named(tmp_path):
    with pytest.raises(pyhip.StoreError, match=str(tmp_path)):
        pyhip.ReproStore(tmp_path)


def test_at_rest_it_is_one_file_that_matching_does_not_change(path):
    path.touch()
    fill(path)
    before = path.read_bytes()
    assert before[18:20] == b"\1\1"  # Not in WAL mode, which a read-only folder cannot open.
    fill(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_store_of_format_1_still_matches_and_locates(path, device, monkeypatch):
    execute(path, Path(__file__).with_name("format_1.sql").read_text("utf-8"))
    monkeypatch.setattr(type(device), "model", "Example GPU (gfx942, wave64)")
    y = np.arange(60, dtype=np.float32).reshape(3, 20) * np.complex64(1 + 2j)
    store = pyhip.ReproStore(path, "read-only")
    assert store.check("fft é", {"y": y}, inputs=(np.arange(4, dtype=np.int16),)) == "matched"
    y[1, 19] += 1j
    with pytest.raises(AssertionError, match=r'output\["y"\] changed within \[1:2, 18:20\]'):
        store.check("fft é", {"y": y}, inputs=(np.arange(4, dtype=np.int16),))


def test_threads_share_one_store(path):
    with pyhip.ReproStore(path) as store, ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda n: store.check(f"key {n // 4}", n // 4), range(80)))
    assert (verdicts.count("recorded"), verdicts.count("matched")) == (20, 60)


def test_16_processes_create_and_write_it_at_once_and_lose_nothing(path):
    script = """
def work(number):
    os.read(gate, 1)
    for n in range(20):
        with pyhip.ReproStore(path) as store:
            assert store.check(f"own {number} {n}", n) == "recorded"
            os.write(1, store.check(f"shared {n}", n).encode() + b" ")
gate, opener = os.pipe()
children = [start(work, number) for number in range(16)]
os.write(opener, bytes(16))
assert not any(os.waitpid(child, 0)[1] for child in children)
"""
    assert run_forking(script, path).split().count("recorded") == 20
    expected = [f"own {number} {n}" for number in range(16) for n in range(20)] + [f"shared {n}" for n in range(20)]
    assert rows(path) == sorted(expected)


def test_a_kill_at_any_moment_leaves_it_whole_with_all_that_was_acknowledged(path):
    script = """
def work(name, ready):
    pyhip.hash_buffer(0)
    os.write(ready, b"!")
    for n in range(10**6):
        with pyhip.ReproStore(name) as store:
            for key in (f"{os.getpid()} {n} {m}" for m in range(3)):
                store.check(key, n)
                os.write(1, f"{name}|{key}\\n".encode())
started, ready = os.pipe()
for attempt in range(30):
    child = start(work, f"{path}{attempt % 15}.db", ready)
    os.read(started, 1)
    time.sleep(attempt % 15 * 0.0005 + attempt // 15 * 0.008)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""
    acknowledged = [line.split("|") for line in run_forking(script, path).splitlines()]
    for file in path.parent.glob("*.db"):
        pyhip.ReproStore(file).close()
        assert {key for name, key in acknowledged if name == str(file)} <= set(rows(file))


@pytest.mark.parametrize("child_s_store", ["store", "pyhip.ReproStore(path)"], ids=["inherited", "its own"])
def test_a_child_forked_with_the_store_open_loses_nothing_when_its_parent_closes_it(path, child_s_store):
    script = f"""
from pyhip.repro.database import Record
def add(store, key):
    assert store._database.append(key, "model", Record("", {{}}, {{}}, {{}}), None)
def work():
    add(own := {child_s_store}, "child before")
    os.write(to_parent, b"!")
    os.read(from_parent, 1)
    add(own, "child after")
    own.close()
(from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
store = pyhip.ReproStore(path)
add(store, "parent before")
child = start(work)
os.close(to_parent)
assert os.read(from_child, 1)
add(store, "parent after")
store.close()
with pyhip.ReproStore(path) as again:
    add(again, "parent again")
os.write(to_child, b"!")
assert not os.waitpid(child, 0)[1]
"""
    run_forking(script, path)
    assert rows(path) == ["child after", "child before", "parent after", "parent again", "parent before"]


def test_the_last_of_two_writers_that_close_together_leaves_one_plain_file(path, monkeypatch):
    first, second = pyhip.ReproStore(path), pyhip.ReproStore(path)
    first.check("first", 1)
    second.check("second", 2)
    connection = first._database._connection
    disconnect = connection._disconnect
    # The second comes and goes between the first's attempt to remove the log and its leaving.
    monkeypatch.setattr(connection, "_disconnect", lambda: (second.close(), disconnect()))
    first.close()
    assert (path.read_bytes()[18:20], list(path.parent.iterdir())) == (b"\1\1", [path])


def test_a_reader_that_leaves_last_leaves_one_plain_file(path):
    with pyhip.ReproStore(path) as writer:
        writer.check("key", 1)
        reader = pyhip.ReproStore(path, "read-only")
    reader.close()
    assert (path.read_bytes()[18:20], list(path.parent.iterdir())) == (b"\1\1", [path])


def test_the_log_stays_short_without_a_checkpoint_that_could_run_beside_a_write(path, monkeypatch):
    monkeypatch.setattr("pyhip.repro.connection._COMMITS_PER_CHECKPOINT", 4)
    statements = []
    with pyhip.ReproStore(path) as store:
        connection = store._database._connection
        connection._raw.set_trace_callback(statements.append)
        for n in range(100):
            store.check(f"key {n}", n)
        assert connection.execute("PRAGMA wal_autocheckpoint") == [(0,)]
        assert Path(f"{path}-wal").stat().st_size < 50 * 4096
    assert {text for text in statements if "wal_checkpoint" in text} == {"PRAGMA wal_checkpoint(RESTART)"}
