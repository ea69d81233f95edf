"""The disk cache of large collections' shape tables, in the directory `STORE.index`.

Its bytes are verified by checksums, and each row by a fingerprint of the stored row, so a cache
that is corrupt, or stale after a write or restore, is repaired or ignored. Failing to read or write it is not an error.
"""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from shapedex_proto.common.errors import StoreError
from shapedex_server.distances.features import Features
from shapedex_server.forest.build import Forest
from shapedex_server.forest.incremental import IncrementalForest
from shapedex_server.runtime.append_only import AppendOnlyTable
from shapedex_server.runtime.array_file import map_arrays, write_arrays
from shapedex_server.runtime.execution import Executor
from shapedex_server.runtime.jit import compute_source_digest
from shapedex_server.snapshots.attributes import COLUMN_NAMES, AttributeTable
from shapedex_server.snapshots.shapes import ShapeTable, load_shapes
from shapedex_server.store.database import Store
from shapedex_server.store.disk_space import check_free_space
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import Fingerprints, read_fingerprints

_MIN_ROW_COUNT = 50_000  # fewer load from the store in a fraction of the time that a command takes to start
_MAX_CHANGED_FRACTION = 1 / 16  # of the cached rows; beyond it, the table is loaded and cached again
_FOREST_FIELDS = Forest._fields[1:]


class IndexCache:
    """The cache of `store`. Its methods need the engine's write lock."""

    def __init__(self, store: Store) -> None:
        self._store, self._directory = store, store.path.with_name(f"{store.path.name}.index")
        self._writer: threading.Thread | None = None

    def load_shapes(self, settings: CollectionSettings, executor: Executor) -> ShapeTable:
        """Return a collection's current shapes: from its cache, or else from the store, and then cache them."""
        path = self._get_path(settings)
        with suppress(OSError):
            if path.exists() and (table := self._read_table(path, settings, executor)):
                return table
        table = load_shapes(self._store, settings, executor)
        self.wait_for_writer()
        with suppress(OSError):
            path.unlink(missing_ok=True)
        if table.selection.row_count >= _MIN_ROW_COUNT and not self._store.is_read_only:
            arguments = path, table, self._read_fingerprints(settings)
            self._writer = threading.Thread(target=self._write_table, args=arguments, name="shapedex-index-cache")
            self._writer.start()
        return table

    def retain_collections(self, collections: Iterable[CollectionSettings]) -> None:
        """Delete every file but the caches of `collections`."""
        if self._directory.is_dir():
            self.wait_for_writer()
            with suppress(OSError):
                for path in {*self._directory.glob("*.shapes*")} - set(map(self._get_path, collections)):
                    path.unlink()
                self._directory.rmdir()

    def wait_for_writer(self) -> None:
        if self._writer:
            self._writer.join()

    def _get_path(self, settings: CollectionSettings) -> Path:
        return self._directory / f"{settings.id}.shapes"

    def _read_fingerprints(self, settings: CollectionSettings) -> Fingerprints:
        with self._store.open_cursor() as cursor:
            return read_fingerprints(cursor, settings.id)

    def _read_table(self, path: Path, settings: CollectionSettings, executor: Executor) -> ShapeTable | None:
        if not (arrays := map_arrays(path, _compute_key(settings), executor)):
            return None

        def get_columns(prefix: str, names: Iterable[str]) -> list[np.ndarray]:
            return [array[:row_count] for array, row_count in (arrays[f"{prefix}.{name}"] for name in names)]

        def get_table(prefix: str, names: Iterable[str]) -> AppendOnlyTable:
            buffers, [row_count, *_] = zip(*(arrays[f"{prefix}.{name}"] for name in names), strict=True)
            return AppendOnlyTable(buffers, row_count, dict.fromkeys(range(len(buffers)), self._store.work_directory))

        cached, current = (
            Fingerprints(*get_columns("fingerprints", Fingerprints._fields)),
            self._read_fingerprints(settings),
        )
        deleted_ids, replaced_ids, updated_ids = _compare_fingerprints(cached, current)
        if len(deleted_ids) + len(replaced_ids) + len(updated_ids) > _MAX_CHANGED_FRACTION * len(cached.ids):
            return None
        table = ShapeTable(
            self._store,
            settings,
            get_table("features", Features._fields),
            AttributeTable(get_table("attributes", COLUMN_NAMES), get_table("texts", ["data"])),
            IncrementalForest.from_forest(Forest(2, *get_columns("forest", _FOREST_FIELDS)), len(cached.ids)),
            AppendOnlyTable([cached.ids]),
        )
        for update, ids in (
            (ShapeTable.delete_rows, deleted_ids),
            (ShapeTable.replace_rows, replaced_ids),
            (ShapeTable.update_attributes, updated_ids),
        ):
            table = update(table, ids) if len(ids) else table
        return table

    def _write_table(self, path: Path, table: ShapeTable, fingerprints: Fingerprints) -> None:
        groups = {
            "features": table.selection.features._asdict(),
            "forest": {name: getattr(table.selection.forest, name) for name in _FOREST_FIELDS},
            "attributes": dict(zip(COLUMN_NAMES, table.attribute_table.columns.columns, strict=True)),
            "texts": {"data": table.attribute_table.texts.columns[0]},
            "fingerprints": fingerprints._asdict(),
        }
        arrays = {f"{prefix}.{name}": array for prefix, group in groups.items() for name, array in group.items()}
        partial_path = path.with_suffix(".shapes-partial")
        try:
            # Twice the cache size, so that as many bytes remain free for the store to grow.
            check_free_space(self._store.path, "the index cache", 2 * sum(array.nbytes for array in arrays.values()))
            self._directory.mkdir(0o700, exist_ok=True)
            mode = self._store.path.stat().st_mode & 0o600
            with open(partial_path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                write_arrays(file, _compute_key(table.settings), arrays)
            partial_path.replace(path)
        except OSError, StoreError:
            with suppress(OSError):
                partial_path.unlink()


def _compute_key(settings: CollectionSettings) -> str:
    """Return the key that a valid cache has: the collection, and the code that defines its arrays."""
    return f"{settings.uuid} {settings.length} {settings.normalize} {compute_source_digest(__name__)}"


def _compare_fingerprints(cached: Fingerprints, current: Fingerprints) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ids that were deleted, those that are new or have a new outline, and those with new attributes."""
    if np.array_equal(cached.ids, current.ids):
        rows: slice | np.ndarray = slice(None)
        is_retained = np.ones(len(cached.ids), np.bool_)
    else:
        rows = np.searchsorted(cached.ids, current.ids).clip(max=len(cached.ids) - 1)
        is_retained = np.isin(cached.ids, current.ids)
    is_replaced = (cached.ids[rows] != current.ids) | (cached.geometry[rows] != current.geometry)
    is_updated = ~is_replaced & (cached.attributes[rows] != current.attributes)
    return cached.ids[~is_retained], current.ids[is_replaced], current.ids[is_updated]
