"""Matmul, and what all contractions promise: types, exact integers, padding, scratch memory."""

import ctypes
import itertools
import mmap
from fractions import Fraction

import numpy as np
import pytest

import pyhip
from pyhip.graph import GraphBuilder, create_executor
from pyhip.graph.contraction import device, host, host_cuts, tiled
from tests.graph.harness import Trial, assert_agree, both_executors

on_host = pytest.mark.parametrize("way", ["outer", "paired", "inner", "outer in splits"], indirect=True)


def matmul(trial, a, b, a_type=None, b_type=None, c_type="float64"):
    return trial.outputs(trial.builder.matmul(trial.input(a, a_type), trial.input(b, b_type), dtype=c_type))[0]


def all_directions(trial, x_dims, w_dims, dtype):
    """A padded convolution and its two gradients in float64, end to end."""
    y_dims = (x_dims[0], w_dims[0], *x_dims[2:])
    x, w, dy = (trial.input(10 * trial.rng.normal(size=dims), dtype) for dims in (x_dims, w_dims, y_dims))
    results = trial.outputs(
        trial.builder.conv(x, w, padding=1, dtype="float64"),
        trial.builder.conv_backward_data(dy, w, x_dims, padding=1, dtype="float64"),
        trial.builder.conv_backward_weights(x, dy, w_dims, padding=1, dtype="float64"),
    )
    return np.concatenate([result.ravel() for result in results])


@both_executors
@pytest.mark.parametrize("seed", range(10))
def test_random_matmuls_with_broadcast_batches_agree_with_torch(kind, seed):
    torch = pytest.importorskip("torch")
    trial = Trial(kind, seed)
    batch, (rows, depth, columns) = trial.dims(seed % 4, largest=3), trial.dims(3, largest=40)
    a, b = (
        trial.rng.normal(size=(*(trial.rng.choice([1, size]) for size in batch), *matrix))
        for matrix in ((rows, depth), (depth, columns))
    )
    assert_agree(matmul(trial, a, b), torch.tensor(a) @ torch.tensor(b))


@both_executors
def test_each_entry_of_the_shorter_batch_serves_a_run_of_the_longer(kind):
    trial = Trial(kind)
    a, b = trial.rng.normal(size=(2, 4, 2, 2, 4, 2, 3, 2)), trial.rng.normal(size=(6, 2, 2, 4, 2, 1, 2, 2))
    expected = a.repeat(3, 0).repeat(2, 3) @ b.repeat(2, 1).repeat(2, 4)
    assert_agree(matmul(trial, a, b), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(3))
def test_every_way_to_contract_handles_ragged_edges_and_a_long_depth(way, dtype, seed):
    trial = Trial(way, seed)
    a, b = (trial.rng.normal(size=dims).astype(dtype).astype(float) for dims in ((131, 290), (290, 67)))
    assert_agree(matmul(trial, a, b, dtype, dtype), a @ b)


def test_every_way_to_contract_reads_every_type(way):
    trial = Trial(way)
    types = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "bool", "int32", "int64", "float8_e4m3fn"]
    types += ["float8_e5m2fnuz", "float8_e8m0fnu"]
    results, expected = [], []
    for pair in [*zip(types, types, strict=True), *zip(types, types[1:] + types[:1], strict=True)]:
        allowed = {"bool": [0, 1], "uint8": [0, 3, 255], "float8_e8m0fnu": [0.25, 1, 8]}
        a, b = (trial.rng.choice(allowed.get(name, [-6, -1, 0, 2, 5]), (5, 5)) for name in pair)
        results.append(trial.builder.matmul(trial.input(a, pair[0]), trial.input(b, pair[1]), dtype="float64"))
        expected.append(a @ b)
    np.testing.assert_array_equal(trial.outputs(*results), expected)


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 23), ("float16", 10), ("bfloat16", 7), ("float8_e4m3fn", 3)])
def test_every_way_to_contract_rounds_once(way, dtype, bits):
    # Just above a tie, by less than float32 can hold.
    terms = np.zeros((1, 40))
    terms[0, [0, 20, 39]] = 1, 2.0 ** -(bits + 1), 2.0**-40
    assert matmul(Trial(way), terms, np.ones((40, 1)), "float32", "float32", dtype) == 1 + 2.0**-bits


