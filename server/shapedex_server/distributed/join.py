"""A join as independent tasks: one partition of the left side, and the right rows within the radius of its box.

In a self-join, a partition is joined with itself and with the border rows of later ones, so each pair is returned once.
The data is skewed, and one partition can contain most of the work. So a task that exceeds its time limit returns the
rows that it has not processed, and they are split into the tasks of another round.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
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
from shapedex_server.forest.build import build_forest, list_leaves
from shapedex_server.forest.hits import NO_ROWS, PairFilter
from shapedex_server.forest.join import JoinInputs, find_close_pairs, merge_components
from shapedex_server.forest.partition import Partitions, compute_cost_limits, concatenate_forests
from shapedex_server.metrics.base import Metric
from shapedex_server.metrics.collectors import TopKCollector
from shapedex_server.metrics.selection import RowSelection
from shapedex_server.runtime.execution import Cluster
from shapedex_server.runtime.simd import WIDTH

_TASK_SECONDS = 2.0  # about twenty times the cost of sending a partition again
_LEAVES_PER_STEP = 8


class _JoinPartition(NamedTuple):
    """Each of `rows` is joined with each of `border_rows` and, if `is_self_join`, with the other `rows`."""

    rows: np.ndarray
    border_rows: np.ndarray
    is_self_join: bool


class _JoinTask(NamedTuple):
    left: RowPayload
    right: RowPayload | None  # None within one collection, where `left` includes the border rows
    is_partition_row: np.ndarray  # bool, for each row of `left`
    is_self_join: bool
    invariances: Invariances
    k: int
    radius: float
    linked: bool
    seconds: float


def iter_distributed_pairs(
    metric: Metric, right: RowSelection | None, collector: TopKCollector, linked: bool, cluster: Cluster
) -> Iterator[np.ndarray]:
    """Yield each task's pairs between `metric`'s rows and `right`, within the current radius of `collector`.

    With `linked`, only enough pairs to connect the components are yielded.
    """
    left, thread_count = metric.selection, cluster.count_threads(metric.executor)
    size = choose_partition_size(left, thread_count)
    left_partitions = right_partitions = Partitions(left.features.keys, left.rows, size)
    if right:
        size = choose_partition_size(right, thread_count)
        right_partitions = Partitions(right.features.keys, right.rows, size)

    def pack_task(partition: _JoinPartition) -> _JoinTask:
        rows = np.sort(partition.rows if right else np.r_[partition.rows, partition.border_rows])
        return _JoinTask(
            pack_rows(left, rows),
            pack_rows(right, np.sort(partition.border_rows)) if right else None,
            np.isin(rows, partition.rows),
            partition.is_self_join,
            metric.invariances,
            collector.k,
            collector.get_radius(),
            linked,
            _TASK_SECONDS,
        )

    steps: Sequence[Iterable[_JoinPartition]] = [
        _iter_partitions(left_partitions, index, right_partitions, size, collector)
        for index in range(len(left_partitions))
    ]
    stage_name = "comparing"
    while steps:
        unfinished: list[Iterable[_JoinPartition]] = []
        for partition, (hits, remaining) in cluster.iter_results(
            _run_join, pack_task, steps, metric.executor, stage_name
        ):
            if len(remaining):
                unfinished.append(_split_remaining(partition, remaining, 2 * thread_count))
            yield hits
        steps, stage_name = unfinished, "comparing dense partitions"


def _iter_partitions(
    left: Partitions, index: int, right: Partitions, size: int, collector: TopKCollector
) -> Iterator[_JoinPartition]:
    """Yield partition `index` with its border rows, about `size` at a time: nearest first, so the radius decreases."""
    rows, border_rows, is_self_join = left.get_rows(index), NO_ROWS, right is left
    costs, first = right.compute_box_costs(left, index), index + 1 if is_self_join else 0
    for other in first + np.argsort(costs[first:], kind="stable"):
        limit = compute_cost_limits(collector.get_radius())
        if costs[other] > limit:
            break
        border_rows = np.r_[border_rows, right.get_rows(other)[right.compute_row_costs(other, left, index) <= limit]]
        if len(border_rows) >= size:
            yield _JoinPartition(rows, border_rows, is_self_join)
            border_rows, is_self_join = NO_ROWS, False
    if len(border_rows) or is_self_join:
        yield _JoinPartition(rows, border_rows, is_self_join)


def _split_remaining(partition: _JoinPartition, remaining: np.ndarray, max_count: int) -> Iterator[_JoinPartition]:
    """Split a task's `remaining` rows into up to `max_count` partitions, each about as large as the processed part."""
    size = max(len(partition.rows) - len(remaining), -(-len(remaining) // max_count))
    for start in range(0, len(remaining), size):
        later_rows = remaining[start + size :] if partition.is_self_join else NO_ROWS
        yield partition._replace(
            rows=remaining[start : start + size], border_rows=np.r_[later_rows, partition.border_rows]
        )


def _run_join(task: _JoinTask, cancel_flag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hits, and the partition's unprocessed rows in the forest's order."""
    left, right = task.left, task.right or task.left
    (inputs, leaves), collector = _build_inputs(task), TopKCollector(task.k, task.radius)
    comparison = task.invariances.make_comparison(left.features, right.features)
    components = np.arange(len(left.rows), dtype=np.int32) if task.linked else None
    deadline = time.monotonic() + task.seconds
    for start in range(0, len(leaves), _LEAVES_PER_STEP):
        step = leaves[start : start + _LEAVES_PER_STEP]
        hits = find_close_pairs(inputs, step, comparison, collector.k, collector.upper_bound, cancel_flag, components)
        if components is not None:
            merge_components(components, hits)
        collector.add_hits([hits])
        if time.monotonic() >= deadline or collector.hit_count >= MAX_HITS_PER_TASK:
            break
    forest = inputs.left
    remaining = forest.rows[forest.spans[step[-1], 1] * WIDTH : forest.spans[leaves[-1], 1] * WIDTH]
    return restore_rows(collector.get_unsorted_hits(), left, right), left.rows[remaining[remaining >= 0]]


def _build_inputs(task: _JoinTask) -> tuple[JoinInputs, np.ndarray]:
    """Return the forests to join, and the leaves that contain the partition's rows."""
    left, right = task.left, task.right or task.left
    pair_filter = PairFilter(left_labels=left.labels, right_labels=right.labels)
    forest = build_forest(left.features.keys, rows=np.flatnonzero(task.is_partition_row))
    if task.right:
        return JoinInputs(forest, build_forest(right.features.keys), False, pair_filter), list_leaves(forest)
    # A leaf is joined only with the blocks after it, so border rows are never joined with each other.
    both = concatenate_forests(forest, build_forest(left.features.keys, rows=np.flatnonzero(~task.is_partition_row)))
    targets = both if task.is_self_join else both._replace(roots=both.roots[len(forest.roots) :])
    return JoinInputs(both, targets, True, pair_filter), list_leaves(forest)
