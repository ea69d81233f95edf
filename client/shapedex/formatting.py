"""Text formatting that the command line and the reports share."""

import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

# C0 and C1 control characters, and Unicode bidirectional overrides.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NUMBER_FORMATS = {
    "distance": ".4f",
    "angle": "z.1f",
    **dict.fromkeys(("scale", "f_statistic"), ".2f"),
    **dict.fromkeys(("score", "probability", "overlap", "r_squared"), ".3f"),
    **dict.fromkeys(("aspect_ratio", "circularity", "roundness", "solidity", "convexity"), ".3f"),
    **dict.fromkeys(("p_value", "adjusted_p_value"), ".3g"),
}
# These columns have no fixed unit, so their number of decimals depends on the values.
_SIZE_COLUMN = re.compile(r"[xy]|width|height|(length|breadth|perimeter|area|net_area)(_mm2?)?")
_SIGNIFICANT_DIGITS = 4
_MAX_CELL_LENGTH = 120

_USER_DIRECTORY = r"""(?:/home|/Users|[A-Za-z]:\\Users)[/\\][^/\\'"\n]+(?=[/\\])"""


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun`, or by `plural`, which defaults to the regular plural."""
    plural = plural or noun + ("es" if noun.endswith("ch") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def truncate_text(text: str, max_length: int) -> str:
    """Elide the middle of a `text` longer than `max_length`, since paths and names differ most at their ends."""
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-max_length // 2 :]}"


def format_list(names: Sequence[str], max_count: int = 4) -> str:
    """Join the first `max_count` of `names`, and append the count of the remainder."""
    text = ", ".join(names[:max_count])
    return f"{text} and {len(names) - max_count:,} more" if len(names) > max_count else text


def abbreviate_home(text: str) -> str:
    """Replace each home directory in `text` with `~`: this user's, and the usual ones of other users and systems."""
    home = os.path.expanduser("~").rstrip("/\\")  # noqa: PTH111
    pattern = rf"{re.escape(home)}(?![\w.-])|{_USER_DIRECTORY}" if home else _USER_DIRECTORY
    return re.sub(rf"(?<![\w/+.~-])(?:{pattern})", "~", text)


def escape_control_characters(text: str) -> str:
    """Replace each character of `text` that a terminal would interpret with its backslash escape."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_table(column_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return `rows` as aligned text under `column_names`, or an empty string if there are none."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # `Text` disables markup in users' values. One multi-line cell per column renders 4 times as fast as one per value.
    table, cells = Table(box=None, pad_edge=False), []
    for name, values in zip(column_names, zip(*rows, strict=True), strict=False):
        is_numeric = all(type(value) in (int, float) or value is None for value in values)
        table.add_column(Text(escape_control_characters(name)), justify="right" if is_numeric else "left")
        cells.append(Text("\n".join(format_column(name, values))))
    table.add_row(*cells)
    console = Console(width=sys.maxsize, color_system=None, force_jupyter=False)  # A row is never wrapped or truncated.
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines()) if cells else ""


def format_column(column_name: str, values: Sequence[Any]) -> list[str]:
    """Return `values` for display, with floats rounded to the precision that suits `column_name`."""
    number_format = _NUMBER_FORMATS.get(column_name, ".6g")
    magnitudes = [abs(value) for value in values if isinstance(value, float) and 0 < abs(value) < math.inf]
    if magnitudes and _SIZE_COLUMN.fullmatch(column_name):
        number_format = f"z.{max(0, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(median(magnitudes))))}f"
    return [_format_cell(value, number_format) for value in values]


def _format_cell(value: Any, number_format: str) -> str:
    if value is None or isinstance(value, bool):
        return {None: "", True: "yes", False: "no"}[value]
    text = format(value, number_format) if isinstance(value, float) else escape_control_characters(str(value))
    return truncate_text(text, _MAX_CELL_LENGTH)
