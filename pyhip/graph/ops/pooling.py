"""Pooling, which hipDNN calls resampling, and its gradient. x is [N, C, I…] and y is [N, C, O…]."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.flatbuffer import BOOL, Enumeration, slot
from pyhip.graph.layout import Dims
from pyhip.graph.operands import are_integers
from pyhip.graph.operation import (
    Operation,
    Tensors,
    reads,
    require_dims,
    require_per_axis,
    require_rank,
    require_type,
    writes,
)
from pyhip.graph.plan import Plan
from pyhip.graph.record import require
from pyhip.graph.reducing import Fold, reduce_into
from pyhip.graph.tensor import PER_AXIS, DataType, Tensor
from pyhip.graph.view import View
from pyhip.graph.windows import Pool, Sliding, gather_windows
from pyhip.runtime.shapes import ceil_div

_LARGE_WINDOW = 48  # From here on a window is worth several threads, as the reduce kernel has them.


class ResampleMode(IntEnum):
    NOT_SET = 0
    MAXPOOL = 1
    AVGPOOL_EXCLUDE_PADDING = 2
    AVGPOOL_INCLUDE_PADDING = 3


class PaddingMode(IntEnum):
    PADDING_NOT_SET = 0
    NEG_INF_PAD = 1
    ZERO_PAD = 2


@dataclass(frozen=True)
class _Pooling(Operation):
    """The settings of both directions. On the wire they follow each direction's own three uids."""

    pre_padding: Dims = slot(PER_AXIS, ())
    post_padding: Dims = slot(PER_AXIS, ())
    stride: Dims = slot(PER_AXIS, ())
    window: Dims = slot(PER_AXIS, ())
    resample_mode: ResampleMode = slot(Enumeration(ResampleMode), ResampleMode.NOT_SET)
    padding_mode: PaddingMode = slot(Enumeration(PaddingMode), PaddingMode.PADDING_NOT_SET)

    def _window_counts(self, x: Tensor) -> list[tuple[int, int]]:
        """For each spatial axis, the count of windows without and with a last one that overhangs the padding."""
        require(self.resample_mode != ResampleMode.NOT_SET, "resample_mode is not set")
        require_rank("the image", x, 3, 5)
        for name, lowest in (("pre_padding", 0), ("post_padding", 0), ("stride", 1), ("window", 1)):
            require_per_axis(name, getattr(self, name), x.rank - 2, lowest)
        counts = []
        for axis, size in enumerate(x.dims[2:]):
            room = size + self.pre_padding[axis] + self.post_padding[axis] - self.window[axis]
            require(room >= 0, f"on axis {axis + 2}, the window of {self.window[axis]} is larger than {x} with padding")
            counts.append((room // self.stride[axis] + 1, ceil_div(room, self.stride[axis]) + 1))
        return counts

    def _check_pooled(self, role: str, x: Tensor, y: Tensor, index: Tensor | None) -> None:
        counts = self._window_counts(x)
        require_rank(role, y, x.rank, x.rank)
        sizes = [size if size in allowed else allowed[0] for size, allowed in zip(y.dims[2:], counts, strict=True)]
        require_dims(role, y, (*x.dims[:2], *sizes))
        if index is not None:
            require(self.resample_mode == ResampleMode.MAXPOOL, "only maxpool has an index")
            require_dims("index", index, y.dims)
            require_type("index", index, DataType.INT32, DataType.INT64)
            require(
                index.data_type == DataType.INT64 or math.prod(x.dims[2:]) <= 2**31,
                f"the positions in {x} do not fit int32; make the index int64",
            )

    def _launch(self, plan: Plan, name: str, target: View, source: View, index: int | None) -> None:
        sliding = Sliding(self.window, self.stride, self.pre_padding, self._pool())
        gather_windows(plan, name, sliding, target, source, None if index is None else plan.view(index))

    def _pool(self) -> Pool:
        if self.resample_mode == ResampleMode.MAXPOOL:
            skips_padding = self.padding_mode == PaddingMode.NEG_INF_PAD
            return Pool.MAX_SKIPPING_PADDING if skips_padding else Pool.MAX_WITH_ZERO_PADDING
        skips_padding = self.resample_mode == ResampleMode.AVGPOOL_EXCLUDE_PADDING
        return Pool.MEAN_INSIDE if skips_padding else Pool.MEAN_WITH_PADDING

    def terms(self, tensors: Tensors) -> int:
        return math.prod(self.window)


@dataclass(frozen=True)
class _ForwardTensors:
    x: int = reads(place=None)
    y: int = writes(place=None)
    index: int | None = writes(place=None, optional=True, omit=True)


@dataclass(frozen=True)
class _BackwardTensors:
    dy: int = reads(place=None)
    dx: int = writes(place=None)
    index: int | None = reads(place=None, optional=True, omit=True)


# A dataclass takes the fields of its last base first.
@dataclass(frozen=True)
class ResampleFwdAttributes(_Pooling, _ForwardTensors):
    generate_index: bool | None = slot(BOOL, None, omit=True)

    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        require(not self.generate_index or self.index is not None, "generate_index is set, but there is no index")
        x = tensors[self.x]
        dims = (*x.dims[:2], *(whole for whole, _ in self._window_counts(x)))
        return {"y": dims, "index": dims}

    def check_outputs(self, tensors: Tensors, inferred: Mapping[str, Dims]) -> None:
        self._check_pooled("y", tensors[self.x], tensors[self.y], None if self.index is None else tensors[self.index])

    def plan(self, plan: Plan) -> None:
        x, y = plan.view(self.x), plan.view(self.y)
        is_maximum = self.resample_mode == ResampleMode.MAXPOOL
        if self.index is None and math.prod(self.window) >= _LARGE_WINDOW and (windows := self._whole_windows(x, y)):
            target = y.with_ones((*y.dims, *[1] * len(self.window)))
            reduce_into(plan, target, Fold.MAX if is_maximum else Fold.ADD, "identity", windows, mean=not is_maximum)
            return
        is_plain = self.index is None and self._pool() == Pool.MAX_SKIPPING_PADDING
        maximum = "maximum_exact" if are_integers(x, y) else "maximum_plain" if is_plain else "maximum_real"
        self._launch(plan, maximum if is_maximum else "mean", y, x, self.index)

    def _whole_windows(self, x: View, y: View) -> View | None:
        """x with the axes of y and then those of a window, unless a window leaves the image."""
        ends = (
            (count - 1) * stride + size
            for count, stride, size in zip(y.dims[2:], self.stride, self.window, strict=True)
        )
        if any(self.pre_padding) or any(map(operator.gt, ends, x.dims[2:])):
            return None
        between = map(operator.mul, x.strides[2:], self.stride)
        return replace(x, dims=(*y.dims, *self.window), strides=(*x.strides[:2], *between, *x.strides[2:]))

    def output_type(self, role: str, tensors: Tensors) -> DataType:
        return DataType.INT32 if role == "index" else tensors[self.x].data_type


@dataclass(frozen=True)
class ResampleBwdAttributes(_Pooling, _BackwardTensors):
    def output_dims(self, tensors: Tensors) -> dict[str, Dims]:
        require(self.resample_mode != ResampleMode.MAXPOOL or self.index is not None, "maxpool needs the index")
        return {}

    def check_outputs(self, tensors: Tensors, inferred: Mapping[str, Dims]) -> None:
        index = None if self.index is None else tensors[self.index]
        self._check_pooled("dy", tensors[self.dx], tensors[self.dy], index)

    def plan(self, plan: Plan) -> None:
        self._launch(
            plan,
            "mean_gradient" if self.index is None else "maximum_gradient",
            plan.view(self.dx),
            plan.view(self.dy),
            self.index,
        )

    def draw_input(self, role: str, tensors: Tensors, rng: np.random.Generator) -> NDArray[Any] | None:
        """For the index, a random tap of each window."""
        if role != "index":
            return None
        dims, image = tensors[self.dy].dims, tensors[self.dx].dims[2:]
        positions = [
            output * self.stride[axis] - self.pre_padding[axis] + rng.integers(self.window[axis], size=dims)
            for axis, output in enumerate(np.indices(dims, sparse=True)[2:])
        ]
        return np.asarray(np.ravel_multi_index(positions, image, mode="clip"))
