"""What `compile` takes, and what it says of source that it cannot compile."""

import re
from pathlib import Path

import numpy as np
import pytest

import pyhip
from pyhip.errors import CompileError
from pyhip.runtime.compilers.build import toolchain_for
from pyhip.runtime.compilers.hints import hint

ANSWER = "__global__ void answer(int* out) { *out = VALUE; }"


def answer(module):
    out = pyhip.to_device(np.zeros(1, np.int32))
    module["answer"].launch(1, 1, out)
    return out.to_numpy()[0]


def test_defines_include_dirs_and_options_reach_the_compiler(tmp_path, monkeypatch):
    for name, value in (("first", 1), ("second", 20)):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.h").write_text(f"constexpr int {name} = {value};")
    monkeypatch.chdir(tmp_path)
    source = f"#include <first.h>\n#include <second.h>\nconsteval int c20() {{ return 50000; }}\n{ANSWER}"
    defines = {"VALUE": "first + second + TWICE(150) + FROM_OPTION + c20()", "TWICE(x)": "(2 * x)"}
    options = ["-I", "second", "-DFROM_OPTION=4000", "-std=c++20"]
    assert answer(pyhip.compile(source, defines, ["first"], options)) == 54321


def test_macros_with_short_names_do_not_break_the_headers_behind_them(device):
    if device.platform == "nvidia":
        pytest.skip("those are CUDA's own headers")
    headers = "".join(f"#include <hip/hip_{name}.h>\n" for name in ("fp16", "bf16", "cooperative_groups", "complex"))
    assert answer(pyhip.compile(headers + ANSWER, {"T": "int", "VALUE": "T(N)", **dict.fromkeys("ABHKMN", 7)})) == 7


def test_a_file_as_windows_saves_it_in_an_awkward_folder_reads_like_a_clean_one(tmp_path):
    folder = tmp_path / "my $(kernels) 'é' #1"
    folder.mkdir()
    (folder / "value.h").write_bytes(b"\xef\xbb\xbf#define VALUE \\\r\n 42\r\n")
    (folder / "limits").write_bytes(b"\x7fELF, a program that is named like a standard header")
    path = folder / "a b.hip"
    path.write_bytes(b'\xef\xbb\xbf// caf\xe9\r\n#include <limits>\r\n#include "value.h"\r\n' + ANSWER.encode())
    assert answer(pyhip.compile(path)) == 42


def test_an_error_shows_the_users_file_and_line(tmp_path):
    (tmp_path / "helper.h").write_text("\n__device__ int helper() { return absent_in_header; }\n")
    path = tmp_path / "broken.hip"
    path.write_text('#include "helper.h"\n\n__global__ void k(int* out) { *out = absent_in_file; }\n')
    with pytest.raises(CompileError) as raised:
        pyhip.compile(path, {"UNUSED": 1})
    assert re.search(rf"{re.escape(str(path))}[:(]3\b.*absent_in_file", str(raised.value))
    assert re.search(rf"{re.escape(str(tmp_path))}/helper.h[:(]2\b.*absent_in_header", str(raised.value))


def test_an_error_behind_a_launch_of_several_lines_keeps_its_line(cpu):
    source = "__global__ void k() {}\nvoid host() {\n  k<< <1,\n1, 0, NULL>> >();\n  absent;\n}"
    with pytest.raises(CompileError, match="<source>:5:.*absent") as raised:
        pyhip.compile(source)
    assert str(raised.value).count("error") == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("#include <hipcub/not_installed.hpp>", "needs hipCUB, which pyhip does not provide"),
        ("#include <rocprim/not_installed.hpp>", "needs rocPRIM"),
        ('#include "mine.h"', "include_dirs"),
        ("__device__ int other(); __global__ void k(int* x) { *x = other(); }", "(?s)other.*#include the definition"),
    ],
)
def test_a_missing_header_or_function_is_refused_by_name(source, words):
    with pytest.raises(CompileError, match=words):
        pyhip.compile(source)


def test_textures_are_refused_by_name(device):
    if device.platform == "amd":
        pytest.skip("AMD's own headers have them")
    with pytest.raises(CompileError, match="does not provide textures"):
        pyhip.compile("__global__ void k(float* out, hipTextureObject_t t) { *out = tex2D<float>(t, 0, 0); }")


