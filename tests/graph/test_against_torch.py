"""Both executors share their formulas, so they could agree and be wrong. PyTorch in float64 is the outside witness."""

import math

import numpy as np
import pytest

from pyhip.graph import ops
from pyhip.graph.formulas import FORMULAS
from pyhip.graph.ops.pointwise import PointwiseMode
from tests.graph.harness import Trial, assert_agree, both_executors

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = both_executors
some_seeds = pytest.mark.parametrize("seed", range(4))

SETTINGS = {
    "relu": {"relu_lower_clip": -0.5, "relu_upper_clip": 1.5, "relu_lower_clip_slope": 0.25},
    "elu": {"elu_alpha": 0.75},
    "softplus": {"softplus_beta": 2.5},
    "swish": {"swish_beta": 1.5},
}
ACTIVATIONS = {
    "elu": lambda x: F.elu(x, 0.75),
    "gelu": F.gelu,
    "gelu_approx_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "relu": lambda x: (F.leaky_relu(x + 0.5, 0.25) - 0.5).clamp(max=1.5),
    "sigmoid": torch.sigmoid,
    "softplus": lambda x: F.softplus(x, 2.5, threshold=1000),
    "swish": lambda x: F.silu(1.5 * x) / 1.5,
    "tanh": torch.tanh,
}
SAME_NAME = "abs add ceil div erf exp floor log mul neg reciprocal rsqrt sin sqrt sub tan"
OTHER_MODES = {
    **{name: getattr(torch, name) for name in [*SAME_NAME.split(), "logical_and", "logical_not", "logical_or"]},
    **{f"cmp_{name}": getattr(torch, name.replace("neq", "ne")) for name in ("eq", "ge", "gt", "le", "lt", "neq")},
    "add_square": lambda a, b: torch.addcmul(a, b, b),
    "binary_select": lambda a, b, c: torch.where(c != 0, a, b),
    "gen_index": lambda a: torch.arange(a.shape[1])[:, None].expand(a.shape),
    "identity": torch.clone,
    "max_op": torch.maximum,
    "min_op": torch.minimum,
}


