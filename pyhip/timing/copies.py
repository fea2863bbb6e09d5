"""Copies of a call's arrays, with the strides, alignment and overlaps of the originals."""

import sys
from typing import Any, NamedTuple

import numpy as np

from pyhip.errors import TimingError
from pyhip.hashing import hash_buffer
from pyhip.rotating import ALIGNMENT
from pyhip.runtime.array import DeviceArray
from pyhip.runtime.copying import copy_on_device
from pyhip.runtime.shapes import ceil_div, common_power_of_two, round_up
from pyhip.runtime.span import Pointer, Span
from pyhip.runtime.stream import Stream
from pyhip.timing.caching import pull_into_cache

_WORD = np.dtype(np.uint64)


def like(original: Any, span: Span) -> Any:
    """`span` as an array of the library that `original` belongs to."""
    if isinstance(original, Span):
        return span
    if isinstance(original, Pointer):
        return span.pointer
    libraries: list[Any] = [sys.modules.get(base.__module__.partition(".")[0]) for base in type(original).__mro__]
    if hasattr(original, "__array_namespace__"):
        libraries.insert(0, original.__array_namespace__())
    adopt = next((library.from_dlpack for library in libraries if hasattr(library, "from_dlpack")), None)
    if adopt is None:
        raise TimingError(
            f"bench cannot make copies of type {type(original).__name__}, whose library has no from_dlpack. "
            "Pass pyhip.from_dlpack(array) instead."
        )
    # No reversed view is exported, so the library that had one reverses its copy itself.
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in span.strides)
    array = adopt(DeviceArray(span.device, span.lend(), span.ptr, span.shape, span.strides, span.dtype)[flips])
    array = array[flips] if min(span.strides, default=0) < 0 else array
    return array.requires_grad_() if getattr(original, "requires_grad", False) else array


class _Region(NamedTuple):
    """A run of memory that overlapping arrays lie in."""

    original: Span
    offset: int
    """Where it starts within a copy."""


def _regions(arrays: list[Span]) -> list[_Region]:
    merged: list[tuple[int, int, Span]] = []
    for array in sorted((array for array in arrays if array.size), key=lambda array: array.address_range):
        low, high = array.address_range
        if merged and low < merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1]), merged[-1][2]
        else:
            merged.append((low, high, array))
    regions, end = [], 0
    for low, high, array in merged:
        word = common_power_of_two(_WORD.itemsize, low, high)
        offset = round_up(end, ALIGNMENT) + low % ALIGNMENT
        regions.append(
            _Region(array.restrided(low - array.ptr, ((high - low) // word,), (word,), np.dtype(f"u{word}")), offset)
        )
        end = offset + high - low
    return regions


class Copies:
    """The originals are only ever read."""

    def __init__(self, arrays: list[Span], stream: Stream | None) -> None:
        self._regions, self._stream = _regions(arrays), stream
        self._written = self._regions
        last = self._regions[-1:]
        self.spacing = sum(round_up(region.offset + region.original.nbytes, ALIGNMENT) for region in last)
        """The bytes that one copy takes."""
        self.count = 0

    def allocate(self, count: int) -> None:
        if self._regions:
            device = self._regions[0].original.device
            self._memory = Span.allocate(device, (count, self.spacing // _WORD.itemsize), _WORD)
            self._fill(self._regions, count)
        self.count = count

    def view(self, array: Span, number: int) -> Span:
        """`array`, as it lies in that copy."""
        for original, offset in self._regions:
            if array.size and original.ptr <= array.ptr < original.ptr + original.nbytes:
                return array.moved_to(self._memory, number * self.spacing + offset + array.ptr - original.ptr)
        return array

    def learn_what_is_written(self) -> None:
        """After a call on copy 0, finds the regions that it changed. Only those need restoring."""

        def changed(region: _Region) -> bool:
            before, after = region.original, self._in_copies(region, 1)[0]
            return hash_buffer(before, stream=self._stream) != hash_buffer(after, stream=self._stream)

        self._written = list(filter(changed, self._regions))

    def written_words(self, most: int) -> list[Span]:
        """Each region of copy 0 that a call changes, thinned out evenly to that many words."""
        return [self._in_copies(region, 1)[0, :: ceil_div(region.original.size, most)] for region in self._written]

    def restore(self, count: int) -> None:
        self._fill(self._written, count)

    def restore_warm(self) -> None:
        """Restores copy 0, and reads it again, since the originals will have pushed some of it out of the caches."""
        if self._written:
            self.restore(1)
            pull_into_cache(self._memory[0], self._stream)

    def _in_copies(self, region: _Region, count: int) -> Span:
        original = region.original
        return self._memory.restrided(
            region.offset, (count, original.size), (self.spacing, original.itemsize), original.dtype
        )

    def _fill(self, regions: list[_Region], count: int) -> None:
        for region in regions:
            target = self._in_copies(region, count)
            copy_on_device(target, region.original.broadcast_to(target.shape), self._stream)
