"""Copies and fills within one device. They use pyhip's own kernels, which take any strides."""

import functools
import itertools
import operator
from typing import NamedTuple, TypeVar

import numpy as np

from pyhip.runtime.cuts import SECTOR_BYTES, VECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.shapes import Shape, common_power_of_two
from pyhip.runtime.span import Span
from pyhip.runtime.stream import StreamLike
from pyhip.runtime.streaming import StreamingKernel, streaming_kernel
from pyhip.runtime.walk import Axis, Space

_AnySpan = TypeVar("_AnySpan", bound=Span)
_LEAST_PEELED_BYTES = 24 << 20  # For less, the two more launches take longer than they save.


def _in_words(of_bytes: Space, misalignments: Shape) -> tuple[Space, int]:
    """The same bytes in the widest words that suit all operands. A word may hold several elements, or part of one."""
    row, *outer = of_bytes.axes
    if set(row.steps) != {1}:
        return of_bytes, 1
    starts = map(operator.add, of_bytes.starts, misalignments)
    word = common_power_of_two(VECTOR_BYTES, row.size, *starts, *(step for axis in outer for step in axis.steps))
    words = [] if row.size == word and outer else [Axis(row.size // word, (word,) * len(misalignments))]
    return of_bytes._replace(axes=(*words, *outer)), word


def _peeled(of_bytes: Space, misalignment: int) -> list[Space]:
    """A long stretch of bytes in three parts, so that the middle one covers whole sectors of the target."""
    row, *outer = of_bytes.axes
    if outer or set(row.steps) != {1} or row.size < _LEAST_PEELED_BYTES:
        return [of_bytes]
    head = -(of_bytes.starts[0] + misalignment) % SECTOR_BYTES
    ends = 0, head, row.size - (row.size - head) % SECTOR_BYTES, row.size
    parts = ((start, end - start) for start, end in itertools.pairwise(ends) if end > start)
    return [
        Space(tuple(first + start for first in of_bytes.starts), (row._replace(size=size),)) for start, size in parts
    ]


class _Plan(NamedTuple):
    launches: list[tuple[StreamingKernel, int, int, bytes]]
    """Each has its kernel, word, blocks and walk."""
    narrowest_word: int


@functools.lru_cache(maxsize=1024)
def _plan(device: Device, job: str, itemsize: int, misalignments: Shape, shape: Shape, *all_strides: Shape) -> _Plan:
    """The first operand is the target."""
    of_bytes, launches = Space.of((*shape, itemsize), [(*strides, 1) for strides in all_strides]), []
    for part in _peeled(of_bytes, misalignments[0]):
        space, word = _in_words(part, misalignments)
        kernel = streaming_kernel(device, "copy", f"{job}_{word}")
        arrays = [Memory(word, misalignment, is_written=k == 0) for k, misalignment in enumerate(misalignments)]
        launches += [(kernel, word, *launch) for launch in kernel.plan(space, arrays, word)]
    return _Plan(launches, _in_words(of_bytes, misalignments)[1])


def copy_on_device(target: Span, source: Span, stream: StreamLike) -> None:
    """The two have the same shape and type, and do not overlap. The target's device can reach both."""
    to, start = target.ptr, source.ptr
    misalignments = to % SECTOR_BYTES, start % SECTOR_BYTES
    plan = _plan(
        target.device, "copy", target.dtype.itemsize, misalignments, target.shape, target.strides, source.strides
    )
    for kernel, _, blocks, walk in plan.launches:
        kernel.run(blocks, to, start, walk, stream=stream)


def fill_on_device(target: Span, element: bytes, stream: StreamLike) -> None:
    ptr, itemsize = target.ptr, len(element)
    launches, word = _plan(target.device, "fill", itemsize, (ptr % SECTOR_BYTES,), target.shape, target.strides)
    pattern = (element * word)[:word]
    if element * word == pattern * itemsize:
        for kernel, width, blocks, walk in launches:
            kernel.run(blocks, ptr, pattern * (width // word), walk, stream=stream)
        return
    # The words of the element differ, so each is filled as an array of its own.
    word = common_power_of_two(word, itemsize)
    for start in range(0, itemsize, word):
        words = target.restrided(start, target.shape, target.strides, np.dtype(f"V{word}"))
        fill_on_device(words, element[start : start + word], stream)


def contiguous_copy(source: _AnySpan, stream: StreamLike) -> _AnySpan:
    target = type(source).allocate(source.device, source.shape, source.dtype)
    copy_on_device(target, source, stream)
    return target


def move_on_device(target: Span, source: Span, stream: StreamLike) -> None:
    """Like `copy_on_device`, but the two may overlap, and `source` is broadcast to the target's shape."""
    if source.may_overlap(target):
        source = contiguous_copy(source, stream)
    copy_on_device(target, source if source.shape == target.shape else source.broadcast_to(target.shape), stream)
