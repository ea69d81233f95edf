"""The Euclidean metric on a cluster: a cost model decides, for each join, whether to distribute it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil
from typing import Self

import numpy as np

from shapedex_server.distributed.join import iter_distributed_pairs
from shapedex_server.distributed.knn import find_distributed_neighbours
from shapedex_server.distributed.partitions import get_row_bytes
from shapedex_server.forest.build import list_leaves
from shapedex_server.metrics.collectors import TopKCollector
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.runtime.execution import Cluster

_SAMPLE_FRACTION = 1 / 128  # of a join's steps, which run locally to estimate its cost
_MAX_SAMPLE_COUNT = 64


class DistributedEuclideanMetric(EuclideanMetric):
    """Returns the same results as `EuclideanMetric`."""

    def join_nearest(self, other: Self, rows: np.ndarray, k: int, radius: float) -> np.ndarray:
        other = replace(other, selection=other.selection.compact_forest())
        sent_count = 2 * (len(rows) + other.selection.selected_count)  # once in each of two passes
        if other.selection.selected_count and (
            cluster := self._choose_cluster(
                lambda indices: self.find_neighbours(other, rows[indices], k, radius), len(rows), sent_count
            )
        ):
            return find_distributed_neighbours(self, other.selection, rows, k, radius, cluster)
        return super().join_nearest(other, rows, k, radius)

    def iter_pairs(
        self, other: Self | None, collector: TopKCollector, components: np.ndarray | None = None, stride: int = 1
    ) -> Iterator[np.ndarray]:
        if stride == 1 and (other or self).selection.selected_count:
            leaves = list_leaves(self.selection.compact_forest().forest)
            # With `k` scaled like the sample, its upper bound decreases about as far as the real one.
            sample = TopKCollector(ceil(collector.k * _SAMPLE_FRACTION), collector.get_radius())
            sent_count = self.selection.selected_count + (other.selection.selected_count if other else 0)
            if cluster := self._choose_cluster(
                lambda indices: sample.add_hits([self.join_leaves(other, leaves[indices], sample)]),
                len(leaves),
                sent_count,
            ):
                right = other.selection if other else None
                return iter_distributed_pairs(self, right, collector, components is not None, cluster)
        return super().iter_pairs(other, collector, components, stride)

    def _choose_cluster(self, run_steps: Callable[[slice], object], step_count: int, sent_count: int) -> Cluster | None:
        """Return the cluster if, by a sample, `step_count` steps cost more than sending `sent_count` rows."""
        cluster = self.executor.cluster
        if not cluster or not step_count:
            return None
        run_steps(slice(0))  # loads the kernels
        sample_count = min(_MAX_SAMPLE_COUNT, step_count)
        size, start_time = max(1, int(step_count * _SAMPLE_FRACTION / sample_count)), time.thread_time()
        for index in range(sample_count):
            start = index * step_count // sample_count
            run_steps(slice(start, start + size))
            self.executor.cancellation.raise_if_cancelled()
            seconds = (
                (time.thread_time() - start_time) * step_count / (sample_count * size) / self.executor.worker_count
            )
            if cluster.should_distribute(seconds, sent_count * get_row_bytes(self.selection)):
                return cluster
        return None
