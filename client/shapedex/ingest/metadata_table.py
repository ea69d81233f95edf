"""Parsing a metadata table: its header row, its key column and its typed values."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from shapedex.messages import to_json
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import SUFFIXES
from shapedex_proto.common.tables import Row, Table, is_number, pad_row, parse_keys, unescape_formula
from shapedex_proto.common.type_inference import infer_column

_KEY_COLUMN_PATTERNS = (
    re.compile(r"((image|img|photo|picture|pic|relative|source)?(file|path)|image|img|photo|picture|pic)(name|path)?"),
    re.compile(r"(specimen|sample|shape|outline|object)?name"),
    re.compile(r"(specimen|sample|shape|outline|object|image|file|photo)(id|no|number)?|id"),
)
"""Common names of the key column after `_normalize_name`, in order of preference."""

_DIRECTORY_COLUMN_PATTERN = re.compile(r"(sub)?(folder|directory|dir)(name)?")
_FILE_EXTENSIONS = tuple(SUFFIXES)

FIGURE_NAME = re.compile(r"(?P<file>.+?\.\w+)(?=.)(?P<page> p\d+)?( ?#(?P<number>\d+))?")
"""The name of a figure or a page in a file, such as `plate.jpg #2`, `book.pdf p7` or `book.pdf p7 #2`."""


class TableRow(NamedTuple):
    """One row. `values` has the non-empty cells of every column except the key column."""

    key: str
    directory: str
    line: int
    values: dict[str, Any]


def parse_table(table: Table) -> tuple[str, list[TableRow]]:
    """Return the name of the key column of `table`, and its rows with inferred types."""
    header = _find_header(table)
    names = [unescape_formula(cell.removeprefix("# ")) for cell in header.cells]
    if duplicates := [name for name, count in Counter(map(str.casefold, names)).items() if name and count > 1]:
        raise InvalidInput(f"line {header.line}: two columns are named {duplicates[0]!r}")
    rows = [Row(row.line, pad_row(row, len(names))) for row in table.iterate_rows(header.line)]
    key_index = _find_key_column(names, [row.cells for row in rows])
    rows = [row for row in rows if row.cells[key_index].strip()]  # Drops rows of units, totals or comments.
    if not rows:
        raise InvalidInput(f"the key column {names[key_index]!r} is empty")
    lines = [row.line for row in rows]
    columns = [[row.cells[index] for row in rows] for index in range(len(names))]
    typed_columns = {}
    for index, name in enumerate(names):
        if name and index != key_index:
            typed_columns[name], warning = infer_column(table, name, columns[index], lines)
            if warning:
                warnings.warn(warning, stacklevel=6)
    directories = columns[names.index(name)] if (name := _find_directory_column(names)) else None
    return names[key_index], [
        TableRow(
            key,
            directories[index] if directories else "",
            line,
            {name: values[index] for name, values in typed_columns.items() if values[index] is not None},
        )
        for index, (key, line) in enumerate(zip(parse_keys(columns[key_index]), lines, strict=True))
    ]


def parse_records(records: list[dict[str, Any]]) -> tuple[str, list[TableRow]]:
    """As `parse_table`, for `records` whose values are already typed."""
    records = json.loads(to_json(records, "metadata"))
    names = list(records[0]) if records else []
    if len(names) < 2:
        raise InvalidInput(
            f"`metadata` must have at least one row and two columns, got shape {len(records), len(names)}"
        )
    records = [
        {name: value for name, value in record.items() if value is not None and value == value} for record in records
    ]
    key = names[_find_key_column(names, [[str(record.get(name, "")) for name in names] for record in records])]
    directory_column = _find_directory_column(names)
    return key, [
        TableRow(str(record.pop(key)), str(record.get(directory_column, "") if directory_column else ""), line, record)
        for line, record in enumerate(records, 1)
        if key in record
    ]


def is_file_name(cell: str) -> bool:
    """Return whether `cell` names a supported file, or a figure or a page in one."""
    figure = FIGURE_NAME.fullmatch(cell)
    return (figure["file"] if figure else cell).lower().endswith(_FILE_EXTENSIONS)


def _find_directory_column(names: list[str]) -> str:
    return next((name for name in names if _DIRECTORY_COLUMN_PATTERN.fullmatch(_normalize_name(name))), "")


def _find_header(table: Table) -> Row:
    """Return the row of column names, which may follow a title, a preamble or a row of group names."""
    rows = [row for row in table.head if sum(map(bool, row.cells)) > 1 and not row.cells[0].endswith(":")]
    if len(rows) < 2:
        raise InvalidInput("a metadata table must have a header and at least one row, with two or more columns")
    modal_width = Counter(map(_get_row_width, rows)).most_common(1)[0][0]
    full_rows = [row for row in rows if _get_row_width(row) >= modal_width] if len(rows) > 2 else rows
    for row in full_rows[:5]:
        if any(map(is_file_name, row.cells)):
            break
        has_key_name = any(_rank_key_name(cell) is not None for cell in row.cells)
        if has_key_name and (row is full_rows[0] or not any(map(is_number, row.cells))):
            return row
    header = next((row for row in rows if 2 * sum(map(bool, row.cells)) > modal_width), full_rows[0])
    if any(map(is_file_name, header.cells)):
        raise InvalidInput(f"line {header.line} contains data; add a header line above it, such as file,species")
    return header


def _find_key_column(names: list[str], rows: Sequence[Sequence[str]]) -> int:
    columns = [[cell for row in rows if (cell := row[index].strip())] for index in range(len(names))]
    ranks = {index: rank for index, name in enumerate(names) if (rank := _rank_key_name(name)) is not None}
    file_columns = [index for index, cells in enumerate(columns) if 2 * sum(map(is_file_name, cells)) > len(cells)]
    if candidates := file_columns or list(ranks):
        return min(
            candidates, key=lambda index: (_is_categorical(columns[index]), ranks.get(index, len(_KEY_COLUMN_PATTERNS)))
        )
    if columns[0] and len(set(columns[0])) == len(columns[0]) and not all(map(is_number, columns[0])):
        return 0
    raise InvalidInput(
        f"none of the columns {', '.join(map(repr, names))} identifies a file or an outline; call that column 'file'"
    )


def _is_categorical(cells: list[str]) -> bool:
    return 2 * len(set(cells)) <= len(cells)


def _rank_key_name(name: str) -> int | None:
    return next(
        (rank for rank, pattern in enumerate(_KEY_COLUMN_PATTERNS) if pattern.fullmatch(_normalize_name(name))), None
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _get_row_width(row: Row) -> int:
    return max(index for index, cell in enumerate(row.cells) if cell) + 1
