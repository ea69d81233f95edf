"""The metrics that a query can name."""

from shapedex_server.metrics.appearance.combined import CombinedMetric
from shapedex_server.metrics.appearance.metric import AppearanceMetric
from shapedex_server.metrics.base import Metric
from shapedex_server.metrics.dtw.metric import DtwMetric
from shapedex_server.metrics.elastic.metric import ElasticMetric
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.metrics.partial.metric import PartialMetric

METRICS: dict[str, type[Metric]] = {
    metric.name: metric
    for metric in (EuclideanMetric, DtwMetric, ElasticMetric, PartialMetric, AppearanceMetric, CombinedMetric)
}
