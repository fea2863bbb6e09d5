import fcntl
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pyhip
from pyhip.runtime.compilers import build
from pyhip.runtime.compilers.cache import CacheEntry
from pyhip.runtime.compilers.source import Source
from pyhip.runtime.compilers.toolchain import Toolchain
from pyhip.runtime.compilers.workspace import DEPENDENCIES, UNIT, temporary_folder

KERNEL = '#include "outer.h"\n__global__ void answer(int* out) { *out = VALUE; }'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYHIP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Echo(Toolchain):
    """A quick compiler that counts its runs. Its code object is the unit, and the header "h.h" if there is one."""

    runs = 0
    while_running = staticmethod(lambda: None)

    def __init__(self, target="a"):
        super().__init__(Path(os.__file__), (target,))

    def build(self, workspace):
        Echo.runs += 1
        headers = [f"{flag[2:]}/h.h" for flag in workspace.include_flags]
        found = [name for name in headers if (workspace.folder / name).exists()][:1]
        workspace.write_text(DEPENDENCIES, f"out: {' '.join(found)}")
        image = b"".join(map(workspace.read, [UNIT, *found]))
        Echo.while_running()
        return image

    build_builtin = survey = build


def compiles(source, toolchain=None):
    """Whether the compiler had to run."""
    before = Echo.runs
    build.compile_builtin(toolchain or Echo(), source)
    return Echo.runs > before


def answer(module):
    out = pyhip.to_device(np.zeros(1, np.int32))
    module["answer"].launch(1, 1, out)
    return out.to_numpy()[0]


def test_an_edit_to_a_nested_header_is_seen_even_with_the_same_size_and_time(tmp_path, monkeypatch):
    (tmp_path / "with space").mkdir()
    header, path = tmp_path / "with space" / "inner.h", tmp_path / "k.hip"
    header.write_text("#define VALUE 1")
    (tmp_path / "outer.h").write_text('#include "with space/inner.h"')
    path.write_text(KERNEL)
    assert answer(pyhip.compile(path)) == 1
    with monkeypatch.context() as patch:
        patch.setattr(build, "open_workspace", None)  # So that only the cache can supply it.
        assert answer(pyhip.compile(path)) == 1
    before = header.stat()
    header.write_text("#define VALUE 2")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(pyhip.compile(path)) == 2


def test_each_input_is_part_of_the_key(tmp_path, monkeypatch):
    plain = Source.of("text")
    assert compiles(plain)
    assert not compiles(plain)
    assert compiles(Source.of("other text"))
    assert compiles(Source.of("text", {"A": 1}))
    assert compiles(Source.of("text", {"A": 2}))
    assert compiles(Source.of("text", include_dirs=[tmp_path]))
    assert compiles(Source.of("text", options=["-O1"]))
    assert compiles(plain, Echo("another target"))
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert compiles(plain)


def test_a_new_header_that_hides_an_included_one_is_seen(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    (second / "h.h").write_text("old")
    source = Source.of("text", include_dirs=[first, second])
    assert [compiles(source), compiles(source)] == [True, False]
    (first / "h.h").write_text("new")
    assert build.compile_builtin(Echo(), source).endswith(b"new")


def test_a_header_that_changes_during_a_compilation_leaves_no_stale_entry(tmp_path, monkeypatch):
    header, source = tmp_path / "h.h", Source.of("text", include_dirs=[tmp_path])
    header.write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(Echo, "while_running", lambda: header.write_text("new"))
        assert build.compile_builtin(Echo(), source).endswith(b"old")
    assert build.compile_builtin(Echo(), source).endswith(b"new")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_compiled_again_and_mended(cache, damage):
    source = Source.of("text")
    image = build.compile_builtin(Echo(), source)
    [entry] = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert build.compile_builtin(Echo(), source) == image
    assert not compiles(source)


def test_a_cache_folder_that_cannot_be_made_only_costs_compilations(cache):
    cache.write_text("a file is in the way")
    assert [compiles(Source.of("text")), compiles(Source.of("text"))] == [True, True]


def test_an_entry_with_the_contents_of_another_counts_as_damaged():
    one, other = CacheEntry("one"), CacheEntry("other")
    one.write(b"code", [], 0)
    other.path.write_bytes(one.path.read_bytes())
    assert (one.read(), other.read()) == (b"code", None)


@pytest.mark.parametrize(
    "obstacle",
    [
        "os.chmod(folder, 0o555); os.chmod(old.path, 0o444); os.geteuid() or os.seteuid(65534)",  # Root ignores modes.
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))",
    ],
    ids=["read-only", "full"],
)
def test_a_cache_that_takes_no_more_still_serves_what_it_has_and_keeps_no_fragment(run_python, cache, obstacle):
    cache.mkdir()
    script = f"""
        import os, resource
        from pyhip.runtime.compilers.cache import CacheEntry
        os.chdir({str(cache)!r})  # Another user cannot pass through its parents.
        folder = os.environ["PYHIP_CACHE_DIR"] = "."
        old, new = CacheEntry("old"), CacheEntry("new")
        old.write(b"code", [], 0)
        {obstacle}
        new.write(bytes(5000), [], 0)
        print(old.read(), new.read(), os.listdir() == [old.path.name])
    """
    assert run_python(script).stdout == "b'code' None True\n"


@pytest.mark.parametrize(("limit", "value"), [("MAX_CACHE_BYTES", 3500), ("MAX_CACHE_ENTRIES", 3)])
def test_the_entries_unused_for_longest_are_evicted_and_no_other_file(cache, monkeypatch, limit, value):
    monkeypatch.setattr(f"pyhip.runtime.compilers.cache.{limit}", value)
    entries = [CacheEntry(n) for n in range(4)]
    for age, entry in enumerate(entries[:3]):
        entry.write(bytes(1000), [], 0)
        os.utime(entry.path, (age, age))
    foreign = cache / ("0" * 64)
    foreign.write_bytes(bytes(5000))
    os.utime(foreign, (0, 0))
    assert entries[0].read()
    entries[3].write(bytes(1000), [], 0)
    assert set(cache.iterdir()) == {foreign, *(entries[n].path for n in (0, 2, 3))}


def test_processes_that_share_an_entry_never_read_a_partial_one(run_python, cache):
    script = """
        from pyhip.runtime.compilers.cache import CacheEntry
        entry, images = CacheEntry("key"), [bytes([n]) * 200_000 * n for n in (1, 2, 3)]
        for round in range(60):
            entry.write(images[round % 3], [], 0)
            assert entry.read() in images
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_python, [script] * 3))
    assert list(cache.iterdir()) == [CacheEntry("key").path]


def test_a_compilation_removes_the_folder_of_a_killed_process_and_no_other(run_python, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    (scratch / "pyhip-kit").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    script = f"""
        import os, signal
        from pyhip.runtime.compilers.workspace import temporary_folder
        with temporary_folder() as folder:
            (folder / "link").symlink_to({str(scratch)!r})
            os.kill(os.getpid(), signal.SIGKILL)
    """
    with temporary_folder() as in_use:
        run_python(script, check=False, TMPDIR=scratch)
        assert len(list(scratch.iterdir())) == 3
        assert compiles(Source.of("text"))
        assert set(scratch.iterdir()) == {in_use, scratch / "pyhip-kit"}


def test_a_folder_that_is_removed_before_it_is_locked_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    flock = fcntl.flock

    def after_another_compilation(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        with temporary_folder():
            pass
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", after_another_compilation)
    with temporary_folder() as folder:
        assert list(tmp_path.iterdir()) == [folder]
