"""Arrays in device memory."""

import functools
import math
import weakref
from collections.abc import Callable
from numbers import Number
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pyhip.errors import ArgumentTypeError, ArgumentValueError, ExportError
from pyhip.runtime.copying import contiguous_copy, fill_on_device, move_on_device
from pyhip.runtime.device import DeviceLike, device as find_device
from pyhip.runtime.elements import (
    COMPLEX_HALF,
    DType,
    dtype_name,
    element_type,
    real_dtype,
    refuse_foreign_byte_order,
    to_dtype,
)
from pyhip.runtime.handles import clean_up
from pyhip.runtime.interop import lending
from pyhip.runtime.interop.borrowing import as_span, borrow
from pyhip.runtime.shapes import ShapeLike, broadcast_strides, to_shape
from pyhip.runtime.span import Span, host_array
from pyhip.runtime.stream import StreamLike, resolve_device, wait_for_stream
from pyhip.runtime.transfer import download, to_host, upload


class DeviceArray(Span):
    """A strided array on a device. Indexing, `reshape`, `transpose` and `view` give views, which share its memory."""

    __slots__ = ()

    def to_numpy(self, out: NDArray[Any] | None = None, *, stream: StreamLike = None) -> NDArray[Any]:
        """Waits for the stream, and copies the elements to a new host array or to `out`."""
        if out is None:
            return to_host(self, stream)
        if not isinstance(out, np.ndarray) or (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ArgumentValueError(f"out must be a NumPy array of {dtype_name(self.dtype)} with shape {self.shape}")
        if not out.flags.writeable:
            raise ArgumentValueError("out is read-only. Pass a writable array, or none.")
        download(out, self, stream)
        return out

    def copy(self, *, stream: StreamLike = None) -> "DeviceArray":
        """A contiguous copy, on the same device."""
        return contiguous_copy(self, stream)

    def copy_from(self, source: Any, *, stream: StreamLike = None) -> None:
        """Overwrites the elements with those of a device or host array of the same type, broadcast to this shape."""
        if self.readonly:
            self._refuse_write()
        is_array = isinstance(source, Span) or not isinstance(source, list | tuple | Number)
        array = _source_array(source) if is_array else _converted(source, self.dtype)
        if array.dtype != self.dtype:
            raise ArgumentTypeError(
                f"cannot copy {dtype_name(array.dtype)} elements into an array of {dtype_name(self.dtype)}. "
                "Convert them first, with astype() on the host."
            )
        if array.shape != self.shape:
            broadcast_strides(array.shape, array.strides, self.shape)  # Refuses a wrong shape before any data moves.
        if isinstance(array, Span) and array.device is not self.device:
            array = array.as_host() if array.device.driver.shares_host_memory else to_host(array, None)
        if isinstance(array, np.ndarray):
            if array.shape == self.shape:
                upload(self, array, stream)
                return
            array = to_device(array, device=self.device, stream=stream)
        move_on_device(self, array, stream)
        if not isinstance(source, (Span, np.ndarray)):  # Its owner may change it as soon as this returns.
            wait_for_stream(self.device, stream)

    def fill(self, value: object, *, stream: StreamLike = None) -> None:
        if self.readonly:
            self._refuse_write()
        # The two zeros are equal as keys, though their bits differ.
        is_key = type(value) is int or (type(value) is float and (value or math.copysign(1, value) > 0))
        fill_on_device(self, (_remembered_element if is_key else _element)(value, self.dtype), stream)

    def __setitem__(self, index: Any, value: Span | ArrayLike) -> None:
        if np.isscalar(value):
            self[index].fill(value)
        else:
            self[index].copy_from(value)

    def _refuse_write(self) -> NoReturn:
        raise ArgumentValueError(f"{self!r} is read-only. Write to a copy() of it.")

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("an array with no axes has no length")
        return self.shape[0]

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        # Without this, NumPy would build an array of objects, one view at a time.
        raise ArgumentTypeError("NumPy cannot read device memory. Copy the array to the host with to_numpy().")

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise ExportError(
                f"{self!r} cannot be exported to DLPack device {dl_device}. Use to_numpy() or to_device()."
            )
        return lending.to_dlpack(self.copy() if copy else self, stream, max_version, bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return lending.dlpack_device(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return lending.cuda_array_interface(self)

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError("a device array is neither true nor false. Look at its to_numpy(), or test for None.")

    def __contains__(self, value: object) -> NoReturn:
        self.__array__()

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError("device memory cannot be pickled. Send the array's to_numpy() instead.")

    def __copy__(self) -> "DeviceArray":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "DeviceArray":
        return self.copy()

    def __enter__(self) -> "DeviceArray":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _source_array(source: Any) -> Span | NDArray[Any]:
    """As `as_span`, but it starts no CPU platform for a NumPy array."""
    if isinstance(source, Span):
        return source
    loan = None if type(source) is np.ndarray else borrow(source)
    return loan.ready_span() if loan else host_array(source)


def _element(value: object, dtype: DType) -> bytes:
    element = _converted(value, dtype)
    if element.ndim:
        raise ArgumentValueError(f"fill takes one value, not an array of shape {element.shape}. Use copy_from.")
    return element.tobytes()


_remembered_element: Callable[[Any, DType], bytes] = functools.lru_cache(maxsize=64, typed=True)(_element)


def _converted(values: Any, dtype: DType) -> NDArray[Any]:
    """Python values as `dtype`. Floats are rounded, but nothing wraps around, overflows or loses a fraction."""
    try:
        with np.errstate(all="ignore"):
            return _exactly(values, dtype)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ArgumentValueError(f"cannot store {values!r:.80} as {dtype_name(dtype)}: {error}") from None


def _exactly(values: Any, dtype: DType) -> NDArray[Any]:
    if dtype == COMPLEX_HALF:
        given = host_array(values)
        return _exactly(np.stack([given.real, given.imag], axis=-1), real_dtype(dtype)).view(dtype)[..., 0]
    element = element_type(real_dtype(dtype))
    if element is None:  # Records, text and the like are NumPy's to judge.
        return np.asarray(values, dtype)
    given = host_array(values)
    if given.dtype.kind in "SU" or (given.dtype.kind == "c" and dtype.kind != "c"):
        raise TypeError("that is not a real number")
    if dtype.names and given.any():
        raise TypeError("that needs the ml_dtypes package")
    converted = given.astype(dtype)
    kept = np.isfinite(converted) == np.isfinite(given) if element.is_float and not dtype.names else True
    if not np.all(kept if element.is_float else converted == given):
        raise ValueError("the value would change")
    return converted


def empty(shape: ShapeLike, dtype: DTypeLike, *, device: DeviceLike = None, stream: StreamLike = None) -> DeviceArray:
    """A new array whose elements are not initialised."""
    return DeviceArray.allocate(resolve_device(device, stream), to_shape(shape), to_dtype(dtype))


def zeros(shape: ShapeLike, dtype: DTypeLike, *, device: DeviceLike = None, stream: StreamLike = None) -> DeviceArray:
    result = empty(shape, dtype, device=device, stream=stream)
    fill_on_device(result, bytes(result.dtype.itemsize), stream)
    return result


def full(
    shape: ShapeLike, value: object, dtype: DTypeLike, *, device: DeviceLike = None, stream: StreamLike = None
) -> DeviceArray:
    result = empty(shape, dtype, device=device, stream=stream)
    result.fill(value, stream=stream)
    return result


def to_device(source: Any, *, device: DeviceLike = None, stream: StreamLike = None) -> DeviceArray:
    """A contiguous copy of an array, on the device. `source` may change again as soon as this returns."""
    array = _source_array(source)
    result = DeviceArray.allocate(resolve_device(device, stream), array.shape, array.dtype)
    if isinstance(array, Span):
        result.copy_from(array, stream=stream)
        if array is not source:
            wait_for_stream(result.device, stream)
    else:
        upload(result, array, stream)
    return result


class _Lifetime:
    """Lives as long as the views of another library's array."""


def from_dlpack(array: Any) -> DeviceArray:
    """Another library's array as a DeviceArray, without a copy. It may use DLPack or `__cuda_array_interface__`.

    What its owner has queued so far comes before any work on the result. After that, ordering is up to the caller.
    """
    if isinstance(array, np.ndarray):
        refuse_foreign_byte_order(array.dtype)
    elif not hasattr(array, "__dlpack__") and not hasattr(array, "__cuda_array_interface__"):
        raise ArgumentTypeError(f"a {type(array).__name__} has no memory to share. Copy it with to_device().")
    span, current = as_span(array), find_device()
    # Every device of the CPU platform reaches host memory.
    where = current if span.device.driver is current.driver and current.driver.shares_host_memory else span.device
    held = span[...] if span is array else span  # A view outlasts the array's close().
    owner: object = held
    if where.driver.asynchronous:
        # The owner may reuse the memory at once, so pyhip's queued work must end before it gets it back.
        owner = _Lifetime()
        weakref.finalize(owner, clean_up, where.driver, lambda: held.device.api.synchronize()).atexit = False
    return DeviceArray(where, owner, span.ptr, span.shape, span.strides, span.dtype, span.readonly)
