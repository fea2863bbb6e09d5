"""Contraction on a device: picks the fastest kernel, and splits the depth if the output cannot fill the device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pyhip.graph.contraction import direct, tiled
from pyhip.graph.contraction.method import Method
from pyhip.graph.contraction.partial_sums import through_partial_sums
from pyhip.graph.contraction.problem import Contraction, Kind, count, inner_first
from pyhip.graph.plan import Plan
from pyhip.runtime.shapes import ceil_div, round_up

_MAX_BLOCKS = 1 << 24  # AMD counts a grid's threads in 32 bits.
_MAX_SPLIT_DEPTH = 1 << 30  # The kernels count a split's terms in 31.
_MAX_PARTIAL_SUMS = 1 << 24
_SPLIT_GRAIN = 32  # Terms. The tiled kernel wastes the rest of a step.
# What adding up the splits costs on an H100.
_FOLD_NS, _FOLD_NS_PER_SUM = 3500, 0.003


def contract(plan: Plan, problem: Contraction) -> None:
    method, splits = choose(plan, problem)
    outputs, widest = count(problem.kept), method.too_wide()
    if widest is not None and widest.out:
        parts = problem.halves(widest)
    elif method.blocks * splits > _MAX_BLOCKS or (widest is not None and 2 * outputs > _MAX_PARTIAL_SUMS):
        parts = problem.halves(max(problem.kept))
    elif widest is not None:
        with through_partial_sums(plan, problem, 2, inner_first(problem.kept, "out")) as (partial, stride):
            for number, half in enumerate(partial.halves(widest)):
                _contract_part(plan, replace(half, out=half.out.shifted(number * stride)))
        return
    elif not (parts := method.better_parts()):
        _launch(plan, problem, method, splits)
    for part in parts:
        _contract_part(plan, part)


def _contract_part(plan: Plan, part: Contraction) -> None:
    with plan.scope():
        contract(plan, part.simplified())


def choose(plan: Plan, problem: Contraction) -> tuple[Method, int]:
    """It goes by a model and not by trials, so the order of a sum, and with it its bits, is the same in every run."""
    methods = [direct.Direct(plan.device, problem), *tiled.methods(plan.device, problem)]
    depth, outputs = problem.count(Kind.DEPTH), count(problem.kept)

    def nanoseconds(choice: tuple[Method, int]) -> float:
        method, splits = choice
        folding = _FOLD_NS + _FOLD_NS_PER_SUM * outputs * splits if splits > 1 else 0
        return method.nanoseconds(method.blocks * splits, _split_depth(depth, splits)) + folding

    choices = ((method, splits) for method in methods for splits in _splits_to_try(method, depth, outputs))
    return min(choices, key=nanoseconds)


def _splits_to_try(method: Method, depth: int, outputs: int) -> Iterator[int]:
    """The fewest that are allowed, and those that just fill the device a whole number of times."""
    fewest = ceil_div(depth, _MAX_SPLIT_DEPTH)
    yield fewest
    for splits in {
        *range(2, 9),
        *(int(rounds * method.resident_blocks / method.blocks) for rounds in (0.5, 1, 2, 3, 4)),
    }:
        if fewest < splits <= min(depth // _SPLIT_GRAIN, _MAX_PARTIAL_SUMS // outputs):
            yield splits


def _split_depth(depth: int, splits: int) -> int:
    return round_up(ceil_div(depth, splits), _SPLIT_GRAIN)


def _launch(plan: Plan, problem: Contraction, method: Method, splits: int) -> None:
    depth = problem.count(Kind.DEPTH)
    split_depth = _split_depth(depth, splits)
    splits = ceil_div(depth, split_depth)
    with through_partial_sums(plan, problem, splits, inner_first(problem.kept, "out")) as (partial, stride):
        plan.launch(method.kernel, method.blocks * splits, method.job(partial, split_depth, stride))
