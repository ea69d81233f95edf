"""The combined metric: a weighted mean of the appearance and the elastic distance."""

import numpy as np

from shapedex_server.forest.hits import UNLIMITED, sort_hits
from shapedex_server.metrics.appearance import metric as appearance
from shapedex_server.metrics.appearance.descriptors import AppearanceColumn
from shapedex_server.metrics.base import Parameter, Query
from shapedex_server.metrics.elastic.metric import ElasticMetric
from shapedex_server.metrics.elastic.shortlist import ElasticColumn


class CombinedMetric(ElasticMetric):
    """Approximate: the candidates are the nearest by appearance and by outline, in the proportion of their weights."""

    name = "combined"
    descriptor_types = (AppearanceColumn, ElasticColumn)
    declared_parameters = (*ElasticMetric.declared_parameters, Parameter("appearance_weight", 0, 1, 0.7))

    def get_threshold_range(self, sample_rows: np.ndarray) -> tuple[float, float]:
        noise, max_similar = self._blend(
            np.array(appearance.THRESHOLD_RANGE), np.array(super().get_threshold_range(sample_rows))
        )
        return noise, max_similar

    def measure_rows(self, query: Query, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        hits = super().measure_rows(query, rows, UNLIMITED, np.inf)
        hits["distance"] = self._blend(appearance.compute_distances(self, query, hits["b"]), hits["distance"])
        return sort_hits([hits[hits["distance"] <= radius]], k)

    def find_candidates(self, query: Query, count: int) -> np.ndarray:
        appearance_count = round(self.parameters["appearance_weight"] * count)
        by_appearance = appearance.find_candidates(self, [query], appearance_count, np.inf) if appearance_count else []
        by_outline = [super().find_candidates(query, count - appearance_count)] if appearance_count < count else []
        return np.unique(np.concatenate([*by_appearance, *by_outline]))

    def _blend(self, appearance_distances: np.ndarray, elastic_distances: np.ndarray) -> np.ndarray:
        weight = self.parameters["appearance_weight"]
        return weight * appearance_distances + (1 - weight) * elastic_distances
