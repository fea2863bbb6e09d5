"""Launches of built-in kernels, whose arguments nothing checks. Any thread may queue them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pyhip.errors import DriverError
from pyhip.runtime.device import selection
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.packing import STREAM_OFFSET, WORD_BYTES
from pyhip.runtime.platforms.driver import Packed
from pyhip.runtime.stream import StreamLike, keeps_apart, order_streams, resolve_stream, stream_handle


class _Launches(ABC):
    """They lie packed in memory, which each call of `queue` brings up to date."""

    def __init__(self, kernels: Sequence[Kernel], packed: Sequence[Packed]) -> None:
        self._kernels, self._packed, self._device = kernels, packed, kernels[0].device
        self._driver, self._lock = self._device.driver, threading.Lock()
        self._calls = self._driver.launching_calls(packed)

    @abstractmethod
    def _write(self, stream: int, values: Any) -> None: ...

    def queue(self, values: Sequence[object], stream: StreamLike) -> None:
        handle = 0
        if stream is not None or selection.stream is not None:
            stream = resolve_stream(self._device, stream)
            handle = stream_handle(self._device, stream or 0)
        if self._driver.forked:
            self._driver.refuse_if_forked()
        with self._lock:
            self._write(handle, values)
            for call in self._calls:
                if status := call():
                    self._retry_or_fail(status, call)
        if handle and keeps_apart(stream):
            order_streams(self._device, handle, 0)

    def _retry_or_fail(self, status: int, call: Callable[[], int]) -> None:
        if status in self._driver.wrong_context_statuses:
            status = self._device.api.run(call)
        if status:
            names = ", ".join(dict.fromkeys(kernel.name for kernel in self._kernels))
            cause = self._driver.take_error(status)
            raise DriverError(f"pyhip's own {names} failed on {self._device}: {cause}", status)


class Launcher(_Launches):
    """Launches one kernel. The values are the number of blocks, and then its arguments as integers and `bytes`."""

    def __init__(self, kernel: Kernel) -> None:
        zeros = kernel.packing.struct.unpack(bytes(kernel.packing.struct.size))[-len(kernel.parameters) :]
        super().__init__([kernel], [kernel.pack(kernel.check_geometry(1, kernel.max_block_size, 0), 0, zeros)])
        self._words, self._pack = self._packed[0].words, kernel.packing.struct.pack_into
        self._threads = kernel.max_block_size

    def _write(self, stream: int, values: tuple[Any, ...]) -> None:
        self._pack(self._words, 0, values[0], 1, 1, self._threads, 1, 1, 0, stream, *values[1:])


class Address(NamedTuple):
    """Stands for the one of `queue`'s values that has this number, plus the offset."""

    number: int
    offset: int


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    arguments: Sequence[object]
    """An integer, an `Address`, a struct's `bytes`, or a tuple of the last two that makes up a struct."""


class LaunchList(_Launches):
    """Launches that are packed once. The values are a list of addresses, which must not change afterwards."""

    def __init__(self, launches: Iterable[Launch]) -> None:
        self._addresses: list[int] | None = None
        self._stream: int | None = 0
        self._places: list[tuple[memoryview, int, int, int]] = []
        launches = list(launches)
        super().__init__([launch.kernel for launch in launches], [self._pack(*launch) for launch in launches])

    def _pack(self, kernel: Kernel, blocks: int, arguments: Sequence[object]) -> Packed:
        values, places = [], []
        for parameter, start, argument in zip(kernel.parameters, kernel.packing.offsets, arguments, strict=True):
            if isinstance(argument, Address):
                places.append((start, argument))
                argument = 0
            elif isinstance(argument, tuple):
                fields, argument = argument, b""
                for field in fields:
                    if isinstance(field, Address):
                        places.append((start + len(argument), field))
                    argument += bytes(WORD_BYTES) if isinstance(field, Address) else field
            assert not isinstance(argument, bytes) or len(argument) == parameter.size
            values.append(argument)
        packed = kernel.pack(kernel.check_geometry(blocks, kernel.max_block_size, 0), 0, values)
        self._places += [(packed.words, start // WORD_BYTES, *address) for start, address in places]
        return packed

    def _write(self, stream: int, values: list[int]) -> None:
        if stream != self._stream:
            self._stream = None  # Ctrl-C may come before all are written.
            for packed in self._packed:
                packed.words[STREAM_OFFSET // WORD_BYTES] = stream
            self._stream = stream
        if values != self._addresses:
            self._addresses = None
            for words, index, number, offset in self._places:
                words[index] = values[number] + offset
            self._addresses = values
