"""Copies and fills within one device. They use pyhip's own kernels, which take any strides."""

import functools
from ctypes import c_void_p
from typing import TypeVar

import numpy as np

from pyhip.runtime.builtins import Pass, StreamingKernel, streaming_kernel
from pyhip.runtime.cuts import VECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.shapes import Shape
from pyhip.runtime.span import Span
from pyhip.runtime.stream import StreamLike
from pyhip.runtime.walk import Axis, Space

_AnySpan = TypeVar("_AnySpan", bound=Span)


def _in_words(of_bytes: Space, misalignments: Shape) -> tuple[Space, int]:
    """The same bytes in the widest words that suit all operands. A word may hold several elements, or part of one."""
    row, *outer = of_bytes.axes
    if set(row.steps) != {1}:
        return of_bytes, 1
    bits = VECTOR_BYTES | row.size
    for k, misalignment in enumerate(misalignments):
        for place in (of_bytes.starts[k] + misalignment, *(axis.steps[k] for axis in outer)):
            bits |= place
    word = bits & -bits
    words = [] if row.size == word and outer else [Axis(row.size // word, (word,) * len(misalignments))]
    return of_bytes._replace(axes=(*words, *outer)), word


@functools.lru_cache(maxsize=1024)
def _plan(
    device: Device, job: str, itemsize: int, misalignments: Shape, shape: Shape, *all_strides: Shape
) -> tuple[StreamingKernel, int, list[Pass]]:
    """The kernel, its word, and its launches. The first operand is the target."""
    of_bytes = Space.of((*shape, itemsize), [(*strides, 1) for strides in all_strides])
    space, word = _in_words(of_bytes, misalignments)
    kernel = streaming_kernel(device, "copy", f"{job}_{word}")
    arrays = [Memory(word, misalignment, is_written=k == 0) for k, misalignment in enumerate(misalignments)]
    return kernel, word, kernel.plan(space, arrays, word)


def copy_on_device(target: Span, source: Span, stream: StreamLike) -> None:
    """The two have the same shape and type, and do not overlap. The target's device can reach both."""
    to, start = target.ptr, source.ptr
    misalignments = to % VECTOR_BYTES, start % VECTOR_BYTES
    kernel, _, passes = _plan(
        target.device, "copy", target.dtype.itemsize, misalignments, target.shape, target.strides, source.strides
    )
    for blocks, walk in passes:
        kernel.run(blocks, c_void_p(to), c_void_p(start), walk, stream=stream)


def fill_on_device(target: Span, element: bytes, stream: StreamLike) -> None:
    ptr, itemsize = target.ptr, len(element)
    kernel, word, passes = _plan(target.device, "fill", itemsize, (ptr % VECTOR_BYTES,), target.shape, target.strides)
    repeated = element * word
    pattern = repeated[:word]
    if repeated == pattern * itemsize:
        for blocks, walk in passes:
            kernel.run(blocks, c_void_p(ptr), pattern, walk, stream=stream)
        return
    # The words of the element differ, so each is filled as an array of its own.
    word = min(word, itemsize & -itemsize)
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
