"""A forest that accepts new rows as small delta trees, and is rebuilt only when they become a large fraction of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shapedex_server.forest.build import LEAF_SIZE, Forest, build_forest, offset_indices
from shapedex_server.runtime.append_only import AppendOnlyTable

_MAX_DELTA_FRACTION = 1 / 8  # of the base rows; each row is then built into a forest nine times on average
_MAX_DELTA_COUNT = 32  # each delta adds a few box tests to a search


@dataclass(frozen=True)
class IncrementalForest:
    """An immutable `forest` over the first `row_count` rows of a growing array of keys."""

    forest: Forest
    row_count: int
    _leaf_size: int
    _arrays: AppendOnlyTable
    _base_arrays: AppendOnlyTable
    _base_row_count: int
    _delta_count: int = 0

    @classmethod
    def build(cls, keys: np.ndarray, norm: int = 2, leaf_size: int = LEAF_SIZE) -> IncrementalForest:
        """Return the forest over all `keys`, with `norm` and `leaf_size` as in `build_forest`."""
        return cls.from_forest(build_forest(keys, norm, leaf_size), len(keys), leaf_size)

    @classmethod
    def from_forest(cls, forest: Forest, row_count: int, leaf_size: int = LEAF_SIZE) -> IncrementalForest:
        """Return the extensible form of `forest`, which was built over `row_count` rows with `leaf_size`."""
        arrays = AppendOnlyTable(forest[1:])
        return cls(forest, row_count, leaf_size, arrays, arrays, row_count)

    def extend(self, keys: np.ndarray) -> IncrementalForest:
        """Return the forest over all `keys`, whose first `row_count` rows must be the ones in this forest."""
        return self.extend_lazily(len(keys), lambda start: keys[start:])

    def extend_lazily(self, row_count: int, get_keys: Callable[[int], np.ndarray]) -> IncrementalForest:
        """Return the forest over `row_count` rows. `get_keys(start)` returns their keys from row `start` on."""
        norm = self.forest.norm
        if row_count - self._base_row_count > _MAX_DELTA_FRACTION * self._base_row_count:
            return IncrementalForest.build(get_keys(0), norm, self._leaf_size)
        if self._delta_count == _MAX_DELTA_COUNT:  # replace all deltas with one
            base = replace(self, row_count=self._base_row_count, _arrays=self._base_arrays, _delta_count=0)
            return base.extend_lazily(row_count, get_keys)
        delta = build_forest(get_keys(self.row_count), norm, self._leaf_size)
        delta.rows[delta.rows >= 0] += self.row_count
        arrays = self._arrays.extend(offset_indices(delta, Forest(norm, *self._arrays.columns))[1:])
        forest = Forest(norm, *arrays.columns)
        return replace(self, forest=forest, row_count=row_count, _arrays=arrays, _delta_count=self._delta_count + 1)
