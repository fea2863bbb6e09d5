"""Compares an array with the expected values, in one pass and without temporaries."""

import functools
import math
import numbers
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pyhip.errors import ArgumentTypeError, ArgumentValueError
from pyhip.runtime.array import to_device
from pyhip.runtime.cuts import SECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.elements import (
    DType,
    ElementType,
    Specials,
    Storage,
    dtype_name,
    element_type,
    is_complex,
    real_dtype,
)
from pyhip.runtime.interop.borrowing import as_span
from pyhip.runtime.shapes import Shape, c_strides
from pyhip.runtime.span import Span
from pyhip.runtime.stream import StreamLike
from pyhip.runtime.streaming import BYTES_PER_ELEMENT, Pass, StreamingKernel, streaming_kernel
from pyhip.runtime.transfer import to_host
from pyhip.runtime.walk import Space

# (rtol, atol), as torch.testing has them.
_TOLERANCES = {"float64": (1e-7, 1e-7), "float32": (1.3e-6, 1e-5), "float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5)}
# `Settings` and `Findings` of hipkern/compare.hip. The findings are the count of mismatches, the position of the first,
# and the worst absolute and relative errors, each with its position. Positions count in C order.
_SETTINGS, _FINDINGS = struct.Struct("2d4s4s3i4x"), struct.Struct("QQdQdQ")
_Findings = tuple[int, int, float, int, float, int]
_NOWHERE = 2**64 - 1
_NOTHING: _Findings = 0, _NOWHERE, 0.0, _NOWHERE, 0.0, _NOWHERE


@dataclass(slots=True)
class Comparison:
    """It is true if the arrays agree. An index is the first in C order, or None if there is no such element."""

    ok: bool
    mismatches: int
    size: int
    max_abs_error: float
    max_rel_error: float
    rtol: float
    atol: float
    device: Device
    _shape: Shape = field(default=(), repr=False)
    _findings: _Findings = field(default=_NOTHING, repr=False)
    details: str = ""

    @property
    def first_mismatch(self) -> Shape | None:
        return _index(self._findings[1], self._shape)

    @property
    def max_abs_index(self) -> Shape | None:
        return _index(self._findings[3], self._shape)

    @property
    def max_rel_index(self) -> Shape | None:
        return _index(self._findings[5], self._shape)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        conditions = f"rtol {self.rtol:.3g}, atol {self.atol:.3g}, on {self.device}"
        if self.ok:
            return f"all {self.size:,} elements agree, the worst to within {self.max_abs_error:.3g} ({conditions})"
        if self.first_mismatch is None:
            return self.details
        share = f"{100 * self.mismatches / self.size:.3g} %"
        return f"{self.mismatches:,} of {self.size:,} elements ({share}) differ ({conditions})\n{self.details}"


class Expected:
    """Expected values that know how closely they can be matched. `pyhip.reference` returns such."""

    values: Any

    def tolerance(self, element: ElementType) -> tuple[float, float]:
        """(rtol, atol) for actual values of that type."""
        return default_tolerance(element)


def default_tolerance(element: ElementType) -> tuple[float, float]:
    """(rtol, atol). An 8-bit float may be one step off, and an integer not at all."""
    if element.storage != Storage.F8:
        return _TOLERANCES.get(element.name, (0.0, 0.0))
    if element.specials == Specials.EXPONENT_ONLY:  # One step would be a factor of two.
        return 0.0, 0.0
    return element.epsilon, element.smallest


def compare(
    actual: Any, expected: Any, rtol: float | None = None, atol: float | None = None, *, stream: StreamLike = None
) -> Comparison:
    """An element agrees if |actual - expected| <= atol + rtol * |expected|, or if both are NaN or the same infinity.

    Either array may be on the host or on a device, and their types may differ. Tolerances default by `actual`'s type.
    """
    actual = as_span(actual.values if isinstance(actual, Expected) else actual)
    if isinstance(expected, Expected):
        own_rtol, own_atol = expected.tolerance(_element_type(actual.dtype, "actual"))
        expected, rtol, atol = expected.values, own_rtol if rtol is None else rtol, own_atol if atol is None else atol
    expected, shape = as_span(expected), actual.shape
    if rtol is not None or atol is not None:
        rtol, atol = _checked(rtol, "rtol"), _checked(atol, "atol")
    device = expected.device if actual.device.driver.shares_host_memory else actual.device
    if stream is not None and device.driver.shares_host_memory:
        stream = None  # The work ends within this call, and the stream may be a GPU's.
    if shape != expected.shape:
        return _of_different_shapes(actual, expected, rtol, atol, device)
    if actual.device is not expected.device:
        actual, expected = _within_reach(actual, device, stream), _within_reach(expected, device, stream)

    one, other, records = actual.ptr, expected.ptr, b""
    forms = actual.dtype, expected.dtype, actual.strides, expected.strides, one % SECTOR_BYTES, other % SECTOR_BYTES
    kernel, settings, passes, size, rtol, atol = _plan(device, shape, rtol, atol, forms)
    for blocks, walk in passes:
        records += kernel.collect(blocks, _FINDINGS.size, (one, other, settings, walk), stream)
    found = _FINDINGS.unpack(records) if len(records) == _FINDINGS.size else _combined(records)
    result = Comparison(not found[0], found[0], size, found[2], found[4], rtol, atol, device, shape, found)
    if found[0]:
        result.details = _details(result, actual, expected)
    return result


def assert_close(
    actual: Any, expected: Any, rtol: float | None = None, atol: float | None = None, *, stream: StreamLike = None
) -> None:
    """Like `compare`, but raises an AssertionError that says how many elements differ, by how much and where."""
    __tracebackhide__ = True  # pytest then points at the caller.
    if not (result := compare(actual, expected, rtol, atol, stream=stream)).ok:
        raise AssertionError(str(result))


def _element_type(dtype: DType, role: str) -> ElementType:
    element = element_type(real_dtype(dtype))
    if element is None:
        raise ArgumentTypeError(
            f"{role} holds {dtype_name(dtype)}, which cannot be compared as numbers. Convert it to float64, "
            "compare its fields one by one, or compare its bits with hash_buffer."
        )
    return element


def _checked(tolerance: float | None, name: str) -> float | None:
    if tolerance is None:
        return None
    if not isinstance(tolerance, float | numbers.Real) or not 0 <= tolerance < math.inf:
        raise ArgumentValueError(f"{name} must be a finite number that is not negative, or None, not {tolerance!r}")
    return float(tolerance)


def _with_defaults(element: ElementType, rtol: float | None, atol: float | None) -> tuple[float, float]:
    default_rtol, default_atol = default_tolerance(element)
    return default_rtol if rtol is None else rtol, default_atol if atol is None else atol


def _of_different_shapes(
    actual: Span, expected: Span, rtol: float | None, atol: float | None, device: Device
) -> Comparison:
    element, _ = _element_type(actual.dtype, "actual"), _element_type(expected.dtype, "expected")
    size, details = max(actual.size, expected.size), f"the shape is {actual.shape}, but {expected.shape} was expected"
    return Comparison(
        False, size, size, math.inf, math.inf, *_with_defaults(element, rtol, atol), device, details=details
    )


def _within_reach(span: Span, device: Device, stream: StreamLike) -> Span:
    if span.device is device or (span.device.driver.shares_host_memory and device.driver.shares_host_memory):
        return span
    return to_device(span, device=device, stream=stream)


class _Plan(NamedTuple):
    kernel: StreamingKernel
    settings: bytes
    passes: list[Pass]
    size: int
    rtol: float
    atol: float


@functools.lru_cache(maxsize=1024)
def _plan(device: Device, shape: Shape, rtol: float | None, atol: float | None, forms: tuple[Any, ...]) -> _Plan:
    """`forms` holds the two arrays' types, their strides, and their misalignments."""
    dtypes, strides, misalignments = forms[:2], forms[2:4], forms[4:]
    elements = [_element_type(dtype, role) for dtype, role in zip(dtypes, ("actual", "expected"), strict=True)]
    imag_offsets = [dtype.itemsize // 2 if is_complex(dtype) else 0 for dtype in dtypes]
    wide = any(element.storage in (Storage.I64, Storage.U64) for element in elements)
    name = "compare_complex" if any(imag_offsets) else "compare_wide_integer" if wide else "compare_real"
    kernel, space = streaming_kernel(device, "compare", name), Space.of(shape, (*strides, c_strides(shape, 1)))
    arrays = [Memory(element.itemsize, offset) for element, offset in zip(elements, misalignments, strict=True)]
    rtol, atol = _with_defaults(elements[0], rtol, atol)
    usually_equal = dtypes[0] == dtypes[1] and elements[0].storage <= Storage.F8
    settings = _SETTINGS.pack(rtol, atol, *(element.code for element in elements), *imag_offsets, usually_equal)
    return _Plan(kernel, settings, kernel.plan(space, arrays, BYTES_PER_ELEMENT), space.size, rtol, atol)


def _combined(records: bytes) -> _Findings:
    if not records:
        return _NOTHING
    table = np.frombuffer(records, np.uint64).reshape(-1, _FINDINGS.size // 8).T.copy()
    # The bits of errors have their order, since none is negative. Rows 2 and 4 hold them, and the next their positions.
    errors = np.maximum.reduce(table[2::2], axis=1)
    table[3::2][table[2::2] != errors[:, None]] = _NOWHERE
    first, abs_position, rel_position = np.minimum.reduce(table[1::2], axis=1).tolist()
    abs_error, rel_error = errors.view(np.float64).tolist()
    mismatches = 0 if first == _NOWHERE else int(table[0].sum())
    return mismatches, first, abs_error, abs_position, rel_error, rel_position


def _index(position: int, shape: Shape) -> Shape | None:
    if position == _NOWHERE:
        return None
    return tuple(position // step % size for step, size in zip(c_strides(shape, 1), shape, strict=True))


def _details(result: Comparison, actual: Span, expected: Span) -> str:
    places = {
        "first mismatch": result.first_mismatch,
        f"worst absolute error {result.max_abs_error:.6g}": result.max_abs_index,
        f"worst relative error {result.max_rel_error:.6g}": result.max_rel_index,
    }
    return "\n".join(
        f"  {title} at {index}: {_value(actual, index)}, expected {_value(expected, index)}"
        for title, index in places.items()
        if index is not None
    )


def _value(span: Span, index: Shape) -> str:
    value = to_host(span[index], None)
    holds_bits = len(span.dtype.names or ()) == 1
    return f"bits {value.item()[0]:#x}" if holds_bits else str(value[()])
