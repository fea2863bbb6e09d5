"""Element types, rounding and exactness."""

import math
from fractions import Fraction

import numpy as np
import pytest

from pyhip.errors import ArgumentValueError
from pyhip.graph import DataType, Graph, GraphBuilder, Node, Tensor, create_executor, ops, staging
from pyhip.graph.tensor import VALUE_TYPES, Float8Value
from tests.graph.harness import Trial, both_executors, run

pytestmark = both_executors
FP8_TYPES = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]


def all_values(name):
    """The value of each code, according to ml_dtypes or NumPy."""
    dtype = np.dtype(name if name == "float16" else getattr(pytest.importorskip("ml_dtypes"), name))
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)


def converted(kind, raw, source, target, raw_type):
    """Raw memory of one type as raw memory of another."""
    builder = GraphBuilder()
    x = builder.input(raw.shape, source)
    y = builder.pointwise("identity", x, dtype=target)
    images = staging.execute(create_executor(kind), builder.build(), {x.uid: raw.view(np.uint8)}).images
    return images[y.uid].view(raw_type)


@pytest.mark.parametrize("name", [*FP8_TYPES, "float16", "bfloat16"])
def test_every_code_loads_and_stores_as_itself(kind, name):
    values = all_values(name)
    codes = np.arange(values.size).astype(np.min_scalar_type(values.size - 1))
    np.testing.assert_array_equal(converted(kind, codes, name, "float64", np.float64), values)
    stored = converted(kind, values, "float64", name, codes.dtype)
    np.testing.assert_array_equal(values[stored], values)
    np.testing.assert_array_equal(stored[~np.isnan(values)], codes[~np.isnan(values)])


@pytest.mark.parametrize("name", [*FP8_TYPES[:4], "float16", "bfloat16"])
def test_a_store_rounds_once_with_ties_to_even(kind, name):
    """A detour through float32 would land on the tie from either side."""
    values = all_values(name)
    lower = np.flatnonzero(np.isfinite(values[1 : values.size // 2]))
    lower = lower[np.isfinite(values[lower])]
    ties = (values[lower] + values[lower + 1]) / 2
    probes = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = values[np.concatenate([lower, lower + lower % 2, lower + 1])]
    for sign in (1, -1):
        codes = converted(kind, sign * probes, "float64", name, np.min_scalar_type(values.size - 1))
        np.testing.assert_array_equal(values[codes], sign * expected)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("float16", [65519.9, 65520, -1e300, 1e-300], [65504, np.inf, -np.inf, 0]),
        ("bfloat16", [3.39e38, 3.4e38, 1e300], [2.0**127 * 255 / 128, np.inf, np.inf]),
        ("float8_e4m3fn", [464, 465, -np.inf, 1e300], [448, np.nan, np.nan, np.nan]),
        ("float8_e4m3fnuz", [247, 248, np.inf, -1e-9], [240, np.nan, np.nan, 0]),
        ("float8_e5m2", [61439, 61440], [57344, np.inf]),
        ("float8_e8m0fnu", [0, 1.49, 1.5, -1, 1e300], [2.0**-127, 1, 2, np.nan, np.nan]),
        ("int8", [2.5, 3.5, -0.5, 200, -np.inf, np.nan], [2, 4, 0, 127, -128, 0]),
        ("uint8", [-3, 254.6, 1e30], [0, 255, 255]),
        ("int32", [3e9, -3e9], [2**31 - 1, -(2**31)]),
        ("int64", [1e19, -1e19], [2**63 - 1, -(2**63)]),
        ("bool", [0, -0.0, 1e-300, np.nan], [0, 0, 1, 1]),
    ],
)
def test_what_does_not_fit_a_type(kind, name, given, expected):
    result = Trial(kind).results(ops.PointwiseAttributes, operation="identity", in_0=np.array(given, float), dtype=name)
    np.testing.assert_array_equal(result["out_0"], expected)


def test_integers_beyond_float64_stay_exact(kind):
    trial, big = Trial(kind), 2**62 + 1
    builder, a = trial.builder, trial.input([[[big, big + 2, -big, 5]]], "int64")
    results = trial.outputs(
        builder.pointwise("add", a, 1),
        builder.pointwise("cmp_gt", a, big + 1),
        builder.pointwise("relu_fwd", a),
        builder.pointwise("mul", a, 3),
        builder.reduce("amax", a, [2]),
        builder.reduce("add", builder.pointwise("min_op", a, 2**60 + 1), [2]),
        builder.pool("maxpool", a, 2),
    )
    assert [result.ravel().tolist() for result in results] == [
        [big + 1, big + 3, 1 - big, 6],
        [0, 1, 0, 0],
        [big, big + 2, 0, 5],
        [2**63 - 1, 2**63 - 1, -(2**63), 15],
        [big + 2],
        [2 * (2**60 + 1) - big + 5],
        [big + 2, 5],
    ]


def test_a_virtual_tensor_is_rounded_to_its_type(kind):
    trial = Trial(kind)
    rounded = trial.builder.pointwise("add", trial.input([2048.0]), 1.0, dtype="float16")
    assert trial.outputs(trial.builder.pointwise("sub", rounded, 2047.0, dtype="float64")) == [1.0]


def test_a_float32_sum_is_rounded_once(kind):
    trial = Trial(kind)
    x = trial.rng.uniform(0, 1, 50_000).astype(np.float32)
    (total,) = trial.outputs(trial.builder.reduce("add", trial.input(x, "float32"), [0]))
    assert total == np.float32(math.fsum(x))


def test_variance_survives_a_large_mean(kind):
    fields = {"scale": np.ones(2), "bias": np.zeros(2), "epsilon": 0.0, "normalized_dim_count": 1}
    y = Trial(kind).results(ops.LayernormAttributes, x=np.array([1e9 - 1, 1e9 + 1]), **fields)["y"]
    assert y.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("data_type", "stored", "expected"),
    [
        (DataType.FLOAT, 0.1, float(np.float32(0.1))),
        (DataType.HALF, 0.1, float(np.float16(0.1))),
        (DataType.BFLOAT16, 0.1, float(Fraction(205, 2048))),
        (DataType.FP8_E4M3, 64, 2),
        (DataType.FP8_E4M3_FNUZ, 64, 1),
        (DataType.INT8, 255, -1),
        (DataType.INT32, -7, -7),
        (DataType.BOOLEAN, True, 1),
    ],
)
def test_a_baked_scalar_has_its_tensors_type(kind, data_type, stored, expected):
    value = next((record for record, types in VALUE_TYPES.items() if data_type in types), Float8Value)(stored)
    tensors = [Tensor(0, "", data_type, [1], [1], value=value), Tensor(1, "", "double", [1], [1])]
    graph = Graph(tensors=tensors, nodes=[Node(attributes=ops.PointwiseAttributes("identity", in_0=0, out_0=1))])
    assert run(kind, graph, {})[1] == expected


