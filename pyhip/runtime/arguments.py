"""Checks one argument of a launch against its parameter, and gives the value to pack."""

import ctypes
import functools
import numbers
import re
import struct
from abc import abstractmethod
from typing import Any

import numpy as np

from pyhip.errors import ArgumentTypeError, ArgumentValueError
from pyhip.runtime.code.signature import UNKNOWN_KIND, Parameter, sized_parameter
from pyhip.runtime.device import Device
from pyhip.runtime.elements import ELEMENT_TYPES, DType, dtype_name, element_type
from pyhip.runtime.span import Span

# By kind and size: the element type, and the code that packs it.
_SCALARS = {
    ("b", 1): ("bool", "?"),
    ("c", 1): ("int8", "b"),
    ("p", 8): ("uint64", "Q"),
    ("f", 4): ("float32", "f"),
    ("f", 8): ("float64", "d"),
    **{("i", 1 << n): (f"int{8 << n}", code) for n, code in enumerate("bhiq")},
    **{("u", 1 << n): (f"uint{8 << n}", code) for n, code in enumerate("BHIQ")},
}
# The types of HIP and CUDA that hold one or more numbers, by a pattern for their names.
_NUMBER_CLASSES = {
    r"__half2?(_raw)?|_Float16|__fp16": "float16",
    r"(__hip_|__nv_|hip_)bfloat162?(_raw)?|__bf16": "bfloat16",
    r"__(hip|nv)_fp8(x[24])?_e4m3": "float8_e4m3fn",
    r"__(hip|nv)_fp8(x[24])?_e5m2": "float8_e5m2",
    r"__hip_fp8(x[24])?_e4m3_fnuz": "float8_e4m3fnuz",
    r"__hip_fp8(x[24])?_e5m2_fnuz": "float8_e5m2fnuz",
    **{
        rf"({short})[1-4]|HIP_vector_type<({long}), \w+>": name
        for short, long, name in (
            ("char", "(signed )?char", "int8"),
            ("uchar", "unsigned char", "uint8"),
            ("short", "short", "int16"),
            ("ushort", "unsigned short", "uint16"),
            ("int", "int", "int32"),
            ("uint", "unsigned int", "uint32"),
            ("long|longlong", "long|long long", "int64"),
            ("ulong|ulonglong", "unsigned long|unsigned long long", "uint64"),
            ("float", "float", "float32"),
            ("double", "double", "float64"),
        )
    },
}


class DeviceObject:  # As an ABC it would slow the check of every other argument.
    """A C++ object in device memory, which a kernel takes by pointer. It judges for itself which parameters it fits."""

    # Both as in `Span`, so that a launch treats the two alike. The tag stands for the type and device, until close().
    launch_tag: object
    _ptr: int

    @abstractmethod
    def address_for(self, parameter: Parameter, device: Device) -> int:
        """Raises as `convert` does."""


@functools.lru_cache(maxsize=1024)
def number_type(parameter: Parameter) -> str | None:
    """The element type that the parameter's type consists of, if it is a number or a vector of numbers."""
    if scalar := _SCALARS.get((parameter.kind, parameter.size)):
        return scalar[0]
    return next((name for pattern, name in _NUMBER_CLASSES.items() if re.fullmatch(pattern, parameter.type_name)), None)


def pack_code(parameter: Parameter) -> str:
    """The `struct` code of what `convert` returns."""
    if parameter.is_pointer:
        return "Q"
    return _SCALARS.get((parameter.kind, parameter.size), ("", f"{parameter.size}s"))[1]


def convert(parameter: Parameter, value: object, device: Device) -> object:
    """Raises with a text that goes on from the words "argument 3"."""
    if parameter.is_pointer:
        return _address(parameter, value, device)
    if parameter.kind == UNKNOWN_KIND:
        return _undescribed(parameter, value, device)
    if scalar := _SCALARS.get((parameter.kind, parameter.size)):
        return _number(scalar[0], value)
    name = number_type(parameter)
    if name is None or isinstance(value, bytes | np.void):
        return _raw_bytes(parameter, value)
    return _vector(parameter, name, value)


def _describe(value: object) -> str:
    if isinstance(value, Span):
        return f"an array of {dtype_name(value.dtype)}"
    return f"{value!r}" if isinstance(value, numbers.Number | None) else f"of type {type(value).__name__}"


