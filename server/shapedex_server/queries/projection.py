"""Close pairs by random projection of SAX words. Each candidate pair is verified with the true distance."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shapedex_server.forest.hits import HIT
from shapedex_server.metrics.base import Metric
from shapedex_server.metrics.collectors import TopKCollector
from shapedex_server.sax.projection import iter_candidate_pairs

_FIRST_RESULT_SECONDS = 0.25
_RESULT_BACKOFF = 1.5  # the intervals between partial results grow exponentially, which bounds their total cost


class ProjectionOptions(NamedTuple):
    rounds: int
    seed: int
    time_budget: float


class SaxInput(NamedTuple):
    """One side of a join, with the `(row_count, word_length)` letters of all its rows."""

    metric: Metric
    letters: np.ndarray


def iter_projected_pairs(
    left: SaxInput, right: SaxInput | None, k: int, radius: float, options: ProjectionOptions
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield successively better lists of the `k` closest pairs within `radius`, each with the number of pairs verified.

    With no `right`, both rows are from `left`. No list has a false pair.
    """
    start_time, next_result_seconds = time.monotonic(), _FIRST_RESULT_SECONDS
    metric, other = left.metric.disable_progress(), (right or left).metric
    collector, verified_count = TopKCollector(k, radius), 0
    rows, other_rows = np.sort(metric.selection.rows), np.sort(other.selection.rows)
    candidates = iter_candidate_pairs(
        left.letters[rows],
        right.letters[other_rows] if right else None,
        mirror=metric.invariances.mirror,
        rounds=options.rounds,
        seed=options.seed,
        left_keys=metric.selection.features.keys[rows],
        right_keys=other.selection.features.keys[other_rows] if right else None,
        get_radius=collector.get_radius,
        on_round_complete=lambda count: left.metric.executor.progress.report("projecting", count, options.rounds),
    )
    for left_indices, right_indices in candidates:
        metric.executor.cancellation.raise_if_cancelled()
        hits = np.zeros(len(left_indices), HIT)
        hits["a"], hits["b"] = rows[left_indices], other_rows[right_indices]
        if len(metric.selection.labels):
            hits = hits[metric.selection.labels[hits["a"]] != other.selection.labels[hits["b"]]]
        metric.measure_pairs(other, hits, collector.get_radius())
        collector.add_hits([hits[np.isfinite(hits["distance"])]])
        verified_count += len(hits)
        elapsed = time.monotonic() - start_time
        if elapsed >= options.time_budget:
            break
        if elapsed >= next_result_seconds:
            yield collector.get_sorted_hits(), verified_count
            next_result_seconds = _RESULT_BACKOFF * (time.monotonic() - start_time)
    yield collector.get_sorted_hits(), verified_count
