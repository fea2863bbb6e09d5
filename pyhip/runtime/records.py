"""Brings a few bytes from each block of a kernel to the host.

The blocks write straight to host memory. That spares a copy, and leaves no counter on the device to reset.
"""

import collections

import numpy as np

from pyhip.runtime.device import Device, one_per_device
from pyhip.runtime.pinned import pinned_empty
from pyhip.runtime.span import host_address

MOST_BYTES, _MOST_WATCHED_BYTES = 2**17, 2**11
# A record that happens to hold these bytes looks unfinished, which only costs the wait for the stream.
_UNWRITTEN = b"\x5a\xc3\x96\xe1"
_BLANK = _UNWRITTEN * (_MOST_WATCHED_BYTES // len(_UNWRITTEN))
_GLANCES = range(200)


class RecordBuffer:
    """Launches take turns with its two halves, so that one is blanked while the device works on the other."""

    def __init__(self, device: Device) -> None:
        halves = pinned_empty((2, MOST_BYTES), np.uint8, device=device)
        self._next, self._other = ((host_address(half), half.data) for half in halves)
        self.take(0)

    def take(self, nbytes: int) -> memoryview:
        """The memory at `address`, which then moves on."""
        taken: memoryview = self._next[1]
        self._next, self._other = self._other, self._next
        self.address, memory = self._next
        memory[:_MOST_WATCHED_BYTES] = _BLANK
        return taken[:nbytes]


class _IdleBuffers(collections.deque[RecordBuffer]):
    """A buffer comes back only once its kernel has written all its records."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def take(self) -> RecordBuffer:
        try:
            return self.pop()
        except IndexError:
            return RecordBuffer(self._device)


idle_buffers = one_per_device(_IdleBuffers)


def watch(memory: memoryview) -> bytes | None:
    """Its bytes, if they are few and come within some 20 µs. A stream tells of its end several µs later."""
    for _ in _GLANCES if len(memory) <= _MOST_WATCHED_BYTES else ():
        if _UNWRITTEN not in (records := memory.tobytes()):
            return records
    return None
