"""An open store, its single writer, and the current snapshot of each collection."""

import hashlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapedex_proto.common.errors import NotFound, StoreError
from shapedex_server.queries.precompilation import wait_for_precompilation
from shapedex_server.runtime.execution import Executor
from shapedex_server.runtime.group_commit import GroupCommitQueue
from shapedex_server.runtime.processes import PROCESS_POOL
from shapedex_server.runtime.progress import ProgressCallback, ProgressReporter
from shapedex_server.snapshots.disk_cache import IndexCache
from shapedex_server.snapshots.images import ImageTable, load_images
from shapedex_server.snapshots.shapes import ShapeTable
from shapedex_server.snapshots.snapshot import Snapshot, WriteTransaction
from shapedex_server.store.collections import delete_collection, read_collections, read_temporary_collection_ids
from shapedex_server.store.database import Cursor, Store
from shapedex_server.store.settings import CollectionSettings

_COMMIT_POLL_SECONDS = 0.002


class Engine:
    """The store is authoritative. A collection is loaded by its first query, and follows each commit after that."""

    scope: frozenset[str] | None = None
    """In a `ScopedEngine`, the names of the visible collections."""

    def __init__(self, path: Path, cluster: str | None = None) -> None:
        """Open the store at `path` and, if `cluster` is given, connect to the Dask scheduler at that address."""
        self.store = Store(path)
        location = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{path}")).hexdigest()[:32]
        self.identity = f"{self.store.store_id}@{location}"  # Copies of a store share its id.
        self.session = os.urandom(16).hex()
        self.cluster_address, self.cluster = cluster, None
        self.commit_queue = GroupCommitQueue(self.store.write_lock)
        self.orphan_history: dict[tuple[int, int], Any] = {}
        """What undoes the latest edits of orphans, by collection id and annotation id. The write lock guards it."""
        self.copy_lock = threading.RLock()
        """Held while the store is copied, so that two copies never depend on the same free space."""
        self.commit_sequence = 0
        """A sequence lock: odd from just before a commit until its snapshot is published."""
        self._snapshots: dict[int, Snapshot] = {}
        self.index_cache = IndexCache(self.store)
        try:
            self._delete_temporary_collections()
            with self.store.open_cursor() as cursor:
                self._collections = {settings.name: settings for settings in read_collections(cursor)}
            self.index_cache.retain_collections(self._collections.values())
            if cluster:
                from shapedex_server.distributed.connection import connect_cluster  # loads Dask

                self.cluster = connect_cluster(cluster)
        except BaseException:
            self.store.close()
            raise

    def create_executor(self, progress: ProgressCallback | None = None) -> Executor:
        """Return the executor for one call, which reports to `progress`."""
        return Executor(ProgressReporter(progress), cluster=self.cluster)

    def list_collections(self) -> list[CollectionSettings]:
        return sorted(self._collections.values(), key=lambda settings: settings.name)

    def has_collection(self, name: str) -> bool:
        return name in self._collections

    def get_settings(self, name: str) -> CollectionSettings:
        if settings := self._collections.get(name):
            return settings
        names = ", ".join(repr(settings.name) for settings in self.list_collections()[:20]) or "none"
        raise NotFound(f"there is no collection {name!r}; the store has {names}")

    def get_shapes(self, name: str, executor: Executor, in_id_order: bool = False) -> ShapeTable:
        """Return the shapes of the collection `name` as of the last acknowledged write.

        Queries that break ties by row pass `in_id_order`, which sorts the table once after an outline has changed.
        """
        table = self._get_table(
            name, "shapes", lambda settings: self.index_cache.load_shapes(settings, executor), executor
        )
        if table.is_in_id_order or not in_id_order:
            return table
        with self.hold_write_lock(executor):
            if not (table := self.get_shapes(name, executor)).is_in_id_order:
                table = table.compact_rows()
                self._snapshots[table.settings.id] = replace(self._snapshots[table.settings.id], shapes=table)
            return table

    def get_images(self, name: str, executor: Executor) -> ImageTable:
        """Return the images of the collection `name` as of the last acknowledged write."""
        return self._get_table(name, "images", lambda settings: load_images(self.store, settings), executor)

    def get_snapshots(self) -> dict[int, Snapshot]:
        """Return the current snapshot of each loaded collection, by the collection's id."""
        return self._snapshots.copy()

    @contextmanager
    def open_consistent_read[Tables](
        self, get_tables: Callable[[], Tables], executor: Executor
    ) -> Iterator[tuple[Tables, Cursor, int]]:
        """Yield the result of `get_tables`, a cursor at the same commit, and that commit's sequence number.

        The writer is not blocked, however long they are used.
        """
        while True:
            sequence, tables = self.commit_sequence, get_tables()
            with self.store.open_read_transaction() as cursor:
                if sequence == self.commit_sequence and sequence % 2 == 0:
                    yield tables, cursor, sequence
                    return
            executor.cancellation.raise_if_cancelled()
            time.sleep(_COMMIT_POLL_SECONDS)

    def hold_write_lock(self, executor: Executor) -> AbstractContextManager[None]:
        """Return a context in which no other thread writes."""
        return executor.cancellation.hold_lock(self.store.write_lock)

    @contextmanager
    def begin_catalog_write(self, name: str, executor: Executor, frees_space: bool = False) -> Iterator[Cursor]:
        """Yield a transaction that changes the collection `name`. With `frees_space`, it may use the disk's reserve."""
        with self.hold_write_lock(executor):
            try:
                with self.store.open_write_transaction(frees_space) as cursor:
                    yield cursor
            finally:
                self._reload_settings(name)

    @contextmanager
    def begin_write(
        self, settings: CollectionSettings, executor: Executor, frees_space: bool = False
    ) -> Iterator[WriteTransaction]:
        """Yield a write to one collection. When the block ends it is durable, and every later query reads it.

        With `frees_space`, it may use the disk's reserve.
        """
        with self.hold_write_lock(executor):
            if self.get_settings(settings.name).id != settings.id:
                raise NotFound(f"the collection {settings.name!r} was deleted during the call")
            try:
                with self.store.open_write_transaction(frees_space) as cursor:
                    write = WriteTransaction(cursor, settings)
                    yield write
                    self.commit_sequence += 1
                if snapshot := self._snapshots.get(settings.id):
                    try:
                        self._snapshots[settings.id] = snapshot.apply_write(self.store, write)
                    except StoreError, MemoryError:  # the write is committed, and the next query reloads
                        del self._snapshots[settings.id]
            except BaseException:
                if self.commit_sequence % 2:  # the outcome of the commit is unknown, so the next query reloads
                    self._snapshots.pop(settings.id, None)
                raise
            finally:
                self.commit_sequence += self.commit_sequence % 2

    def close(self) -> None:
        PROCESS_POOL.cancel_warmup()
        with self.store.write_lock:
            self.index_cache.wait_for_writer()
            self.store.close()
            self._snapshots = {}
            if cluster := self.cluster:
                self.cluster = None
                cluster.close()

    def _get_table(self, name: str, field: str, load: Callable[[CollectionSettings], Any], executor: Executor) -> Any:
        if table := getattr(self._snapshots.get(self.get_settings(name).id), field, None):
            return table
        if field == "shapes":
            wait_for_precompilation(executor.cancellation)
        with self.hold_write_lock(executor):
            settings = self.get_settings(name)
            snapshot = self._snapshots.get(settings.id, Snapshot())
            table = getattr(snapshot, field) or load(settings)
            self._snapshots[settings.id] = replace(snapshot, **{field: table})
            return table

    def _delete_temporary_collections(self) -> None:
        """Delete the temporary collections of killed clients, unless the disk is read-only or full."""
        with self.store.open_cursor() as cursor:
            collection_ids = read_temporary_collection_ids(cursor)
        for collection_id in collection_ids:
            with suppress(StoreError), self.store.open_write_transaction(frees_space=True) as cursor:
                delete_collection(cursor, collection_id)

    def _reload_settings(self, name: str) -> None:
        with self.store.open_cursor() as cursor:
            stored = read_collections(cursor, name)
        if stored:
            if stored[0] != self._collections.get(name):  # A snapshot has a copy of the settings.
                self._snapshots.pop(stored[0].id, None)
            self._collections[name] = stored[0]
        elif deleted := self._collections.pop(name, None):
            self._snapshots.pop(deleted.id, None)
            self.index_cache.retain_collections(self._collections.values())
