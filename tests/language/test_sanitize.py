from pathlib import Path

import numpy as np
import pytest

import pyhip
from pyhip.errors import DriverError, UnsupportedError

SOURCE = Path(__file__).with_name("sanitize.hip")


@pytest.fixture(scope="module")
def module(cpu):
    return pyhip.compile(SOURCE, sanitize=True)


@pytest.mark.parametrize(
    ("name", "inside", "outside", "words"),
    [
        ("writes", 9, 10, "write of 4 bytes at {write}, at byte 40 of argument 1, which has 40 bytes"),
        ("writes", 0, -1, "write of 4 bytes at {write}, at byte -4 of argument 1"),
        ("writes", 0, 2**30, "write of 4 bytes at {write}"),
        ("reads_in_header", 9, 10, "read of 4 bytes at {fetch}"),
        ("adds_atomically", 9, 10, "write of 4 bytes at {atomic}"),
        ("uses_builtin_atomic", 9, 10, "write of 4 bytes at {builtin}"),
        ("reads_volatile", 9, 10, "read of 4 bytes at {volatile}"),
        ("copies", 8, 9, "write of 8 bytes at {copy}, at byte 36"),
        ("reads_vector", 1, 2, "read of 16 bytes at {vector}, at byte 32 of argument 1"),
        ("reads_half", 19, 20, "read of 2 bytes at {half}"),
        ("overruns_shared", 7, 8, "at {fetch}, at byte 32 of overruns_shared.*::second, which has 32 bytes"),
        ("overruns_dynamic_shared", 3, 4, "at {dynamic}, at byte 16 of the dynamic shared memory, which has 16"),
        ("overruns_own_allocation", 4, 5, "read of 4 bytes at {fetch}"),
        ("overruns_local", 3, 4, r"index 4 at {local}, in an array of type 'int \[4\]'"),
        ("overruns_local", 0, -1, "index -1 at {local}"),
    ],
)
def test_the_first_access_out_of_bounds_is_reported_with_its_line(run, marked_lines, name, inside, outside, words):
    lines = marked_lines(SOURCE) | marked_lines(SOURCE.with_suffix(".h"))
    with pytest.raises(DriverError, match=rf"^{name}\(.*out-of-bounds .*{words.format(**lines)}"):
        run(name, 1, 1, outside, size=10, shared_bytes=16)
    run(name, 1, 1, inside, size=10, shared_bytes=16)


def test_an_overrun_of_a_variable_is_reported_with_its_name(cpu):
    kernel, out = pyhip.compile(SOURCE, sanitize=True)["overruns_variable<int>"], pyhip.zeros(1, np.int32)
    with pytest.raises(DriverError, match="out-of-bounds read .* at byte 16 of table"):
        kernel.launch(1, 1, out, 4)
    kernel.launch(1, 1, out, 3)


def test_the_report_names_the_block_and_thread(run):
    with pytest.raises(DriverError, match=r"in block \(3, 0, 0\), thread \(8, 0, 0\)"):
        run("writes", 4, 64, 0, size=200)


def test_a_view_is_its_own_bound_and_its_neighbours_stay_untouched(module):
    whole = pyhip.to_device(np.zeros(30, np.int32))
    with pytest.raises(DriverError, match="at byte 40 of argument 1"):
        module["writes"].bind(1, 11, whole[10:20], 0)()
    assert whole.to_numpy().tolist() == [0] * 10 + [1] * 10 + [0] * 10


def test_an_access_that_lands_in_an_unrelated_array_is_reported(module):
    out, unrelated = pyhip.zeros(10, np.int32), pyhip.zeros(10, np.int32)
    with pytest.raises(DriverError, match="out-of-bounds write"):
        module["writes_far"].launch(1, 1, out, (unrelated.ptr - out.ptr) // 4)


def test_a_large_struct_can_be_read_by_value(run):
    assert run("reads_large_argument", 1, 1, np.arange(900, dtype=np.int32).tobytes())[0] == 899


def test_a_null_argument_is_reported(module):
    with pytest.raises(DriverError, match="through a null pointer"):
        module["writes"].launch(1, 1, None, 0)


def test_a_sound_kernel_that_follows_stored_pointers_gives_its_result(run):
    arrays = [pyhip.to_device(np.int32(values)) for values in ([5, 1, 7], [100])]
    record = np.dtype([("values", "u8"), ("length", "i4")], align=True)
    rows = np.array([(array.ptr, array.size) for array in arrays], record)
    assert set(run("sums_rows", 1, 64, rows)) == {5 - 2 + 7 + 100}


def test_a_gpu_refuses_to_sanitize(gpu):
    with pytest.raises(UnsupportedError, match="PYHIP_PLATFORM=cpu"):
        pyhip.compile(SOURCE, sanitize=True)