def test_padding_adds_nothing_even_beside_an_infinite_weight(way):
    trial = Trial(way)
    x, w = np.ones((1, 12, 150)), np.ones((2, 12, 3))
    w[0, 11, 0], x[0, 0, 70] = np.inf, np.nan
    (y,) = trial.outputs(trial.builder.conv(trial.input(x), trial.input(w), padding=1))
    expected = np.array([[[24] + [np.inf] * 149, [24] + [36] * 148 + [24]]])
    expected[..., 69:72] = np.nan
    np.testing.assert_array_equal(y, expected)


@both_executors
@pytest.mark.parametrize(("dtype", "bits"), [("int8", 7), ("int32", 29), ("int64", 29)])
def test_integer_products_are_exact_beyond_float64(kind, dtype, bits):
    trial = Trial(kind)
    a, b = (trial.rng.integers(-(2**bits), 2**bits, dims) for dims in ((2, 7, 9), (1, 9, 5)))
    np.testing.assert_array_equal(matmul(trial, a, b, dtype, dtype, "int64"), a @ b)


@both_executors
def test_integer_convolution_is_exact_beyond_float64(kind):
    trial = Trial(kind)
    x, w = trial.rng.integers(2**57, size=9), np.array([3, -5, 7])
    y = trial.builder.conv(trial.input(x[None, None], "int64"), trial.input(w[None, None], "int64"), padding=1)
    np.testing.assert_array_equal(trial.outputs(y)[0].ravel(), np.correlate(x, w, "same"))


@both_executors
def test_only_the_finished_sum_of_integers_saturates(kind):
    large = 2**63 - 1
    a = np.array([[large] * 4 + [-large] * 4 + [5], [large] * 9, [-large] * 9])
    c = matmul(Trial(kind), a, np.array([[large]] * 8 + [[3]]), "int64", "int64", "int64")
    assert c.ravel().tolist() == [15, large, -large - 1]


@both_executors
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("dtype", "bits"), [("float32", 23), ("float64", 52)])
def test_a_sum_of_integers_is_rounded_once_to_a_float(kind, sign, dtype, bits):
    a, b = sign * np.array([[2**62, 2 ** (61 - bits), 1]]), np.array([[2**60], [2**60], [1]])
    assert Fraction(matmul(Trial(kind), a, b, "int64", "int64", dtype).item()) == sign * (2**122 + 2 ** (122 - bits))


def test_work_past_the_largest_grid_takes_several_launches(monkeypatch):
    monkeypatch.setattr(device, "_MAX_BLOCKS", 2)
    trial = Trial("gpu")
    a, b = trial.rng.normal(size=(3, 150, 5)), trial.rng.normal(size=(3, 5, 70))
    assert_agree(matmul(trial, a, b), a @ b)


@pytest.mark.parametrize("most_partial_sums", [2000, 10**6])
def test_operands_too_wide_for_the_tiles_offsets_are_cut(monkeypatch, most_partial_sums):
    monkeypatch.setattr(tiled, "_MAX_SPAN", 2000)
    monkeypatch.setattr(device, "_MAX_PARTIAL_SUMS", most_partial_sums)
    trial = Trial("gpu", dense=True)
    a, b = trial.rng.normal(size=(70, 90)), trial.rng.normal(size=(90, 64))
    assert_agree(matmul(trial, a, b), a @ b)


