"""Reads where another library's array lies, and which stream that library works on."""

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyhip.errors import ArgumentValueError, Error
from pyhip.runtime.device import Device, device, host_device
from pyhip.runtime.elements import DType, parse_dtype, refuse_foreign_byte_order, to_dtype
from pyhip.runtime.interop import dlpack
from pyhip.runtime.shapes import Shape, byte_range, c_strides, to_integers, to_shape
from pyhip.runtime.span import Span, host_array, launch_tag
from pyhip.runtime.stream import default_if_legacy, order_streams

_HOST_TYPES = (dlpack.CPU, dlpack.CUDA_HOST, dlpack.ROCM_HOST)
_NOT_FOREIGN = (Span, np.ndarray, np.generic)


@dataclass(slots=True)  # A named tuple takes twice as long to make.
class Loan:
    span: Span
    current_stream: Callable[[], int] | None = None
    """The stream that the owner works on now. If it is unknown, the data is ready on the default stream."""
    stream_is_permanent: bool = False

    def ready_span(self) -> Span:
        """Puts pyhip's streams behind the owner's."""
        if self.current_stream and (stream := self.current_stream()):
            order_streams(self.span.device, stream, 0)
        return self.span

    @property
    def on_host(self) -> bool:
        return self.span.device.driver.shares_host_memory


def borrow(value: Any) -> Loan | None:
    """None if `value` is not a foreign array. NumPy's and pyhip's own are not."""
    read = _reader_for(type(value))  # type: ignore[arg-type]
    try:
        return read and read(value)
    except Error:
        raise
    except (BufferError, RuntimeError, TypeError, LookupError) as error:
        raise ArgumentValueError(f"this {type(value).__name__} does not share its memory: {error}") from error


@functools.lru_cache(maxsize=256)
def _reader_for(kind: type) -> Callable[[Any], Loan | None] | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(kind, torch.Tensor):
        return functools.partial(_from_torch, torch)
    if cupy and kind is cupy.ndarray:
        return functools.partial(_from_cupy, cupy)
    return None if issubclass(kind, _NOT_FOREIGN) else _by_protocol


def _by_protocol(value: Any) -> Loan | None:
    # Only the array interface tells the owner's stream, but only DLPack names bf16 and fp8.
    has_dlpack, interface = hasattr(value, "__dlpack__"), _array_interface(value)
    dtype = _interface_dtype(value, interface) if interface else None
    if dtype is not None and not (has_dlpack and dtype.type is np.void and not dtype.names):
        return _from_interface(value, interface, dtype)
    return _from_dlpack(value) if has_dlpack else None


def as_span(value: Any) -> Span:
    """Any array, where it lies and without a copy, ready for work on pyhip's streams.

    The caller must wait for that work before it returns, since the owner of a foreign array does not know of it.
    """
    if isinstance(value, Span):
        return value
    loan = None if type(value) is np.ndarray else borrow(value)
    return loan.ready_span() if loan else Span.of_host(host_array(value))


def _gpu(ordinal: int | None, dlpack_type: int | None = None) -> Device:
    found = device(ordinal)
    vendor = dlpack.CUDA if dlpack_type == dlpack.CUDA_MANAGED else dlpack_type
    if found.driver.shares_host_memory or vendor not in (None, found.driver.dlpack_device_type):
        raise ArgumentValueError(
            f"the array is on a device that the {found.platform} platform cannot reach. Copy it to the host, or "
            "choose its platform with PYHIP_PLATFORM."
        )
    return found


@functools.lru_cache(maxsize=1024)
def _torch_form(torch_dtype: object, sizes: Shape, steps: Shape, place: Any) -> tuple[Any, ...]:
    """The device and its owner's stream, the shape, strides, type and launch tag, and how far the elements reach."""
    name, shape = str(torch_dtype).removeprefix("torch."), tuple(sizes)
    if place.type not in ("cuda", "cpu") or name.startswith("q"):
        raise ArgumentValueError(f"pyhip takes dense tensors on a GPU or the CPU, not {name} on {place}")
    if place.type == "cuda":
        where = _gpu(place.index)
        current_stream = functools.partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, place.index)
    else:
        where, current_stream = host_device(), None
    dtype = to_dtype(name)
    strides = tuple(step * dtype.itemsize for step in steps)
    tag, reach = launch_tag(where, dtype, False, shape, strides), byte_range(shape, strides, dtype.itemsize)[1]
    return where, current_stream, shape, strides, dtype, tag, reach


