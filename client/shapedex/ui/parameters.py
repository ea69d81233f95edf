"""The parameters of an API request, and the SQL condition for the filter among them."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput

LOW_CONFIDENCE_THRESHOLD = 0.5

_CONFIDENCE_CONDITIONS = {
    "low": f"< {LOW_CONFIDENCE_THRESHOLD}",
    "high": f">= {LOW_CONFIDENCE_THRESHOLD}",
    "unconfirmed": "< 1",
}


class Parameters(dict[str, Any]):
    """A JSON object. Numbers may be strings, as they are in a URL, and an empty string is a missing value."""

    def get_text(self, name: str) -> str:
        if not isinstance(value := self.get(name, ""), str):
            raise InvalidInput(f"`{name}` must be text, got {value!r:.40}")
        return value

    def get_choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        if (value := self.get_text(name) or default) not in choices:
            raise InvalidInput(f"`{name}` must be one of {', '.join(choices)}, got {value!r:.40}")
        return value

    def get_number(self, name: str) -> float | None:
        if (value := self.get(name)) is None or value == "":
            return None
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(value)):
                return number
        raise InvalidInput(f"`{name}` must be a number, got {value!r:.40}")

    def get_integer(self, name: str, default: int | None = None, minimum: int = 1, maximum: int = 2**53) -> int:
        """Return the integer `name`, which is required if there is no `default`."""
        number = self.get_number(name)
        if number is None and default is not None:
            return default
        if number is None or not number.is_integer() or not minimum <= number <= maximum:
            raise InvalidInput(f"`{name}` must be an integer from {minimum} to {maximum:,}, got {self.get(name)!r:.40}")
        return int(number)

    def get_list[Item](self, name: str, item_type: type[Item]) -> list[Item]:
        items = self.get(name)
        if not (isinstance(items, list) and items and all(type(item) is item_type for item in items)):
            raise InvalidInput(f"`{name}` must be a non-empty list of {item_type.__name__}, got {items!r:.40}")
        return items


def format_millimetres(length: float | None) -> str | None:
    """Return `length` as a `pixel_size` argument, without rounding."""
    return f"{np.format_float_positional(length, trim='0')} mm" if length else None


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def build_label_expression(key: str) -> str:
    """Return the SQL for the text of the metadata `key`. A JSON pointer can express any key, unlike a JSON path."""
    return f"(metadata->>{quote_text('/' + key.replace('~', '~0').replace('/', '~1'))})"


def build_condition(parameters: Parameters, metadata_keys: Iterable[str] = ()) -> str | None:
    """Return the SQL condition for the filter in `parameters`, or None if there is no filter.

    Args:
        parameters: Any of `name`, `key` with `value` or `missing`, `after_id`, `confidence`, `min_size`, `max_size`
            and `unit`.
        metadata_keys: For a `where`, the collection's keys, each of which renames the built-in column of its name.
            Without them, the condition applies to the table `shapes`.
    """
    keys = {key.lower() for key in metadata_keys}

    def get_column(name: str) -> str:
        return f"builtin_{name}" if name in keys else name

    terms = []
    if name := parameters.get_text("name"):
        terms.append(f"contains(lower(name), lower({quote_text(name)}))")
    if key := parameters.get_text("key"):
        comparison = f"= {quote_text(value)}" if (value := parameters.get_text("value")) else "IS NOT NULL"
        terms.append(f"{build_label_expression(key)} {'IS NULL' if parameters.get('missing') else comparison}")
    if after_id := parameters.get_integer("after_id", 0):
        terms.append(f"id > {after_id}")
    if parameters.get("confidence"):
        level = parameters.get_choice("confidence", _CONFIDENCE_CONDITIONS)
        terms.append(f"{get_column('confidence')} {_CONFIDENCE_CONDITIONS[level]}")
    sizes = {"px": f"greatest({get_column('width')}, {get_column('height')})", "mm": f"{get_column('size')}.length"}
    for bound_name, operator in (("min_size", ">="), ("max_size", "<=")):
        if (bound := parameters.get_number(bound_name)) is not None:
            terms.append(f"{sizes[parameters.get_choice('unit', sizes, 'px')]} {operator} {bound!r}")
    return " AND ".join(terms) or None
