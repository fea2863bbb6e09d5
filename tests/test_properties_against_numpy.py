"""Hashes, comparisons, views and copies of seeded random layouts, each against NumPy on the same bytes.

PYHIP_TEST_SEED picks other cases, and PYHIP_TEST_ROUNDS more of them.
"""

import math
import os
import zlib
from dataclasses import dataclass

import numpy as np
import pytest

import pyhip
from pyhip.runtime.elements import COMPLEX_HALF, ELEMENT_TYPES, parse_dtype
from tests.test_hashing import mix

ROUNDS = int(os.environ.get("PYHIP_TEST_ROUNDS", "24"))
NUMBERS = [*ELEMENT_TYPES, "complex32", "complex64", "complex128"]
PACKED = ["S3", "V4", "V6", "V16", "V40"]
"""These may start at any byte."""

# Either side of a vector, a wave, a tile and a block's share.
EDGES = [2**power + step for power in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13, 16, 18) for step in (-1, 0, 0, 1)]
SIZES = [*EDGES, 1, 1, 6, 12, 24, 48, 96, 100, 211, 1000, 30_011]


@pytest.fixture
def rng(request):
    return np.random.default_rng([int(os.environ.get("PYHIP_TEST_SEED", "0")), zlib.crc32(request.node.name.encode())])


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng):
    room, shape = pick(rng, [64, 5_000, 5_000, 70_000, 70_000, 300_000]), []
    for axes_left in range(pick(rng, [0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7]), 0, -1):
        fitting = sorted(size for size in SIZES if size <= max(1, room >> axes_left - 1))
        shape.append(pick(rng, fitting if axes_left > 1 else fitting[len(fitting) // 2 :]))
        room //= shape[-1]
    if shape and rng.random() < 0.02:
        shape[0] = 0
    return tuple(rng.permutation(shape).astype(int).tolist())


@dataclass
class Layout:
    """Where the elements of an array lie in a run of bytes. It reads NumPy's bytes and a device's alike."""

    shape: tuple
    dtype: np.dtype
    start: int
    stored_shape: tuple
    index: tuple
    order: list

    @classmethod
    def random(cls, rng, shape, dtype, *, may_repeat=False):
        def sometimes(chance, choices, otherwise):
            return pick(rng, choices) if rng.random() < chance else otherwise

        # Fast paths need most things plain, so each oddity is left out of most layouts altogether.
        gaps, steps, repeats = rng.random(3) < (0.3, 0.35, 0.2 * may_repeat)
        stored_axes = rng.permutation(len(shape)).tolist() if rng.random() < 0.45 else range(len(shape))
        stored_shape, index = [], []
        for axis in stored_axes:
            size = min(shape[axis], sometimes(0.5 * repeats, [1], shape[axis]))
            step = sometimes(0.5 * steps, [-1, -1, 2, -2, 3], 1)
            before, after = (sometimes(0.4 * gaps, [1, 3, 4, 16] if len(shape) < 3 else [1], 0) for _ in range(2))
            reach = (size - 1) * abs(step) + 1 if size else 0
            stored_shape.append(before + reach + after)
            index.append((slice(before, before + reach), slice(None, None, step)))
        start = sometimes(0.5, [1, 2, 3, 4, 5, 8], 0) * dtype.alignment
        if dtype.names:  # NumPy asks no alignment of the records that stand in for its missing types.
            start *= dtype[0].itemsize
        return cls(shape, dtype, start, tuple(stored_shape), tuple(index), np.argsort(stored_axes).tolist())

    @property
    def nbytes(self):
        return self.start + math.prod(self.stored_shape) * self.dtype.itemsize

    def stored(self, memory):
        """Without the repeats."""
        array = memory[self.start : self.nbytes].view(self.dtype).reshape(self.stored_shape)
        for indices in zip(*self.index, strict=True):
            array = array[indices]
        return array.transpose(self.order)

    def __call__(self, memory):
        array = self.stored(memory)
        return array if array.shape == self.shape else broadcast(array, self.shape)


def broadcast(array, shape):
    return np.broadcast_to(array, shape) if isinstance(array, np.ndarray) else array.broadcast_to(shape)


def random_bytes(rng, nbytes, dtype):
    memory = np.frombuffer(rng.bytes(nbytes), np.uint8)
    return memory & 1 if dtype == np.bool_ else memory.copy()


def on_either_side(rng, memory):
    return pyhip.to_device(memory) if rng.random() < 0.75 else memory


def raw(array):
    """NumPy copies these bit for bit, NaNs and all."""
    return array.view(f"V{array.itemsize}")


def assert_same_bytes(actual, expected, *case):
    assert actual.shape == expected.shape, case
    different = np.flatnonzero(np.frombuffer(actual.tobytes(), "u1") != np.frombuffer(expected.tobytes(), "u1"))
    assert not different.size, (f"{different.size} bytes differ, from byte {different[0]}", *case)


def formula(values, positions):
    """(real, imag). An element that is not one word counts as a further axis of the widest words that divide it."""
    parts = 2 if values.dtype.kind == "c" or values.dtype == COMPLEX_HALF else 1
    word = math.gcd(values.itemsize // parts, 8)
    words = values.itemsize // parts // word
    bits = np.frombuffer(raw(values).tobytes(), f"u{word}").astype(np.uint64).reshape(-1, parts, words)
    places = positions.astype(np.uint64).reshape(-1, 1, 1) * np.uint64(words) + np.arange(words, dtype=np.uint64)
    return (*mix(bits ^ mix(places)).sum(axis=(0, 2)).tolist(), 0)[:2]


@pytest.mark.parametrize("name", NUMBERS + PACKED)
def test_a_digest_follows_the_formula_in_any_layout_and_as_any_shard(rng, name):
    dtype = parse_dtype(name)
    for _ in range(ROUNDS):
        layout = Layout.random(rng, random_shape(rng), dtype, may_repeat=True)
        memory, shard = random_bytes(rng, layout.nbytes, dtype), {}
        offset, whole = (0,) * len(layout.shape), layout.shape
        if rng.random() < 0.25:
            offset = tuple(pick(rng, [0, 0, 1, 5, 64]) for _ in whole)
            whole = tuple(at + size + pick(rng, [0, 0, 3]) for at, size in zip(offset, whole, strict=True))
            shard = {"offset": offset, "shape": whole}
        positions = np.zeros((), np.int64)
        for at, size, whole_size in zip(offset, layout.shape, whole, strict=True):
            positions = positions[..., None] * whole_size + np.arange(at, at + size)
        digest = pyhip.hash_buffer(layout(on_either_side(rng, memory)), **shard)
        assert (digest.real, digest.imag) == formula(layout(memory), positions), (layout, shard)
        assert (digest.shape, digest.dtype) == (whole, dtype)


def as_type(values, dtype):
    if dtype == COMPLEX_HALF:
        return np.stack([values.real, values.imag], axis=-1).astype(np.float16).view(dtype)[..., 0]
    with np.errstate(all="ignore"):
        return (values if dtype.kind == "c" else values.real).astype(dtype)


def widened(array):
    if array.dtype == COMPLEX_HALF:
        return array["real"].astype(np.float64) + 1j * array["imag"].astype(np.float64)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def first_largest(values):
    return (values.max(), np.unravel_index(values.argmax(), values.shape)) if values.any() else (0, None)


def findings(actual, expected, rtol, atol):
    with np.errstate(all="ignore"):
        a, e = widened(actual), widened(expected)
        same = (a == e) | (np.isnan(a) & np.isnan(e))
        finite = np.isfinite(a) & np.isfinite(e)
        errors = np.where(same, 0, np.where(finite, abs(a - e), np.inf))
        relative = np.where(same, 0, np.where(finite, errors / abs(e), np.inf))
        wrong = np.asarray(~same & ~(finite & (errors <= atol + rtol * abs(e))))
    return wrong.sum(), first_largest(wrong)[1], *first_largest(errors), *first_largest(relative)


def random_numbers(rng, shape, dtypes):
    """Two arrays that mostly agree. Few distinct values make the worst errors tie, and every modulus exact."""
    kinds = {"c" if dtype == COMPLEX_HALF else "f" if dtype.kind == "V" else dtype.kind for dtype in dtypes}
    palette = [0, 1, 2, 3, 4, 6, 8]
    if not kinds & {"u", "b"}:
        palette += [-1, -4]
    if kinds == {"f"} and rng.random() < 0.4:
        palette += [np.nan, np.inf, -np.inf, -0.0, 0.5]
    # A GPU's hypot need not be exact, even for 3 and 4.
    directions = [1, 1j] if pyhip.device().is_gpu else [3 + 4j]
    palette = np.array(palette) * (pick(rng, directions) if kinds == {"c"} else 1)
    expected = palette[rng.integers(len(palette), size=shape)]
    actual = np.array(expected)
    changes = min(actual.size, pick(rng, [0, 1, 1, 2, 7, actual.size // 3]))
    # A lone change sits at an end as often as not, where vector loops leave a remainder.
    places = rng.integers(actual.size or 1, size=changes) if changes != 1 or rng.random() < 0.5 else pick(rng, [0, -1])
    actual.flat[places] = palette[rng.integers(len(palette), size=np.shape(places))]
    return actual, np.asarray(expected)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_comparison_finds_what_numpy_finds_in_any_two_layouts(rng, name):
    usable = [other for other in NUMBERS if len(parse_dtype(other).names or ()) != 1]
    if name not in usable:
        pytest.skip("needs ml_dtypes")
    for _ in range(ROUNDS):
        shape = random_shape(rng)
        dtypes = parse_dtype(name), parse_dtype(pick(rng, [name, name, "float64", pick(rng, usable)]))
        layouts = [Layout.random(rng, shape, dtype, may_repeat=True) for dtype in dtypes]
        hosts, arrays = [], []
        for layout, values in zip(layouts, random_numbers(rng, shape, dtypes), strict=True):
            memory = random_bytes(rng, layout.nbytes, layout.dtype)
            stored = layout.stored(memory)
            stored[...] = as_type(values[(*map(slice, stored.shape), ...)], layout.dtype)
            hosts.append(layout(memory))
            arrays.append(layout(on_either_side(rng, memory)))
        rtol, atol = pick(rng, [(0, 0), (0.3, 0), (0, 1.5), (0.26, 0.7)])
        result = pyhip.compare(*arrays, rtol, atol)
        errors = result.max_abs_error, result.max_abs_index, result.max_rel_error, result.max_rel_index
        assert (result.mismatches, result.first_mismatch, *errors) == findings(*hosts, rtol, atol), layouts
        assert (result.ok, result.size) == (not result.mismatches, math.prod(shape))


COPIED = ["bool", "uint8", "float16", "bfloat16", "float32", "int64", "complex32", "complex64", "complex128", *PACKED]


@pytest.mark.parametrize("name", COPIED)
def test_a_copy_between_any_two_layouts_changes_its_target_and_no_other_byte(rng, name):
    dtype = parse_dtype(name)
    for _ in range(2 * ROUNDS):
        shape = random_shape(rng)
        target = Layout.random(rng, shape, dtype)
        source = Layout.random(rng, shape[pick(rng, [0, 0, 0, 0, 1]) :], dtype, may_repeat=True)
        overlapping = rng.random() < 0.3
        memory = random_bytes(rng, max(target.nbytes, source.nbytes * overlapping) + 64, dtype)
        source_memory = memory if overlapping else random_bytes(rng, source.nbytes, dtype)
        on_device = pyhip.to_device(memory)
        target(on_device).copy_from(source(on_device if overlapping else on_either_side(rng, source_memory)))
        raw(target(memory))[...] = raw(source(source_memory)).copy()
        assert_same_bytes(on_device.to_numpy(), memory, target, source, overlapping)


@pytest.mark.parametrize("name", COPIED)
def test_any_layout_is_copied_uploaded_and_downloaded_in_c_order(rng, name):
    dtype = parse_dtype(name)
    for _ in range(ROUNDS):
        layout = Layout.random(rng, random_shape(rng), dtype, may_repeat=True)
        memory = random_bytes(rng, layout.nbytes, dtype)
        array, expected = layout(pyhip.to_device(memory)), raw(layout(memory))
        for copy in (array.copy(), pyhip.to_device(layout(memory))):
            assert copy.is_contiguous
            assert_same_bytes(copy.to_numpy(), expected, layout)
        out = Layout.random(rng, layout.shape, dtype)
        landing = random_bytes(rng, out.nbytes + 64, dtype)
        wanted = landing.copy()
        raw(out(wanted))[...] = expected
        array.to_numpy(out=out(landing))
        assert_same_bytes(landing, wanted, layout, out)


@pytest.mark.parametrize("name", ["uint8", "int16", "float32", "int64", "complex64", "complex128", "S3", "S20"])
def test_a_fill_of_any_layout_changes_its_target_and_no_other_byte(rng, name):
    dtype = parse_dtype(name)
    values = [b"", b"abc"] if dtype.kind == "S" else [0, 1, 3 - 4j, 2 + 2j] if dtype.kind == "c" else [0, 1, 77]
    for _ in range(ROUNDS):
        layout, value = Layout.random(rng, random_shape(rng), dtype), pick(rng, values)
        memory = random_bytes(rng, layout.nbytes + 64, dtype)
        on_device = pyhip.to_device(memory)
        layout(on_device).fill(value)
        layout(memory)[...] = value
        assert_same_bytes(on_device.to_numpy(), memory, layout, value)


def random_index(rng, shape):
    def bound(size):
        return pick(rng, [None, None, int(rng.integers(-size - 2, size + 3))])

    index = [
        int(rng.integers(-size, size))
        if size and rng.random() < 0.15
        else slice(bound(size), bound(size), pick(rng, [None, 1, 2, -1, -3]))
        for size in shape
    ]
    first, last = sorted(rng.integers(len(shape) + 1, size=2))
    index[first:last] = [...]
    if rng.random() < 0.3:
        index.insert(rng.integers(len(index) + 1), None)
    return tuple(index)


def random_step(rng, host):
    """A function that makes a view of `host`, or of a device array like it."""
    kind = pick(rng, ["index", "index", "transpose", "reshape", "reshape", "broadcast", "view"])
    if kind == "index":
        index = random_index(rng, host.shape)
        return lambda array: array[index]
    if kind == "transpose":
        order = rng.permutation(host.ndim).tolist()
        return lambda array: array.transpose(order)
    if kind == "reshape":
        sizes, left = [], host.size
        for _ in range(rng.integers(4)):
            sizes.append(pick(rng, [size for size in (1, 2, 3, 4, 6, *host.shape) if size and left % size == 0]))
            left //= sizes[-1]
        sizes.insert(rng.integers(len(sizes) + 1), pick(rng, [left, -1]))
        return lambda array: array.reshape(sizes)
    if kind == "broadcast":
        shape = (2, *(3 if size == 1 else size for size in host.shape))
        return lambda array: broadcast(array, shape)
    dtype = pick(rng, ["u1", "i2", "u4", "i8"])
    return lambda array: array.view(dtype)


def test_a_chain_of_views_shows_what_numpy_s_shows_and_is_refused_only_where_numpy_copies_or_refuses(rng):
    for _ in range(20 * ROUNDS):
        shape = [pick(rng, [1, 2, 4, 6, 9]) for _ in range(rng.integers(1, 5))]
        host = memory = rng.integers(2**32, size=shape, dtype=np.uint32)
        array = pyhip.to_device(memory)
        for _ in range(6):
            step = random_step(rng, host)
            try:
                expected = step(host)
            except ValueError:
                expected = None
            if not host.size:
                break
            if expected is None or (
                expected.size and not (np.shares_memory(expected, memory) and expected.flags.aligned)
            ):
                with pytest.raises(pyhip.Error):
                    step(array)
                continue
            host, array = expected, step(array)
            assert array.dtype == host.dtype
            assert_same_bytes(array.to_numpy(), host, host.shape, host.strides)
