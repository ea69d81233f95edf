"""The morphometric calls, embedded and through a server."""

import io
import pickle

import numpy as np
import polars
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import shapedex
from shapedex.report import render_report
from shapedex_server.ingest import records
from shapedex_server.morphometrics import classification
from shapedex_server.service.morphometrics import distances
from support.server import embedded_only
from support.species import SPECIES, add_species, make_species_outlines, randomize_pose
from support.synthetic_shapes import LETTER_F, make_radial_series

pytestmark = pytest.mark.shared_store


@pytest.fixture
def trees(db):
    return add_species(db)


def test_distance_matrix_equals_the_pair_distances(trees):
    for options in ({}, {"mirror": False}, {"metric": "elastic"}):
        result = trees.compute_distance_matrix(where="species <> 'beech'", **options)
        shapes, expected = list(result.shapes), np.zeros((16, 16))
        for pair in trees.pairs(threshold=9, where="species <> 'beech'", **options):
            expected[shapes.index(pair.a), shapes.index(pair.b)] = pair.distance
        np.testing.assert_allclose(result.matrix, expected + expected.T, atol=1e-6)


def test_clusters_equal_scipy_and_cover_every_shape(trees):
    trees.add_outlines([LETTER_F], ["it's an F"])
    condensed = squareform(trees.compute_distance_matrix().matrix)
    for method in ("complete", "single", "ward", "average"):
        clusters = trees.cluster_shapes(4, linkage=method)
        np.testing.assert_array_equal(clusters.linkage, hierarchy.linkage(condensed, method))
    species = [
        {shape.metadata.get("species") for shape in (centre, *(m.shape for m in members))}
        for centre, members in clusters
    ]
    assert species == [*({name} for name in SPECIES), {None}]
    assert clusters.columns()["cluster"].tolist() == np.repeat([1, 2, 3, 4], [8, 8, 8, 1]).tolist()
    assert clusters[0].members[0] == trees.search(clusters[0].centre, k=1)[0]


@embedded_only
def test_newick_export_has_the_cophenetic_distances(db, tmp_path):
    skbio = pytest.importorskip("skbio")
    clusters = add_species(db).cluster_shapes()
    clusters.export(tmp_path / "tree.nwk")
    tree, names = (
        skbio.TreeNode.read(io.StringIO((tmp_path / "tree.nwk").read_text())),
        [shape.name for shape in clusters.shapes],
    )
    actual = [tree.find(names[0]).distance(tree.find(name)) for name in names]
    assert actual == pytest.approx(2 * squareform(hierarchy.cophenet(clusters.linkage))[0])


def test_morphospace_separates_species_and_reconstructs_their_means(trees):
    morphospace, means = trees.fit_morphospace(5, by="species"), trees.compute_mean_shapes(by="species")
    assert morphospace.scores.shape == (24, 5) and morphospace.explained_variance_ratio[:2].sum() > 0.9
    assert [(mean.label, mean.shape_count) for mean in means] == [(name, 8) for name in SPECIES]
    for group, mean in enumerate(means):
        reconstructed = morphospace.reconstruct_outline(morphospace.scores[morphospace.groups == group].mean(axis=0))
        for outline in (reconstructed, mean.outline):
            assert trees.search(outline, k=1)[0].shape.metadata["species"] == mean.label
    assert [(mean.label, mean.shape_count) for mean in trees.compute_mean_shapes()] == [(None, 24)]
    with pytest.raises(shapedex.InvalidInput, match="at most 5 values"):
        morphospace.reconstruct_outline([0] * 6)


def test_fourier_descriptors_are_normalised_and_aligned(trees):
    trees.add_outlines([[(3 * np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 99)]])
    coefficients = trees.compute_fourier_descriptors(harmonic_count=7).coefficients
    assert coefficients.shape == (25, 7, 4) and (coefficients[:, 0, :3] == [1, 0, 0]).all()
    assert abs(coefficients[-1, 1::2]).max() < 1e-9  # An ellipse has no even harmonics.
    aligned = trees.compute_fourier_descriptors(7, where="species = 'alder'", mirror=True).coefficients
    assert aligned.var(axis=0).sum() < coefficients[:8].var(axis=0).sum() / 5


