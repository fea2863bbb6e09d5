import math

import numpy as np
import pytest

import pyhip
from tests.views import random_bits, random_shape, random_view


def mix(z):
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def reference_sum(values, first=0):
    bits = np.ascontiguousarray(values).view(f"u{values.itemsize}").ravel().astype(np.uint64)
    return int(mix(bits ^ mix(np.arange(bits.size, dtype=np.uint64) + np.uint64(first))).sum())


def reference(values):
    return (
        (reference_sum(values.real), reference_sum(values.imag))
        if values.dtype.kind == "c"
        else (reference_sum(values), 0)
    )


def sums(digest):
    return digest.real, digest.imag


@pytest.fixture(params=["host", "device"])
def place(request):
    return np.array if request.param == "host" else pyhip.to_device


def strided(shape, steps):
    return lambda memory: (
        np.lib.stride_tricks.as_strided(memory, shape, [step * memory.itemsize for step in steps])
        if isinstance(memory, np.ndarray)
        else memory.restrided(0, shape, tuple(step * memory.itemsize for step in steps))
    )


# rocFFT's: the memory, how it is viewed, and the sums. A view whose last axis is marked holds interleaved parts.
VECTORS = [
    (np.float32([0]), None, 0, 0),
    (np.float32([-0.0]), None, 0xEC105BF588587C9F, 0),
    (np.float32([0, 0, 0, 0]), None, 0xA58F16E8BC52F7FF, 0),
    (np.float16([1, 2, 3, 4]), None, 0x53686BD3EBE65BB1, 0),
    (np.float32([1, 2, 3, 4]), None, 0xB4D1DCBAD315EC1E, 0),
    (np.float64([1, 2, 3, 4]), None, 0x444292466C7843B6, 0),
    (np.float32([2, 1, 3, 4]), None, 0xC758F462DD83E943, 0),
    (np.float16([1, -2, 0.5, 65504]), strided((2, 2), (2, 1)), 0x37D72CE862A680E2, 0x5B651453A4E9B760),
    (np.float32([1, 2, 3, 4, 5, 6]), strided((3, 2), (2, 1)), 0xB4C0671E5783026E, 0x404601364CB678D5),
    (np.float32([1, 3, 5, 2, 4, 6]), strided((3, 2), (1, 3)), 0xB4C0671E5783026E, 0x404601364CB678D5),
    (np.float64([0.1, -0.2, 1e300, -1e-300]), strided((2, 2), (2, 1)), 0x17CDDCB12BDDD6DC, 0x98EF205CE0408B4C),
    (np.float32([1, 2, 3, 4]), strided((2, 2), (2, 1)), 0xB4D1DCBAD315EC1E, 0),
    (np.float32([1, 9, 2, 9, 9, 3, 9, 4]), strided((2, 2), (5, 2)), 0xB4D1DCBAD315EC1E, 0),
    (np.float32([1, 2, 3, 4]), strided((1, 2, 2), (4, 2, 1)), 0xB4D1DCBAD315EC1E, 0),
    (np.float32([1, 2, 3, 4]), strided((2, 2), (1, 2)), 0x2E016FDB2107F9C3, 0),
    (np.arange(1.0, 23), strided((2, 2, 1, 2, 2), (12, 6, 6, 2, 1)), 0xF580A6D23793E3C7, 0xAD7CC3B8D27C2E9C),
    (np.uint32([0x7F800000, 0xFF800000, 0x7FC00000]).view(np.float32), None, 0x005242BF9D3B991B, 0),
    (np.arange(100000, dtype=np.float32), None, 0x150AD204F9134D12, 0),
]


@pytest.mark.parametrize(("memory", "view", "real", "imag"), VECTORS)
def test_hash_gives_rocfft_s_test_vectors(place, memory, view, real, imag):
    array = view(place(memory)) if view else place(memory)
    assert sums(pyhip.hash_buffer(array, interleaved=bool(imag))) == (real, imag)


@pytest.mark.parametrize("dtype", ["bool", "i1", "f2", "u4", "f4", "i8", "f8", "c8", "c16"])
def test_any_view_hashes_as_the_formula_says(place, dtype):
    rng = np.random.default_rng(1)
    for _ in range(12):
        host = random_bits(rng, random_shape(rng), dtype)
        view = random_view(rng, host.shape)
        digest = pyhip.hash_buffer(view(place(host)))
        assert (sums(digest), digest.shape, digest.dtype) == (reference(view(host)), view(host).shape, host.dtype)


def test_scalars_empty_arrays_and_many_axes_are_hashed(place):
    assert pyhip.hash_buffer(place(np.float32(3))).real == reference_sum(np.float32([3]))
    assert sums(pyhip.hash_buffer(place(np.zeros((0, 3), "c8")))) == (0, 0)
    host = random_bits(np.random.default_rng(2), (2,) * 11, "u2")
    assert sums(pyhip.hash_buffer(place(host).T)) == reference(host.T)


@pytest.mark.parametrize("part", ["f2", "f4", "f8"])
def test_corrupting_or_shuffling_changes_both_halves_and_copying_does_not(place, part):
    rng = np.random.default_rng(3)
    pairs = rng.standard_normal((131072, 2)).astype(part)
    original = pyhip.hash_buffer(place(pairs), interleaved=True)
    assert sums(original) == (reference_sum(pairs[:, 0]), reference_sum(pairs[:, 1]))
    assert pyhip.hash_buffer(place(pairs).copy(), interleaved=True) == original
    one = pairs.copy()
    one.view(f"u{pairs.itemsize}")[77_777] ^= 1
    for changed in (one, -pairs, rng.permutation(pairs)):
        digest = pyhip.hash_buffer(place(changed), interleaved=True)
        assert digest.real != original.real
        assert digest.imag != original.imag


