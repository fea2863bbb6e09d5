"""Copies between the host and a device. Each has finished when it returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.runtime.copying import contiguous_copy, copy_on_device, move_on_device
from pyhip.runtime.pinned import is_pinned
from pyhip.runtime.span import Span, host_address
from pyhip.runtime.stream import StreamLike, stream_handle, wait_for_stream

_MIN_STAGED_BYTES = {"upload": 6 * 2**20, "download": 16 * 2**20}
_MIN_SHARED_BYTES = 2**20  # From here on, a strided host array is worth gathering on all cores.


def upload(target: Span, host: NDArray[Any], stream: StreamLike) -> None:
    """The two have the same shape and type."""
    if target.device.driver.shares_host_memory:
        move_on_device(target, Span.of_host(host, target.device), stream)
        return
    if host.flags.c_contiguous and target.is_contiguous:
        _move("upload", target, host, stream)
        return
    # A transposed array crosses the bus as it lies, and the device puts it in order.
    order = sorted(range(host.ndim), key=lambda axis: -abs(host.strides[axis]))
    dense = host.transpose(order)
    if not dense.flags.c_contiguous:
        dense = (
            dense.copy() if dense.nbytes < _MIN_SHARED_BYTES else contiguous_copy(Span.of_host(dense), None).as_host()
        )
    target = target.transpose(order)
    landing = target if target.is_contiguous else Span.allocate(target.device, target.shape, target.dtype)
    _move("upload", landing, dense, stream)
    if landing is not target:
        copy_on_device(target, landing, stream)
        wait_for_stream(target.device, stream)


def download(host: NDArray[Any], source: Span, stream: StreamLike) -> None:
    """The two have the same shape and type."""
    if source.device.driver.shares_host_memory:
        move_on_device(Span.of_host(host, source.device), source, stream)
    else:
        landing = host if host.flags.c_contiguous else np.empty(host.shape, host.dtype)
        _move("download", source if source.is_contiguous else contiguous_copy(source, stream), landing, stream)
        if landing is not host and host.nbytes < _MIN_SHARED_BYTES:
            host[...] = landing
        elif landing is not host:
            copy_on_device(Span.of_host(host), Span.of_host(landing), None)
    source.device.raise_reported_failure()


def to_host(source: Span, stream: StreamLike) -> NDArray[Any]:
    host = np.empty(source.shape, source.dtype)
    download(host, source, stream)
    return host


def _move(direction: str, span: Span, host: NDArray[Any], stream: StreamLike) -> None:
    device, handle, nbytes = span.device, stream_handle(span.device, stream), host.nbytes
    target, source = (span.ptr, host_address(host)) if direction == "upload" else (host_address(host), span.ptr)
    if nbytes >= _MIN_STAGED_BYTES[direction] and not is_pinned(host):
        from pyhip.runtime.staging import staging_of  # Its thread pool takes longer to import than all of pyhip.

        getattr(staging_of(device), direction)(target, source, nbytes, handle)
    elif nbytes:
        getattr(device.api, direction)(target, source, nbytes, handle)
        device.api.stream_synchronize(handle)
