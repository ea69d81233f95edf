"""The values of a column or metadata key, as the labels that group shapes."""

import re
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.store.database import Cursor
from shapedex_server.store.metadata import build_shapes_relation
from shapedex_server.store.metadata_columns import fold_name
from shapedex_server.store.sql.hints import get_column_types, quote_identifier

_NATIVE_TYPES = ("BIGINT", "INTEGER", "DOUBLE", "BOOLEAN")


class ShapeLabels(NamedTuple):
    ids: np.ndarray  # The shapes that have a label.
    groups: np.ndarray  # For each of `ids`, an index into `labels`.
    labels: list[Any]  # Ascending.


def read_labels(cursor: Cursor, collection_id: int, key: str) -> ShapeLabels:
    """Group a collection's shapes by the column or metadata key `key`. NULL, NaN and blank text are not labels.

    As for `across`, text is compared without case and surrounding spaces. A group takes its first shape's spelling.
    """
    relation = build_shapes_relation(cursor, collection_id)
    types = get_column_types(cursor, relation)
    name = fold_name(key)
    if name not in types:
        raise InvalidInput(f"`by` must be a column or metadata key, got {key!r}; there are {', '.join(types)}")
    column = quote_identifier(name)
    label = column if types[name] in _NATIVE_TYPES else f"nullif(nfc_normalize(trim({column}::VARCHAR)), '')"
    rows = cursor.execute(f"""
        SELECT arg_min(label, id), list(id) FROM (SELECT id, {label} AS label FROM ({relation}))
        WHERE {"NOT isnan(label)" if types[name] == "DOUBLE" else "label IS NOT NULL"}
        GROUP BY {"label" if types[name] in _NATIVE_TYPES else "lower(label)"}
    """).fetchall()
    rows.sort(key=lambda row: _make_natural_key(row[0]))
    ids = np.array([shape_id for _, group_ids in rows for shape_id in group_ids], np.int64)
    groups = np.repeat(np.arange(len(rows)), [len(group_ids) for _, group_ids in rows])
    return ShapeLabels(ids, groups, [value for value, _ in rows])


def _make_natural_key(label: Any) -> Any:
    """Order the numbers in text by value, so that "site 2" precedes "site 10"."""
    if not isinstance(label, str):
        return label
    return [(len(part), part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", label.lower()))]
