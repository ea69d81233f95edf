"""The open DuckDB file and its transactions."""

import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from shapedex_proto.common.errors import StoreError
from shapedex_proto.common.lock_file import LockFile, lock_open_file
from shapedex_proto.common.permissions import copy_permissions
from shapedex_server.store import disk_space, log_guard
from shapedex_server.store.arrow import Cursor
from shapedex_server.store.connection import (
    connect_file,
    create_store_file,
    finish_replacement,
    get_log_path,
    list_external_log_directories,
    open_store_file,
    replace_store_file,
    validate_store_file,
)
from shapedex_server.store.corruption import CorruptionError, translate_disk_errors
from shapedex_server.store.cursor_lock import CursorLock
from shapedex_server.store.memory_limit import update_memory_limit
from shapedex_server.store.migrations import FORMAT_VERSION
from shapedex_server.store.sql.execution import restrict_connection

_REOPEN_TIMEOUT_SECONDS = 10


class Store:
    """The open store at `path`, created if it is missing. Any thread may read; one thread at a time may write.

    If this process cannot write to the file or its directory, the store opens read-only.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.work_directory = path, path.with_name(f"{path.name}.work")
        self._cursor_lock, self._connection_cleanup = CursorLock(), ExitStack()
        self._is_connected = self._is_closed = False
        self.write_lock = threading.RLock()
        """Held by the one thread that writes."""
        self.corruption = ""
        """The message of the first `CorruptionError` since the store was opened, if there has been one."""
        self.is_read_only = path.is_file() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))
        self._file_status: os.stat_result | None = None
        self._file_path, self._needs_epoch = path, path.exists()
        if not path.parent.is_dir():
            raise StoreError(f"the directory {path.parent} of the store {path.name} does not exist: create it first")
        with ExitStack() as cleanup, self._translate_errors(f"{path} cannot be opened"):
            if self.is_read_only:
                self._prepare_read_only_file(cleanup)
            else:
                self._prepare_writable_file(cleanup)
            self._connect()
            self._cleanup = cleanup.pop_all()

    @contextmanager
    def open_cursor(self) -> Iterator[Cursor]:
        """Yield a new cursor in auto-commit mode."""
        if not self._is_connected:
            self._reopen()
        with self._cursor_lock, self._translate_errors(f"the disk failed, or is full, at {self.path}"):
            self._check_open()
            try:
                with self._connection.cursor() as cursor:
                    yield cursor
            except duckdb.Error, StoreError:
                self._is_connected = self._is_connection_valid()
                raise

    @contextmanager
    def open_read_transaction(self) -> Iterator[Cursor]:
        """Yield a read-only cursor that is isolated from later commits."""
        with self.open_cursor() as cursor:
            cursor.execute("BEGIN TRANSACTION READ ONLY; FROM shapedex").fetchall()  # The first read pins the snapshot.
            yield cursor

    @contextmanager
    def open_write_transaction(self, frees_space: bool = False) -> Iterator[Cursor]:
        """Yield a cursor in a transaction, which is committed durably when the block ends, or else rolled back.

        A write that `frees_space` may use the disk's reserve.
        """
        self.check_writable()
        with self.open_cursor() as cursor:
            disk_space.check_free_space(self.path, "a write", use_reserve=frees_space)
            self._renew_file_lock()
            if self._needs_epoch and self._can_checkpoint():
                self._needs_epoch = not log_guard.start_epoch(cursor)
            cursor.begin()
            if is_new_log := not disk_space.get_file_size(log_path := get_log_path(self.path)):
                log_guard.stamp_log(cursor)
            yield cursor
            cursor.commit()
            with suppress(OSError, duckdb.Error):  # The write has succeeded.
                if is_new_log:  # DuckDB creates it with the default permissions.
                    copy_permissions(self.path, log_path, best_effort=True)
            with suppress(OSError, duckdb.Error):
                self._update_memory_limit(cursor)

    def check_writable(self) -> None:
        if self.is_read_only:
            raise StoreError(f"{self.path} is open read-only, because this user cannot write to it or to its directory")

    def clear_cache(self, check_abort: Callable[[], None]) -> None:
        """Reopen the file, so that each block is read from disk again. The arguments are as in `replace_file`."""
        with self._cursor_lock.hold_exclusively(check_abort), self._translate_errors(f"cannot reopen {self.path}"):
            self._check_open()
            self._disconnect()
            self._connect()

    def wait_for_cursors(self, check_abort: Callable[[], None]) -> None:
        """Return once no cursor is open. `check_abort` is polled until then, and may raise."""
        with self._cursor_lock.hold_exclusively(check_abort):
            pass

    def is_replaced(self) -> bool:
        """Return whether the open file has been deleted, moved or replaced, so that `path` no longer leads to it."""
        with self._cursor_lock:  # Waits for `replace_file`.
            return self._is_file_replaced()

    def get_size(self) -> int:
        """Return the size in bytes of the file and its write-ahead log."""
        return disk_space.get_file_size(self.path) + disk_space.get_file_size(get_log_path(self.path))

    def replace_file(self, copy_path: Path, check_abort: Callable[[], None]) -> None:
        """Replace the file with the complete copy at `copy_path`. The caller must block writes.

        `check_abort` is polled while cursors are open, and may raise.
        """
        with self._cursor_lock.hold_exclusively(check_abort), self._translate_errors(f"{self.path} cannot be replaced"):
            self._check_open()
            self._renew_file_lock()
            self._disconnect()
            self._file_status = None
            try:
                copy_permissions(self.path, copy_path)
                replace_store_file(copy_path, self.path)
            finally:
                self._connect()

    def close(self) -> None:
        """Wait for open cursors, then close and unlock the file."""
        self._is_closed = True
        with self._cursor_lock.hold_exclusively(lambda: None), self._cleanup:
            self._disconnect()

    def _prepare_writable_file(self, cleanup: ExitStack) -> None:
        self.lock_file = LockFile(self.path)
        cleanup.callback(self.lock_file.release)
        cleanup.callback(self._clean_work_directory)
        finish_replacement(self.path)
        if self.path.exists():
            validate_store_file(self.path)
        else:
            with disk_space.create_scratch_directory(self.work_directory) as directory:
                create_store_file(self.path, directory)
        disk_space.clean_work_directory(self.work_directory)

    def _clean_work_directory(self) -> None:
        if self.lock_file.is_current():  # Otherwise the path may belong to another process's store.
            disk_space.clean_work_directory(self.work_directory)

    def _prepare_read_only_file(self, cleanup: ExitStack) -> None:
        """Move the work directory to the system's temporary directory. An older format is migrated in a copy there."""
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shapedex-")))
        self.work_directory = directory / self.work_directory.name
        if validate_store_file(self.path) != FORMAT_VERSION:
            self._file_path = shutil.copyfile(self.path, directory / self.path.name)
            with suppress(FileNotFoundError):
                shutil.copyfile(get_log_path(self.path), get_log_path(self._file_path))
            open_store_file(self._file_path).close()

    def _connect(self) -> None:
        with ExitStack() as cleanup:
            if not self.is_read_only:
                finish_replacement(self.path)
            connection = connect_file(self._file_path, True) if self.is_read_only else open_store_file(self.path)
            self._connection, self._checked_modification_time = cleanup.enter_context(connection), 0
            self._update_memory_limit(connection)
            work_directory = self.work_directory.absolute()
            restrict_connection(self._connection, work_directory, *list_external_log_directories(work_directory))
            [(self.store_id,)] = self._connection.execute("SELECT store_id FROM shapedex").fetchall()
            if sys.platform != "win32":  # There, DuckDB's handle excludes every other one, and needs no renewal.
                self._descriptor = os.open(self.path, os.O_RDONLY if self.is_read_only else os.O_RDWR)
                cleanup.callback(os.close, self._descriptor)
            self._file_status = self.path.stat()
            if sys.platform == "linux" and not self.is_read_only:
                cleanup.enter_context(lock_open_file(self.path))
            cleanup.callback(self._connection.close)  # Runs first: closing any descriptor releases the file lock.
            cleanup.callback(self._disable_unsafe_checkpoint)
            self._connection_cleanup, self._is_connected = cleanup.pop_all(), True

    def _disconnect(self) -> None:
        self._is_connected = False
        self._connection_cleanup.close()

    def _can_checkpoint(self) -> bool:
        """Return False on a full disk or a corrupt file, where a checkpoint could fail halfway."""
        with suppress(StoreError, OSError):
            disk_space.check_free_space(self.path, "a checkpoint")
            return not self.corruption
        return False

    def _disable_unsafe_checkpoint(self) -> None:
        # A checkpoint deletes the log by its path, which may now belong to another process's store.
        is_displaced = not self.is_read_only and self._is_file_replaced() and not self.lock_file.is_current()
        if is_displaced or not self._can_checkpoint():
            with suppress(duckdb.Error):
                self._connection.execute("PRAGMA disable_checkpoint_on_shutdown")

    def _update_memory_limit(self, cursor: Cursor) -> None:
        """Recompute the limit if the file has changed. Until it does, at most 16 MB of new rows are in the log."""
        if (modification_time := self._file_path.stat().st_mtime_ns) != self._checked_modification_time:
            self._checked_modification_time = modification_time
            update_memory_limit(cursor, self._file_path)

    @contextmanager
    def _translate_errors(self, message_prefix: str) -> Iterator[None]:
        try:
            with translate_disk_errors(message_prefix, self.path):
                yield
        except CorruptionError as error:
            self.corruption = self.corruption or str(error)
            raise

    def _is_connection_valid(self) -> bool:
        """Return whether DuckDB accepts queries. After a failed checkpoint it accepts none until it is reopened."""
        with suppress(duckdb.Error), self._connection.cursor() as cursor:
            return bool(cursor.execute("FROM shapedex").fetchall())
        return False

    def _reopen(self) -> None:
        deadline = time.monotonic() + _REOPEN_TIMEOUT_SECONDS

        def check_deadline() -> None:
            if time.monotonic() > deadline:
                raise StoreError(f"{self.path} is being reopened after a disk failure: try again")

        with self._cursor_lock.hold_exclusively(check_deadline), self._translate_errors(f"cannot reopen {self.path}"):
            self._check_open()
            if not self._is_connected:
                self._disconnect()
                self._connect()

    def _renew_file_lock(self) -> None:
        """Acquire DuckDB's file lock again. POSIX releases it when this process closes any descriptor of the file."""
        if sys.platform not in ("win32", "linux"):  # On Linux, `lock_open_file` holds a lock that is not released.
            try:
                os.lockf(self._descriptor, os.F_TLOCK, 0)
            except BlockingIOError, PermissionError:
                raise StoreError(f"a DuckDB client has opened {self.path}: close it there, and try again") from None

    def _check_open(self) -> None:
        if self._is_closed:
            raise StoreError(f"the store {self.path} is closed")
        if self._is_file_replaced():
            raise StoreError(f"the store {self.path} was deleted or replaced while it was open: open it again")

    def _is_file_replaced(self) -> bool:
        try:
            return self._file_status is not None and not os.path.samestat(self._file_status, self.path.stat())
        except FileNotFoundError, NotADirectoryError:
            return True
