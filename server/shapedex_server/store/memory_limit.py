"""DuckDB's memory limit, which is small unless the store has rows that need more."""

from pathlib import Path

import duckdb

BASE_LIMIT_BYTES = 512_000_000
"""Queries read the index, so DuckDB need not cache the tables too."""

_VECTOR_SIZE, _ROW_GROUP_SIZE = 2048, 16384
# A filter on 0.3 GB of metadata needed 1 to 2 GB: buffer sizes are powers of two, and JSON is parsed into a tree.
_COPIES_PER_VALUE = 8


def update_memory_limit(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Set the limit so that `connection` can scan and copy the widest rows of the store at `path`.

    DuckDB decompresses thousands of rows at once, whatever their size.
    """
    [(row_count,)] = connection.execute(
        "SELECT (SELECT count(*) FROM shapes) + (SELECT count(*) FROM images)"
    ).fetchall()
    vector_bytes = path.stat().st_size * _VECTOR_SIZE // max(row_count, _VECTOR_SIZE)
    metadata_bytes = max(_estimate_metadata_bytes(connection, table) for table in ("shapes", "images"))
    limit = _COPIES_PER_VALUE * (vector_bytes // 2 + metadata_bytes)
    if limit > BASE_LIMIT_BYTES // 2:
        with duckdb.connect() as defaults:  # Its limit is 80% of the machine's or the container's memory.
            [(max_limit,)] = defaults.sql("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
        limit = min(BASE_LIMIT_BYTES + limit, max_limit)
    connection.execute(f"SET GLOBAL memory_limit = '{max(limit, BASE_LIMIT_BYTES)}B'")


def _estimate_metadata_bytes(connection: duckdb.DuckDBPyConnection, table: str) -> int:
    """Return an upper bound on the metadata in one row group of `table`, from the column's statistics."""
    for (row_id,) in connection.execute(f"SELECT rowid FROM {table} LIMIT 1").fetchall():
        [(statistics,)] = connection.execute(f"SELECT stats(metadata) FROM {table} WHERE rowid = {row_id}").fetchall()
        bound = _ROW_GROUP_SIZE * statistics.get("max_string_length", 0)
        return min(bound, statistics.get("total_string_length", bound))
    return 0
