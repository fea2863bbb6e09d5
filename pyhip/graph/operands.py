"""Views as the built-in kernels take them."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from pyhip.graph.layout import Dims
from pyhip.graph.tensor import ELEMENTS, INTEGER_TYPES
from pyhip.graph.view import View
from pyhip.runtime.cuts import SECTOR_BYTES, Memory, even_length, suits_vectors
from pyhip.runtime.streaming import StreamingKernel
from pyhip.runtime.walk import Cut, Space

Parts = tuple[View | bytes, ...]
"""The fields of a struct. A view stands for its address."""
NO_OPERAND: Parts = (bytes(16),)


def operand(view: View) -> Parts:
    """A `hipkern::Operand`."""
    return view, ELEMENTS[view.data_type].code + bytes(4)


def are_integers(*views: View) -> bool:
    return all(view.data_type in INTEGER_TYPES for view in views)


def space_of(dims: Dims, views: Sequence[View]) -> Space:
    return Space.of(dims, [view.byte_strides for view in views])


def memories(views: Sequence[View], written: int | None) -> list[Memory]:
    """A plan serves any addresses, and counts on buffers that start on a sector. Others are only slower."""
    return [
        Memory(view.itemsize, view.offset * view.itemsize % SECTOR_BYTES, k == written) for k, view in enumerate(views)
    ]


def cut_row(
    kernel: StreamingKernel, space: Space, others: Space, arrays: Sequence[View], written: int | None = None
) -> Cut:
    """Runs on the innermost axis of `space`, which is walked from each element of `others`."""
    if kernel.on_cores:
        return Cut(0, even_length(space.row.size, kernel.run_length))
    both = Space(tuple(map(operator.add, space.starts, others.starts)), space.axes + others.axes)
    is_dense = suits_vectors(both, kernel.run_length, memories(arrays, written))
    return Cut(0, kernel.run_length, interleaved=0 if is_dense else 1)
