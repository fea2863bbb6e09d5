from pathlib import Path

import numpy as np
import pytest

import pyhip
from pyhip.errors import CompileError, UnknownNameError
from pyhip.runtime.compilers.build import changing_variables, toolchain_for
from pyhip.runtime.compilers.clang import Clang
from pyhip.runtime.compilers.gcc import Gcc
from pyhip.runtime.compilers.nvcc import Nvcc
from pyhip.runtime.compilers.source import Source


@pytest.fixture(scope="module")
def module(device):
    late = ["never_instantiated<int, -7>", "with_defaults<>", "overloaded_template<int>(int*, int)"]
    instances = [] if toolchain_for(device).survey_shows_references else late
    return pyhip.compile(Path(__file__).with_name("names.hip"), instances=instances)


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [
        ("plain_c", (), 1),
        ("file_local", (), 2),
        ("anonymous", (), 3),
        ("outer::inner::nested", (), 4),
        ("c_in_namespace", (), 5),
        ("outer::inner::c_in_namespace", (), 5),
        ("overloaded(int*)", (), 6),
        ("overloaded(int *, int)", (60,), 60),
        ("never_instantiated<int, -7>", (), -7),
        ("with_defaults", (), 8),
        ("overloaded_template<int>(int*, int)", (90,), 90),
    ],
)
def test_a_kernel_is_found_by_its_name_in_the_source(run, name, arguments, value):
    assert run(name, 1, 1, *arguments)[0] == value


def test_an_unknown_name_lists_the_known_ones(module):
    with pytest.raises(UnknownNameError, match="no kernel 'wiegh'.*outer::inner::nested.*plain_c, weigh"):
        module["wiegh"]


def test_an_overloaded_name_lists_its_choices(module):
    with pytest.raises(UnknownNameError, match=r"'overloaded\(int\*\)' or 'overloaded\(int\*, int\)'"):
        module["overloaded"]


def test_wrong_template_arguments_show_the_compilers_reason(module):
    with pytest.raises(CompileError, match=r"(?s)Nor can it be instantiated.*nonsense"):
        module["never_instantiated<nonsense, 1>"]


def test_a_template_that_is_no_kernel_is_refused(module):
    with pytest.raises(pyhip.Error, match="no kernel 'not_a_kernel<int>'"):
        module["not_a_kernel<int>"]


@pytest.mark.parametrize("name", ["", "weigh) int x = (1", "with_defaults<1>); int f(", "with_defaults<1>\n#error no"])
def test_a_name_never_becomes_more_source(module, name):
    with pytest.raises(UnknownNameError):
        module[name]


def test_the_host_can_fill_a_constant_and_read_an_initialised_variable(module, run):
    module.symbol("weights", np.float32).copy_from(np.float32([1, 2, 3, 4]))
    assert module.symbol("preset", np.int32).to_numpy().tolist() == [11, 12]
    assert run("weigh", 1, 4, dtype="f4").tolist() == [12, 24, 36, 48]


def test_a_variable_exists_even_if_no_kernel_uses_it(module):
    assert module.symbol("unused").nbytes == 8


def test_an_unknown_variable_lists_the_known_ones(module):
    with pytest.raises(UnknownNameError, match="no variable 'wieghts'.*weights"):
        module.symbol("wieghts")


HIDES_AN_ADDRESS = """
__device__ int total;
__device__ unsigned kept[2];
__device__ const int table[2] = {1, 10};

__global__ void publish(unsigned* halves) {
  int* address = &total;
  __builtin_memcpy(halves, &address, 8);
}
__device__ void add_at(const unsigned* halves, int amount) {
  int* address;
  __builtin_memcpy(&address, halves, 8);
  *address += amount;
}
namespace {
template <int Step> __global__ void both_ways(unsigned* halves) { add_at(halves, Step); total += 1; }
}
template <int Step> __global__ void by_address(unsigned* halves, int i) { add_at(halves, Step * table[i]); }
"""


