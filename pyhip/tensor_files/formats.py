"""Reads each format's headers. Nothing in a file is ever unpickled or run."""

import contextlib
import functools
import io
import json
import math
import mmap
import os
import stat
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pyhip.errors import ArgumentValueError, DriverError, FormatError
from pyhip.runtime.elements import DType, dtype_name, to_dtype
from pyhip.runtime.shapes import Shape, complete_shape, to_shape

Reader = Callable[[int], bytes | memoryview]
"""Gives that many more of a tensor's bytes."""

MAX_HEADER_BYTES = 100_000_000  # As the safetensors library has it.
_MAX_NPY_HEADER_BYTES = 2**20
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    **{
        f"{letter}{bits}": f"{name}{bits}" for letter, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
# What NumPy, zipfile and json raise for a file that is not what it claims to be.
_SIGNS_OF_DAMAGE = (
    *(ValueError, TypeError, LookupError, EOFError, RuntimeError, OverflowError, SyntaxError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error),
)


class StoredTensor(NamedTuple):
    name: str
    """Empty in a format that holds only one."""
    dtype: DType
    shape: Shape
    fortran_order: bool
    open: Callable[[], contextlib.AbstractContextManager[Reader]]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def list_tensors(path: Path, raw_dtype: DType, raw_shape: Shape | None) -> list[StoredTensor]:
    """The file's name says its format. Any unknown one is raw, with that type and shape."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ArgumentValueError(f"{path} is not a regular file. Name files, and save what a pipe holds first.")
    lister = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors}.get(path.suffix.lower())
    if lister is None:
        return [_raw(path, status.st_size, raw_dtype, raw_shape)]
    with _naming_damage(path):
        tensors = lister(path, status.st_size)
        _refuse_repeats([tensor.name for tensor in tensors])
    return tensors


@contextlib.contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or "it ends too soon"
        raise FormatError(f"cannot read {path} as {path.suffix or 'raw data'}: {cause.splitlines()[0]:.300}") from None


def _refuse_repeats(names: list[str]) -> None:
    if len(set(names)) != len(names):
        raise ValueError("it holds a name twice")


def _check_size(tensor: StoredTensor, nbytes: int) -> StoredTensor:
    if tensor.nbytes != nbytes:
        what = f"{tensor.name!r}" if tensor.name else "the array"
        hint = "It may be cut short" if nbytes < tensor.nbytes else "Save one array to a file"
        raise ValueError(f"{what} needs {tensor.nbytes:,} bytes for its shape, but has {nbytes:,}. {hint}.")
    return tensor


@contextlib.contextmanager
def _open_range(path: Path, start: int, dtype: DType) -> Iterator[Reader]:
    """Maps the file, because a copy out of the page cache takes as long as the hash."""
    lost = FormatError(f"{path} became shorter while it was read, or its disk failed. Let any writer finish first.")

    def read(nbytes: int) -> bytes | memoryview:
        position = file.tell()
        if os.fstat(file.fileno()).st_size < position + nbytes:
            raise lost
        if not dtype.isnative:  # NumPy will swap the bytes, and only a kernel survives touching a page that is gone.
            return file.read(nbytes)
        lead = position % mmap.ALLOCATIONGRANULARITY
        window = mmap.mmap(file.fileno(), lead + nbytes, access=mmap.ACCESS_READ, offset=position - lead)
        file.seek(position + nbytes)
        return memoryview(window)[lead:]

    with path.open("rb") as file:
        file.seek(start)
        try:
            yield read
        except DriverError as error:
            if "memory access" not in str(error):  # The runtime has one status for all that goes wrong in a kernel.
                raise
            raise lost from error


def _raw(path: Path, nbytes: int, dtype: DType, shape: Shape | None) -> StoredTensor:
    count, rest = divmod(nbytes, dtype.itemsize)
    if rest:
        raise FormatError(f"{path} has {nbytes:,} bytes, no whole number of {dtype_name(dtype)}. Correct --dtype.")
    try:
        shape = (count,) if shape is None else complete_shape(shape, count)
    except ArgumentValueError as error:
        raise FormatError(f"{path}: {error}. Correct --shape or --dtype.") from None
    return StoredTensor("", dtype, shape, False, functools.partial(_open_range, path, 0, dtype))


def _npy_header(file: IO[bytes]) -> tuple[DType, Shape, bool, int]:
    """The type, shape and order of an array, and where its data starts."""
    head = io.BytesIO(file.read(12))
    version = np.lib.format.read_magic(head)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"its version, {version[0]}.{version[1]}, is unknown")
    length_bytes = 2 if version == (1, 0) else 4
    length = int.from_bytes(head.read(length_bytes), "little")
    if length > _MAX_NPY_HEADER_BYTES:
        raise ValueError(f"its header is longer than the limit of {_MAX_NPY_HEADER_BYTES:,} bytes")
    file.seek(8 + length_bytes)
    # NumPy's public readers know only Latin-1 headers, so the UTF-8 of version 3 goes to them with escapes.
    text = file.read(length).decode("utf-8" if version == (3, 0) else "latin-1").encode("latin-1", "backslashreplace")
    header = io.BytesIO(len(text).to_bytes(4, "little") + text)
    shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(header, max_header_size=len(text))
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which have no bits to hash")
    to_dtype(dtype)
    return dtype, to_shape(shape), fortran_order, 8 + length_bytes + length


def _npy(path: Path, nbytes: int) -> list[StoredTensor]:
    with path.open("rb") as file:
        dtype, shape, fortran_order, start = _npy_header(file)
    tensor = StoredTensor("", dtype, shape, fortran_order, functools.partial(_open_range, path, start, dtype))
    return [_check_size(tensor, nbytes - start)]


def _npz(path: Path, _: int) -> list[StoredTensor]:
    archive = zipfile.ZipFile(path)  # It stays open for as long as its tensors are around.

    @contextlib.contextmanager
    def open_member(member: zipfile.ZipInfo, start: int) -> Iterator[Reader]:
        with _naming_damage(path), archive.open(member) as file:
            file.read(start)
            yield file.read

    tensors = []
    for member in archive.infolist():
        if member.is_dir():
            continue
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r} is compressed in a way that NumPy does not use. Unpack the file.")
        with archive.open(member) as file:
            is_array = member.filename.endswith(".npy")
            # np.load hands out any other member as bytes.
            dtype, shape, order, start = (
                _npy_header(file) if is_array else (to_dtype("u1"), (member.file_size,), False, 0)
            )
        opener = functools.partial(open_member, member, start)
        tensor = StoredTensor(member.filename.removesuffix(".npy"), dtype, shape, order, opener)
        tensors.append(_check_size(tensor, member.file_size - start))
    return tensors


def _unrepeated_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _refuse_repeats([name for name, _ in pairs])
    return dict(pairs)


def _safetensors(path: Path, nbytes: int) -> list[StoredTensor]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > nbytes or length > MAX_HEADER_BYTES:
            raise ValueError(
                f"its header would be longer than the file, or than {MAX_HEADER_BYTES:,} bytes. Is it a Git LFS "
                "pointer, or a download that was cut short?"
            )
        header = json.loads(file.read(length), object_pairs_hook=_unrepeated_dict)
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object")
    header.pop("__metadata__", None)

    tensors, end = [], 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        start, stop = to_shape(entry["data_offsets"])
        if start != end:
            raise ValueError(f"there is a gap or an overlap before {name!r}")
        dtype, shape = _safetensors_form(name, entry)
        opener = functools.partial(_open_range, path, 8 + length + start, dtype)
        tensors.append(_check_size(StoredTensor(name, dtype, shape, False, opener), stop - start))
        end = stop
    if 8 + length + end != nbytes:
        raise ValueError(f"its header describes {8 + length + end:,} bytes, but it has {nbytes:,}. Copy it again.")
    return tensors


def _safetensors_form(name: str, entry: dict[str, Any]) -> tuple[DType, Shape]:
    kind, shape = entry["dtype"], to_shape(entry["shape"])
    if kind in _PACKED_BITS:  # These share bytes, so the bytes are what is hashed.
        return to_dtype("uint8"), (math.prod(shape) * _PACKED_BITS[kind] // 8,)
    if kind not in _SAFETENSORS_TYPES:
        raise ValueError(f"{name!r} has the unknown type {kind!r}")
    return to_dtype(_SAFETENSORS_TYPES[kind]), shape
