import copy
import pickle

import numpy as np
import pytest

import pyhip
from tests.views import random_bits, random_shape, random_view

DTYPES = ["?", "i1", "f2", "f4", "c8", "f8", "c16", "S3", [("a", "u2"), ("b", "f4")], [("a", "f8", 3)]]


def assert_same_bits(array, host):
    result = array.to_numpy()
    assert (result.shape, result.dtype) == (host.shape, host.dtype)
    assert result.tobytes() == host.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_views_are_uploaded_copied_written_and_downloaded_as_numpy_has_them(dtype):
    rng = np.random.default_rng(0)
    for _ in range(8):
        host = random_bits(rng, random_shape(rng), dtype)
        view, array = random_view(rng, host.shape), pyhip.to_device(host)
        assert_same_bits(view(array), view(host))
        assert_same_bits(view(array).copy(), view(host))
        assert_same_bits(pyhip.to_device(view(host)), view(host))
        for place in (np.asarray, pyhip.to_device):
            new = random_bits(rng, view(host).shape[::-1], dtype).T
            view(array).copy_from(place(new))
            view(host)[...] = new
            assert_same_bits(array, host)


@pytest.mark.parametrize(
    "index", [2, -1, (1, 2, 3), np.s_[2:, ::3], np.s_[..., None, -2], np.s_[::-1, 1], np.s_[9:], np.s_[3:0:-2], ()]
)
def test_indexing_follows_numpy(index):
    host = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
    assert_same_bits(pyhip.to_device(host)[index], np.asarray(host[index]))


@pytest.mark.parametrize(
    ("index", "error"),
    [(4, IndexError), ((0, 0), IndexError), ([0], TypeError), (True, TypeError), (np.s_[::0], ValueError)],
)
def test_a_bad_index_is_refused(index, error):
    with pytest.raises(error) as refusal:
        pyhip.zeros(4, "f4")[index]
    assert isinstance(refusal.value, pyhip.Error)


def test_reshape_gives_a_view_whenever_numpy_does_and_otherwise_refuses():
    rng, host, outcomes = np.random.default_rng(1), np.arange(4 * 6 * 12, dtype=np.int16).reshape(4, 6, 12), set()
    array = pyhip.to_device(host)
    for _ in range(200):
        view = random_view(rng, host.shape)
        size = view(host).size
        first = int(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        shape = tuple(rng.permutation([first, -1, 1]).tolist())
        outcomes.add(is_view := np.shares_memory(view(host).reshape(shape), host))
        if is_view:
            assert_same_bits(view(array).reshape(shape), view(host).reshape(shape))
        else:
            with pytest.raises(ValueError, match="Reshape a copy"):
                view(array).reshape(shape)
    assert outcomes == {True, False}


def test_view_reinterprets_bytes_where_they_are_contiguous_and_aligned():
    host = np.arange(24, dtype=np.uint8).reshape(3, 8)
    array = pyhip.to_device(host)
    assert_same_bits(array[::2].view("u4"), host[::2].view("u4"))
    with pytest.raises(ValueError, match="must be contiguous"):
        array.T.view("u2")
    with pytest.raises(ValueError, match="not aligned"):
        array[:, 1:5].view("u4")


@pytest.mark.parametrize(
    ("dtype", "value"), [("i1", -3), ("f2", 0.1), ("u8", 2**64 - 1), ("c16", 1 - 2j), ("i2,f8", (1, 2.5))]
)
def test_fill_writes_the_view_and_nothing_else(dtype, value):
    host, array = np.zeros((5, 67), dtype), pyhip.zeros((5, 67), dtype)
    host[1:, 1::2] = value
    array[1:, 1::2].fill(value)
    assert_same_bits(array, host)
    assert_same_bits(pyhip.full(1001, value, dtype), np.array([value] * 1001, dtype))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("u1", 256),
        ("u4", -1),
        ("i4", 1.5),
        ("f2", 1e6),
        ("f4", 1j),
        ("i4", np.nan),
        ("f4", None),
        ("f4", "1"),
        ("float8_e4m3fn", 500),
        ("float8_e5m2", 1e9),
    ],
)
def test_a_value_that_would_change_is_refused(dtype, value):
    with pytest.raises(pyhip.ArgumentValueError, match="cannot store"):
        pyhip.full(3, value, dtype)


