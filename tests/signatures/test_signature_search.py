import re

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from naive import cortical_model
from shapedex_server.copy_detection.descriptors import DESCRIPTOR_BYTES
from shapedex_server.copy_detection.image_index import ImageIndex
from shapedex_server.copy_detection.image_queries import find_duplicates, search_by_signature, select_images
from shapedex_server.forest.newick import to_newick
from shapedex_server.runtime.execution import Executor
from shapedex_server.signatures.cortical_model import normalize_signatures
from shapedex_server.signatures.tree_search import search_ontology
from support.synthetic_images import MemoryCatalog


def build_columns(signatures):
    return (
        np.asarray(signatures, "i4"),
        np.zeros((len(signatures), DESCRIPTOR_BYTES), "u1"),
        np.zeros(len(signatures), bool),
    )


def group_signatures(index, other, min_score):
    selections = [each and select_images(each, np.arange(len(each))) for each in (index, other)]
    return find_duplicates(*selections, min_score, "signature", MemoryCatalog([[[0]]] * len(index)), Executor())


def build_newick_lines(index, names, gamma):
    return to_newick(index.get_ontology(gamma).forest, names).splitlines()


@pytest.fixture(scope="module")
def signatures():
    """Clustered signatures, including identical and all-zero ones."""
    rng = np.random.default_rng(0)
    values = rng.integers(400, size=(25, 50))[rng.integers(25, size=600)] + rng.integers(30, size=(600, 50))
    values[500:520], values[[7, 300]] = values[3], 0
    return values.astype("i4")


@pytest.fixture(scope="module")
def index(signatures):
    return ImageIndex(*build_columns(signatures))


@pytest.mark.parametrize(
    ("k", "min_score"), [(1, -np.inf), (10, -np.inf), (10**12, -1), (None, 0.95), (5, 0.955), (None, 1)]
)
@pytest.mark.parametrize("filtered", [False, True])
def test_search_equals_brute_force(index, signatures, k, min_score, filtered):
    mask = np.arange(600) % 3 == 1 if filtered else None
    for query in (signatures[3], signatures[40] + 5, signatures[99][::-1]):
        rows, scores = search_by_signature(index, query, k=k, min_score=min_score, mask=mask)
        assert list(zip(rows, scores, strict=True)) == cortical_model.find_best_matches(
            signatures, query, k, min_score, mask
        )


def test_the_threshold_is_inclusive(index, signatures):
    rows, scores = search_by_signature(index, signatures[40], k=6)
    assert search_by_signature(index, signatures[40], None, min_score=scores[-1]).rows.tolist() == rows.tolist()


def test_an_all_zero_signature_matches_nothing(index, signatures):
    assert not len(search_by_signature(index, signatures[7]).rows)


def test_extending_an_index_leaves_other_indexes_unchanged(signatures):
    snapshots = [ImageIndex(*build_columns(signatures[:0]))]
    for stop in (1, 300, 301, 302, 330, 331, 600):
        search_by_signature(snapshots[-1], signatures[3])
        snapshots.append(snapshots[-1].extend(*build_columns(signatures[len(snapshots[-1]) : stop])))
    branch = snapshots[3].extend(*build_columns(signatures[:9]))
    for snapshot, rows in [*((s, signatures[: len(s)]) for s in snapshots), (branch, signatures[np.r_[:301, :9]])]:
        assert search_by_signature(snapshot, signatures[3]).rows.tolist() == [
            row for row, _ in cortical_model.find_best_matches(rows, signatures[3], 10)
        ]


@pytest.mark.parametrize("gamma", [0.4, 0.9, 0.955])
def test_the_trees_are_those_of_upgma(index, signatures, gamma):
    rows = np.flatnonzero(signatures.any(axis=1))
    labels = fcluster(linkage(normalize_signatures(signatures[rows]), "average", "cityblock"), 1 - gamma, "distance")
    lines = build_newick_lines(index, [str(row) for row in range(600)], gamma)
    trees = {frozenset(map(int, re.findall(r"'(\d+)'", line))) for line in lines}
    assert trees == {frozenset(rows[labels == label].tolist()) for label in set(labels)}


def test_the_papers_rule_trades_comparisons_for_errors(index, signatures):
    ontology, keys = index.get_ontology(0.3), normalize_signatures(signatures[100:200])
    unpruned, pruned = ([search_ontology(ontology, key, phi) for key in keys] for phi in (0.0, 1.0))
    assert {each.comparison_count for each in unpruned} == {len(ontology.means)}
    assert all(each.rows[each.scores.argmax()] == row for row, each in enumerate(unpruned, 100))
    assert max(each.comparison_count for each in pruned) < len(ontology.means) / 4
    assert any(row not in each.rows for row, each in enumerate(pruned, 100))
    assert search_by_signature(index, signatures[100], gamma=0.3, phi=0.0).rows[0] == 100


def test_newick_has_branch_lengths_and_quotes_names():
    index = ImageIndex(*build_columns(np.pad([[10, 0, 0], [9, 1, 0], [0, 0, 10]], [(0, 0), (0, 47)])))
    lines = build_newick_lines(index, ["it's (a);", "b\nc", "d"], 0.5)
    pair = ["'it\u2019s (a);':0.1", "'b c':0.1"]
    assert sorted(lines) in (sorted(["('d':0);", f"({a},{b});"]) for a, b in (pair, pair[::-1]))
    assert build_newick_lines(ImageIndex(*build_columns(np.zeros((0, 50)))), [], 0.8) == []


def test_groups_contain_exactly_the_matches_of_their_centres(index, signatures):
    min_score = 0.957
    groups = group_signatures(index, None, min_score)
    grouped = [row for group in groups for row in (group.centre, *group.members)]
    assert len(grouped) == len(set(grouped)) > 100
    for centre, members, scores in groups:
        assert scores.tolist() == [cortical_model.compute_score(signatures[centre], signatures[row]) for row in members]
        assert scores.min() >= min_score
    is_ungrouped = np.isin(np.arange(600), grouped, invert=True) & signatures.any(axis=1)
    for row in [*np.flatnonzero(is_ungrouped), *(group.centre for group in groups)]:
        assert {
            other
            for other, _ in cortical_model.find_best_matches(signatures, signatures[row], None, min_score, is_ungrouped)
        } <= {row}


def test_groups_across_collections(index, signatures):
    other = ImageIndex(*build_columns(signatures[[3, 40]] * 2))
    groups = group_signatures(index, other, 0.999)
    assert [(group.centre, group.members.tolist()) for group in groups] == [(3, [0]), (40, [1])]
