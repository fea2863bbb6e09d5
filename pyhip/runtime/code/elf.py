"""Just enough of 64-bit little-endian ELF, with every offset checked."""

import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from pyhip.errors import FormatError
from pyhip.runtime.shapes import round_up

MAGIC = b"\x7fELF"
MACHINES = {62: "cpu", 190: "nvidia", 224: "amd"}
OBJECT, FUNCTION, THREAD_LOCAL = 1, 2, 6
SECTION_WRITABLE, SECTION_RETAINED = 0x1, 0x200000

_SYMBOL_TABLE, _RELA, _NOTE, _NO_BITS, _REL, _DYNAMIC_SYMBOLS, _SECTION_INDICES = 2, 4, 7, 8, 9, 11, 18
# A symbol's 16 bits name no section from the first of these on. With the last, another table has the index.
_FIRST_RESERVED_INDEX, _INDEX_IS_ELSEWHERE = 0xFF00, 0xFFFF
# In relocatable CUDA objects these are as empty in the file as _NO_BITS is.
_CUDA_UNSTORED = (0x70000007, 0x70000009, 0x7000000A, 0x70000015)


class Section(NamedTuple):
    name_offset: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    name: str
    kind: int
    other: int
    section: int
    """0 if the symbol is undefined, and -1 if it is defined outside the sections."""
    value: int
    size: int


def slice_of(data: bytes, offset: int, size: int) -> bytes:
    if offset + size > len(data):
        raise FormatError(
            f"the code object is truncated or damaged: it has {len(data)} bytes, but refers to {offset + size}. "
            "Copy or build it again."
        )
    return data[offset : offset + size]


def unpack(layout: str, data: bytes, offset: int) -> tuple[int, ...]:
    return struct.unpack(layout, slice_of(data, offset, struct.calcsize(layout)))


class Elf:
    """Constructing one proves that all its segments and sections lie inside `data`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        if slice_of(data, 0, 64)[4:6] != b"\2\1":
            raise FormatError("the file is not 64-bit little-endian ELF, so it is no code object of any platform")
        machine, segments_at, sections_at = unpack("<18xH12xQQ", data, 0)
        segment_size, segment_count, section_size, section_count = unpack("<4H", data, 54)
        if sections_at and not section_count:  # There are too many for the header, so the first section tells.
            (section_count,) = unpack("<32xQ", data, sections_at)
        if section_size != 64 or not section_count:
            raise FormatError("the code object has no usable section table. Build it again, and do not strip it.")
        self.platform = MACHINES.get(machine, f"ELF machine {machine}")
        for n in range(segment_count):
            slice_of(data, *unpack("<8xQ16xQ16x", data, segments_at + n * segment_size))
        self.sections = [Section(*unpack("<IIQQQQII16x", data, sections_at + n * 64)) for n in range(section_count)]
        for section in self.sections:
            if section.kind not in (_NO_BITS, *_CUDA_UNSTORED):
                self._contents(section)

    def _contents(self, section: Section) -> bytes:
        return slice_of(self.data, section.offset, section.size)

    def _read_symbols(self, number: int) -> list[Symbol]:
        table = self.sections[number]
        names = self._contents(self.sections[table.link])
        indices = b"".join(self._contents(s) for s in self.sections if (s.kind, s.link) == (_SECTION_INDICES, number))
        symbols: list[Symbol] = []
        for name, info, other, section, value, size in struct.iter_unpack("<IBBHQQ", self._contents(table)):
            if section >= _FIRST_RESERVED_INDEX:
                section = unpack("<I", indices, 4 * len(symbols))[0] if section == _INDEX_IS_ELSEWHERE else -1
            symbols.append(
                Symbol(names[name : names.index(b"\0", name)].decode(), info & 15, other, section, value, size)
            )
        return symbols

    @functools.cached_property
    def _tables(self) -> dict[int, list[Symbol]]:
        kinds = (_SYMBOL_TABLE, _DYNAMIC_SYMBOLS)
        return {n: self._read_symbols(n) for n, section in enumerate(self.sections) if section.kind in kinds}

    @functools.cached_property
    def symbols(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for table in self._tables.values() for symbol in table if symbol.name}

    def section_flags(self, symbol: Symbol) -> int:
        return self.sections[symbol.section].flags if 0 <= symbol.section < len(self.sections) else 0

    def file_offset(self, symbol: Symbol) -> int:
        section = self.sections[symbol.section]
        return section.offset + symbol.value - section.address

    def value_of(self, symbol: Symbol) -> bytes:
        # Compilers store no variable that is all zeros.
        if self.sections[symbol.section].kind in (_NO_BITS, *_CUDA_UNSTORED):
            return b""
        return slice_of(self.data, self.file_offset(symbol), symbol.size)

    def _relocations(self) -> Iterator[tuple[int, int, Symbol | None, int]]:
        """The section, offset, symbol and addend of each. The section is 0 where offsets are addresses."""
        for section in self.sections:
            if section.kind not in (_REL, _RELA):
                continue
            layout = "<Q4xIq" if section.kind == _RELA else "<Q4xI"
            for offset, index, *addend in struct.iter_unpack(layout, self._contents(section)):
                yield section.info, offset, self._tables[section.link][index] if index else None, sum(addend)

    def references(self) -> Iterator[tuple[int, Symbol]]:
        """Each symbol that an object file's sections refer to, with the section that does."""
        return ((section, symbol) for section, _, symbol, _ in self._relocations() if symbol)

    @functools.cached_property
    def _targets(self) -> dict[tuple[int, int], tuple[Symbol | None, int]]:
        return {(section, offset): (symbol, addend) for section, offset, symbol, addend in self._relocations()}

    @functools.cached_property
    def _functions_by_address(self) -> dict[int, Symbol]:
        return {symbol.value: symbol for symbol in self.symbols.values() if symbol.kind == FUNCTION}

    def pointed_at_by(self, pointer: Symbol) -> str:
        """The name of the symbol whose address `pointer` holds."""
        symbol, addend = self._targets.get((pointer.section, pointer.value)) or self._targets[0, pointer.value]
        return (symbol or self._functions_by_address[addend]).name

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The owner, type and contents of each note."""
        for data in (self._contents(section) for section in self.sections if section.kind == _NOTE):
            at = 0
            while at < len(data):
                owner_size, size, kind = unpack("<3I", data, at)
                contents_at = at + 12 + round_up(owner_size, 4)
                yield slice_of(data, at + 12, owner_size).rstrip(b"\0"), kind, slice_of(data, contents_at, size)
                at = contents_at + round_up(size, 4)
