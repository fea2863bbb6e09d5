"""Host memory that a device reads and writes directly."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyhip.errors import OutOfMemoryError
from pyhip.runtime.device import Device, DeviceLike, device as find_device
from pyhip.runtime.elements import to_dtype
from pyhip.runtime.handles import Handle
from pyhip.runtime.memory import try_allocating
from pyhip.runtime.platforms.calls import OUT_OF_MEMORY, PINNED_PORTABLE_AND_MAPPED
from pyhip.runtime.shapes import ShapeLike, to_shape
from pyhip.units import format_bytes


class PinnedMemory(Handle):
    """Its `handle` is its address, on the host and on the device alike."""

    def __init__(self, device: Device, nbytes: int) -> None:
        api = device.api
        memory = try_allocating(api, api.malloc_pinned, api.free_pinned, max(nbytes, 1), PINNED_PORTABLE_AND_MAPPED)
        if not memory:
            raise OutOfMemoryError(
                f"the host cannot pin {format_bytes(nbytes)} ({nbytes} bytes). Drop other pinned arrays, or use an "
                "ordinary one.",
                OUT_OF_MEMORY,
            )
        super().__init__(memory)
        self.__array_interface__ = {"version": 3, "data": (self.handle, False), "shape": (nbytes,), "typestr": "|u1"}


def pinned_empty(shape: ShapeLike, dtype: DTypeLike, *, device: DeviceLike = None) -> NDArray[Any]:
    """An uninitialised NumPy array that copies to and from the device at the full speed of the bus."""
    sizes, element = to_shape(shape), to_dtype(dtype)
    memory = PinnedMemory(find_device(device), math.prod(sizes) * element.itemsize)
    return np.asarray(memory).view(element).reshape(sizes)


def is_pinned(array: NDArray[Any]) -> bool:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, PinnedMemory)
