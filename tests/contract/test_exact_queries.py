"""Every exact query equals a float64 brute force."""

import numpy as np
import pytest

from naive import shapes as naive
from support.synthetic_shapes import make_blob_outlines, make_clustered_series, make_radial_series, transform_outline

pytestmark = pytest.mark.shared_store


def get_row(shape):
    return int(shape.name)


def add_rows(collection, raw_series, first_row=0, **options):
    return collection.add_series(raw_series, names=range(first_row, first_row + len(raw_series)), **options)


def choose_threshold(matrix, quantile):
    """Return a threshold near `quantile` in a gap between distances, so that rounding cannot change the result."""
    values = np.unique(matrix[np.isfinite(matrix)].round(6))
    index = int(quantile * (len(values) - 1))
    index += np.diff(values[index : index + 8]).argmax()
    return (values[index] + values[index + 1]) / 2


def assert_same_pairs(actual, expected, matrix):
    """Compare the distances, and check each against its pair in `matrix`. Only near-ties may be reordered."""
    assert len({(a, b) for a, b, _ in actual}) == len(actual)
    np.testing.assert_allclose([d for *_, d in actual], [d for *_, d in expected], atol=1e-5)
    np.testing.assert_allclose([d for *_, d in actual], [matrix[a, b] for a, b, _ in actual], atol=1e-5)


def to_triples(pairs):
    return [(get_row(pair.a), get_row(pair.b), pair.distance) for pair in pairs]


def to_groups(motifs):
    return [(get_row(motif.centre), {get_row(member.shape) for member in motif.members}) for motif in motifs]


def assert_all_queries(collection, matrix, **options):
    """`matrix` is infinite for the pairs that may not match."""
    for quantile in (0.02, 0.2):
        threshold = choose_threshold(matrix, quantile)
        expected = naive.rank_pairs(matrix, threshold=threshold, upper=True)
        assert_same_pairs(to_triples(collection.pairs(threshold=threshold, **options)), expected, matrix)
        assert_same_pairs(to_triples(collection.pairs(7, threshold, **options)), expected[:7], matrix)
        actual = collection.motifs(threshold=threshold, **options)
        assert to_groups(actual) == naive.find_motifs(matrix, threshold)
        for centre, members in actual:
            np.testing.assert_allclose(
                members.distances, sorted(matrix[get_row(centre), get_row(m.shape)] for m in members), atol=1e-5
            )
        assert to_groups(collection.motifs(2, threshold, **options)) == naive.find_motifs(matrix, threshold)[:2]
        assert to_groups(collection.motifs(None, threshold, grouping="linked", **options)) == naive.find_linked_motifs(
            matrix, threshold
        )
    assert_same_pairs(to_triples(collection.pairs(**options)), naive.rank_pairs(matrix, 10, upper=True), matrix)
    expected, actual = naive.find_discords(matrix)[:5], collection.discords(5, **options)
    np.testing.assert_allclose(actual.distances, [distance for _, distance in expected], atol=1e-5)
    np.testing.assert_allclose(
        actual.distances, [matrix[get_row(d.shape), get_row(d.nearest.shape)] for d in actual], atol=1e-5
    )


def make_degenerate_series(rng, length):
    """Return clustered series that include constant series and many exact duplicates."""
    raw_series = make_clustered_series(rng, 150, length)
    raw_series[rng.choice(150, 6, replace=False)] = rng.integers(1, 9, (6, 1))
    raw_series[rng.choice(150, 25, replace=False)] = raw_series[3]
    return raw_series


@pytest.mark.parametrize("mirror", [True, False])
@pytest.mark.parametrize(("normalization", "length"), [("mean", 64), ("mean", 37), ("zscore", 48), ("zscore", 9)])
def test_every_query_equals_brute_force(db, normalization, length, mirror):
    rng = np.random.default_rng(length)
    raw_series, other_raw_series = make_degenerate_series(rng, length), make_degenerate_series(rng, length)[:70]
    left, right = (db.create_collection(name, length=length, normalize=normalization) for name in ("left", "right"))
    add_rows(left, raw_series)
    add_rows(right, other_raw_series)
    series, other_series = (
        naive.normalize_series(raw_series, normalization),
        naive.normalize_series(other_raw_series, normalization),
    )
    assert_all_queries(left, naive.compute_distances(series, series, mirror), mirror=mirror)

    cross_distances = naive.compute_distances(other_series, series, mirror)
    threshold = choose_threshold(cross_distances, 0.1)
    for options in ({"k": 12}, {"threshold": threshold}, {"k": 3, "threshold": threshold}):
        assert_same_pairs(
            to_triples(right.join(left, mirror=mirror, **options)),
            naive.rank_pairs(cross_distances, **options),
            cross_distances,
        )
        for index, actual in enumerate(left.search_many(other_raw_series, mirror=mirror, **options)):
            query_distances = cross_distances[index, None]
            assert_same_pairs(
                [(0, get_row(m.shape), m.distance) for m in actual],
                naive.rank_pairs(query_distances, **options),
                query_distances,
            )
            if index < 5:
                assert left.search(other_raw_series[index], mirror=mirror, **options) == actual
    expected_triples = [
        (a, b, d) for a in range(len(other_raw_series)) for _, b, d in naive.rank_pairs(cross_distances[a, None], 3)
    ]
    assert_same_pairs(to_triples(right.join(left, each=3, mirror=mirror)), expected_triples, cross_distances)


