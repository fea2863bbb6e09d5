"""Launches of built-in kernels, whose arguments nothing checks. Any thread may queue them."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyhip.errors import DriverError
from pyhip.runtime.device import selection
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.packing import STREAM_OFFSET, WORD_BYTES
from pyhip.runtime.platforms.driver import Packed
from pyhip.runtime.stream import StreamLike, keeps_apart, order_streams, resolve_stream, stream_handle


class Address(NamedTuple):
    """Stands for the one of `queue`'s values that has this number, plus the offset."""

    number: int
    offset: int


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    arguments: Sequence[object]
    """An integer, an `Address`, a struct's `bytes`, or a tuple of the last two that makes up a struct."""


class _PackedKernel:
    def __init__(self, kernel: Kernel) -> None:
        layout, self._threads = kernel.packing.struct, kernel.max_block_size
        zeros = layout.unpack(bytes(layout.size))[-len(kernel.parameters) :]
        self._packed = kernel.pack(kernel.check_geometry(1, self._threads, 0), 0, zeros)
        self._words, self._pack = self._packed.words, layout.pack_into
        self.calls = kernel.device.driver.launching_calls([self._packed])

    def write(self, stream: int, values: Sequence[Any]) -> None:
        self._pack(self._words, 0, values[0], 1, 1, self._threads, 1, 1, 0, stream, *values[1:])


class _PackedList:
    def __init__(self, launches: Sequence[Launch]) -> None:
        self._addresses: Sequence[int] = ()
        self._stream = 0
        self._places: list[tuple[memoryview, int, int, int]] = []
        self._packed = [self._pack(*launch) for launch in launches]
        self.calls = launches[0].kernel.device.driver.launching_calls(self._packed)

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

    def write(self, stream: int, values: Sequence[Any]) -> None:
        if stream != self._stream:
            for packed in self._packed:
                packed.words[STREAM_OFFSET // WORD_BYTES] = stream
            self._stream = stream
        if values != self._addresses:
            for words, index, number, offset in self._places:
                words[index] = values[number] + offset
            self._addresses = values


class Launcher:
    """Keeps launches packed in memory, and brings that up to date for each call."""

    def __init__(self, kernels: Sequence[Kernel], pack: Callable[[], _PackedKernel | _PackedList]) -> None:
        self._kernels, self._pack = kernels, pack
        self._device, self._driver = kernels[0].device, kernels[0].device.driver
        # Each call takes a copy for itself. With a lock, a signal handler that came here would wait for ever.
        self._idle = deque([pack()])

    @classmethod
    def of_kernel(cls, kernel: Kernel) -> "Launcher":
        """Its values are the number of blocks, and then the arguments as integers and `bytes`."""
        return cls([kernel], functools.partial(_PackedKernel, kernel))

    @classmethod
    def of_list(cls, launches: Sequence[Launch]) -> "Launcher":
        """Its values are a list of addresses, which must not change afterwards."""
        return cls([launch.kernel for launch in launches], functools.partial(_PackedList, launches))

    def queue(self, values: Sequence[object], stream: StreamLike) -> None:
        handle = 0
        if stream is not None or selection.stream is not None:
            stream = resolve_stream(self._device, stream)
            handle = stream_handle(self._device, stream or 0)
        if self._driver.forked:
            self._driver.refuse_if_forked()
        try:
            packed = self._idle.pop()
        except IndexError:
            packed = self._pack()
        packed.write(handle, values)
        for call in packed.calls:
            if status := call():
                self._retry_or_fail(status, call)
        self._idle.append(packed)  # One that Ctrl-C left half written does not come back.
        if handle and keeps_apart(stream):
            order_streams(self._device, handle, 0)

    def _retry_or_fail(self, status: int, call: Callable[[], int]) -> None:
        if status := self._device.api.retry_if_unselected(status, call):
            names = ", ".join(dict.fromkeys(kernel.name for kernel in self._kernels))
            cause = self._driver.take_error(status)
            raise DriverError(f"pyhip's own {names} failed on {self._device}: {cause}", status)
