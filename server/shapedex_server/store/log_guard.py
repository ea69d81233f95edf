"""Detection of a write-ahead log that belongs to another copy of the store.

DuckDB replays a log onto any file with the same header, so onto a restored copy of the file that the log started from,
which would silently repeat the writes that the restore was meant to undo. Therefore a session checkpoints a random
`file_epoch` into the file before its first write, and every log begins by writing that value to `log_epoch`.
"""

import uuid
from pathlib import Path

import duckdb

from shapedex_proto.common.errors import StoreError


def start_epoch(cursor: duckdb.DuckDBPyConnection) -> bool:
    """Make the file differ from all existing copies. Return False if an open transaction prevented the checkpoint."""
    cursor.execute(f"UPDATE shapedex SET file_epoch = '{(epoch := uuid.uuid4())}', log_epoch = '{epoch}'").fetchall()
    try:
        cursor.execute("CHECKPOINT").fetchall()
    except duckdb.TransactionException:
        return False
    return True


def stamp_log(cursor: duckdb.DuckDBPyConnection) -> None:
    """Write the file's epoch in the transaction of `cursor`, which must be the first one in the log."""
    # DuckDB does not log an update that changes nothing, hence the random suffix.
    cursor.execute("UPDATE shapedex SET log_epoch = concat(file_epoch, '/', uuid())").fetchall()


def check_log(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Raise `StoreError` if the log that the read-only `connection` replayed onto `path` has another file's epoch."""
    relation = connection.sql("FROM main.shapedex")  # Format 1 has no epochs.
    is_foreign = "concat(file_epoch) != split_part(concat(log_epoch), '/', 1)"
    if "file_epoch" in relation.columns and relation.filter(is_foreign).fetchall():
        raise StoreError(describe_foreign_log(path))


def describe_foreign_log(path: Path) -> str:
    return (
        f"{path}.wal is the write-ahead log of another copy of the store, so it was not replayed, and nothing was "
        f"changed. If {path.name} is a restored backup, move the log away; it belongs with the file that was replaced. "
        "`shapedex restore` does both steps safely"
    )
