"""Moves large pageable arrays through pinned memory. All cores copy one slab while the bus moves another.

The driver does the same on one thread, where the copy is several times slower than the bus.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.runtime.copying import copy_on_device, copy_past_caches
from pyhip.runtime.device import Device, one_per_device
from pyhip.runtime.handles import RawEvent
from pyhip.runtime.pinned import pinned_empty
from pyhip.runtime.platforms.calls import EVENT_WITHOUT_TIME
from pyhip.runtime.shapes import c_strides, power_of_two_within
from pyhip.runtime.span import Span

_BYTE = np.dtype(np.uint8)
# More slabs overlap better, but each costs a few calls.
_FEWEST_SLABS, _LEAST_SLAB_BYTES, _MOST_SLAB_BYTES = 2, 2**20, 2**25
_SMALL_SLOT_BYTES = 2**22  # Pinning the large slots takes 30 ms.


class _Slot:
    """Pinned memory for one slab, and the event that follows its trip on the bus."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.memory = Span.of_host(pinned_empty(nbytes, _BYTE, device=device))
        self.event = RawEvent(device.api, EVENT_WITHOUT_TIME)

    def like(self, slab: Span) -> Span:
        return self.memory.restrided(0, slab.shape, c_strides(slab.shape, 1))


class Staging:
    """Each call moves a host array with any strides to or from dense memory of the device, and waits for that."""

    def __init__(self, device: Device) -> None:
        self._device, self._api = device, device.api
        self._slots: dict[int, tuple[_Slot, _Slot]] = {}  # None is ever freed, which would wait for all streams.
        self._lock = threading.Lock()

    def upload(self, target: int, host: NDArray[Any], stream: int) -> None:
        # The bus is slow to fetch from the cores' own caches. The largest slabs do not stay there anyway.
        copy = copy_past_caches if _slab_bytes(host) < _MOST_SLAB_BYTES else copy_on_device
        with self._turns(host, stream) as turns:
            for slab, slot in turns:
                self._api.event_synchronize(slot.event.handle)
                copy(slot.like(slab), slab, None)
                self._api.upload(target, slot.memory.ptr, slab.size, stream)
                self._api.event_record(slot.event.handle, stream)
                target += slab.size

    def download(self, host: NDArray[Any], source: int, stream: int) -> None:
        def unload(slab: Span, slot: _Slot) -> None:
            self._api.event_synchronize(slot.event.handle)
            copy_on_device(slab, slot.like(slab), None)

        with self._turns(host, stream) as turns:
            previous = None
            for slab, slot in turns:
                self._api.download(slot.memory.ptr, source, slab.size, stream)
                self._api.event_record(slot.event.handle, stream)
                source += slab.size
                if previous:
                    unload(*previous)
                previous = slab, slot
            if previous:
                unload(*previous)

    @contextmanager
    def _turns(self, host: NDArray[Any], stream: int) -> Iterator[Iterator[tuple[Span, _Slot]]]:
        """Each slab with its slot. The bus is done with both slots before the next transfer gets them."""
        slab_bytes = _slab_bytes(host)
        room = _SMALL_SLOT_BYTES if slab_bytes <= _SMALL_SLOT_BYTES else _MOST_SLAB_BYTES
        with self._lock:
            if room not in self._slots:
                self._slots[room] = _Slot(self._device, room), _Slot(self._device, room)
            try:
                yield zip(_slabs(_bytes_of(host), slab_bytes), itertools.cycle(self._slots[room]))
            finally:
                self._api.stream_synchronize(stream)


def _slab_bytes(host: NDArray[Any]) -> int:
    return min(max(power_of_two_within(host.nbytes // _FEWEST_SLABS), _LEAST_SLAB_BYTES), _MOST_SLAB_BYTES)


def _bytes_of(host: NDArray[Any]) -> Span:
    span = Span.of_host(host)
    if span.is_contiguous:
        return span.restrided(0, (host.nbytes,), (1,), _BYTE)
    return span.restrided(0, (*host.shape, host.itemsize), (*host.strides, 1), _BYTE)


def _slabs(whole: Span, most: int) -> Iterator[Span]:
    """Views of at most so many elements, which cover it in C order."""
    rows = whole.shape[0]
    if step := most // (whole.size // rows):
        yield from (whole[start : start + step] for start in range(0, rows, step))
    else:
        for row in range(rows):
            yield from _slabs(whole[row], most)


staging_of = one_per_device(Staging)
