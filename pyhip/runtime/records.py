"""Brings a few bytes from each block of a kernel to the host.

The blocks write straight to host memory. That spares a copy, and leaves no counter on the device to reset.
"""

import collections

import numpy as np

from pyhip.runtime.device import Device, one_per_device
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.pinned import pinned_empty
from pyhip.runtime.prepared import Launch, PreparedLaunches, Variable
from pyhip.runtime.span import host_address
from pyhip.runtime.stream import StreamLike, wait_for_stream

_MOST_BYTES, _MOST_WATCHED_BYTES = 2**17, 2**11
# A record that happens to hold these bytes looks unfinished, which only costs the wait for the stream.
_UNWRITTEN = b"\x5a\xc3\x96\xe1"
_BLANK = _UNWRITTEN * (_MOST_WATCHED_BYTES // len(_UNWRITTEN))
_GLANCES = range(200)


class RecordBuffer:
    """Launches take turns with its two halves, so that one is blanked while the device works on the other."""

    def __init__(self, device: Device) -> None:
        halves = pinned_empty((2, _MOST_BYTES), np.uint8, device=device)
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
    """A buffer comes back only once its kernel has ended."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def take(self) -> RecordBuffer:
        try:
            return self.pop()
        except IndexError:
            return RecordBuffer(self._device)


idle_buffers = one_per_device(_IdleBuffers)


class Collecting:
    """A launch of a kernel whose first parameter takes one record from each block. Its variables count from 1."""

    def __init__(self, kernel: Kernel, blocks: int, record_bytes: int, *arguments: object) -> None:
        self._device, blocks = kernel.device, min(blocks, _MOST_BYTES // record_bytes)
        self._queue = PreparedLaunches(self._device, [Launch(kernel, blocks, (Variable(0), *arguments))]).queue
        self._idle_buffers, self._nbytes = idle_buffers(self._device), blocks * record_bytes
        is_asynchronous = self._device.driver.asynchronous
        self._glances = _GLANCES if self._nbytes <= _MOST_WATCHED_BYTES or not is_asynchronous else ()

    def collect(self, stream: StreamLike, *values: int) -> bytes:
        """Launches it, and returns the records."""
        buffer = self._idle_buffers.take()
        self._queue((buffer.address, *values), stream)
        memory = buffer.take(self._nbytes)
        # Few records are watched for some 20 µs, since a stream tells of its end several µs after they have come.
        for _ in self._glances:
            if _UNWRITTEN not in (records := memory.tobytes()):
                break
        else:
            wait_for_stream(self._device, stream)
            records = memory.tobytes()
        self._idle_buffers.append(buffer)
        if self._device.failure_checks:
            self._device.raise_reported_failure()
        return records
