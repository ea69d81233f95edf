"""The shapes of a snapshot: their columns, their forest, and their lazily computed descriptor columns."""

import operator
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from shapedex_server.distances.features import KEY_SIZE, Features, compute_features
from shapedex_server.distances.fourier_coefficients import POSE_SIZE
from shapedex_server.forest.incremental import IncrementalForest
from shapedex_server.metrics.base import DescriptorColumn, ImageDescriptorColumn
from shapedex_server.metrics.selection import RowSelection, needs_forest
from shapedex_server.runtime.append_only import AppendOnlyTable, allocate_column, get_available_bytes
from shapedex_server.runtime.execution import Executor
from shapedex_server.runtime.simd import WIDTH
from shapedex_server.snapshots.attributes import AttributeTable
from shapedex_server.snapshots.image_descriptors import load_image_descriptors
from shapedex_server.store.database import Store
from shapedex_server.store.rows import ShapeAttributes, ShapeRows
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import read_attributes, read_ids, read_outlines, read_series

_MAX_DELETED_FRACTION = 1 / 4  # of the rows; beyond it, the table is compacted
_MAX_CACHE_ENTRIES = 16
_MIN_MAPPED_BYTES = 256 << 20
_LOADED_ROWS_PER_TASK = 1 << 13, 1 << 16
_DESCRIPTORS_PER_TASK = 128, 2048
_PLACEHOLDER_OUTLINE = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])


@dataclass
class _DescriptorCache:
    """Shared by all tables with the same row numbering, because a row's descriptor never changes."""

    columns: dict[type, tuple[Any, np.ndarray]] = field(default_factory=dict)
    """By type: the column, and its rows that contain a placeholder."""
    lock: threading.RLock = field(default_factory=threading.RLock)


