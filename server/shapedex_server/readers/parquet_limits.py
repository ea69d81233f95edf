"""The decompressed size of a Parquet file, checked from its page headers before any page is decoded.

Libraries expose only the footer's totals, which do not bound what a decoder allocates, so the headers are parsed here.
They are Thrift structs in the compact protocol, and the integer keys below are the field ids of `parquet.thrift`.
"""

import io
from typing import Any

from shapedex_proto.common.formats import MAX_VERTICES
from shapedex_server.readers.limits import (
    BYTES_PER_VALUE,
    MAX_RECORDS,
    MAX_VALUES,
    MIN_EXPANSION_LIMIT,
    check_decoded_size,
    check_limit,
)

MAX_BATCH_ROWS = 256
BYTE_ARRAY_TYPE = 6


def validate_parquet_size(content: bytes) -> int:
    """Check the limits on the Parquet file `content`, and return a row count per batch that bounds a batch's memory."""
    stream = io.BytesIO(content)
    stream.seek(len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    row_groups = _read_struct(stream)[4]
    check_limit(sum(row_group[3] for row_group in row_groups), MAX_RECORDS, "rows")
    value_count = byte_count = max_string_bytes = 0
    for row_group in row_groups:
        for chunk in (column[3] for column in row_group[1]):
            chunk_values, chunk_bytes, max_page_bytes = _measure_column_chunk(stream, chunk)
            check_limit(chunk_values / max(row_group[3], 1), MAX_VERTICES, "values or more in one shape")
            value_count += chunk_values
            byte_count += max(chunk_bytes, chunk_values * BYTES_PER_VALUE)
            if chunk[1] == BYTE_ARRAY_TYPE:  # Every row may repeat a string as long as its dictionary page.
                max_string_bytes = max(max_string_bytes, max_page_bytes)
    check_limit(value_count, MAX_VALUES, "values")
    check_decoded_size(byte_count, len(content))
    return max(1, min(MAX_BATCH_ROWS, MIN_EXPANSION_LIMIT // max(max_string_bytes, 1)))


def _measure_column_chunk(stream: io.BytesIO, chunk: dict[int, Any]) -> tuple[int, int, int]:
    """Return the value count, the uncompressed byte count and the largest page size of a `ColumnMetaData` struct."""
    start = stream.seek(chunk.get(11) or chunk[9])
    value_count = byte_count = max_page_bytes = 0
    while stream.tell() < start + chunk[7]:
        header = _read_struct(stream)
        value_count += abs((header.get(5) or header.get(8) or {1: 0})[1])
        byte_count += abs(header[2])
        max_page_bytes = max(max_page_bytes, header[2])
        stream.seek(abs(header[3]), io.SEEK_CUR)
    return value_count, byte_count, max_page_bytes


def _read_struct(stream: io.BytesIO) -> dict[int, Any]:
    fields, field_id = {}, 0
    while header := stream.read(1)[0]:
        field_id = field_id + (header >> 4) if header >> 4 else _read_value(stream, 4)
        field_type = header & 15
        fields[field_id] = field_type == 1 if field_type in (1, 2) else _read_value(stream, field_type)
    return fields


def _read_value(stream: io.BytesIO, value_type: int) -> Any:
    match value_type:
        case 1 | 2 | 3:  # A boolean in a list, or a byte.
            return stream.read(1)[0]
        case 4 | 5 | 6:  # A zigzag-encoded integer.
            value = _read_varint(stream)
            return (value >> 1) ^ -(value & 1)
        case 7:  # A double, whose value is not needed.
            return stream.read(8)[7]
        case 8:
            return stream.read(_read_varint(stream))
        case 9 | 10:
            header = stream.read(1)[0]
            length = _read_varint(stream) if header >> 4 == 15 else header >> 4
            return [_read_value(stream, header & 15) for _ in range(length)]
        case 12:
            return _read_struct(stream)
    raise ValueError(f"its metadata has the unknown Thrift type {value_type}")


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
