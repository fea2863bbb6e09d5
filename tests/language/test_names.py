import numpy as np
import pytest

import pyhip
from pyhip.errors import CompileError, UnknownNameError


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


@pytest.mark.parametrize("name", ["", "count) int x = (1", "count_by<1>); int f(", "count_by<1>\n#error no"])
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


def test_an_instance_that_is_compiled_later_shares_the_modules_variables(module):
    tally = module.symbol("outer::inner::tally", np.int32)
    tally.fill(5)
    module["count"].launch(1, 10)
    module["count_by<100>"].launch(1, 3, None)
    module["count"].launch(1, 10)
    assert tally.to_numpy()[0] == 325


def test_a_later_instance_can_take_one_of_the_modules_variables_as_an_argument(module):
    tally = module.symbol("outer::inner::tally", np.int32)
    tally.fill(0)
    module["count_by<100>"].launch(1, 2, tally)
    assert tally.to_numpy()[0] == 2200


STORES_AN_ADDRESS = """
__device__ int total;
%s
template <int Step, class... Parameters>
__global__ void add(Parameters... parameters) { total += Step; }
"""


@pytest.mark.parametrize(
    ("declarations", "name", "place"),
    [
        ("__device__ int* where = &total;", "add<1>", "the variable where"),
        ("struct View { int* data; };", "add<1, float*, View>", "its parameter of type View"),
    ],
)
def test_a_later_instance_that_could_meet_a_variable_s_address_is_refused_with_the_line_that_helps(
    declarations, name, place
):
    source = STORES_AN_ADDRESS % declarations
    with pytest.raises(pyhip.UnsupportedError, match=f"{place} could hold such an address") as refusal:
        pyhip.compile(source)[name]
    assert pyhip.compile(source + str(refusal.value).partition("to the source: ")[2])[name]


def test_variables_and_parameters_with_no_room_for_an_address_do_not_stop_a_later_instance():
    harmless = """
        struct Pair { float a, b; };
        __constant__ Pair pairs[2][2];
        namespace { __device__ volatile double flags[2]; }
        __device__ const long long table[2] = {1, 2};
        __global__ void keep(int i) { flags[i] = table[i] + pairs[i][i].a; }
    """
    module = pyhip.compile(STORES_AN_ADDRESS % harmless)
    module["add<3, long, const Pair*, float4*>"].launch(1, 1, 0, None, None)
    assert module.symbol("total", np.int32).to_numpy()[0] == 3


def test_a_later_instance_can_take_the_address_of_a_variable_as_an_integer():
    module = pyhip.compile(
        "__device__ int total; template <class T> __global__ void set(T at) { *(int*)at = total + 5; }"
    )
    total = module.symbol("total", np.int32)
    module["set<unsigned long long>"].launch(1, 1, total.ptr)
    assert total.to_numpy()[0] == 5
