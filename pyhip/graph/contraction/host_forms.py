"""The ways to lay a contraction out for hipkern/contract_host.hip, and a model of what each costs a core."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from pyhip.graph.contraction.problem import Axis, Contraction, Kind, Role, count, inner_first
from pyhip.runtime.shapes import ceil_div, round_up

WIDTH = 8  # The lanes of the widest vector. The model takes it for every processor, so that all choose alike.
TYPICAL_SIDE = 192  # Of a tile.
CACHE_LINE_BYTES = 64
# In cycles, for one vector.
_DENSE, _SCATTERED, _TRANSPOSING, _CACHE_MISS = 2, 8, 3, 4
_MULTIPLYING, _MULTIPLYING_IN_DOT = 0.5, 0.6
# In cycles: starting a task, and adding up the strands of a vector of dot products.
_TASK, _STRANDS = 300, 20


class Form(IntEnum):
    """Numbered as in the kernel."""

    OUTER = 0
    PAIRED = 1
    INNER = 2


STEP_TERMS = {Form.OUTER: 144, Form.PAIRED: 16, Form.INNER: 256}  # At most. A strip then fits the first-level cache.


class Arrangement(NamedTuple):
    """The kernel's `HostJob` explains the fields. Each list of axes starts with the innermost."""

    form: Form
    roles: tuple[Role, Role]
    batch: list[Axis]
    lanes: list[Axis]
    columns: list[Axis]
    depth: list[Axis]
    along_depth: tuple[bool, bool]
    cycles: float  # Of one core, for the whole problem.


def arrangements(problem: Contraction) -> Iterator[Arrangement]:
    batch = inner_first(problem.along(Kind.BATCH), "left")
    rows, columns = problem.along(Kind.ROW), problem.along(Kind.COLUMN)
    for depth in _orders(problem.along(Kind.DEPTH), "left", "right"):
        for across in _orders(columns, "right"):
            for down in _orders(rows, "out", "left"):
                yield _arrange(problem, Form.OUTER, ("left", "right"), batch, down, across, depth)
                yield _arrange(problem, Form.INNER, ("left", "right"), batch, down, across, depth)
        for down in _orders(columns, "out", "right"):
            yield _arrange(problem, Form.OUTER, ("right", "left"), batch, down, inner_first(rows, "left"), depth)
        for kept in _orders(problem.kept, "out", "left"):
            yield _arrange(problem, Form.PAIRED, ("left", "right"), [], kept, [], depth)


def _orders(axes: Sequence[Axis], *roles: Role) -> list[list[Axis]]:
    """The different orders that the axes have in the memory of these operands."""
    return [list(order) for order in dict.fromkeys(tuple(inner_first(axes, role)) for role in roles)]


def _arrange(
    problem: Contraction,
    form: Form,
    roles: tuple[Role, Role],
    batch: list[Axis],
    lanes: list[Axis],
    columns: list[Axis],
    depth: list[Axis],
) -> Arrangement:
    terms, lane_vectors = count(depth), ceil_div(count(lanes), WIDTH)
    tiles_down, tiles_across = (ceil_div(count(axes), TYPICAL_SIDE) for axes in (lanes, columns))

    def packing(role: Role, lines: list[Axis], needs_lanes: bool) -> tuple[float, bool]:
        """The cycles of the cheaper way, and whether that is along the depth."""
        vectors = ceil_div(terms, WIDTH) * (round_up(count(lines), WIDTH) if needs_lanes else count(lines))
        by_depth = vectors * (_vector_cycles(problem, role, depth) + _TRANSPOSING * needs_lanes), True
        by_lines = terms * ceil_div(count(lines), WIDTH) * _vector_cycles(problem, role, lines), False
        return by_depth if form == Form.INNER else min(by_depth, by_lines)

    first, first_along_depth = packing(roles[0], lanes, form != Form.INNER)
    second, second_along_depth = packing(roles[1], lanes if form == Form.PAIRED else columns, form == Form.PAIRED)
    if form == Form.INNER:
        dots = round_up(terms, WIDTH) * _MULTIPLYING_IN_DOT + _STRANDS * ceil_div(terms, STEP_TERMS[form])
        multiplying = lane_vectors * count(columns) * dots
    else:
        # A multiply-add waits 4 cycles for the one before it.
        multiplying = terms * max(lane_vectors * count(columns) * _MULTIPLYING, 4 * ceil_div(lane_vectors, 3))
    storing = count(columns) * lane_vectors * 2 * _vector_cycles(problem, "out", lanes)
    packings = first * tiles_across + second * (1 if form == Form.PAIRED else tiles_down)
    cycles = count(batch) * (packings + multiplying + storing + _TASK * tiles_down * tiles_across)
    return Arrangement(form, roles, batch, lanes, columns, depth, (first_along_depth, second_along_depth), cycles)


def _vector_cycles(problem: Contraction, role: Role, axes: Sequence[Axis]) -> float:
    """The mean cost of moving a vector that follows `axes`."""
    run, itemsize = 1, problem.origin(role).itemsize
    for axis in axes:
        if axis.stride(role) != run:
            break
        run *= axis.extent
    broken = 0 if run % WIDTH == 0 or run == count(axes) else min((WIDTH - 1) / run, 1)
    step_bytes = abs(axes[0].stride(role)) * itemsize if axes else 0
    return _DENSE + broken * (_SCATTERED - _DENSE) + _CACHE_MISS * min(step_bytes / CACHE_LINE_BYTES, 1)