def test_ties_are_broken_by_the_lower_id(db):
    first, other = make_radial_series(np.random.default_rng(0), 2, 32)
    collection = db.create_collection("copies", length=32)
    add_rows(collection, [first] * 300)
    assert [get_row(match.shape) for match in collection.search(first, k=4)] == [0, 1, 2, 3]
    assert [get_row(match.shape) for match in collection.search(other, k=4)] == [0, 1, 2, 3]
    assert [get_row(match.shape) for match in collection.search(collection.shapes()[1], k=3)] == [0, 2, 3]
    assert to_triples(collection.pairs(k=3)) == [(0, 1, 0), (0, 2, 0), (0, 3, 0)]
    assert [get_row(discord.shape) for discord in collection.discords(k=3)] == [0, 1, 2]


@pytest.mark.parametrize("k", [1, 3])
def test_ties_with_a_corrected_shape_are_broken_by_the_lower_id(db, k):
    collection, outlines = db.create_collection("c"), make_blob_outlines(np.random.default_rng(0), 20)
    ids = collection.add_outlines([*outlines, outlines[-1]]).ids
    collection.search(outlines[0])  # Loads the index, to which each correction then appends a row.
    collection.update_outline(ids[0], 1.1 * outlines[0])
    without_ties = collection.search_many(outlines[:2], k=1)
    assert [[match.shape.id for match in matches] for matches in without_ties] == [ids[:1], ids[1:2]]
    collection.update_outline(ids[0], outlines[-1])
    assert [match.shape.id for match in collection.search(outlines[-1], k=k)] == [ids[0], *ids[-2:]][:k]


def test_the_threshold_is_inclusive(db):
    collection = db.create_collection("c", length=40)
    add_rows(collection, make_clustered_series(np.random.default_rng(1), 60, 40))
    closest = collection.pairs(k=15)
    assert len(closest) == 15
    for index, pair in enumerate(closest):
        assert len(collection.pairs(threshold=pair.distance)) == index + 1
        assert collection.search(pair.b, threshold=pair.distance)[-1].shape == pair.a


def test_results_reflect_adds_deletes_and_restarts(open_database):
    rng = np.random.default_rng(2)
    raw_series = make_clustered_series(rng, 420, 24)
    series = naive.normalize_series(raw_series)
    all_distances, live_mask, row_count = naive.compute_distances(series, series), np.zeros(len(raw_series), bool), 0

    def check_queries(collection):
        matrix = np.where(live_mask[:, None] & live_mask, all_distances, np.inf)
        assert [get_row(shape) for shape in collection.shapes()] == list(np.flatnonzero(live_mask))
        assert_same_pairs(to_triples(collection.pairs(k=40)), naive.rank_pairs(matrix, 40, upper=True), matrix)
        query_distances = np.where(live_mask, all_distances[-1], np.inf)[None]
        assert_same_pairs(
            [(0, get_row(m.shape), m.distance) for m in collection.search(raw_series[-1])],
            naive.rank_pairs(query_distances, 10),
            query_distances,
        )
        return matrix

    with open_database() as db:
        collection = db.create_collection("c", length=24)
        # Single adds accumulate in the unindexed tail, then in the delta tree, until the forest is rebuilt.
        for step, size in enumerate([330, *[1] * 36, 10, 44]):
            add_rows(collection, raw_series[row_count : row_count + size], row_count)
            live_mask[row_count : row_count + size], row_count = True, row_count + size
            if step % 6 == 0 or size > 1:
                to_delete = [shape for shape in collection.shapes() if rng.random() < 0.05]
                assert collection.delete(to_delete) == len(to_delete)
                live_mask[[get_row(shape) for shape in to_delete]] = False
                check_queries(collection)
        assert_all_queries(collection, check_queries(collection))
    with open_database() as db:
        assert_all_queries(db.collection("c"), check_queries(db.collection("c")))


