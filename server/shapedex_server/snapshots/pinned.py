"""The engine as of one commit, so that a SQL statement reads its tables and the index in the same state."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.images import ImageTable
from shapedex_server.snapshots.shapes import ShapeTable
from shapedex_server.snapshots.snapshot import Snapshot
from shapedex_server.store.database import Cursor


class StaleSnapshotError(Exception):
    """A table was not loaded at the pinned commit, and can now be loaded only at a later one. A retry succeeds."""


class _PinnedStore:
    """Provides its one read transaction to one thread at a time."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor, self._lock = cursor, threading.RLock()

    @contextmanager
    def open_cursor(self) -> Iterator[Cursor]:
        with self._lock:
            yield self.cursor

    open_read_transaction = open_cursor


class PinnedEngine:
    """A read-only proxy for `engine`, with the `snapshots`, `cursor` and `commit_sequence` of one commit."""

    def __init__(self, engine: Engine, snapshots: dict[int, Snapshot], cursor: Cursor, commit_sequence: int) -> None:
        self._engine, self._snapshots = engine, snapshots
        self.store, self.commit_sequence = _PinnedStore(cursor), commit_sequence

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def get_shapes(self, name: str, executor: Executor, in_id_order: bool = False) -> ShapeTable:
        pinned = self._get_snapshot(name).shapes
        if pinned and (pinned.is_in_id_order or not in_id_order):
            return pinned
        current = self._engine.get_shapes(name, executor, in_id_order)
        return pinned.compact_rows() if pinned and self._is_stale() else self._require_current(current)

    def get_images(self, name: str, executor: Executor) -> ImageTable:
        return self._get_snapshot(name).images or self._require_current(self._engine.get_images(name, executor))

    @contextmanager
    def open_consistent_read[Tables](
        self, get_tables: Callable[[], Tables], executor: Executor
    ) -> Iterator[tuple[Tables, Cursor, int]]:
        with self.store.open_cursor() as cursor:
            yield get_tables(), cursor, self.commit_sequence

    def _get_snapshot(self, name: str) -> Snapshot:
        return self._snapshots.get(self._engine.get_settings(name).id, Snapshot())

    def _is_stale(self) -> bool:
        return self._engine.commit_sequence != self.commit_sequence

    def _require_current[Table](self, table: Table) -> Table:
        if self._is_stale():
            raise StaleSnapshotError
        return table
