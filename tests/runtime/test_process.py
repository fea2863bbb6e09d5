"""Import, choice of platform, fork and exit. Each needs an interpreter of its own."""

import shutil

import pytest

from pyhip.runtime.native import CPU_RUNTIME

NO_SETTINGS = {"PYHIP_PLATFORM": None, "PYHIP_LIBRARY": None}


def test_import_loads_no_driver(run_python):
    script = """
        from pyhip import *
        print([name for name in ("libcuda", "libamdhip64", "libhipcpu") if name in open("/proc/self/maps").read()])
    """
    assert run_python(script).stdout == "[]\n"


def test_exit_with_live_objects_is_silent(run_python):
    script = """
        import numpy, pyhip
        kernel = pyhip.compile("__global__ void one(int* x) { *x = 1; }")["one"]
        array, stream, event, pinned = pyhip.zeros(9, "i4"), pyhip.Stream(), pyhip.Event(), pyhip.pinned_empty(9, "f4")
        launch, capsule = kernel.bind(9, 9, array, stream=stream), array.__dlpack__()
        large = pyhip.to_device(numpy.ones(2**21))
        cycle = [array[1:], pyhip.RotatingBuffer([1.0], 64)]
        cycle.append(cycle)
        launch()
    """
    finished = run_python(script, PYTHONWARNINGS="error")
    assert (finished.stdout, finished.stderr) == ("", "")


def test_a_child_forked_after_first_use_gets_the_remedy_and_harms_nothing(run_python):
    script = """
        import gc, os, sys, pyhip
        kernel, array = pyhip.compile("__global__ void one(int* x) { *x = 1; }")["one"], pyhip.zeros(9, "i4")
        launch, stream = kernel.bind(9, 9, array), pyhip.Stream()
        uses = [launch, lambda: kernel.launch(9, 9, array), array.to_numpy, stream.synchronize, pyhip.synchronize,
                lambda: pyhip.empty(9, "i4"), lambda: pyhip.hash_buffer(array), lambda: pyhip.bench(launch)]
        for use in uses[:-1]:
            use()
        if os.fork() == 0:
            for use in uses:
                try:
                    use()
                except pyhip.PlatformError as error:
                    print("'spawn'" in str(error))
            del uses, use, launch, kernel, array, stream
            gc.collect()
            sys.exit()
        print(os.wait()[1], array.to_numpy()[0])
    """
    finished = run_python(script, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert (finished.stdout, finished.stderr) == ("True\n" * 8 + "0 1\n", "")


def test_a_child_forked_before_first_use_works(run_python):
    script = """
        import os
        from pyhip import *
        print(full(1, 3, "i4").to_numpy()[0] if os.fork() == 0 else os.wait()[1])
    """
    assert run_python(script).stdout == "3\n0\n"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PYHIP_PLATFORM": "rocm"}, "Set it to amd, nvidia or cpu"),
        ({"PYHIP_LIBRARY": "/absent/libamdhip64.so"}, "PYHIP_LIBRARY cannot be loaded"),
        ({"PYHIP_LIBRARY": "libm.so.6"}, "neither libamdhip64 nor libcuda"),
        ({"PYHIP_PLATFORM": "cpu", "PYHIP_WAVE_SIZE": 48}, "set PYHIP_WAVE_SIZE to 32 or 64"),
        ({"PYHIP_PLATFORM": "nvidia", "CUDA_VISIBLE_DEVICES": ""}, "the nvidia platform cannot be used"),
    ],
)
def test_a_bad_setting_is_an_error_that_names_it(run_python, variables, message):
    assert message in run_python("import pyhip; pyhip.device()", check=False, **variables).stderr


@pytest.mark.parametrize("wave_size", [32, 64])
def test_the_cpu_calls_itself_a_cpu_and_takes_either_wave_size(run_python, wave_size):
    script = "import pyhip; d = pyhip.device(); print(d.platform, d.hardware.architecture, d.wave_size)"
    assert run_python(script, PYHIP_PLATFORM="cpu", PYHIP_WAVE_SIZE=wave_size).stdout == f"cpu cpu-x86_64 {wave_size}\n"


