"""Delimited text in any common dialect: separator, decimal mark, encoding and line ending."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import EXPORT_COLUMNS

SEPARATORS = ("\t", ";", ",", "|", " ")  # In order of precedence, so the commas in `1,5;2,5` are decimal marks.
HEAD_ROW_COUNT = 100  # The rows from which the dialect is inferred, and among which the header must be.
MAX_FOOTER_LENGTH = 1 << 16  # Characters at the end of a table that are searched for a row of totals.

# Lower-case markers of a missing value in a numeric column.
MISSING_VALUES = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "?", "-"} | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
)
AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # Its separator may mark decimals or thousands.

_NO_SEPARATOR = "\x1f"  # Occurs in no table, so it parses each line as one column.
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+−]?\d+)?", re.ASCII)
_GROUPED_NUMBER = re.compile(
    r"[-+−]?[1-9]\d{0,2}(?P<mark>[ .,'\u2019])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?", re.ASCII
)
_DECORATED_NUMBER = re.compile(r"[-−(]?\d+([.,]\d+)?([)-]| ?([mckµ]?[mg]|px|%|°)[²2]?)")
_UNIT = re.compile(r"[(\[]?(-|[mckµμun]?[mg][²2]?|px|pixels?|in|%|°|deg|units?)?[)\]]?")
_TOTALS_LABEL = re.compile(r'[\s",;|]*(grand total|totals?|sum|summe|gesamt):?"? *[\t,;|]', re.IGNORECASE)
_FULL_WIDTH_DIGIT = re.compile("[\uff10-\uff19]")
_FULL_WIDTH_NUMBER = re.compile(r'(?<![^\s;,|"])[-\uff0d]?[\uff10-\uff19][.\uff0e\uff10-\uff19]*(?![^\s;,|"])')
_WORD = re.compile(r"\w")
_FORMULA_PREFIX = re.compile(r"'*[\s=+\-@]")

csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))  # The default, 128 kB, is too small for a shape's metadata.


class Row(NamedTuple):
    """The `cells` of a row, and the 1-based number of the `line` on which it ends."""

    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("#", "%")) and self.cells[0].strip().lower() not in MISSING_VALUES


class Table:
    """The non-empty rows of a delimited file. The caller determines which are title, header or data.

    Args:
        content: The file's bytes.
        separator: The character between cells, if it is known.
        has_decimal_points: Whether the decimal mark is known to be a point.

    Attributes:
        separator: The character between cells.
        head: The first HEAD_ROW_COUNT rows, with their cells stripped.
        has_decimal_commas: Whether the decimal mark is a comma.
    """

    def __init__(self, content: bytes, separator: str | None = None, has_decimal_points: bool = False) -> None:
        text = decode_text(content)
        if text.startswith(",".join(EXPORT_COLUMNS)):  # An export's names are exact, and must not affect the dialect.
            separator, has_decimal_points = ",", True
        else:
            text = _remove_footer(_convert_full_width_numbers(normalize_text(text)))
        self._utf8 = text.encode(errors="replace")  # A StringIO would use four bytes per character.
        candidates = [candidate for candidate in SEPARATORS if candidate in text[: 1 << 16]]
        heads = {
            candidate: list(islice(self._parse_rows(candidate, 0, strict=False), HEAD_ROW_COUNT))
            for candidate in ([separator] if separator else [*candidates, _NO_SEPARATOR])
        }
        self.separator, head = max(heads.items(), key=lambda item: _score_separator(*item))
        self.head = [Row(line, [cell.strip() for cell in cells]) for line, cells in head]
        self.has_decimal_commas = not has_decimal_points and self._detect_decimal_commas()
        self._has_thousands_marks = self.has_thousands_marks(cell for row in self.head for cell in row.cells[:50])

    def iterate_rows(self, header_line: int = 0) -> Iterator[Row]:
        """Yield the rows below the 1-based `header_line`, except a row of units, with their cells unmodified."""
        rows = self._parse_rows(self.separator, header_line, strict=True)
        first_row = next((row for row in self.head if row.line > header_line), None)
        has_units = header_line and first_row and all(map(_UNIT.fullmatch, first_row.cells))
        return islice(rows, 1, None) if has_units else rows

    def has_more_rows_than(self, limit: int, header_line: int) -> bool:
        """Return whether more than `limit` rows follow `header_line`, in much less time than parsing them takes."""
        if max(self._utf8.count(b"\n"), self._utf8.count(b"\r")) + 1 - header_line <= limit:
            return False
        lines = islice(io.TextIOWrapper(io.BytesIO(self._utf8), "utf-8", newline=""), header_line, None)
        rows = (
            filter(any, csv.reader(lines, delimiter=self.separator))
            if b'"' in self._utf8
            else filter(_WORD.search, lines)
        )
        return next(islice(rows, limit, None), None) is not None

    def has_thousands_marks(self, cells: Iterable[str]) -> bool:
        """Return whether any of `cells` unambiguously has the thousands mark that suits the table's decimal mark."""
        mark = "." if self.has_decimal_commas else ","
        return any(mark in cell and _find_thousands_mark(cell) == mark for cell in cells)

    def parse_number(self, cell: str, line: int, has_thousands_marks: bool = False) -> float:
        """Return the value of `cell`, or NaN if it is missing.

        Args:
            cell: The text of a cell.
            line: Its line number, for error messages.
            has_thousands_marks: Whether its column is known to have thousands marks.
        """
        text = cell.strip()
        if text.lower() in MISSING_VALUES:
            return float("nan")
        if not is_number(text):
            raise InvalidInput(f"line {line}: {text[:40]!r} is not a number")
        other_mark = "." if self.has_decimal_commas else ","
        if other_mark in text and AMBIGUOUS_NUMBER.fullmatch(text):
            if has_thousands_marks or self._has_thousands_marks:
                return to_float(text.replace(other_mark, ""))
            raise InvalidInput(
                f"line {line}: the {other_mark!r} in {text!r} may mark decimals or thousands; "
                "save the table with decimal points and no thousands separators"
            )
        return to_float(text)

    def parse_numbers(self, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
        """Return `parse_number` of each of `cells`, as float64. `lines` has the line number of each."""
        with suppress(ValueError):
            if not self.has_decimal_commas:
                return np.array(list(map(float, cells)))
            if "." not in "".join(cells):
                return np.array([float(cell.replace(",", ".")) for cell in cells])
        has_marks = self.has_thousands_marks(cells)
        return np.array([self.parse_number(cell, line, has_marks) for cell, line in zip(cells, lines, strict=True)])

    def _parse_rows(self, separator: str, after: int, strict: bool) -> Iterator[Row]:
        stream = io.TextIOWrapper(io.BytesIO(self._utf8), "utf-8", newline="")
        lines = (line.replace("\t", " ").strip() for line in stream) if separator == " " else stream
        reader = csv.reader(islice(lines, after, None), delimiter=separator, skipinitialspace=True, strict=strict)
        line = after
        try:
            for cells in reader:
                line = after + reader.line_num
                if cells and (cells[0].strip() or "".join(cells).strip()):
                    yield Row(line, cells)
        except csv.Error as error:
            raise InvalidInput(f"line {line + 1}: a quotation mark is misplaced or not closed ({error})") from None

    def _detect_decimal_commas(self) -> bool:
        numbers = [cell for row in self.head for cell in row.cells[:50] if is_number(cell)]
        decimal_marks = "".join(
            cell.replace(_find_thousands_mark(cell), "") for cell in numbers if not AMBIGUOUS_NUMBER.fullmatch(cell)
        )
        if "." in decimal_marks or "," in decimal_marks:
            return "." not in decimal_marks
        if self.separator == ",":
            return False
        if any("." in cell for cell in numbers):
            # A point beside 950 in the same column, as in 1.020, may mark thousands in a decimal-comma locale.
            columns = zip_longest(*(row.cells[:50] for row in self.head), fillvalue="")
            return self.separator == ";" and any(map(_may_have_thousands_marks, columns))
        # Likewise the comma of 1,020, unless semicolons indicate a decimal-comma locale.
        return any("," in cell for cell in numbers) and (
            self.separator == ";" or not _may_have_thousands_marks(numbers)
        )


def _may_have_thousands_marks(cells: Sequence[str]) -> bool:
    return any(map(AMBIGUOUS_NUMBER.fullmatch, cells)) and any(re.fullmatch(r"-?[1-9]\d\d", cell) for cell in cells)


def _convert_full_width_numbers(text: str) -> str:
    """Convert the numbers that an East Asian input method types to ASCII. Digits inside a name are unchanged."""
    if text.isascii() or not _FULL_WIDTH_DIGIT.search(text):
        return text
    return _FULL_WIDTH_NUMBER.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)


