"""Checks the caller's buffers against a graph, before anything is written."""

from __future__ import annotations

import ctypes
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyhip.errors import ArgumentTypeError, ArgumentValueError, Error
from pyhip.graph.layout import memory_order
from pyhip.graph.record import naming, require
from pyhip.graph.tensor import INTEGER_TYPES, Tensor
from pyhip.graph.validation import Schedule
from pyhip.runtime.device import Device, host_device
from pyhip.runtime.elements import dtype_name
from pyhip.runtime.interop.borrowing import as_span, borrow
from pyhip.runtime.span import Span, host_address, is_readonly

_ARRAY_PROTOCOLS = ("__array_interface__", "__cuda_array_interface__", "__dlpack__")
_LOWEST_ADDRESS = 4096  # No system maps the first page.
_OVERLAP_EFFORT = 100_000  # Whether two strided arrays share an element is NP-complete. Past this, they count as if so.


def checked_spans(schedule: Schedule, buffers: Any, device: Device, is_device_memory: bool) -> dict[int, Span]:
    """Each buffer with its tensor's dims and strides. Those of tensors that no node uses are passed over."""
    if not isinstance(buffers, Mapping):
        raise ArgumentTypeError(
            f"buffers must map each uid to an array or address, but it is a {type(buffers).__name__}"
        )
    spans = {}
    for needed in (*schedule.inputs, *schedule.outputs):
        if needed.uid not in buffers:
            raise ArgumentValueError(f"{needed} has no buffer; add its uid, {needed.uid}, to the map")
    for uid, given in buffers.items():
        tensor = schedule.tensors.get(uid)
        if tensor is None or tensor.value is not None:
            continue
        with naming(tensor):
            if tensor.is_host_scalar:
                spans[uid] = _host_scalar(tensor, given)
            else:
                spans[uid] = _span(tensor, given, device, is_device_memory, uid in schedule.writers)
    _refuse_overlaps(schedule, spans)
    return spans


def fingerprint(buffers: Any) -> tuple[list[object] | None, list[Span]]:
    """All that the checks look at, if that is quick to tell, and the spans that keep those addresses valid.

    Other libraries' arrays are then ready for work on pyhip's streams.
    """
    facts: list[object] = []
    spans: list[Span] = []
    if not isinstance(buffers, dict):
        return None, spans
    for uid, given in buffers.items():
        if type(given) is int:
            facts.append((uid, given))
        elif type(given) is np.ndarray:
            facts.append((uid, host_address(given), is_readonly(given), given.shape, given.strides, given.dtype))
        else:
            try:
                span = given if isinstance(given, Span) else loan.ready_span() if (loan := borrow(given)) else None
                if span is None:
                    return None, spans
                facts.append(
                    (uid, type(given), span.device, span.ptr, span.shape, span.strides, span.dtype, span.readonly)
                )
            except Error:  # The checks will say which tensor it is.
                return None, spans
            spans.append(span)
    return facts, spans


def device_of(array: Any, span: Span) -> Device | None:
    """The device of a device array, even if that is the CPU standing in for a GPU. A host array has none."""
    return span.device if isinstance(array, Span) or not span.device.driver.shares_host_memory else None


def _host_scalar(tensor: Tensor, given: Any) -> Span:
    """An `int` is an address, as for any tensor. A `float`, a `bool` or a NumPy scalar is the value."""
    if isinstance(given, (float, bool, np.generic)):
        with np.errstate(all="ignore"):
            stored = np.array([given]).astype(tensor.element.dtype)
        require(not stored.dtype.names, f"a number can become {tensor.element.name} only with the ml_dtypes package")
        fits = stored[0] == given if tensor.data_type in INTEGER_TYPES else np.isfinite(stored[0]) == np.isfinite(given)
        require(fits, f"{given} does not fit its type, {tensor.element.name}")
        given = stored
    return _span(tensor, given, host_device(), is_device_memory=False, is_written=False)


def _span(tensor: Tensor, given: Any, device: Device, is_device_memory: bool, is_written: bool) -> Span:
    itemsize, strides = tensor.element.itemsize, tensor.byte_strides
    if isinstance(given, (numbers.Integral, ctypes.c_void_p)):
        address = int(given.value or 0) if isinstance(given, ctypes.c_void_p) else int(given)
        span = Span(device, given, address, tensor.dims, strides, tensor.element.dtype)
        _check_address(span)
    else:
        array = _array(given, device, is_device_memory)
        require(not (is_written and array.readonly), "it is an output, but its array is read-only")
        span = array.restrided(_first_element(tensor, array), tensor.dims, strides)
    require(span.ptr % itemsize == 0, f"its address {span.ptr:#x} is no multiple of the element's {itemsize} bytes")
    return span


