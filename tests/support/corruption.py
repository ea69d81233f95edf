"""Corruption of a closed store's file."""

import duckdb

HEADER_BYTES, BLOCK_BYTES = 3 * 4096, 256 << 10


def corrupt_series_block(path):
    """Overwrite 8 bytes of a block that contains only series."""
    with duckdb.connect(path, read_only=True) as connection:
        [(block_id, *_), *_] = connection.sql("""
            SELECT block_id FROM pragma_storage_info('shapes') WHERE block_id >= 0
            GROUP BY block_id HAVING bool_and(column_name = 'series' AND segment_type = 'FLOAT') ORDER BY block_id
        """).fetchall()
    with path.open("r+b") as file:
        file.seek(HEADER_BYTES + block_id * BLOCK_BYTES + 1000)
        file.write(b"damaged!")
