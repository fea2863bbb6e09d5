"""Brings a few bytes from each block of a kernel to the host.

The blocks write straight to host memory. That spares a copy, and leaves no counter on the device to reset.
"""

import collections

import numpy as np

from pyhip.runtime.device import Device, one_per_device
from pyhip.runtime.pinned import pinned_empty

BUFFER_BYTES = 2**18
# A record that happens to hold these bytes looks unfinished, which only costs the wait for the stream.
_UNWRITTEN = b"\x5a\xc3\x96\xe1"
_GLANCES = range(200)


class RecordBuffer:
    def __init__(self, device: Device) -> None:
        pinned = pinned_empty(BUFFER_BYTES, np.uint8, device=device)
        self.memory, self.address = pinned.data, pinned.ctypes.data

    def clear(self, nbytes: int) -> None:
        """`nbytes` is a multiple of 4."""
        self.memory[:nbytes] = _UNWRITTEN * (nbytes // 4)

    def watch(self, nbytes: int) -> bytes | None:
        """The cleared bytes, if a kernel writes them all within some 20 µs. A stream tells of its end much later."""
        read = self.memory[:nbytes].tobytes
        for _ in _GLANCES:
            if _UNWRITTEN not in (records := read()):
                return records
        return None


idle_buffers = one_per_device(lambda _: collections.deque[RecordBuffer]())