def leaves(*arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def gradients(output, inputs, dy):
    return torch.autograd.grad(output, inputs, torch.tensor(dy))


@pytest.mark.parametrize("mode", list(PointwiseMode)[1:], ids=lambda mode: mode.name.lower())
def test_each_pointwise_mode(kind, mode):
    trial, name = Trial(kind, mode), mode.name.lower()
    family, _, direction = name.rpartition("_")
    dims = (3, 5, 19)
    shapes = [dims, dims if direction == "bwd" else (5, 1), (3, 1, 19)][: FORMULAS[mode.name.lower()].operands]
    operands = [trial.rng.normal(0, 2, shape) for shape in shapes]
    if name.startswith(("cmp", "logical", "binary")):
        operands = [operand.round() for operand in operands]
    fields = {f"in_{position}": operand for position, operand in enumerate(operands)}
    actual = trial.results(ops.PointwiseAttributes, operation=mode, axis=1, **fields, **SETTINGS.get(family, {}))
    if direction == "bwd":
        (x,) = leaves(operands[1])
        (expected,) = gradients(ACTIVATIONS[family](x), x, operands[0])
    else:
        expected = (ACTIVATIONS[family] if direction == "fwd" else OTHER_MODES[name])(*map(torch.tensor, operands))
    assert_agree(actual["out_0"], expected)


@pytest.mark.parametrize(
    ("mode", "function"),
    [("relu_fwd", F.relu), ("elu_fwd", F.elu), ("softplus_fwd", F.softplus), ("swish_fwd", F.silu)],
)
def test_settings_default_as_in_torch(kind, mode, function):
    x = np.array([-800.0, -3.0, -0.1, 0.0, 0.5, 7.0, 800.0, np.nan])
    assert_agree(
        Trial(kind).results(ops.PointwiseAttributes, operation=mode, in_0=x)["out_0"], function(torch.tensor(x))
    )


def product(x, axes):
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


REDUCTIONS = {
    "add": lambda x, axes: x.sum(axes, keepdim=True),
    "avg": lambda x, axes: x.mean(axes, keepdim=True),
    "min": lambda x, axes: x.amin(axes, keepdim=True),
    "max": lambda x, axes: x.amax(axes, keepdim=True),
    "amax": lambda x, axes: torch.linalg.vector_norm(x, math.inf, axes, keepdim=True),
    "norm1": lambda x, axes: torch.linalg.vector_norm(x, 1, axes, keepdim=True),
    "norm2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes, keepdim=True),
    "mul": product,
    "mul_no_zeros": lambda x, axes: product(x.masked_fill(x == 0, 1), axes),
}


@some_seeds
@pytest.mark.parametrize("mode", REDUCTIONS)
def test_each_reduction(kind, mode, seed):
    trial = Trial(kind, seed)
    dims = [size + 1 for size in trial.dims(seed + 1)]
    axes = trial.rng.choice(len(dims), trial.rng.integers(len(dims)) + 1, replace=False).tolist()
    x = trial.rng.normal(size=dims) * (trial.rng.random(dims) > 0.05)
    (actual,) = trial.outputs(trial.builder.reduce(mode, trial.input(x), axes))
    assert_agree(actual, REDUCTIONS[mode](torch.tensor(x), axes))


@pytest.mark.parametrize("dims", [(100_003,), (30_011, 3), (3, 30_011), (301, 523), (7, 67, 131)], ids=str)
def test_long_and_thin_reductions_on_each_axis(kind, dims):
    trial = Trial(kind, dense=True)
    x = trial.rng.normal(1, 1, dims)
    tensor, choices = trial.input(x), [[axis] for axis in range(len(dims))] + [sorted({0, len(dims) - 1})]
    results = trial.outputs(*(trial.builder.reduce("avg", tensor, axes) for axes in choices))
    for actual, axes in zip(results, choices, strict=True):
        assert_agree(actual, torch.tensor(x).mean(axes, keepdim=True))


def test_large_maps_that_sweep_an_axis_with_a_remainder(kind):
    trial = Trial(kind, dense=True)
    x, scale, bias = (trial.rng.normal(size=dims) for dims in ((37, 61, 1031), (61, 1031), (61, 1031)))
    (y,) = trial.outputs(trial.builder.layernorm(*map(trial.input, (x, scale, bias))))
    assert_agree(y, F.layer_norm(torch.tensor(x), scale.shape, torch.tensor(scale), torch.tensor(bias)))


@some_seeds
def test_batchnorm_in_its_four_forms(kind, seed):
    rng = np.random.default_rng(seed)
    dims = (3, *Trial(kind, seed).dims(seed + 1))
    channel = (1, dims[1]) + (1,) * seed
    x, dy = rng.normal(5, 2, (2, *dims))
    scale, bias, mean, variance = rng.uniform(0.5, 2, (4, *channel))
    tensors = leaves(x, scale, bias)
    running = [torch.tensor(array).flatten() for array in (mean, variance)]
    parameters = [tensor.flatten() for tensor in tensors[1:]]

    expected = F.batch_norm(tensors[0], *running, *parameters, eps=1e-3)
    common = {"x": x, "scale": scale, "bias": bias}
    for operation, fields in (
        (ops.BatchnormInferenceAttributes, {"inv_variance": (variance + 1e-3) ** -0.5}),
        (ops.BatchnormInferenceAttributesVarianceExt, {"variance": variance, "epsilon": 1e-3}),
    ):
        assert_agree(Trial(kind, seed).results(operation, mean=mean, **common, **fields)["y"], expected)

    y, *saved = torch.native_batch_norm(tensors[0], *parameters, *running, True, 0.25, 1e-5)
    statistics = ["mean", "inv_variance", "next_running_mean", "next_running_variance"]
    fields = {"prev_running_mean": mean, "prev_running_variance": variance, "momentum": 0.25, "epsilon": 1e-5}
    forward = Trial(kind, seed).results(ops.BatchnormAttributes, also=statistics, **common, **fields)
    assert_agree(forward["y"], y)
    for role, expected in zip(statistics, [*saved, *running], strict=True):
        assert_agree(forward[role], expected.reshape(channel))

    expected_gradients = gradients(y, tensors, dy)
    for given in ({}, {role: forward[role] for role in statistics[:2]}):
        backward = Trial(kind, seed).results(ops.BatchnormBackwardAttributes, dy=dy, x=x, scale=scale, **given)
        for actual, expected in zip(backward.values(), expected_gradients, strict=True):
            assert_agree(actual, expected)


@pytest.mark.parametrize(
    ("dims", "count"), [((7,), 1), ((5, 1031), 1), ((2, 3, 4, 5), 2), ((4, 1, 3), 3), ((300, 9), 1)]
)
def test_layernorm_and_its_gradient(kind, dims, count):
    rng = np.random.default_rng(0)
    (x, dy), (scale, bias) = rng.normal(3, 2, (2, *dims)), rng.normal(size=(2, *dims[-count:]))
    tensors = leaves(x, scale, bias)
    expected = torch.native_layer_norm(tensors[0], dims[-count:], *tensors[1:], 1e-3)
    common = {"x": x, "scale": scale, "normalized_dim_count": count}
    forward = Trial(kind).results(
        ops.LayernormAttributes, bias=bias, epsilon=1e-3, also=["mean", "inv_variance"], **common
    )
    for actual, wanted in zip(forward.values(), expected, strict=True):
        assert_agree(actual, wanted)
    expected_gradients = gradients(expected[0], tensors, dy)
    for given in ({"epsilon": 1e-3}, {"mean": forward["mean"], "inv_variance": forward["inv_variance"]}):
        backward = Trial(kind, 1).results(ops.LayernormBackwardAttributes, dy=dy, **common, **given)
        for actual, wanted in zip(backward.values(), expected_gradients, strict=True):
            assert_agree(actual.reshape(wanted.shape), wanted)


@pytest.mark.parametrize(("dims", "count"), [((5, 523), 1), ((2, 3, 4, 5), 2), ((1, 3, 4), 2)])
@pytest.mark.parametrize("with_bias", [False, True])
def test_rmsnorm_and_its_gradient(kind, dims, count, with_bias):
    rng = np.random.default_rng(0)
    (x, dy), (scale, bias) = (
        rng.normal(1, 2, (2, *dims)),
        rng.normal(size=(2, *[1] * (len(dims) - count), *dims[-count:])),
    )
    tensors = leaves(x, scale, bias)
    y = F.rms_norm(tensors[0], dims[-count:], tensors[1].reshape(dims[-count:]), 1e-3) + tensors[2] * with_bias
    fields = {"x": x, "scale": scale, "bias": bias if with_bias else None}
    forward = Trial(kind).results(ops.RMSNormAttributes, epsilon=1e-3, also=["inv_rms"], **fields)
    assert_agree(forward["y"], y)
    fields = {"x": x, "scale": scale, "inv_rms": forward["inv_rms"], "also": ["dbias"] * with_bias}
    backward = Trial(kind, 1).results(ops.RMSNormBackwardAttributes, dy=dy, **fields)
    assert len(backward) == 2 + with_bias
    for actual, wanted in zip(backward.values(), gradients(y, tensors, dy), strict=False):
        assert_agree(actual, wanted)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("mode", ["maxpool", "avgpool_exclude_padding", "avgpool_include_padding"])
def test_pooling_with_its_index_and_gradient(kind, mode, seed):
    trial, axes = Trial(kind, seed), seed % 3 + 1
    window, stride = trial.dims(axes, 4), trial.dims(axes, 3)
    padding = [size // 2 for size in window]
    x = trial.rng.integers(
        -3, 3, (*[(2, 3), (5, 1), (1, 67)][seed // 2], *(size + 3 for size in trial.dims(axes)))
    ).astype(float)  # Many ties.
    (tensor,) = leaves(x)
    if mode == "maxpool":
        y, index = getattr(F, f"max_pool{axes}d")(tensor, window, stride, padding, return_indices=True)
    else:
        y = getattr(F, f"avg_pool{axes}d")(tensor, window, stride, padding, count_include_pad="include" in mode)
    settings = {"window": window, "stride": stride, "pre_padding": padding, "post_padding": padding}
    settings.update(resample_mode=mode, padding_mode="neg_inf_pad")
    forward = trial.results(ops.ResampleFwdAttributes, x=x, also=["index"] * (mode == "maxpool"), **settings)
    assert_agree(forward["y"], y)

    trial, dy = Trial(kind, seed + 1), trial.rng.normal(size=y.shape)
    if mode == "maxpool":
        assert_agree(forward["index"], index)
        settings["index"] = trial.input(forward["index"], "int32")
    backward = trial.results(ops.ResampleBwdAttributes, dy=dy, dims={"dx": x.shape}, **settings)
    assert_agree(backward["dx"], gradients(y, tensor, dy)[0])


@pytest.mark.parametrize("seed", range(6))
def test_maxpool_with_unequal_zero_padding(kind, seed):
    trial = Trial(kind, seed)
    x = trial.rng.integers(-4, 2, (2, 3, 5, 6)).astype(float)
    top, bottom, left, right = (size - 1 for size in trial.dims(4, 4))
    y, index = F.max_pool2d(F.pad(torch.tensor(x), (left, right, top, bottom)), (3, 2), (1, 2), return_indices=True)
    positions = F.pad(torch.arange(30).reshape(5, 6), (left, right, top, bottom), value=-1).flatten()
    settings = {"window": (3, 2), "stride": (1, 2), "pre_padding": (top, left), "post_padding": (bottom, right)}
    settings.update(resample_mode="maxpool", padding_mode="zero_pad")
    forward = trial.results(ops.ResampleFwdAttributes, x=x, also=["index"], **settings)
    assert_agree(forward["y"], y)
    assert_agree(forward["index"], positions[index])


def spread(scale, blocks, dims):
    for axis, block in enumerate(blocks):
        scale = scale.repeat_interleave(block, axis).narrow(axis, 0, dims[axis])
    return scale


@pytest.mark.parametrize(("dims", "blocks"), [((3, 64), (1, 32)), ((2, 7, 10), (1, 3, 4)), ((5, 3), (8, 1))])
@pytest.mark.parametrize("negative", [False, True])
def test_dequantize(kind, dims, blocks, negative):
    trial = Trial(kind)
    x = trial.rng.normal(size=dims)
    scale = trial.rng.normal(size=[math.ceil(size / block) for size, block in zip(dims, blocks, strict=True)])
    fields = {"block_size": blocks[blocks[0] == 1 :], "is_negative_scale": negative, "dtype": "float64"}
    y = trial.results(ops.BlockScaleDequantizeAttributes, x=x, scale=scale, **fields)["y"]
    factors = spread(torch.tensor(scale), blocks, dims)
    assert_agree(y, torch.tensor(x) * (torch.exp2(-factors) if negative else factors))


@pytest.mark.parametrize(("dims", "axis"), [((3, 64), 1), ((3, 70), 1), ((45, 4), 0)])
def test_quantize_to_mxfp8(kind, dims, axis):
    trial = Trial(kind)
    x = torch.tensor(trial.rng.normal(size=dims) * 10.0 ** trial.rng.integers(-3, 4, dims)).float().double()
    results = trial.results(ops.BlockScaleQuantizeAttributes, x=x.numpy(), block_size=32, axis=axis)
    peaks = torch.stack([block.abs().amax(axis) for block in x.split(32, axis)], axis)
    scale = torch.exp2(torch.log2(peaks / 448).ceil())
    assert_agree(results["scale"], scale)
    blocks = [32 if each == axis else 1 for each in range(2)]
    assert_agree(results["y"], (x / spread(scale, blocks, dims)).to(torch.float8_e4m3fn).double())