@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_every_way_to_contract_reaches_past_32_bit_offsets(way, shape):
    # The host maps only the pages that are touched.
    builder, strides = GraphBuilder(dtype="int8"), ((2**32 + 1, 1) if shape[0] == 2 else (1, 2**32 + 1))
    a, b = builder.input(shape, strides=strides), builder.input((shape[1], 1))
    c = builder.matmul(a, b)
    executor, values = create_executor(way), np.arange(6, dtype=np.int8).reshape(shape)
    with executor.device:
        wide = pyhip.empty(2**32 + 4, np.int8).restrided(0, shape, strides)
        wide.copy_from(pyhip.to_device(values))
        ones, sums = pyhip.full(b.dims, 1, np.int8), pyhip.empty(c.dims, np.int8)
    executor.execute(builder.build(), {a.uid: wide.ptr, b.uid: ones.ptr, c.uid: sums.ptr})
    assert sums.to_numpy().ravel().tolist() == values.sum(1).tolist()


@both_executors
def test_an_image_whose_coordinates_outgrow_32_bits_is_convolved(kind):
    trial, far = Trial(kind), 2**16
    x, w = trial.rng.normal(size=(2, 3, 1, 1)), trial.rng.normal(size=(4, 3, 1, 1))
    (y,) = trial.outputs(trial.builder.conv(trial.input(x), trial.input(w), padding=far, stride=far))
    assert_agree(y, np.pad(np.einsum("nchw,kchw->nkhw", x, w), [(0, 0), (0, 0), (1, 1), (1, 1)]))


def test_results_have_the_same_bits_in_every_run(way):
    a, b = np.random.default_rng(0).normal(size=(2, 70, 200))
    assert matmul(Trial(way), a, b.T).tobytes() == matmul(Trial(way), a, b.T).tobytes()


@on_host
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int8"])
def test_the_hosts_bits_do_not_depend_on_its_vector_width(monkeypatch, way, dtype):
    results = {}
    for bits in (512, 256, 128):
        monkeypatch.setattr(host, "MAX_VECTOR_BITS", bits)
        results[bits] = all_directions(Trial(way, dense=True), (2, 29, 6, 19), (13, 29, 3, 3), dtype)
    np.testing.assert_array_equal(results[256], results[512])
    if dtype == "float64":  # Without fused multiply-adds, these products are rounded.
        np.testing.assert_allclose(results[128], results[512], atol=1e-9)
    else:
        np.testing.assert_array_equal(results[128], results[512])


@pytest.mark.parametrize(("x_dims", "w_dims"), [((3, 40, 21, 23), (70, 40, 3, 3)), ((2, 40, 60, 61), (3, 40, 3, 3))])
def test_the_hosts_bits_do_not_depend_on_its_cores(monkeypatch, x_dims, w_dims):
    cut, tiles, results = host_cuts.cut, {1: [], 3: [], 64: []}, []
    for cores in tiles:

        def cut_for_cores(chosen, _, cores=cores):
            cuts = cut(chosen, cores)
            tiles[cores].append((cuts.lanes, cuts.columns))
            return cuts

        monkeypatch.setattr(host_cuts, "cut", cut_for_cores)
        results.append(all_directions(Trial("cpu", dense=True), x_dims, w_dims, "float64").tobytes())
    assert tiles[1] != tiles[64]
    assert len(set(results)) == 1


@on_host
@pytest.mark.parametrize("sizes", [(1100, 3, 1030), (330, 300, 340), (1, 20000, 2), (5000, 40, 3)])
def test_the_host_multiplies_what_outgrows_its_tiles_and_launches(monkeypatch, way, sizes):
    monkeypatch.setattr(host_cuts, "_LAUNCH_CYCLES", 10**5)
    trial = Trial(way, dense=True)
    a, b = trial.rng.normal(size=sizes[:2]), trial.rng.normal(size=sizes[1:])
    np.testing.assert_allclose(matmul(trial, a, b), a @ b, atol=1e-10)


