"""Arithmetic on dims and strides."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from pyhip.runtime.shapes import byte_range

Dims = tuple[int, ...]


def dense_strides(dims: Sequence[int], order: Sequence[int] | None = None) -> Dims:
    """Strides without gaps. `order` lists the axes from outermost to innermost, and defaults to their own order."""
    strides = [0] * len(dims)
    step = 1
    for axis in reversed(range(len(dims)) if order is None else order):
        strides[axis] = step
        step *= dims[axis]
    return tuple(strides)


def channels_last(rank: int) -> Dims:
    """The order of axes that is called NHWC at rank 4."""
    return (0, *range(2, rank), 1) if rank > 1 else (0,)


def memory_order(dims: Sequence[int], strides: Sequence[int]) -> Dims:
    """The axes from outermost to innermost. Of two with one stride, an axis of size 1 is the outer."""
    return tuple(sorted(range(len(dims)), key=lambda axis: (-abs(strides[axis]), dims[axis] > 1)))


def extent(dims: Dims, strides: Dims) -> range:
    """The offsets from the lowest element to the highest. It starts below 0 if a stride is negative."""
    return range(*byte_range(dims, strides, itemsize=1))


def is_nested(dims: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether each axis steps over all that lies inside it, so that no two elements share a place."""
    covered = 1
    for axis in reversed(memory_order(dims, strides)):
        if dims[axis] > 1 and abs(strides[axis]) < covered:
            return False
        covered += (dims[axis] - 1) * abs(strides[axis])
    return True


def without_ones(dims: Sequence[int]) -> Dims:
    return tuple(size for size in dims if size != 1)


def reduced_dims(dims: Dims, kept: Dims) -> Dims:
    """The dims of what one element of `kept` stands for: 1 wherever `kept` has the axis."""
    return tuple(1 if kept_size > 1 else size for size, kept_size in zip(dims, kept, strict=True))


def broadcasts_to(dims: Sequence[int], target: Sequence[int]) -> bool:
    """Whether `dims`, aligned at the last axis, give `target` when axes of size 1 and missing axes repeat."""
    pairs = zip(reversed(dims), reversed(target), strict=False)
    return len(dims) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def broadcast_dims(*operands: Sequence[int]) -> Dims:
    """The largest size on each axis, with the operands aligned at the last."""
    return tuple(max(sizes) for sizes in zip_longest(*map(reversed, operands), fillvalue=1))[::-1]
