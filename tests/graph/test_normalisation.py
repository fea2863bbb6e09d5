"""Layernorm and RMSNorm have two ways, chosen by size. Each is forced here, and checked against the definition."""

import numpy as np
import pytest

from pyhip.graph import normalising, ops
from tests.graph.harness import Trial, assert_agree, both_executors

pytestmark = [
    both_executors,
    pytest.mark.parametrize("dense", [True, False]),
    pytest.mark.parametrize(
        ("dims", "count"), [((3, 8200), 1), ((37, 264), 1), ((2, 3, 11, 45), 2), ((300, 9), 1), ((1, 2, 3), 2)]
    ),
]


@pytest.fixture(autouse=True, params=["in one launch", "pass by pass"])
def _way(request, monkeypatch):
    monkeypatch.setattr(normalising, "_pays", lambda *_: request.param == "in one launch")


def by_definition(dims, count, is_centred):
    rng, inner = np.random.default_rng(0), tuple(range(len(dims) - count, len(dims)))
    outer = tuple(range(len(dims) - count))
    x, dy = rng.normal(3, 2, (2, *dims))
    scale, bias = rng.normal(size=(2, *[1] * len(outer), *dims[-count:]))
    mean = x.mean(inner, keepdims=True) * is_centred
    inverse = (np.square(x - mean).mean(inner, keepdims=True) + 1e-3) ** -0.5
    x_hat, g = (x - mean) * inverse, dy * scale
    dx = inverse * (g - g.mean(inner, keepdims=True) * is_centred - x_hat * (g * x_hat).mean(inner, keepdims=True))
    inputs = {"x": x, "scale": scale}
    forward = {"y": x_hat * scale + bias, "mean": mean, "inv_variance": inverse, "inv_rms": inverse}
    backward = {"dx": dx, "dscale": (dy * x_hat).sum(outer, keepdims=True), "dbias": dy.sum(outer, keepdims=True)}
    return inputs, bias, dy, forward | backward


def check(results, expected, roles):
    assert set(results) == set(roles.split())
    for role, actual in results.items():
        assert_agree(actual, expected[role])


def test_layernorm(kind, dense, dims, count):
    inputs, bias, dy, expected = by_definition(dims, count, is_centred=True)
    inputs["normalized_dim_count"], statistics = count, {role: expected[role] for role in ("mean", "inv_variance")}
    forward = Trial(kind, 0, dense).results(ops.LayernormAttributes, bias=bias, epsilon=1e-3, also=statistics, **inputs)
    check(forward, expected, "y mean inv_variance")
    for given in ({"epsilon": 1e-3}, statistics):
        backward = Trial(kind, 1, dense).results(ops.LayernormBackwardAttributes, dy=dy, **inputs, **given)
        check(backward, expected, "dx dscale dbias")


def test_rmsnorm(kind, dense, dims, count):
    inputs, bias, dy, expected = by_definition(dims, count, is_centred=False)
    forward = Trial(kind, 0, dense).results(ops.RMSNormAttributes, bias=bias, epsilon=1e-3, also=["inv_rms"], **inputs)
    check(forward, expected, "y inv_rms")
    backward = Trial(kind, 1, dense).results(
        ops.RMSNormBackwardAttributes, dy=dy, inv_rms=expected["inv_rms"], **inputs
    )
    check(backward, expected, "dx dscale")
