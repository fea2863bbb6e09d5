"""Ctrl-C, a killed compiler and a kernel that faults. test_failing_calls.py interrupts each call of the runtime."""

import gc
import itertools
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyhip
from pyhip.graph import GraphBuilder, create_executor
from pyhip.runtime.compilers.build import compile_module
from pyhip.runtime.compilers.gcc import Gcc
from pyhip.runtime.compilers.source import Source
from pyhip.runtime.device import selection
from pyhip.runtime.memory import Allocation
from pyhip.timing import sampling
from tests.conftest import ROOT
from tests.faults.stepping import each_interruption

# A job in the background would ignore the signal.
TAKE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
WAITS = ["pyhip.synchronize", "stream.synchronize", "event.synchronize"]


@pytest.fixture
def compiler_that_first(tmp_path):
    """A g++ that first runs some shell commands, in its workspace."""

    def make(commands):
        path = tmp_path / "compiler"
        path.write_text(f'#!/bin/sh\n{commands}\nexec {shutil.which(os.environ.get("CXX") or "g++")} "$@"\n')
        path.chmod(0o755)
        return path

    return make


def test_ctrl_c_ends_a_compiler_and_its_children_and_leaves_no_files(run_python, compiler_that_first, tmp_path):
    scratch, pipe = tmp_path / "scratch", tmp_path / "pipe"
    scratch.mkdir()
    os.mkfifo(pipe)
    # Its output overflows the pipe, so pyhip is reading by the time of the signal.
    compiler = compiler_that_first(f"exec 3>{pipe}; sleep 600 & head -c 300000 /dev/zero; kill -INT $PPID; wait")
    script = f"""
        import os, pyhip
        held_by_compiler = os.open({str(pipe)!r}, os.O_RDONLY | os.O_NONBLOCK)
        try:
            pyhip.compile("__global__ void k() {{}}")
        except KeyboardInterrupt:
            os.set_blocking(held_by_compiler, True)
            print(os.read(held_by_compiler, 1))
    """
    settings = {"PYHIP_PLATFORM": "cpu", "CXX": compiler, "TMPDIR": scratch, "PYHIP_CACHE_DIR": scratch}
    assert run_python(TAKE_CTRL_C + textwrap.dedent(script), **settings).stdout == "b''\n"
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    "killing",
    ["kill -KILL $$", "set -- -wrapper 'sh,-c,kill -KILL $$' \"$@\"", "ulimit -f 1", "ulimit -d 9000"],
    ids=["driver", "child", "full-disk", "no-memory"],
)
def test_a_stopped_compiler_is_not_taken_for_a_mistake_in_the_source(compiler_that_first, monkeypatch, killing):
    monkeypatch.setenv("CXX", str(compiler_that_first(killing)))
    with pytest.raises(pyhip.PlatformError, match="the compiler was stopped. Try again"):
        compile_module(Gcc(64), Source.of("__global__ void k() {}"))


def test_a_compiler_that_is_killed_in_a_later_step_leaves_no_module_without_its_kernel(
    compiler_that_first, monkeypatch, tmp_path
):
    monkeypatch.setenv("CXX", str(compiler_that_first("grep -qs 'extern \"C++\" __global__' *.hip && kill -KILL $$")))
    monkeypatch.setenv("PYHIP_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(pyhip.PlatformError, match="the compiler was stopped"):
        compile_module(Gcc(64), Source.of('namespace inner { extern "C" __global__ void k() {} }'))
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("command", ["hash", "check"])
def test_ctrl_c_ends_a_command_with_its_status_and_no_traceback(command, tmp_path):
    (tmp_path / "small").write_bytes(b"1")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**40)
    # Its output would fill the pipe, so `check` cannot end before the signal.
    paths = ["small", "huge"] if command == "hash" else [f"{'g' * 200}{n}.json" for n in range(1000)]
    for path in paths if command == "check" else ():
        (tmp_path / path).symlink_to(ROOT / "examples" / "graphs" / "softmax.json")
    with subprocess.Popen(
        [sys.executable, "-uc", f"{TAKE_CTRL_C}import sys, pyhip.cli; sys.exit(pyhip.cli.main())", command, *paths],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        for _ in range(1 if command == "hash" else 2):
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + signal.SIGINT)


def test_ctrl_c_while_a_command_is_imported_gives_its_status(run_python):
    script = """
        import sys, pyhip.cli
        sys.addaudithook(lambda event, names: event == "import" and names[0] == "numpy" and signal.raise_signal(2))
        print(pyhip.cli.main(["hash", "absent"]))
    """
    assert run_python(TAKE_CTRL_C + textwrap.dedent(script)).stdout == "130\n"


