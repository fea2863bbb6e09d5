import contextlib
import math
import struct
from dataclasses import dataclass

import flatbuffers
import pytest

from pyhip.errors import ArgumentTypeError, ArgumentValueError, Error, FormatError, UnsupportedError
from pyhip.flatbuffer import FLOAT32, INT32, INT64, STRING, UINT64, FixedBytes, Table, Vector, read, slot, write


@dataclass(frozen=True)
class Part:
    name: str = slot(STRING, "")


@dataclass(frozen=True)
class NewerPart(Part):
    weight: int = slot(INT32, 0)


@dataclass(frozen=True)
class Sample:
    number: int = slot(INT32, -1)
    size: int = slot(UINT64, 0)
    limit: float | None = slot(FLOAT32, None)
    dims: tuple[int, ...] = slot(Vector(INT64, 8), ())
    parts: tuple[Part, ...] = slot(Vector(Table(Part, closed=True), 10_000), ())


FULL = Sample(0, 2**63, 0.0, (1, -2, 2**40), (Part("größe"), Part("")))


@pytest.mark.parametrize("sample", [Sample(), FULL])
def test_a_record_reads_back_as_written(sample):
    assert read(Sample, write(sample)) == sample


def test_the_flatbuffers_package_reads_what_is_written():
    data = write(FULL, b"SMPL")
    table = flatbuffers.Table(data, struct.unpack_from("<I", data)[0])
    assert data[4:8] == b"SMPL"
    assert table.GetSlot(6, 0, flatbuffers.number_types.Uint64Flags) == 2**63
    assert table.GetVectorAsNumpy(flatbuffers.number_types.Int64Flags, table.Offset(10)).tolist() == [1, -2, 2**40]


def test_another_file_identifier_is_refused():
    with pytest.raises(FormatError, match="b'ELSE', not b'SMPL'"):
        read(Sample, write(FULL, b"ELSE"), b"SMPL")


@pytest.mark.parametrize(
    ("sample", "error"),
    [
        (Sample(number=2**31), ArgumentValueError),
        (Sample(size=-1), ArgumentValueError),
        (Sample(limit=1e300), ArgumentValueError),
        (Sample(number=1.5), ArgumentTypeError),
        (Sample(number=None), ArgumentTypeError),
        (Sample(dims=range(9)), FormatError),
    ],
)
def test_a_value_that_cannot_be_stored_is_refused_by_name(sample, error):
    with pytest.raises(error, match=r"Sample\.\w+"):
        write(sample)


def test_a_truncated_buffer_never_reads_as_other_values():
    data = write(FULL)
    for length in range(len(data)):
        with contextlib.suppress(Error):  # Only trailing padding can go unnoticed.
            assert read(Sample, data[:length]) == FULL


def test_a_newer_field_is_skipped_unless_the_table_is_closed():
    @dataclass(frozen=True)
    class Newer(Sample):
        parts: tuple[NewerPart, ...] = slot(Vector(Table(NewerPart), 1), ())

    assert read(Part, write(NewerPart("bolt", 3))) == Part("bolt")
    with pytest.raises(UnsupportedError, match="'bolt'.* slot 1 of Part"):
        read(Sample, write(Newer(parts=(NewerPart("bolt", 3),))))


def test_a_small_buffer_cannot_decode_to_a_huge_record():
    builder = flatbuffers.Builder()
    part = Table(Part).write(builder, Part("x" * 100_000))
    builder.StartVector(4, 10_000, 4)
    for _ in range(10_000):
        builder.PrependUOffsetTRelative(part)
    parts = builder.EndVector()
    builder.StartObject(5)
    builder.PrependUOffsetTRelativeSlot(4, parts, 0)
    builder.Finish(builder.EndObject())
    with pytest.raises(FormatError, match="times its size"):
        read(Sample, builder.Output())


def field_position(data, number):
    table = flatbuffers.Table(data, struct.unpack_from("<I", data)[0])
    return table.Pos + table.Offset(4 + 2 * number)


def test_a_string_without_its_terminator_is_refused():
    with pytest.raises(FormatError, match="name does not end in a zero byte"):
        read(Part, write(Part("bolt")).replace(b"bolt\0", b"bolts"))


def test_an_offset_of_zero_is_not_taken_for_an_empty_vector():
    data = bytearray(write(FULL))
    struct.pack_into("<I", data, field_position(data, 3), 0)
    with pytest.raises(FormatError, match="dims points at itself"):
        read(Sample, data)


@pytest.mark.parametrize(("shift", "culprit"), [(1, "Sample is"), (2, "Sample is"), (4, "Sample.size is")])
def test_a_misaligned_table_or_field_is_refused(shift, culprit):
    data = write(FULL)
    shifted = struct.pack("<I", struct.unpack_from("<I", data)[0] + shift) + bytes(shift) + data[4:]
    with pytest.raises(FormatError, match=f"{culprit} not aligned"):
        read(Sample, shifted)


def test_minus_zero_is_not_taken_for_a_default_of_zero():
    @dataclass(frozen=True)
    class Scale:
        factor: float = slot(FLOAT32, 0.0)

    assert math.copysign(1, read(Scale, write(Scale(-0.0))).factor) == -1
    assert len(write(Scale(0.0))) < len(write(Scale(-0.0)))


@pytest.mark.parametrize("count", range(1, 5))
def test_a_vector_s_items_may_have_any_size(count):
    @dataclass(frozen=True)
    class Codes:
        codes: tuple[bytes, ...] = slot(Vector(FixedBytes(11), 4), ())

    assert read(Codes, write(Codes((b"eleven long",) * count))).codes == (b"eleven long",) * count
