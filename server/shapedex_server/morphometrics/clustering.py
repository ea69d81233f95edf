"""The matrix of all pairwise distances, and hierarchical clustering on it."""

from typing import NamedTuple

import numpy as np

from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.base import Metric

_ROWS_PER_TASK = 1, 32


class Clustering(NamedTuple):
    linkage: np.ndarray  # As SciPy's.
    clusters: list[np.ndarray]  # Largest first. Each contains indices: its medoid, then the rest, nearest first.


def compute_distance_matrix(metric: Metric, rows: np.ndarray) -> np.ndarray:
    """Return the symmetric `(n, n)` float64 distances between the ascending int32 `rows` of the metric's collection.

    Where the metric is asymmetric, a pair has the smaller of its two distances, as in a pair query.
    """
    matrix = np.full((len(rows), len(rows)), np.inf)

    def measure_range(indices: slice) -> None:
        queries = metric.get_queries(rows[indices], metric)
        for offset, index in enumerate(range(indices.start, indices.stop)):
            candidates = rows[:index] if metric.is_true_metric else np.delete(rows, index)
            hits = metric.measure_rows(queries.get_query(offset), candidates, UNLIMITED, np.inf)
            matrix[index, np.searchsorted(rows, hits["b"])] = hits["distance"]

    metric.executor.map(measure_range, metric.executor.split_range(len(rows), *_ROWS_PER_TASK))
    for index in range(len(rows)):  # In place, because the matrix can take most of the memory.
        matrix[index, :index] = matrix[:index, index] = np.minimum(matrix[index, :index], matrix[:index, index])
    np.fill_diagonal(matrix, 0)
    return matrix


def cluster_matrix(matrix: np.ndarray, cluster_count: int | None, method: str) -> Clustering:
    """Cluster hierarchically, and cut the tree.

    Args:
        matrix: Symmetric `(n, n)` distances, with n at least 2.
        cluster_count: The number of clusters. None selects the count, up to √(2n), with the best mean silhouette.
        method: The linkage method: "average", "complete", "single" or "ward".
    """
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    linkage = hierarchy.linkage(squareform(matrix, checks=False), method)
    # Cutting by the order of the merges yields exactly the requested count, even where their heights tie.
    ranked = np.column_stack([linkage[:, :2], np.arange(len(linkage)), linkage[:, 3]])
    counts = [cluster_count] if cluster_count else _list_candidate_counts(len(matrix))
    cuts = [hierarchy.fcluster(ranked, len(matrix) - count - 0.5, "distance") for count in counts]
    labels = cuts[0] if len(cuts) == 1 else max(cuts, key=lambda cut: _compute_silhouette(matrix, cut))
    clusters = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        medoid = members[np.argmin([matrix[member, members].sum() for member in members])]
        clusters.append(members[np.lexsort((members != medoid, matrix[medoid, members]))])
    return Clustering(linkage, sorted(clusters, key=lambda members: (-len(members), members[0])))


def _list_candidate_counts(row_count: int) -> list[int]:
    max_count = max(2, min(round(np.sqrt(2 * row_count)), row_count - 1))
    return np.unique(np.geomspace(2, max_count, 32).round().astype(int)).tolist()


def _compute_silhouette(matrix: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import silhouette_score

    return silhouette_score(matrix, labels, metric="precomputed")
