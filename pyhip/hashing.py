"""A hash of an array's bits that sees every bit and every position, and is equal on every platform.

It is the "stable" buffer hash of rocFFT: the sum, modulo 2⁶⁴, of mix(bits ^ mix(position)) over the elements, where
mix is SplitMix64's output function and positions count in C order. It is not cryptographic.
"""

import functools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyhip.errors import ArgumentTypeError, ArgumentValueError
from pyhip.runtime.copying import contiguous_copy
from pyhip.runtime.cuts import SECTOR_BYTES, Memory
from pyhip.runtime.device import Device
from pyhip.runtime.elements import DType, dtype_name, is_complex
from pyhip.runtime.interop.borrowing import as_span
from pyhip.runtime.shapes import Shape, ShapeLike, c_strides, common_power_of_two, to_shape
from pyhip.runtime.span import Span, complex_parts
from pyhip.runtime.stream import StreamLike
from pyhip.runtime.streaming import StreamingKernel, streaming_kernel
from pyhip.runtime.walk import Space

_MODULUS = 2**64
_SUMS = struct.Struct("2Q")
_MAX_POSITIONS = 2**63
_WIDEST_WORD = 8
_X87_BYTES, _X87_TYPES = 10, (np.longdouble, np.clongdouble)


@dataclass(frozen=True, init=False)
class Digest:
    """The sums over the real and imaginary parts. They say nothing of shape and type, so those stand beside them."""

    real: int
    imag: int
    shape: Shape
    dtype: DType

    def __init__(self, real: int, imag: int, shape: Shape, dtype: DType) -> None:
        # The generated one takes three times as long, which shows in the hash of a small array.
        self.__dict__.update(real=real, imag=imag, shape=shape, dtype=dtype)

    def __add__(self, other: "Digest") -> "Digest":
        """The digests of an array's shards add up to its own."""
        if not isinstance(other, Digest):
            return NotImplemented
        if (self.shape, self.dtype) != (other.shape, other.dtype):
            raise ArgumentValueError(
                f"{self} and {other} are not shards of one array. Hash each shard with the whole array's shape=."
            )
        return Digest((self.real + other.real) % _MODULUS, (self.imag + other.imag) % _MODULUS, self.shape, self.dtype)

    def __radd__(self, zero: int) -> "Digest":
        return self if zero == 0 else NotImplemented  # sum() starts from 0.

    def __str__(self) -> str:
        return f"{self.real:016x}:{self.imag:016x} {dtype_name(self.dtype)}{list(self.shape)}"


def hash_buffer(
    array: Any,
    *,
    imag: Any = None,
    interleaved: bool = False,
    offset: ShapeLike | None = None,
    shape: ShapeLike | None = None,
    stream: StreamLike = None,
) -> Digest:
    """Hashes a device or host array where it lies. Its strides do not matter.

    Complex numbers may come as a complex type, as two planes (`array` and `imag`), or `interleaved` along a last axis
    of 2; all three hash alike. A shard gives its `offset` in the whole array, and that array's `shape`.
    """
    span = as_span(array)
    if span.device.driver.shares_host_memory:
        stream = None  # The work ends within this call, and the stream may be a GPU's.
    if imag is not None:
        _refuse_second_way(span.dtype, interleaved)
        return _hash_planes(span, as_span(imag), offset, shape, stream)
    if (offset is None) != (shape is None):
        raise ArgumentTypeError("a shard needs both its offset= and the whole array's shape=")
    shard = None if offset is None or shape is None else (to_shape(offset), to_shape(shape))

    ptr = span.ptr
    plan = _plan(span.device, ptr % SECTOR_BYTES, span.shape, span.strides, span.dtype, bool(interleaved), shard)
    if plan is None:
        span = contiguous_copy(span, stream)
        return hash_buffer(span, interleaved=interleaved, offset=offset, shape=shape, stream=stream)
    passes, whole, dtype = plan
    sums = [0, 0, 0]
    for kernel, part, blocks, walk in passes:
        records = kernel.collect(blocks, _SUMS.size, (ptr, walk), stream)
        first, second = _SUMS.unpack(records) if blocks == 1 else _add_records(records)
        sums[part] += first
        sums[part + 1] += second
    return Digest(sums[0] % _MODULUS, sums[1] % _MODULUS, whole, dtype)


def _refuse_second_way(dtype: DType, interleaved: bool = False) -> None:
    if interleaved or is_complex(dtype):
        raise ArgumentValueError("give complex numbers in one way only: as a complex type, with imag=, or interleaved")


def _add_records(records: bytes) -> tuple[int, int]:
    if len(records) < 64 * _SUMS.size:  # NumPy takes longer to start than Python does to finish.
        few = memoryview(records).cast("Q")
        return sum(few[0::2]), sum(few[1::2])
    words = np.frombuffer(records, np.uint64)
    return int(np.add.reduce(words[0::2])), int(np.add.reduce(words[1::2]))


def _hash_planes(
    real: Span, imag: Span, offset: ShapeLike | None, shape: ShapeLike | None, stream: StreamLike
) -> Digest:
    if (imag.shape, imag.dtype, imag.device) != (real.shape, real.dtype, real.device):
        raise ArgumentValueError(f"the planes must agree in shape, type and device, but are {real!r} and {imag!r}")
    first, second = (hash_buffer(plane, offset=offset, shape=shape, stream=stream) for plane in (real, imag))
    return Digest(first.real, second.real, first.shape, _complex_dtype(real.dtype))