def fenced(values, at_end):
    """A copy that starts or ends at a page which cannot be touched."""
    pages = -(-values.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        address = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    inside = memory[mmap.PAGESIZE : -mmap.PAGESIZE]
    copy = (inside[-values.nbytes :] if at_end else inside[: values.nbytes]).view(values.dtype)
    copy[:] = values
    return copy


@on_host
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(("taps", "stride", "channels", "filters"), [(3, 1, 5, 11), (1, 2, 5, 13), (1, 1, 50, 3)])
def test_the_host_touches_nothing_beside_its_tensors(way, at_end, taps, stride, channels, filters):
    builder, settings = GraphBuilder(), {"padding": taps // 2, "stride": stride}
    x, w = builder.input((1, channels, 5, 7)), builder.input((filters, channels, taps, taps))
    y = builder.output(builder.conv(x, w, **settings))
    builder.conv_backward_data(y, w, x.dims, **settings)
    builder.conv_backward_weights(x, y, w.dims, **settings)
    graph = builder.build()
    buffers = {t.uid: fenced(np.ones(t.size, np.float32), at_end) for t in (*graph.inputs, *graph.outputs)}
    create_executor(way).execute(graph, buffers)
    assert buffers[y.uid].max() == channels * taps**2


@on_host
@pytest.mark.parametrize("bits", [512, 256, 128])
@pytest.mark.parametrize("sizes", [(1, 203, 211), (211, 203, 1), (61, 17, 19), (3, 5, 2), (19, 301, 17)])
def test_float64_matrices_that_are_used_where_they_lie_gain_nothing_from_their_gaps(monkeypatch, way, bits, sizes):
    monkeypatch.setattr(host, "MAX_VECTOR_BITS", bits)
    rng, executor = np.random.default_rng(0), create_executor(way)
    for orders in itertools.product(("C", "F"), repeat=2):
        builder, buffers, factors, tensors = GraphBuilder(dtype="float64"), {}, [], []
        for dims, order in zip((sizes[:2], sizes[1:]), orders, strict=True):
            memory = np.full(np.add(dims, 1), np.nan, order=order)
            factors.append(matrix := memory[:-1, :-1])
            matrix[...] = rng.normal(size=dims)
            tensors.append(tensor := builder.input(dims, strides=[stride // 8 for stride in matrix.strides]))
            buffers[tensor.uid] = fenced(memory.ravel("K")[: len(tensor.extent)], at_end=True)
        c = builder.output(builder.matmul(*tensors), strides=(sizes[2], 1))
        executor.execute(builder.build(), buffers | {c.uid: (product := np.empty(c.dims))})
        assert_agree(product, np.matmul(*factors))


@both_executors
def test_scratch_memory_does_not_grow_with_a_convolution(kind):
    builder = GraphBuilder(dtype="float16")
    x, w = builder.input((16, 64, 224, 224)), builder.input((64, 64, 3, 3))
    y = builder.output(builder.conv(x, w, padding=1))
    builder.conv_backward_weights(x, y, w.dims, padding=1)
    assert create_executor(kind).plan(builder.build()).arena_bytes < 2**28


def test_a_convolution_padded_past_the_limit_is_refused():
    builder = GraphBuilder()
    builder.conv(builder.input((1, 1, 2, 2, 2)), builder.input((1, 1, 1, 1, 1)), padding=2**30, stride=2**30)
    with pytest.raises(pyhip.Error, match="Use less padding"):
        create_executor("cpu").plan(builder.build())


@both_executors
def test_a_product_larger_than_the_memory_is_refused_before_it_is_planned(kind):
    builder = GraphBuilder()
    square = builder.matmul(builder.input((2**23, 1)), builder.input((1, 2**23)))
    builder.reduce("add", builder.matmul(square, square), [0, 1])
    with pytest.raises(MemoryError, match="Use smaller tensors"):
        create_executor(kind).plan(builder.build())
