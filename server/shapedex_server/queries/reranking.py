"""Re-ranking by diffusion on the collection's k-nearest-neighbour graph (Zhou and others, manifold ranking).

The graph is local. It starts as the query's nearest rows and grows along the heaviest edges, so a query needs the
neighbours of at most 130 rows, however large the collection. Edges are weighted by rank, so any metric works. The
constants were selected on half of the MPEG-7 classes, and validated on handwritten digits and leaves.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.forest.hits import UNLIMITED, concatenate_hits, sort_hits
from shapedex_server.metrics.base import Metric, Query

_INITIAL_NODE_COUNT = 40
_EXPANSION_COUNT, _NODES_PER_EXPANSION = 3, 30
_DEGREE = 12
_CACHED_DEGREE = _DEGREE + 1  # a stored query may be one of a row's neighbours, and is then removed
_RANK_WEIGHTS = np.r_[np.exp(-np.arange(_DEGREE) / 4), 0, 0].astype(np.float32)
_ONE_WAY_WEIGHT = 0.3  # of an edge that is not reciprocal
_DEGREE_OFFSET = 0.1  # so that a weakly connected node propagates little
_DAMPING, _ITERATION_COUNT = 0.97, 20


class NeighbourGraph:
    """A cache of each row's nearest rows and their distances, padded with -1 and infinity."""

    def __init__(self, row_count: int) -> None:
        # Zeroed memory is committed only when it is written. Threads that race write the same values.
        self.is_cached = np.zeros(row_count, np.bool_)
        self.rows = np.zeros((row_count, _CACHED_DEGREE), np.int32)
        self.distances = np.zeros((row_count, _CACHED_DEGREE))


class Reranker(NamedTuple):
    """A collection's graph, and the metric over all of its rows that fills the graph."""

    graph: NeighbourGraph
    graph_metric: Metric

    def search_graph(self, metric: Metric, query: Query, k: int, radius: float, parallel: bool) -> np.ndarray:
        """Return the `k` rows within `radius` that are best connected to `query`, among those that `metric` selects.

        Exact copies rank first, and rows with no path to the query last, by distance. A stored query is removed from
        the graph and inserted as a new one would be. `parallel` must be false on a worker thread.
        """
        nearest = metric.find_nearest(query, max(k, _INITIAL_NODE_COUNT), radius)
        if not len(nearest):
            return nearest
        nodes = nearest[:_INITIAL_NODE_COUNT]
        visited = np.r_[nodes["b"], query.self_row, -1]
        for expansion in range(_EXPANSION_COUNT + 1):
            rows, distances = self._get_neighbours(nodes["b"], parallel)
            weights, query_weights = _compute_weights(rows != query.self_row, distances, nodes["distance"])
            scores = _diffuse_scores(_build_adjacency(nodes["b"], rows, weights, query_weights))
            frontier = _select_frontier(rows, weights * scores[:, None], visited)
            if expansion == _EXPANSION_COUNT or not len(frontier):
                break
            measured = metric.measure_rows(query, metric.filter_rows(query, frontier), UNLIMITED, radius)
            nodes, visited = sort_hits([nodes, measured]), np.r_[visited, frontier]
        hits = concatenate_hits([nodes, nearest[~np.isin(nearest["b"], nodes["b"])]])
        scores = np.r_[scores, np.zeros(len(hits) - len(nodes))]
        scores[hits["distance"] == 0] = np.inf
        return hits.take(np.lexsort((hits["b"], hits["distance"], -scores))[:k])

    def _get_neighbours(self, rows: np.ndarray, parallel: bool) -> tuple[np.ndarray, np.ndarray]:
        graph, metric = self

        def cache_row(row: int) -> None:
            hits = metric.find_neighbours(metric, np.array([row], np.int32), _CACHED_DEGREE, np.inf)
            metric.executor.cancellation.raise_if_cancelled()  # a cancelled search is incomplete
            padding = _CACHED_DEGREE - len(hits)
            graph.rows[row] = np.r_[hits["b"], np.full(padding, -1)]
            graph.distances[row] = np.r_[hits["distance"], np.full(padding, np.inf)]
            graph.is_cached[row] = True

        missing = rows[~graph.is_cached[rows]].tolist()
        if parallel:
            metric.executor.map(cache_row, missing, "linking neighbours")
        else:
            for row in missing:
                cache_row(row)
        return graph.rows[rows], graph.distances[rows]


def _compute_weights(
    is_neighbour: np.ndarray, distances: np.ndarray, query_distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights from each node to its neighbours and to the query, which is ranked among them."""
    is_nearer = is_neighbour & (distances < query_distances[:, None])
    return _RANK_WEIGHTS[is_neighbour.cumsum(1) - is_nearer] * is_neighbour, _RANK_WEIGHTS[is_nearer.sum(1)]


def _build_adjacency(nodes: np.ndarray, rows: np.ndarray, weights: np.ndarray, query_weights: np.ndarray) -> np.ndarray:
    """Return the weighted adjacency matrix. The query is node 0, and `nodes` follow in the order of their distances."""
    order = np.argsort(nodes)
    targets = order[np.minimum(np.searchsorted(nodes[order], rows), len(nodes) - 1)]
    source, rank = np.nonzero(nodes[targets] == rows)
    adjacency = np.zeros((len(nodes) + 1, len(nodes) + 1), np.float32)
    adjacency[source + 1, targets[source, rank] + 1] = weights[source, rank]
    adjacency[0, 1 : _DEGREE + 1], adjacency[1:, 0] = _RANK_WEIGHTS[: min(_DEGREE, len(nodes))], query_weights
    return adjacency


def _diffuse_scores(adjacency: np.ndarray) -> np.ndarray:
    """Return each node's score after diffusion from node 0."""
    adjacency = np.minimum(adjacency, adjacency.T) + _ONE_WAY_WEIGHT * np.maximum(adjacency, adjacency.T)
    scale = (adjacency.sum(1) + _DEGREE_OFFSET) ** -0.5
    adjacency *= _DAMPING * scale[:, None] * scale
    scores = np.zeros(len(adjacency), np.float32)
    for _ in range(_ITERATION_COUNT + 1):
        scores = adjacency @ scores
        scores[0] += 1
    return scores[1:]


def _select_frontier(rows: np.ndarray, flows: np.ndarray, visited: np.ndarray) -> np.ndarray:
    """Return the unvisited rows with the largest total inflow."""
    is_candidate = (flows > 0) & ~np.isin(rows, visited)
    frontier, inverse = np.unique(rows[is_candidate], return_inverse=True)
    return frontier[np.argsort(-np.bincount(inverse, flows[is_candidate]), kind="stable")[:_NODES_PER_EXPANSION]]