def test_ctrl_c_ends_each_wait_while_the_kernel_still_runs(gpu, run_python):
    script = f"""
        import ctypes, os, threading, pyhip
        spin = pyhip.compile("__global__ void spin(volatile int* go) {{ while (!*go); }}")["spin"]
        go, stream, event = pyhip.pinned_empty(1, "i4"), pyhip.Stream(), pyhip.Event()
        for wait in ({", ".join(WAITS)}):
            go[0] = 0
            spin.launch(1, 1, ctypes.c_void_p(go.ctypes.data), stream=stream)
            event.record(stream)
            rescue = threading.Timer(5, go.fill, [1])
            rescue.start()
            try:
                threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
                wait()
            except KeyboardInterrupt:
                print(event.is_done)
            rescue.cancel()
            go[0] = 1
            wait()
            print(event.is_done)
    """
    assert run_python(TAKE_CTRL_C + textwrap.dedent(script)).stdout == "False\nTrue\n" * len(WAITS)


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_enters_no_blocking_call_while_the_device_is_busy(device, monkeypatch, wait):
    names = {"pyhip": pyhip, "stream": pyhip.Stream(), "event": pyhip.Event().record()}
    log = []

    def query(handle):
        log.append("query")
        if len(log) < 3:
            raise pyhip.DriverError("not ready", 600)

    with monkeypatch.context() as patch:
        for name in ("stream_query", "event_query"):
            patch.setattr(device.api, name, query)
        for name in ("synchronize", "stream_synchronize", "event_synchronize"):
            patch.setattr(device.api, name, lambda *handle: log.append("block"))
        eval(wait, names)()
    assert log[:4] == ["query"] * 3 + ["block"]


def test_after_a_kernel_faults_on_a_gpu_each_use_is_an_error_and_the_process_ends_cleanly(gpu, run_python):
    if gpu.platform == "amd":
        pytest.skip("AMD's runtime aborts the process")
    script = """
        import gc, numpy, pyhip
        module = pyhip.compile("__global__ void stray(int* x) { x[1ll << 40] = 1; }")
        array, stream, pinned = pyhip.zeros(9, "i4"), pyhip.Stream(), pyhip.pinned_empty(9, "i4")
        module["stray"].launch(1, 1, array)
        uses = [pyhip.synchronize, array.to_numpy, stream.synchronize, lambda: pyhip.hash_buffer(array),
                lambda: pyhip.to_device(numpy.ones(2**22)), lambda: pyhip.bench(array.fill, 1)]
        for use in uses:
            try:
                use()
            except pyhip.DriverError as error:
                print(error)
        module.close()
        del uses, use, array, stream, pinned
        gc.collect()
        print(pyhip.hash_buffer(numpy.float32([1, 2, 3, 4])))
    """
    finished = run_python(script)
    *errors, on_host = finished.stdout.splitlines()
    assert (len(errors), finished.stderr) == (6, "")
    assert all("CUDA_ERROR_" in error for error in errors)
    assert "has faulted, and this process cannot use the device again" in errors[0]
    assert on_host.startswith("b4d1dcbad315ec1e")


def test_an_allocation_that_ctrl_c_left_unfinished_ends_quietly(monkeypatch):
    complaints = []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    Allocation.__new__(Allocation)
    assert complaints == []


def test_ctrl_c_at_any_step_of_a_check_leaves_the_store_to_other_threads_and_connections(tmp_path):
    numbers, pool = itertools.count(), ThreadPoolExecutor(1)
    with pyhip.ReproStore(tmp_path / "bits") as store, pyhip.ReproStore(tmp_path / "bits") as other:
        modules = "database", "connection", "contextlib"
        for number in each_interruption(lambda: store.check(f"cut {next(numbers)}", [1]), modules):
            assert pool.submit(other.check, f"next {number}", [1]).result(timeout=20) == "recorded"
            assert store.check(f"next {number}", [1]) == "matched"


@pytest.mark.parametrize("job", ["execute", "bench"])
def test_ctrl_c_at_any_step_of_a_job_on_a_stream_leaves_the_thread_as_it_was(device, monkeypatch, job):
    if job == "bench" and device.is_gpu:
        pytest.skip("takes hundreds of timings, of a GPU that other tests may share")
    monkeypatch.setattr(sampling, "_MAX_CALLS_PER_BATCH", 1)
    monkeypatch.setattr(sampling, "_SETTLING_BATCHES", 1)
    builder, executor, stream = GraphBuilder(), create_executor("gpu"), pyhip.Stream()
    builder.pointwise("neg", builder.input((9,)))
    graph = builder.build()
    buffers = {tensor.uid: pyhip.zeros(9, "f4") for tensor in (*graph.inputs, *graph.outputs)}
    array = pyhip.zeros(100_000, "f4")
    work = {
        "execute": lambda: executor.execute(graph, buffers, stream=stream),
        "bench": lambda: pyhip.bench(pyhip.DeviceArray.fill, array, 1, cold=False, timeout_s=0, stream=stream),
    }[job]
    work()
    for _ in each_interruption(work, ("executor", "sampling", "stopwatch", "device", "contextlib")):
        assert (selection.stream, gc.isenabled()) == (None, True)
