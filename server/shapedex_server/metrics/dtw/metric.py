"""Dynamic time warping as a metric."""

import numpy as np

from shapedex_server.metrics.base import Parameter, Query
from shapedex_server.metrics.dtw.kernels import DEFAULT_BAND, find_nearest_by_dtw
from shapedex_server.metrics.euclidean import SeriesMetric


class DtwMetric(SeriesMetric):
    """Exact: a full scan, in which lower bounds prune most rows. `band` is a fraction of the series' length."""

    name = "dtw"
    declared_parameters = (Parameter("band", 0, 1, DEFAULT_BAND),)

    def measure_rows(self, query: Query, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        features, band, cancel_flag = self.selection.features, self.parameters["band"], self.executor.cancellation.flag
        return find_nearest_by_dtw(query.features, features, rows, k, radius, band, self.invariances, cancel_flag)
