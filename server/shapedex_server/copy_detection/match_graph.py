"""The graph of copies in a collection, built in approximately linear time.

The keypoints of all images are partitioned into leaves, and each votes for the images of its nearest neighbours within
its leaf. Corresponding keypoints share a leaf only with some probability, so several randomly rotated partitions are
used. Pairs with many votes are scored, and matches merge their connected components. Later iterations search only
outside an image's component, so that a large set of copies cannot occupy all of its nearest neighbours.
"""

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shapedex_server.copy_detection.descriptors import DESCRIPTOR_DTYPE
from shapedex_server.copy_detection.keypoints import KEY_LENGTH, compute_keys, compute_votes
from shapedex_server.copy_detection.similarity import score_pairs
from shapedex_server.forest.hits import HIT, concatenate_hits
from shapedex_server.runtime.blas import limit_blas_threads
from shapedex_server.runtime.execution import Executor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAF_SIZE, _SPLIT_SAMPLE_SIZE = 1024, 256
_TREES_PER_ITERATION = 2
_MAX_ITERATION_COUNT = 6
_NEIGHBOUR_COUNT = 3  # Per keypoint.
_SEARCH_RADIUS = 0.3
_CANDIDATE_COUNT = 4  # Per image and iteration.
_MIN_VOTES = 0.5
_MIN_SUPPORT = 0.9  # Most pairs of unrelated photographs have less, and are not registered.
_MIN_MERGED_FRACTION = 0.002  # Iteration stops when no larger fraction of the components was merged.
_SECONDS_PER_PAIR, _SECONDS_PER_KEYPOINT = 1e-4, 3e-6  # Approximate costs, for the decision to use a cluster.


class MatchGraph(NamedTuple):
    """The connected components of the matches between images."""

    labels: np.ndarray
    """`(n,)`: the component of each image."""
    votes: csr_array
    """`(n, n)`, symmetric: the votes between the images of one component."""


@limit_blas_threads()
def build_match_graph(views: np.ndarray, min_score: float, executor: Executor) -> MatchGraph:
    """Connect the rows of `(n, DESCRIPTOR_BYTES)` uint8 `views` whose copy score is at least `min_score`."""
    image_count, rng = len(views), np.random.default_rng(0)
    unique_rows, pairs = _find_identical_views(views)
    votes, labels = np.ones(len(pairs)), _merge_components(np.arange(image_count, dtype=np.int32), pairs)
    for _ in range(_MAX_ITERATION_COUNT if len(unique_rows) > 1 else 0):
        hits = [_search_random_tree(views, unique_rows, labels, rng, executor) for _ in range(_TREES_PER_ITERATION)]
        new_pairs, new_votes = _sum_votes(concatenate_hits(hits), image_count)
        is_new = ~np.isin(new_pairs @ [image_count, 1], pairs @ [image_count, 1], assume_unique=True)
        new_pairs, new_votes, previous_max_label = new_pairs[is_new], new_votes[is_new], labels.max()
        ranks = _rank_pairs(new_pairs, new_votes)
        for rank in range(_CANDIDATE_COUNT):  # The best candidates first, since a merge makes later ones redundant.
            batch = new_pairs[(ranks == rank) & ~_is_connected(labels, new_pairs)]
            labels = _merge_components(labels, batch[score_in_parallel(views, batch, 32, executor) >= min_score])
        is_retained = (ranks < _CANDIDATE_COUNT) | _is_connected(labels, new_pairs)
        pairs, votes = np.r_[pairs, new_pairs[is_retained]], np.r_[votes, new_votes[is_retained]]
        if previous_max_label - labels.max() <= _MIN_MERGED_FRACTION * previous_max_label:
            break
    is_internal = _is_connected(labels, pairs)
    return MatchGraph(labels, _build_adjacency_matrix(pairs[is_internal], votes[is_internal], image_count))


