"""Kernels, and launches that are checked against their signatures."""

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

from pyhip.errors import ArgumentTypeError, ArgumentValueError, ClosedError, DriverError
from pyhip.runtime.api import query_int
from pyhip.runtime.arguments import DeviceObject, convert
from pyhip.runtime.code.code_object import KernelCode
from pyhip.runtime.code.names import kernel_name
from pyhip.runtime.geometry import Limits
from pyhip.runtime.image import Image
from pyhip.runtime.interop.borrowing import Loan, borrow
from pyhip.runtime.interop.glancing import glance_for
from pyhip.runtime.interop.launching import between_owners, choose_stream
from pyhip.runtime.launcher import call_arguments, launch_factory
from pyhip.runtime.packing import STREAM_OFFSET, Packing
from pyhip.runtime.platforms import calls
from pyhip.runtime.platforms.driver import Packed
from pyhip.runtime.shapes import ShapeLike
from pyhip.runtime.span import Span
from pyhip.runtime.stream import ForeignStream, Stream, StreamLike, note_use

_MAX_REMEMBERED_GEOMETRIES = 1024
Surrounding = Callable[[], contextlib.AbstractContextManager[None]]


class Launch(Protocol):
    def __call__(
        self, grid: ShapeLike, block: ShapeLike, *arguments: object, shared_bytes: int = 0, stream: StreamLike = None
    ) -> None: ...


class _Buffers(threading.local):
    """Threads that shared a buffer would mix up their arguments."""

    def __init__(self, packing: Packing) -> None:
        buffer, configuration, pointers = packing.new_buffer()
        self.own = buffer, configuration, ctypes.byref(pointers)  # ctypes passes a reference sooner than an array.


