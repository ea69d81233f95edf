"""The `collections` table and the id counters."""

import json
import uuid
from dataclasses import asdict, fields, replace
from typing import Any, Literal

from shapedex_server.segmentation.settings import TracingSettings
from shapedex_server.store.database import Cursor
from shapedex_server.store.settings import CollectionSettings

IMAGE_CHILD_TABLES = ("signatures", "figure_views", "shared_images")
"""The tables whose rows belong to an `image_id`, and have no `collection_id`."""

_COLLECTION_TABLES = ("shapes", "original_shapes", "images", "previous_images", "annotations", "distinct_images")


def allocate_ids(cursor: Cursor, kind: Literal["collection", "image", "shape", "annotation"], id_count: int) -> int:
    """Reserve `id_count` consecutive ids of `kind`, and return the first."""
    counter = f"next_{kind}_id"
    [(first_id,)] = cursor.execute(f"SELECT {counter} FROM shapedex").fetchall()
    cursor.execute(f"UPDATE shapedex SET {counter} = {first_id + id_count}")
    return first_id


def read_collections(cursor: Cursor, name: str | None = None) -> list[CollectionSettings]:
    """Return the settings of all collections, or of the one with `name` if it exists."""
    columns = ", ".join(field.name for field in fields(CollectionSettings))
    rows = cursor.sql(f"SELECT {columns} FROM collections WHERE name = coalesce(?, name)", params=[name]).to_dicts()
    return [replace(CollectionSettings(**row), tracing=_parse_tracing(row["tracing"])) for row in rows]


def read_temporary_collection_ids(cursor: Cursor) -> list[int]:
    return [
        collection_id for (collection_id,) in cursor.sql("SELECT id FROM collections WHERE is_temporary").fetchall()
    ]


def _parse_tracing(text: str) -> TracingSettings:
    tracing = TracingSettings(**json.loads(text))
    region: Any = tracing.region and tuple(tracing.region)
    return replace(tracing, region=region, example_weights=tuple(tracing.example_weights))


def update_tracing(cursor: Cursor, collection_id: int, tracing: TracingSettings) -> None:
    cursor.execute("UPDATE collections SET tracing = ? WHERE id = ?", [json.dumps(asdict(tracing)), collection_id])


def insert_collection(cursor: Cursor, settings: CollectionSettings, is_temporary: bool = False) -> CollectionSettings:
    """Store a new collection, and return `settings` with its id and UUID."""
    settings = replace(settings, id=allocate_ids(cursor, "collection", 1), uuid=str(uuid.uuid4()))
    values = asdict(settings) | {"tracing": json.dumps(asdict(settings.tracing)), "metadata_types": "{}"}
    values["is_temporary"] = is_temporary
    cursor.execute(
        f"INSERT INTO collections BY NAME SELECT {', '.join(f'${name} AS {name}' for name in values)}", values
    )
    return settings


def delete_collection(cursor: Cursor, collection_id: int) -> None:
    in_collection = f"collection_id = {collection_id}"
    for table in IMAGE_CHILD_TABLES:
        cursor.execute(f"DELETE FROM {table} WHERE image_id IN (SELECT id FROM images WHERE {in_collection})")
    cursor.execute(f"DELETE FROM descriptors WHERE shape_id IN (SELECT id FROM shapes WHERE {in_collection})")
    for table in _COLLECTION_TABLES:
        cursor.execute(f"DELETE FROM {table} WHERE {in_collection}")
    cursor.execute(f"DELETE FROM collections WHERE id = {collection_id}")


def count_contents(cursor: Cursor, collection_id: int) -> tuple[int, int]:
    """Return the number of shapes and the number of images in a collection."""
    counts = (f"(SELECT count(*) FROM {table} WHERE collection_id = {collection_id})" for table in ("shapes", "images"))
    return cursor.execute(f"SELECT {', '.join(counts)}").fetchall()[0]
