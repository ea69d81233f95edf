"""Motifs: the row with the most unassigned neighbours is a centre, they are its members, and so on with the rest.

An assignment is an int32 array with each member's centre, and -1 for every other row.
"""

import heapq
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from shapedex_proto.common.errors import LimitExceeded
from shapedex_server.distances.exact import ANY_ROTATION
from shapedex_server.forest.hits import HIT, UNLIMITED, check_hit_count
from shapedex_server.forest.join import merge_components
from shapedex_server.metrics.base import Metric
from shapedex_server.metrics.collectors import TopKCollector
from shapedex_server.queries.dense_motifs import extract_dense_motifs, has_too_many_pairs
from shapedex_server.runtime.jit import compile_kernel


def assign_motifs(metric: Metric, k: int, radius: float, linked: bool) -> np.ndarray:
    """Return an assignment that contains at least the `k` largest motifs of neighbours within `radius`.

    With `linked`, a motif is a connected component.
    """
    collector = TopKCollector(UNLIMITED, radius)
    if linked:
        components = np.arange(metric.selection.row_count, dtype=np.int32)
        return _assign_components(components, metric.iter_pairs(None, collector, components))
    if not metric.is_true_metric:
        return _assign_centres(metric, metric.iter_pairs(None, collector), k)
    if not has_too_many_pairs(metric, radius):
        with suppress(LimitExceeded):  # the sample missed a dense cluster
            return _assign_centres(metric, metric.iter_pairs(None, collector), k)
    assignment, remaining, motif_count = extract_dense_motifs(metric, k, radius)
    if motif_count == k:
        return assignment
    return np.maximum(assignment, _assign_centres(metric, remaining.iter_pairs(None, collector), k - motif_count))


def assign_from_pairs(metric: Metric, pairs: np.ndarray, k: int, linked: bool) -> np.ndarray:
    """Return `assign_motifs` for rows whose only neighbours are `pairs`."""
    if linked:
        return _assign_components(np.arange(metric.selection.row_count, dtype=np.int32), [pairs])
    return _assign_centres(metric, [pairs], k)


def measure_motifs(metric: Metric, assignment: np.ndarray, k: int) -> np.ndarray:
    """Return the `k` largest motifs of `assignment` as hits from centre to member: by size, then nearest first."""
    members = np.flatnonzero(assignment >= 0)
    centres, sizes = np.unique(assignment[members], return_counts=True)
    ranks = np.full(len(assignment), UNLIMITED)
    ranks[centres[np.argsort(-sizes, kind="stable")]] = np.arange(len(centres))
    members = members[ranks[assignment[members]] < k]
    hits = np.zeros(len(members), HIT)
    hits["a"], hits["b"] = assignment[members], members
    metric.measure_pairs(metric, hits)
    # A chain of small rotations can link a member that no rotation within `max_rotation` aligns with the centre.
    unaligned = np.flatnonzero(np.isinf(hits["distance"]))
    unconstrained = replace(metric, invariances=metric.invariances._replace(max_rotation=ANY_ROTATION))
    hits[unaligned] = unconstrained.measure_pairs(unconstrained, hits[unaligned])
    return hits.take(np.lexsort((hits["b"], hits["distance"], ranks[hits["a"]])))


def _assign_components(components: np.ndarray, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Assign each row to the lowest row of its connected component."""
    for hits in batches:
        merge_components(components, hits)
    while not np.array_equal(roots := components[components], components):
        components = roots
    return np.where(components == np.arange(len(components)), -1, components)


def _assign_centres(metric: Metric, batches: Iterable[np.ndarray], k: int) -> np.ndarray:
    from scipy import sparse  # a search does not pay for the import

    edge_batches, edge_count, row_count = [np.empty((2, 0), np.int32)], 0, metric.selection.row_count
    for hits in batches:
        edge_batches.append(np.stack([hits["a"], hits["b"]]))
        edge_count += len(hits)
        check_hit_count(edge_count)
    graph = sparse.csr_array((np.ones(edge_count, np.bool_), tuple(np.hstack(edge_batches))), (row_count, row_count))
    if metric.is_true_metric:  # each pair was listed in one direction only
        graph += graph.T
    assignment = np.full(row_count, -1, np.int32)
    _choose_centres(graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False), k, assignment)
    return assignment


@compile_kernel
def _choose_centres(offsets: np.ndarray, neighbours: np.ndarray, k: int, assignment: np.ndarray) -> None:
    """Degrees only decrease, so a row whose degree is current at the top of the heap is the next centre."""
    size = len(assignment)
    is_assigned = np.zeros(size, np.bool_)
    heap = [(offsets[row] - offsets[row + 1]) * size + row for row in range(size) if offsets[row + 1] > offsets[row]]
    heapq.heapify(heap)
    while heap and k:
        negated_degree, row = divmod(heapq.heappop(heap), size)
        if is_assigned[row]:
            continue
        adjacent, degree = neighbours[offsets[row] : offsets[row + 1]], 0
        for other in adjacent:
            degree += not is_assigned[other]
        if degree == -negated_degree:
            for other in adjacent:
                if not is_assigned[other]:
                    assignment[other], is_assigned[other] = row, True
            is_assigned[row] = True
            k -= 1
        elif degree:
            heapq.heappush(heap, -degree * size + row)
