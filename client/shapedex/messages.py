"""Conversion of Python arguments to protobuf fields, JSON and arrays, with errors that name the argument."""

import datetime
import decimal
import json
import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
from google.protobuf.message import Message

from shapedex_proto.common.errors import InvalidInput

MISSING_VALUE_TYPES = ("NAType", "NaTType", "MaskedConstant")
"""The class names of the missing values of pandas and numpy.ma, so that neither has to be imported."""

_OPTION_MESSAGES = ("options", "pairing", "ranking", "tracing")
_NARROW_FLOAT_TYPES = {"float16": np.float16, "halffloat": np.float16} | dict.fromkeys(
    ("float32", "float", "float[pyarrow]"), np.float32
)
"""By the lower-case name of a pandas, Polars or Arrow type."""


def set_fields[M: Message](message: M, **arguments: Any) -> M:
    """Set a field for each argument that is not None, and return `message`.

    The field is in `message` or in one of its option messages. An enum field accepts the last word of a value's name,
    such as "zscore". A value that the enum lacks is written to the string field `<name>_name`, if there is one.
    """
    for name, value in arguments.items():
        if value is None:
            continue
        parent_name, field, choices = _find_field(message.DESCRIPTOR, name)
        parent = getattr(message, parent_name) if parent_name else message
        if choices:
            text = value.lower() if isinstance(value, str) else ""
            if text in choices:
                value = choices[text]
            elif text and hasattr(parent, f"{name}_name"):
                name, value = f"{name}_name", text
            else:
                raise InvalidInput(f"`{name}` must be one of {', '.join(map(repr, choices))}, got {value!r}")
        try:
            if field.is_repeated:
                getattr(parent, name).extend(value)
            else:
                setattr(parent, name, bool(value) if isinstance(value, np.bool_) else value)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"`{name}` cannot be {value!r}: {error}") from None
    return message


@cache
def _find_field(descriptor: Any, name: str) -> tuple[str, Any, dict[str, int]]:
    """Return the name of the submessage that has a field ("" for the top level), the field, and its enum values."""
    parents = {field.name: field.message_type for field in descriptor.fields if field.name in _OPTION_MESSAGES}
    for parent_name, parent in ({"": descriptor} | parents).items():
        if field := parent.fields_by_name.get(name):
            values = field.enum_type.values[1:] if field.enum_type else ()
            return parent_name, field, {value.name.rpartition("_")[2].lower(): value.number for value in values}
    raise TypeError(f"{descriptor.name} has no field {name!r}")


def to_json(value: Any, name: str) -> str:
    """Serialise the argument `name`. Dates become ISO 8601 strings, and byte strings are decoded as UTF-8."""
    try:
        return json.dumps(value, default=_to_json_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"`{name}` cannot be stored: {error}") from None


def to_records(frame: Any) -> list[dict[str, Any]]:
    """Return the rows of a pandas or Polars data frame."""
    names = list(frame.columns)
    if len(set(names)) < len(names):
        raise InvalidInput(f"`metadata` must have distinct column names, got {names}")
    return [dict(zip(names, row, strict=True)) for row in zip(*(to_values(frame[name]) for name in names), strict=True)]


def to_values(column: Any) -> list[Any]:
    """Return the elements of a sequence, a NumPy array, or a pandas or Polars series, without widening float32."""
    if isinstance(column, np.ndarray):
        return column.tolist() if column.dtype.kind in "biuU" or column.dtype == np.float64 else list(column)
    values = (
        column.to_pylist()
        if hasattr(column, "to_pylist")
        else column.to_list()
        if hasattr(column, "to_list")
        else list(column)
    )
    if narrow_type := _NARROW_FLOAT_TYPES.get(str(getattr(column, "dtype", getattr(column, "type", ""))).lower()):
        return [narrow_type(value) if isinstance(value, float) else value for value in values]
    return values


def to_real_array(value: Any, name: str) -> np.ndarray:
    """Convert the argument `name` to an array of integers or floats."""
    if type(value) is np.ndarray and value.dtype.kind in "fiu":
        return value
    try:
        array = np.asarray(value)
        array = array.astype(np.float64) if array.dtype == object else array
    except TypeError, ValueError, OverflowError:
        raise InvalidInput(f"{name} must be an array of numbers with rows of equal length") from None
    if _has_masked_values(value):
        raise InvalidInput(f"{name} has masked values: fill them, or remove the rows that contain them")
    if array.dtype.kind not in "fiu":
        raise InvalidInput(f"{name} must contain real numbers, got dtype {array.dtype}")
    return array


def _has_masked_values(value: Any) -> bool:
    """Return whether `value`, or a row of it, has a masked element, which `np.asarray` would expose."""
    rows = value if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray) else [value]
    return any(hasattr(row, "filled") and np.ma.is_masked(row) for row in rows)


def _to_json_value(value: Any) -> Any:
    if type(value).__name__ in MISSING_VALUE_TYPES:
        return None
    match value:
        case np.datetime64():
            date = value.astype("M8[D]") if np.datetime_data(value.dtype)[0] in "YMW" else value
            return None if np.isnat(date) else str(np.datetime_as_string(date, "auto"))
        case np.floating():  # The shortest decimal that identifies it: float32 0.2 is not 0.20000000298.
            return float(np.format_float_scientific(value))
        case bytes() | bytearray():
            return value.decode()
        case np.ndarray():
            return to_values(value) if value.ndim else value[()]
        case np.generic() if not isinstance(value, np.timedelta64):
            return value.item()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case decimal.Decimal():
            return _convert_decimal(value)
        case PurePath() | uuid.UUID():
            return str(value)
        case Mapping():
            return dict(value)
    raise TypeError(f"{type(value).__name__} is not supported; convert it to a number, a string or a list")


def _convert_decimal(value: decimal.Decimal) -> int | float:
    if not value.is_finite() or (decimal.Decimal(repr(float(value))) == value and abs(value) < 2**53):
        return float(value)
    if value != value.to_integral_value():
        raise ValueError(f"{value} has more digits than float64 stores; convert it to a float or a string")
    return int(value)
