"""Parsing of lengths and pixel sizes with units. Every result is in millimetres."""

import re
import unicodedata
from typing import Any

from shapedex_proto.common.errors import InvalidInput

MILLIMETRES_PER_UNIT = {
    **dict.fromkeys(("nm", "nanometre", "nanometer"), 1e-6),
    **dict.fromkeys(
        ("\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "um", "micron", "micrometre", "micrometer"), 1e-3
    ),
    **dict.fromkeys(("mm", "millimetre", "millimeter"), 1.0),
    **dict.fromkeys(("cm", "centimetre", "centimeter"), 10.0),
    **dict.fromkeys(("m", "metre", "meter"), 1000.0),
    **dict.fromkeys(("in", "inch", "inches", '"'), 25.4),
}
MIN_LENGTH, MAX_LENGTH = 1e-12, 1e12

_QUANTITY = re.compile(r"(?P<number>(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?) ?(?P<unit>.*)")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_PIXEL, _PER = "(?:px|pix|pixels?)", "(?: ?/ ?| per )"


def parse_length(text: Any, name: str) -> float:
    """Return the argument `name`, a length such as "10 mm", "2,5 cm" or "50µm"."""
    number, unit = _split_quantity(text, name, "10 mm")
    return check_length(number * _get_unit_size(unit, text, name), name)


def parse_pixel_size(text: Any, name: str = "pixel_size") -> float:
    """Return the argument `name`, such as "0.042 mm", "42 µm/px", or a resolution: "203 px/mm" or "600 dpi"."""
    number, unit = _split_quantity(text, name, "0.042 mm")
    if match := re.fullmatch(f"[dp]pi|{_PIXEL}{_PER}(.+)", unit):
        return check_length(_get_unit_size(match[1] or "in", text, name) / number if number else 0, name)
    return check_length(number * _get_unit_size(re.sub(f"{_PER}{_PIXEL}$", "", unit), text, name), name)


def parse_metadata_pixel_size(value: Any) -> float:
    """Return the value of the metadata key `pixel_size`, in which a number without a unit is in millimetres."""
    text = str(value).strip()
    return parse_pixel_size(f"{text} mm" if text[-1:].isdigit() else text)


def check_length(millimetres: float, name: str) -> float:
    if not MIN_LENGTH <= millimetres <= MAX_LENGTH:
        raise InvalidInput(f"`{name}` must be from {MIN_LENGTH:g} to {MAX_LENGTH:g} mm, got {millimetres:g} mm")
    return millimetres


def _split_quantity(text: Any, name: str, example: str) -> tuple[float, str]:
    match = _QUANTITY.fullmatch(" ".join(unicodedata.normalize("NFKC", str(text)[:100]).lower().split()))
    if not match or not match["unit"]:
        raise InvalidInput(f'`{name}` must be a positive number with a unit, such as "{example}", got {text!r:.60}')
    if _THOUSANDS_OR_DECIMAL.fullmatch(match["number"]):
        raise InvalidInput(f"`{name}` is ambiguous: the comma in {text!r} may mark decimals or thousands")
    return float(match["number"].replace(",", ".")), match["unit"].removesuffix(".")


def get_millimetres(unit: str) -> float:
    """Return the length of the lower-case `unit`, a symbol or a singular or plural name, or 0 if it is unknown."""
    return MILLIMETRES_PER_UNIT.get(unit) or MILLIMETRES_PER_UNIT.get(
        unit.removesuffix("s") if len(unit) > 3 else "", 0
    )


def _get_unit_size(unit: str, text: Any, name: str) -> float:
    if not (size := get_millimetres(unit)):
        raise InvalidInput(f"the unit of `{name}` must be one of nm, µm, um, mm, cm, m and in, got {text!r:.60}")
    return size
