"""Packing arrays and strings into the columnar fields of messages, and unpacking them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import types_pb2 as types

MEASURES = np.dtype(
    [
        ("box", "<f8", (4,)),
        ("area", "<f8"),
        ("radius", "<f8"),
        ("page", "<i4"),
        ("holes", "<i4"),
        ("sax_shift", "<i4"),
        ("touches_border", "?"),
    ],
    align=True,
)
"""One row of `Shapes.measures`."""

EXTENT_COLUMNS = ("feret_length", "feret_breadth", "perimeter", "hole_area")
"""The float64 values in one row of `Shapes.extents`."""

SHARED_SEGMENT = np.dtype(
    [(name, "<f8") for name in ("query_start", "overlap", "segment_start", "segment_length", "offset_x", "offset_y")]
)
"""One row of `Matches.segments`."""

MATCH_COLUMNS: dict[str, np.dtype] = {
    "a": np.dtype("<i4"),
    "b": np.dtype("<i4"),
    "distances": np.dtype("<f8"),
    "angles": np.dtype("<f4"),
    "mirrored": np.dtype("?"),
    "scales": np.dtype("<f8"),
    "shifts": np.dtype("<i2"),
    "segments": SHARED_SEGMENT,
}
"""The type of each field of `Matches`."""

SEPARATOR = "\0"

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(Z|[-+]\d\d(?::?\d\d)?)?)?", re.ASCII)
"""A date in a metadata column. The groups are its time and its UTC offset. The pattern is also valid in DuckDB."""


def unpack_column(data: bytes, dtype: DTypeLike, field: str, row_length: int = 1) -> np.ndarray:
    """Return a read-only view of `data`, the column `field`, whose rows have `row_length` values of `dtype`."""
    if row_length < 1 or len(data) % (np.dtype(dtype).itemsize * row_length):
        raise InvalidInput(f"`{field}` must contain whole rows of {row_length} values, got {len(data)} bytes")
    return np.frombuffer(data, dtype)


def pack_ids(ids: Iterable[int]) -> bytes:
    return np.fromiter(ids, "<i8").tobytes()


def unpack_ids(data: bytes) -> np.ndarray:
    return unpack_column(data, "<i8", "shape_ids")


def pack_texts(texts: Sequence[str], field: str) -> str:
    column = SEPARATOR.join(texts)
    if column.count(SEPARATOR) > max(len(texts) - 1, 0):
        raise InvalidInput(f"`{field}` must not contain a NUL character")
    try:
        column.encode()
    except UnicodeError as error:
        raise InvalidInput(f"`{field}` must be valid Unicode: {error}") from None
    return column


def unpack_texts(column: str, row_count: int, field: str) -> list[str]:
    texts = column.split(SEPARATOR) if column or row_count else []
    if len(texts) != row_count:
        raise InvalidInput(f"`{field}` must have one entry for each of the {row_count} shapes, got {len(texts)}")
    return texts


def pack_series(series: np.ndarray) -> types.Series:
    """Pack an `(n, length)` array. float32 is not widened, so that the server can account for its rounding error."""
    is_float64 = series.dtype != np.float32
    values = series.astype("<f8" if is_float64 else "<f4", copy=False).tobytes()
    return types.Series(values=values, length=series.shape[1], wide=is_float64)


def unpack_series(series: types.Series) -> np.ndarray:
    return unpack_column(series.values, "<f8" if series.wide else "<f4", "series", series.length).reshape(
        -1, series.length
    )


def pack_outlines(outlines: Sequence[np.ndarray]) -> types.Outlines:
    """Pack `(m, 2)` arrays."""
    points = b"".join(outline.astype("<f8", copy=False).tobytes() for outline in outlines)
    return types.Outlines(points=points, sizes=np.array(list(map(len, outlines)), "<i4").tobytes())


def unpack_outlines(outlines: types.Outlines) -> list[np.ndarray]:
    points = unpack_column(outlines.points, "<f8", "outlines.points", 2).reshape(-1, 2)
    sizes = unpack_column(outlines.sizes, "<i4", "outlines.sizes")
    if (sizes < 0).any() or sizes.sum() != len(points):
        raise InvalidInput(f"`outlines.sizes` must be non-negative and sum to the point count, {len(points)}")
    return np.split(points, np.cumsum(sizes))[:-1]


def convert_nan_to_none(value: float) -> float | None:
    """Return `value`, or None for NaN, which marks a missing number in a column."""
    return value if value == value else None
