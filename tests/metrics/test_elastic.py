from itertools import pairwise

import numpy as np
import pytest

from naive.warping import compute_elastic_distance
from shapedex_server.distances.exact import Invariances
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.elastic.descriptors import compute_descriptors
from shapedex_server.metrics.elastic.metric import ElasticColumn, ElasticMetric
from shapedex_server.metrics.euclidean import EuclideanMetric
from support.deformations import ANGLES, add_slits, bend_outline, make_lobed_outline, make_outline_clusters, to_outline
from support.outline_sets import OutlineSet, create_metric, search_row
from support.synthetic_shapes import transform_outline


def bind_elastic(shapes, invariances=None, **options):
    return shapes.bind_metric(ElasticMetric, invariances, **options)


@pytest.fixture(scope="module")
def large_set():
    return OutlineSet(make_outline_clusters(30, 40))


@pytest.mark.parametrize("mirror", [True, False])
def test_distances_equal_the_reference(mirror):
    figures = [
        *make_outline_clusters(2, 2),
        add_slits(make_lobed_outline(0), 50),
        transform_outline(add_slits(bend_outline(make_lobed_outline(0), 9), 120, 300), 10, flip=True),
    ]
    shapes = OutlineSet(figures)
    metric = bind_elastic(shapes, Invariances(mirror))
    descriptor_rows = metric.descriptors[ElasticColumn].get_batch().descriptors.rows
    assert np.diff(descriptor_rows).ravel().tolist() == [0, 0, 0, 0, 1, 1]
    for row in (1, 4):
        hits = search_row(metric, row, 10, np.inf)
        expected = [compute_elastic_distance(shapes.points[row], shapes.points[other], mirror) for other in hits["b"]]
        assert len(hits) == 5
        np.testing.assert_allclose(hits["distance"], expected, atol=2e-3)  # descriptors are stored in 8 bits


def test_early_abandoning_changes_no_hit_within_the_radius():
    outlines = make_outline_clusters(3, 6)
    metric = bind_elastic(OutlineSet([*outlines, *(add_slits(outline, 50, 200) for outline in outlines)]))
    for row in (0, 7, 18, 30):
        expected = search_row(metric, row, UNLIMITED, np.inf)
        for count in (1, 2, 6, 12, 35):
            assert search_row(metric, row, count, np.inf).tolist() == expected[:count].tolist()
            assert search_row(metric, row, count, expected["distance"][count - 1]).tolist() == expected[:count].tolist()


@pytest.mark.parametrize("length", [64, 256, 300])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_copy_is_at_zero_with_the_details_of_the_default_distance(length, mirrored):
    figure = add_slits(make_lobed_outline(3), 77)
    shapes = OutlineSet([figure, make_lobed_outline(4), transform_outline(figure, 70, 3, mirrored)], length)
    hit = bind_elastic(shapes).find_nearest(shapes.make_query(0, ElasticColumn, self_row=0), 1, np.inf)[0]
    euclidean = shapes.bind_metric(EuclideanMetric)
    assert hit["distance"] < 1e-3
    assert hit[["b", "shift", "mirrored"]] == search_row(euclidean, 0, 1, np.inf)[0][["b", "shift", "mirrored"]]
    assert hit["angle"] == pytest.approx(70, abs=0.01)


def test_deformed_copies_have_the_angle_of_their_rotation():
    angles = np.arange(-170, 180, 20)
    copies = [
        transform_outline(bend_outline(make_lobed_outline(1), index, 0.04), angle, flip=index % 2)
        for index, angle in enumerate(angles)
    ]
    metric = bind_elastic(OutlineSet([make_lobed_outline(1), *copies]))
    hits = np.sort(search_row(metric, 0, UNLIMITED, np.inf), order="b")
    assert hits["mirrored"].tolist() == [index % 2 == 1 for index in range(len(angles))]
    assert abs((hits["angle"] - angles + 180) % 360 - 180).max() < 10


