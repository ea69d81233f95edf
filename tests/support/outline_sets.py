"""Outlines with their features, forest and descriptors, built without a store."""

import numpy as np

from shapedex_server.contours.series import normalize_series, resample_outline
from shapedex_server.distances.exact import Invariances
from shapedex_server.distances.features import compute_features
from shapedex_server.distances.fourier_coefficients import compute_pose
from shapedex_server.forest.build import build_forest
from shapedex_server.metrics.base import Query
from shapedex_server.metrics.selection import RowSelection
from shapedex_server.runtime.execution import Executor


def create_metric(metric_type, selection, invariances=None, descriptors=None, **parameters):
    defaults = {parameter.name: parameter.default for parameter in metric_type.declared_parameters}
    return metric_type(selection, invariances or Invariances(), Executor(), defaults | parameters, descriptors or {})


def search_row(metric, row, k, radius=np.inf):
    """Return the hits of a stored row."""
    return metric.find_neighbours(metric, np.array([row], np.int32), k, radius)


class OutlineSet:
    def __init__(self, outlines, length=256):
        self.outlines = list(outlines)
        self.points = np.array([resample_outline(outline, length).points for outline in outlines])
        series = normalize_series(abs(self.points), length, zscore=False)[0]
        self.features = compute_features(series, compute_pose(self.points / abs(self.points).mean(1, keepdims=True)))
        self.selection = RowSelection(self.features, build_forest(self.features.keys))

    def bind_metric(self, metric_type, invariances=None, selection=None, **parameters):
        descriptors = {
            column_type: column_type().extend_rows([column_type.compute_batch(self.outlines)])
            for column_type in metric_type.descriptor_types
        }
        return create_metric(metric_type, selection or self.selection, invariances, descriptors, **parameters)

    def make_query(self, row, *descriptor_types, self_row=-1):
        descriptors = {column_type: column_type.compute_batch([self.outlines[row]]) for column_type in descriptor_types}
        return Query(self.features.take([row]), self_row, descriptors)