@pytest.mark.parametrize("part", ["f2", "f4", "f8"])
def test_every_way_to_give_complex_numbers_has_one_digest(place, part):
    flat = np.random.default_rng(4).standard_normal(203).astype(part)
    pairs = flat[1:].reshape(-1, 2)
    planar = pyhip.hash_buffer(place(pairs[:, 0]), imag=place(pairs[:, 1]))
    assert pyhip.hash_buffer(place(pairs), interleaved=True) == planar
    assert pyhip.hash_buffer(place(flat)[1:].reshape(-1, 2), interleaved=True) == planar
    assert pyhip.hash_buffer(place(pairs).view(planar.dtype)[:, 0]) == planar


def test_equal_bits_of_another_shape_or_type_have_another_digest():
    values = np.float32([1, 2, 3, 4])
    digests = [pyhip.hash_buffer(array) for array in (values, values.reshape(2, 2), values.view("i4"))]
    assert len({sums(digest) for digest in digests}) == 1
    assert len(set(digests)) == 3


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_shards_add_up_to_the_whole(place, axis):
    whole = random_bits(np.random.default_rng(5), (6, 9, 12), "c8")
    size = whole.shape[axis] // 3
    shards = [
        pyhip.hash_buffer(place(shard), offset=np.eye(3, dtype=int)[axis] * n * size, shape=whole.shape)
        for n, shard in enumerate(np.split(whole, 3, axis))
    ]
    assert sum(shards) == pyhip.hash_buffer(whole)
    with pytest.raises(pyhip.Error, match="not shards of one array"):
        shards[0] + pyhip.hash_buffer(whole[:1])


@pytest.mark.parametrize("boundary", [2**30, 2**32, 2**60])
def test_large_positions_follow_the_formula(place, boundary):
    values, first = random_bits(np.random.default_rng(6), (3001,), "u4"), boundary - 1501
    assert pyhip.hash_buffer(place(values), offset=first, shape=2 * boundary).real == reference_sum(values, first)


def test_one_array_may_pass_two_to_the_32_elements():
    shape = (2**16 + 1, 2**16)
    row = random_bits(np.random.default_rng(7), shape[1:], "u4")
    rows = pyhip.to_device(row).broadcast_to(shape)
    below = pyhip.hash_buffer(rows[:-1], offset=(0, 0), shape=shape)
    assert math.prod(shape) > 2**32
    assert pyhip.hash_buffer(rows).real == (below.real + reference_sum(row, 2**32)) % 2**64


@pytest.mark.parametrize(
    "dtype",
    ["S3", "U5", "M8[s]", "g", "G", [("a", "u1"), ("b", "f8")], np.dtype([("a", "u1"), ("b", "g", 2)], align=True)],
)
def test_other_types_are_hashed_by_every_bit_of_their_value_and_no_padding(place, dtype):
    dtype = np.dtype(dtype)
    value_bytes = {"g": 10, "G": 20}.get(dtype.char, 21 if dtype.isalignedstruct else dtype.itemsize)
    memory = np.ones((3, dtype.itemsize), np.uint8)
    original, seen = pyhip.hash_buffer(place(memory).view(dtype)), 0
    assert original == pyhip.hash_buffer(memory.view(dtype))
    for byte in range(dtype.itemsize):
        changed = memory.copy()
        changed[1, byte] ^= 4
        seen += pyhip.hash_buffer(place(changed).view(dtype)) != original
    assert seen == value_bytes


def test_packed_records_hash_alike_wherever_they_lie(place):
    record, memory = np.dtype([("a", "u4"), ("b", "u4")]), np.arange(81, dtype=np.uint8)
    assert pyhip.hash_buffer(place(memory)[1:].view(record)) == pyhip.hash_buffer(memory[1:].copy().view(record))


def test_byte_order_does_not_matter():
    assert pyhip.hash_buffer(np.arange(9, dtype=">f4")) == pyhip.hash_buffer(np.arange(9, dtype="<f4"))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros((4, 3)), {"interleaved": True}, "last axis of 2"),
        (np.zeros(4, "c8"), {"imag": np.zeros(4, "c8")}, "one way only"),
        (np.zeros(4), {"imag": np.zeros(5)}, "planes must agree"),
        (np.zeros(4), {"offset": 0}, "both its offset= and"),
        (np.zeros(4), {"offset": 5, "shape": 8}, "does not lie inside"),
        (np.zeros(4), {"offset": 0, "shape": 2**64}, "past the limit"),
        (np.zeros(4, "S3"), {"offset": 2**62, "shape": 2**62 + 4}, "past the limit"),
        (np.array([object()]), {}, "cannot hold"),
        (np.ma.masked_equal([1, 2], 1), {}, "lose its mask"),
    ],
)
def test_bad_arguments_are_refused(array, options, message):
    with pytest.raises(pyhip.Error, match=message):
        pyhip.hash_buffer(array, **options)


def test_a_host_array_is_hashed_without_starting_any_gpu_runtime(run_python):
    script = """
        import numpy, pyhip
        print(pyhip.hash_buffer(numpy.float32([1, 2, 3, 4])), pyhip.compare([1.0], [1.0]).ok)
        print(any(name in open("/proc/self/maps").read() for name in ("libcuda", "libamdhip64")))
    """
    assert run_python(script, PYHIP_LIBRARY=None).stdout == "b4d1dcbad315ec1e:0000000000000000 float32[4] True\nFalse\n"
