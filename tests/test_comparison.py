import numpy as np
import pytest

import pyhip
from pyhip.runtime.elements import ELEMENT_TYPES
from tests.views import random_shape, random_view

SMALL_FLOATS = [name for name, element in ELEMENT_TYPES.items() if element.is_float and element.itemsize <= 2]


@pytest.fixture(params=["host", "device"])
def place(request):
    return np.array if request.param == "host" else pyhip.to_device


def first_largest(errors):
    return (errors.max(), np.unravel_index(errors.argmax(), errors.shape)) if errors.any() else (0, None)


def assert_findings(result, actual, expected):
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    errors, sizes = abs(actual.astype(wide) - expected.astype(wide)), abs(expected.astype(wide))
    wrong = errors > result.atol + result.rtol * sizes
    with np.errstate(all="ignore"):
        relative = np.where(errors == 0, 0, errors / sizes)
    assert (result.ok, result.mismatches, result.first_mismatch) == (
        not wrong.any(),
        wrong.sum(),
        first_largest(wrong)[1],
    )
    assert (result.max_abs_error, result.max_abs_index) == first_largest(errors)
    assert (result.max_rel_error, result.max_rel_index) == first_largest(relative)


@pytest.mark.parametrize("types", [("f4", "f4"), ("f2", "f8"), ("f8", "f4"), ("i1", "u2"), ("i4", "i8"), ("?", "f4")])
def test_findings_agree_with_numpy_on_any_views(place, types):
    rng = np.random.default_rng(0)
    for _ in range(12):
        # Few distinct values, so that the worst errors tie.
        expected = rng.integers(0, 5, random_shape(rng)).astype(types[1])
        actual = (expected + (rng.random(expected.shape) < 0.05) * rng.integers(1, 3, expected.shape)).astype(types[0])
        view = random_view(rng, expected.shape)
        result = pyhip.compare(view(place(actual)), view(place(expected)).copy(), rtol=0.3, atol=0)
        assert_findings(result, view(actual), view(expected))


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::-1]])
def test_findings_do_not_depend_on_how_a_large_array_is_split(place, view):
    rng = np.random.default_rng(1)
    expected = rng.standard_normal((1201, 2500), np.float32)
    actual = (expected.view("u4") ^ rng.integers(0, 2, expected.shape, "u4")).view("f4")
    result = pyhip.compare(view(place(actual)), view(expected), rtol=1e-7, atol=0)
    assert result.mismatches
    assert_findings(result, view(actual), view(expected))


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_code_of_a_small_float_is_read_exactly(place, name):
    pytest.importorskip("ml_dtypes")
    dtype = ELEMENT_TYPES[name].dtype
    values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        pyhip.assert_close(place(values), values.astype(np.float64), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "near", "far"),
    [
        ("float64", 1 + 1e-7, 1 + 1e-6),
        ("float32", 1 + 1e-5, 1 + 1e-4),
        ("float16", 1.001, 1.003),
        ("bfloat16", 1.015, 1.03),
        ("float8_e4m3fn", 1.125, 1.25),
        ("float8_e5m2fnuz", 1.25, 1.5),
        ("int32", 1, 1.000001),
    ],
)
def test_default_tolerances_follow_the_actual_type(name, near, far):
    pytest.importorskip("ml_dtypes")
    one = pyhip.full(1, 1, name)
    assert pyhip.compare(one, [near])
    assert not pyhip.compare(one, [far])


def test_64_bit_integers_compare_exactly(place):
    large = np.int64([2**62 + 1, -(2**63), 2**53 + 1])
    assert pyhip.compare(place(large), large)
    result = pyhip.compare(place(large), large + np.int64([0, 1, 0]))
    assert (result.mismatches, result.max_abs_error, result.max_abs_index) == (1, 1, (1,))
    assert pyhip.compare(place(large), large.astype(np.float64)).mismatches == 2
    assert not pyhip.compare(place(np.int64([-1])), np.uint64([2**64 - 1]))


@pytest.mark.parametrize(
    ("actual", "expected", "ok"),
    [
        *[(np.nan, 1, False), (1, np.nan, False), (np.nan, np.inf, False), (np.nan, np.nan, True)],
        *[
            (np.inf, np.inf, True),
            (np.inf, -np.inf, False),
            (1e30, np.inf, False),
            (np.inf, 1e300, False),
            (0.0, -0.0, True),
        ],
    ],
)
def test_values_that_are_not_finite_pass_only_against_themselves(place, actual, expected, ok):
    result = pyhip.compare(place(np.float32([1, actual, 1])), np.float64([1, expected, 1]), rtol=1e30, atol=1e30)
    assert (result.ok, result.max_abs_error, result.max_abs_index) == ((True, 0, None) if ok else (False, np.inf, (1,)))


def test_complex_numbers_compare_by_their_modulus(place):
    result = pyhip.compare(place(np.complex64([1, 3 + 12j, 1j])), np.complex128([1, 6 + 8j, 1j]), rtol=0.49, atol=0)
    assert (result.mismatches, result.max_abs_error, result.max_rel_error) == (1, 5, 0.5)
    assert not pyhip.compare(place(np.complex64([1 + 1j])), [1.0])
    assert pyhip.compare(place(np.float32([1])), [1 + 0j])
    assert not pyhip.compare(place(np.complex64([complex(np.inf, 1)])), [complex(np.inf, 2)])


@pytest.mark.parametrize("exponent", [-1074, -1030, -540, -403, -402, 497, 498, 515, 1021])
def test_a_modulus_neither_overflows_nor_vanishes(place, exponent):
    unit = 2.0**exponent
    result = pyhip.compare(place(np.zeros(37, complex)), np.full(37, complex(3 * unit, -4 * unit)), rtol=0.99, atol=0)
    assert (result.max_abs_error, result.max_rel_error) == (5 * unit, 1)


def test_a_different_shape_never_passes(place):
    for expected in (np.zeros((1, 4)), np.zeros(()), np.zeros(0)):
        assert not pyhip.compare(place(np.zeros(4)), expected)
    with pytest.raises(AssertionError, match=r"shape is \(0,\), but \(0, 1\)"):
        pyhip.assert_close(place(np.zeros(0)), np.zeros((0, 1)))
    assert pyhip.compare(place(np.zeros(0)), np.zeros(0))


def test_a_failure_says_how_many_where_and_on_what_device(device):
    with pytest.raises(AssertionError) as failure:
        pyhip.assert_close(pyhip.to_device(np.float32([[1, 2.5], [30, 4]])), [[1, 2], [3, 4]])
    for text in ("2 of 4 elements", "(0, 1): 2.5, expected 2", "error 27 at (1, 0): 30.0, expected 3", device.name):
        assert text in str(failure.value)


def test_comparing_device_arrays_allocates_nothing(device, monkeypatch):
    actual, expected = pyhip.zeros((300, 200), "f2").T, pyhip.zeros((200, 300), "f8")
    monkeypatch.delattr(type(device.pool), "allocate")
    assert pyhip.compare(actual, expected)


@pytest.mark.parametrize("options", [{"rtol": -1}, {"atol": np.nan}, {"atol": np.inf}, {"rtol": "1e-3"}])
def test_a_meaningless_tolerance_is_refused(options):
    with pytest.raises(pyhip.Error, match="finite number that is not negative"):
        pyhip.compare([1.0], [1.0], **options)


def test_elements_that_are_not_numbers_are_refused():
    with pytest.raises(TypeError, match="cannot be compared as numbers"):
        pyhip.compare(np.array(["a"]), np.array(["a"]))
