"""The default metric: the root-mean-square difference of two series at the best circular shift."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from shapedex_server.distances.exact import Comparison
from shapedex_server.forest.build import list_leaves
from shapedex_server.forest.hits import MAX_HITS, PairFilter
from shapedex_server.forest.join import JoinInputs, find_close_pairs
from shapedex_server.forest.scan import measure_hits, scan_rows
from shapedex_server.forest.search import find_nearest
from shapedex_server.metrics.base import Metric, Query, QueryBatch
from shapedex_server.metrics.collectors import TopKCollector

_LEAVES_PER_TASK = 2, 64  # enough to reuse the CPU cache, few enough to balance the workers
_SCANNED_QUERIES_PER_TASK = 64, 256
_HITS_PER_TASK = 1024, 1 << 15
_MAX_COPY_BATCH = 256

# A join for more pairs than this, among more rows than this, first estimates its radius from a sample of the leaves.
_MAX_UNSAMPLED_K, _MAX_UNSAMPLED_ROWS = 64, 10_000
_SAMPLE_STRIDE, _SAMPLE_MARGIN, _INITIAL_SAMPLE_K = 16, 1.5, 16
_MIN_RADIUS, _RADIUS_GROWTH, _MAX_RADIUS = 1e-4, 1.3, 2.0

# Two tracings of one figure can start half a sample apart, which adds half the distance between a series and itself
# shifted by one sample: about 0.013 for silhouettes at length 256. Pixelation adds as much at any length.
_MIN_TRACING_NOISE, _NOISE_QUANTILE = 0.013, 0.75
_MAX_SIMILAR_FRACTION = 0.25  # of the median standard deviation of a series


class SeriesMetric(Metric):
    """A metric whose distance is in the units of the normalised series."""

    def get_threshold_range(self, sample_rows: np.ndarray) -> tuple[float, float]:
        series = self.selection.features.series[sample_rows]
        shift_distance = np.quantile((series - np.roll(series, 1, axis=1)).std(axis=1), _NOISE_QUANTILE)
        noise = max(_MIN_TRACING_NOISE, float(shift_distance) / 2)
        return noise, max(_MAX_SIMILAR_FRACTION * float(np.median(series.std(axis=1))), noise)


class EuclideanMetric(SeriesMetric):
    """Exact. The forest's keys bound the distance from below, so searches and joins prune by box."""

    name = "euclidean"
    is_true_metric = True
    task_sizes = (8, 2048)

    def measure_rows(self, query: Query, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        comparison = self.invariances.make_comparison(query.features, self.selection.features)
        return scan_rows(comparison, np.zeros(1, np.int32), rows.astype(np.int32), k, radius)

    def find_nearest(self, query: Query, k: int, radius: float) -> np.ndarray:
        labels = np.array([] if query.label is None else [query.label], np.int32)
        queries = QueryBatch(query.features, np.array([query.self_row], np.int32), (), labels)
        return self.find_nearest_batch(queries, k, radius)

    def find_nearest_batch(
        self, queries: QueryBatch, k: int, radius: float, early_stop_distance: float = -1.0
    ) -> np.ndarray:
        selection = self.selection
        comparison = self.invariances.make_comparison(queries.features, selection.features)
        options: dict[str, Any] = {
            "pair_filter": PairFilter(right=selection.mask, left_labels=queries.labels, right_labels=selection.labels),
            "excluded_rows": queries.self_rows,
            "early_stop_distance": early_stop_distance,
            "cancel_flag": self.executor.cancellation.flag,
        }
        if selection.is_small:
            query_rows = np.arange(len(queries.self_rows), dtype=np.int32)
            return scan_rows(comparison, query_rows, selection.ascending_rows, k, radius, **options)
        return find_nearest(selection.forest, queries.features.keys, k, radius, comparison=comparison, **options)

    def join_nearest(self, other: Self, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        return super().join_nearest(replace(other, selection=other.selection.compact_forest()), rows, k, radius)

    def measure_pairs(self, other: Self, hits: np.ndarray, radius: float = np.inf) -> np.ndarray:
        chunks = [hits[indices] for indices in self.executor.split_range(len(hits), *_HITS_PER_TASK)]
        self.executor.map(lambda chunk: measure_hits(self._make_comparison(other), chunk, radius), chunks)
        return hits

    def iter_pairs(
        self, other: Self | None, collector: TopKCollector, components: np.ndarray | None = None, stride: int = 1
    ) -> Iterator[np.ndarray]:
        """Yield as `Metric.iter_pairs` does, but only the pairs that start in every `stride`-th leaf."""
        if self.selection.is_small and (other or self).selection.is_small:
            ranges = self.executor.split_range(self.selection.selected_count, *_SCANNED_QUERIES_PER_TASK)
            return self.executor.iter_results(lambda indices: self._scan_pairs(other, indices, collector), ranges)
        leaves = list_leaves(self.selection.compact_forest().forest)[::stride]
        chunks = [leaves[indices] for indices in self.executor.split_range(len(leaves), *_LEAVES_PER_TASK)]
        # In a random order, the upper bound decreases as fast as it would for a uniform sample of the pairs.
        chunks = [chunks[index] for index in np.random.default_rng(0).permutation(len(chunks))]
        _ = (other or self).selection.compact_forest().forest  # built once, before the tasks share it
        return self.executor.iter_results(lambda chunk: self.join_leaves(other, chunk, collector, components), chunks)

    def join_leaves(
        self, other: Self | None, leaves: np.ndarray, collector: TopKCollector, components: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the pairs of `iter_pairs` that start in `leaves` of the compacted forest."""
        left, right = self.selection.compact_forest(), (other or self).selection.compact_forest()
        pair_filter = PairFilter(left.mask, right.mask, left.labels, right.labels)
        inputs = JoinInputs(left.forest, right.forest, other is None, pair_filter)
        comparison, cancel_flag = self._make_comparison(other or self), self.executor.cancellation.flag
        return find_close_pairs(inputs, leaves, comparison, collector.k, collector.upper_bound, cancel_flag, components)

    def join_closest(self, other: Self | None, k: int, radius: float) -> np.ndarray:
        search_radius = radius
        if _MAX_UNSAMPLED_K < k <= MAX_HITS and self.selection.selected_count > _MAX_UNSAMPLED_ROWS:
            search_radius = self.disable_progress()._estimate_radius(other, k, radius)
        while (
            len(hits := self._collect_pairs(other, k, search_radius).get_sorted_hits()) < k and search_radius < radius
        ):
            search_radius = _grow_radius(search_radius, radius)
        return hits

    def _make_comparison(self, other: Metric) -> Comparison:
        return self.invariances.make_comparison(self.selection.features, other.selection.features)

    def _scan_pairs(self, other: Self | None, indices: slice, collector: TopKCollector) -> np.ndarray:
        left, right = self.selection, (other or self).selection
        return scan_rows(
            self._make_comparison(other or self),
            left.ascending_rows[indices],
            right.ascending_rows,
            collector.k,
            collector.get_radius(),
            is_join=True,
            is_self_join=other is None,
            pair_filter=PairFilter(left_labels=left.labels, right_labels=right.labels),
            cancel_flag=self.executor.cancellation.flag,
        )

    def _collect_pairs(self, other: Self | None, k: int, radius: float, stride: int = 1) -> TopKCollector:
        collector = TopKCollector(k, radius)
        for hits in self.iter_pairs(other, collector, stride=stride):
            collector.add_hits([hits])
            if stride == 1 and collector.hit_count >= k and collector.get_radius() == 0:
                return self._collect_copies(other, k)
        return collector

    def _collect_copies(self, other: Self | None, k: int) -> TopKCollector:
        """Return the first `k` pairs at distance 0, of which there are at least `k`.

        No box excludes a tie, so a join would visit every pair of copies. Ties are broken by row, so this searches
        for the rows in ascending order, and stops early.
        """
        collector, rows, start = TopKCollector(k, 0.0), self.selection.ascending_rows, 0
        while collector.hit_count < k and start < len(rows):
            stop = start + min(start + 1, _MAX_COPY_BATCH)
            hits = self.find_neighbours(other or self, rows[start:stop], k, 0.0)
            self.executor.cancellation.raise_if_cancelled()
            collector.add_hits([hits if other else hits[hits["a"] < hits["b"]]])
            start = stop
        return collector

    def _estimate_radius(self, other: Self | None, k: int, max_radius: float) -> float:
        """Return a radius that, by a sample, contains somewhat more than `k` pairs.

        A join costs far more under an upper bound that is too high, so the estimate approaches it from below.
        """
        sample_k = int(_SAMPLE_MARGIN * k / _SAMPLE_STRIDE) + _INITIAL_SAMPLE_K
        radius = self._collect_pairs(other, _INITIAL_SAMPLE_K, max_radius, _SAMPLE_STRIDE).get_radius()
        while radius < max_radius:
            collector = self._collect_pairs(other, sample_k, radius, _SAMPLE_STRIDE)
            if collector.hit_count >= sample_k:
                return float(collector.get_sorted_hits()["distance"][-1])
            radius = _grow_radius(radius, max_radius)
        return max_radius


def _grow_radius(radius: float, max_radius: float) -> float:
    return min(max(_RADIUS_GROWTH * radius, _MIN_RADIUS), max_radius) if radius < _MAX_RADIUS else max_radius
