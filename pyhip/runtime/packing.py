"""Lays out a launch in memory."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from pyhip.runtime.arguments import pack_code
from pyhip.runtime.code.signature import Parameter
from pyhip.runtime.shapes import round_up

# CUlaunchConfig: grid, block, shared bytes, stream, and no attributes. HIP takes these as arguments instead.
_CONFIGURATION = "<7I4xQ16x"
STREAM_OFFSET, WORD_BYTES = 32, 8
_BUFFER_ALIGNMENT = 256


class Packing:
    """One buffer holds the configuration and every argument, so that one call fills it."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        layout, self.offsets = _CONFIGURATION, []
        for parameter in parameters:
            end = struct.calcsize(layout)
            padding = -end % (8 if parameter.is_pointer else max(8, parameter.alignment))
            self.offsets.append(end + padding)
            layout += f"{padding}x{pack_code(parameter)}"
        self.struct = struct.Struct(layout)
        self._memory_type = ctypes.c_char * (round_up(self.struct.size, WORD_BYTES) + _BUFFER_ALIGNMENT)
        self._pointers_type = ctypes.c_void_p * (len(parameters) + 1)

    def new_buffer(self) -> tuple[memoryview, Any, Any]:
        """Memory to pack into, a reference to the configuration in it, and its table of arguments."""
        memory = self._memory_type()
        start = -ctypes.addressof(memory) % _BUFFER_ALIGNMENT
        base = ctypes.addressof(memory) + start
        pointers = self._pointers_type(*[base + offset for offset in self.offsets])
        return memoryview(memory).cast("B")[start:], ctypes.byref(memory, start), pointers
