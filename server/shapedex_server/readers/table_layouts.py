"""Tables in long format, with one point per row, and in wide format, with one outline or series per row."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.formats import EXPORT_COLUMNS, EXTRA_COLUMNS, MAX_VERTICES
from shapedex_proto.common.tables import Row, Table, is_number, pad_row, parse_keys, to_float, unescape_formula
from shapedex_proto.common.type_inference import fold_text, infer_column
from shapedex_proto.common.units import get_millimetres
from shapedex_server.readers.content import Coordinates, Record, Records, UnrelatedFileError, format_part_name
from shapedex_server.readers.coordinates import flip_y
from shapedex_server.readers.limits import MAX_RECORDS, check_limit
from shapedex_server.readers.series_formats import create_series_record
from shapedex_server.readers.text import parse_hole_count, parse_metadata, parse_pixel_size

MIN_SERIES_LENGTH = 8  # A row with fewer numbers contains measurements or a bounding box.
CHUNK_ROWS = 500  # Rows in memory as text at a time. Larger chunks only add garbage collection time.

# Words in the header of a column of shape names, in order of preference, and of a column of point indices.
NAME_WORDS = ("name", "specimen", "shape", "outline", "contour", "object", "id", "sample", "file", "image")
POINT_INDEX_WORDS = frozenset({"point", "pt", "coord", "vertex", "node", "landmark", "lm", "order", "seq", "sequence"})

COORDINATE_HEADER = re.compile(
    r"((pos|position|coord|point|vertex|node|contour|outline|boundary) )?(?P<axis>[xy])"
    r"( ?(coord|coordinate|pos|position|px|pixels?|[mcuµμ]?m|up|down)){0,3}"
)
NUMBERED_HEADER = re.compile(r"([a-z]*)[ _.]?([0-9]{1,9})")


def _split_words(header: str) -> list[str]:
    """Split `specimenID`, `Specimen ID` or `specimen_id` into lower-case words."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower())


def _rank_name_column(header: str) -> int | None:
    """Return the smallest index in NAME_WORDS of a word of `header`, or None if there is none."""
    words = _split_words(header.lower().replace("filename", "file") if "filename" in header.lower() else header)
    return min((rank for rank, word in enumerate(NAME_WORDS) if word in words), default=None)


def _is_export(column_names: Iterable[str]) -> bool:
    return set(EXPORT_COLUMNS) <= set(column_names)


def _attach_metadata(table: Table, records: list[Record], columns: dict[str, list[str]], lines: list[int]) -> Records:
    """Validate `records`, with metadata from `columns`. These and the line numbers `lines` have an item per record."""
    if not records:
        raise InvalidInput("the table has a header but no rows")
    if _is_export(columns):
        for index, (record, line) in enumerate(zip(records, lines, strict=True)):
            record.name = unescape_formula(columns["name"][index])
            record.holes = parse_hole_count(columns["holes"][index])
            record.metadata = parse_metadata(columns["metadata"][index], f"the metadata on line {line}")
            record.pixel_size = parse_pixel_size(columns["pixel_size"][index]) if "pixel_size" in columns else None
        columns = {header: cells for header, cells in columns.items() if header not in EXPORT_COLUMNS + EXTRA_COLUMNS}
    typed_columns = {header: infer_column(table, header, cells, lines) for header, cells in columns.items() if header}
    result = Records(notes=[warning for _, warning in typed_columns.values() if warning])
    for index, record in enumerate(records):
        record.metadata |= {
            header: values[index] for header, (values, _) in typed_columns.items() if values[index] is not None
        }
        result.add(record)
    return result


# Long format


