"""Block-scaled quantisation: each block of elements shares one scale."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pyhip.flatbuffer import BOOL, INT32, INT64, Vector, slot
from pyhip.graph.layout import Dims
from pyhip.graph.limits import MAX_RANK
from pyhip.graph.mapping import map_into
from pyhip.graph.operation import Operation, Tensors, reads, require_dims, require_per_axis, writes
from pyhip.graph.plan import Plan
from pyhip.graph.record import require
from pyhip.graph.reducing import Fold, reduce_into
from pyhip.graph.tensor import ELEMENTS, INTEGER_TYPES, DataType, Tensor
from pyhip.graph.view import View
from pyhip.runtime.shapes import ceil_div


def _scale_dims(x: Tensor, blocks: Dims) -> Dims:
    require_per_axis("block_size", blocks, x.rank, 1)
    blocked = sum(size > 1 for size in blocks)
    require(
        x.rank + blocked <= MAX_RANK, f"{x} has {x.rank} axes and {blocked} with blocks; the limit is {MAX_RANK} in all"
    )
    return tuple(ceil_div(size, block) for size, block in zip(x.dims, blocks, strict=True))


def _pieces(blocks: Dims, scale: View, x: View, y: View, axis: int = 0) -> Iterator[tuple[View, View, View]]:
    """Views in which each blocked axis has become two, so that `scale` broadcasts. Short last blocks come apart."""
    if not blocks:
        yield scale, x, y
    elif blocks[0] == 1:
        yield from _pieces(blocks[1:], scale, x, y, axis + 1)
    else:
        whole, rest = divmod(x.dims[axis], blocks[0])
        for first, count, size in ((0, whole, blocks[0]), (whole, 1, rest)):
            if count and size:
                x_part, y_part = (
                    view.narrow(axis, first * blocks[0], count * size).split(axis, size) for view in (x, y)
                )
                yield from _pieces(
                    blocks[1:], scale.narrow(axis, first, count).split(axis, 1), x_part, y_part, axis + 2
                )


@dataclass(frozen=True)
class BlockScaleQuantizeAttributes(Operation):
    x: int = reads()
    y: int = writes()
    scale: int = writes()
    block_size: int = slot(INT32, 0, omit=True)
    axis: int | None = slot(INT64, None, omit=True)
    transpose: bool = slot(BOOL, False)  # It asks hipDNN's builder for other strides, which the tensors already have.

    def _blocks(self, rank: int) -> Dims:
        blocked = rank - 1 if self.axis is None else self.axis
        require(0 <= blocked < rank, f"axis is {blocked}, but must be from 0 to {rank - 1}")
        return tuple(self.block_size if axis == blocked else 1 for axis in range(rank))

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        x = tensors[self.x]
        return {"y": x.dims, "scale": _scale_dims(x, self._blocks(x.rank))}

    def check_outputs(self, tensors: Tensors, inferred: Mapping[str, Dims]) -> None:
        super().check_outputs(tensors, inferred)
        y, scale = tensors[self.y], tensors[self.scale]
        require(y.data_type not in (DataType.BOOLEAN, DataType.FP8_E8M0), f"y is {y}, whose type cannot hold values")
        require(scale.data_type not in INTEGER_TYPES, f"scale is {scale}, which needs a floating-point type")

    def plan(self, plan: Plan) -> None:
        x, y, scale = plan.view(self.x), plan.view(self.y), plan.view(self.scale)
        blocks = self._blocks(len(x.dims))
        peaks, peak = plan.scratch(scale.dims, order=x.order), plan.scratch((1,) * len(x.dims))
        for peaks_part, x_part, _ in _pieces(blocks, peaks, x, y):
            reduce_into(plan, peaks_part, Fold.MAX, "abs", x_part)
        reduce_into(plan, peak, Fold.MAX, "identity", peaks)
        problem = f"{plan.tensors[self.x]} holds a NaN or an infinity, which cannot be quantised"
        plan.call(lambda largest: require(math.isfinite(largest.to_numpy().item()), problem), peak)

        values, scales = ELEMENTS[y.data_type], ELEMENTS[scale.data_type]
        settings = [scales.epsilon, scales.smallest, scales.highest]
        map_into(plan, scale, "block_scale", peaks, plan.constant(values.highest), settings=settings)
        for scale_part, x_part, y_part in _pieces(blocks, scale, x, y):
            map_into(plan, y_part, "quantize", x_part, scale_part, settings=[values.lowest, values.highest])

    def output_type(self, role: str, tensors: Tensors) -> DataType:
        return DataType.FP8_E4M3 if role == "y" else DataType.FP8_E8M0


@dataclass(frozen=True)
class BlockScaleDequantizeAttributes(Operation):
    """`block_size` applies to the last axes of x."""

    x: int = reads()
    scale: int = reads(between=(0.25, 4.0))
    y: int = writes()
    block_size: Dims = slot(Vector(INT32, MAX_RANK), ())
    is_negative_scale: bool = slot(BOOL, False)

    def _blocks(self, rank: int) -> Dims:
        return (1,) * (rank - len(self.block_size)) + self.block_size

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        x = tensors[self.x]
        require_dims("scale", tensors[self.scale], _scale_dims(x, self._blocks(x.rank)))
        return {"y": x.dims}

    def output_type(self, role: str, tensors: Tensors) -> DataType:
        return DataType.FLOAT

    def plan(self, plan: Plan) -> None:
        x, formula = plan.view(self.x), "times_negative_power" if self.is_negative_scale else "mul"
        for scale_part, x_part, y_part in _pieces(
            self._blocks(len(x.dims)), plan.view(self.scale), x, plan.view(self.y)
        ):
            map_into(plan, y_part, formula, x_part, scale_part)
