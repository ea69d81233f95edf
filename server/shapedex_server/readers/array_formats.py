"""Binary arrays of outlines or series: NumPy and Parquet files."""

import io
import math
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import EXPORT_COLUMNS, MAX_VERTICES
from shapedex_proto.common.series import denormalize_series
from shapedex_server.readers.content import (
    Coordinates,
    Record,
    Records,
    UnrelatedFileError,
    format_part_name,
    translate_decoder_errors,
)
from shapedex_server.readers.limits import MAX_RECORDS, check_decoded_size, check_limit
from shapedex_server.readers.parquet_limits import validate_parquet_size
from shapedex_server.readers.text import parse_hole_count, parse_metadata, parse_pixel_size

_MAX_NPY_HEADER_BYTES = 1 << 16  # NumPy rejects a header of more than 10,000 bytes.


def read_npy(content: bytes, stem: str) -> Records:
    """Read `(m, 2)` or `(n, m, 2)` as outlines, and `(length,)` or `(n, length)` as series, named after `stem`."""
    return read_array_rows(view_shape_array(content), stem, slice(0, None))


def view_shape_array(content: bytes | np.ndarray) -> np.ndarray:
    """Return a view of the .npy file `content` as `(n, m, 2)` outlines or `(n, length)` series."""
    stored_array = _view_npy(content)
    array = stored_array.squeeze()  # OpenCV's contours are (m, 1, 2), and time-series libraries add a channel axis.
    has_outlines = array.ndim > 1 and array.shape[-1] == 2
    if array.ndim == 1 + has_outlines:
        array = array[np.newaxis]
    if array.ndim != 2 + has_outlines or array.shape[1] < 3 or not array.size:
        raise InvalidInput(
            f"the array must be outlines, (m, 2) or (n, m, 2), or series, (n, length), got shape {stored_array.shape}"
        )
    check_limit(len(array), MAX_RECORDS, "shapes")
    check_limit(array.shape[1], MAX_VERTICES, "points in one shape")
    return array


def read_array_rows(whole_array: np.ndarray, stem: str, rows: slice) -> Records:
    """Return the records for `rows` of `whole_array`, a result of `view_shape_array`, named after `stem`."""
    array, has_outlines = whole_array[rows], whole_array.ndim == 3
    with np.errstate(all="ignore"):
        array = np.ascontiguousarray(array, "f4" if array.dtype == np.float32 and not has_outlines else "f8")
    result = Records(coordinates=Coordinates.ASSUMED_Y_DOWN)
    is_finite = np.isfinite(array).reshape(len(array), -1).all(axis=1).tolist()
    for index, values in enumerate(array):
        name = format_part_name(stem, rows.start + index, len(whole_array))
        append = result.records.append if is_finite[index] else result.add  # Finite rows are already validated.
        append(Record(name, values) if has_outlines else Record(name, series=values))
    return result


def _view_npy(content: bytes | np.ndarray) -> np.ndarray:
    """Return a view of `content`. `np.load` would copy it, after allocating the size that the header declares."""
    stream = io.BytesIO(content[:_MAX_NPY_HEADER_BYTES])
    with translate_decoder_errors(".npy file"):
        is_version_1 = npy_format.read_magic(stream) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(stream)
        if dtype.kind not in "fiu":
            raise InvalidInput(f"the array must contain real numbers, got {dtype}; pickled objects are never loaded")
        values = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
        return values.reshape(shape, order="F" if is_fortran_order else "C")


def read_parquet(content: bytes, stem: str) -> Records:
    """Read an export, or any Parquet file with list columns `x` and `y`, or `series`. Default names use `stem`."""
    from arro3.core import DataType
    from arro3.io import read_parquet as read_batches

    result = Records()
    row_count = byte_count = 0
    with translate_decoder_errors("Parquet file"):
        batches = read_batches(content)
        list_predicates = (DataType.is_list, DataType.is_large_list, DataType.is_fixed_size_list)
        list_names = {
            name
            for name in {"x", "y", "series"} & set(batches.schema.names)
            if any(is_list(batches.schema.field(name).type) for is_list in list_predicates)
        }
        if "series" not in list_names and list_names != {"x", "y"}:
            raise UnrelatedFileError("the Parquet file has no list columns named x and y, or series")
        if not set(EXPORT_COLUMNS) <= set(batches.schema.names):
            result.coordinates = Coordinates.ASSUMED_Y_DOWN
        for batch in read_batches(content, batch_size=validate_parquet_size(content)):
            byte_count += batch.nbytes  # Page headers do not state the size of dictionary-encoded strings.
            check_decoded_size(byte_count, len(content))
            columns: dict[str, Any] = {name: _split_list_column(batch[name]) for name in list_names}
            for name in {"name", "holes", "metadata", "radius", "normalize", "pixel_size"} & set(batch.column_names):
                columns[name] = batch[name].to_pylist()
            for cells in zip(*columns.values(), strict=True):
                row_count += 1
                result.add(_create_record(dict(zip(columns, cells, strict=True)), f"{stem}#{row_count}"))
    return result


def _split_list_column(column: Any) -> list[np.ndarray]:
    from arro3.core import DataType, list_flatten, list_offsets

    column = column.cast(DataType.list(DataType.float64()))
    offsets, flattened = list_offsets(column).to_numpy(), list_flatten(column)
    values = np.array(flattened.to_pylist() if flattened.null_count else flattened.to_numpy(), np.float64)
    return np.split(values, offsets[1:-1] - offsets[0])


def _create_record(row: dict[str, Any], default_name: str) -> Record:
    name = default_name if row.get("name") is None else str(row["name"])
    metadata = parse_metadata(row.get("metadata") or "", f"the metadata of {name}")
    holes, pixel_size = parse_hole_count(row.get("holes")), parse_pixel_size(row.get("pixel_size"))
    if len(row.get("x", ())) or "series" not in row:
        return Record(name, np.column_stack([row["x"], row["y"]]), None, holes, metadata, pixel_size)
    return Record(
        name, None, denormalize_series(row["series"], row.get("normalize"), row.get("radius")), holes, metadata
    )
