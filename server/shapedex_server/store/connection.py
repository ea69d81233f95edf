"""Creation, validation and opening of a store's file."""

import os
import re
from pathlib import Path

import duckdb

from shapedex_proto.common.errors import StoreError
from shapedex_server.store import migrations
from shapedex_server.store.corruption import CorruptionError, is_corruption_message
from shapedex_server.store.log_guard import check_log, describe_foreign_log
from shapedex_server.store.memory_limit import BASE_LIMIT_BYTES, update_memory_limit

CATALOG = "store"

_FILE_OPTIONS = (
    "TYPE duckdb",  # Ignore the file name's suffix.
    # A checkpoint reclaims deleted rows by row group, so small groups stabilise the file's size under churn.
    "ROW_GROUP_SIZE 16384",
)
_NEW_FILE_OPTION = "STORAGE_VERSION 'v1.4.0'"  # DuckDB 1.4 clients can open the file.
_CONFIG = {
    "memory_limit": f"{BASE_LIMIT_BYTES}B",
    "autoinstall_known_extensions": "false",  # Otherwise, opening a SQLite file starts a download.
    "autoload_known_extensions": "false",
}
_OTHER_PATH_HINT = "Pass another path, and shapedex will create a store there"


class StoreInUseError(StoreError):
    """Another DuckDB connection has the file open."""


def create_store_file(path: Path, scratch_directory: Path) -> None:
    """Create an empty store in `scratch_directory` and rename it to `path`, so that a crash leaves no partial file."""
    if (log_path := get_log_path(path)).exists():
        raise StoreError(f"{log_path} is the log of a missing store: restore {path.name}, or delete the log")
    with connect_file(temporary_path := scratch_directory / "new.duckdb") as connection:
        migrations.create_schema(connection)
        connection.execute("CHECKPOINT")
    rename_durably(temporary_path, path)


def validate_store_file(path: Path) -> int:
    """Return the format of the store at `path`, or raise `StoreError` if it is unsupported. Nothing is modified."""
    if not path.is_file():
        raise StoreError(f"{path} is not a regular file. {_OTHER_PATH_HINT}")
    if not path.stat().st_size:
        raise StoreError(f"{path} is an empty file, not a store: delete it, and shapedex will create a store there")
    with connect_file(path, read_only=True) as connection:
        if (version := _read_format_version(connection)) is not None and get_log_path(path).exists():
            check_log(connection, path)
    if version is None:
        raise StoreError(f"{path} is not a shapedex store, and was not modified. {_OTHER_PATH_HINT}")
    if version != migrations.FORMAT_VERSION and version not in migrations.MIGRATIONS:
        raise StoreError(
            f"{path} has store format {version}, and this shapedex reads {migrations.FORMAT_VERSION}: "
            "it needs a newer shapedex"
        )
    return version


def open_store_file(path: Path) -> duckdb.DuckDBPyConnection:
    """Open the validated store at `path`. An older format is migrated in one transaction."""
    connection = connect_file(path)
    try:
        # DuckDB allows these itself once external access is disabled, but not if the path has a question mark.
        connection.execute("SET GLOBAL allowed_paths = ?", [list(map(str, list_log_paths(path)))])
        if (version := _read_format_version(connection)) in migrations.MIGRATIONS:
            update_memory_limit(connection, path)
            migrations.migrate_store(connection, version)
    except BaseException:
        connection.close()
        raise
    return connection


def attach_file(connection: duckdb.DuckDBPyConnection, path: Path, alias: str, read_only: bool = False) -> None:
    """Attach the file at `path` as `alias`, creating it if it does not exist."""
    for directory in list_external_log_directories(path.parent):
        directory.mkdir(parents=True, exist_ok=True)
    escaped_path = str(path).replace("'", "''")
    options = ", ".join([*_FILE_OPTIONS, f"READ_ONLY {read_only}" if path.exists() else _NEW_FILE_OPTION])
    connection.execute(f"ATTACH '{escaped_path}' AS {alias} ({options})").fetchall()


def get_log_path(path: Path) -> Path:
    """Return the path of the write-ahead log of the store at `path`."""
    return list_log_paths(path)[0]


def list_external_log_directories(directory: Path) -> list[Path]:
    """Return the other directories that DuckDB uses for the logs of files in `directory`, if it has a question mark."""
    return [path.parent for path in list_log_paths(directory / "file") if path.parent != directory]


def list_log_paths(path: Path) -> list[Path]:
    """Return the paths of the log of the store at `path`, and of those that a checkpoint and a recovery write."""
    # DuckDB takes a question mark for the start of a URL's query, and inserts each suffix before it.
    prefix, question_mark, rest = str(path).partition("?") if os.name == "posix" else (str(path), "", "")
    return [Path(f"{prefix}{suffix}{question_mark}{rest}") for suffix in (".wal", ".wal.checkpoint", ".wal.recovery")]


def replace_store_file(copy_path: Path, path: Path) -> None:
    """Atomically replace the closed store at `path` and its log, which is discarded, with the file `copy_path`."""
    with copy_path.open("r+b") as file:
        os.fsync(file.fileno())
    rename_durably(copy_path, path.with_name(f"{path.name}.replacement"))  # The commit point.
    finish_replacement(path)


def finish_replacement(path: Path) -> None:
    """Complete a `replace_store_file` of `path` that has passed its commit point, if there is one."""
    if (replacement_path := path.with_name(f"{path.name}.replacement")).exists():
        for log_path in list_log_paths(path):
            log_path.unlink(missing_ok=True)
        rename_durably(replacement_path, path)


def rename_durably(source: Path, destination: Path) -> None:
    """Rename a closed file, and flush the directory entry to disk before anything is written under the new name."""
    source.replace(destination)
    if os.name == "posix":
        directory_descriptor = os.open(destination.parent, os.O_RDONLY)
        try:
            os.fsync(directory_descriptor)
        finally:
            os.close(directory_descriptor)


def _read_format_version(connection: duckdb.DuckDBPyConnection) -> int | None:
    try:
        return connection.execute("SELECT max(format_version) FROM main.shapedex").fetchall()[0][0]
    except duckdb.CatalogException, duckdb.BinderException:
        return None


def connect_file(path: Path, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """Return a connection whose default database is the file at `path`, without validating or migrating it."""
    connection = duckdb.connect(config=dict(_CONFIG))
    try:
        # Only ATTACH accepts file options. Detaching the in-memory database makes the file every cursor's default.
        attach_file(connection, path, CATALOG, read_only)
        connection.execute(f"USE {CATALOG}; DETACH memory").fetchall()
    except duckdb.Error as error:
        connection.close()
        raise _translate_open_error(path, str(error)) from None
    return connection


def _translate_open_error(path: Path, message: str) -> StoreError:
    if re.search(
        "Could not set lock|different configuration|file handle conflict|already open|Sharing violation", message
    ):
        owner = f"process {match[1]}" if (match := re.search(r"PID (\d+)", message)) else "another connection"
        return StoreInUseError(
            f"{path} is open in a DuckDB client ({owner}): close it there first. "
            "To query a store that is in use, run `shapedex sql`, or open a copy made by `shapedex backup`"
        )
    if "not a valid DuckDB database" in message:
        return StoreError(f"{path} is not a shapedex store, and was not modified. {_OTHER_PATH_HINT}")
    if re.search("WAL does not match|checkpoint iteration", message):
        return StoreError(describe_foreign_log(path))
    if is_corruption_message(message):
        return CorruptionError(path, message)
    return StoreError(f"{path} cannot be opened: {message}")
