"""Partial matching as a metric."""

from collections.abc import Callable

import numpy as np

from shapedex_server.forest.hits import HIT
from shapedex_server.metrics.base import Query
from shapedex_server.metrics.partial.arcs import SAMPLE_COUNT
from shapedex_server.metrics.partial.column import OutlineBatch, PartialColumn
from shapedex_server.metrics.partial.matching import compute_segments, match_outlines
from shapedex_server.metrics.partial.seeds import prepare_query
from shapedex_server.metrics.shortlist import ShortlistMetric

_DETAILED_HIT = np.dtype([*((name, HIT[name]) for name in HIT.names or ()), ("scale", "f8"), ("segment", "f8", 6)])
# On arrowheads: about 90% of half outlines are within the first of their source, and beyond the second of any other.
_THRESHOLD_RANGE = 0.05, 0.07


class PartialMetric(ShortlistMetric):
    """The distance decreases from 1 to 0 with the shared segment's length, goodness of fit and distinctiveness."""

    name = "partial"
    descriptor_types = (PartialColumn,)
    min_shortlist_size = 400  # contains over 90% of the 10 nearest among 100,000 (`benchmarks/partial.py`)
    task_sizes = (1, 2)

    def get_threshold_range(self, sample_rows: np.ndarray) -> tuple[float, float]:
        return _THRESHOLD_RANGE

    def find_candidates(self, query: Query, count: int) -> np.ndarray:
        rows = self.filter_rows(query, self.selection.ascending_rows)
        if len(rows) <= count:
            return rows
        prepared = prepare_query(query.descriptors[PartialColumn].points[0])
        column, cancel_flag = self.descriptors[PartialColumn], self.executor.cancellation.flag
        return column.find_candidates(prepared, rows, count, self.invariances, cancel_flag)

    def measure_rows(self, query: Query, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        registrations, hits = self._register_rows(query, rows), np.zeros(len(rows), HIT)
        hits["b"], hits["mirrored"] = rows, registrations["side"]
        hits["distance"] = np.exp(-registrations["evidence"]).round(7)
        hits["angle"] = 0.0 - np.angle(registrations["factor"], deg=True).round(3)
        # The shift aligns the middles of the two segments.
        lags = (registrations["start"] + registrations["end"]) / 2 - registrations["first"] - registrations["last"]
        length = self.selection.features.series.shape[1]
        hits["shift"] = (np.rint(lags * length / SAMPLE_COUNT) + registrations["side"]) % length
        hits = hits[(registrations["evidence"] >= 0) & (hits["distance"] <= radius)]
        return hits[np.lexsort((hits["b"], hits["distance"]))[:k]]

    def add_details(self, hits: np.ndarray, get_query: Callable[[int], Query]) -> np.ndarray:
        """Register the pairs again: only the final hits need their segments, and most hits are discarded."""
        detailed = np.zeros(len(hits), _DETAILED_HIT)
        detailed[list(HIT.names or ())] = hits

        def describe_group(indices: np.ndarray) -> None:
            query, rows = get_query(int(hits["a"][indices[0]])), hits["b"][indices]
            outlines = query.descriptors[PartialColumn], self.descriptors[PartialColumn].get_batch().take_rows(rows)
            details = _to_original_coordinates(self._register_rows(query, rows), *outlines)
            detailed["scale"][indices], detailed["segment"][indices] = details

        groups = np.split(np.arange(len(hits)), np.flatnonzero(np.diff(hits["a"], prepend=-1)))[1:]
        self.executor.disable_progress().map(describe_group, groups)
        return detailed

    def _register_rows(self, query: Query, rows: np.ndarray) -> np.ndarray:
        prepared = prepare_query(query.descriptors[PartialColumn].points[0])
        outlines = self.descriptors[PartialColumn].get_batch().points
        return match_outlines(prepared, outlines, rows, self.invariances, self.executor.cancellation.flag)


def _to_original_coordinates(
    registrations: np.ndarray, query: OutlineBatch, candidates: OutlineBatch
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scales and the rows of `Matches.segments` for the `registrations` of one query with `candidates`."""
    factors = registrations["factor"] * candidates.radii / query.radii
    query_centroids = np.where(registrations["side"], -query.centroids.conj(), query.centroids)
    offsets = candidates.centroids + candidates.radii * registrations["offset"] - factors * query_centroids
    columns = []
    for outlines, (starts, lengths) in zip((query, candidates), compute_segments(registrations), strict=True):
        columns += [(outlines.origins + np.where(outlines.is_reversed, -starts - lengths, starts)) % 1, lengths]
    return abs(factors), np.column_stack([*columns, offsets.real, offsets.imag])
