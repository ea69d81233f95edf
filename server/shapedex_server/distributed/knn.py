"""A k-nearest-neighbour join as independent tasks: some query rows, and one partition to search.

Each query first probes its primary partition, the one whose box is nearest. The k-th distance there is its search
radius, and it then probes only the partitions within that radius.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shapedex_server.distances.exact import Invariances
from shapedex_server.distributed.partitions import (
    MAX_HITS_PER_TASK,
    RowPayload,
    choose_partition_size,
    pack_rows,
    restore_rows,
)
from shapedex_server.forest.build import build_forest
from shapedex_server.forest.hits import PairFilter, check_hit_count, concatenate_hits
from shapedex_server.forest.partition import Partitions, compute_cost_limits
from shapedex_server.forest.search import find_nearest
from shapedex_server.metrics.base import Metric
from shapedex_server.metrics.collectors import collect_hits
from shapedex_server.metrics.selection import RowSelection
from shapedex_server.runtime.execution import Cluster, Executor

_QUERIES_PER_RADIUS = 256  # a search takes one radius, so queries with similar radii are batched


class _PartitionProbe(NamedTuple):
    query_rows: np.ndarray
    partition_index: int


class _SearchTask(NamedTuple):
    left: RowPayload
    right: RowPayload
    is_self_join: bool
    invariances: Invariances
    k: int
    radii: np.ndarray


def find_distributed_neighbours(
    metric: Metric, right: RowSelection, rows: np.ndarray, k: int, radius: float, cluster: Cluster
) -> np.ndarray:
    """Return, for each of `metric`'s `rows`, the `k` nearest in `right` within `radius`: by row, then nearest first."""
    left, executor = metric.selection, metric.executor
    thread_count = cluster.count_threads(executor)
    size = choose_partition_size(left, thread_count)
    queries = Partitions(left.features.keys, rows, size)
    targets = Partitions(right.features.keys, right.rows, choose_partition_size(right, thread_count))
    primaries, radii = (
        _find_primaries(queries, targets, left.row_count, executor),
        np.full(left.row_count, float(radius)),
    )
    max_size = max(_QUERIES_PER_RADIUS, min(2 * size, MAX_HITS_PER_TASK // k)) if np.isinf(radius) else 2 * size

    def pack_task(probe: _PartitionProbe) -> _SearchTask:
        payloads = pack_rows(left, probe.query_rows), pack_rows(right, targets.get_rows(probe.partition_index))
        return _SearchTask(*payloads, left.features is right.features, metric.invariances, k, radii[probe.query_rows])

    def probe_partitions(
        rows_by_target: Iterable[Iterable[np.ndarray]], hits: np.ndarray, stage_name: str
    ) -> np.ndarray:
        steps = [_iter_probes(batches, target, max_size) for target, batches in enumerate(rows_by_target)]
        results = cluster.iter_results(_run_search, pack_task, steps, executor, stage_name)
        return _merge_hits(hits, (task_hits for _, task_hits in results), k)

    by_primary = rows[np.argsort(primaries[rows], kind="stable")]
    primary_rows = np.split(by_primary, np.searchsorted(primaries[by_primary], np.arange(1, len(targets))))
    hits = probe_partitions(([batch] for batch in primary_rows), concatenate_hits([]), "comparing")
    kth_hits = hits[_compute_ranks(hits) == k - 1]
    radii[kth_hits["a"]] = kth_hits["distance"]
    limits = compute_cost_limits(radii)
    max_limits = np.array([limits[queries.get_rows(index)].max() for index in range(len(queries))])

    def iter_secondary_rows(target: int) -> Iterator[np.ndarray]:
        for index in np.flatnonzero(queries.compute_box_costs(targets, target) <= max_limits).tolist():
            batch = queries.get_rows(index)
            is_in_range = queries.compute_row_costs(index, targets, target) <= limits[batch]
            yield batch[is_in_range & (primaries[batch] != target)]

    return probe_partitions(map(iter_secondary_rows, range(len(targets))), hits, "comparing across borders")


def _find_primaries(queries: Partitions, targets: Partitions, row_count: int, executor: Executor) -> np.ndarray:
    """Return, for each of `row_count` rows that is in `queries`, the index of the target whose box is nearest."""
    primaries = np.zeros(row_count, np.int32)
    for index in range(len(queries)):
        executor.cancellation.raise_if_cancelled()
        rows, lower_bounds = queries.get_rows(index), targets.compute_box_costs(queries, index)
        min_costs = np.full(len(rows), np.inf, np.float32)
        for target in np.argsort(lower_bounds, kind="stable").tolist():
            if lower_bounds[target] >= min_costs.max():
                break
            costs = queries.compute_row_costs(index, targets, target)
            primaries[rows[costs < min_costs]], min_costs = target, np.minimum(min_costs, costs)
    return primaries


def _iter_probes(batches: Iterable[np.ndarray], target: int, max_size: int) -> Iterator[_PartitionProbe]:
    rows = np.concatenate([np.empty(0, np.int32), *batches])
    for start in range(0, len(rows), max_size):
        yield _PartitionProbe(np.sort(rows[start : start + max_size]), target)


def _run_search(task: _SearchTask, cancel_flag: np.ndarray) -> np.ndarray:
    left, right = task.left, task.right
    forest = build_forest(right.features.keys)
    comparison = task.invariances.make_comparison(left.features, right.features)
    indices = np.searchsorted(right.rows, left.rows).clip(max=len(right.rows) - 1).astype(np.int32)
    self_rows = np.where(task.is_self_join & (right.rows[indices] == left.rows), indices, -1)

    def search_batch(batch: np.ndarray) -> np.ndarray:
        hits = find_nearest(
            forest,
            left.features.keys,
            task.k,
            task.radii[batch[-1]],
            query_rows=batch,
            comparison=comparison,
            pair_filter=PairFilter(left_labels=left.labels, right_labels=right.labels),
            excluded_rows=self_rows,
            cancel_flag=cancel_flag,
        )
        return hits[hits["distance"] <= task.radii[hits["a"]]]

    order = build_forest(left.features.keys).rows  # consecutive neighbours find the same rows in the CPU cache
    order = order[order >= 0]
    order = order[np.argsort(task.radii[order], kind="stable")]
    batches = np.split(order, range(_QUERIES_PER_RADIUS, len(order), _QUERIES_PER_RADIUS))
    return restore_rows(collect_hits(map(search_batch, batches)), left, right)


def _merge_hits(hits: np.ndarray, new_batches: Iterable[np.ndarray], k: int) -> np.ndarray:
    """Return each query's `k` nearest of `hits` and `new_batches`. The rest are dropped whenever they may be half."""
    batches, hit_count = [hits], len(hits)
    for batch in new_batches:
        batches.append(batch)
        hit_count += len(batch)
        if hit_count > 2 * len(batches[0]) + MAX_HITS_PER_TASK:
            batches = [_select_top_k(concatenate_hits(batches), k)]
            hit_count = len(batches[0])
    return _select_top_k(concatenate_hits(batches), k)


def _select_top_k(hits: np.ndarray, k: int) -> np.ndarray:
    hits = hits.take(np.lexsort((hits["b"], hits["distance"], hits["a"])))
    hits = hits.compress(_compute_ranks(hits) < k)
    check_hit_count(len(hits))
    return hits


def _compute_ranks(hits: np.ndarray) -> np.ndarray:
    """Return the zero-based rank of each of the sorted `hits` among those of its query."""
    queries = np.ascontiguousarray(hits["a"])
    return np.arange(len(hits)) - np.searchsorted(queries, queries)
