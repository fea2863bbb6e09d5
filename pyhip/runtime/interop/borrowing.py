"""Reads where another library's array lies, and which stream that library works on."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pyhip.errors import ArgumentValueError, Error
from pyhip.runtime.device import Device, device, host_device
from pyhip.runtime.elements import DType, parse_dtype, refuse_foreign_byte_order, to_dtype
from pyhip.runtime.interop import dlpack
from pyhip.runtime.shapes import Shape, byte_range, c_strides, to_integers, to_shape
from pyhip.runtime.span import Span, host_array
from pyhip.runtime.stream import default_if_legacy, order_streams

_HOST_TYPES = (dlpack.CPU, dlpack.CUDA_HOST, dlpack.ROCM_HOST)
_NOT_FOREIGN = (Span, np.ndarray, np.generic)


class Loan(NamedTuple):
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
    if isinstance(value, _NOT_FOREIGN):
        return None
    try:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return _from_torch(torch, value)
        # Only the array interface tells the owner's stream, but only DLPack names bf16 and fp8.
        has_dlpack, interface = hasattr(value, "__dlpack__"), _array_interface(value)
        dtype = _interface_dtype(value, interface) if interface else None
        if dtype is not None and not (has_dlpack and dtype.type is np.void and not dtype.names):
            return _from_interface(value, interface, dtype)
        return _from_dlpack(value) if has_dlpack else None
    except Error:
        raise
    except (BufferError, RuntimeError, TypeError, LookupError) as error:
        raise ArgumentValueError(f"this {type(value).__name__} does not share its memory: {error}") from error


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
def _torch_form(torch_dtype: object, sizes: Shape, steps: Shape) -> tuple[Shape, Shape, DType, int]:
    """The shape, the strides, the type, and how many bytes the elements reach."""
    dtype, shape = to_dtype(str(torch_dtype).removeprefix("torch.")), tuple(sizes)
    strides = tuple(step * dtype.itemsize for step in steps)
    return shape, strides, dtype, byte_range(shape, strides, dtype.itemsize)[1]


def _from_torch(torch: Any, tensor: Any) -> Loan:
    """A tensor that requires grad exports by neither protocol, and this way is faster than both."""
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentValueError(
            "the tensor's sign is not applied to its memory yet. Pass its resolve_conj().resolve_neg()."
        )
    is_cuda = tensor.is_cuda
    if not (is_cuda or tensor.is_cpu) or tensor.layout is not torch.strided or tensor.is_quantized:
        raise ArgumentValueError(
            f"pyhip takes dense tensors on a GPU or the CPU, not {tensor.type()} on {tensor.device}"
        )
    shape, strides, dtype, reach = _torch_form(tensor.dtype, tensor.shape, tensor.stride())
    storage, ptr = tensor.untyped_storage(), tensor.data_ptr()
    if reach and not ((start := storage.data_ptr()) and ptr + reach <= start + storage.nbytes()):
        raise ArgumentValueError("the tensor has no memory of its own: it is fake, wrapped or freed. Pass a real one.")
    if not is_cuda:
        return Loan(Span(host_device(), storage, ptr, shape, strides, dtype))
    where, current_stream = _torch_device(torch, tensor.get_device())
    return Loan(Span(where, storage, ptr, shape, strides, dtype), current_stream, True)


@functools.cache
def _torch_device(torch: Any, ordinal: int) -> tuple[Device, Callable[[], int]]:
    return _gpu(ordinal), functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)


def _array_interface(value: Any) -> Any:
    try:
        return value.__cuda_array_interface__
    except AttributeError:
        return None


def _interface_dtype(value: Any, interface: dict[str, Any]) -> DType:
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        return dtype
    fields = interface.get("descr", ())
    return parse_dtype(fields if any(name for name, *_ in fields) else interface["typestr"])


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


def glance(array: Any, stream: int) -> tuple[object, int]:
    """A launch tag and the address of a PyTorch or CuPy array, in a fraction of the time that borrowing takes.

    Arrays have equal tags if their types and devices are equal. The tag is None unless the array is contiguous and its
    owner works on that stream.
    """
    return _glance_for(type(array))(array, stream)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def _glance_for(kind: type) -> Callable[[Any, int], tuple[object, int]]:
    library = kind.__module__.partition(".")[0]
    module: Any = sys.modules.get(library)

    def at_torch(tensor: Any, stream: int) -> tuple[object, int]:
        ordinal = tensor.get_device()
        usual = tensor.is_cuda and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        if (
            not (usual and tensor.untyped_storage().data_ptr())
            or module._C._cuda_getCurrentRawStream(ordinal) != stream
        ):
            return None, 0
        return (tensor.dtype, ordinal), tensor.data_ptr()

    def at_cupy(array: Any, stream: int) -> tuple[object, int]:
        memory = array.data
        ordinal = memory.device_id
        # Its `flags` would make an object, which takes as long as all the rest.
        if not array._c_contiguous or module.cuda.get_current_stream(ordinal).ptr != stream:
            return None, 0
        return (kind, array.dtype, ordinal), memory.ptr

    return {"torch": at_torch, "cupy": at_cupy}.get(library, lambda *_: (None, 0))