def _address(parameter: Parameter, value: object, device: Device) -> int:
    if value is None:
        return 0
    if isinstance(value, ctypes.c_void_p):
        return value.value or 0
    if isinstance(value, DeviceObject):
        return value.address_for(parameter, device)
    if isinstance(value, np.ndarray):
        raise ArgumentTypeError("is a host array. Copy it to the device with pyhip.to_device().")
    if not isinstance(value, Span):
        raise ArgumentTypeError(f"is {_describe(value)}. Pass a device array, None, or an address as ctypes.c_void_p.")
    address = value.ptr
    if value.device is not device:
        raise ArgumentValueError(f"is on {value.device}, but the kernel is on {device}. Copy it there first.")
    if not value.is_contiguous:
        raise ArgumentValueError(
            "is a view that is not contiguous. Pass its copy(), or its .pointer if the kernel takes the strides too."
        )
    if not _points_at(parameter, value.dtype):
        wanted = number_type(parameter) or f"records of {parameter.size} bytes"
        raise ArgumentTypeError(
            f"is {_describe(value)}, but must hold {wanted}. Make it with that type, or reinterpret it with view()."
        )
    if value.readonly and parameter.passing == "pointer" and parameter.kind != "v":
        raise ArgumentValueError("is read-only, but the parameter is not const. Pass its copy().")
    if address % parameter.alignment:
        raise ArgumentValueError(f"does not start on a multiple of {parameter.alignment} bytes. Pass its copy().")
    return address


def _points_at(parameter: Parameter, dtype: DType) -> bool:
    if parameter.kind == "v":
        return True
    if parameter.kind == "c":  # Plain char has no sign of its own.
        return dtype.itemsize == 1 and dtype.kind in "iuS"
    name = number_type(parameter)
    element = element_type(dtype)
    if element:
        # A struct of the user's own has no NumPy type, so bytes will do for it.
        return element.name == (name or "uint8")
    if parameter.kind != "s" or dtype.itemsize != parameter.size:
        return False
    return dtype.kind == "V" or (dtype.kind == "c" and name in (None, f"float{dtype.itemsize * 4}"))


def _number(name: str, value: Any) -> int | float:
    element = ELEMENT_TYPES[name]
    if isinstance(value, np.generic | ctypes._SimpleCData):
        value = value.item() if isinstance(value, np.generic) else value.value
    if not issubclass(type(value), numbers.Real if element.is_float else numbers.Integral):
        raise ArgumentTypeError(
            f"is {_describe(value)}, but must be {'a number' if element.is_float else 'an integer'}."
        )
    if not element.is_float:
        low, high = (0, 1) if name == "bool" else (np.iinfo(name).min, np.iinfo(name).max)
        if not low <= int(value) <= high:
            raise ArgumentValueError(f"is {value}, which does not fit: {name} holds {low} to {high}.")
        return int(value)
    try:
        number = float(value)
    except OverflowError:
        raise ArgumentValueError(f"is too large for {name}.") from None
    if element.dtype.names:
        raise ArgumentTypeError(f"is a number of type {name}, which needs the ml_dtypes package. Install it.")
    with np.errstate(all="ignore"):
        stored = float(element.dtype.type(number))
    if np.isfinite(stored) != np.isfinite(number) or (stored == 0) != (number == 0):
        raise ArgumentValueError(f"is {value}, which does not fit: as {name} it would become {stored}.")
    return number


def _vector(parameter: Parameter, name: str, value: object) -> bytes:
    dtype = ELEMENT_TYPES[name].dtype
    count = parameter.size // dtype.itemsize
    if isinstance(value, complex | np.complexfloating) and count == 2:
        value = value.real, value.imag
    parts = list(value) if isinstance(value, tuple | list) else [value]
    if len(parts) != count:
        raise ArgumentTypeError(f"must be a tuple of {count} numbers." if count > 1 else "must be one number.")
    return np.array([_number(name, part) for part in parts], dtype).tobytes()


def _raw_bytes(parameter: Parameter, value: object) -> bytes:
    if isinstance(value, np.generic | np.ndarray) and value.size == 1 and not value.dtype.hasobject:
        data = value.tobytes()
    elif isinstance(value, bytes | ctypes.Structure | ctypes._SimpleCData):
        data = bytes(value)
    else:
        raise ArgumentTypeError(f"is {_describe(value)}. Pass a NumPy record or bytes, of {parameter.size} bytes.")
    if len(data) != parameter.size:
        raise ArgumentTypeError(f"has {len(data)} bytes, but the parameter has {parameter.size}.")
    return data


def _undescribed(parameter: Parameter, value: object, device: Device) -> bytes:
    if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        raise ArgumentTypeError(
            f"is the Python number {value}, but all that is known of the parameter is its {parameter.size} bytes. "
            "Say which type is meant, as in numpy.int32(1) or numpy.float64(1)."
        )
    if value is not None and not isinstance(value, Span | DeviceObject | np.ndarray):
        return _raw_bytes(parameter, value)
    if parameter.size != 8 or parameter.passing == "value":
        raise ArgumentTypeError(f"is {_describe(value)}, but the parameter is a value of {parameter.size} bytes.")
    return struct.pack("Q", _address(sized_parameter(8, "pointer"), value, device))
