"""Reading a metadata table from an Excel or OpenDocument workbook."""

import csv
import io
import re
import warnings
import zipfile
from datetime import datetime, time
from typing import Any

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.formats import MAX_FILE_BYTES
from shapedex_proto.common.tables import Table

WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # ZIP for .xlsx, .xlsb and .ods, and OLE for .xls.
MAX_SHEET_CELLS = 50_000_000  # In a sheet's used range, which calamine allocates densely at 32 bytes per cell.

_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')


def read_workbook(content: bytes) -> Table:
    """Return the first visible sheet of the workbook `content` that has at least two rows and two columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if content.startswith(b"PK"):
            _check_archive_size(content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInput(f"the workbook cannot be read ({error}); save the sheet as .xlsx or CSV") from None
    sheets = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if not sheets:
        raise InvalidInput("no visible sheet of the workbook has at least two rows and two columns")
    if len(sheets) > 1:
        warnings.warn(
            f"only the first of the workbook's {len(sheets)} sheets is read: {sheets[0].name!r}", stacklevel=6
        )
    stream, rows = io.StringIO(), sheets[0].to_python(skip_empty_area=False)
    csv.writer(stream, delimiter=";").writerows(map(_format_cell, row) for row in rows)
    # Otherwise the decimal mark is that of the numbers that are stored as text.
    has_decimal_points = any(isinstance(cell, float) and not cell.is_integer() for row in rows for cell in row)
    return Table(stream.getvalue().encode(), ";", has_decimal_points)


def _check_archive_size(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_FILE_BYTES:
            raise LimitExceeded(f"the workbook decompresses to {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as member:
                last_cell = _LAST_CELL.search(member.read(4096))
            if last_cell and (cell_count := _parse_column(last_cell[1]) * int(last_cell[2])) > MAX_SHEET_CELLS:
                raise LimitExceeded(
                    f"a sheet spans {cell_count:,} cells, and the limit is {MAX_SHEET_CELLS:,}; "
                    "delete its unused rows and columns"
                )


def _parse_column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # The precision of a spreadsheet, and no ".0" after an integer.
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
