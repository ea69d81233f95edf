"""Series as row selections, and the distances between them."""

import numpy as np

from shapedex_server.distances.exact import Invariances
from shapedex_server.distances.features import compute_features
from shapedex_server.forest.build import build_forest
from shapedex_server.forest.hits import HIT
from shapedex_server.forest.scan import measure_hits
from shapedex_server.metrics.selection import RowSelection


def make_features(series):
    return compute_features(np.ascontiguousarray(series, "f4"), np.zeros((len(series), 16), "f4"))


def make_selection(series, **fields):
    features = make_features(series)
    return RowSelection(features, build_forest(features.keys), **fields)


def measure_all_pairs(shapes, limit=np.inf, **invariances):
    """Measure every pair of rows, with no forest."""
    row_count = len(shapes.series)
    hits = np.zeros(row_count * row_count, HIT)
    hits["a"], hits["b"] = np.divmod(np.arange(len(hits)), row_count)
    measure_hits(Invariances(**invariances).make_comparison(shapes, shapes), hits, limit)
    return hits.reshape(row_count, row_count)
