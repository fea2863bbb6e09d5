"""DLPack's structs and type codes."""

import ctypes
from typing import Any

from pyhip.errors import ArgumentTypeError
from pyhip.runtime.elements import DType, dtype_name, to_dtype

VERSION = (1, 1)
CPU, CUDA, CUDA_HOST, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 11, 13
READ_ONLY_FLAG, COPIED_FLAG = 1, 2

_FP8_NAMES = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
# By code and bits.
_TYPE_NAMES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16): "bfloat16",
    **{(5, bits): f"complex{bits}" for bits in (32, 64, 128)},
    (6, 8): "bool",
    **{(7 + n, 8): f"float8_{name}" for n, name in enumerate(_FP8_NAMES)},
}
_TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()}


class Tensor(ctypes.Structure):
    """DLTensor. Strides count elements, and are absent for C order."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned. The older DLManagedTensor simply starts with its DLTensor."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def _capsule_call(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_capsule = _capsule_call("PyCapsule_IsValid", ctypes.c_int)
_capsule_pointer = _capsule_call("PyCapsule_GetPointer", ctypes.c_void_p)


def _versioned(capsule: object) -> _Versioned | None:
    if not _is_capsule(capsule, b"dltensor_versioned"):
        return None
    return _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))


def stamp_capsule(capsule: object, copied: bool) -> Tensor:
    """Gives a capsule a version that has all the type codes above, says whether it holds a copy, and opens it."""
    if not (managed := _versioned(capsule)):
        return open_capsule(capsule)[0]
    managed.minor = max(managed.minor, VERSION[1])
    managed.flags |= COPIED_FLAG * copied
    tensor: Tensor = managed.tensor
    return tensor


def open_capsule(capsule: object) -> tuple[Tensor, bool]:
    """The tensor inside, which lives as long as the capsule, and whether it is read-only."""
    if _is_capsule(capsule, b"dltensor"):
        return Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), False
    if (managed := _versioned(capsule)) and managed.major == VERSION[0]:
        return managed.tensor, bool(managed.flags & READ_ONLY_FLAG)
    raise ArgumentTypeError("__dlpack__ returned no unused capsule of DLPack 0 or 1. Pass the array another way.")


def dtype_of(tensor: Tensor) -> DType:
    name = _TYPE_NAMES.get((tensor.type_code, tensor.type_bits))
    if name is None or tensor.type_lanes != 1:
        raise ArgumentTypeError(
            f"pyhip has no type for DLPack's code {tensor.type_code} with {tensor.type_lanes} × {tensor.type_bits} "
            "bits. View the array as bytes first."
        )
    return to_dtype(name)


def type_code(dtype: DType) -> tuple[int, int] | None:
    return _TYPE_CODES.get(dtype_name(dtype))
