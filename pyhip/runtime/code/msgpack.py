"""Decodes MessagePack, as AMD's kernel metadata uses it: without extension types."""

import io
import struct
from typing import Any

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_FLOATS = {0xCA: struct.Struct(">f"), 0xCB: struct.Struct(">d")}
# Tag: (kind, bytes of the number that follows it).
_LONG_FORMS = {
    **{0xC4 + n: ("bytes", 1 << n) for n in range(3)},
    **{0xCC + n: ("unsigned", 1 << n) for n in range(4)},
    **{0xD0 + n: ("signed", 1 << n) for n in range(4)},
    **{0xD9 + n: ("text", 1 << n) for n in range(3)},
    **{0xDC + n: ("array", 2 << n) for n in range(2)},
    **{0xDE + n: ("map", 2 << n) for n in range(2)},
}
# (First tag, kind), for the forms whose tag holds the number.
_SHORT_FORMS = ((0xA0, "text"), (0x90, "array"), (0x80, "map"), (0, "unsigned"))


def _take(stream: io.BytesIO, nbytes: int) -> bytes:
    if len(data := stream.read(nbytes)) < nbytes:
        raise ValueError("its metadata is cut short")
    return data


def decode(stream: io.BytesIO) -> Any:
    tag = _take(stream, 1)[0]
    if tag in _CONSTANTS:
        return _CONSTANTS[tag]
    if layout := _FLOATS.get(tag):
        return layout.unpack(_take(stream, layout.size))[0]
    if tag >= 0xE0:
        return tag - 256
    if tag >= 0xC0:
        kind, size = _LONG_FORMS[tag]
        number = int.from_bytes(_take(stream, size), "big", signed=kind == "signed")
    else:
        kind, number = next((kind, tag - first) for first, kind in _SHORT_FORMS if tag >= first)
    if kind == "text":
        return _take(stream, number).decode()
    if kind == "bytes":
        return _take(stream, number)
    if kind == "array":
        return [decode(stream) for _ in range(number)]
    if kind == "map":
        return {decode(stream): decode(stream) for _ in range(number)}
    return number
