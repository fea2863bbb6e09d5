"""FlatBuffers tables that are declared once, as dataclasses.

    @dataclass(frozen=True)
    class Point:
        x: int = slot(INT32, -1)
        label: str = slot(STRING, "")

    data = write(Point(3, "origin"), identifier=b"PONT")
    point = read(Point, data, identifier=b"PONT")

Fields take slots in the order of their declaration. A default of `None` makes a field optional. The `flatbuffers`
package lays out what is written. It checks nothing as it reads, so reading is done here, by the rules of C++'s
verifier.
"""

from __future__ import annotations

import dataclasses
import functools
import numbers
import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from pyhip.errors import ArgumentTypeError, ArgumentValueError, FormatError, UnsupportedError

_Record = TypeVar("_Record")
_OFFSET = struct.Struct("<I")
_SIGNED_OFFSET = struct.Struct("<i")
_VTABLE_ENTRY = struct.Struct("<H")
# Many tables may point at one string or vector, so a small buffer could decode to gigabytes.
_MAX_EXPANSION = 16
_EXPANSION_ALLOWANCE_BYTES = 1 << 20


class _Reader:
    """A buffer from which nothing can be read out of bounds."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget_bytes = _MAX_EXPANSION * len(data) + _EXPANSION_ALLOWANCE_BYTES

    def take(self, position: int, nbytes: int, where: str, alignment: int = 1) -> bytes:
        if position < 0 or position + nbytes > len(self._data):
            raise FormatError(
                f"{where} lies outside the buffer's {len(self._data):,} bytes: "
                "the data is truncated, damaged or of another format"
            )
        if position % alignment:
            raise FormatError(f"{where} is not aligned to {alignment} bytes: the data is damaged or of another format")
        self._budget_bytes -= nbytes
        if self._budget_bytes < 0:
            raise FormatError(f"{where}: the buffer decodes to over {_MAX_EXPANSION} times its size, so it is damaged")
        return self._data[position : position + nbytes]

    def integer(self, layout: struct.Struct, position: int, where: str) -> int:
        return int(layout.unpack(self.take(position, layout.size, where, layout.size))[0])

    def follow(self, position: int, where: str) -> int:
        if not (offset := self.integer(_OFFSET, position, where)):
            raise FormatError(f"{where} points at itself: the data is damaged or of another format")
        return position + offset


class Kind:
    """How one field is stored. Unless it is `Inline`, its slot holds an offset to the value."""

    def check(self, value: Any, where: str) -> Any:
        """Return `value` as it would read back from the wire, or raise if it cannot be stored."""
        raise NotImplementedError

    def read(self, reader: _Reader, position: int, where: str) -> Any:
        raise NotImplementedError

    def write(self, builder: Any, value: Any) -> int:
        """Add `value` to the buffer and return its offset."""
        raise NotImplementedError


def _wrong_type(where: str, expected: str, value: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"{where} must be {expected}, not {type(value).__name__} ({value!r:.40})")


class Inline(Kind):
    """A value of fixed size that is stored in its table."""

    def __init__(self, layout: str, alignment: int) -> None:
        self.layout = struct.Struct("<" + layout)
        self.alignment = alignment

    def encode(self, value: Any) -> bytes:
        return self.layout.pack(value)

    def decode(self, data: bytes, where: str) -> Any:
        return self.layout.unpack(data)[0]

    def read(self, reader: _Reader, position: int, where: str) -> Any:
        return self.decode(reader.take(position, self.layout.size, where, self.alignment), where)

    def write(self, builder: Any, value: Any) -> int:
        builder.Prep(self.alignment, self.layout.size)
        for byte in reversed(self.encode(value)):
            builder.PrependUint8(byte)
        return int(builder.Offset())


class Scalar(Inline):
    def __init__(self, name: str, layout: str, accepts: type) -> None:
        super().__init__(layout, struct.calcsize(layout))
        self.name, self.accepts = name, accepts

    def check(self, value: Any, where: str) -> Any:
        if not isinstance(value, self.accepts) or (isinstance(value, bool) and self.accepts is not bool):
            raise _wrong_type(where, f"of type {self.name}", value)
        try:
            return self.decode(self.encode(value), where)
        except (struct.error, OverflowError):
            raise ArgumentValueError(f"{where} does not fit in {self.name}") from None


BOOL = Scalar("bool", "?", bool)
UINT8 = Scalar("uint8", "B", numbers.Integral)
INT32 = Scalar("int32", "i", numbers.Integral)
UINT32 = Scalar("uint32", "I", numbers.Integral)
INT64 = Scalar("int64", "q", numbers.Integral)
UINT64 = Scalar("uint64", "Q", numbers.Integral)
FLOAT32 = Scalar("float32", "f", numbers.Real)
FLOAT64 = Scalar("float64", "d", numbers.Real)


class Enumeration(Inline):
    """An enum stored as int8. A member may also be given by its name or its number."""

    def __init__(self, members: type[IntEnum]) -> None:
        super().__init__("b", 1)
        self.members = members

    def check(self, value: Any, where: str) -> IntEnum:
        if isinstance(value, bool) or not isinstance(value, (str, int)):
            raise _wrong_type(where, f"a {self.members.__name__}", value)
        try:
            return self.members[value.upper()] if isinstance(value, str) else self.members(value)
        except (KeyError, ValueError):
            known = ", ".join(member.name.lower() for member in self.members)
            raise UnsupportedError(f"{where}: unknown {self.members.__name__} {value!r:.40}. Known: {known}") from None

    def decode(self, data: bytes, where: str) -> IntEnum:
        return self.check(super().decode(data, where), where)


class FixedBytes(Inline):
    """A struct that holds only an array of bytes."""

    def __init__(self, nbytes: int) -> None:
        super().__init__(f"{nbytes}s", 1)

    def check(self, value: Any, where: str) -> bytes:
        if not isinstance(value, bytes) or len(value) != self.layout.size:
            raise _wrong_type(where, f"{self.layout.size} bytes", value)
        return value


class Struct(Inline):
    """A dataclass whose fields are scalars of one size, stored without a vtable."""

    def __init__(self, record: type) -> None:
        members = [field.kind for field in slots(record) if isinstance(field.kind, Scalar)]
        super().__init__("".join(member.layout.format[1:] for member in members), members[0].alignment)
        self.record = record

    def check(self, value: Any, where: str) -> Any:
        return _check_record(self.record, value, where)

    def encode(self, value: Any) -> bytes:
        return self.layout.pack(*(getattr(value, field.name) for field in slots(self.record)))

    def decode(self, data: bytes, where: str) -> Any:
        return self.record(*self.layout.unpack(data))


class String(Kind):
    def check(self, value: Any, where: str) -> str:
        if not isinstance(value, str):
            raise _wrong_type(where, "text", value)
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ArgumentValueError(f"{where} is not valid Unicode: {error.reason}") from None
        return value

    def read(self, reader: _Reader, position: int, where: str) -> str:
        text = reader.take(position + _OFFSET.size, reader.integer(_OFFSET, position, where) + 1, where)
        if text[-1]:
            raise FormatError(f"{where} does not end in a zero byte: the data is damaged")
        try:
            return text[:-1].decode()
        except UnicodeDecodeError:
            raise FormatError(f"{where} is not UTF-8 text: the data is damaged") from None

    def write(self, builder: Any, value: str) -> int:
        return int(builder.CreateString(value))


STRING = String()


class Vector(Kind):
    """A tuple of at most `limit` items."""

    def __init__(self, item: Kind, limit: int) -> None:
        self.item, self.limit = item, limit
        self._item_bytes = item.layout.size if isinstance(item, Inline) else _OFFSET.size

    def check_length(self, length: int, where: str) -> None:
        if length > self.limit:
            raise FormatError(f"{where} has {length:,} entries, and the limit is {self.limit:,}")

    def check(self, value: Any, where: str) -> tuple[Any, ...]:
        if not isinstance(value, Iterable) or isinstance(value, (str, Mapping)):
            raise _wrong_type(where, "a list", value)
        items = tuple(value)
        self.check_length(len(items), where)
        return tuple(self.item.check(item, f"{where}[{index}]") for index, item in enumerate(items))

    def read(self, reader: _Reader, position: int, where: str) -> tuple[Any, ...]:
        length = reader.integer(_OFFSET, position, where)
        self.check_length(length, where)
        first = position + _OFFSET.size
        if isinstance(self.item, Inline):  # As in C++, only the length need be aligned.
            items = struct.iter_unpack(f"{self._item_bytes}s", reader.take(first, length * self._item_bytes, where))
            return tuple(self.item.decode(item, f"{where}[{index}]") for index, (item,) in enumerate(items))
        return tuple(
            _read_slot(self.item, reader, first + index * self._item_bytes, f"{where}[{index}]")
            for index in range(length)
        )

    def write(self, builder: Any, value: tuple[Any, ...]) -> int:
        offsets = [] if isinstance(self.item, Inline) else [self.item.write(builder, item) for item in value]
        alignment = self.item.alignment if isinstance(self.item, Inline) else _OFFSET.size
        builder.StartVector(self._item_bytes, len(value), alignment)
        if isinstance(self.item, Inline):
            for item in reversed(value):
                self.item.write(builder, item)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())


class Union(Kind):
    """One of several tables or structs, by tag. It takes two slots, the tag's first."""

    def __init__(self, members: Mapping[int, Table | Struct]) -> None:
        self.members = members

    def tag_of(self, value: object, where: str = "the value") -> int:
        for tag, member in self.members.items():
            if type(value) is member.record:
                return tag
        raise _wrong_type(where, "one of " + ", ".join(m.record.__name__ for m in self.members.values()), value)

    def member(self, tag: int, where: str) -> Table | Struct:
        if tag not in self.members:
            raise UnsupportedError(f"{where} has the unknown tag {tag}: the data is damaged or of a newer schema")
        return self.members[tag]

    def check(self, value: Any, where: str) -> Any:
        return self.members[self.tag_of(value, where)].check(value, where)

    def write(self, builder: Any, value: Any) -> int:
        return self.members[self.tag_of(value)].write(builder, value)


