"""The columns that describe shapes in a result table."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from shapedex.results.base import METADATA_DOCUMENTS, Column, IsoDateColumn, MetadataKeys
from shapedex.shape import ShapeTable, get_parent_name
from shapedex_proto.common.columns import ISO_DATE

_OVERRIDABLE_COLUMNS = ("external_id", "confidence", "review_reason", "segmentation_method", "pixel_size")
"""As in `where`, a metadata key takes such a name, and the built-in column becomes `builtin_NAME`."""


def build_shape_columns(table: ShapeTable, rows: np.ndarray, prefix: str = "") -> dict[str, Column]:
    """Return the columns that identify and flag `rows` of `table`, with `prefix` before each column name."""
    names, images = table.get_texts("names"), select_texts(table, "images", rows)
    parent_names = {image: get_parent_name(image) for image in set(images)}
    return {
        f"{prefix}id": table.ids[rows],
        f"{prefix}name": [names[row] for row in rows.tolist()],
        f"{prefix}image": images,
        f"{prefix}folder": list(map(parent_names.__getitem__, images)),
        f"{prefix}external_id": select_texts(table, "external_ids", rows),
        f"{prefix}confidence": table.confidences[rows],
        f"{prefix}review_reason": select_texts(table, "review_reasons", rows),
    }


def select_texts(table: ShapeTable, field: str, rows: np.ndarray) -> list[str | None]:
    """Return `rows` of the text column `field`, with None for an empty string."""
    texts = table.get_texts(field)
    return [texts[row] or None for row in rows.tolist()]


def append_metadata_columns(
    columns: dict[str, Column], table: ShapeTable, rows_by_prefix: dict[str, np.ndarray], keys: MetadataKeys
) -> dict[str, Column]:
    """Append a column for each prefix and metadata key, or for each of the lower-case `keys`, and return the result."""
    if keys is METADATA_DOCUMENTS:
        return columns | {
            f"{prefix}metadata": select_texts(table, "metadata", rows) for prefix, rows in rows_by_prefix.items()
        }
    documents = table.get_texts("metadata")
    metadata = [
        (prefix, key, column)
        for prefix, rows in (rows_by_prefix.items() if any(documents) else ())
        for key, column in _decode_metadata(documents, rows, keys).items()
    ]
    return merge_metadata_columns(columns, metadata)


def merge_metadata_columns[Value](
    columns: dict[str, Value], metadata: Iterable[tuple[str, str, Value]]
) -> dict[str, Value]:
    """Return the built-in `columns`, followed by each `(prefix, key, column)` of `metadata` under a unique name."""
    used_names, builtin_names = set(columns), set(columns)
    for prefix, key, column in metadata:
        if key.lower() in _OVERRIDABLE_COLUMNS and (name := prefix + key.lower()) in builtin_names:
            builtin_names.remove(name)
            used_names.remove(name)
            columns = {
                f"{prefix}builtin_{key.lower()}" if old == name else old: value for old, value in columns.items()
            }
        while (prefix + key).lower() in used_names:
            key = f"metadata_{key}"
        columns[prefix + key] = column
        used_names.add((prefix + key).lower())
    return columns


def _decode_metadata(documents: Sequence[str], rows: np.ndarray, keys: MetadataKeys) -> dict[str, Column]:
    """Return a column for each key in `rows` of the JSON `documents`. Each distinct document is parsed once."""
    codebook: dict[str, int] = {}
    codes = np.array([codebook.setdefault(document, len(codebook)) for document in documents], np.intp)[rows]
    used_codes, codes = np.unique(codes, return_inverse=True)
    records = [json.loads(document or "{}") for document in map(list(codebook).__getitem__, used_codes.tolist())]
    columns = {}
    for key in dict.fromkeys(key for record in records for key in record if keys is None or key.lower() in keys):
        values = [record.get(key) for record in records]
        array = _to_typed_array(values)[codes]
        column_type = IsoDateColumn if _are_dates(values) else list
        columns[key] = column_type(array.tolist()) if array.dtype == object else array
    return columns


def _to_typed_array(values: list[Any]) -> np.ndarray:
    """Convert `values` to one type that represents them all exactly: JSON text if there is no other.

    The dtype is object for strings, lists, integers beyond int64, and integers or booleans with None.
    """
    present = [value for value in values if value is not None]
    value_type = _find_common_type(present)
    if value_type is float or (
        value_type in (int, bool) and len(present) == len(values) and max(map(abs, present)) < 2**63
    ):
        return np.array(values, value_type)
    if value_type is None:
        values = [value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False) for value in values]
    return np.fromiter(values, object, len(values))


def _find_common_type(values: list[Any]) -> type | None:
    """Return the type of all `values`, which are not None, if Arrow has an equivalent."""
    value_types = set(map(type, values))
    if value_types == {int, float}:
        return float if all(abs(value) <= 2**53 for value in values if type(value) is int) else None
    if value_types == {list}:
        items = [item for value in values for item in value if item is not None]
        item_type = _find_common_type(items)
        return list if item_type and (item_type is not int or max(map(abs, items)) < 2**63) else None
    return None if len(value_types) > 1 or dict in value_types else next(iter(value_types), str)


def _are_dates(values: list[Any]) -> bool:
    """Return whether `values` are valid ISO 8601 dates or times, either all with UTC offsets or all without."""
    present = [value for value in values if value is not None]
    if not all(isinstance(value, str) and ISO_DATE.fullmatch(value) for value in present):
        return False
    try:
        return len({datetime.fromisoformat(value).tzinfo is None for value in present}) == 1
    except ValueError:
        return False
