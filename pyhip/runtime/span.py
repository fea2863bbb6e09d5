"""Typed, strided memory on a device: all that a launch needs to know of an array."""

import ctypes
import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyhip.errors import ArgumentValueError, ClosedError
from pyhip.runtime import shapes
from pyhip.runtime.device import Device, host_device
from pyhip.runtime.elements import (
    DType,
    dtype_name,
    is_complex,
    parse_dtype,
    real_dtype,
    refuse_foreign_byte_order,
    to_dtype,
)
from pyhip.runtime.memory import Allocation
from pyhip.runtime.shapes import Shape, ShapeLike

_Self = TypeVar("_Self", bound="Span")
_OBJECT_HEADER_BYTES, _WRITEABLE = object.__basicsize__, 0x400
_word_at = ctypes.c_size_t.from_address


@functools.lru_cache(maxsize=1024)  # A kind that comes back after its eviction is only checked again.
def _tag_of_kind(device: Device, dtype: DType, readonly: bool) -> object:
    return object()


@functools.lru_cache(maxsize=1024)
def launch_tag(device: Device, dtype: DType, readonly: bool, shape: Shape, strides: Shape) -> object:
    return _tag_of_kind(device, dtype, readonly) if shapes.is_contiguous(shape, strides, dtype.itemsize) else None


@functools.lru_cache(maxsize=1024)
def _dense_form(device: Device, shape: Shape, dtype: DType) -> tuple[int, Shape, object]:
    """The bytes, the strides and the launch tag."""
    size = dtype.itemsize
    return math.prod(shape) * size, shapes.c_strides(shape, size), _tag_of_kind(device, dtype, False)


