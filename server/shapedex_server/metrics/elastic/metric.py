"""Elastic outline alignment as a metric."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from shapedex_server.distances.exact import ANY_ROTATION
from shapedex_server.forest.hits import PairFilter
from shapedex_server.metrics.base import DescriptorColumn, Query
from shapedex_server.metrics.elastic.alignment import find_best_alignments
from shapedex_server.metrics.elastic.shortlist import ElasticColumn
from shapedex_server.metrics.shortlist import ShortlistMetric

_MAX_ROTATION_FACTOR = 8  # by which the shortlist grows under `max_rotation`, to which its keys are invariant
# On MPEG-7: the 90th percentile between rotated copies, and the median distance to the nearest neighbour.
_THRESHOLD_RANGE = 0.1, 0.3


class ElasticMetric(ShortlistMetric):
    """The cost of the best alignment of two outlines that may bend and stretch."""

    name = "elastic"
    descriptor_types: ClassVar[tuple[type[DescriptorColumn], ...]] = (ElasticColumn,)
    min_shortlist_size = 500  # contains nearly all of the 10 nearest among 100,000 (`benchmarks/elastic.py`)

    def get_threshold_range(self, sample_rows: np.ndarray) -> tuple[float, float]:
        return _THRESHOLD_RANGE

    def measure_rows(self, query: Query, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        left = query.descriptors[ElasticColumn].descriptors, query.features
        right = self.descriptors[ElasticColumn].get_batch().descriptors, self.selection.features
        return find_best_alignments(left, right, rows, k, radius, self.invariances, self.executor.cancellation.flag)

    def get_shortlist_size(self, match_count: int) -> int:
        factor = ANY_ROTATION / max(self.invariances.max_rotation, ANY_ROTATION / _MAX_ROTATION_FACTOR)
        return int(super().get_shortlist_size(match_count) * factor)

    def find_candidates(self, query: Query, count: int) -> np.ndarray:
        labels = np.array([] if query.label is None else [query.label], np.int32)
        pair_filter = PairFilter(right=self._index_mask, left_labels=labels, right_labels=self.selection.labels)
        column, cancel_flag = self.descriptors[ElasticColumn], self.executor.cancellation.flag
        rows = column.find_candidates(query.descriptors[ElasticColumn], pair_filter, count + 1, cancel_flag)
        return rows[rows != query.self_row][:count]

    @cached_property
    def _index_mask(self) -> np.ndarray:
        """The selection's mask, extended to exclude the rows that the index has gained since the snapshot."""
        selection, row_count = self.selection, self.descriptors[ElasticColumn].row_count
        if row_count == selection.row_count:
            return selection.mask
        mask = np.zeros(row_count, np.bool_)
        mask[selection.rows] = True
        return mask