def test_groups_differ_and_exclusions_are_reported(trees):
    trees.add_outlines([LETTER_F] * 3, metadata=[{"species": "fir"}, {"species": " "}, None])
    trees.set_metadata(trees.shapes()[0], {"species": "alder "})
    result = trees.compare_groups("species", permutation_count=199)
    assert (result.p_value, result.accuracy, result.labels) == (0.005, 1, list(SPECIES))
    assert result.r_squared > 0.8 and result.confusion_matrix.tolist() == (8 * np.eye(3)).tolist()
    assert [test[:2] for test in result.pairwise] == [("alder", "beech"), ("alder", "cherry"), ("beech", "cherry")]
    assert result.notes == ["Excluded 2 shapes without a value for 'species'.", "Excluded 1 group of one shape: fir."]
    assert result == trees.compare_groups("species", permutation_count=199)


@embedded_only
def test_shuffled_labels_yield_chance_accuracy_and_calibrated_probabilities(db):
    trees, rng, accuracies, probabilities = add_species(db, 20), np.random.default_rng(0), [], []
    shapes = list(trees.shapes())
    for _ in range(4):
        trees.set_metadata(shapes, [{"batch": batch} for batch in rng.permutation(60) % 3])
        accuracies.append(trees.compare_groups("batch", permutation_count=9).accuracy)
        probabilities += [
            result[0].probability for result in trees.classify_shapes(shapes[:3], "batch", metric="euclidean")
        ]
    assert np.mean(accuracies) == pytest.approx(1 / 3, abs=0.1)
    assert np.mean(probabilities) < 0.5


def test_classification_ranks_labels_and_flags_a_novel_query(trees):
    outlines, labels = make_species_outlines(1, variation=0.05)
    results = trees.classify_shapes([*outlines, LETTER_F], "species")
    assert [result[0].label for result in results[:3]] == labels
    assert [result.is_novel for result in results] == [False, False, False, True]
    result = trees.classify_shape(outlines[1], "species")
    assert result == results[1] and result[0].probability > 0.9 and sum(result.probabilities) == pytest.approx(1)
    for label, _, nearest in result:
        assert nearest == trees.search(outlines[1], k=1, metric="elastic", where=f"species = '{label}'")[0]
    assert len(trees.classify_shape(outlines[1], "species", k=1)) == 1
    assert len(trees.classify_shapes([], "species")) == 0


@embedded_only
def test_label_of_a_query_never_affects_its_prediction(db):
    trees = add_species(db, 6, variation=0.8)
    shapes = list(trees.shapes())

    def predict_first_shape():
        singles = [trees.classify_shape(query, "species") for query in (shapes[0], shapes[0].outline)]
        return [
            result.probabilities.tolist() for result in (*singles, trees.classify_shapes(shapes[::6], "species")[0])
        ]

    expected = predict_first_shape()
    trees.set_metadata(shapes[0], {"species": "cherry"})
    assert predict_first_shape() == expected
    assert expected[0] == pytest.approx(expected[1])


@embedded_only
def test_every_label_has_a_nearest_shape_beyond_the_examined_neighbours(db):
    trees = add_species(db)
    assert classification.NEIGHBOUR_COUNT > 24
    result = trees.classify_shape(trees.shapes()[0], "species", shortlist=4)
    assert result[0].label == "alder" and len(result) == 3
    assert all(nearest.shape.metadata["species"] == label and nearest.distance < 1 for label, _, nearest in result)


@embedded_only
def test_series_without_outlines_support_the_distance_based_calls(db):
    rng, collection = np.random.default_rng(0), db.create_collection("series")
    series = np.repeat(make_radial_series(rng, 2, 64), 5, axis=0) * make_radial_series(rng, 10, 64) ** 0.1
    collection.add_series(series, metadata=[{"group": index >= 5} for index in range(10)])
    assert collection.compare_groups("group").accuracy == 1
    assert collection.classify_shape(series[9] * 1.1, "group", metric="euclidean")[0].label is True
    assert collection.measure_shapes()[0].length is None
    assert "Cluster 2" in render_report(collection.cluster_shapes(2))
    for call in (collection.fit_morphospace, collection.compute_mean_shapes, collection.compute_fourier_descriptors):
        with pytest.raises(shapedex.InvalidInput, match="is a bare series"):
            call()


