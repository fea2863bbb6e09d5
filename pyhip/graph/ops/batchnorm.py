"""Batch normalisation: statistics for each channel (axis 1), taken over all other axes."""

from __future__ import annotations

from dataclasses import dataclass

from pyhip.flatbuffer import INT64, Vector, slot
from pyhip.graph.layout import Dims
from pyhip.graph.limits import MAX_RANK, MAX_TENSORS
from pyhip.graph.mapping import map_into
from pyhip.graph.operation import (
    POSITIVE,
    Tensors,
    reads,
    require_rank,
    require_together,
    writes,
)
from pyhip.graph.ops.normalisation import Axes, Normalisation, reads_epsilon
from pyhip.graph.plan import Plan
from pyhip.graph.record import require
from pyhip.graph.view import View

# They carry partial statistics between GPUs, and play no part in the formulas.
_PEER_STATS = Vector(INT64, MAX_TENSORS)


class _Batchnorm(Normalisation):
    def axes(self, tensors: Tensors) -> Axes:
        x = tensors[self.x]
        require_rank("x", x, 2, MAX_RANK)
        channels = (1, x.dims[1]) + (1,) * (x.rank - 2)
        return Axes(statistic=channels, parameter=channels)


@dataclass(frozen=True)
class BatchnormInferenceAttributes(_Batchnorm):
    x: int = reads()
    mean: int = reads()
    inv_variance: int = reads(between=POSITIVE)
    scale: int = reads()
    bias: int = reads()
    y: int = writes()


@dataclass(frozen=True)
class BatchnormInferenceAttributesVarianceExt(_Batchnorm):
    x: int = reads()
    mean: int = reads()
    variance: int = reads(between=POSITIVE)
    scale: int = reads()
    bias: int = reads()
    y: int = writes()
    epsilon: int = reads_epsilon()


@dataclass(frozen=True)
class BatchnormAttributes(_Batchnorm):
    """Training: the statistics come from x."""

    x: int = reads()
    scale: int = reads()
    bias: int = reads()
    epsilon: int = reads_epsilon()
    peer_stats_tensor_uid: tuple[int, ...] = slot(_PEER_STATS, (), place="inputs")
    prev_running_mean: int | None = reads(optional=True)
    prev_running_variance: int | None = reads(optional=True, between=POSITIVE)
    momentum: int | None = reads(optional=True, scalar=True, between=(0.05, 0.2))
    y: int = writes()
    mean: int | None = writes(optional=True, statistic=True)
    inv_variance: int | None = writes(optional=True, statistic=True)
    next_running_mean: int | None = writes(optional=True, statistic=True)
    next_running_variance: int | None = writes(optional=True, statistic=True)

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        require_together(self, "next_running_mean", "next_running_variance")
        require(
            self.next_running_mean is None
            or None not in (self.prev_running_mean, self.prev_running_variance, self.momentum),
            "the next running statistics need prev_running_mean, prev_running_variance and momentum",
        )
        return super().output_dims(tensors)

    def _plan_forward(self, plan: Plan, known: dict[str, View], wanted: dict[str, View]) -> None:
        super()._plan_forward(plan, known, wanted)
        if self.next_running_mean is None:
            return
        count = known["x"].size // known["mean"].size
        for statistic, correction in (("mean", 1.0), ("variance", count / max(count - 1, 1))):
            operands = (known[f"prev_running_{statistic}"], known[statistic], known["momentum"])
            map_into(plan, wanted[f"next_running_{statistic}"], "running_average", *operands, settings=[correction])

    def may_overwrite(self) -> set[tuple[int, int]]:
        pairs = (
            (self.prev_running_mean, self.next_running_mean),
            (self.prev_running_variance, self.next_running_variance),
        )
        return {(before, after) for before, after in pairs if before is not None and after is not None}


@dataclass(frozen=True)
class BatchnormBackwardAttributes(_Batchnorm):
    dy: int = reads()
    x: int = reads()
    mean: int | None = reads(optional=True)
    inv_variance: int | None = reads(optional=True, between=POSITIVE)
    scale: int = reads()
    peer_stats_tensor_uid: tuple[int, ...] = slot(_PEER_STATS, (), place="inputs")
    dx: int = writes()
    dscale: int = writes(statistic=True)
    dbias: int = writes(statistic=True)

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        require_together(self, "mean", "inv_variance")
        return super().output_dims(tensors)