def score_in_parallel(
    views: np.ndarray, pairs: np.ndarray, min_batch_size: int, executor: Executor, stage_name: str = "comparing"
) -> np.ndarray:
    """Return the copy scores of `(m, 2)` `pairs` of rows of `views`, with at least `min_batch_size` pairs a task."""

    def pack_batch(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, indices = np.unique(batch, return_inverse=True)
        return views[rows], indices

    batches = [pairs[chunk] for chunk in executor.split_range(len(pairs), min_batch_size, 1024)]
    seconds = len(pairs) * _SECONDS_PER_PAIR / executor.worker_count
    if executor.cluster and executor.cluster.should_distribute(seconds, pairs.size * views.shape[1]):
        scores = executor.cluster.map(_score_payload, pack_batch, batches, executor, stage_name)
    else:
        scores = executor.map(_score_payload, [(views, batch) for batch in batches], stage_name)
    return np.concatenate([np.empty(0), *scores])


def _score_payload(payload: tuple[np.ndarray, np.ndarray], cancel_flag: np.ndarray | None = None) -> np.ndarray:
    records = payload[0].view(DESCRIPTOR_DTYPE)[:, 0]
    return score_pairs(records, records, payload[1], _MIN_SUPPORT)


def _find_identical_views(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each set of equal `views`, and `(m, 2)` pairs that connect the other rows to it."""
    digests = np.array([hashlib.sha256(view.data).digest() for view in views], "S32")
    _, first_rows, inverse = np.unique(digests, return_index=True, return_inverse=True)
    pairs = np.c_[first_rows[inverse], : len(views)]
    return np.sort(first_rows), pairs[pairs[:, 0] != pairs[:, 1]]


def _is_connected(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return labels[pairs[:, 0]] == labels[pairs[:, 1]]


def _build_adjacency_matrix(pairs: np.ndarray, weights: np.ndarray, node_count: int) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array((np.tile(weights, 2), (pairs.T.ravel(), pairs[:, ::-1].T.ravel())), (node_count, node_count))


def _merge_components(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return consecutive labels from 0, after merging the two components of each of `pairs`."""
    from scipy.sparse.csgraph import connected_components

    graph = _build_adjacency_matrix(labels[pairs], np.ones(len(pairs)), labels.max(initial=0) + 1)
    return connected_components(graph, directed=False)[1][labels]


def _search_random_tree(
    views: np.ndarray, rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator, executor: Executor
) -> np.ndarray:
    """Return `HIT` records between `rows`, one for each keypoint of image `a` that has a neighbour in image `b`."""
    records = views.view(DESCRIPTOR_DTYPE)[:, 0]
    rotation = np.linalg.qr(rng.normal(size=(KEY_LENGTH, KEY_LENGTH)))[0].astype(np.float32)
    is_used = records["keypoints"][rows, :, 2] > 0
    keys = np.empty((*is_used.shape, KEY_LENGTH), np.float32)
    executor.disable_progress().map(
        lambda chunk: np.matmul(compute_keys(records["patterns"][rows[chunk]]), rotation, out=keys[chunk]),
        executor.split_range(len(rows), 256, 256),
    )
    keys, key_images = keys.reshape(-1, KEY_LENGTH), np.repeat(rows.astype(np.int32), is_used.shape[1])
    leaves, key_labels = list(_iter_leaves(keys, np.flatnonzero(is_used))), labels[key_images]
    batches = [leaves[chunk] for chunk in executor.split_range(len(leaves), 4, 64)]

    def pack_batch(batch: list[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
        return [(keys[indices], key_images[indices], key_labels[indices]) for indices in batch]

    seconds = len(keys) * _SECONDS_PER_KEYPOINT / executor.worker_count
    if executor.cluster and executor.cluster.should_distribute(seconds, keys.nbytes):
        return concatenate_hits(executor.cluster.map(_search_payload, pack_batch, batches, executor, "shortlisting"))
    return concatenate_hits(executor.map(lambda batch: _search_payload(pack_batch(batch)), batches, "shortlisting"))


def _iter_leaves(keys: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the leaves of a k-d tree over `rows` of `keys`, split at the median of the coordinate of most variance."""
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    values = keys[rows, keys[rows[:: len(rows) // _SPLIT_SAMPLE_SIZE]].var(axis=0).argmax()]
    for half in np.split(rows[values.argpartition(len(rows) // 2)], [len(rows) // 2]):
        yield from _iter_leaves(keys, half)


def _search_payload(payload: list[tuple[np.ndarray, ...]], cancel_flag: np.ndarray | None = None) -> np.ndarray:
    """Search leaves that are each given as (keys, images, labels)."""
    with limit_blas_threads():  # On a worker of the cluster too.
        return concatenate_hits([_search_leaf(*leaf) for leaf in payload])


def _search_leaf(keys: np.ndarray, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `HIT` records from the image of each of `keys` to those of its nearest keys with another of `labels`."""
    # |a - b|² = (a, |a|², 1) · (-2b, 1, |b|²). One matrix product is as fast as the forest's scan, and needs no kernel.
    norms, ones, rows = np.vecdot(keys, keys), np.ones(len(keys), np.float32), np.arange(len(keys))
    squared_distances = np.column_stack([keys, norms, ones]) @ np.column_stack([-2 * keys, ones, norms]).T
    np.putmask(squared_distances, labels[:, None] == labels, np.inf)
    hits = np.zeros((_NEIGHBOUR_COUNT, len(keys)), HIT)
    for rank_hits in hits:
        columns = squared_distances.argmin(axis=1)
        rank_hits["a"], rank_hits["b"] = rows, images[columns]
        rank_hits["distance"] = np.sqrt(squared_distances[rows, columns].clip(0))
        squared_distances[rows, columns] = np.inf
    hits = deduplicate_hits(hits[hits["distance"] <= _SEARCH_RADIUS])
    hits["a"] = images[hits["a"]]
    return hits


def deduplicate_hits(hits: np.ndarray) -> np.ndarray:
    """Return the first of the `hits` with each (`a`, `b`), so that a keypoint votes only once for an image."""
    return hits[np.unique(hits["a"].astype(np.int64) << 32 | hits["b"], return_index=True)[1]]


def _sum_votes(hits: np.ndarray, image_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(m, 2)` pairs of images with at least `_MIN_VOTES`, the lower row first, and their votes."""
    codes = np.minimum(hits["a"], hits["b"]).astype(np.int64) * image_count + np.maximum(hits["a"], hits["b"])
    codes, inverse = np.unique(codes, return_inverse=True)
    votes = np.bincount(inverse, compute_votes(hits["distance"]), len(codes))
    return np.column_stack(np.divmod(codes[votes >= _MIN_VOTES], image_count)), votes[votes >= _MIN_VOTES]


def _rank_pairs(pairs: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Rank the `pairs` of each image by descending `votes`, from 0, and return the lower of each pair's two ranks."""
    images = pairs.ravel()
    order, ranks = np.lexsort((-np.repeat(votes, 2), images)), np.empty(len(images), np.int64)
    ranks[order] = np.arange(len(images)) - np.searchsorted(images[order], images[order])
    return ranks.reshape(-1, 2).min(axis=1)
