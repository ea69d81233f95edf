"""Detection of the header and the layout of a CSV, TSV or text file of outlines or series."""

import re
from collections import Counter

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import EXPORT_COLUMNS, MAX_VERTICES
from shapedex_proto.common.tables import MISSING_VALUES, Row, Table, is_number, resembles_number
from shapedex_server.readers.content import Records, UnrelatedFileError
from shapedex_server.readers.limits import check_limit
from shapedex_server.readers.table_layouts import (
    MIN_SERIES_LENGTH,
    find_coordinate_columns,
    find_numbered_columns,
    read_headerless_series,
    read_long_format,
    read_wide_format,
)

# The names that R, pandas, MATLAB and spreadsheets generate for two unnamed columns.
GENERATED_COLUMN_NAME = re.compile(r"|[VX]?[012]|\[,[12]\]|(Var|Column|col) ?[12]")
PANDAS_DEFAULT_HEADER = ["", "0", "1"]
MAX_COLUMNS = 2 * MAX_VERTICES + 1000  # The coordinates of the largest outline, and metadata.


def read_delimited(content: bytes, stem: str) -> Records:
    """Read the outlines or series of the table `content`. Default shape names use `stem`."""
    table = Table(content)
    check_limit(max((len(row.cells) for row in table.head), default=0), MAX_COLUMNS, "columns")
    for row in table.head:
        column_names = _parse_header(table, row)
        if find_coordinate_columns(column_names):
            return read_long_format(table, column_names, row.line, stem)
        if find_numbered_columns(column_names):
            return read_wide_format(table, column_names, row.line, stem)
        if _is_data_row(row):
            break
    return _read_headerless_table(table, stem)


def _parse_header(table: Table, row: Row) -> list[str]:
    names = [row.cells[0].lstrip("#% "), *row.cells[1:]]
    if set(EXPORT_COLUMNS) <= {name.lower() for name in names}:  # An export that was saved again.
        return [name.lower() for name in names]
    if table.separator != " ":
        return names
    names = [name for name in names if name and name[0] not in "(["]  # The units in "# x (mm) y (mm)".
    return ["", *names] if len(table.head[-1].cells) == len(names) + 1 else names  # R has no header for row names.


def _read_headerless_table(table: Table, stem: str) -> Records:
    data_rows = [row for row in table.head if _is_data_row(row)]
    width = Counter(map(_count_values, data_rows)).most_common(1)[0][0] if data_rows else 0
    if width < 2 and len(data_rows) < MIN_SERIES_LENGTH:
        raise UnrelatedFileError("the file has no columns named x and y, and no rows of numbers")
    # A single number above the data is a count or part of a title.
    first_row = next(
        (row for row in data_rows if _count_values(row) >= min(width, 2) and row.cells != PANDAS_DEFAULT_HEADER),
        data_rows[0],
    )
    preamble = [row for row in table.head if row.line < first_row.line]
    if preamble and _is_malformed_data_row(table, preamble[-1], first_row):
        first_row = preamble.pop()  # Parsing it raises an error that names the cell.
    if 2 * len(data_rows) < len(table.head) - 2 or (preamble and _is_unrelated_header(table, preamble[-1], width)):
        raise UnrelatedFileError("the file has no columns named x and y, and no numbered columns such as t1, t2, t3")
    if width >= MIN_SERIES_LENGTH:
        return read_headerless_series(table, first_row.line - 1, stem)
    if width > 3:
        raise UnrelatedFileError(f"{width} columns are too few for series; for an outline, name two of them x and y")
    column_names = _infer_column_names([row for row in data_rows if row.line >= first_row.line], width)
    return read_long_format(table, column_names, first_row.line - 1, stem)


def _infer_column_names(rows: list[Row], width: int) -> list[str]:
    if width < 3:
        return ["value"] if width == 1 else ["x", "y"]
    first_column, _, third_column = zip(*(row.cells[:3] for row in rows if len(row.cells) >= 3), strict=True)
    if len(set(third_column)) == 1:
        return ["x", "y", ""]
    if any(first_column == tuple(map(str, range(start, start + len(first_column)))) for start in (0, 1)):
        return ["point", "x", "y"]
    if not any(map(is_number, first_column)) or len(set(first_column[: len(first_column) // 30 + 3])) == 1:
        return ["name", "x", "y"]
    raise InvalidInput("the file has three columns and no header; add a first line that names two of them x and y")


def _count_values(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_data_row(row: Row) -> bool:
    """Return whether `row` consists of numbers, optionally after a name."""
    cells = [cell for cell in row.cells if cell]
    values = cells[1:MIN_SERIES_LENGTH] if len(cells) > 2 else cells
    is_numeric = all(resembles_number(cell) or cell.lower() in MISSING_VALUES for cell in values)
    return is_numeric and any(map(resembles_number, values)) and not row.is_comment


def _is_malformed_data_row(table: Table, row: Row, next_row: Row) -> bool:
    """Return whether `row`, which is not all numeric, is too similar to the data row `next_row` to be a title."""
    is_similar = row.line + 1 == next_row.line and len(row.cells) == len(next_row.cells) and table.separator != " "
    is_half_numeric = 2 * sum(map(is_number, row.cells)) >= len(row.cells)
    return is_similar and is_half_numeric and not row.is_comment and row.cells != PANDAS_DEFAULT_HEADER


def _is_unrelated_header(table: Table, row: Row, width: int) -> bool:
    """Return whether `row`, which precedes the data, is a header that names variables other than coordinates."""
    if table.separator == " " or row.is_comment or _count_values(row) < max(width, 2):
        return False
    is_adjacent_to_data = any(other.line == row.line + 1 for other in table.head)
    return is_adjacent_to_data and not all(map(GENERATED_COLUMN_NAME.fullmatch, row.cells))
