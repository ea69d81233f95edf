"""Writing rows as CSV and JSON."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any, TextIO

from shapedex_proto.common.tables import escape_formula

# The csv module does not quote semicolons and tabs, at which a spreadsheet may split a cell and start a formula.
_CSV_SPECIAL_CHARACTERS = re.compile(r'[",;|\t\r\n]')


def write_csv(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write the header `columns` and `rows` to `stream`. Formulas are escaped, and lists and dicts become JSON."""
    stream.writelines((format_csv_row(row) or '""') + "\n" for row in chain([columns], rows))


def write_json(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write `rows` to `stream` as a JSON array of objects with the keys `columns`, one object per line."""
    records = (dict(zip(columns, map(_to_json_value, row), strict=True)) for row in rows)
    stream.write("[")
    for index, record in enumerate(records):
        stream.write((",\n" if index else "\n") + json.dumps(record, default=_format_value))
    stream.write("\n]\n")


def format_csv_row(row: Iterable[Any]) -> str:
    """Return the cells of `row` as one line, without its line break."""
    return ",".join(map(_format_csv_cell, row))


def _format_csv_cell(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        text = json.dumps(value, ensure_ascii=False, default=_format_value)
    else:
        text = escape_formula(value) if isinstance(value, str) else "" if value is None else _format_value(value)
    return '"' + text.replace('"', '""') + '"' if _CSV_SPECIAL_CHARACTERS.search(text) else text


def _format_value(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Decimal):  # A SQL sum of integers arrives as a decimal.
        return int(value) if value == int(value) else float(value)
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
