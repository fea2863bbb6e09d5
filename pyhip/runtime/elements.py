"""The one table of element types that the built-in kernels can read as numbers."""

import functools
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pyhip.errors import ArgumentTypeError

DType = np.dtype[Any]
COMPLEX_HALF = np.dtype([("real", np.float16), ("imag", np.float16)])
"""NumPy has no such type. PyTorch calls it complex32."""

# hipkern/elements.h and small_floats.h explain these two, and number them alike.
Storage = IntEnum("Storage", "BOOL I8 U8 I16 U16 I32 U32 I64 U64 F8 F16 BF16 F32 F64", start=0)
Specials = IntEnum("Specials", "IEEE TOP_CODE_IS_NAN MINUS_ZERO_IS_NAN EXPONENT_ONLY", start=0)


@dataclass(frozen=True, eq=False)
class ElementType:
    name: str
    """NumPy's name for it, or that of ml_dtypes."""
    storage: Storage
    itemsize: int
    mantissa_bits: int = 0
    bias: int = 0
    specials: Specials = Specials.IEEE

    @property
    def is_float(self) -> bool:
        return self.storage >= Storage.F8

    @property
    def epsilon(self) -> float:
        """The step from 1 to the next float."""
        return 2.0**-self.mantissa_bits

    @property
    def smallest(self) -> float:
        """The least positive float."""
        return 2.0 ** ((self.specials != Specials.EXPONENT_ONLY) - self.bias - self.mantissa_bits)

    @property
    def highest(self) -> float:
        """The largest finite value."""
        if not self.is_float:
            return 1.0 if self.storage == Storage.BOOL else float(np.iinfo(self.name).max)
        if self.specials == Specials.EXPONENT_ONLY:
            return 2.0**self.bias
        top_exponent = 2 ** (8 * self.itemsize - 1 - self.mantissa_bits) - 1 - (self.specials == Specials.IEEE)
        steps_below_two = 1 + (self.specials == Specials.TOP_CODE_IS_NAN)
        return math.ldexp(2 - steps_below_two * self.epsilon, top_exponent - self.bias)

    @property
    def lowest(self) -> float:
        if self.is_float:
            return self.smallest if self.specials == Specials.EXPONENT_ONLY else -self.highest
        return -self.highest - 1 if self.name.startswith("int") else 0.0

    @functools.cached_property
    def code(self) -> bytes:
        """The `hipkern::ElementType` that stands for it."""
        return struct.pack("4B", self.storage, self.mantissa_bits, self.bias % 256, self.specials)

    @functools.cached_property
    def dtype(self) -> DType:
        """Without ml_dtypes, a type that NumPy lacks is a record whose one field has its name and holds its bits."""
        if self.storage not in (Storage.F8, Storage.BF16):
            return np.dtype(self.name)
        try:
            import ml_dtypes

            scalar_type: type[np.generic] = getattr(ml_dtypes, self.name)
            return np.dtype(scalar_type)
        except (ImportError, AttributeError):
            return np.dtype([(self.name, f"u{self.itemsize}")])


ELEMENT_TYPES = {
    element.name: element
    for element in (
        ElementType("bool", Storage.BOOL, 1),
        ElementType("int8", Storage.I8, 1),
        ElementType("uint8", Storage.U8, 1),
        ElementType("int16", Storage.I16, 2),
        ElementType("uint16", Storage.U16, 2),
        ElementType("int32", Storage.I32, 4),
        ElementType("uint32", Storage.U32, 4),
        ElementType("int64", Storage.I64, 8),
        ElementType("uint64", Storage.U64, 8),
        ElementType("float8_e3m4", Storage.F8, 1, 4, 3),
        ElementType("float8_e4m3", Storage.F8, 1, 3, 7),
        ElementType("float8_e4m3fn", Storage.F8, 1, 3, 7, Specials.TOP_CODE_IS_NAN),
        ElementType("float8_e4m3fnuz", Storage.F8, 1, 3, 8, Specials.MINUS_ZERO_IS_NAN),
        ElementType("float8_e4m3b11fnuz", Storage.F8, 1, 3, 11, Specials.MINUS_ZERO_IS_NAN),
        ElementType("float8_e5m2", Storage.F8, 1, 2, 15),
        ElementType("float8_e5m2fnuz", Storage.F8, 1, 2, 16, Specials.MINUS_ZERO_IS_NAN),
        ElementType("float8_e8m0fnu", Storage.F8, 1, 0, 127, Specials.EXPONENT_ONLY),
        ElementType("float16", Storage.F16, 2, 10, 15),
        ElementType("bfloat16", Storage.BF16, 2, 7, 127),
        ElementType("float32", Storage.F32, 4, 23, 127),
        ElementType("float64", Storage.F64, 8, 52, 1023),
    )
}


@functools.lru_cache(maxsize=256)
def element_type(dtype: DType) -> ElementType | None:
    """The table's entry for a real type in native byte order."""
    name = dtype.names[0] if dtype.names and len(dtype.names) == 1 else dtype.name
    element = ELEMENT_TYPES.get(name)
    return element if element and element.dtype == dtype else None


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c" or (dtype.kind == "V" and dtype == COMPLEX_HALF)


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def dtype_name(dtype: DType) -> str:
    element = element_type(dtype)
    return element.name if element else "complex32" if dtype == COMPLEX_HALF else str(dtype)


def refuse_foreign_byte_order(dtype: DType) -> None:
    """For memory that is used where it lies."""
    if not dtype.isnative:
        raise ArgumentTypeError(f"{dtype} is not in the device's byte order. Convert the array on the host first.")


def to_dtype(spec: DTypeLike) -> DType:
    """Like `parse_dtype`, for new memory, which is always in native byte order."""
    return _remembered_native(spec) if isinstance(spec, (str, type)) else _native(spec)


def _native(spec: Any) -> DType:
    dtype = parse_dtype(spec)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


_remembered_native: Callable[[Any], DType] = functools.lru_cache(maxsize=256)(_native)


def parse_dtype(spec: DTypeLike) -> DType:
    """A type that a device can hold. It knows the table's names, such as "bfloat16"."""
    if isinstance(spec, str):
        if spec in ELEMENT_TYPES:
            return ELEMENT_TYPES[spec].dtype
        if spec == "complex32":
            return COMPLEX_HALF
    try:
        dtype = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError) as error:
        raise ArgumentTypeError(f"{error}. Give a NumPy dtype, or a name such as 'float32' or 'bfloat16'.") from None
    if dtype.hasobject or dtype.itemsize == 0 or dtype.subdtype:
        raise ArgumentTypeError(f"a device cannot hold elements of type {dtype}. Use numbers, or records of numbers.")
    return dtype
