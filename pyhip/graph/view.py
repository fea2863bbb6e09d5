"""A strided window on memory whose address is known only when a plan runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyhip.graph.layout import Dims, dense_strides, memory_order
from pyhip.graph.tensor import ELEMENTS, DataType


@dataclass(frozen=True)
class View:
    """`buffer` numbers one of the plan's buffers. `strides` and `offset` count elements."""

    buffer: int
    data_type: DataType
    dims: Dims
    strides: Dims
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def itemsize(self) -> int:
        return ELEMENTS[self.data_type].itemsize

    @property
    def byte_strides(self) -> Dims:
        return tuple(stride * self.itemsize for stride in self.strides)

    @property
    def order(self) -> Dims:
        """The axes from outermost to innermost."""
        return memory_order(self.dims, self.strides)

    def broadcast_to(self, dims: Sequence[int]) -> View:
        """Repeat axes of size 1, and add missing ones in front."""
        kept = tuple(stride if size > 1 else 0 for size, stride in zip(self.dims, self.strides, strict=True))
        return replace(self, dims=tuple(dims), strides=(0,) * (len(dims) - len(kept)) + kept)

    def with_ones(self, dims: Sequence[int]) -> View:
        """The same elements under `dims`, which may differ only in axes of size 1."""
        strides = (stride for size, stride in zip(self.dims, self.strides, strict=True) if size > 1)
        return replace(self, dims=tuple(dims), strides=tuple(next(strides) if size > 1 else 0 for size in dims))

    def shifted(self, elements: int) -> View:
        return replace(self, offset=self.offset + elements)

    def reused_as(self, dims: Sequence[int]) -> View:
        """The start of this scratch memory, as a dense array that is no larger."""
        return replace(self, dims=tuple(dims), strides=dense_strides(dims))

    def reversed(self, axis: int) -> View:
        strides = (*self.strides[:axis], -self.strides[axis], *self.strides[axis + 1 :])
        return replace(self.shifted((self.dims[axis] - 1) * self.strides[axis]), strides=strides)

    def narrow(self, axis: int, start: int, size: int) -> View:
        dims = (*self.dims[:axis], size, *self.dims[axis + 1 :])
        return replace(self, dims=dims, offset=self.offset + start * self.strides[axis])

    def split(self, axis: int, inner: int) -> View:
        """Turn one axis into two, of which the second has size `inner`. That must divide the axis."""
        size, stride = self.dims[axis], self.strides[axis]
        dims = (*self.dims[:axis], size // inner, inner, *self.dims[axis + 1 :])
        return replace(self, dims=dims, strides=(*self.strides[:axis], stride * inner, *self.strides[axis:]))