@dataclass(frozen=True)
class _CategoricalColumn:
    """A dictionary-encoded text column: row `i` has the value `categories[codes[i]]`."""

    header: str
    categories: list[str]
    codes: np.ndarray

    @property
    def has_long_runs(self) -> bool:
        """Whether the mean run of equal values has at least 3 rows, the minimum for an outline."""
        return 3 * (int(np.count_nonzero(np.diff(self.codes))) + 1) <= len(self.codes)

    @property
    def is_point_index(self) -> bool:
        return not POINT_INDEX_WORDS.isdisjoint(_split_words(self.header))

    def get_value(self, row_index: int) -> str:
        return self.categories[self.codes[row_index]]

    def fill_forward(self) -> _CategoricalColumn:
        """Strip the values, and fill empty cells from above: spreadsheets often name a shape on its first row only."""
        codebook: dict[str, int] = {}
        codes = _encode_cells([value.strip() for value in self.categories], codebook)[self.codes]
        source_rows = np.maximum.accumulate(np.where(codes != codebook.get(""), np.arange(len(codes)), 0))
        return _CategoricalColumn(self.header, list(codebook), codes[source_rows])

    def merge_misspellings(self) -> _CategoricalColumn:
        """Replace a value on fewer than 3 rows by a frequent one that is equal after case and Unicode folding."""
        counts = np.bincount(self.codes, minlength=len(self.categories))
        if not self.has_long_runs or counts.min() >= 3:
            return self
        folded = list(map(fold_text, self.categories))
        frequent_codes = {folded[code]: code for code in np.flatnonzero(counts >= 3).tolist()}
        new_codes = [
            code if count >= 3 else frequent_codes.get(folded[code], code) for code, count in enumerate(counts)
        ]
        return replace(self, codes=np.array(new_codes)[self.codes])


def find_coordinate_columns(column_names: list[str]) -> dict[str, int]:
    """Return the indices in `column_names` of the coordinates by "x" and "y", or an empty dict unless both exist."""
    indices: dict[str, int] = {}
    for index, name in enumerate(column_names):
        if match := COORDINATE_HEADER.fullmatch(" ".join(_split_words(re.split(r"[(\[]", name)[0]))):
            indices.setdefault(match["axis"], index)
    return indices if len(indices) == 2 else {}


def read_long_format(table: Table, column_names: list[str], header_line: int, stem: str) -> Records:
    """Read a table with one point per row, or one value of a series in the column `value`.

    Args:
        table: The table to read.
        column_names: The name of each column.
        header_line: The 1-based number of the last line before the data.
        stem: The name of a shape that no column names.
    """
    if column_names[:4] == ["id", "name", "image", "folder"]:
        raise UnrelatedFileError("the table lists shapes and their boxes; use an export for their outlines")
    is_export, numeric_indices = _is_export(column_names), find_coordinate_columns(column_names)
    y_words = _split_words(column_names[numeric_indices["y"]]) if numeric_indices else []
    pixel_size = next((get_millimetres(word) for word in y_words if re.fullmatch("[mcuµμ]m", word)), None)
    if "value" in column_names and (not numeric_indices or is_export):
        numeric_indices["value"] = column_names.index("value")
    lines, numeric_columns, text_columns = _load_columns(table, column_names, numeric_indices, header_line)
    keys = [column for column in text_columns if column.header == "id"] if is_export else _select_keys(text_columns)
    keys.sort(key=lambda key: _rank_name_column(key.header) or 0)
    row_groups = _group_rows(len(lines), keys, text_columns)
    key_values = [parse_keys(key.get_value(rows[0]) for rows in row_groups) for key in keys]
    records = []
    for index, rows in enumerate(row_groups):
        name = "/".join(column[index] for column in key_values) or stem
        values = {header: column[rows] for header, column in numeric_columns.items()}
        if "value" in values and ("x" not in values or np.isnan(values["x"]).all()):
            records.append(Record(name, series=values["value"]))
        else:
            outline = np.column_stack([values["x"], values["y"]])
            records.append(Record(name, flip_y(outline) if "up" in y_words else outline, pixel_size=pixel_size))
    metadata_columns = {
        column.header: [column.get_value(rows[0]) for rows in row_groups]
        for column in (text_columns if is_export else map(_CategoricalColumn.merge_misspellings, text_columns))
        if is_export or (_is_constant_per_group(column, row_groups) and [column.header] != [key.header for key in keys])
    }
    result = _attach_metadata(table, records, metadata_columns, [int(lines[rows[0]]) for rows in row_groups])
    if not is_export and {"up", "down", "px", "pixel", "pixels"}.isdisjoint(y_words):
        result.coordinates = Coordinates.ASSUMED_Y_DOWN
    return result