def _from_torch(torch: Any, tensor: Any) -> Loan:
    """A tensor that requires grad exports by neither protocol, and this way is faster than both."""
    if tensor.layout is not torch.strided:
        raise ArgumentValueError(f"pyhip takes dense tensors, not {tensor.layout} ones. Pass its to_dense().")
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentValueError(
            "the tensor's sign is not applied to its memory yet. Pass its resolve_conj().resolve_neg()."
        )
    form = _torch_form(tensor.dtype, tensor.shape, tensor.stride(), tensor.device)
    where, current_stream, shape, strides, dtype, tag, reach = form
    storage, ptr = tensor.untyped_storage(), tensor.data_ptr()
    if reach and not ((start := storage.data_ptr()) and ptr + reach <= start + storage.nbytes()):
        raise ArgumentValueError("the tensor has no memory of its own: it is fake, wrapped or freed. Pass a real one.")
    return Loan(Span(where, storage, ptr, shape, strides, dtype, False, tag), current_stream, True)


@functools.cache
def _cupy_device(cupy: Any, ordinal: int) -> tuple[Device, Callable[[], int]]:
    return _gpu(ordinal), lambda: default_if_legacy(cupy.cuda.get_current_stream(ordinal).ptr)


def _from_cupy(cupy: Any, array: Any) -> Loan | None:
    """Its array interface tells the same, in several times as long."""
    memory, dtype = array.data, array.dtype
    if memory.device_id < 0 or dtype.kind not in "biufc" or not dtype.isnative:
        return _by_protocol(array)
    where, current_stream = _cupy_device(cupy, memory.device_id)
    return Loan(Span(where, array, memory.ptr, array.shape, array.strides, dtype), current_stream)


def _array_interface(value: Any) -> Any:
    try:
        return value.__cuda_array_interface__
    except AttributeError:
        return None


def _interface_dtype(value: Any, interface: dict[str, Any]) -> DType:
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        return dtype
    typestr, fields = interface["typestr"], interface.get("descr") or []
    is_record = typestr[1] == "V" and any(name for name, *_ in fields)  # A field without a name is padding.
    return parse_dtype(np.lib.format.descr_to_dtype(fields) if is_record else typestr)


def _from_interface(value: Any, interface: dict[str, Any], dtype: DType) -> Loan:
    if interface.get("mask") is not None:
        raise ArgumentValueError("a masked array would lose its mask. Pass its data.")
    # The interface does not name the device.
    where = _gpu(value.__dlpack_device__()[1] if hasattr(value, "__dlpack_device__") else None)
    refuse_foreign_byte_order(dtype)
    # NumPy's integers equal Python's as keys, so the caches would hand them on to other arrays.
    shape, (ptr, readonly) = to_shape(interface["shape"]), interface["data"]
    strides = to_integers(interface.get("strides") or c_strides(shape, dtype.itemsize), "a list of strides")
    span = Span(where, value, operator.index(ptr or 0), shape, strides, dtype, readonly)
    if interface.get("stream") is None:
        return Loan(span)
    return Loan(span, lambda: default_if_legacy(value.__cuda_array_interface__["stream"] or 0))


def _from_dlpack(value: Any) -> Loan:
    kind, ordinal = value.__dlpack_device__()
    where = host_device() if kind in _HOST_TYPES else _gpu(ordinal, kind)
    stream = {} if kind in _HOST_TYPES else {"stream": where.driver.dlpack_default_stream}
    try:
        capsule = value.__dlpack__(**stream, max_version=dlpack.VERSION)
    except TypeError:  # The protocol says that this is how an older producer answers.
        capsule = value.__dlpack__(**stream)
    tensor, readonly = dlpack.open_capsule(capsule)
    dtype, shape = dlpack.dtype_of(tensor), tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else c_strides(shape, 1)
    strides = tuple(step * dtype.itemsize for step in steps)
    # The capsule is left unconsumed, so its own destructor hands the memory back.
    return Loan(Span(where, capsule, (tensor.data or 0) + tensor.byte_offset, shape, strides, dtype, readonly))