@pytest.mark.parametrize("instances", [[], ["both_ways<10>"]], ids=["asked for first", "named when compiled"])
@pytest.mark.parametrize("in_a_variable", [False, True])
def test_an_instance_shares_the_module_s_variables_even_through_a_hidden_address(instances, in_a_variable):
    module = pyhip.compile(HIDES_AN_ADDRESS, instances=instances)
    if not instances:
        module["both_ways<5 + 5>"]
    halves = module.symbol("kept", np.uint32) if in_a_variable else pyhip.zeros(2, np.uint32)
    module["publish"].launch(1, 1, halves)
    module["both_ways<2 * 5>"].launch(1, 1, halves)
    assert module.symbol("total", np.int32).to_numpy()[0] == 11


def test_an_instance_that_names_no_variable_can_come_late_and_reach_one_by_its_address(device):
    if not toolchain_for(device).survey_shows_references:
        pytest.skip("hiprtc does not show what a kernel uses")
    module, halves = pyhip.compile(HIDES_AN_ADDRESS), pyhip.zeros(2, np.uint32)
    module["publish"].launch(1, 1, halves)
    module["by_address<7>"].launch(1, 1, halves, 1)
    assert module.symbol("total", np.int32).to_numpy()[0] == 70


@pytest.mark.parametrize("use", [lambda module: module["publish"], lambda module: module.symbol("total")])
def test_an_instance_that_comes_too_late_to_share_a_variable_is_refused_with_the_remedy(use):
    module = pyhip.compile(HIDES_AN_ADDRESS)
    use(module)
    with pytest.raises(pyhip.UnsupportedError, match=r"another copy.*instances=\['both_ways<10>'\]"):
        module["both_ways<10>"]


def test_instances_share_a_variable_that_only_they_bring_into_being():
    source = """
        template <class T> __device__ T& slot() { static T value; return value; }
        template <class T> __global__ void put(T value) { slot<T>() = value; }
        template <class T> __global__ void get(T* out) { *out = slot<T>(); }
    """
    module, out = pyhip.compile(source), pyhip.zeros(1, np.int32)
    module["put<int>"]
    with pytest.raises(pyhip.UnsupportedError, match=r"may use slot<int>\(\)::value"):
        module["get<int>"]
    module = pyhip.compile(source, instances=["put<int>", "get<int>"])
    module["put<int>"].launch(1, 1, 7)
    module["get<int>"].launch(1, 1, out)
    assert out.to_numpy()[0] == 7


@pytest.mark.parametrize(
    "instances", ["both_ways<1>", ["both_ways<1>); int f("], ["both_ways<nonsense>"], ["publish"], [1]]
)
def test_wrong_instances_are_refused(instances):
    with pytest.raises(pyhip.Error, match="instances|nonsense"):
        pyhip.compile(HIDES_AN_ADDRESS, instances=instances)


EVERY_KIND_OF_VARIABLE = """
__device__ int plain, untouched, pointed_at, __reserved;
__constant__ float weights[4];
static __device__ int own;
namespace { __device__ int unnamed; }
namespace ns { static __constant__ int inner[2] = {1, 2}; }
template <class T> __device__ T each;
__device__ int* const pointers[2] = {&pointed_at, nullptr};
__device__ const int table[2] = {1, 2};
struct Counter { mutable int n; };
__device__ const Counter counters[2] = {};
__device__ const volatile int port[2] = {1, 2};
__device__ int next() { static int calls; return calls++; }

__global__ void other() { ++untouched; }
template <class T> static __global__ void reads(T* out, int i) {
  __shared__ int shared[2];
  printf("%d", shared[i] = i);
  *out = plain + __reserved + weights[i] + own + unnamed + ns::inner[i] + each<T> + *pointers[i] + table[i] + next();
  *out += counters[i].n + port[i];
}
"""


@pytest.mark.parametrize("make", [lambda: Gcc(64), lambda: Nvcc(("sm_90",)), lambda: Clang(("gfx942",))])
def test_each_compiler_shows_the_variables_that_a_kernel_can_change_or_see_changed(make):
    try:
        toolchain = make()
    except pyhip.PlatformError as error:
        pytest.skip(str(error))
    if not getattr(toolchain, "hip_root", True):
        pytest.skip("needs HIP's headers")
    found = changing_variables(toolchain, Source.of(EVERY_KIND_OF_VARIABLE), "&reads<int>")
    assert "port" in found or isinstance(toolchain, Gcc)  # Some versions put it where nobody can write.
    assert " ".join(name for name in found if name != "port") == (
        "__reserved counters each<int> next()::calls ns::inner own plain pointed_at unnamed weights"
    )
