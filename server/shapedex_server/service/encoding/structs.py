"""Conversion between Python's JSON values and `google.protobuf.Struct`, whose only number type is the double."""

import base64
import json
import math
from collections.abc import Mapping
from typing import Any

from google.protobuf.struct_pb2 import ListValue, Struct, Value

_MAX_EXACT_INTEGER = 2**53


def to_json_text(message: Struct | Value | Mapping[str, Struct]) -> str:
    """Return `message` as JSON, in which integral numbers are integers."""
    return json.dumps(_from_struct_value(ListValue(values=[message])[0] if isinstance(message, Value) else message))


def to_struct_value(value: Any) -> Any:
    """Return `value` in types that `Struct` represents without loss. Anything else becomes a string."""
    match value:
        case None | bool() | str():
            return value
        case int():
            return value if abs(value) <= _MAX_EXACT_INTEGER else str(value)
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case Mapping():
            return {str(key): to_struct_value(item) for key, item in value.items()}
        case list() | tuple():
            return [to_struct_value(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _from_struct_value(value: Any) -> Any:
    if isinstance(value, Struct | Mapping):
        return {key: _from_struct_value(item) for key, item in sorted(value.items())}
    if isinstance(value, ListValue):
        return [_from_struct_value(item) for item in value.items()]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER else value
