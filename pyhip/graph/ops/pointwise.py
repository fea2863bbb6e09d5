"""Element-wise operations. Each mode is one entry of hipkern/formulas.h."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.flatbuffer import FLOAT32, INT64, Enumeration, slot
from pyhip.graph.formulas import FORMULAS
from pyhip.graph.layout import Dims, broadcast_dims, broadcasts_to
from pyhip.graph.mapping import map_into
from pyhip.graph.operands import are_integers
from pyhip.graph.operation import POSITIVE, Operation, Tensors, reads, writes
from pyhip.graph.plan import Plan
from pyhip.graph.record import require
from pyhip.graph.tensor import DataType

# The fields that formulas take, in their order, with their defaults. A mode has those that start with its first word.
_SETTINGS = {
    "relu_lower_clip": 0.0,
    "relu_upper_clip": float(np.finfo(np.float32).max),
    "relu_lower_clip_slope": 0.0,
    "elu_alpha": 1.0,
    "softplus_beta": 1.0,
    "swish_beta": 1.0,
}
_POSITIVE_OPERANDS = {"div": "in_1", "log": "in_0", "reciprocal": "in_0", "rsqrt": "in_0", "sqrt": "in_0"}


class PointwiseMode(IntEnum):
    """Its members are the modes of hipkern/formulas.h."""

    _ignore_ = "_name _formula"
    UNSET = 0
    for _name, _formula in FORMULAS.items():
        if _formula.mode:
            vars()[_name.upper()] = _formula.mode


@dataclass(frozen=True)
class PointwiseAttributes(Operation):
    """In the backward modes, `in_0` is the incoming gradient and `in_1` the forward input."""

    operation: PointwiseMode = slot(Enumeration(PointwiseMode), PointwiseMode.UNSET, place="inputs")
    relu_lower_clip: float | None = slot(FLOAT32, None, place="inputs")
    relu_upper_clip: float | None = slot(FLOAT32, None, place="inputs")
    relu_lower_clip_slope: float | None = slot(FLOAT32, None, place="inputs")
    axis: int | None = slot(INT64, None, place="inputs", key="axis_tensor_uid")  # An axis, whatever the key says.
    in_0: int = reads()
    in_1: int | None = reads(optional=True)
    in_2: int | None = reads(optional=True)
    out_0: int = writes()
    swish_beta: float | None = slot(FLOAT32, None, place="inputs")
    elu_alpha: float | None = slot(FLOAT32, None, place="inputs")
    softplus_beta: float | None = slot(FLOAT32, None, place="inputs")

    @property
    def _mode(self) -> str:
        return self.operation.name.lower()

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        mode, given = self._mode, list(self.inputs())
        require(self.operation != PointwiseMode.UNSET, "the pointwise operation is unset")
        wanted = ["in_0", "in_1", "in_2"][: FORMULAS[mode].operands]
        require(given == wanted, f"{mode} takes {', '.join(wanted)}, but is given {', '.join(given)}")
        return {"out_0": broadcast_dims(*(tensors[uid].dims for uid in self.inputs().values()))}

    def check_outputs(self, tensors: Tensors, inferred: Mapping[str, Dims]) -> None:
        out = tensors[self.out_0]
        for role, uid in self.inputs().items():
            dims = tensors[uid].dims
            require(
                broadcasts_to(dims, out.dims),
                f"{role} is {tensors[uid]} with dims {list(dims)}, which do not broadcast to {list(out.dims)} of {out}",
            )
        if self._mode == "gen_index":
            require(self.axis in range(out.rank), f"gen_index needs an axis from 0 to {out.rank - 1}, not {self.axis}")

    def plan(self, plan: Plan) -> None:
        out = plan.view(self.out_0)
        if self._mode == "gen_index":
            dims = [size if axis == self.axis else 1 for axis, size in enumerate(out.dims)]
            map_into(plan, out, "gen_index", plan.constant(np.arange(math.prod(dims), dtype=np.int64)).with_ones(dims))
            return
        settings = [
            default if getattr(self, name) is None else getattr(self, name)
            for name, default in _SETTINGS.items()
            if name.partition("_")[0] == self._mode.partition("_")[0]
        ]
        name, operands = self._mode, [plan.view(uid) for uid in self.inputs().values()]
        # Large integers stay exact only in a launch that has no floats, so truth values pass through a boolean.
        has_int64 = any(view.data_type == DataType.INT64 for view in operands)
        if has_int64 and name == "binary_select" and not are_integers(operands[2]):
            mask, operands[2] = operands[2], plan.scratch(operands[2].dims, DataType.BOOLEAN)
            map_into(plan, operands[2], "identity", mask)
        elif has_int64 and name.startswith("cmp_") and not are_integers(out):
            truth = plan.scratch(out.dims, DataType.BOOLEAN, out.order)
            map_into(plan, truth, name, *operands)
            name, operands = "identity", [truth]
        map_into(plan, out, name, *operands, settings=settings)

    def output_type(self, role: str, tensors: Tensors) -> DataType:
        if self._mode.startswith(("cmp_", "logical_")):
            return DataType.BOOLEAN
        if self._mode == "gen_index":
            return DataType.INT32
        # A scalar takes the type of the tensor that it is combined with, and a selection that of its values.
        values = [tensors[uid] for uid in (self.in_0, self.in_1) if uid is not None]
        return max(values, key=lambda tensor: tensor.size).data_type

    def may_overwrite(self) -> set[tuple[int, int]]:
        return {(uid, self.out_0) for uid in self.inputs().values()}

    def draw_input(self, role: str, tensors: Tensors, rng: np.random.Generator) -> NDArray[Any] | None:
        if _POSITIVE_OPERANDS.get(self._mode) != role:
            return None
        return rng.uniform(*POSITIVE, tensors[self.inputs()[role]].dims)