def test_host_code_under_hiprtc_says_what_to_install(device):
    if toolchain_for(device).takes_host_code:
        pytest.skip("a full compiler is installed")
    with pytest.raises(CompileError, match="install ROCm's compiler"):
        pyhip.compile(Path(__file__).with_name("program.hip"))


def test_only_hiprtc_is_blamed_for_errors_in_host_code():
    diagnostics = "a.hip:9:3: error: use of undeclared identifier 'hipMalloc'"
    assert "install ROCm's compiler" in hint(diagnostics, takes_host_code=False)
    assert hint(diagnostics, takes_host_code=True) == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((Path("no such file.hip"),), "cannot read .*no such file.hip"),
        (("no_such_file.hip",), "cannot read .*no_such_file.hip"),
        ((ANSWER.encode(),), "text or a path, not bytes"),
        ((ANSWER, ["VALUE=1"]), "defines takes a dict"),
        ((ANSWER, {"VALUE": "1\n#include <evil>"}), "must be one line"),
        ((ANSWER, {"A B": 1}), "not the name of a macro"),
        ((ANSWER, {}, "folder"), r"Write include_dirs=\["),
        ((ANSWER, {}, ["no such folder"]), "is not a folder"),
        ((ANSWER, {}, [], "-O1"), r"Write options=\["),
    ],
)
def test_a_wrong_argument_of_compile_is_explained(arguments, words):
    with pytest.raises(pyhip.Error, match=words):
        pyhip.compile(*arguments)


def test_a_utf16_file_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "wide.hip").write_text(ANSWER, encoding="utf-16")
    with pytest.raises(pyhip.Error, match="Save it as UTF-8"):
        pyhip.compile(tmp_path / "wide.hip")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int f(); int table = f(); __global__ void k(int* out) { *out = table; }", "uses table, whose initialiser"),
        ("__global__ void child() {} __global__ void k() { child<<<1, 1>>>(); }", "uses the kernel child"),
        ("__global__ void k(int* out) { __shared__ int big[20000]; *out = big[*out]; }", "80,000 bytes of shared"),
        ("__global__ void k() { hipDeviceSynchronize(); }", "undefined reference to .hipDeviceSynchronize"),
    ],
)
def test_what_no_gpu_would_compile_is_refused_on_the_cpu_too(cpu, source, words):
    with pytest.raises(CompileError, match=words):
        pyhip.compile(source)


def test_device_printf_reaches_standard_output(run_python):
    script = """
        import pyhip
        source = '__global__ void k() { printf("thread %d of %s: %.2f\\\\n", int(threadIdx.x), "two", 1.5f); }'
        pyhip.compile(source)["k"].launch(1, 2)
        pyhip.synchronize()
    """
    assert sorted(run_python(script).stdout.splitlines()) == ["thread 0 of two: 1.50", "thread 1 of two: 1.50"]


def test_a_failed_assert_shows_its_condition(run_python):
    script = """
        import pyhip
        pyhip.compile("#include <cassert>\\n__global__ void k(int n) { assert(n < 3); }")["k"].launch(1, 1, 3)
        pyhip.synchronize()
    """
    finished = run_python(script, check=False)
    assert finished.returncode
    assert "n < 3" in finished.stdout + finished.stderr


def test_a_thread_may_leave_before_a_barrier_by_returning_a_call(cpu):
    source = """
        constexpr int twice(int n) { return 2 * n; }
        __device__ void mark(int* out) { out[threadIdx.x] = twice(1); }
        __device__ void meet(int* out) { __syncthreads(); out[threadIdx.x] = 1; }
        template <class T> __global__ void leave(T* out) {
          if (threadIdx.x >= 4) return mark(out); else if (threadIdx.x >= 2) return meet(out);
          meet(out);
          __syncthreads();
          out[threadIdx.x] += out[3];
        }
        template __global__ void leave(int*);
        __global__ void skip(int* out) { if (twice(threadIdx.x) < 4) __syncthreads(); }
    """
    module, out = pyhip.compile(source), pyhip.zeros(6, np.int32)
    module["leave<int>"].launch(1, 6, out)
    assert out.to_numpy().tolist() == [2, 2, 1, 1, 2, 2]
    with pytest.raises(pyhip.DriverError, match="never reached the barrier"):
        module["skip"].launch(1, 6, out)