def _load_columns(
    table: Table, column_names: list[str], numeric_indices: dict[str, int], header_line: int
) -> tuple[np.ndarray, dict[str, np.ndarray], list[_CategoricalColumn]]:
    """Return the line number of each row, the numeric columns by their key in `numeric_indices`, and the others."""
    width = len(column_names)
    codebooks: dict[int, dict[str, int]] = {
        index: {} for index in range(width) if index not in numeric_indices.values()
    }
    chunks: list[list[np.ndarray]] = []
    data_rows = (row for row in table.iterate_rows(header_line) if codebooks or not row.is_comment)
    for rows in batched(data_rows, CHUNK_ROWS, strict=False):
        lines = [row.line for row in rows]
        arrays = [
            _encode_cells(cells, codebooks[index]) if index in codebooks else table.parse_numbers(cells, lines)
            for index, cells in enumerate(zip(*(pad_row(row, width) for row in rows), strict=True))
        ]
        chunks.append([*arrays, np.array(lines)])
        max_shape_count = math.prod(map(len, codebooks.values()))
        check_limit((len(chunks) - 1) * CHUNK_ROWS / max_shape_count, MAX_VERTICES, "points or more in one shape")
    if not chunks:
        raise InvalidInput("the table has a header but no rows")
    columns = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
    return (
        columns[-1],
        {key: columns[index] for key, index in numeric_indices.items()},
        [_CategoricalColumn(column_names[index], list(codebooks[index]), columns[index]) for index in codebooks],
    )


def _encode_cells(cells: Sequence[str], codebook: dict[str, int]) -> np.ndarray:
    return np.array([codebook.setdefault(cell, len(codebook)) for cell in cells], np.int32)


def _select_keys(text_columns: list[_CategoricalColumn]) -> list[_CategoricalColumn]:
    """Return the columns that together identify an outline."""
    columns = [column.fill_forward().merge_misspellings() for column in text_columns if not column.is_point_index]
    name_columns = [column for column in columns if _rank_name_column(column.header) is not None]
    keys = (
        [column for column in name_columns if column.has_long_runs]
        or [column for column in name_columns if 3 * len(column.categories) <= len(column.codes)]  # Sorted by point.
        or [column for column in columns if column.has_long_runs and len(column.categories) > 1]
    )
    if not keys and any(not all(map(is_number, filter(None, column.categories))) for column in name_columns):
        raise UnrelatedFileError("nearly every row has a distinct name, so x and y are locations and not an outline")
    return keys


def _group_rows(row_count: int, keys: list[_CategoricalColumn], columns: list[_CategoricalColumn]) -> list[np.ndarray]:
    """Return the row indices of each outline, in order of first appearance, sorted by any point index in `columns`."""
    group_ids = np.zeros(row_count, np.int64)
    for key in keys:
        combined_codes = group_ids * len(key.categories) + key.codes
        _, first_rows, inverse = np.unique(combined_codes, return_index=True, return_inverse=True)
        group_ids = first_rows[inverse]
    order = np.argsort(group_ids, kind="stable")
    group_starts = np.flatnonzero(np.diff(group_ids[order])) + 1
    check_limit(len(group_starts) + 1, MAX_RECORDS, "shapes")
    groups = np.split(order, group_starts)
    for column in columns:
        if column.is_point_index and all(re.fullmatch(r"\s*[0-9]{1,9}(\.0)?\s*", text) for text in column.categories):
            point_indices = np.array(column.categories, np.float64)[column.codes]
            return [part for rows in groups for part in _sort_by_point_index(rows, point_indices[rows])]
    return groups


def _sort_by_point_index(rows: np.ndarray, point_indices: np.ndarray) -> list[np.ndarray]:
    """Sort `rows` or, if `point_indices` repeat, split them into outlines wherever the index restarts."""
    if len(np.unique(point_indices)) == len(point_indices):
        return [rows[np.argsort(point_indices)]]
    restarts = np.flatnonzero(np.diff(point_indices) < 0) + 1
    return np.split(rows, restarts[restarts < len(rows) - 1])


def _is_constant_per_group(column: _CategoricalColumn, row_groups: list[np.ndarray]) -> bool:
    codes = column.fill_forward().codes
    return all(np.ptp(codes[rows]) == 0 for rows in row_groups)


