"""Cursors that see only some collections, for tokens with a scope."""

import weakref
from collections.abc import Collection

import duckdb

from shapedex_server.store.connection import CATALOG

_SHARED_TABLES = {"shapedex"}  # The format version and the id counters.
_scoped_cursors = weakref.WeakSet[duckdb.DuckDBPyConnection]()


def restrict_cursor(cursor: duckdb.DuckDBPyConnection, collection_ids: Collection[int]) -> None:
    """Shadow each table and view, on the new `cursor`, with a temporary view of the rows of `collection_ids`.

    A table that has no column by which its rows can be attributed to a collection appears empty.
    """
    ids = f"({', '.join(['NULL', *map(str, collection_ids)])})"
    conditions = {
        "collection_id": f"collection_id IN {ids}",
        "shape_id": f"shape_id IN (SELECT id FROM {CATALOG}.main.shapes WHERE collection_id IN {ids})",
        "image_id": f"image_id IN (SELECT id FROM {CATALOG}.main.images WHERE collection_id IN {ids})",
    }
    overrides = {"collections": f"id IN {ids}"} | dict.fromkeys(_SHARED_TABLES, "true")
    tables = cursor.execute(
        f"SELECT table_name, list(column_name) FROM duckdb_columns() WHERE database_name = '{CATALOG}' "
        "AND NOT internal GROUP BY ALL"
    ).fetchall()
    statements = []
    for table, columns in tables:
        condition = overrides.get(table) or next((conditions[name] for name in conditions if name in columns), "false")
        statements.append(f'CREATE TEMP VIEW "{table}" AS FROM {CATALOG}.main."{table}" WHERE {condition}')
    cursor.execute(";".join(statements)).fetchall()
    _scoped_cursors.add(cursor)


def is_scoped(cursor: duckdb.DuckDBPyConnection) -> bool:
    """Return whether `cursor` is restricted. If so, users' SQL must not run on it, but on a copy of its visible rows.

    A view is no security barrier: SQL can name the underlying table, and DuckDB may evaluate a condition on hidden rows
    and quote one in an error message.
    """
    return cursor in _scoped_cursors