def test_outlines_with_slits_or_missing_segments_find_their_originals():
    originals = [make_lobed_outline(seed) for seed in range(30)]
    metric = bind_elastic(OutlineSet(originals))
    for apply_damage in (lambda figure: add_slits(figure, 30, 160, 290), lambda figure: figure[50:]):
        damaged = OutlineSet([apply_damage(figure) for figure in originals])
        recalled = [metric.find_nearest(damaged.make_query(row, ElasticColumn), 1, np.inf)["b"][0] for row in range(30)]
        assert np.count_nonzero(recalled == np.arange(30)) >= 29


def test_rotation_is_limited():
    shapes = OutlineSet([transform_outline(make_lobed_outline(2), angle) for angle in (0, 10, -15, 60, 180)])
    metric = bind_elastic(shapes, Invariances(True, 20.0))
    hits = search_row(metric, 0, UNLIMITED, np.inf)
    assert sorted(hits["b"][hits["distance"] < 0.01]) == [1, 2]
    assert abs(hits["angle"]).max() <= 20.001


def test_discs_slivers_and_triangles_have_finite_distances():
    disc, sliver = to_outline(np.exp(1j * ANGLES)), np.array([[0, 0], [1e4, 0], [1e4, 1e-3], [0, 1e-3]])
    metric = bind_elastic(OutlineSet([disc, disc * 5, sliver, np.array([[0, 0], [1, 0], [0, 1]])]))
    hits = search_row(metric, 0, 10, np.inf)
    assert hits["b"].tolist() == [1, 3, 2]
    assert hits["distance"][0] < 0.01 < hits["distance"][1] < hits["distance"][2] < 1


def test_samples_that_coincide_have_finite_descriptors():
    descriptors = compute_descriptors(np.ones((1, 256), np.complex128))
    assert descriptors.perimeters.min() >= 1
    assert np.isfinite(descriptors.perimeters).all()


def test_a_cancelled_scan_compares_nothing(large_set):
    metric = bind_elastic(large_set, shortlist=1200)
    metric.executor.cancellation.cancel()
    assert not len(search_row(metric, 0, 1, np.inf))


def test_a_shortlist_of_a_tenth_has_high_recall(large_set):
    approximate, exact = bind_elastic(large_set, shortlist=120), bind_elastic(large_set, shortlist=1200)
    recalled = [
        np.isin(search_row(approximate, row, 10)["b"], search_row(exact, row, 10)["b"]) for row in range(0, 1200, 60)
    ]
    assert np.mean(recalled) >= 0.9


def test_the_shortlist_is_drawn_from_the_selected_rows(large_set):
    metric = bind_elastic(large_set, shortlist=20, selection=large_set.selection.intersect_mask(np.arange(1200) >= 600))
    rows = search_row(metric, 0, 20, np.inf)["b"]
    assert len(rows) == 20
    assert rows.min() >= 600


def test_the_shortlist_grows_to_include_every_row_within_a_threshold(large_set):
    metric = bind_elastic(large_set)
    assert len(search_row(metric, 0, UNLIMITED, 2.0)) == 1199 > ElasticMetric.min_shortlist_size


def test_an_extended_column_equals_a_rebuilt_one_and_excludes_later_rows(large_set):
    column = ElasticColumn()
    for start, stop in pairwise([0, 1, 1100, 1150, 1151, 1200]):
        column = column.extend_rows([column.compute_batch(large_set.outlines[start:stop])])
    extended = create_metric(ElasticMetric, large_set.selection, None, {ElasticColumn: column}, shortlist=50)
    rebuilt = bind_elastic(large_set, shortlist=50)
    for row in (0, 1120, 1199):
        assert search_row(extended, row, 9).tolist() == search_row(rebuilt, row, 9).tolist()
    older_selection = OutlineSet(make_outline_clusters(1, 20)).selection
    older = create_metric(ElasticMetric, older_selection, None, {ElasticColumn: column}, shortlist=10)
    assert search_row(older, 0, 10)["b"].max() < 20