def test_where_and_across_apply_before_top_k(db):
    rng = np.random.default_rng(3)
    raw_series = make_clustered_series(rng, 160, 32)
    species, weight = rng.choice(["a", "b", "c", None], 160), rng.integers(100, size=160)
    collection = db.create_collection("c", length=32)
    add_rows(
        collection, raw_series, metadata=[{"species": s, "Weight (g)": w} for s, w in zip(species, weight, strict=True)]
    )
    all_distances = naive.compute_distances(naive.normalize_series(raw_series), naive.normalize_series(raw_series))
    is_selected, has_species, where = weight >= 70, np.not_equal(species, None), '"Weight (g)" >= 70'
    is_different = has_species[:, None] & has_species & (species[:, None] != species)
    assert_all_queries(collection, np.where(is_selected[:, None] & is_selected, all_distances, np.inf), where=where)
    assert_all_queries(collection, np.where(is_different, all_distances, np.inf), across="species")
    assert_all_queries(
        collection,
        np.where(is_different & is_selected[:, None] & is_selected, all_distances, np.inf),
        where=where,
        across="Species",
    )

    query_distances = np.where(is_selected, all_distances[0], np.inf)[None]
    assert_same_pairs(
        [(0, get_row(m.shape), m.distance) for m in collection.search(raw_series[0], where=where)],
        naive.rank_pairs(query_distances, 10),
        query_distances,
    )
    join_distances = np.where(is_selected[:, None] & (species == "a") & ~np.eye(160, dtype=bool), all_distances, np.inf)
    actual = collection.join(collection, where=where, other_where="metadata->>'species' = 'a'")
    assert_same_pairs(to_triples(actual), naive.rank_pairs(join_distances, 10), join_distances)


@pytest.mark.parametrize(("max_rotation", "mirror"), [(25, True), (100, False)])
def test_max_rotation_limits_the_shifts(db, max_rotation, mirror):
    rng = np.random.default_rng(4)
    prototypes = make_blob_outlines(rng, 5)
    outlines = [prototypes[index % 5] * rng.uniform(0.9, 1.1, 2) for index in range(45)]
    outlines = [transform_outline(outline, rng.uniform(0, 360), 3, rng.random() < 0.5) for outline in outlines]
    collection = db.create_collection("c", length=48)
    collection.add_outlines(outlines, names=range(45))
    points = [naive.resample_outline(outline, 48) for outline in outlines]
    matrix, options = naive.compute_limited_distances(points, points, max_rotation, mirror), {"mirror": mirror}
    assert_all_queries(collection, matrix, max_rotation=max_rotation, **options)
    actual = collection.search(outlines[0], k=45, max_rotation=max_rotation, **options)
    assert_same_pairs([(0, get_row(m.shape), m.distance) for m in actual], naive.rank_pairs(matrix[:1]), matrix)
    assert max(abs(match.angle) for match in actual) <= max_rotation + 1e-3
    assert (actual.distances > collection.search(outlines[0], k=45, **options).distances + 1e-3).any()


def test_shift_and_mirrored_align_the_series(db):
    rng = np.random.default_rng(5)
    raw_series = make_clustered_series(rng, 40, 50)
    collection = db.create_collection("c", length=50)
    add_rows(collection, raw_series)
    pairs = collection.pairs(k=60)
    assert {pair.mirrored for pair in pairs} == {True, False}
    for a, b, distance, angle, mirrored, scale, shift in pairs:
        aligned = np.roll(a.series[::-1] if mirrored else a.series, shift)
        assert np.sqrt(np.mean((aligned - b.series) ** 2)) == pytest.approx(distance, abs=1e-6)
        assert scale == pytest.approx(raw_series[get_row(b)].mean() / raw_series[get_row(a)].mean())
        assert angle is None


def test_projection_is_approximate_and_has_no_false_positives(db):
    rng = np.random.default_rng(6)
    left, right = (db.create_collection(name, length=64, normalize="zscore") for name in ("left", "right"))
    raw_series = make_clustered_series(rng, 400, 64, cluster_count=150, noise=0.003)
    add_rows(left, raw_series[:300], metadata=[{"odd": index % 2} for index in range(300)])
    add_rows(right, raw_series[300:], 300)
    queries = [
        left.pairs,
        lambda **options: left.join(right, **options),
        lambda **options: left.pairs(across="odd", where="name::INTEGER > 8", **options),
    ]
    for query in queries:
        exact, actual = query(threshold=0.03), query(threshold=0.03, method="projection", seed=1)
        assert exact.exact and actual.approximate and 0 < actual.checked < 2000
        assert set(to_triples(actual)) <= set(to_triples(exact)) and len(actual) >= 0.9 * len(exact) > 20
        assert query(threshold=0.03, method="projection", seed=1) == actual
    complete = left.pairs(threshold=0.2, method="projection")
    assert len(left.pairs(threshold=0.2, method="projection", time_budget=0)) < len(complete)
    for grouping in ("centre", "linked"):
        actual = left.motifs(3, 0.04, "projection", grouping=grouping)
        assert actual.approximate and to_groups(actual) == to_groups(left.motifs(3, 0.04, grouping=grouping))
