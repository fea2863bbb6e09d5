"""Attention and its gradient as matrix products and a softmax, one box of scores at a time to bound the memory.

Every view has five axes: batch, head, query, key and feature. It has size 1 on those that its tensor lacks.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from pyhip.graph.boxes import boxes, fitting
from pyhip.graph.contraction import Contraction, contract
from pyhip.graph.mapping import map_into
from pyhip.graph.plan import Plan
from pyhip.graph.reducing import Fold, reduce_into
from pyhip.graph.softmax import Box, Softmax
from pyhip.graph.view import View

# The most elements in any scratch array. The host's should stay in its cache, and a device's must fill the device.
_HOST_ELEMENTS, _DEVICE_ELEMENTS = 1 << 22, 3 << 24
_HOST_BAND_QUERIES = 256  # Only whole boxes skip the keys that a band hides.


def forward(plan: Plan, softmax: Softmax, q: View, k: View, v: View, o: View) -> None:
    _, _, queries, keys = softmax.dims
    limit, per_query = _limit(plan), max(keys, v.dims[4])
    is_banded = min(softmax.reach_back, softmax.reach_ahead) < keys
    most_queries = _HOST_BAND_QUERIES if plan.on_host and is_banded else queries
    (queries,) = fitting([queries], min(limit // per_query, most_queries))
    for whole in _boxes(softmax, k, v, limit // (queries * per_query), queries, keys):
        box = softmax.near_diagonal(whole)
        with plan.scope():
            out = softmax.cut(o, box)
            weights = _products(plan, box, softmax.cut(q, box), softmax.cut(k, box))
            divisors, sums = plan.scratch((*box.dims[:3], 1, 1)), plan.scratch(out.dims)
            softmax.launch(plan, "attention_weights", box, weights, divisors)
            contract(plan, Contraction.of(sums, weights, softmax.cut(v, box), skips_zeros=True))
            map_into(plan, out, "div", sums, divisors)


def backward(plan: Plan, softmax: Softmax, inputs: Mapping[str, View], gradients: Mapping[str, View]) -> None:
    """Views are by role. A part of a gradient is summed in float64, and stored after the last box that adds to it."""
    _, _, queries, keys = softmax.dims
    # There are two arrays of scores.
    limit, features = _limit(plan) // 2, max(inputs["k"].dims[4], inputs["v"].dims[4])
    (keys,) = fitting([keys], limit // features)
    (queries,) = fitting([queries], limit // max(keys, features))
    per_head = max(queries * keys, queries * features, keys * features)
    order = _boxes(softmax, inputs["k"], inputs["v"], limit // per_head, queries, keys)

    # A pass serves each gradient whose parts it finishes one after another. Usually the first serves them all.
    waiting = dict(gradients)
    while waiting:
        leader = next(iter(waiting.values()))
        order.sort(key=lambda box: softmax.cut(leader, box).offset)
        served = {role: view for role, view in waiting.items() if _in_runs([softmax.cut(view, box) for box in order])}
        with plan.scope():
            _backward_pass(plan, softmax, inputs, served, order)
        waiting = {role: view for role, view in waiting.items() if role not in served}


def _backward_pass(
    plan: Plan, softmax: Softmax, inputs: Mapping[str, View], gradients: Mapping[str, View], order: Sequence[Box]
) -> None:
    parts = {role: [softmax.cut(view, box) for box in order] for role, view in gradients.items()}
    totals = {role: plan.scratch(max(parts[role], key=lambda part: part.size).dims) for role in gradients}
    for number, box in enumerate(order):
        q, k, v, o, do = (softmax.cut(inputs[role], box) for role in ("q", "k", "v", "o", "do"))
        with plan.scope():
            probabilities, slopes = _products(plan, box, q, k), _products(plan, box, do, v)
            means = plan.scratch((*box.dims[:3], 1, 1))
            reduce_into(plan, means, Fold.ADD, "mul", do, o)
            softmax.launch(plan, "attention_gradients", box, probabilities, slopes, means)
            factors = {"dq": (slopes, k), "dk": (slopes, q), "dv": (probabilities, do), "dbias": (slopes,)}
            for role, views in parts.items():
                part, total = views[number], totals[role].reused_as(views[number].dims)
                _add_up(plan, total, factors[role], is_first=number == 0 or views[number - 1] != part)
                if views[number + 1 : number + 2] == [part]:
                    continue
                if role in ("dq", "dk"):
                    map_into(plan, part, "mul", total, softmax.scale)
                else:
                    map_into(plan, part, "identity", total)


def _add_up(plan: Plan, total: View, factors: Sequence[View], is_first: bool) -> None:
    """Add the product of one or two factors to `total`, over the axes that it lacks."""
    with plan.scope():
        addend = total if is_first else plan.scratch(total.dims)
        if len(factors) == 1:
            reduce_into(plan, addend, Fold.ADD, "identity", *factors)
        else:
            contract(plan, Contraction.of(addend, *factors, skips_zeros=True))
        if not is_first:
            map_into(plan, total, "add", total, addend)


def _products(plan: Plan, box: Box, of_queries: View, of_keys: View) -> View:
    products = plan.scratch((*box.dims, 1))
    contract(plan, Contraction.of(products, of_queries, of_keys))
    return products


def _limit(plan: Plan) -> int:
    return _HOST_ELEMENTS if plan.on_host else _DEVICE_ELEMENTS


def _boxes(softmax: Softmax, k: View, v: View, most_heads: int, queries: int, keys: int) -> list[Box]:
    """`most_heads` counts those of all batches in a box."""
    heads, batch = fitting(softmax.dims[1::-1], most_heads)
    # The query heads of a box share one head of K, or they are all that use some. The same goes for V.
    groups = [softmax.dims[1] // view.dims[1] for view in (k, v)]
    while any(max(heads, group) % min(heads, group) for group in groups):
        heads -= 1
    return [Box(*ranges) for ranges in boxes(softmax.dims, (batch, heads, queries, keys))]


def _in_runs(parts: Sequence[View]) -> bool:
    """Whether equal parts are adjacent."""
    return sum(1 for _ in itertools.groupby(parts)) == len(set(parts))
