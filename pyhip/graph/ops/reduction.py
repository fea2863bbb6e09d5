"""Reductions over the axes on which the output has size 1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.flatbuffer import BOOL, Enumeration, slot
from pyhip.graph.layout import Dims, broadcasts_to
from pyhip.graph.mapping import map_into
from pyhip.graph.operation import Operation, Tensors, reads, writes
from pyhip.graph.plan import Plan
from pyhip.graph.record import require
from pyhip.graph.reducing import Fold, reduce_into


class ReductionMode(IntEnum):
    """Named as in JSON. The schema calls `MIN` and `MAX` by their aliases."""

    NOT_SET = 0
    ADD = 1
    MUL = 2
    MIN = 3
    MAX = 4
    AMAX = 5
    AVG = 6
    NORM1 = 7
    NORM2 = 8
    MUL_NO_ZEROS = 9
    MIN_OP = MIN
    MAX_OP = MAX


_FOLDS_AND_TERMS = {
    ReductionMode.ADD: (Fold.ADD, "identity"),
    ReductionMode.MUL: (Fold.MUL, "identity"),
    ReductionMode.MIN: (Fold.MIN, "identity"),
    ReductionMode.MAX: (Fold.MAX, "identity"),
    ReductionMode.AMAX: (Fold.MAX, "abs"),
    ReductionMode.AVG: (Fold.ADD, "identity"),
    ReductionMode.NORM1: (Fold.ADD, "abs"),
    ReductionMode.NORM2: (Fold.ADD, "square"),
    ReductionMode.MUL_NO_ZEROS: (Fold.MUL, "one_if_zero"),
}


@dataclass(frozen=True)
class ReductionAttributes(Operation):
    mode: ReductionMode = slot(Enumeration(ReductionMode), ReductionMode.NOT_SET)
    x: int = reads(place=None, key="in_tensor_uid")
    y: int = writes(place=None, key="out_tensor_uid")
    is_deterministic: bool = slot(BOOL, False)  # Every result is.

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        require(self.mode != ReductionMode.NOT_SET, "the reduction's mode is not set")
        return {}

    def check_outputs(self, tensors: Tensors, inferred: Mapping[str, Dims]) -> None:
        x, y = tensors[self.x], tensors[self.y]
        require(
            x.rank == y.rank and broadcasts_to(y.dims, x.dims) and y.size < x.size,
            f"{x} with dims {list(x.dims)} does not reduce to {y} with dims {list(y.dims)}. "
            "The ranks must be equal, at least one axis must shrink to 1, and the others must stay",
        )

    def plan(self, plan: Plan) -> None:
        x, y = plan.view(self.x), plan.view(self.y)
        fold, term = _FOLDS_AND_TERMS[self.mode]
        if self.mode == ReductionMode.NORM2:
            squares = plan.scratch(y.dims, order=x.order)
            reduce_into(plan, squares, fold, term, x)
            map_into(plan, y, "sqrt", squares)
        else:
            reduce_into(plan, y, fold, term, x, mean=self.mode == ReductionMode.AVG)

    def terms(self, tensors: Tensors) -> int:
        return tensors[self.x].size // tensors[self.y].size

    def draw_input(self, role: str, tensors: Tensors, rng: np.random.Generator) -> NDArray[Any] | None:
        if self.mode not in (ReductionMode.MUL, ReductionMode.MUL_NO_ZEROS):
            return None
        # Factors near ±1, or a long product would vanish and any executor would pass.
        dims = tensors[self.x].dims
        magnitudes = np.exp(rng.uniform(-1, 1, dims) / np.sqrt(self.terms(tensors)))
        return np.asarray(np.copysign(magnitudes, rng.uniform(-1, 1, dims)))
