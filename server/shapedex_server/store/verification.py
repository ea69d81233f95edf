"""A full check of a store: every block's checksum, and the invariants between its tables."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import duckdb

from shapedex_proto.common.errors import NotFound
from shapedex_server.store.connection import CATALOG, connect_file, validate_store_file
from shapedex_server.store.corruption import CorruptionError, translate_disk_errors
from shapedex_server.store.memory_limit import update_memory_limit

_ID_TABLES = {"collections": "collection", "images": "image", "shapes": "shape", "annotations": "annotation"}

# Each query counts the rows that violate an invariant of every store format.
_VIOLATIONS = {
    "images belong to no collection": "FROM images WHERE collection_id NOT IN (SELECT id FROM collections)",
    "shapes belong to no collection": "FROM shapes WHERE collection_id NOT IN (SELECT id FROM collections)",
    "shapes belong to a missing image": "FROM shapes WHERE image_id > 0 AND image_id NOT IN (SELECT id FROM images)",
    "signatures belong to a missing image": "FROM signatures WHERE image_id NOT IN (SELECT id FROM images)",
    "collections repeat a name": "FROM collections QUALIFY row_number() OVER (PARTITION BY name) > 1",
    "shapes have invalid metadata": "FROM shapes WHERE NOT json_valid(metadata)",
    "shapes have an invalid series": """
        FROM shapes JOIN collections ON collections.id = collection_id
        WHERE len(series) != length OR list_count(series) != length OR NOT isfinite(list_sum(series))
    """,
}


class StoreContents(NamedTuple):
    collection_count: int
    image_count: int
    shape_count: int


def verify_file(path: Path) -> StoreContents:
    """Verify the store or backup at `path`, which no process has open for writing. The file is not modified."""
    if not path.exists():
        raise NotFound(f"there is no file {path}")
    with translate_disk_errors(f"{path} cannot be read", path):
        validate_store_file(path)
        with connect_file(path, read_only=True) as connection:
            update_memory_limit(connection, path)
            return verify_tables(connection, path)


def verify_tables(
    cursor: duckdb.DuckDBPyConnection, path: Path, report_progress: Callable[[int, int], None] = lambda *_: None
) -> StoreContents:
    """Read every value through `cursor`, and return the row counts, or raise a `StoreError` that names `path`.

    DuckDB compares a block's checksum when it reads the block from disk, so `cursor` must have none in its cache.
    `report_progress` receives the number of tables read and their total.
    """
    tables = cursor.execute(f"SELECT table_name FROM duckdb_tables() WHERE database_name = '{CATALOG}'").fetchall()
    row_counts = {}
    for index, (table,) in enumerate(tables):
        report_progress(index, len(tables))
        row_counts[table] = cursor.execute(f'SELECT count(*), max(hash(COLUMNS(*))) FROM "{table}"').fetchall()[0][0]
    if missing := {"shapedex", "collections", "images", "shapes", "signatures"} - row_counts.keys():
        raise CorruptionError(path, f"it lacks the tables {', '.join(sorted(missing))}")
    violations = dict(_VIOLATIONS)
    for table in _ID_TABLES.keys() & row_counts.keys():
        next_id = f"(SELECT min(next_{_ID_TABLES[table]}_id) FROM shapedex)"
        violations[f"ids of {table} are repeated"] = f"SELECT id FROM {table} GROUP BY id HAVING count(*) > 1"
        violations[f"ids of {table} have not been allocated"] = f"FROM {table} WHERE id >= {next_id}"
    counts = {
        text: cursor.execute(f"SELECT count(*) FROM ({query})").fetchall()[0][0] for text, query in violations.items()
    }
    if problems := [f"{count:,} {description}" for description, count in counts.items() if count]:
        raise CorruptionError(path, "; ".join(problems))
    report_progress(len(tables), len(tables))
    return StoreContents(row_counts["collections"], row_counts["images"], row_counts["shapes"])
