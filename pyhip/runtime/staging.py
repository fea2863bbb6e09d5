"""Moves large pageable arrays through pinned memory. All cores copy one slab while the bus moves another.

The driver does the same on one thread, where the copy is several times slower than the bus.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.runtime.api import is_done
from pyhip.runtime.copying import copy_on_device
from pyhip.runtime.device import Device, host_device, one_per_device
from pyhip.runtime.pinned import pinned_empty
from pyhip.runtime.shapes import power_of_two_within
from pyhip.runtime.span import Span, host_address

# More slabs overlap better, but each costs a few calls.
_FEWEST_SLABS, _LEAST_SLAB_BYTES, _MOST_SLAB_BYTES = 2, 2**20, 2**25
_SMALL_SLOT_BYTES = 2**22  # Pinning the large slots takes 30 ms.
_HUGE_PAGE_BYTES = 2**21

Host = NDArray[Any]
_Turns = Iterator[tuple[Host, Host]]
"""Each slab, and pinned memory of its shape. Two slots take turns at that."""


class Staging:
    """Each call moves a host array with any strides to or from dense memory of the device, and waits for that.

    One slab at most is on the bus, so a wait for the stream tells when its slot is free. An event would tell too early
    on AMD's emulated gfx942.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._api = device, device.api
        self._slots: dict[int, Host] = {}  # None is ever freed, which would wait for all streams.
        self._lock = threading.Lock()

    def upload(self, target: int, host: Host, stream: int) -> None:
        # The bus is slow to fetch from the cores' own caches. The largest slabs do not stay there anyway.
        past_caches = _slab_bytes(host) < _MOST_SLAB_BYTES

        def move(turns: _Turns, address: int) -> None:
            for slab, pinned in turns:
                _copy(pinned, slab, past_caches)
                self._api.stream_synchronize(stream)
                self._api.upload(address, host_address(pinned), slab.nbytes, stream)
                address += slab.nbytes

        self._transfer(move, target, host, stream)

    def download(self, host: Host, source: int, stream: int) -> None:
        def move(turns: _Turns, address: int) -> None:
            arrived = None
            for slab, pinned in turns:
                self._api.download(host_address(pinned), address, slab.nbytes, stream)
                if arrived:
                    _copy(*arrived)
                self._api.stream_synchronize(stream)
                arrived, address = (slab, pinned), address + slab.nbytes
            if arrived:
                _copy(*arrived)

        self._transfer(move, source, host, stream)

    def _transfer(self, move: Callable[[_Turns, int], None], address: int, host: Host, stream: int) -> None:
        """It takes `move`, since a generator's `with` block could keep the lock after Ctrl-C."""
        slab_bytes = _slab_bytes(host)
        slabs = (slab for part in _untyped_parts(host) for slab in _slabs(part, slab_bytes))
        room = _SMALL_SLOT_BYTES if slab_bytes <= _SMALL_SLOT_BYTES else _MOST_SLAB_BYTES
        with self._lock:
            if room not in self._slots:
                self._slots[room] = pinned_empty((2, room), np.uint8, device=self._device)
            try:
                turns = zip(slabs, itertools.cycle(self._slots[room]))
                move(((slab, np.ndarray(slab.shape, slab.dtype, slot)) for slab, slot in turns), address)
            finally:
                self._api.stream_synchronize(stream)


def _copy(target: Host, source: Host, past_caches: bool = False) -> None:
    """The cores may be at another thread's long launch, or have stayed behind in a parent process."""
    cores = host_device()
    if cores.driver.forked or not is_done(cores.api.stream_query, 0):
        target[...] = source
    else:
        copy_on_device(Span.of_host(target), Span.of_host(source), None, past_caches)


def _slab_bytes(host: Host) -> int:
    return min(max(power_of_two_within(host.nbytes // _FEWEST_SLABS), _LEAST_SLAB_BYTES), _MOST_SLAB_BYTES)


def _untyped_parts(host: Host) -> list[Host]:
    host = np.asarray(host).view(f"V{host.itemsize}")
    if not host.flags.c_contiguous:
        return [host if host.itemsize <= _LEAST_SLAB_BYTES else host[..., None].view("V1")]
    whole = host.reshape(-1).view("V1")
    if host.nbytes < _MOST_SLAB_BYTES:
        return [whole]
    # So large an array gets fresh pages, which take longer than the copy. Cut on them, no core has to wait for two.
    head = _HUGE_PAGE_BYTES - host_address(whole) % _HUGE_PAGE_BYTES
    return [whole[:head], whole[head:]]


def _slabs(whole: Host, most_bytes: int) -> Iterator[Host]:
    """Views that cover it in C order."""
    if step := most_bytes // (whole.nbytes // len(whole)):
        yield from (whole[start : start + step] for start in range(0, len(whole), step))
    else:
        for row in whole:
            yield from _slabs(row, most_bytes)


staging_of = one_per_device(Staging)
