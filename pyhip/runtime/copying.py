"""Copies and fills within one device. They use pyhip's own kernels, which take any strides."""

import functools
import operator
import struct
from typing import NamedTuple, TypeVar

import numpy as np

from pyhip.runtime.cuts import SECTOR_BYTES, VECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.shapes import Shape, common_power_of_two
from pyhip.runtime.span import Span
from pyhip.runtime.stream import StreamLike
from pyhip.runtime.streaming import Pass, StreamingKernel, streaming_kernel
from pyhip.runtime.walk import Axis, Space

_AnySpan = TypeVar("_AnySpan", bound=Span)
_ENDS = struct.Struct("Q2I")
_NO_ENDS = bytes(_ENDS.size)


def _widest_word(of_bytes: Space, misalignments: Shape) -> int:
    """It suits all operands. A word may hold several elements, or part of one."""
    row, *outer = of_bytes.axes
    if set(row.steps) != {1}:
        return 1
    starts = map(operator.add, of_bytes.starts, misalignments)
    return common_power_of_two(VECTOR_BYTES, row.size, *starts, *(step for axis in outer for step in axis.steps))


def _in_words(of_bytes: Space, word: int) -> Space:
    row, *outer = of_bytes.axes
    if set(row.steps) != {1}:
        return of_bytes
    words = [] if row.size == word and outer else [Axis(row.size // word, (word,) * len(row.steps))]
    return Space(of_bytes.starts, (*words, *outer))


def _peeled(of_bytes: Space, misalignment: int) -> tuple[Space, bytes]:
    """The part of a dense stretch that covers whole sectors of the target, and the `Ends` that are left."""
    row, *outer = of_bytes.axes
    if outer or set(row.steps) != {1} or any(of_bytes.starts) or row.size < 2 * SECTOR_BYTES:
        return of_bytes, _NO_ENDS
    head = -misalignment % SECTOR_BYTES
    tail = (row.size - head) % SECTOR_BYTES
    middle = Space((head,) * len(row.steps), (Axis(row.size - head - tail, row.steps),))
    return middle, _ENDS.pack(row.size - tail, head, tail)


class _Plan(NamedTuple):
    kernel: StreamingKernel
    ends: bytes
    passes: list[Pass]
    narrowest_word: int


@functools.lru_cache(maxsize=1024)
def _plan(device: Device, job: str, itemsize: int, misalignments: Shape, shape: Shape, *all_strides: Shape) -> _Plan:
    """The first operand is the target."""
    of_bytes = Space.of((*shape, itemsize), [(*strides, 1) for strides in all_strides])
    middle, ends = _peeled(of_bytes, misalignments[0])
    word = _widest_word(middle, misalignments)
    kernel = streaming_kernel(device, "copy", f"{job}_{word}")
    arrays = [Memory(word, misalignment, is_written=k == 0) for k, misalignment in enumerate(misalignments)]
    return _Plan(
        kernel, ends, kernel.plan(_in_words(middle, word), arrays, word), _widest_word(of_bytes, misalignments)
    )


def copy_on_device(target: Span, source: Span, stream: StreamLike) -> None:
    """The two have the same shape and type, and do not overlap. The target's device can reach both."""
    to, start = target.ptr, source.ptr
    misalignments = to % SECTOR_BYTES, start % SECTOR_BYTES
    kernel, ends, passes, _ = _plan(
        target.device, "copy", target.dtype.itemsize, misalignments, target.shape, target.strides, source.strides
    )
    for blocks, walk in passes:
        kernel.queue((blocks, to, start, ends, walk), stream)


@functools.lru_cache(maxsize=256)
def _pattern(element: bytes, word: int) -> bytes | None:
    """The start of a row of such elements, if all its words are equal."""
    first = (element * word)[:word]
    return first * (VECTOR_BYTES // word) if element * word == first * len(element) else None


def fill_on_device(target: Span, element: bytes, stream: StreamLike) -> None:
    ptr, itemsize = target.ptr, len(element)
    kernel, ends, passes, word = _plan(
        target.device, "fill", itemsize, (ptr % SECTOR_BYTES,), target.shape, target.strides
    )
    if pattern := _pattern(element, word):
        for blocks, walk in passes:
            kernel.queue((blocks, ptr, pattern, ends, walk), stream)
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