class Span:
    """A view of memory that `owner` keeps alive."""

    __slots__ = (
        "__weakref__",
        "_owner",
        "_pinned_owner",
        "_ptr",
        "device",
        "dtype",
        "launch_tag",
        "readonly",
        "shape",
        "strides",
    )

    def __init__(
        self,
        device: Device,
        owner: object,
        ptr: int,
        shape: Shape,
        strides: Shape,
        dtype: DType,
        readonly: bool = False,
        known_tag: object = None,
    ) -> None:
        self.device, self._owner, self._ptr = device, owner, ptr
        self.shape, self.strides, self.dtype = shape, strides, dtype
        self.readonly = readonly
        # One object for each device, type and mutability, and None unless the span is open and contiguous.
        # A launch that has accepted a tag once needs no other check.
        self.launch_tag = known_tag or launch_tag(device, dtype, readonly, shape, strides)

    @classmethod
    def allocate(cls: type[_Self], device: Device, shape: Shape, dtype: DType) -> _Self:
        nbytes, strides, tag = _dense_form(device, shape, dtype)
        allocation = device.pool.allocate(nbytes)
        return cls(device, allocation, allocation.ptr, shape, strides, dtype, False, tag)

    @classmethod
    def of_host(cls: type[_Self], host: NDArray[Any], device: Device | None = None) -> _Self:
        """A NumPy array's own memory, as memory of the host device or of another that shares it."""
        ptr, readonly = host_address(host), is_readonly(host)
        return cls(device or host_device(), host, ptr, host.shape, host.strides, host.dtype, readonly)

    def as_host(self) -> NDArray[Any]:
        """The same memory as a NumPy array. The device must share the host's memory."""
        interface = {"version": 3, "typestr": f"|V{self.itemsize}", "shape": self.shape, "strides": self.strides}
        # NumPy takes a null pointer for a missing one, even in an empty array.
        interface["data"] = self.ptr or 1, self.readonly
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self._owner)).view(self.dtype)

    @property
    def ptr(self) -> int:
        """The address of the first element."""
        if self._owner is None:
            raise ClosedError("this array is closed. Use it before close(), or inside its `with` block.")
        return self._ptr

    @property
    def pointer(self) -> "Pointer":
        """`ptr` as a kernel argument. A launch takes it for any pointer unchecked, so it suits strided views."""
        return Pointer(self[...])

    @property
    def closed(self) -> bool:
        return self._owner is None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        return bool(self.launch_tag) or shapes.is_contiguous(self.shape, self.strides, self.dtype.itemsize)

    @property
    def address_range(self) -> tuple[int, int]:
        """The lowest address of the elements, and the one after the highest."""
        low, high = shapes.byte_range(self.shape, self.strides, self.dtype.itemsize)
        return self.ptr + low, self.ptr + high

    def may_overlap(self, other: "Span") -> bool:
        (low, high), (other_low, other_high) = self.address_range, other.address_range
        return max(low, other_low) < min(high, other_high)

    def close(self) -> None:
        """Ends the use of this array. Its memory is freed once its views and its queued work are done with it too."""
        self.launch_tag = self._owner = None

    def lend(self) -> object:
        """What keeps the memory alive, for a library that will use it on streams that pyhip cannot see."""
        if isinstance(self._owner, Allocation):
            self._owner.lent = True
        return self._owner

    def pin_owner(self) -> None:
        """For a library that holds on to this very object: its memory now lasts as long as it does, closed or not."""
        self._pinned_owner = self.lend()

    def restrided(self: _Self, offset: int, shape: Shape, strides: Shape, dtype: DType | None = None) -> _Self:
        """A view that starts `offset` bytes further on. Nothing checks that it stays inside the memory."""
        dtype = self.dtype if dtype is None else dtype
        return type(self)(self.device, self._owner, self.ptr + offset, shape, strides, dtype, self.readonly)

    def moved_to(self: _Self, memory: "Span", offset: int) -> _Self:
        """An array like this one, whose first element lies `offset` bytes into `memory`."""
        ptr = memory.ptr + offset
        return type(self)(memory.device, memory._owner, ptr, self.shape, self.strides, self.dtype, self.readonly)

    def __getitem__(self: _Self, index: Any) -> _Self:
        return self.restrided(*shapes.index_view(self.shape, self.strides, index))

    def reshape(self: _Self, *shape: Any) -> _Self:
        """A view with another shape, in which one size may be -1. It never copies."""
        sizes = shapes.to_integers(shape[0] if len(shape) == 1 else shape, "a shape")
        return self.restrided(0, *shapes.reshaped(self.shape, self.strides, self.dtype.itemsize, sizes))

    def transpose(self: _Self, *axes: int | Sequence[int]) -> _Self:
        """A view with the axes in that order, by default reversed."""
        given = shapes.to_integers(axes[0] if len(axes) == 1 else axes, "an order of axes")  # type: ignore[arg-type]
        order = [axis + self.ndim if axis < 0 else axis for axis in given] or list(reversed(range(self.ndim)))
        if sorted(order) != list(range(self.ndim)):
            raise ArgumentValueError(f"{given} does not name each of the array's {self.ndim} axes once")
        return self.restrided(0, tuple(self.shape[axis] for axis in order), tuple(self.strides[axis] for axis in order))

    @property
    def T(self: _Self) -> _Self:
        return self.restrided(0, self.shape[::-1], self.strides[::-1])

    def broadcast_to(self: _Self, shape: ShapeLike) -> _Self:
        """A read-only view that repeats the elements, by NumPy's rule."""
        new_shape = shapes.to_shape(shape)
        if math.prod(new_shape) >= 2**63:
            raise ArgumentValueError(f"the shape {new_shape} is past the limit of 2**63 - 1 elements")
        strides = shapes.broadcast_strides(self.shape, self.strides, new_shape)
        return type(self)(self.device, self._owner, self.ptr, new_shape, strides, self.dtype, readonly=True)

    def view(self: _Self, dtype: DTypeLike) -> _Self:
        """The same bytes as another type. If its size differs, so does the last axis, which must be contiguous."""
        new = parse_dtype(dtype)
        refuse_foreign_byte_order(new)
        shape, strides = self.shape, self.strides
        if new.itemsize != self.itemsize:
            if not shape or shape[-1] * self.itemsize % new.itemsize or not self._has_dense_rows():
                raise ArgumentValueError(
                    f"{self!r} cannot be viewed as {dtype_name(new)}: its last axis must be contiguous, and hold a "
                    f"multiple of {new.itemsize} bytes. View a reshaped copy() instead."
                )
            shape, strides = (*shape[:-1], shape[-1] * self.itemsize // new.itemsize), (*strides[:-1], new.itemsize)
        viewed = self.restrided(0, shape, strides, new)
        if viewed.alignment % new.alignment:
            raise ArgumentValueError(
                f"{self!r} is not aligned to the {new.alignment} bytes that {dtype_name(new)} needs. View a copy()."
            )
        return viewed

    def _has_dense_rows(self) -> bool:
        return self.shape[-1] <= 1 or self.strides[-1] == self.itemsize

    @property
    def alignment(self) -> int:
        return shapes.alignment(self.ptr, self.shape, self.strides)

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<{type(self).__name__} {dtype_name(self.dtype)}{list(self.shape)} on {self.device}{state}>"


class Pointer(ctypes.c_void_p):
    """An address that keeps its array alive, and lets the timer find it."""

    def __init__(self, span: Span) -> None:
        super().__init__(span.ptr)
        self.span = span


def host_address(array: NDArray[Any]) -> int:
    """NumPy's ABI puts it first in the object. Its `ctypes` and `__array_interface__` take five times as long."""
    return _word_at(id(array) + _OBJECT_HEADER_BYTES).value


def is_readonly(array: NDArray[Any]) -> bool:
    return not array.flags.num & _WRITEABLE  # Reading `writeable` warns for the results of `broadcast_arrays`.


def host_array(value: Any) -> NDArray[Any]:
    """`value` as a NumPy array of a type that a device can hold."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative:
        return value
    if hasattr(value, "filled") and isinstance(value, np.ma.MaskedArray):  # Naming np.ma imports it.
        raise ArgumentValueError("a masked array would lose its mask. Pass its filled() or its data.")
    try:
        array = np.asarray(value)
        if isinstance(value, list | tuple) and array.dtype == np.float64 and array.max(initial=0) >= 2**63:
            # NumPy turns a list of integers into floats if only some of them need 64 bits.
            exact = np.asarray(value, object)
            if all(isinstance(item, int | np.integer) and item >= 0 for item in exact.flat):
                array = exact.astype(np.uint64)
    except ValueError as error:
        raise ArgumentValueError(f"this is not an array: {error}") from None
    return array.astype(to_dtype(array.dtype), copy=False)


def complex_parts(span: Span) -> tuple[Span, Span | None]:
    """Views of the real and the imaginary parts. A real array has only the first."""
    if not is_complex(span.dtype):
        return span, None
    part = real_dtype(span.dtype)
    real, imag = (span.restrided(offset, span.shape, span.strides, part) for offset in (0, part.itemsize))
    return real, imag
