"""Copies between the host and a device. Each has finished when it returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhip.runtime.copying import contiguous_copy, copy_on_device, move_on_device
from pyhip.runtime.pinned import is_pinned
from pyhip.runtime.span import Span, host_address
from pyhip.runtime.staging import staging_of
from pyhip.runtime.stream import StreamLike, stream_handle, wait_for_stream

# Less would gain only while the cores are still awake from the last transfer.
_MIN_STAGED_UPLOAD, _MIN_STAGED_DOWNLOAD = 2 * 2**20, 5 * 2**20


def upload(target: Span, host: NDArray[Any], stream: StreamLike) -> None:
    """The two have the same shape and type."""
    device = target.device
    if device.driver.shares_host_memory:
        move_on_device(target, Span.of_host(host, device), stream)
        return
    if not host.flags.c_contiguous:
        target, host = _in_memory_order(target, host)
    landing = target if target.is_contiguous else Span.allocate(device, target.shape, target.dtype)
    handle, address, nbytes = stream_handle(device, stream), landing.ptr, host.nbytes
    if nbytes >= _MIN_STAGED_UPLOAD and not _crosses_directly(host):
        staging_of(device).upload(address, host, handle)
    elif nbytes:
        dense = np.ascontiguousarray(host)
        device.api.upload(address, host_address(dense), nbytes, handle)
        device.api.stream_synchronize(handle)
    if landing is not target:
        copy_on_device(target, landing, stream)
        wait_for_stream(device, stream)


def download(host: NDArray[Any], source: Span, stream: StreamLike) -> None:
    """The two have the same shape and type."""
    device = source.device
    if device.driver.shares_host_memory:
        move_on_device(Span.of_host(host, device), source, stream)
    else:
        _download_over_bus(host, source, stream)
    if device.failure_checks:
        device.raise_reported_failure()


def _download_over_bus(host: NDArray[Any], source: Span, stream: StreamLike) -> None:
    if not host.flags.c_contiguous:
        source, host = _in_memory_order(source, host)
    if not source.is_contiguous:
        source = contiguous_copy(source, stream)
    device, nbytes = source.device, host.nbytes
    handle, address = stream_handle(device, stream), source.ptr
    if nbytes >= _MIN_STAGED_DOWNLOAD and not _crosses_directly(host):
        staging_of(device).download(host, address, handle)
    elif nbytes:
        landing = host if host.flags.c_contiguous else np.empty(host.shape, host.dtype)
        device.api.download(host_address(landing), address, nbytes, handle)
        device.api.stream_synchronize(handle)
        if landing is not host:
            host[...] = landing


def to_host(source: Span, stream: StreamLike) -> NDArray[Any]:
    host = np.empty(source.shape, source.dtype)
    download(host, source, stream)
    return host


def _in_memory_order(span: Span, host: NDArray[Any]) -> tuple[Span, NDArray[Any]]:
    """A transposed host array crosses the bus as it lies, and the device does the transposing."""
    order = sorted(range(host.ndim), key=lambda axis: -abs(host.strides[axis]))
    return span.transpose(order), host.transpose(order)


def _crosses_directly(host: NDArray[Any]) -> bool:
    return host.flags.c_contiguous and is_pinned(host)
