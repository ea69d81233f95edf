"""The current schema, and the migrations from older store formats."""

import json
from collections.abc import Callable
from typing import cast

import numpy as np
from arro3.core import RecordBatchReader
from duckdb import DuckDBPyConnection

from shapedex_server.contours.measurements import measure_outlines
from shapedex_server.store.arrow import register_table, split_outline_column, to_string_array
from shapedex_server.store.scales import update_sizes
from shapedex_server.store.scripts import read_macros, read_script

FORMAT_VERSION = 2

_ROWS_PER_BATCH = 16384


def create_schema(connection: DuckDBPyConnection) -> None:
    """Create the tables and macros of an empty store, in one transaction."""
    connection.execute(f"""
        BEGIN; {read_script("schema.sql")} {read_macros()}
        INSERT INTO shapedex
            (format_version, next_collection_id, next_image_id, next_shape_id, next_annotation_id, store_id)
        VALUES ({FORMAT_VERSION}, 1, 1, 1, 1, uuid()); COMMIT
    """)


def migrate_store(connection: DuckDBPyConnection, version: int) -> None:
    """Convert a store of the older format `version` to the current one, and reinstall its macros, atomically."""
    connection.begin()
    for step_version in range(version, FORMAT_VERSION):
        MIGRATIONS[step_version](connection)
    connection.execute(f"{read_macros()} UPDATE shapedex SET format_version = {FORMAT_VERSION}")
    connection.commit()


def _migrate_format_1(connection: DuckDBPyConnection) -> None:
    """Add format 2's columns and tables, and derive annotations from the metadata that was provided with files."""
    connection.execute(f"""
        ALTER TABLE shapedex ADD COLUMN next_annotation_id BIGINT;
        ALTER TABLE shapedex ADD COLUMN store_id VARCHAR;
        ALTER TABLE shapedex ADD COLUMN last_backup_time DOUBLE;
        ALTER TABLE shapedex ADD COLUMN file_epoch VARCHAR;
        ALTER TABLE shapedex ADD COLUMN log_epoch VARCHAR;
        ALTER TABLE images ADD COLUMN file_size BIGINT;
        ALTER TABLE collections ADD COLUMN uuid VARCHAR;
        ALTER TABLE collections ADD COLUMN is_temporary BOOLEAN DEFAULT false;
        ALTER TABLE shapes ADD COLUMN confidence DOUBLE DEFAULT 1;
        ALTER TABLE shapes ADD COLUMN review_reason VARCHAR;
        ALTER TABLE shapes ADD COLUMN segmentation_method VARCHAR;
        ALTER TABLE shapes ADD COLUMN external_id VARCHAR;
        ALTER TABLE shapes ADD COLUMN pixel_size DOUBLE;
        ALTER TABLE shapes ADD COLUMN feret_length DOUBLE;
        ALTER TABLE shapes ADD COLUMN feret_breadth DOUBLE;
        ALTER TABLE shapes ADD COLUMN perimeter DOUBLE;
        ALTER TABLE shapes ADD COLUMN hole_area DOUBLE;
        ALTER TABLE shapes ADD COLUMN manual_pixel_size DOUBLE;
        ALTER TABLE shapes ADD COLUMN default_pixel_size DOUBLE;
        ALTER TABLE shapes ADD COLUMN size
            STRUCT(length DOUBLE, breadth DOUBLE, perimeter DOUBLE, area DOUBLE, net_area DOUBLE);
        ALTER TABLE receipts ADD COLUMN request_digest VARCHAR;
        {read_script("schema.sql")}
        UPDATE collections SET uuid = uuid();
        INSERT INTO annotations BY NAME
        SELECT row_number() OVER (ORDER BY id) AS id, collection_id, id AS image_id, true AS is_page, metadata
        FROM images WHERE metadata IS NOT NULL
    """)
    [(next_id, shape_id_limit)] = connection.execute(
        "SELECT (SELECT count(*) + 1 FROM annotations), next_shape_id FROM shapedex"
    ).fetchall()
    # An outline file's shapes also have the file's own values, so their annotations are from the table's rows.
    query = "SELECT id, metadata_by_name FROM images WHERE width IS NULL AND metadata_by_name IS NOT NULL"
    tables = {image_id: json.loads(text) for image_id, text in connection.execute(query).fetchall()}
    for first_id in range(0, shape_id_limit, _ROWS_PER_BATCH):
        _measure_shapes(connection, f"shapes.id BETWEEN {first_id} AND {first_id + _ROWS_PER_BATCH - 1}")
        patches = {}
        for shape_id, image_id, name, is_raster, shape_text, image_text in connection.execute(f"""
            SELECT s.id, i.id, name, i.width IS NOT NULL, coalesce(s.metadata, '{{}}'), coalesce(i.metadata, '{{}}')
            FROM shapes s JOIN images i ON i.id = image_id
            WHERE s.id BETWEEN {first_id} AND {first_id + _ROWS_PER_BATCH - 1} ORDER BY s.id
        """).fetchall():
            patch = _diff_metadata(shape_text, image_text) if is_raster else tables.get(image_id, {}).get(name)
            if patch:
                patches[shape_id] = json.dumps(patch, ensure_ascii=False)
        if patches:
            ids, shape_ids = next_id + np.arange(len(patches)), np.array(list(patches))
            register_table(
                connection, "patches", id=ids, shape_id=shape_ids, metadata=to_string_array(patches.values())
            )
            connection.execute("""
                INSERT INTO annotations BY NAME
                SELECT p.*, collection_id, image_id FROM patches p JOIN shapes s ON s.id = shape_id ORDER BY p.id
            """)
            next_id += len(patches)
    connection.execute(f"UPDATE shapedex SET next_annotation_id = {next_id}, store_id = uuid()")


def _measure_shapes(connection: DuckDBPyConnection, condition: str) -> None:
    """Fill the extents and the sizes of the format 1 shapes that satisfy `condition`."""
    ids, documents, measurements = list[int](), list[str | None](), []
    query = f"SELECT id, metadata::VARCHAR AS metadata, outline FROM shapes WHERE {condition} AND area IS NOT NULL"
    for batch in RecordBatchReader.from_arrow(connection.sql(query)):
        ids += batch.column("id").to_pylist()
        documents += batch.column("metadata").to_pylist()
        measurements.append(measure_outlines(cast("list[np.ndarray]", split_outline_column(batch, "outline"))))
    if ids:
        columns = {f"new_{name}": np.concatenate(measurements)[name] for name in ("length", "breadth", "perimeter")}
        register_table(connection, "patches", id=np.array(ids), **columns)
        connection.execute(f"""
            UPDATE shapes SET feret_length = new_length, feret_breadth = new_breadth, perimeter = new_perimeter,
                hole_area = if(holes = 0, 0, NULL)
            FROM patches WHERE shapes.id = patches.id AND {condition}
        """)
        update_sizes(connection, dict(zip(ids, documents, strict=True)))


def _diff_metadata(shape_text: str, image_text: str) -> dict:
    """Return the patch that converts the JSON object `image_text` to `shape_text`."""
    shape, image = json.loads(shape_text), json.loads(image_text)
    return {key: shape.get(key) for key in image | shape if repr(shape.get(key)) != repr(image.get(key))}


MIGRATIONS: dict[int, Callable[[DuckDBPyConnection], None]] = {1: _migrate_format_1}
"""For each older format version, the function that converts it to the next."""
