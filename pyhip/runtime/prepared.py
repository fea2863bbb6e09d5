"""Launches of built-in kernels that are packed once, and then queued on any addresses."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pyhip.errors import DriverError
from pyhip.runtime.device import Device, selection
from pyhip.runtime.kernel import Kernel
from pyhip.runtime.packing import STREAM_OFFSET, WORD_BYTES
from pyhip.runtime.platforms.driver import Packed
from pyhip.runtime.stream import StreamLike, keeps_apart, order_streams, resolve_stream, stream_handle


class Variable(NamedTuple):
    """Stands for 64 bits of an argument: the one of `queue`'s values that has this number, plus the offset."""

    number: int
    offset: int = 0


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    arguments: Sequence[object]
    """An integer, a `Variable`, a struct's `bytes`, or a tuple of the last two that makes up a struct."""


class PreparedLaunches:
    """Nothing checks the addresses that they get. Any thread may queue them."""

    def __init__(self, device: Device, launches: Iterable[Launch]) -> None:
        self._device, self._driver, self._lock = device, device.driver, threading.Lock()
        self._values: Sequence[int] | None = None
        self._stream: int | None = 0
        self._variables: list[tuple[memoryview, int, int, int]] = []
        self._launches = list(launches)
        self._packed = [self._pack(launch) for launch in self._launches]
        self._calls = device.driver.launching_calls(self._packed)

    def _pack(self, launch: Launch) -> Packed:
        kernel, values, places = launch.kernel, [], []
        for parameter, start, argument in zip(kernel.parameters, kernel.packing.offsets, launch.arguments, strict=True):
            if isinstance(argument, Variable):
                places.append((start, argument))
                argument = 0
            elif isinstance(argument, tuple):
                fields, argument = argument, b""
                for field in fields:
                    if isinstance(field, Variable):
                        places.append((start + len(argument), field))
                    argument += bytes(WORD_BYTES) if isinstance(field, Variable) else field
            assert not isinstance(argument, bytes) or len(argument) == parameter.size
            values.append(argument)
        packed = kernel.pack(kernel.check_geometry(launch.blocks, kernel.max_block_size, 0), 0, values)
        self._variables += [(packed.words, start // WORD_BYTES, *variable) for start, variable in places]
        return packed

    def queue(self, values: Sequence[int], stream: StreamLike) -> None:
        """`values` must not change afterwards."""
        handle = 0
        if stream is not None or selection.stream is not None:
            stream = resolve_stream(self._device, stream)
            handle = stream_handle(self._device, stream or 0)
        if self._driver.forked:
            self._driver.refuse_if_forked()
        with self._lock:
            if handle != self._stream:
                self._stream = None  # Ctrl-C may come before all are written.
                for packed in self._packed:
                    packed.words[STREAM_OFFSET // WORD_BYTES] = handle
                self._stream = handle
            if values != self._values:
                self._values = None
                for words, index, number, offset in self._variables:
                    words[index] = values[number] + offset
                self._values = values
            for call in self._calls:
                if status := call():
                    self._retry_or_fail(status, call)
        if handle and keeps_apart(stream):
            order_streams(self._device, handle, 0)

    def _retry_or_fail(self, status: int, call: Callable[[], int]) -> None:
        if status in self._driver.wrong_context_statuses:
            status = self._device.api.run(call)
        if status:
            names = ", ".join(dict.fromkeys(launch.kernel.name for launch in self._launches))
            raise DriverError(
                f"pyhip's own {names} failed on {self._device}: {self._driver.take_error(status)}", status
            )
