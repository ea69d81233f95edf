"""Parsing and serialization of metadata as JSON."""

import json
from typing import Any

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_server.readers.limits import MAX_METADATA_DEPTH

MAX_METADATA_BYTES = 1 << 20


def parse_metadata(text: str, field: str = "metadata", max_length: int = MAX_METADATA_BYTES) -> dict[str, Any]:
    """Parse the JSON object `text`, which may be empty, of at most `max_length` characters. Errors name `field`."""
    if len(text) > max_length:
        raise LimitExceeded(f"{field} is {len(text):,} characters long; the limit is {max_length:,}")
    try:
        value = json.loads(text or "{}")
        is_too_deep = (
            text.count("{") + text.count("[") > MAX_METADATA_DEPTH and _measure_depth(value) > MAX_METADATA_DEPTH
        )
    except RecursionError:
        is_too_deep = True
    except ValueError as error:
        raise InvalidInput(f"{field} is not valid JSON: {error}") from None
    if is_too_deep:
        raise LimitExceeded(f"{field} is nested more than {MAX_METADATA_DEPTH} levels deep")
    if not isinstance(value, dict):
        raise InvalidInput(f"{field} must be a mapping of names to values, got {text[:40]}")
    return value


def serialize_metadata(metadata: dict[str, Any]) -> str | None:
    """Return `metadata` as compact JSON, or None if it is empty. Values of None and NaN are omitted as missing."""
    present = {key: value for key, value in metadata.items() if value is not None and value == value}
    try:
        return json.dumps(present, ensure_ascii=False, separators=(",", ":")).encode().decode() if present else None
    except UnicodeError as error:
        raise InvalidInput(f"metadata is not valid Unicode: {error}") from None


def _measure_depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(_measure_depth, children), default=0)