@embedded_only
def test_low_confidence_shapes_are_excluded_until_confirmed(db, monkeypatch):
    trees = add_species(db, 3)
    with monkeypatch.context() as patch:
        patch.setattr(
            "shapedex_server.service.add.ShapeRecord", lambda *fields: records.ShapeRecord(*fields, confidence=0.2)
        )
        low_confidence_ids = trees.add_outlines([LETTER_F]).ids
    morphospace = trees.fit_morphospace()
    assert (len(morphospace), morphospace.low_confidence_count, len(trees.measure_shapes())) == (9, 1, 10)
    assert "Excluded 1 low-confidence shape" in repr(morphospace)
    trees.confirm_shapes(low_confidence_ids)
    assert len(trees.fit_morphospace()) == 10


@embedded_only
def test_invalid_calls_name_the_cause(db, monkeypatch):
    trees, copies = add_species(db, 3), db.create_collection("copies")
    copies.add_outlines([LETTER_F] * 4, metadata=[{"half": index // 2} for index in range(4)])
    calls = {
        "`by` must be a column or metadata key, got 'genus'": lambda: trees.compare_groups("genus"),
        "at least 2 groups by 'name'.*groups of one shape: 9": lambda: trees.compare_groups("name"),
        "pass a single query to classify_shape": lambda: trees.classify_shapes(1, "species"),
        "at least 2 labels": lambda: trees.classify_shape(LETTER_F, "species", where="species = 'alder'"),
        "at least 2 shapes with one label": lambda: trees.classify_shape(LETTER_F, "name"),
        "needs an image or an outline": lambda: trees.classify_shape(np.ones(9), "species"),
        "component_count=9 needs at least 10 shapes, got 9": lambda: trees.fit_morphospace(9),
        "cluster_count=10 needs at least 10 shapes": lambda: trees.cluster_shapes(10),
        "at least 1 shape, got 0": lambda: trees.compute_mean_shapes(where="id < 0"),
        "harmonic_count must be from 1": lambda: trees.compute_fourier_descriptors(0),
        "all 4 are identical": lambda: copies.compare_groups("half"),
        r"must end in one of \.svg": lambda: trees.fit_morphospace().plot("figure.gif"),
    }
    for message, call in calls.items():
        with pytest.raises(shapedex.InvalidInput, match=message):
            call()
    assert copies.fit_morphospace().scores == pytest.approx(0, abs=1e-9)
    monkeypatch.setattr(distances, "MAX_SHAPE_COUNT", 8)
    with pytest.raises(shapedex.LimitExceeded, match=r"at most 8 shapes, got 9.*or use motifs"):
        trees.cluster_shapes()


@embedded_only
def test_every_result_prints_exports_plots_and_reports(db, tmp_path):
    trees, label = add_species(db, 3), "<b>$\\frac$"
    trees.set_metadata(trees.shapes("species = 'beech'"), {"species": label})
    query = randomize_pose(
        trees.shapes()[4].outline + 0.01 * np.sin(np.arange(180).reshape(-1, 2)), np.random.default_rng(0)
    )
    row_counts = [
        (trees.measure_shapes(), 9),
        (trees.compute_distance_matrix(), 9),
        (trees.cluster_shapes(2), 9),
        (trees.fit_morphospace(by="species"), 9),
        (trees.compute_mean_shapes("species"), 3 * 256),
        (trees.compare_groups("species"), 4),
        (trees.compute_fourier_descriptors(), 9),
        (trees.classify_shape(query, "species"), 3),
        (trees.classify_shapes([query, trees.shapes()[0]], "species"), 6),
    ]
    for result, row_count in row_counts:
        assert result.summary in repr(pickle.loads(pickle.dumps(result)))
        for suffix, read_table in ((".csv", polars.read_csv), (".parquet", polars.read_parquet)):
            result.export(tmp_path / f"table{suffix}")
            assert read_table(tmp_path / f"table{suffix}").shape == (row_count, len(result.columns()))
        html = render_report(result)
        assert "data:image/svg+xml" in html and "<table>" in html and label not in html
    assert html.count(": probability ") >= 4 and "Query 1: " in html  # Two labels for each query of the batch.
    assert "data:image/svg+xml" in result._repr_html_()
    for name, signature in (("a.svg", b"<?xml"), ("a.PDF", b"%PDF"), ("a.png", b"\x89PNG")):
        result.plot(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(signature)
