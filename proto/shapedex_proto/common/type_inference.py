"""Inference of the type of a table column: integer, float, boolean, date or text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import filterfalse
from typing import NamedTuple

from shapedex_proto.common.tables import (
    AMBIGUOUS_NUMBER,
    MISSING_VALUES,
    Table,
    is_number,
    resembles_number,
    to_float,
    unescape_formula,
)

type Value = str | float | bool | None

# Identifiers that a number would not preserve: 007, +44, or a barcode with more digits than a float.
_IDENTIFIER = re.compile(r"0\d|\+\d+$|[-−]?\d{16,}$|.*[eE]\+?\d{3}|.{100}")
_IDENTIFIER_HEADER = re.compile(r"(\b(no|nr|id|ref|inv|lot)|number|nummer|accession|voucher|code)\W*$", re.IGNORECASE)
_TRAILING_ZERO = re.compile(r"[.,]\d*[1-9]0+$")
_DECIMAL_COMMA = re.compile(r"^[^,]*,[^.,]*$")
_YEAR_PREFIX = re.compile(r"(1[6-9]|20)\d\d\.")  # Of accession numbers such as 2019.10.
_DATE = re.compile(r"\d{1,2}([ ./-])(\d{1,2}|[A-Za-z]{3,9})\1\d{4}|(\d{4}|\d\d?)/\d\d?/\d\d?")
_DATE_HEADER = re.compile(r"dat(e|um)(?![a-z])|collected|fecha", re.IGNORECASE)
SERIAL_DATES = range(10_000, 60_000)  # Days since 1900, as spreadsheets store the dates from 1927 to 2064.
_DATE_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%Y/%m/%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y"),
)


class TypedColumn(NamedTuple):
    """The result of `infer_column`.

    Attributes:
        values: The value of each cell, or None if it is empty.
        warning: Why the values may not be what the table's author intended, or "".
    """

    values: list[Value]
    warning: str = ""


def infer_column(table: Table, header: str, cells: Sequence[str], lines: Sequence[int]) -> TypedColumn:
    """Convert a column to integers, floats, booleans or ISO dates if all its cells have that type, or else to text.

    Args:
        table: The table that determines the decimal mark.
        header: The column's name.
        cells: The column's cells.
        lines: The line number of each cell.
    """
    texts = [cell.strip() for cell in cells]
    first_lines = {
        text: line for text, line in zip(texts[::-1], lines[::-1], strict=True) if text.lower() not in MISSING_VALUES
    }
    parsed: dict[str, Value] | str  # The value of each text, or why the column remains text.
    if all(text.lower() in ("true", "false") for text in first_lines):
        parsed = {text: text.lower() == "true" for text in first_lines} or ""
    elif 2 * sum(map(bool, map(_DATE.fullmatch, first_lines))) >= len(first_lines):
        parsed = _parse_dates(list(first_lines))
    elif non_numbers := [(line, text) for text, line in first_lines.items() if not is_number(text)]:
        line, text = min(non_numbers)
        numeric_count = sum(map(resembles_number, texts))
        parsed = f"{text[:40]!r} on line {line} is not a number" if 2 * numeric_count > sum(map(bool, texts)) else ""
    else:
        parsed = _parse_numbers(table, header, first_lines)
    if not isinstance(parsed, str):
        values = list(map(parsed.get, texts))
        return TypedColumn(values, _describe_serial_dates(header, values))
    warning = f"column {header!r} is read as text, because {parsed}" if parsed else _describe_misspelling(header, texts)
    return TypedColumn([unescape_formula(text) or None for text in texts], warning)


def fold_text(text: str) -> str:
    """Return `text` without the differences of a misspelling: letter case, character width and a final period."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def _describe_misspelling(header: str, texts: list[str]) -> str:
    """Return a warning if a value that occurs once differs from a frequent one only by `fold_text`, or else ""."""
    counts = Counter(texts)
    frequent_texts = {fold_text(text): text for text, count in counts.items() if count >= 2 and text}
    for text, count in counts.items():
        if count == 1 and frequent_texts and (frequent_text := frequent_texts.get(fold_text(text))):
            return f"column {header!r} has both {frequent_text!r} and {text!r}, which are read as different values"
    return ""


def _describe_serial_dates(header: str, values: list[Value]) -> str:
    """Return a warning if a column that is named like a date has only a spreadsheet's day numbers, or else ""."""
    numbers = [value for value in values if value is not None]
    if _DATE_HEADER.search(header) and all(type(value) is int and value in SERIAL_DATES for value in numbers):
        return f"column {header!r} is read as integers, but {numbers[0]} may be a serial date; format it as 2019-12-31"
    return ""


def _parse_numbers(table: Table, header: str, first_lines: dict[str, int]) -> dict[str, Value] | str:
    """Return the value of each key of `first_lines`, or the warning, possibly empty, if they must remain text."""
    zero_padded = [text for text in first_lines if _TRAILING_ZERO.search(text)]
    is_formatted = bool(zero_padded) or any(" " in text for text in first_lines)
    if any(map(_IDENTIFIER.match, first_lines)) or (is_formatted and _IDENTIFIER_HEADER.search(header)):
        return ""
    if text := next((text for text in zero_padded if _YEAR_PREFIX.match(text) and text.rstrip("0") in first_lines), ""):
        return f"{text} and {text.rstrip('0')} would be the same number"
    if any(text.count(".") > 1 for text in first_lines) and not table.has_decimal_commas:  # Such as 12.345.678.
        return ""
    text_with_comma = next(filter(_DECIMAL_COMMA.search, filterfalse(AMBIGUOUS_NUMBER.fullmatch, first_lines)), "")
    if text_with_comma and not table.has_decimal_commas:
        # A decimal-comma locale, in which a point can only precede the comma.
        if table.separator == ";" and all("." not in text.rpartition(",")[2] for text in first_lines):
            return {text: to_float(text) for text in first_lines}
        line = first_lines[text_with_comma]
        return f"{text_with_comma!r} on line {line} has a comma, and other numbers have decimal points"
    has_marks = table.has_thousands_marks(first_lines)
    values = {text: table.parse_number(text, line, has_marks) for text, line in first_lines.items()}
    is_integer = all(
        value.is_integer() and re.sub(r"\W", "", text) == f"{abs(value):.0f}" for text, value in values.items()
    )
    return {text: int(value) if is_integer else value for text, value in values.items()}


def _parse_dates(texts: list[str]) -> dict[str, Value] | str:
    """Return each of `texts` in ISO format, which sorts chronologically, or a warning unless one format fits all."""
    candidates: list[dict[str, Value]] = []
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            candidates.append({text: date.strptime(text, date_format).isoformat() for text in texts})
    if candidates and candidates[0] == candidates[-1]:
        return candidates[0]
    cause = "may have the day or the month first" if candidates else "are not all valid, or not all in one format"
    return f"its dates {cause}; write them as 2019-12-31, which sorts chronologically"