class Kernel:
    """A kernel of a loaded module."""

    def __init__(self, image: Image, code: KernelCode) -> None:
        self._image: Image | None = image
        self.device = device = image.device
        self.name = kernel_name(code.lowered_name).name
        self.parameters = code.parameters
        self.handle = image.function(code.entry)
        """The runtime's own handle."""

        self.registers = self._attribute(calls.FUNCTION_REGISTERS)
        self.local_bytes = self._attribute(calls.FUNCTION_LOCAL_BYTES)
        """Each thread's stack, which holds spilled registers and local arrays."""
        self.shared_bytes = self._attribute(calls.FUNCTION_SHARED_BYTES)
        """Its static shared memory."""
        self.max_block_size = self._attribute(calls.FUNCTION_MAX_BLOCK_SIZE)

        hardware, driver = device.hardware, device.driver
        dynamic_bytes = hardware.max_shared_bytes - self.shared_bytes
        self._limits = Limits(
            hardware.max_grid, hardware.max_block, self.max_block_size, driver.max_threads_per_axis, dynamic_bytes
        )
        self._allows_dynamic_shared = False
        self.packing = Packing(self.parameters)
        raw_call = driver.bind(driver.launch_symbol)
        self._call = raw_call if driver.device_count == 1 else driver.on_device(device.ordinal, raw_call)
        # What `bind` has accepted, so that the generated launcher can accept it again at a glance.
        self._geometries: dict[object, tuple[int, ...]] = {}
        self._accepted_tags: list[set[object]] = [set() for _ in self.parameters]

    def _attribute(self, attribute: int) -> int:
        return query_int(self.device.api.function_attribute, attribute, self.handle)

    def close(self) -> None:
        self._image = None

    def _refuse_if_closed(self) -> None:
        if self._image is None:
            raise ClosedError(f"the module of {self.name} is closed. Launch before close(), or compile it again.")

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    def resident_blocks(self, block_size: int, shared_bytes: int = 0) -> int:
        """How many blocks of that size the whole device runs at once."""
        self._refuse_if_closed()
        block_size = math.prod(self.check_geometry(1, block_size, shared_bytes)[3:6])
        each = query_int(self.device.api.occupancy, self.handle, block_size, shared_bytes)
        return max(each, 1) * self.device.hardware.multi_processor_count

    @functools.cached_property
    def launch(self) -> Launch:
        """`launch(grid, block, *arguments, shared_bytes=0, stream=None)` checks a launch and queues it."""
        driver, limits = self.device.driver, self._limits
        max_block = min(limits.block_size, limits.block[0])
        return launch_factory(self.parameters, driver.launch_arguments)(
            kernel=self,
            device=self.device,
            driver=driver,
            call=self._call,
            function=ctypes.c_void_p.from_param(self.handle),
            buffers=_Buffers(self.packing),
            pack=self.packing.struct.pack_into,
            geometries=self._geometries,
            max_grid=min(limits.grid[0], limits.threads_per_axis // max_block),
            max_block=max_block,
            accepted=self._accepted_tags,
        )

    def bind(
        self, grid: ShapeLike, block: ShapeLike, *arguments: object, shared_bytes: int = 0, stream: StreamLike = None
    ) -> "BoundLaunch":
        """Checks and packs a launch once. Each call of the result queues it."""
        self.device.driver.refuse_if_forked()
        self._refuse_if_closed()
        try:
            geometry = self.check_geometry(grid, block, shared_bytes)
            values, loans = self._convert(arguments)
            stream = choose_stream(self.device, stream, loans)
        except (ArgumentTypeError, ArgumentValueError) as error:
            raise type(error)(f"cannot launch {self.signature}: {error}") from None
        return BoundLaunch(self, geometry, arguments, values, loans, stream)

    def pack(self, geometry: tuple[int, ...], stream: int, values: Sequence[object]) -> Packed:
        """Checks nothing."""
        buffer, configuration, pointers = self.packing.new_buffer()
        self.packing.struct.pack_into(buffer, 0, *geometry, stream, *values)
        function, blocks = ctypes.c_void_p.from_param(self.handle), ctypes.c_uint.from_buffer(buffer)
        stream_in_buffer = ctypes.c_void_p.from_buffer(buffer, STREAM_OFFSET)
        arguments = call_arguments(self.device.driver.launch_arguments)(
            function, configuration, ctypes.byref(pointers), stream_in_buffer, blocks, *geometry[1:]
        )
        return Packed(functools.partial(self._call, *arguments), buffer.cast("Q"), self.handle, pointers, blocks)

    def check_geometry(self, grid: ShapeLike, block: ShapeLike, shared_bytes: int) -> tuple[int, ...]:
        geometry = self._limits.check(grid, block, shared_bytes)
        if shared_bytes and not self._allows_dynamic_shared:
            allow = self.device.driver.allow_shared_bytes
            self.device.api.run(lambda: allow(self.handle, self._limits.shared_bytes))
            self._allows_dynamic_shared = True
        if isinstance(grid, int | tuple) and isinstance(block, int | tuple):
            if len(self._geometries) >= _MAX_REMEMBERED_GEOMETRIES:
                self._geometries.clear()
            self._geometries[grid, block, shared_bytes] = geometry
        return geometry

    def _convert(self, arguments: tuple[object, ...]) -> tuple[list[object], list[Loan]]:
        """The values to pack, and the arrays among them that other libraries own."""
        if len(arguments) != len(self.parameters):
            raise ArgumentTypeError(
                f"it takes {len(self.parameters)} arguments after the grid and the block, but got {len(arguments)}"
            )
        values, loans = [], []
        for n, (parameter, argument) in enumerate(zip(self.parameters, arguments, strict=True)):
            try:
                loan = borrow(argument)
                lent = loan and (loan.span.as_host() if loan.on_host else loan.span)
                values.append(convert(parameter, argument if lent is None else lent, self.device))
            except ClosedError:
                what = "array" if isinstance(argument, Span) else type(argument).__name__
                raise ClosedError(
                    f"argument {n + 1} ({parameter}) is a closed {what}. Launch before close()."
                ) from None
            except (ArgumentTypeError, ArgumentValueError) as error:
                raise type(error)(f"argument {n + 1} ({parameter}) {error}") from None
            if isinstance(argument, Span | DeviceObject) and argument.launch_tag:
                self._accepted_tags[n].add(argument.launch_tag)
            elif loan:
                loans.append(loan)
                if loan.current_stream and (tag := glance_for(type(argument))(argument, loan.current_stream())[0]):
                    self._accepted_tags[n].add(tag)
        return values, loans

    def _fail(self, status: int) -> NoReturn:
        raise DriverError(f"{self.signature} failed on {self.device}: {self.device.driver.take_error(status)}", status)

    def __repr__(self) -> str:
        return f"<Kernel {self.signature} on {self.device}>"


class BoundLaunch:
    """A checked and packed launch. It keeps its arrays alive, and any thread may call it."""

    def __init__(
        self,
        kernel: Kernel,
        geometry: tuple[int, ...],
        arguments: tuple[object, ...],
        values: list[object],
        loans: list[Loan],
        stream: Stream | None,
    ) -> None:
        self.kernel, self.arguments, self.stream, self._geometry = kernel, arguments, stream, geometry
        self._driver = kernel.device.driver
        self._arrays = [argument for argument in arguments if isinstance(argument, Span | DeviceObject)]

        self._packed = kernel.pack(geometry, stream.handle if stream else 0, values)
        self._call = self._packed.call
        if loans or isinstance(stream, ForeignStream):
            has_own_memory = bool(self._arrays) or any(isinstance(given, ctypes.c_void_p) for given in arguments)
            self._call = functools.partial(kernel.device.api.run, self._call)
            self.surround(functools.partial(between_owners, kernel.device, stream, loans, has_own_memory))

    def surround(self, surrounding: Surrounding) -> None:
        self._call = functools.partial(_surrounded, surrounding, self._call)

    def __call__(self) -> None:
        for array in self._arrays:
            if array.launch_tag is None:
                self._refuse()
        if self.kernel._image is None or self._driver.forked:
            self._refuse()
        if stream := self.stream:
            if stream.closed:
                self._refuse()
            note_use(stream)
        status = self._call()
        if status and (status := self.kernel.device.api.retry_if_unselected(status, self._packed.call)):
            self.kernel._fail(status)

    def with_arguments(self, *arguments: object) -> "BoundLaunch":
        """The same launch of other arguments."""
        grid, block, shared_bytes = self._geometry[:3], self._geometry[3:6], self._geometry[6]
        return self.kernel.bind(grid, block, *arguments, shared_bytes=shared_bytes, stream=self.stream or 0)

    def _refuse(self) -> NoReturn:
        self.with_arguments(*self.arguments)  # It says what is closed.
        raise AssertionError("a launch that cannot run was bound again")


def _surrounded(surrounding: Surrounding, call: Callable[[], int]) -> int:
    with surrounding():
        return call()