@pytest.mark.parametrize("mode", ["min", "max", "amax", "add"])
def test_a_nan_reaches_the_result_of_a_reduction(kind, mode):
    trial = Trial(kind)
    (y,) = trial.outputs(trial.builder.reduce(mode, trial.input([[1, np.nan, 3], [0, 0, 0]]), [1]))
    np.testing.assert_array_equal(y.ravel(), [np.nan, 0])


def test_a_window_with_no_tap_inside(kind):
    trial = Trial(kind)
    x = trial.input([[[5.0]]])
    modes = ["maxpool", "avgpool_exclude_padding"]
    largest, mean = trial.outputs(*(trial.builder.pool(mode, x, 1, padding=1, post_padding=0) for mode in modes))
    assert (largest.ravel().tolist(), mean.ravel().tolist()) == ([np.finfo(np.float32).min, 5], [0, 5])


def test_a_scale_is_rounded_up_and_capped_and_zero_is_kept(kind):
    trial = Trial(kind)
    x = trial.input([[127.001, -63.0], [0.0, 0.0], [-1e9, 1.0]])
    results = trial.builder.add(ops.BlockScaleQuantizeAttributes, x=x, block_size=2, dtype="int8")
    y, scale = trial.outputs(results["y"], trial.builder.output(results["scale"], "float16"))
    assert scale.ravel().tolist() == [1 + 2**-10, 0, 65504]
    assert y.tolist() == [[127, -63], [0, 0], [-128, 0]]


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_quantising_what_is_not_finite_is_an_error(kind, bad):
    with pytest.raises(ArgumentValueError, match="node 0: tensor 1 holds a NaN or an infinity"):
        Trial(kind).results(ops.BlockScaleQuantizeAttributes, x=np.array([1.0, 2.0, bad]), block_size=2)


@pytest.mark.parametrize("mode", ["exp", "log", "sin", "tan", "tanh_fwd", "erf", "elu_fwd", "softplus_fwd", "gelu_fwd"])
def test_equal_inputs_give_equal_bits_wherever_they_stand(kind, mode):
    values = np.random.default_rng(0).uniform(0.01, 2, 400) * (-1 if mode == "elu_fwd" else 1)

    def in_rows_of(length):
        trial = Trial(kind, dense=True)
        x = trial.builder.input((values.size // length, length), strides=(length + 1, 1))
        trial.values[x.uid] = values.reshape(x.dims)
        return trial.outputs(trial.builder.pointwise(mode, x))[0].tobytes()

    assert in_rows_of(400) == in_rows_of(20) == in_rows_of(25) == in_rows_of(100)


def test_tanh_is_accurate_from_the_smallest_number_to_infinity(kind):
    sizes = np.concatenate([[0, 5e-324, np.inf, np.nan], np.geomspace(1e-300, 1e300, 601), np.linspace(0, 22, 2201)])
    x, trial = np.concatenate([sizes, -sizes]), Trial(kind)
    (y,) = trial.outputs(trial.builder.pointwise("tanh_fwd", trial.input(x)))
    np.testing.assert_allclose(y, np.tanh(x), rtol=1e-15, atol=0)
    assert np.signbit(y[[0, sizes.size]]).tolist() == [False, True]
