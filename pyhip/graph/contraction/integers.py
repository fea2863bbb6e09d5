"""Contraction of integers whose sums float64 might not hold exactly."""

from __future__ import annotations

from pyhip.graph.contraction import structs
from pyhip.graph.contraction.problem import Contraction, Kind, count, inner_first
from pyhip.graph.operands import are_integers
from pyhip.graph.plan import Plan
from pyhip.graph.tensor import ELEMENTS
from pyhip.runtime.streaming import streaming_kernel

_BYTES_PER_TERM = 64  # A term takes about as long as this much memory traffic.


def outgrow_float64(problem: Contraction) -> bool:
    if not are_integers(problem.left, problem.right):
        return False
    product_bits = sum(8 * ELEMENTS[view.data_type].itemsize for view in (problem.left, problem.right))
    return problem.count(Kind.DEPTH) << product_bits > 1 << 53


def contract(plan: Plan, problem: Contraction) -> None:
    kernel = streaming_kernel(plan.device, "contract_integers", "contract_integers")
    sums = structs.sums(problem, inner_first(problem.along(Kind.DEPTH), "left"))
    outputs = structs.index(problem, inner_first(problem.kept, "out"))
    plan.launch(kernel.kernel, kernel.blocks_for(count(problem.axes) * _BYTES_PER_TERM), sums, outputs)
