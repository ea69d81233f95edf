"""The approximate tree search of Kinser's "Image Signatures", section 4.2. `forest.search` is the exact search."""

from typing import NamedTuple

import numpy as np

from shapedex_server.forest.build import Forest, build_forest
from shapedex_server.runtime.simd import WIDTH

DEFAULT_GAMMA = 0.8


class Ontology(NamedTuple):
    """The paper's forest: one item in each leaf, and in each node the mean of its descendant items."""

    forest: Forest
    means: np.ndarray
    """`(node_count, dimension_count)` float32."""


class TreeSearchResult(NamedTuple):
    """The rows and scores of the visited leaves, unordered, and the number of nodes compared with the query."""

    rows: np.ndarray
    scores: np.ndarray
    comparison_count: int


def build_ontology(keys: np.ndarray, gamma: float, rows: np.ndarray | None = None) -> Ontology:
    """Cluster `(n, dimension_count)` `keys`, or only `rows`, by UPGMA while 1 - L1 distance >= `gamma`."""
    forest = build_forest(keys, norm=1, leaf_size=1, gamma=gamma, rows=rows)
    prefix_sums = np.cumulative_sum(keys[forest.rows[::WIDTH]], axis=0, dtype=np.float64, include_initial=True)
    start, stop = forest.spans.T
    return Ontology(forest, ((prefix_sums[stop] - prefix_sums[start]) / (stop - start)[:, None]).astype(np.float32))


def search_ontology(ontology: Ontology, key: np.ndarray, phi: float) -> TreeSearchResult:
    """Compare `key` with every root, then descend into each child that scores over `phi` times its parent's score."""
    forest, means = ontology
    nodes, lower_bounds, comparison_count = forest.roots, np.full(len(forest.roots), -np.inf), 0
    leaf_rows, leaf_scores = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
    while len(nodes):
        comparison_count += len(nodes)
        scores = 1 - np.abs(means[nodes] - key).sum(axis=1)
        nodes, scores = nodes[scores > lower_bounds], scores[scores > lower_bounds]
        is_leaf = forest.children[nodes, 0] < 0
        leaf_rows.append(forest.rows[forest.spans[nodes[is_leaf], 0] * WIDTH])
        leaf_scores.append(scores[is_leaf])
        nodes, lower_bounds = forest.children[nodes[~is_leaf]].ravel(), np.repeat(phi * scores[~is_leaf], 2)
    return TreeSearchResult(np.concatenate(leaf_rows), np.concatenate(leaf_scores), comparison_count)
