"""The checks that every metric must pass: each query agrees with the matrix of the metric's own search distances."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from naive import shapes as naive

SHAPE_COUNT = 20
IS_ODD = np.arange(SHAPE_COUNT) % 2 == 1


def get_rows(*shapes):
    return tuple(shape.metadata["row"] for shape in shapes)


def compute_matrix(collection, metric):
    """Return the distance from each row to each other, with an infinite diagonal."""
    matrix = np.full((SHAPE_COUNT, SHAPE_COUNT), np.inf)
    for row, matches in enumerate(collection.search_many(collection.shapes(), k=SHAPE_COUNT, metric=metric)):
        matrix[row, list(get_rows(*(match.shape for match in matches)))] = matches.distances
    return matrix


def check_search(collection, matrix, metric):
    matches = collection.search(collection.shapes()[3], k=4, metric=metric, where="odd")
    assert matches.distances.tolist() == sorted(matrix[3, IS_ODD])[:4]


def check_pairs(collection, matrix, metric):
    pair_distances = np.where(IS_ODD[:, None] != IS_ODD, np.minimum(matrix, matrix.T), np.inf)
    pairs = collection.pairs(k=9, metric=metric, across="odd")
    assert pairs.distances.tolist() == sorted(pair_distances[np.triu_indices(SHAPE_COUNT)])[:9]
    assert [pair_distances[get_rows(pair.a, pair.b)] for pair in pairs] == pairs.distances.tolist()


def check_join(collection, matrix, metric):
    assert collection.join(collection, k=7, metric=metric).distances.tolist() == sorted(matrix.ravel())[:7]
    nearest = collection.join(collection, each=2, metric=metric)
    assert nearest.distances.tolist() == np.sort(matrix)[:, :2].ravel().tolist()


def check_motifs(collection, matrix, metric):
    threshold = float(np.sort(matrix.ravel())[2 * SHAPE_COUNT])
    motifs = collection.motifs(k=SHAPE_COUNT, threshold=threshold, metric=metric)
    actual = {get_rows(motif.centre)[0]: set(get_rows(*(member.shape for member in motif.members))) for motif in motifs}
    assert actual == dict(naive.find_motifs(matrix, threshold))
    assert all(m.distance == matrix[get_rows(motif.centre, m.shape)] for motif in motifs for m in motif.members)
    automatic = collection.motifs(metric=metric)
    assert automatic and automatic == collection.motifs(k=10, threshold=automatic.threshold, metric=metric)


def check_linked_motifs(collection, matrix, metric):
    threshold = float(np.sort(matrix.ravel())[SHAPE_COUNT])
    sizes = np.bincount(connected_components(matrix <= threshold, directed=False)[1])
    motifs = collection.motifs(k=SHAPE_COUNT, threshold=threshold, metric=metric, grouping="linked")
    assert [len(motif.members) + 1 for motif in motifs] == sorted(sizes[sizes > 1], reverse=True)


def check_discords(collection, matrix, metric):
    assert collection.discords(k=3, metric=metric).distances.tolist() == sorted(matrix.min(axis=1), reverse=True)[:3]


def get_metadata(row):
    return {"row": row, "odd": row % 2 == 1}


def check_every_query(collection, metric):
    """`collection` has `SHAPE_COUNT` shapes with `get_metadata`, two of which are near copies."""
    matrix = compute_matrix(collection, metric)
    assert np.isfinite(matrix).sum() == SHAPE_COUNT * (SHAPE_COUNT - 1)
    for check in (check_search, check_pairs, check_join, check_motifs, check_linked_motifs, check_discords):
        check(collection, matrix, metric)
