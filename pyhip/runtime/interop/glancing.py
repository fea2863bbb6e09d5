"""Finds the address of a PyTorch or CuPy array for a launch, in a fraction of the time that borrowing takes."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def _glance_for(kind: type) -> Callable[[Any, int], tuple[object, int]]:
    """A function of such an array and a stream, which gives a launch tag and the address.

    Arrays have equal tags if their types and devices are equal. The tag is None unless the array is contiguous and its
    owner works on that stream.
    """
    library = kind.__module__.partition(".")[0]
    module: Any = sys.modules.get(library)

    def at_torch(tensor: Any, stream: int) -> tuple[object, int]:
        ordinal = tensor.get_device()
        usual = tensor.is_cuda and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        if (
            not (usual and tensor.untyped_storage().data_ptr())
            or module._C._cuda_getCurrentRawStream(ordinal) != stream
        ):
            return None, 0
        return (tensor.dtype, ordinal), tensor.data_ptr()

    def at_cupy(array: Any, stream: int) -> tuple[object, int]:
        memory = array.data
        ordinal = memory.device_id
        # Its `flags` would make an object, which takes as long as all the rest.
        if not array._c_contiguous or module.cuda.get_current_stream(ordinal).ptr != stream:
            return None, 0
        return (kind, array.dtype, ordinal), memory.ptr

    return {"torch": at_torch, "cupy": at_cupy}.get(library, lambda *_: (None, 0))


glance_for: Callable[[type], Callable[[Any, int], tuple[object, int]]] = functools.lru_cache(maxsize=64)(_glance_for)