def test_a_gpu_with_a_broken_runtime_is_an_error_and_not_a_fall_back(run_python):
    script = """
        import pyhip
        from pyhip.runtime.platforms import discovery
        discovery.machine_has_gpu = lambda platform: platform == "amd"
        discovery._probes.update(dict.fromkeys(["amd", "nvidia"], discovery.Probe(None, "it is broken")))
        pyhip.device()
    """
    stderr = run_python(script, check=False, **NO_SETTINGS).stderr
    assert "has an AMD GPU, but its runtime cannot be used: it is broken" in stderr
    assert "PYHIP_PLATFORM=cpu" in stderr


def test_the_runtime_that_is_already_loaded_is_the_one_used(run_python, tmp_path):
    """The CPU's library stands in for two installations of AMD's."""
    loaded, installed = (tmp_path / name / "lib" / "libamdhip64.so.6" for name in ("a folder", "rocm"))
    for path in (loaded, installed):
        path.parent.mkdir(parents=True)
        shutil.copy(CPU_RUNTIME, path)
    script = "import ctypes, pyhip; {}; print(pyhip.device().platform, pyhip.device().driver.path)"
    settings = NO_SETTINGS | {"ROCM_PATH": tmp_path / "rocm"}
    assert run_python(script.format(f"ctypes.CDLL({str(loaded)!r})"), **settings).stdout == f"amd {loaded}\n"
    assert run_python(script.format("pass"), **settings).stdout == f"amd {installed}\n"


@pytest.mark.parametrize(("visible", "outcome"), [("", "cpu\n"), ("-1", "cpu\n"), ("0", "")])
def test_only_hiding_every_gpu_on_purpose_leads_to_the_cpu(run_python, visible, outcome):
    script = """
        import pyhip
        from pyhip.runtime.platforms import discovery
        discovery.machine_has_gpu = lambda platform: platform == "amd"
        discovery._probes.update(dict.fromkeys(["amd", "nvidia"], discovery.Probe(object(), "it finds no device")))
        print(pyhip.device().platform)
    """
    others = dict.fromkeys(["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
    assert run_python(script, check=False, HIP_VISIBLE_DEVICES=visible, **others, **NO_SETTINGS).stdout == outcome


def test_a_forked_child_releases_nothing_that_its_parent_s_other_threads_held(run_python):
    script = """
        import os, threading, pyhip
        api, own, parent, holding = pyhip.device().api, threading.local(), os.getpid(), threading.Barrier(2)
        def hold():
            own.things = pyhip.Stream(), pyhip.empty(8, "u1").lend()
            holding.wait(), holding.wait()
        def telling(call):
            return lambda *arguments: call(*arguments) if os.getpid() == parent else os.write(1, b"released")
        api.stream_destroy, api.synchronize = telling(api.stream_destroy), telling(api.synchronize)
        threading.Thread(target=hold).start()
        holding.wait()
        if os.fork() == 0:
            os._exit(0)
        print(os.wait()[1])
        holding.wait()
    """
    assert run_python(script).stdout == "0\n"


def test_built_in_kernels_run_on_a_thread_with_a_small_stack(run_python):
    script = """
        import threading, numpy as np, pyhip
        x = np.arange(160.0).reshape(4, 40)
        def work():
            print(pyhip.compare(x.T, x.T.copy()).ok, pyhip.reference.layernorm(x, x[0], x[0]).values[0, 0])
        work()
        threading.stack_size(2**16)
        threading.Thread(target=work).start()
    """
    assert run_python(script).stdout == "True 0.0\n" * 2


def test_the_program_s_floating_point_mode_changes_no_result_and_stays_as_it_was(run_python):
    script = """
        import ctypes, numpy as np, pyhip
        tiny, zeros, one, step = np.full(2**20, 2.0**-140, np.float32), np.zeros(2**20), 1.0, 2.0**-60
        libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(environment)
        environment[7] |= 0xC040  # Of MXCSR: round upwards, and take and give zeros for subnormals.
        libm.fesetenv(environment)
        print(pyhip.compare(tiny, zeros, rtol=0, atol=0).mismatches, one + step > one)
        print(pyhip.compare([one], [-step]).max_abs_error)
    """
    assert run_python(script).stdout == "1048576 True\n1.0\n"
