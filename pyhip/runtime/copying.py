"""Copies and fills within one device. They use pyhip's own kernels, which take any strides."""

import functools
import operator
import struct
from typing import NamedTuple, TypeVar

import numpy as np

from pyhip.runtime.cuts import SECTOR_BYTES, VECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.prepared import Launch, PreparedLaunches, Variable
from pyhip.runtime.shapes import Shape, common_power_of_two
from pyhip.runtime.span import Span
from pyhip.runtime.stream import StreamLike
from pyhip.runtime.streaming import streaming_kernel
from pyhip.runtime.walk import Axis, Space

_AnySpan = TypeVar("_AnySpan", bound=Span)
_ENDS = struct.Struct("Q2I")


def _in_words(of_bytes: Space, misalignments: Shape) -> tuple[Space, int]:
    """The same bytes in the widest words that suit all operands. A word may hold several elements, or part of one."""
    row, *outer = of_bytes.axes
    if set(row.steps) != {1}:
        return of_bytes, 1
    starts = map(operator.add, of_bytes.starts, misalignments)
    word = common_power_of_two(VECTOR_BYTES, row.size, *starts, *(step for axis in outer for step in axis.steps))
    words = [] if row.size == word and outer else [Axis(row.size // word, (word,) * len(misalignments))]
    return of_bytes._replace(axes=(*words, *outer)), word


def _peeled(of_bytes: Space, misalignment: int) -> tuple[Space, bytes]:
    """The part of a dense stretch that covers whole sectors of the target, and the `Ends` that are left."""
    row, *outer = of_bytes.axes
    if outer or set(row.steps) != {1} or row.size < 2 * SECTOR_BYTES:
        return of_bytes, bytes(_ENDS.size)
    head = -misalignment % SECTOR_BYTES
    tail = (row.size - head) % SECTOR_BYTES
    middle = Space((head,) * len(row.steps), (row._replace(size=row.size - head - tail),))
    return middle, _ENDS.pack(row.size - tail, head, tail)


class _Plan(NamedTuple):
    launches: PreparedLaunches
    narrowest_word: int


@functools.lru_cache(maxsize=1024)
def _plan(device: Device, itemsize: int, misalignments: Shape, shape: Shape, *all_strides: Shape) -> _Plan:
    """The first operand is the target. With no other it is a fill, whose pattern takes two more variables."""
    of_bytes = Space.of((*shape, itemsize), [(*strides, 1) for strides in all_strides])
    addresses = [Variable(*operand) for operand in enumerate(of_bytes.starts)]
    misalignments = tuple(at % SECTOR_BYTES for at in map(operator.add, misalignments, of_bytes.starts))
    of_bytes = of_bytes._replace(starts=(0,) * len(addresses))
    middle, ends = _peeled(of_bytes, misalignments[0])
    space, word = _in_words(middle, misalignments)

    job, arguments = ("copy", addresses) if addresses[1:] else ("fill", [*addresses, (Variable(1), Variable(2))])
    kernel = streaming_kernel(device, "copy", f"{job}_{word}")
    arrays = [Memory(word, misalignment, is_written=k == 0) for k, misalignment in enumerate(misalignments)]
    passes = kernel.plan(space, arrays, word)
    launches = (Launch(kernel.kernel, blocks, (*arguments, ends, walk)) for blocks, walk in passes)
    return _Plan(PreparedLaunches(device, launches), _in_words(of_bytes, misalignments)[1])


def copy_on_device(target: Span, source: Span, stream: StreamLike) -> None:
    """The two have the same shape and type, and do not overlap. The target's device can reach both."""
    to, start = addresses = target.ptr, source.ptr
    misalignments = to % SECTOR_BYTES, start % SECTOR_BYTES
    plan = _plan(target.device, target.dtype.itemsize, misalignments, target.shape, target.strides, source.strides)
    plan.launches.queue(addresses, stream)


@functools.lru_cache(maxsize=256)
def _pattern(element: bytes, word: int) -> tuple[int, ...]:
    """16 bytes of a row of such elements, as two integers. There are none unless all its words are equal."""
    first = (element * word)[:word]
    return struct.unpack("2Q", first * (16 // word)) if element * word == first * len(element) else ()


def fill_on_device(target: Span, element: bytes, stream: StreamLike) -> None:
    ptr, itemsize = target.ptr, len(element)
    launches, word = _plan(target.device, itemsize, (ptr % SECTOR_BYTES,), target.shape, target.strides)
    if pattern := _pattern(element, word):
        launches.queue((ptr, *pattern), stream)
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