class Table(Kind):
    """A dataclass stored with a vtable. If it is `closed`, fields that a newer schema has added are refused."""

    def __init__(self, record: type, *, closed: bool = False) -> None:
        self.record, self.closed = record, closed

    def check(self, value: Any, where: str) -> Any:
        return _check_record(self.record, value, where)

    def read(self, reader: _Reader, position: int, where: str) -> Any:
        filled = self._filled_slots(reader, position, where)
        values: dict[str, Any] = {}
        for field in slots(self.record):
            inside, kind = f"{where}.{field.name}", field.kind
            if isinstance(kind, Union):
                tag = UINT8.read(reader, filled.pop(field.number - 1), inside) if field.number - 1 in filled else 0
                if not tag:
                    filled.pop(field.number, None)
                    continue
                kind = kind.member(tag, inside)
                if field.number not in filled:
                    raise FormatError(f"{inside} has a tag but no value: the data is damaged")
                values[field.name] = kind.read(reader, reader.follow(filled.pop(field.number), inside), inside)
            elif field.number in filled:
                values[field.name] = _read_slot(kind, reader, filled.pop(field.number), inside)
            if field.name == "name" and values.get("name"):
                where = f"{where} ({values['name']!r:.60})"
        if filled and self.closed:
            raise UnsupportedError(
                f"{where} sets slot {min(filled)} of {self.record.__name__}, a field of a newer schema. "
                "Its meaning is unknown, so it cannot be ignored"
            )
        return self.record(**values)

    @staticmethod
    def _filled_slots(reader: _Reader, position: int, where: str) -> dict[int, int]:
        vtable = position - reader.integer(_SIGNED_OFFSET, position, where)
        nbytes = reader.integer(_VTABLE_ENTRY, vtable, where)
        if nbytes < 4 or nbytes % 2:
            raise FormatError(f"{where} has no valid vtable: the data is damaged or of another format")
        entries = _VTABLE_ENTRY.iter_unpack(reader.take(vtable + 4, nbytes - 4, where))
        return {number: position + offset for number, (offset,) in enumerate(entries) if offset}

    def write(self, builder: Any, value: Any) -> int:
        fields = slots(self.record)
        given = [(field, getattr(value, field.name)) for field in fields if getattr(value, field.name) is not None]
        # Empty strings and vectors are stored too, since C++ readers tend to use them without a test for null.
        offsets = {f.name: f.kind.write(builder, item) for f, item in given if not isinstance(f.kind, Inline)}
        builder.StartObject(fields[-1].number + 1)
        for field, item in given:
            if isinstance(field.kind, Union):
                builder.PrependUint8Slot(field.number - 1, field.kind.tag_of(item), 0)
            if field.name in offsets:
                builder.PrependUOffsetTRelativeSlot(field.number, offsets[field.name], 0)
            elif not _is_default(field, item):
                field.kind.write(builder, item)
                builder.Slot(field.number)
        return int(builder.EndObject())


