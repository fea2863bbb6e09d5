"""Copies and fills within one device. They use pyhip's own kernels, which take any strides."""

import functools
import operator
from typing import NamedTuple, TypeVar

import numpy as np

from pyhip.runtime.cuts import SECTOR_BYTES, VECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.shapes import Shape, ceil_div, common_power_of_two
from pyhip.runtime.span import Span
from pyhip.runtime.stream import StreamLike
from pyhip.runtime.streaming import Pass, Queue, StreamingKernel, streaming_kernel
from pyhip.runtime.walk import Axis, Space

_AnySpan = TypeVar("_AnySpan", bound=Span)
_STRETCH_BYTES_PER_THREAD = 2 * VECTOR_BYTES  # As in hipkern/stretch.h.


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


@functools.lru_cache(maxsize=1024)
def _for_stretch(device: Device, job: str, nbytes: int) -> tuple[Queue, int]:
    """The kernel and its blocks. Dense bytes need no walk, which for a new shape takes ten times as long to plan."""
    kernel = streaming_kernel(device, "copy", f"{job}_stretch")
    return kernel.queue, kernel.blocks_for_tasks(ceil_div(nbytes, _STRETCH_BYTES_PER_THREAD * kernel.threads), nbytes)


def _queue_stretch(target: Span, job: str, to: int, source: int | bytes, stream: StreamLike) -> None:
    if nbytes := target.nbytes:
        queue, blocks = _for_stretch(target.device, job, nbytes)
        queue((blocks, to, source, nbytes), stream)


class _Plan(NamedTuple):
    kernel: StreamingKernel
    passes: list[Pass]
    word: int
    stretch_starts: Shape | None
    """Where the operands start, if each is one stretch and all lie alike. There are no passes then."""


@functools.lru_cache(maxsize=1024)
def _plan(device: Device, job: str, itemsize: int, misalignments: Shape, shape: Shape, *all_strides: Shape) -> _Plan:
    """The first operand is the target."""
    of_bytes = Space.of((*shape, itemsize), [(*strides, 1) for strides in all_strides])
    word = _widest_word(of_bytes, misalignments)
    kernel = streaming_kernel(device, "copy", f"{job}_{word}")
    if len(of_bytes.axes) == 1 and set(of_bytes.row.steps) == {1}:
        return _Plan(kernel, [], word, of_bytes.starts)
    arrays = [Memory(word, misalignment, is_written=k == 0) for k, misalignment in enumerate(misalignments)]
    return _Plan(kernel, kernel.plan(_in_words(of_bytes, word), arrays, word), word, None)


def copy_on_device(target: Span, source: Span, stream: StreamLike, past_caches: bool = False) -> None:
    """The two have the same shape and type, and do not overlap. The target's device can reach both.

    `past_caches` is for the host alone, and a contiguous target that a GPU will read next.
    """
    to, start = target.ptr, source.ptr
    if target.launch_tag and source.launch_tag:
        _queue_stretch(target, "send" if past_caches else "copy", to, start, stream)
        return
    misalignments = to % SECTOR_BYTES, start % SECTOR_BYTES
    kernel, passes, _, starts = _plan(
        target.device, "copy", target.dtype.itemsize, misalignments, target.shape, target.strides, source.strides
    )
    if starts:
        _queue_stretch(target, "copy", to + starts[0], start + starts[1], stream)
    else:
        for blocks, walk in passes:
            kernel.queue((blocks, to, start, walk), stream)


@functools.lru_cache(maxsize=256)
def _pattern(element: bytes, word: int) -> bytes | None:
    """The start of a row of such elements, if all its words are equal."""
    first = (element * word)[:word]
    return first * (VECTOR_BYTES // word) if element * word == first * len(element) else None


def fill_on_device(target: Span, element: bytes, stream: StreamLike) -> None:
    ptr, itemsize, of_stretch = target.ptr, len(element), _pattern(element, VECTOR_BYTES)
    if of_stretch and target.launch_tag:
        _queue_stretch(target, "fill", ptr, of_stretch, stream)
        return
    kernel, passes, word, starts = _plan(
        target.device, "fill", itemsize, (ptr % SECTOR_BYTES,), target.shape, target.strides
    )
    if of_stretch and starts:  # A row that repeats with any narrower word repeats with the widest too.
        _queue_stretch(target, "fill", ptr + starts[0], of_stretch, stream)
    elif pattern := _pattern(element, word):
        for blocks, walk in passes:
            kernel.queue((blocks, ptr, pattern, walk), stream)
    else:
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
