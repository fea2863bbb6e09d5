"""Any cut must give the right result, so these tests force cuts that the platform would not choose."""

import itertools
import struct

import numpy as np
import pytest

import pyhip
from pyhip import comparison, hashing
from pyhip.graph import GraphBuilder
from pyhip.graph.layout import dense_strides
from pyhip.runtime import copying, cuts
from pyhip.runtime.cuts import Memory
from pyhip.runtime.walk import Cut, Space
from tests.graph.harness import run
from tests.views import random_bits, random_shape, random_view


@pytest.fixture
def force_cut(monkeypatch):
    def forget_plans():
        for module in (hashing, comparison, copying):
            module._plan.cache_clear()

    def force(choose):
        forget_plans()
        monkeypatch.setattr(cuts, "for_cores", choose)
        monkeypatch.setattr(cuts, "for_waves", choose)

    yield force
    forget_plans()


@pytest.mark.parametrize("dtype", ["uint8", "int32", "complex128"])
def test_every_cut_gives_the_same_copy_hash_and_comparison(force_cut, dtype):
    rng = np.random.default_rng(0)

    def any_cut(space, length, arrays):
        axis, *others = rng.permutation(len(space.axes)).tolist()
        within = tuple(others[: rng.integers(len(others) + 1)])
        return Cut(axis, int(rng.integers(1, min(length, 20) + 1)), int(rng.choice([0, 0, 1, 4])), within)

    hosts = [random_bits(rng, random_shape(rng), "uint8").astype(dtype) for _ in range(30)]
    views = [random_view(rng, host.shape) for host in hosts]
    digests = [pyhip.hash_buffer(view(host).copy()) for host, view in zip(hosts, views, strict=True)]
    force_cut(any_cut)
    for host, view, digest in zip(hosts, views, digests, strict=True):
        array, changed = view(pyhip.to_device(host)), view(host).copy()
        assert pyhip.hash_buffer(array) == digest
        np.testing.assert_array_equal(array.copy().to_numpy(), changed)
        if changed.size:
            place = tuple(int(rng.integers(size)) for size in changed.shape)
            changed[place] = changed[place] == 0
            result = pyhip.compare(array, changed)
            assert (result.mismatches, result.first_mismatch) == (1, place)


def test_the_reciprocal_of_an_extent_divides_exactly():
    for extent in (1, 2, 3, 7, 641, 2**16 + 1, 2**32 - 1, 2**32, 2**32 + 1, 3**38):
        (piece,) = Space.of((extent,), [(1,)]).pieces(Cut(0, 1))
        found, reciprocal, shift = struct.unpack_from("3Q", piece.walk, 48)
        multiples = (extent, (2**63 - 1) // extent * extent)
        assert found == extent
        for number in (0, 2**63 - 1, *(multiple - step for multiple, step in itertools.product(multiples, (0, 1)))):
            assert 2 * number * reciprocal >> 64 >> shift == number // extent


@pytest.mark.parametrize(
    ("shape", "source_strides", "misalignment", "cut"),
    [
        ((512, 512), (1024, 2), 0, Cut(0, 8)),
        ((512, 512), (1024, 2), 2, Cut(0, 8, interleaved=64)),
        ((512, 512), (2, 1024), 0, Cut(1, 8, within=(0,))),
        ((4096, 3), (8, 2), 0, Cut(1, 8, interleaved=64, within=(0,))),
    ],
    ids=["dense", "misaligned", "transposed", "short rows"],
)
def test_a_gpu_s_threads_write_side_by_side(shape, source_strides, misalignment, cut):
    space = Space.of(shape, [(2 * shape[1], 2), source_strides])
    assert cuts.for_waves(space, 8, [Memory(2, is_written=True), Memory(2, misalignment)]) == cut


@pytest.mark.parametrize("dtype", ["uint8", "int16", "complex64", "S3"])
def test_a_dense_copy_or_fill_reaches_its_ends_and_no_further(dtype):
    rng = np.random.default_rng(0)
    for start, other, size, step in itertools.product((0, 1, 7), (0, 1), (64, 101, 70_001), (1, -1)):
        expected, source = random_bits(rng, (2, size + 40), dtype)
        target, value = pyhip.to_device(expected), np.array(77).astype(dtype)
        target[start : start + size][::step].copy_from(pyhip.to_device(source)[other : other + size][::step])
        expected[start : start + size] = source[other : other + size]
        assert target.to_numpy().tobytes() == expected.tobytes()
        target[start : start + size][::step].fill(value)
        expected[start : start + size] = value
        assert target.to_numpy().tobytes() == expected.tobytes()


def test_a_dense_copy_takes_every_shift_and_every_length_around_a_line():
    source = random_bits(np.random.default_rng(0), (9000,), "uint8")
    sizes = (1, 15, 16, 17, 47, 48, 127, 128, 143, 144, 145, 160, 161, 8192, 8209, 8353)
    on_device, expected = pyhip.to_device(source), np.zeros((16, len(sizes), 3, 9216), np.uint8)
    target = pyhip.to_device(expected)
    for shift, (n, size), (m, start) in itertools.product(range(16), enumerate(sizes), enumerate((0, 3, 113))):
        for to, given in ((target, on_device), (expected, source)):
            to[shift, n, m, start : start + size] = given[shift : shift + size]
    np.testing.assert_array_equal(target.to_numpy(), expected)


def test_a_fill_keeps_the_phase_of_a_wide_element_at_every_address():
    element = bytes(range(1, 17))
    for start, count in itertools.product(range(17), (1, 9, 600)):
        array = pyhip.zeros(10_000, "u1")
        array[start : start + 16 * count].view("V16").fill(np.void(element))
        assert array.to_numpy().tobytes() == (bytes(start) + element * count).ljust(10_000, b"\0")


# Around a vector, a cache line and the length of a core's tile, on either axis.
CROSSING_SHAPES = [(3, 2, 17), (2, 33, 16), (1, 65, 257), (3, 257, 31), (2, 300, 129), (1, 1030, 517)]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex64", "complex128"])
def test_a_transposed_array_is_copied_and_compared_element_for_element(dtype):
    rng = np.random.default_rng(0)
    for shape, step in itertools.product(CROSSING_SHAPES, (1, -1)):
        host = rng.integers(0, 250, shape).astype(dtype)
        turned, expected = (
            pyhip.to_device(host)[:, ::step].transpose(0, 2, 1),
            host[:, ::step].transpose(0, 2, 1).copy(),
        )
        np.testing.assert_array_equal(turned.copy().to_numpy(), expected)
        wrong = rng.random(expected.shape) < 0.1
        result = pyhip.compare(pyhip.to_device(expected + wrong), turned)
        assert (result.mismatches, result.first_mismatch) == (wrong.sum(), tuple(np.argwhere(wrong)[0]))


@pytest.mark.parametrize("dtypes", [("float64", "float64"), ("float16", "float32"), ("int8", "int64")])
def test_a_formula_reads_several_transposed_inputs_of_other_widths(dtypes):
    rng = np.random.default_rng(0)
    for dims in CROSSING_SHAPES:
        builder = GraphBuilder()
        a, b = (builder.input(dims, dtype, strides=dense_strides(dims, (0, 2, 1))) for dtype in dtypes)
        y = builder.output(builder.pointwise("sub", a, b, dtype=dtypes[1]), strides=dense_strides(dims))
        values = {tensor.uid: rng.integers(-99, 99, dims) for tensor in (a, b)}
        np.testing.assert_array_equal(run("gpu", builder.build(), values)[y.uid], values[a.uid] - values[b.uid])
