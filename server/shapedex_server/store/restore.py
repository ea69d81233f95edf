"""Replacement of a store by a backup."""

import shutil
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import duckdb

from shapedex_proto.common.errors import InvalidInput, NotFound, StoreError
from shapedex_proto.common.lock_file import LockFile, find_lock_owner
from shapedex_proto.common.permissions import copy_permissions
from shapedex_server.store import disk_space
from shapedex_server.store.connection import (
    StoreInUseError,
    connect_file,
    finish_replacement,
    get_log_path,
    list_log_paths,
    open_store_file,
    replace_store_file,
    validate_store_file,
)
from shapedex_server.store.corruption import translate_disk_errors
from shapedex_server.store.verification import StoreContents, verify_file

# Ids that are derived from the clock count microseconds from here, so they remain exact in a double for 285 years.
_CLOCK_ORIGIN = datetime(2026, 1, 1, tzinfo=UTC)


class RestoreResult(NamedTuple):
    contents: StoreContents
    replaced_directory: Path | None
    """Where the replaced store and its log are retained, if there were any."""
    has_clock_ids: bool
    """Whether the last issued ids were unknown, so that new ids start from the clock."""


def restore_backup(backup_path: Path, store_path: Path) -> RestoreResult:
    """Verify the backup at `backup_path`, and atomically make a copy of it the store at `store_path`.

    No process may have either file open for writing. No id that the replaced store issued is issued again.
    """
    if not backup_path.is_file():
        raise NotFound(f"there is no backup file {backup_path}")
    if store_path.exists() and store_path.samefile(backup_path):
        raise InvalidInput(f"the backup and the store are the same file, {store_path}: name the store with --db")
    if find_lock_owner(backup_path) or get_log_path(backup_path).exists():
        raise InvalidInput(f"{backup_path} is in use or has a write-ahead log: restore a `shapedex backup` of it")
    if owner := find_lock_owner(store_path):
        raise StoreError(f"{store_path} is open in process {owner.pid}: stop that process before a restore")
    work_directory = store_path.with_name(f"{store_path.name}.work")
    with translate_disk_errors(f"{store_path} cannot be restored", backup_path), ExitStack() as cleanup:
        cleanup.callback(LockFile(store_path).release)
        cleanup.callback(disk_space.clean_work_directory, work_directory)
        finish_replacement(store_path)
        contents = verify_file(backup_path)
        backup_state, replaced_state = _read_file_state(backup_path), _read_file_state(store_path)
        disk_space.check_free_space(store_path, "a restore", backup_path.stat().st_size, use_reserve=True)
        copy_path = cleanup.enter_context(disk_space.create_scratch_directory(work_directory)) / "restored.duckdb"
        shutil.copyfile(backup_path, copy_path)
        with open_store_file(copy_path) as connection:
            has_clock_ids = _advance_id_counters(connection, backup_state, replaced_state)
        _copy_store_permissions(store_path, backup_path, copy_path)
        replaced_directory = _preserve_store(store_path)
        replace_store_file(copy_path, store_path)
    return RestoreResult(contents, replaced_directory, has_clock_ids)


def _read_state(connection: duckdb.DuckDBPyConnection) -> dict:
    return connection.sql("FROM shapedex").to_dicts()[0]


def _read_file_state(store_path: Path) -> dict:
    """Return the `shapedex` row of a store with its log applied, or an empty dict if it cannot be read."""
    try:
        with translate_disk_errors("", store_path):
            validate_store_file(store_path)
            with connect_file(store_path, read_only=True) as connection:
                return _read_state(connection)
    except StoreInUseError:
        raise
    except StoreError, duckdb.Error:
        return {}


def _advance_id_counters(connection: duckdb.DuckDBPyConnection, backup_state: dict, replaced_state: dict) -> bool:
    """Move each id counter beyond every id that has been issued, and return whether that required the clock.

    The replaced store's counters suffice only if it is a later state of the backup's store. It may instead be
    unreadable, or an empty store that a server created after the real one was lost.
    """
    counters = {name: value for name, value in _read_state(connection).items() if name.startswith("next_")}
    is_same_store = backup_state.get("store_id") in (None, replaced_state.get("store_id"))  # Format 1 has no id.
    is_successor = is_same_store and all(replaced_state.get(name, 0) >= backup_state.get(name, 0) for name in counters)
    minimum = 0 if is_successor else int((time.time() - _CLOCK_ORIGIN.timestamp()) * 1e6)
    assignments = (f"{name} = {max(value, minimum, replaced_state.get(name, 0))}" for name, value in counters.items())
    connection.execute(f"UPDATE shapedex SET {', '.join(assignments)}; CHECKPOINT").fetchall()
    return not is_successor


def _copy_store_permissions(store_path: Path, backup_path: Path, copy_path: Path) -> None:
    if store_path.exists():
        copy_permissions(store_path, copy_path)
    else:
        copy_permissions(backup_path, copy_path, best_effort=True)
        copy_path.chmod(copy_path.stat().st_mode | 0o600)


def _preserve_store(store_path: Path) -> Path | None:
    """Link the store and its log into a new directory beside them, where they open as they are, and return it."""
    if not (paths := [path for path in (store_path, *list_log_paths(store_path)) if path.exists()]):
        return None
    directory = store_path.with_name(f"{store_path.name}.replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    directory.mkdir(0o700)
    for path in paths:
        with suppress(OSError):  # Some file systems have no hard links.
            (directory / path.name).hardlink_to(path)
        if not (directory / path.name).exists():
            shutil.copy2(path, directory)
    return directory
