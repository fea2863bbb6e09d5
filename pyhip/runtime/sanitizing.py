"""Launches of CPU kernels that check their accesses to memory. hipkern/cpu/sanitizer.cpp is the other half."""

import contextlib
import ctypes
import functools
import numbers
import re
import subprocess
import tempfile
from collections.abc import Iterator
from typing import NoReturn

from pyhip.errors import DriverError
from pyhip.runtime.arguments import number_type
from pyhip.runtime.code.code_object import KernelCode
from pyhip.runtime.code.signature import Parameter
from pyhip.runtime.image import Image
from pyhip.runtime.interop.borrowing import borrow
from pyhip.runtime.kernel import BoundLaunch, Kernel, Launch
from pyhip.runtime.shapes import ShapeLike
from pyhip.runtime.span import Span
from pyhip.runtime.stream import StreamLike

_WHOLE_ALLOCATION = 2**64 - 1
_ADDRESS_BYTES = 8
_CODE_OFFSETS = re.compile(r"<code((?: \d+)*)>")
_NOT_THE_USERS = re.compile(r"\?\?|/usr/include/|/_native/hipkern/|<kernel lookup>")


def _may_hold_addresses(parameter: Parameter) -> bool:
    """Whether a struct may, or the memory that a pointer leads to."""
    if (element := number_type(parameter)) is None:
        return not parameter.size or parameter.alignment >= _ADDRESS_BYTES
    return parameter.is_pointer and element in ("int64", "uint64")


def _extent(argument: object) -> tuple[int, int]:
    loan = borrow(argument)
    array = loan.span if loan else argument
    if isinstance(array, Span):
        return array.ptr, array.nbytes
    address = argument.value if isinstance(argument, ctypes.c_void_p) else argument
    # A kernel may take an address as an integer.
    return (int(address) % 2**64, _WHOLE_ALLOCATION) if isinstance(address, numbers.Integral) else (0, 0)


def _source_line(image: bytes, offsets: list[str]) -> str:
    """The innermost of the user's own lines that those offsets of code belong to."""
    with tempfile.NamedTemporaryFile(prefix="pyhip-") as file:
        file.write(image)
        file.flush()
        command = ["addr2line", "--inlines", "--exe", file.name, *(hex(int(offset)) for offset in offsets)]
        try:
            lines = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.splitlines()
        except OSError:
            return "an unknown line (install binutils for addr2line)"
    line = next((line for line in lines if not _NOT_THE_USERS.search(line)), "an unknown line")
    return re.sub(r"^\./| \(discriminator \d+\)$", "", line)


class SanitizedKernel(Kernel):
    def __init__(self, image: Image, code: KernelCode) -> None:
        super().__init__(image, code)
        self._follows_pointers = bool(image.code.variables) or any(map(_may_hold_addresses, self.parameters))

    @functools.cached_property
    def launch(self) -> Launch:
        return lambda grid, block, *arguments, **options: self.bind(grid, block, *arguments, **options)()

    def bind(
        self, grid: ShapeLike, block: ShapeLike, *arguments: object, shared_bytes: int = 0, stream: StreamLike = None
    ) -> BoundLaunch:
        launch = super().bind(grid, block, *arguments, shared_bytes=shared_bytes, stream=stream)
        extents = [number for argument in arguments for number in _extent(argument)]
        launch.surround(functools.partial(self._within_bounds, extents, int(shared_bytes)))
        return launch

    @contextlib.contextmanager
    def _within_bounds(self, extents: list[int], shared_bytes: int) -> Iterator[None]:
        assert self._image
        set_bounds = functools.partial(self.device.driver.call, "hipkernSetBounds")
        table, count = (ctypes.c_size_t * len(extents))(*extents), ctypes.c_size_t(len(extents) // 2)
        set_bounds(
            ctypes.c_void_p(self._image.handle), table, count, ctypes.c_size_t(shared_bytes), self._follows_pointers
        )
        try:
            yield
        finally:
            set_bounds(None, None, 0, 0, False)

    def _fail(self, status: int) -> NoReturn:
        assert self._image
        image = self._image.code.image
        try:
            super()._fail(status)
        except DriverError as error:
            text = _CODE_OFFSETS.sub(lambda code: _source_line(image, code[1].split()), str(error))
            raise DriverError(text, status) from None