def _remove_footer(text: str) -> str:
    """Remove a closing Markdown fence, and a last row of totals unless its label also starts the preceding row."""
    tail = text[-MAX_FOOTER_LENGTH:]
    lines = tail.splitlines(keepends=True)
    while lines and not _WORD.search(lines[-1]):
        lines.pop()
    if len(lines) > 2 and _TOTALS_LABEL.match(lines[-1]) and not _TOTALS_LABEL.match(lines[-2]):
        lines.pop()
    elif not tail.rstrip().endswith("```"):
        return text
    return text[: len(text) - len(tail)] + "".join(lines)


def _score_separator(separator: str, head: list[Row]) -> tuple[int, float]:
    """Return the number of rows of `head` that have the most common width, and the fraction of numeric cells."""
    cells = [cell.strip() for row in head for cell in row.cells[:10]]
    texts = [cell for cell in cells if not is_number(cell)]
    numeric_fraction = 1 - len(texts) / max(len(cells), 1)
    if separator == _NO_SEPARATOR:
        return sum(is_number(cell) and "," not in cell for cell in cells), numeric_fraction
    if separator == " " and (
        numeric_fraction < 0.4 or 2 * sum("," in text or ";" in text for text in texts) > len(head)
    ):
        return -1, 0.0  # The spaces are inside cells.
    return max(Counter(len(row.cells) for row in head if len(row.cells) > 1).values(), default=-1), numeric_fraction


