"""A complete metric in a few lines: the difference between two shapes' largest normalised radii."""

import numpy as np

from shapedex_server.forest.hits import HIT, sort_hits
from shapedex_server.metrics.base import Metric


class PeakMetric(Metric):
    name = "peak"

    def measure_rows(self, query, rows, k, radius):
        hits = np.zeros(len(rows), HIT)
        hits["b"] = rows
        hits["distance"] = abs(self.selection.features.series[rows].max(axis=1) - query.features.series.max())
        return sort_hits([hits[hits["distance"] <= radius]], k)
