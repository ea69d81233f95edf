"""The appearance metric: a multiple of the cosine distance between descriptors, searched exactly."""

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.distances.exact import ANY_ROTATION
from shapedex_server.forest.hits import HIT, concatenate_hits, sort_hits
from shapedex_server.forest.scan import measure_hits
from shapedex_server.metrics.appearance.descriptors import AppearanceColumn
from shapedex_server.metrics.base import Metric, Query, QueryBatch

# Among photographs of butterflies, 1% of the pairs of one species are closer than the first value, and 1% of the pairs
# of two species closer than the second.
THRESHOLD_RANGE = 0.06, 0.19

_DISTANCE_FACTOR = 5  # on the cosine distance, so that it has about the range of the elastic one
_DECIMALS = 6  # so that a distance does not depend on the order of a sum, and a copy is at 0
_FLOAT32_TOLERANCE = 1e-4  # of a dot product of unit vectors
_MAX_PRODUCT_COUNT = 1 << 23  # in one matrix multiplication


class AppearanceMetric(Metric):
    """Exact: every descriptor is compared. A match's alignment is that of the outlines under the Euclidean metric."""

    name = "appearance"
    descriptor_types = (AppearanceColumn,)
    task_sizes = (64, 512)

    def __post_init__(self) -> None:
        if self.invariances.max_rotation < ANY_ROTATION:
            raise InvalidInput(
                'metric="appearance" does not support max_rotation, because its descriptors are invariant to rotation; '
                'omit max_rotation, or use metric="combined", which applies it to the outlines'
            )

    def get_threshold_range(self, sample_rows: np.ndarray) -> tuple[float, float]:
        return THRESHOLD_RANGE

    def measure_rows(self, query: Query, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        hits = np.zeros(len(rows), HIT)
        hits["b"], hits["distance"] = rows, compute_distances(self, query, rows)
        hits = sort_hits([hits[hits["distance"] <= radius]], k)
        distances = hits["distance"].copy()
        measure_hits(self.invariances.make_comparison(query.features, self.selection.features), hits)
        hits["distance"] = distances
        return hits

    def find_nearest(self, query: Query, k: int, radius: float) -> np.ndarray:
        return self.measure_rows(query, find_candidates(self, [query], k, radius)[0], k, radius)

    def find_nearest_batch(
        self, queries: QueryBatch, k: int, radius: float, early_stop_distance: float = -1.0
    ) -> np.ndarray:
        batches, batch_size = [], max(1, _MAX_PRODUCT_COUNT // max(self.selection.row_count, 1))
        for start in range(0, len(queries.self_rows), batch_size):
            chunk = list(map(queries.get_query, range(start, min(start + batch_size, len(queries.self_rows)))))
            for query, rows in zip(chunk, find_candidates(self, chunk, k, radius), strict=True):
                batches.append(self.measure_rows(query, rows, k, radius))
                batches[-1]["a"] = len(batches) - 1
            self.executor.cancellation.raise_if_cancelled()
        return concatenate_hits(batches)


def compute_distances(metric: Metric, query: Query, rows: np.ndarray) -> np.ndarray:
    """Return the appearance distance from `query` to each of `rows` of `metric`'s collection."""
    if not len(rows):
        return np.empty(0)
    differences = _get_vectors(metric)[rows] - _get_query_vector(metric, query)
    return np.round(np.einsum("ij,ij->i", differences, differences, dtype=np.float64) * _DISTANCE_FACTOR / 2, _DECIMALS)


def find_candidates(metric: Metric, queries: list[Query], k: int, radius: float) -> list[np.ndarray]:
    """Return, for each of `queries`, int32 rows that include its `k` nearest in appearance within `radius`."""
    if not (selection := metric.selection).selected_count:
        return [np.empty(0, np.int32)] * len(queries)
    products = np.stack([_get_query_vector(metric, query) for query in queries]) @ _get_vectors(metric).T
    if len(selection.mask):
        products[:, ~selection.mask] = -np.inf
    candidates = []
    for query, similarities in zip(queries, products, strict=True):
        if query.label is not None:
            similarities[selection.labels == query.label] = -np.inf
        if query.self_row >= 0:
            similarities[query.self_row] = -np.inf
        kth_similarity = np.partition(similarities, -k)[-k] if k < len(similarities) else -1
        minimum = max(kth_similarity, 1 - radius / _DISTANCE_FACTOR, -1) - _FLOAT32_TOLERANCE
        candidates.append(np.flatnonzero(similarities >= minimum).astype(np.int32))
    return candidates


def _get_vectors(metric: Metric) -> np.ndarray:
    return metric.descriptors[AppearanceColumn].get_vectors(metric.invariances.mirror)[: metric.selection.row_count]


def _get_query_vector(metric: Metric, query: Query) -> np.ndarray:
    return query.descriptors[AppearanceColumn][0, int(metric.invariances.mirror)]