def decode_text(content: bytes) -> str:
    """Decode `content` according to its byte order mark, or else as UTF-8 if it is valid, or else as Windows-1252."""
    if "\0" in (text := _decode_with_encoding(content).unicode_markup or "")[:2]:
        raise InvalidInput("the text has NUL characters, as UTF-16 without a byte order mark does: save it as UTF-8")
    return text


def describe_assumed_encoding(content: bytes) -> str:
    """Return a note with a sample of the text if `content` is not Unicode, so that its code page is unknown, or ""."""
    if content.isascii():
        return ""
    result = _decode_with_encoding(content)
    if result.original_encoding.startswith("utf") and not result.contains_replacement_characters:
        return ""
    sample = re.search(r"[A-Za-z]{0,20}[^\0-\x7f]\w{0,20}", result.unicode_markup)
    return (
        f"the text is not UTF-8, and was read as {result.original_encoding}, as in {sample and sample[0]!r}. "
        "If that is wrong, save the file as UTF-8"
    )


def _decode_with_encoding(content: bytes) -> Any:
    # Statistical detectors (chardet, charset-normalizer) misread short tables, including some in valid UTF-8.
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])


def normalize_text(text: str) -> str:
    """Return `text` with composed accents and ordinary spaces, so that equivalent strings compare equal."""
    return text if text.isascii() else re.sub("[\xa0\u2009\u202f]", " ", unicodedata.normalize("NFC", text))


def pad_row(row: Row, width: int) -> list[str]:
    """Return exactly `width` cells of `row`. Raise `InvalidInput` if it has further non-empty cells."""
    if len(row.cells) == width:
        return row.cells
    if "".join(row.cells[width:]).strip():
        raise InvalidInput(
            f"line {row.line} has {len(row.cells)} cells where {width} are expected; "
            "a separator may be inside a name or a number"
        )
    return row.cells[:width] + [""] * (width - len(row.cells))


def is_number(cell: str) -> bool:
    """Return whether the stripped `cell` is a number, with either decimal mark and optional thousands marks."""
    return bool(_NUMBER.fullmatch(cell) or _GROUPED_NUMBER.fullmatch(cell))


def resembles_number(cell: str) -> bool:
    """Return whether the stripped `cell` is a number, also with a unit, in parentheses or with a trailing minus."""
    return is_number(cell) or _DECORATED_NUMBER.fullmatch(cell) is not None


def to_float(text: str) -> float:
    """Parse `text`, which may have a decimal comma, unambiguous thousands marks and a typographic minus sign."""
    return float(text.replace(_find_thousands_mark(text), "").replace(",", ".").replace("−", "-"))


def _find_thousands_mark(text: str) -> str:
    """Return the character that unambiguously groups the digits of the number `text`, or ""."""
    match = _GROUPED_NUMBER.fullmatch(text)
    return match["mark"] if match and not AMBIGUOUS_NUMBER.fullmatch(text) else ""


def parse_keys(cells: Iterable[str]) -> list[str]:
    """Return the names or ids in a column's `cells`. pandas writes 12 as 12.0 if the column has an empty cell."""
    keys = [unescape_formula(cell.strip()) for cell in cells]
    return [key[:-2] for key in keys] if all(re.fullmatch(r"(\d+\.0)?", key) for key in keys) else keys


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if _FORMULA_PREFIX.match(text) else text


def unescape_formula(cell: str) -> str:
    """Return the text from which `escape_formula` produced `cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell, 1) else cell
