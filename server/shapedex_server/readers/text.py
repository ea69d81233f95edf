"""Parsing of the numbers and JSON values in outline files."""

import json
import math
from contextlib import suppress
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.tables import MISSING_VALUES, to_float
from shapedex_server.readers.limits import MAX_METADATA_DEPTH


def parse_json(text: str, source: str) -> Any:
    """Parse the JSON `text`. `source` names it in the error message."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{source} is not valid JSON: {error}") from None


def sanitize_json(value: Any, depth: int = 0) -> Any:
    """Replace the non-finite floats and lone surrogates in `value`, which `json` parses but the store rejects.

    `depth` is the nesting level of `value`.
    """
    if depth > MAX_METADATA_DEPTH:
        raise InvalidInput(f"metadata is nested more than {MAX_METADATA_DEPTH} levels deep")
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {sanitize_json(key): sanitize_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [sanitize_json(item, depth + 1) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def parse_metadata(text: str, source: str) -> dict[str, Any]:
    """Parse `text`, the JSON object with an exported shape's metadata. `source` names it in the error message."""
    metadata = parse_json(text, source) if text.strip() else {}
    if not isinstance(metadata, dict):
        raise InvalidInput(f"{source} is not a JSON object")
    return sanitize_json(metadata)


def parse_pixel_size(value: Any) -> float | None:
    """Return the exported pixel size `value` in mm, or None unless it is a positive finite number."""
    try:
        return float(value) if 0 < float(value) < np.inf else None
    except TypeError, ValueError, OverflowError:
        return None


def parse_hole_count(value: Any) -> int:
    """Parse `value`, an exported shape's `holes` as a number or as text. An empty value is 0."""
    text = str(value or 0).strip().removesuffix(".0") or "0"
    if not (text.isdecimal() and len(text) < 10):
        raise InvalidInput(f"`holes` must be a non-negative integer, got {text[:40]!r}")
    return int(text)


def parse_numbers(tokens: list[str], location: str) -> np.ndarray:
    """Parse `tokens` to float64, with NaN for missing values. A comma is a decimal mark. `location` prefixes errors."""
    try:
        return np.array(tokens, np.float64)
    except ValueError:
        return np.array([_parse_number(token, location) for token in tokens])


def _parse_number(token: str, location: str) -> float:
    try:
        return math.nan if token.strip().lower() in MISSING_VALUES else to_float(token)
    except ValueError:
        raise InvalidInput(f"{location}: {token[:40]!r} is not a number") from None


def parse_points(value: Any, name: str) -> np.ndarray:
    """Convert `value`, `[[x, y, ...], ...]` or `[x, y, x, y, ...]`, to `(m, 2)` float64. `name` prefixes errors."""
    with suppress(TypeError, ValueError, OverflowError):
        points = np.array(value, np.float64)
        if points.ndim == 1:
            return points.reshape(-1, 2)
        if points.ndim == 2 and points.shape[1] >= 2:
            return np.ascontiguousarray(points[:, :2])
    raise InvalidInput(f"{name}: the coordinates are not a list of x, y pairs")
