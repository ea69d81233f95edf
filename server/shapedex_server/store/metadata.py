"""Stored metadata, and the relations in which `where` and `across` see its keys as columns."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_server.store.database import Cursor
from shapedex_server.store.metadata_columns import (
    build_key_columns,
    fold_name,
    infer_key_types,
    normalize_text,
    widen_types,
)
from shapedex_server.store.sql.hints import get_column_types, quote_identifier

MAX_KEYS = 2000

_DIRECTORY_NAME = r"nullif(regexp_extract(path, '([^/\\]*)[/\\][^/\\]*$', 1), '')"
_FILE_COLUMNS = {"image": "path", "folder": _DIRECTORY_NAME, "source": "source", "page": "page"}
_SHAPE_NAMES = "id image_id name x y width height area radius holes touches_border sax_word sax_shift sax_error"
_SHAPE_COLUMNS = {name: f"base.{name}" for name in [*_SHAPE_NAMES.split(), "series", "metadata"]} | _FILE_COLUMNS
_IMAGE_COLUMNS = {name: f"base.{name}" for name in ("id", "width", "height", "metadata")} | _FILE_COLUMNS
# A metadata key of the same name takes precedence over these, because it could be filtered on before they existed.
_NEWER_SHAPE_COLUMNS = ("confidence", "review_reason", "segmentation_method", "external_id", "pixel_size", "size")
_IDENTIFYING_COLUMNS = {"id", "image_id", "name", "image", "metadata"}
_NAME_COLUMNS = {"name", "image", "folder"}
_SQL_TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", str: "VARCHAR"}


def update_metadata_types(cursor: Cursor, collection_id: int, documents: Iterable[str | None]) -> None:
    """Record the keys of the JSON objects `documents`, each with the narrowest SQL type for its values so far."""
    if not (distinct_documents := set(filter(None, documents))):
        return
    old_types = _read_metadata_types(cursor, collection_id)
    types = dict(old_types)
    for document in distinct_documents:
        for key, value in json.loads(document).items():
            if value is not None and types.setdefault(key, sql_type := _infer_sql_type(value)) != sql_type:
                types[key] = widen_types([types[key], sql_type])
    if len(types) > MAX_KEYS:
        raise LimitExceeded(f"metadata: the collection would have {len(types):,} keys; the limit is {MAX_KEYS:,}")
    if types != old_types:
        query = f"UPDATE collections SET metadata_types = ? WHERE id = {collection_id}"
        cursor.execute(query, [json.dumps(types, sort_keys=True)])


def _infer_sql_type(value: Any) -> str:
    return "DOUBLE" if type(value) is int and abs(value) >= 2**63 else _SQL_TYPES.get(type(value), "VARCHAR")


def _read_metadata_types(cursor: Cursor, collection_id: int) -> dict[str, str]:
    rows = cursor.execute(f"SELECT metadata_types FROM collections WHERE id = {collection_id}").fetchall()
    return json.loads(rows[0][0]) if rows else {}


def infer_shape_metadata_types(cursor: Cursor, collection_id: int) -> dict[str, str]:
    """Return the SQL type of the values that each metadata key now has among a collection's shapes."""
    source = f"shapes base WHERE collection_id = {collection_id}"
    return infer_key_types(cursor, source, _read_metadata_types(cursor, collection_id))


def build_shapes_relation(cursor: Cursor, collection_id: int, condition: str = "") -> str:
    """Return a SELECT of a collection's shapes, with their images' paths and a column for each metadata key.

    The keys that the user's `condition` names are typed for it, and it is rejected if it would cast them unsafely.
    """
    source = f"shapes base LEFT JOIN images ON images.id = base.image_id WHERE base.collection_id = {collection_id}"
    types = _read_metadata_types(cursor, collection_id)
    keys = set(map(fold_name, types))
    newer = {f"builtin_{name}" if name in keys else name: f"base.{name}" for name in _NEWER_SHAPE_COLUMNS}
    return _build_relation(cursor, _SHAPE_COLUMNS | newer, types, source, condition)


def build_images_relation(cursor: Cursor, collection_id: int, condition: str = "") -> str:
    """Return a SELECT of a collection's images, with a column for each metadata key.

    The keys that the user's `condition` names are typed for it, and it is rejected if it would cast them unsafely.
    """
    source = f"images base WHERE collection_id = {collection_id}"
    return _build_relation(cursor, _IMAGE_COLUMNS, _read_metadata_types(cursor, collection_id), source, condition)


def _build_relation(cursor: Cursor, columns: dict[str, str], types: dict[str, str], source: str, condition: str) -> str:
    """Return a SELECT of the built-in `columns` and the metadata keys in `types`, from `source`.

    A key with the name of a built-in column becomes `metadata_KEY`, and that column becomes `builtin_KEY` unless it
    identifies the row.
    """
    conflicts = set(map(fold_name, types)) - _IDENTIFYING_COLUMNS
    expressions = {
        f"builtin_{name}" if name in conflicts else name: normalize_text(value, condition)
        if name in _NAME_COLUMNS
        else value
        for name, value in columns.items()
    } | build_key_columns(cursor, source, types, columns, condition)
    select_list = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in expressions.items())
    return f"SELECT {select_list} FROM {source}"


def read_labels_across(cursor: Cursor, collection_ids: Sequence[int], column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of the shapes whose `column` is not NULL, and for each a positive int32 rank of its value.

    For "image", each page is one value, and so is each shape without an image. Metadata strings are compared
    without case, surrounding spaces and differences in Unicode normalization.
    """
    queries, name = [], fold_name(column)
    for collection_id in dict.fromkeys(collection_ids):
        relation = build_shapes_relation(cursor, collection_id, f"lower({quote_identifier(column)})")
        types = get_column_types(cursor, relation)
        if name not in types:
            raise InvalidInput(f"across: there is no column or metadata key {column!r}; there are {', '.join(types)}")
        value = "coalesce(image_id, -id)" if name == "image" else quote_identifier(name)
        if types[name].startswith("VARCHAR") and name not in _SHAPE_COLUMNS:
            value = f"nfc_normalize(lower(trim({value})))"
        queries.append(f"SELECT id, {value} AS value FROM ({relation})")
    columns = cursor.execute(f"""
        SELECT id, dense_rank() OVER (ORDER BY value)::INTEGER AS label
        FROM ({" UNION ALL ".join(queries)}) WHERE value IS NOT NULL
    """).fetchnumpy()
    return np.asarray(columns["id"]), np.asarray(columns["label"])