@dataclass(frozen=True)
class ShapeTable:
    """The cost of a write does not depend on the number of rows.

    Rows are appended in the order of their ids. A deleted row is masked until the table is compacted. A shape
    whose outline changes is deleted and appended again, out of order.
    """

    store: Store
    settings: CollectionSettings
    _features: AppendOnlyTable
    attribute_table: AttributeTable
    _forest: IncrementalForest | None
    """None while the rows are few enough to be scanned."""
    _sort_keys: AppendOnlyTable
    """The running maximum of the ids, on which a binary search finds each row that is in order."""
    _live_mask: np.ndarray = field(default_factory=lambda: np.empty(0, np.bool_))
    _unordered_rows: Mapping[int, int] = field(default_factory=dict)
    """By id."""
    _descriptors: _DescriptorCache = field(default_factory=_DescriptorCache)
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @cached_property
    def selection(self) -> RowSelection:
        """The rows that have not been deleted."""
        return RowSelection(
            Features(*self._features.columns), self._forest.forest if self._forest else None, self._live_mask
        )

    @cached_property
    def ids(self) -> np.ndarray:
        return self.attribute_table.get_column("ids")

    @cached_property
    def radii(self) -> np.ndarray:
        return self.attribute_table.get_column("radii")

    @cached_property
    def areas(self) -> np.ndarray:
        """NaN for a bare series."""
        return self.attribute_table.get_column("areas")

    @property
    def attributes(self) -> ShapeAttributes:
        """A copy of the attributes of all rows. Use `take_attributes` for some."""
        return self.take_attributes(np.arange(self.selection.row_count))

    @property
    def is_in_id_order(self) -> bool:
        return not self._unordered_rows

    def take_attributes(self, rows: np.ndarray) -> ShapeAttributes:
        """Return the attributes of `rows`."""
        return self.attribute_table.take_rows(rows)

    def append_rows(self, features: Features, attributes: ShapeAttributes) -> ShapeTable:
        """Return the table with further rows, whose ids are ascending and not those of live rows."""
        ids, row_count, max_id = attributes.ids, self.selection.row_count, self._sort_keys.columns[0][-1:].sum()
        unordered_rows = {id_: row for row, id_ in enumerate(ids[ids <= max_id].tolist(), row_count)}
        all_features = self._features.extend(features)
        keys = Features(*all_features.columns).keys
        return replace(
            self,
            _features=all_features,
            attribute_table=self.attribute_table.append_rows(attributes),
            _forest=self._forest.extend(keys) if self._forest else _build_forest(keys),
            _sort_keys=self._sort_keys.extend([np.maximum(ids, max_id)]),
            _live_mask=np.r_[self._live_mask, np.ones(len(ids), np.bool_)] if len(self._live_mask) else self._live_mask,
            _unordered_rows={**self._unordered_rows, **unordered_rows} if unordered_rows else self._unordered_rows,
        )

    def delete_rows(self, ids: np.ndarray) -> ShapeTable:
        """Return the table without the shapes `ids`."""
        table = replace(self, _live_mask=self.selection.intersect_mask(~self.make_mask(ids)).mask)
        is_sparse = table.selection.selected_count < (1 - _MAX_DELETED_FRACTION) * table.selection.row_count
        return table.compact_rows() if is_sparse else table

    def replace_rows(self, ids: np.ndarray) -> ShapeTable:
        """Return the table with all columns of the shapes `ids`, ascending, read from the store again."""
        table, attributes = self.delete_rows(ids), _read_attributes(self.store, self.settings, ids)
        if not len(attributes.ids):
            return table
        features = _allocate_features(self.settings, len(attributes.ids), {}).take(slice(len(attributes.ids)))
        _read_features(self.store, self.settings, attributes.ids, features)
        return table.append_rows(features, attributes)

    def update_attributes(self, ids: np.ndarray) -> ShapeTable:
        """Return the table with the attributes of the shapes `ids`, ascending, read from the store again."""
        updated = _read_attributes(self.store, self.settings, ids)
        return replace(self, attribute_table=self.attribute_table.update_rows(self.find_rows(updated.ids), updated))

    def compact_rows(self) -> ShapeTable:
        """Return the table with only the live rows, in the order of their ids."""
        rows = self.sort_rows(self.selection.ascending_rows)
        features, attributes = self._features.take(rows), self.take_attributes(rows)
        forest = _build_forest(Features(*features.columns).keys)
        sort_keys = AppendOnlyTable([attributes.ids])
        return ShapeTable(
            self.store, self.settings, features, AttributeTable.from_columns(attributes), forest, sort_keys
        )

    def sort_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the ascending `rows` in the order of their ids."""
        return rows if self.is_in_id_order else rows[np.argsort(self.ids[rows], kind="stable")]

    def find_rows(self, ids: np.ndarray) -> np.ndarray:
        """Return the int32 row of each of `ids`, or -1 where it is absent or deleted."""
        if not self.selection.row_count:
            return np.full(len(ids), -1, np.int32)
        rows = np.minimum(self._sort_keys.columns[0].searchsorted(ids), self.selection.row_count - 1).astype(np.int32)
        if self._unordered_rows:
            indices = np.flatnonzero(np.isin(ids, list(self._unordered_rows)))
            rows[indices] = [self._unordered_rows[id_] for id_ in ids[indices].tolist()]
        is_present = self.ids[rows] == ids
        return np.where(is_present & self._live_mask[rows] if len(self._live_mask) else is_present, rows, -1)

    def make_mask(self, ids: np.ndarray) -> np.ndarray:
        """Return a bool for each row: whether its id is in `ids`."""
        rows, mask = self.find_rows(ids), np.zeros(self.selection.row_count, np.bool_)
        mask[rows[rows >= 0]] = True
        return mask

    def get_cached(self, key: Hashable) -> Any:
        """Return what `get_or_compute` has cached under `key`, or None."""
        return self._cache.get(key)

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return a value derived from this table, such as a filter's mask. The most recent are cached by `key`."""
        if (value := self._cache.get(key)) is None:
            self._cache[key] = value = compute()
            for old_key in list(self._cache)[:-_MAX_CACHE_ENTRIES]:
                self._cache.pop(old_key, None)
        return value

    def get_descriptors[Column: DescriptorColumn](
        self, column_type: type[Column], executor: Executor
    ) -> tuple[Column, np.ndarray]:
        """Return a column of descriptors that covers at least this table's rows, computing the missing ones.

        Also return the rows that contain a placeholder: those without the outline or image that the column needs,
        and shapes deleted before their descriptors were computed.
        """
        columns, row_count = self._descriptors.columns, self.selection.row_count
        if column_type not in columns or columns[column_type][0].row_count < row_count:
            with executor.cancellation.hold_lock(self._descriptors.lock):
                column, placeholder_rows = columns.setdefault(column_type, (column_type(), np.empty(0, np.int64)))
                if column.row_count < row_count:
                    column, new_rows = self._extend_descriptors(column, executor)
                    columns[column_type] = column, np.r_[placeholder_rows, new_rows]
        column, placeholder_rows = columns[column_type]
        return column, placeholder_rows[placeholder_rows < row_count]

    def _extend_descriptors(self, column: DescriptorColumn, executor: Executor) -> tuple[DescriptorColumn, np.ndarray]:
        ids = self.ids[column.row_count :]
        if isinstance(column, ImageDescriptorColumn):
            batch, is_placeholder = load_image_descriptors(self.store, type(column), ids, executor)
            return column.extend_rows([batch]), column.row_count + np.flatnonzero(is_placeholder)
        is_placeholder = np.zeros(len(ids), np.bool_)

        def compute_range(indices: slice) -> Any:
            with self.store.open_cursor() as cursor:
                outlines = list(map(read_outlines(cursor, ids[indices]).get, ids[indices].tolist()))
            is_placeholder[indices] = [outline is None for outline in outlines]
            return column.compute_batch([_PLACEHOLDER_OUTLINE if each is None else each for each in outlines])

        ranges = executor.split_range(len(ids), *_DESCRIPTORS_PER_TASK)
        extended = column.extend_rows(executor.iter_results(compute_range, ranges, "computing descriptors"))
        return extended, column.row_count + np.flatnonzero(is_placeholder)