class _Pass(NamedTuple):
    """One launch. Its first sum goes to the real (0) or imaginary (1) part, and its second to the one after that."""

    kernel: StreamingKernel
    part: int
    blocks: int
    walk: bytes


class _Plan(NamedTuple):
    passes: list[_Pass]
    shape: Shape
    dtype: DType


@functools.lru_cache(maxsize=1024)
def _plan(
    device: Device,
    misalignment: int,
    shape: Shape,
    strides: Shape,
    dtype: DType,
    interleaved: bool,
    shard: tuple[Shape, Shape] | None,
) -> _Plan | None:
    """How to hash any array of that form, or None if it has packed records that a GPU cannot load where they lie."""
    if interleaved:
        _refuse_second_way(dtype)
    span = Span(device, device, misalignment, shape, strides, dtype)
    real, imag = _interleaved_parts(span) if interleaved else complex_parts(span)
    whole, first = _place_shard(real.shape, *shard) if shard else (real.shape, 0)
    steps, size = c_strides(whole, 1), real.itemsize
    word, runs = _words(real.dtype)
    if math.prod(whole) * (size // word) >= _MAX_POSITIONS:
        raise ArgumentValueError(f"the shape {whole} is past the limit of 2**63 words, at {size // word} an element")
    if word > span.alignment and not device.driver.shares_host_memory:
        return None

    def passes(name: str, part: int, view: Span, itemsize: int, first: int, steps: Shape) -> Iterator[_Pass]:
        kernel = streaming_kernel(device, "hash", name)
        space = Space.of(view.shape, (view.strides, steps), (view.ptr - misalignment, first))
        return (
            _Pass(kernel, part, *launch) for launch in kernel.plan(space, [Memory(itemsize, misalignment)], itemsize)
        )

    side_by_side = imag is not None and imag.ptr == real.ptr + size
    if side_by_side and word == size > 1 and real.alignment >= min(2 * size, _WIDEST_WORD):
        found = list(passes(f"hash_complex_{size}", 0, real, 2 * size, first, steps))
    else:
        found, per_element = [], size // word
        word_steps = (*(step * per_element for step in steps), 1)
        for part, view in enumerate([real] if imag is None else [real, imag]):
            for start, count in runs:
                words = view.restrided(start * word, (*view.shape, count), (*view.strides, word))
                found += passes(f"hash_real_{word}", part, words, word, first * per_element + start, word_steps)
    return _Plan(found, whole, dtype if imag is None else _complex_dtype(real.dtype))


def _interleaved_parts(span: Span) -> tuple[Span, Span]:
    if span.shape[-1:] != (2,):
        raise ArgumentValueError(f"interleaved parts need a last axis of 2, but the shape is {span.shape}. Reshape it.")
    return span[..., 0], span[..., 1]


def _complex_dtype(part: DType) -> DType:
    if part in (np.float32, np.float64, np.longdouble):
        return np.dtype(f"c{2 * part.itemsize}")
    return np.dtype([("real", part), ("imag", part)])


def _place_shard(shard: Shape, starts: Shape, whole: Shape) -> tuple[Shape, int]:
    """The whole array's shape, and the position of the shard's first element in it."""
    if not len(shard) == len(starts) == len(whole) or any(map(lambda at, n, size: at + n > size, starts, shard, whole)):
        raise ArgumentValueError(f"a shard of shape {shard} at offset {starts} does not lie inside the shape {whole}")
    steps = c_strides(whole, 1)
    return whole, sum(start * step for start, step in zip(starts, steps, strict=True))


def _value_bytes(dtype: DType, at: int = 0) -> Iterator[range]:
    """The bytes of an element that hold its value. The rest is padding, which a copy need not keep."""
    if dtype.fields:
        for field, offset, *_ in (dtype.fields[name] for name in dtype.names or ()):
            yield from _value_bytes(field, at + offset)
    elif dtype.subdtype and (dtype.base.fields or dtype.base.type in _X87_TYPES):
        for offset in range(at, at + dtype.itemsize, dtype.base.itemsize):
            yield from _value_bytes(dtype.base, offset)
    elif dtype.type in _X87_TYPES:
        yield from (range(offset, offset + _X87_BYTES) for offset in range(at, at + dtype.itemsize, 16))
    else:
        yield range(at, at + dtype.itemsize)


@functools.lru_cache(maxsize=256)
def _words(dtype: DType) -> tuple[int, tuple[tuple[int, int], ...]]:
    """The size of the words that an element is hashed in, and the first word and count of each run of them.

    An element of 1, 2, 4 or 8 bytes without padding is one word. Any other counts as a further axis of words.
    """
    runs: list[range] = []
    for run in sorted(_value_bytes(dtype), key=lambda run: run.start):
        if runs and run.start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, max(run.stop, runs[-1].stop))
        else:
            runs.append(run)
    word = common_power_of_two(_WIDEST_WORD, dtype.itemsize, *(end for run in runs for end in (run.start, run.stop)))
    return word, tuple((run.start // word, len(run) // word) for run in runs)