# Wide format


def find_numbered_columns(column_names: list[str]) -> list[list[int]]:
    """Return the indices in `column_names` of x1, x2, ... and of y1, y2, ..., or of one series t0, t1, ..., or []."""
    indices_by_prefix: dict[str, dict[int, int]] = defaultdict(dict)
    for index, name in enumerate(column_names):
        match = NUMBERED_HEADER.fullmatch(name.lower())
        if match and indices_by_prefix[match[1]].setdefault(int(match[2]), index) != index:
            return []
    sequences = {
        prefix: [indices[number] for number in sorted(indices)]
        for prefix, indices in indices_by_prefix.items()
        if min(indices) <= 1 and max(indices) - min(indices) == len(indices) - 1
    }
    if 2 * len(sequences.get("x", [])) == 2 * len(sequences.get("y", [])) >= MIN_SERIES_LENGTH:
        return [sequences["x"], sequences["y"]]
    longest = max(sequences.values(), key=len, default=[])
    return [longest] if len(longest) >= MIN_SERIES_LENGTH or (longest and _is_export(column_names)) else []


def read_wide_format(table: Table, column_names: list[str], header_line: int, stem: str) -> Records:
    """Read a table with one shape per row in numbered columns. The parameters are those of `read_long_format`."""
    _check_row_count(table, header_line)
    sequences = find_numbered_columns(column_names)
    value_indices = [index for point in zip(*sequences, strict=True) for index in point]
    text_columns: dict[int, list[str]] = {
        index: [] for index in sorted(set(range(len(column_names))) - set(value_indices))
    }
    records: list[Record] = []
    lines = []
    for row in table.iterate_rows(header_line):
        cells = pad_row(row, len(column_names))
        values = table.parse_numbers([cells[index] for index in value_indices], [row.line] * len(value_indices))
        record = create_series_record("", values, "")
        if len(sequences) == 2 and record.series is not None:
            record = Record("", values[: len(record.series) + len(record.series) % 2].reshape(-1, 2))
        records.append(record)
        lines.append(row.line)
        for index, column in text_columns.items():
            column.append(cells[index])
    columns = {column_names[index]: column for index, column in text_columns.items()}
    ranks = {header: rank for header in columns if (rank := _rank_name_column(header)) is not None}
    name_header = min(ranks, key=ranks.__getitem__, default="")  # pandas and R write no header for row names.
    names = [] if _is_export(column_names) else parse_keys(columns.pop(name_header, []))
    for index, record in enumerate(records):
        record.name = (names[index] if names else "") or format_part_name(stem, index, len(records))
    result = _attach_metadata(table, records, columns, lines)
    result.coordinates = Coordinates.ASSUMED_Y_DOWN
    return result


def _check_row_count(table: Table, header_line: int) -> None:
    if table.has_more_rows_than(MAX_RECORDS, header_line):
        raise LimitExceeded(f"the table has more rows than the limit of {MAX_RECORDS:,} shapes")


def read_headerless_series(table: Table, header_line: int, stem: str) -> Records:
    """Read one series per row of `table` after line `header_line`, optionally after a label, named after `stem`."""
    _check_row_count(table, header_line)
    has_labels = _has_label_column(table, [row for row in table.head if row.line > header_line])
    result = Records()
    for number, row in enumerate((row for row in table.iterate_rows(header_line) if not row.is_comment), 1):
        cells, label = (row.cells[1:], row.cells[0].strip()) if has_labels else (row.cells, "")
        result.add(create_series_record(f"{stem}#{number}", table.parse_numbers(cells, [row.line] * len(cells)), label))
    return result


def _has_label_column(table: Table, rows: list[Row]) -> bool:
    """Return whether the first column is text, or integers before non-integers or before tabs, as in UCR files."""
    first_cells = [row.cells[0] for row in rows if not row.is_comment]
    if not all(map(is_number, first_cells)):
        return True
    other_cells = [cell for row in rows for cell in row.cells[1:MIN_SERIES_LENGTH] if is_number(cell)]
    return _are_integers(first_cells) and (table.separator == "\t" or not _are_integers(other_cells))


def _are_integers(cells: list[str]) -> bool:
    return all(to_float(cell).is_integer() for cell in cells)
