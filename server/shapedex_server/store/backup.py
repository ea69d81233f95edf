"""Consistent copies of the store, without the space of deleted rows."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from shapedex_server.store.connection import CATALOG, attach_file
from shapedex_server.store.corruption import translate_disk_errors
from shapedex_server.store.database import Cursor, Store
from shapedex_server.store.disk_space import create_scratch_directory
from shapedex_server.store.sql.watchdog import Watchdog


@contextmanager
def create_temporary_copy(store: Store, is_cancelled: Callable[[], bool]) -> Iterator[Path]:
    """Yield the path of a closed copy of `store` in its work directory, and delete the copy afterwards.

    Writes may continue during the copy. It is interrupted once `is_cancelled` returns true.
    """
    with (
        translate_disk_errors(f"{store.path} cannot be copied", store.path),
        create_scratch_directory(store.work_directory) as directory,
    ):
        path, alias = directory / "copy.duckdb", f"copy_{os.urandom(8).hex()}"
        with store.open_cursor() as cursor:
            attach_file(cursor, path, alias)
            try:
                with Watchdog(math.inf, is_cancelled) as watchdog:
                    watchdog.abort_callbacks.append(cursor.interrupt)
                    cursor.execute(f"COPY FROM DATABASE {CATALOG} TO {alias}; CHECKPOINT {alias}").fetchall()
            finally:
                with suppress(duckdb.Error):  # It would mask the error of a failed copy.
                    cursor.execute(f"DETACH {alias}").fetchall()
        yield path


def get_used_bytes(store: Store) -> int:
    """Return the size of the blocks in use, which bounds the size of a copy, excluding the write-ahead log."""
    with store.open_cursor() as cursor:
        query = "SELECT used_blocks * block_size FROM pragma_database_size() WHERE database_name = current_database()"
        return cursor.execute(query).fetchall()[0][0]


def read_last_backup_time(cursor: Cursor) -> float:
    """Return the Unix time at which the last backup was completely sent, or 0."""
    return cursor.execute("SELECT coalesce(max(last_backup_time), 0) FROM shapedex").fetchall()[0][0]


def record_backup_time(store: Store) -> None:
    """Store the current time as that of the last backup. The caller must block other writes."""
    with store.open_write_transaction() as cursor:
        cursor.execute("UPDATE shapedex SET last_backup_time = ?", [time.time()])
