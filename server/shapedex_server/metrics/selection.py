"""The rows of a collection that take part in a query."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shapedex_server.distances.features import Features
from shapedex_server.forest.build import Forest, build_forest

_MAX_SCANNED_ROWS = 1024  # a scan of these takes milliseconds, whereas the forest's kernels take seconds to compile


def needs_forest(row_count: int) -> bool:
    """Return whether `row_count` rows are too many to scan."""
    return row_count > _MAX_SCANNED_ROWS


@dataclass(frozen=True)
class RowSelection:
    """All rows of one collection, with a mask of those that are selected."""

    features: Features
    prebuilt_forest: Forest | None = None
    """Covers at least the selected rows."""
    mask: np.ndarray = field(default_factory=lambda: np.empty(0, np.bool_))
    """Bool for each row; empty when all rows are selected."""
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    """Int32 for each row: rows with the same label never match. Empty when there are no labels."""

    @property
    def row_count(self) -> int:
        """The number of rows, selected or not."""
        return len(self.features.keys)

    @cached_property
    def selected_count(self) -> int:
        return int(np.count_nonzero(self.mask)) if len(self.mask) else self.row_count

    @cached_property
    def is_small(self) -> bool:
        """Whether the selected rows are scanned, so that `forest` is not needed."""
        return not needs_forest(self.selected_count)

    @cached_property
    def forest(self) -> Forest:
        """A forest that covers at least the selected rows."""
        return self.prebuilt_forest or build_forest(self.features.keys, rows=self.ascending_rows)

    @cached_property
    def rows(self) -> np.ndarray:
        """The selected rows, int32. Unless `is_small`, they are in the forest's order, with neighbours adjacent."""
        return self.ascending_rows if self.is_small else self.filter_rows(self.forest.rows[self.forest.rows >= 0])

    @cached_property
    def ascending_rows(self) -> np.ndarray:
        """The selected rows, int32, ascending."""
        return np.flatnonzero(self.mask).astype(np.int32) if len(self.mask) else np.arange(self.row_count, dtype="i4")

    def filter_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` that are selected."""
        return rows[self.mask[rows]] if len(self.mask) else rows

    def get_labels(self, rows: np.ndarray) -> np.ndarray:
        """Return the labels of `rows`, or an empty array if there are no labels."""
        return self.labels[rows] if len(self.labels) else self.labels

    def intersect_mask(self, mask: np.ndarray) -> RowSelection:
        """Return the selection of the rows that are also in `mask`, which has a bool for each row."""
        return replace(self, mask=mask & self.mask if len(self.mask) else mask)

    def sample_rows(self, sample_size: int) -> np.ndarray:
        """Return a deterministic sample of up to `sample_size` selected rows, int32, ascending."""
        rows = self.ascending_rows
        return np.sort(np.random.default_rng(0).choice(rows, min(sample_size, len(rows)), replace=False))

    def compact_forest(self) -> RowSelection:
        """Return the same selection, with a forest of only its rows if they are fewer than half of the forest's."""
        return self._compacted or self  # caching `self` would make a cycle, which retains old snapshots in memory

    @cached_property
    def _compacted(self) -> RowSelection | None:
        if not self.prebuilt_forest or 2 * self.selected_count >= np.count_nonzero(self.prebuilt_forest.rows >= 0):
            return None
        return replace(self, prebuilt_forest=build_forest(self.features.keys, rows=self.ascending_rows))
