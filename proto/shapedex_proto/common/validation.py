"""Validation of the fields of a request."""

import math
from typing import Any

from google.protobuf.message import Message

from shapedex_proto.common.errors import InvalidInput


def get_checked_field(message: Message, field: str, low: float, high: float = math.inf, default: Any = None) -> Any:
    """Return `field` of `message`, which must be in [`low`, `high`], or `default` if it is unset."""
    if not message.HasField(field):
        return default
    value = getattr(message, field)
    if not low <= value <= high:
        valid_range = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InvalidInput(f"{field} must be {valid_range}, got {value:g}")
    return value