def _array(given: Any, device: Device, is_device_memory: bool) -> Span:
    is_array = isinstance(given, Span) or any(hasattr(given, protocol) for protocol in _ARRAY_PROTOCOLS)
    if not is_array or isinstance(given, np.generic):
        raise ArgumentTypeError(f"its buffer must be an array or an address, not {type(given).__name__}")
    if isinstance(given, np.ndarray) and not given.dtype.isnative:
        raise ArgumentTypeError("its array has the other byte order; convert it with astype()")
    array = as_span(given)
    on_device = device_of(given, array) is not None
    if on_device and not is_device_memory:
        raise ArgumentTypeError("it must be in host memory, but is a device array; copy it with to_numpy()")
    if is_device_memory and not on_device:
        raise ArgumentTypeError("it must be in device memory, but is a host array; copy it with pyhip.to_device()")
    require(not on_device or array.device is device, f"its array is on {array.device}, and the executor on {device}")
    return array


def _first_element(tensor: Tensor, array: Span) -> int:
    """How many bytes into `array` the tensor's first element lies. The array is the tensor, or its memory."""
    if array.dtype != tensor.element.dtype:
        raise ArgumentTypeError(f"its type is {tensor.element.name}, but its array holds {dtype_name(array.dtype)}")
    if array.shape == tensor.dims:
        if all(size == 1 or a == b for size, a, b in zip(tensor.dims, array.strides, tensor.byte_strides, strict=True)):
            return 0
        found = [stride // array.itemsize for stride in array.strides]
        raise ArgumentValueError(
            f"its strides are {list(tensor.strides)}, but its array's are {found}, in elements. "
            "Pass a view with the graph's strides, or the memory as a flat array"
        )
    as_stored = tuple(tensor.dims[axis] for axis in memory_order(tensor.dims, tensor.strides))
    require(
        array.is_contiguous and (array.ndim <= 1 or array.shape == as_stored),
        f"its dims are {list(tensor.dims)}, but its array has the shape {list(array.shape)}",
    )
    extent = tensor.extent
    require(
        array.size >= len(extent), f"it spans {len(extent):,} elements, but its array is too small with {array.size:,}"
    )
    return tensor.origin


def _check_address(span: Span) -> None:
    """An address has no size to check. In host memory, at least both ends must be there."""
    low, high = span.address_range
    usable = low >= _LOWEST_ADDRESS and high < 1 << 64
    if usable and span.device.driver.shares_host_memory:
        usable = _is_readable(low) and _is_readable(high - 1)
    require(
        usable,
        f"an integer is taken as an address, and {span.ptr:#x} is not that of {high - low:,} bytes "
        "of the right memory. Give a run-time scalar's value as a float or a NumPy scalar",
    )


def _is_readable(address: int) -> bool:
    """Asks the kernel to read the byte. It reports a bad address, where reading it here would end the process."""
    outlet, inlet = os.pipe()
    try:
        return os.write(inlet, (ctypes.c_char * 1).from_address(address)) == 1
    except OSError:
        return False
    finally:
        os.close(outlet)
        os.close(inlet)


def _refuse_overlaps(schedule: Schedule, spans: Mapping[int, Span]) -> None:
    # Scalars are copied before anything is written.
    ranges = sorted(
        (*span.address_range, uid) for uid, span in spans.items() if not schedule.tensors[uid].is_host_scalar
    )
    open_ranges: list[tuple[int, int]] = []
    for low, high, uid in ranges:
        open_ranges = [(end, other) for end, other in open_ranges if end > low]
        for _, other in open_ranges:
            output, second = (uid, other) if uid in schedule.writers else (other, uid)
            if output in schedule.writers and not _may_share(schedule, spans, output, second):
                raise ArgumentValueError(
                    f"the output {schedule.tensors[output]} overlaps {schedule.tensors[second]}, and writing it would "
                    "destroy values that are still needed; give it memory of its own"
                )
        open_ranges.append((high, uid))


def _may_share(schedule: Schedule, spans: Mapping[int, Span], output: int, other: int) -> bool:
    one, two = spans[output], spans[other]
    if (one.ptr, one.shape, one.strides, one.itemsize) == (two.ptr, two.shape, two.strides, two.itemsize):
        writer = schedule.writers[output]
        is_last_use = other not in schedule.writers and schedule.last_uses[other] == writer
        return is_last_use and (other, output) in schedule.tasks[writer].operation.may_overwrite()
    try:
        # NumPy looks only at addresses and strides, so this works for device memory too.
        return not np.shares_memory(one.as_host(), two.as_host(), _OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False
