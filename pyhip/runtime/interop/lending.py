"""Hands pyhip's arrays to other libraries."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from pyhip.errors import ExportError
from pyhip.runtime.elements import DType, dtype_name
from pyhip.runtime.interop import dlpack
from pyhip.runtime.shapes import Shape
from pyhip.runtime.span import Span
from pyhip.runtime.stream import default_if_legacy, order_streams

_NO_SYNCHRONISATION = -1
_USER_DEFINED = 2
_NUMPY_EXPORTS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def dlpack_device(span: Span) -> tuple[int, int]:
    driver = span.device.driver
    return driver.dlpack_device_type, 0 if driver.shares_host_memory else span.device.ordinal


@functools.lru_cache(maxsize=256)
def _form_for_dlpack(dtype: DType, strides: Shape) -> tuple[tuple[int, int], str]:
    """DLPack's type code and bits, and a type of that size which NumPy exports."""
    code = dlpack.type_code(dtype)
    if code is None or any(stride % dtype.itemsize for stride in strides):
        raise ExportError(f"DLPack cannot describe {dtype_name(dtype)} with these strides. Export a view as bytes.")
    if any(stride < 0 for stride in strides):  # DLPack allows them, but PyTorch aborts the process.
        raise ExportError("a reversed view cannot be exported by DLPack. Export its copy().")
    return code, "<c16" if dtype.itemsize == 16 else f"<u{dtype.itemsize}"


def to_dlpack(span: Span, stream: int | None, max_version: tuple[int, int] | None, copied: bool) -> object:
    """NumPy makes the capsule, of an array that it never reads, and then the device and the type are put right.

    So its deleter is NumPy's C function, which any thread may call at any time. A ctypes callback would crash at exit.
    """
    if stream is not None and not (isinstance(stream, int) and _NO_SYNCHRONISATION <= stream < 2**64):
        raise ExportError(f"DLPack's stream is None, -1 or a raw handle, not {stream!r:.80}. Pass its handle.")
    (code, typestr), ptr = _form_for_dlpack(span.dtype, span.strides), span.ptr
    interface = {"version": 3, "shape": span.shape, "strides": span.strides, "typestr": typestr}
    interface["data"] = ptr or 1, span.readonly
    stand_in = np.asarray(SimpleNamespace(__array_interface__=interface, owner=span.lend()))
    versioned: dict[str, Any] = {"max_version": max_version} if _NUMPY_EXPORTS_VERSIONS else {}
    try:
        capsule = stand_in.__dlpack__(**versioned)
    except BufferError as error:
        raise ExportError(f"{error} Export a copy().") from None
    finally:
        del stand_in  # A debugger that printed it would read device memory.
    tensor = dlpack.stamp_capsule(capsule, copied)
    tensor.data = None if 0 in span.shape else ptr
    tensor.device_type, tensor.device_id = dlpack_device(span)
    tensor.type_code, tensor.type_bits = code
    if stream != _NO_SYNCHRONISATION and span.device.driver.asynchronous:
        order_streams(span.device, 0, default_if_legacy(stream or 0))
    return capsule


def cuda_array_interface(span: Span) -> dict[str, Any]:
    if span.device.driver.shares_host_memory:
        raise AttributeError("an array of the CPU platform has no __cuda_array_interface__. Use DLPack.")
    span.pin_owner()
    span.device.pool.join_streams()
    # The interface has no name for the default stream but 1, which crashes HIP before 6.3.2. None means "ready".
    if not (stream := span.device.driver.dlpack_default_stream or None):
        span.device.api.stream_synchronize(0)
    # The types of ml_dtypes have no type strings of their own.
    dtype = span.dtype if span.dtype.isbuiltin != _USER_DEFINED else np.dtype(f"V{span.itemsize}")
    return {
        "version": 3,
        "shape": span.shape,
        "strides": None if span.is_contiguous else span.strides,
        "typestr": dtype.str,
        "descr": dtype.descr,
        "data": (span.ptr if span.size else 0, span.readonly),
        "stream": stream,
    }