def test_assignment_broadcasts_and_survives_overlap():
    host = np.arange(3000, dtype=np.int32).reshape(30, 100)
    array = pyhip.to_device(host)
    for target in (host, array):
        target[1:] = target[:-1]
        target[:, ::-1] = target
        target[5:9] = target[0]
        target[3, :2] = [7, 8]
        target[4] = 9
    assert_same_bits(array, host)


def test_a_refused_copy_changes_nothing():
    array = pyhip.full(4, 1, "f4")
    with pytest.raises(TypeError, match="cannot copy float64 elements into an array of float32"):
        array.copy_from(np.zeros(4))
    with pytest.raises(ValueError, match="cannot be broadcast"):
        array.copy_from(np.zeros(5, "f4"))
    with pytest.raises(ValueError, match="read-only"):
        array.broadcast_to((2, 4)).fill(0)
    assert array.to_numpy().tolist() == [1] * 4


@pytest.mark.parametrize("shape", [(), 0, (3, 0, 2)])
def test_scalars_and_empty_arrays_work(shape):
    assert_same_bits(pyhip.full(shape, 2, "f8").copy(), np.full(shape, 2.0))
    assert_same_bits(pyhip.to_device(np.ones(shape)), np.ones(shape))


@pytest.mark.parametrize(("shape", "dtype"), [(-1, "f4"), (1.5, "f4"), (3, object), (3, "float17")])
def test_a_bad_shape_or_type_is_refused(shape, dtype):
    with pytest.raises(pyhip.Error):
        pyhip.empty(shape, dtype)


def test_a_foreign_byte_order_is_converted():
    assert pyhip.to_device(np.arange(3, dtype=">i4")).to_numpy().tolist() == [0, 1, 2]


def test_numpy_does_not_read_a_device_array_by_accident():
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(pyhip.zeros(3, "f4"))


def test_a_deep_copy_has_its_own_memory():
    array = pyhip.zeros(3, "i4")
    copy.deepcopy(array).fill(1)
    assert not array.to_numpy().any()


def test_pinned_arrays_are_numpy_arrays_that_copy_both_ways():
    pinned = pyhip.pinned_empty((3, 1 << 20), "f4")
    pinned[:] = [[1], [2], [3]]
    array = pyhip.to_device(pinned)
    assert array[::-1].to_numpy(out=pinned) is pinned
    row = pinned[0]
    del pinned
    assert set(row) == {3}


def test_a_large_array_makes_the_round_trip():
    host = random_bits(np.random.default_rng(2), (20_000_003,), "u1")
    assert_same_bits(pyhip.to_device(host), host)


@pytest.mark.parametrize("size", [0, 3, 1_000_003])
def test_zeros_clears_a_block_that_is_reused(size):
    address = pyhip.full(size, 9, "u1").ptr
    array = pyhip.zeros(size, "u1")
    assert (array.ptr, array.to_numpy().any()) == (address, False)


def test_small_floats_work_by_their_bits_without_ml_dtypes(run_python):
    script = """
        import sys
        sys.modules["ml_dtypes"] = None
        import numpy, pyhip
        print(pyhip.compare(pyhip.to_device(numpy.uint16([0x3FC0])).view("bfloat16"), [1.5]).max_abs_error)
        pyhip.full(1, 1.5, "bfloat16")
    """
    finished = run_python(script, check=False)
    assert finished.stdout == "0.0\n"
    assert "needs the ml_dtypes package" in finished.stderr


def test_large_integers_and_complex_halves_keep_their_values():
    array = pyhip.zeros(2, "u8")
    array.copy_from([2**63 + 1, 1])
    assert array.to_numpy().tolist() == [2**63 + 1, 1]
    assert not pyhip.compare(array, [2**63, 1])
    assert pyhip.full(1, 1.5 - 2j, "complex32").to_numpy().tolist() == [(1.5, -2)]


@pytest.mark.parametrize(
    "misuse",
    [bool, pickle.dumps, lambda x: 1 in x, lambda x: x.view(">f4"), lambda x: pyhip.from_dlpack(np.ones(1, ">f4"))],
)
def test_what_would_mislead_is_refused(misuse):
    with pytest.raises(pyhip.ArgumentTypeError):
        misuse(pyhip.zeros(1, "f4"))