def load_shapes(store: Store, settings: CollectionSettings, executor: Executor) -> ShapeTable:
    """Read a collection's shapes. The caller excludes writers.

    With a cluster, or if they would take over half of the available memory, the series are memory-mapped.
    """
    with store.open_cursor() as cursor:
        ids = read_ids(cursor, settings.id)
    series_bytes = len(ids) * settings.length * np.dtype(np.float32).itemsize
    is_mapped = executor.cluster or (series_bytes > _MIN_MAPPED_BYTES and series_bytes > get_available_bytes() / 2)
    directories = {Features._fields.index("series"): store.work_directory} if is_mapped else {}
    features = _allocate_features(settings, len(ids), directories)
    ranges = executor.split_range(len(ids), *_LOADED_ROWS_PER_TASK)
    executor.map(
        lambda rows: _read_features(store, settings, ids[rows], features.take(rows)), ranges, "loading the index"
    )
    # The forest is built on one core, so the attributes are read concurrently.
    tasks: list[Any] = [partial(_build_forest, features.keys[: len(ids)])]
    tasks += [partial(_read_attributes, store, settings, ids[rows]) for rows in ranges or [slice(0)]]
    forest, *batches = executor.map(operator.call, tasks, "building the forest")
    feature_table, attributes = AppendOnlyTable(features, len(ids), directories), _concatenate_attributes(batches)
    return ShapeTable(
        store, settings, feature_table, AttributeTable.from_columns(attributes), forest, AppendOnlyTable([ids])
    )


def to_columns(rows: ShapeRows, ids: np.ndarray, paths: np.ndarray) -> tuple[Features, ShapeAttributes]:
    """Return the columns of newly stored `rows`, which have `ids` and are from the files at `paths`."""
    return compute_features(rows.series, rows.pose), ShapeAttributes.from_rows(rows, ids, paths)


def _build_forest(keys: np.ndarray) -> IncrementalForest | None:
    return IncrementalForest.build(keys) if needs_forest(len(keys)) else None


def _allocate_features(settings: CollectionSettings, row_count: int, directories: Mapping[int, Path]) -> Features:
    return Features._make(
        allocate_column(row_count, (size,), np.dtype(np.float32), directories.get(index))
        for index, size in enumerate((settings.length, KEY_SIZE, 2 * WIDTH, POSE_SIZE))
    )


def _read_features(store: Store, settings: CollectionSettings, ids: np.ndarray, features: Features) -> None:
    """Fill `features` with the rows of the stored shapes `ids`, which are ascending."""
    with store.open_cursor() as cursor:
        for batch_ids, series, pose_ids, poses in read_series(cursor, settings.id, ids):
            rows: Any = np.searchsorted(ids, batch_ids)
            rows = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows  # a slice copies faster
            for column, values in zip(features[:3], compute_features(series, poses), strict=False):
                column[rows] = values
            features.pose[np.searchsorted(ids, pose_ids)] = poses.reshape(-1, POSE_SIZE)


def _read_attributes(store: Store, settings: CollectionSettings, ids: np.ndarray) -> ShapeAttributes:
    with store.open_cursor() as cursor:
        return read_attributes(cursor, settings.id, ids)


def _concatenate_attributes(batches: list[ShapeAttributes]) -> ShapeAttributes:
    return ShapeAttributes._make(map(np.concatenate, zip(*batches, strict=True)))
