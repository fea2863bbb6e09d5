"""Plans sums of products. This is the only step in which the two executors differ."""

from __future__ import annotations

from pyhip.graph.contraction import device, host, integers
from pyhip.graph.contraction.problem import Axis, Contraction, Image, Kind
from pyhip.graph.contraction.structs import MAX_INDEX_AXES
from pyhip.graph.plan import Plan

__all__ = ["Axis", "Contraction", "Image", "contract"]


def contract(plan: Plan, problem: Contraction) -> None:
    """Add the steps that compute `problem`. Their scratch memory is bounded, and free again afterwards."""
    problem = problem.simplified()
    if len(problem.kept) > MAX_INDEX_AXES:
        shortest = problem.axes.index(min(problem.kept))
        for piece in problem.pieces([1 if n == shortest else axis.extent for n, axis in enumerate(problem.axes)]):
            contract(plan, piece)
        return
    assert len(problem.along(Kind.DEPTH)) <= MAX_INDEX_AXES
    with plan.scope():
        if integers.outgrow_float64(problem):
            integers.contract(plan, problem)
        elif plan.on_host:
            host.contract(plan, problem)
        else:
            device.contract(plan, problem)
