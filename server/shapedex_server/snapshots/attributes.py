"""The attributes of a snapshot's shapes: all that a result row shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from shapedex_proto.common.columns import EXTENT_COLUMNS, MEASURES, SEPARATOR
from shapedex_server.runtime.append_only import AppendOnlyTable
from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.store.rows import ShapeAttributes, to_object_array

COLUMN_NAMES = "records", "ids", "radii", "areas"

_NUMERIC_TYPES: dict[str, np.dtype] = {
    "ids": np.dtype("<i8"),
    "measures": MEASURES,
    "confidences": np.dtype("<f8"),
    "pixel_sizes": np.dtype("<f8"),
    "extents": np.dtype(("<f8", len(EXTENT_COLUMNS))),
}
_TEXT_FIELDS = tuple(name for name in ShapeAttributes._fields if name not in _NUMERIC_TYPES)
_FIELDS = (*_NUMERIC_TYPES, *_TEXT_FIELDS)
_NUMERIC_OFFSETS = np.cumsum([0, *(dtype.itemsize for dtype in _NUMERIC_TYPES.values())])  # in a record, in bytes

_MAX_PATCH_COUNT = 1024  # beyond it, the patches are applied to a copy of the columns
_MIN_RECLAIMED_BYTES = 1 << 20


@dataclass(frozen=True)
class AttributeTable:
    """Immutable, and stored by row, so that a search reads few cache lines for each match.

    An update is stored as a patch, so that its cost does not depend on the number of rows.
    """

    columns: AppendOnlyTable
    """One for each of `COLUMN_NAMES`. An int64 record has a row's numbers, then the offsets that delimit its texts."""
    texts: AppendOnlyTable
    """One uint8 column: for each row, its texts as NUL-terminated UTF-8."""
    _patches: Mapping[int, np.ndarray] = field(default_factory=dict)
    """The current record of each updated row."""
    _patch_bytes: int = 0
    """The size of the texts that updates have appended. Repeated updates of one row add texts, but no patch."""

    @classmethod
    def from_columns(cls, attributes: ShapeAttributes) -> AttributeTable:
        columns, texts = _encode_rows(attributes, 0)
        return cls(AppendOnlyTable(columns), AppendOnlyTable(texts))

    def get_column(self, name: str) -> np.ndarray:
        """Return the column `name`, without the patches. No update changes an id, a radius or an area."""
        return self.columns.columns[COLUMN_NAMES.index(name)]

    def pack_rows(self, rows: np.ndarray) -> dict[str, bytes]:
        """Return the fields of the `Shapes` message for the integer `rows`."""
        records, bounds = self.columns.columns[0].take(rows, 0), np.empty((len(_FIELDS), 2), np.int64)
        for index, row in enumerate(rows.tolist() if self._patches else ()):
            if row in self._patches:
                records[index] = self._patches[row]
        data = _transpose_records(records, self.texts.columns[0], bounds).tobytes()
        return {name: data[start:stop] for name, (start, stop) in zip(_FIELDS, bounds.tolist(), strict=True)}

    def take_rows(self, rows: np.ndarray) -> ShapeAttributes:
        """Return the attributes of the integer `rows`."""
        packed = self.pack_rows(rows)
        return ShapeAttributes(
            **{name: np.frombuffer(bytearray(packed[name]), dtype) for name, dtype in _NUMERIC_TYPES.items()},
            **{name: to_object_array(packed[name].decode().split(SEPARATOR)[: len(rows)]) for name in _TEXT_FIELDS},
        )

    def append_rows(self, attributes: ShapeAttributes) -> AttributeTable:
        columns, texts = _encode_rows(attributes, len(self.texts.columns[0]))
        return replace(self, columns=self.columns.extend(columns), texts=self.texts.extend(texts))

    def update_rows(self, rows: np.ndarray, attributes: ShapeAttributes) -> AttributeTable:
        """Return the table with `attributes` in `rows`."""
        [records, *_], texts = _encode_rows(attributes, len(self.texts.columns[0]))
        patches = {**self._patches, **dict(zip(rows.tolist(), records, strict=True))}
        table = AttributeTable(self.columns, self.texts.extend(texts), patches, self._patch_bytes + len(texts[0]))
        max_patch_bytes = len(table.texts.columns[0]) // 2 + _MIN_RECLAIMED_BYTES
        if len(patches) <= _MAX_PATCH_COUNT and table._patch_bytes <= max_patch_bytes:
            return table
        return AttributeTable.from_columns(table.take_rows(np.arange(len(self.get_column("ids")))))


def _encode_rows(attributes: ShapeAttributes, first_offset: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the columns of the two tables of an `AttributeTable`, with the texts starting at `first_offset`."""
    strings = np.column_stack([getattr(attributes, name) for name in _TEXT_FIELDS]).ravel().tolist()
    if (text := SEPARATOR.join([*strings, ""])).count(SEPARATOR) > len(strings):  # a message cannot contain a NUL
        text = SEPARATOR.join([*(string.replace(SEPARATOR, "\N{REPLACEMENT CHARACTER}") for string in strings), ""])
    data, text_count = np.frombuffer(bytearray(text, "utf-8"), np.uint8), len(_TEXT_FIELDS)
    starts = np.r_[0, np.flatnonzero(data == 0) + 1] + first_offset
    numbers = [
        np.ascontiguousarray(getattr(attributes, name), dtype.base).view(np.int64).reshape(-1, dtype.itemsize // 8)
        for name, dtype in _NUMERIC_TYPES.items()
    ]
    records = np.column_stack([*numbers, starts[:-1].reshape(-1, text_count), starts[text_count::text_count]])
    return [records, attributes.ids, attributes.measures["radius"].copy(), attributes.measures["area"].copy()], [data]


@compile_kernel
def _transpose_records(records: np.ndarray, texts: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the bytes of `records`, ordered by field and then by row. Write each field's range to `bounds`."""
    numeric_count, record_bytes = len(_NUMERIC_OFFSETS) - 1, records.view(np.uint8)
    first_text_column, size = _NUMERIC_OFFSETS[-1] // 8, len(records) * _NUMERIC_OFFSETS[-1]
    for record in records:
        size += record[-1] - record[first_text_column]
    output, size = np.empty(size, np.uint8), 0
    for index in range(len(bounds)):
        bounds[index, 0], column = size, first_text_column + index - numeric_count
        for row in range(len(records)):
            if index < numeric_count:
                start, stop = _NUMERIC_OFFSETS[index], _NUMERIC_OFFSETS[index + 1]
                size = _append_bytes(output, size, record_bytes[row], start, stop)
            else:
                size = _append_bytes(output, size, texts, records[row, column], records[row, column + 1])
        bounds[index, 1] = size - (index >= numeric_count and len(records) > 0)  # the last text has no separator
    return output


@compile_inline
def _append_bytes(output: np.ndarray, size: int, source: np.ndarray, start: int, stop: int) -> int:
    for index in range(stop - start):  # an unsigned index has no wraparound check, which would prevent vectorisation
        output[np.uintp(size + index)] = source[np.uintp(start + index)]
    return size + stop - start
