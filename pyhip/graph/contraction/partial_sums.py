"""Adds up the parts into which a depth was split, in a fixed order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pyhip.graph.contraction.problem import Axis, Contraction, Kind
from pyhip.graph.plan import Plan
from pyhip.graph.reducing import Fold, reduce_into


@contextmanager
def through_partial_sums(
    plan: Plan, problem: Contraction, parts: int, kept: Sequence[Axis]
) -> Iterator[tuple[Contraction, int]]:
    """Gives the problem with the first of `parts` float64 outputs, and the stride to the next. Then adds them up.

    `kept` has the output's axes in the order that they take in those outputs, innermost first.
    """
    if parts == 1:
        yield problem, 0
        return
    kept = kept[::-1]
    out = problem.view("out", kept)
    partials = plan.scratch((parts, *out.dims))
    redirected = (axis._replace(out=stride) for axis, stride in zip(kept, partials.strides[1:], strict=True))
    yield replace(problem, out=partials, axes=(*redirected, *problem.along(Kind.DEPTH))), partials.strides[0]
    reduce_into(plan, out.broadcast_to((1, *out.dims)), Fold.ADD, "identity", partials)