def _is_default(field: Slot, value: Any) -> bool:
    """By its bits, since -0.0 equals 0.0."""
    kind = field.kind
    return isinstance(kind, Inline) and field.default is not None and kind.encode(value) == kind.encode(field.default)


def _read_slot(kind: Kind, reader: _Reader, position: int, where: str) -> Any:
    return kind.read(reader, position if isinstance(kind, Inline) else reader.follow(position, where), where)


def _check_record(record: type, value: Any, where: str) -> Any:
    if not isinstance(value, record):
        raise _wrong_type(where, f"a {record.__name__}", value)
    return value


class Slot(NamedTuple):
    """One declared field. `number` is its slot; a union's tag is in the slot before."""

    name: str
    number: int
    kind: Kind
    default: Any
    notes: Mapping[str, Any]


def slot(kind: Kind, default: Any, **notes: Any) -> Any:
    """Declare a dataclass field. `notes` are kept for other users of the declaration."""
    return dataclasses.field(default=default, metadata={"kind": kind, **notes})


def slots(record: type) -> tuple[Slot, ...]:
    """The declared fields of a dataclass, in order."""
    return _slots(record)  # mypy does not accept every class as an argument of a cached function.


@functools.cache
def _slots(record: type) -> tuple[Slot, ...]:
    found: list[Slot] = []
    number = -1
    for field in dataclasses.fields(record):
        kind = field.metadata["kind"]
        number += 2 if isinstance(kind, Union) else 1
        found.append(Slot(field.name, number, kind, field.default, field.metadata))
    return tuple(found)


def checked_fields(record: object) -> dict[str, Any]:
    """The fields of a dataclass instance as they would read back from the wire. Raises if one cannot be stored."""
    values = {}
    for field in slots(type(record)):
        value = getattr(record, field.name)
        where = f"{type(record).__name__}.{field.name}"
        values[field.name] = value if value is field.default else field.kind.check(value, where)
    return values


def write(record: Any, identifier: bytes | None = None) -> bytes:
    """Serialize a declared dataclass. Equal records give equal bytes."""
    import flatbuffers  # Only writing needs it, and importing it takes several milliseconds.

    builder = flatbuffers.Builder(1024)
    root = Table(type(record)).write(builder, type(record)(**checked_fields(record)))
    builder.Finish(root, file_identifier=identifier)
    return bytes(builder.Output())


def read(
    record: type[_Record],
    data: bytes | bytearray | memoryview,
    identifier: bytes | None = None,
    *,
    closed: bool = False,
) -> _Record:
    """Decode a buffer whose root is the declared dataclass `record`. Damaged data raises `FormatError`."""
    where = record.__name__
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise _wrong_type(f"a serialized {where}", "bytes", data)
    reader = _Reader(bytes(data))
    if identifier is not None and (found := reader.take(_OFFSET.size, len(identifier), where)) != identifier:
        raise FormatError(f"this is not a {where} buffer: its file identifier is {found!r}, not {identifier!r}")
    decoded: _Record = Table(record, closed=closed).read(reader, reader.follow(0, where), where)
    return decoded
