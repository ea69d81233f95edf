"""The kernels and the index of the partial metric, against naive references and full scans."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from naive import partial as naive
from shapedex_server.distances.exact import Invariances
from shapedex_server.metrics.partial.arcs import QUERY_GRID, STORED_GRID, compute_arcs, compute_tangents, mirror_keys
from shapedex_server.metrics.partial.column import PartialColumn
from shapedex_server.metrics.partial.inverted_file import Quantizer, group_keys, search_lists
from shapedex_server.metrics.partial.matching import compute_segments, match_outlines
from shapedex_server.metrics.partial.metric import PartialMetric
from shapedex_server.metrics.partial.seeds import find_seeds, prepare_query
from support.deformations import ANGLES, bend_outline, break_outline, make_lobed_outline, to_outline
from support.outline_sets import OutlineSet, search_row
from support.synthetic_shapes import transform_outline

NOT_CANCELLED = np.zeros(1, bool)
WHOLE_COUNT, FRAGMENT_COUNT = 600, 8


def resample_outlines(*outlines):
    return PartialColumn.compute_batch(outlines).points


def compute_distances(query, *outlines):
    rows = np.arange(len(outlines))
    registrations = match_outlines(
        prepare_query(*resample_outlines(query)), resample_outlines(*outlines), rows, Invariances(), NOT_CANCELLED
    )
    return np.exp(-registrations["evidence"])


@pytest.fixture(scope="module")
def large_set():
    """Whole outlines, then fragments of the first ones."""
    outlines = list(map(make_lobed_outline, range(WHOLE_COUNT)))
    fragments = [break_outline(outlines[row], row / 7, 0.55) for row in range(FRAGMENT_COUNT)]
    return OutlineSet(outlines + [transform_outline(each, 40 * row, 3, row % 2) for row, each in enumerate(fragments)])


def test_arc_keys_equal_the_reference_for_an_arc_and_its_reflection():
    [points] = resample_outlines(make_lobed_outline(0))
    [keys], _, _ = compute_arcs(points[None], STORED_GRID)
    for start, length, key in zip(STORED_GRID.starts, STORED_GRID.lengths, keys, strict=True):
        arc = np.roll(points, -start)[: length + 1]
        for actual, arc_points in ((key, arc), (mirror_keys(key), -arc[::-1].conj())):
            expected = naive.compute_arc_key(arc_points * 3j + 5)
            even, odd = np.where(np.arange(8) % 2, [expected.real, expected.imag], [expected.imag, expected.real])
            np.testing.assert_allclose(actual, np.r_[even, odd], atol=1e-4)


@pytest.mark.parametrize("invariances", [Invariances(), Invariances(mirror=False, max_rotation=20)])
def test_seeds_are_the_closest_allowed_arcs(invariances):
    query_points, *candidates = resample_outlines(make_lobed_outline(1), make_lobed_outline(2))
    query, arcs = prepare_query(query_points), compute_arcs(np.array(candidates), STORED_GRID)
    [scores], [query_arcs] = find_seeds(query, arcs, invariances, np.ones((1, 2, len(STORED_GRID.starts)), bool))
    ratios = STORED_GRID.lengths[:, None] / QUERY_GRID.lengths
    for side, keys in enumerate([query.keys, mirror_keys(query.keys)][: 1 + invariances.mirror]):
        angles = np.angle(arcs.axes[0, :, None] / query.axes[side], deg=True)
        is_allowed = (np.maximum(ratios, 1 / ratios) < 2.1) & (abs(angles) <= invariances.max_rotation + 15)
        costs = np.where(is_allowed, (cdist(arcs.keys[0], keys) ** 2 + 0.02**2) / query.null_residuals, np.inf)
        np.testing.assert_allclose(costs[np.arange(len(costs)), query_arcs[side]], costs.min(axis=1), rtol=1e-3)
    assert scores[0].all() and scores[1].any() == invariances.mirror


def test_the_distance_equals_its_definition_at_the_registration():
    whole = make_lobed_outline(3)
    [query_points] = resample_outlines(bend_outline(break_outline(whole, 0.3, 0.6), 0, 0.01))
    query, outlines = prepare_query(query_points), resample_outlines(whole, *map(make_lobed_outline, range(4, 12)))
    registrations = match_outlines(query, outlines, np.arange(9), Invariances(), NOT_CANCELLED)
    (_, query_lengths), (_, lengths) = compute_segments(registrations)
    for outline, each, coverage in zip(outlines, registrations, np.sqrt(query_lengths * lengths), strict=True):
        segment = ((1, 1j) @ query.points.coordinates[each["side"]]).take(
            range(each["first"], each["last"] + 1), mode="wrap"
        )
        expected = naive.compute_distance(
            segment * each["factor"] + each["offset"], outline, abs(each["factor"]), coverage
        )
        assert np.exp(-each["evidence"]) == pytest.approx(expected, rel=0.02)
    assert registrations["evidence"].argmax() == 0


def test_a_longer_shared_segment_is_closer():
    whole = make_lobed_outline(5)
    distances = compute_distances(whole, whole, *(break_outline(whole, 0.1, fraction) for fraction in (0.9, 0.7, 0.5)))
    assert distances[0] == 0 and (np.diff(distances) > 0).all()


def test_two_fragments_match_on_the_part_that_both_retain():
    whole = make_lobed_outline(6)
    others = [break_outline(make_lobed_outline(seed), 0.2, 0.65) for seed in range(7, 40)]
    assert compute_distances(break_outline(whole, 0, 0.65), break_outline(whole, 0.2, 0.65), *others).argmin() == 0


def test_an_exact_straight_or_circular_segment_is_not_a_match():
    def make_outline(seed, shared_points):
        """Return `shared_points` from 1 to -1, closed by a random curve on the other side."""
        radii = 1 + 0.4 * np.sin(ANGLES[1:200]) * np.cos((3 + seed) * ANGLES[1:200] + 2 * seed)
        return to_outline(np.r_[shared_points, -radii * np.exp(1j * ANGLES[1:200])])

    line, semicircle = np.linspace(1, -1, 100) + 0j, np.exp(1j * ANGLES[:201])
    lobed_arc = semicircle * (1 + 0.3 * np.sin(3 * ANGLES[:201]))
    max_threshold = OutlineSet([make_lobed_outline(0)]).bind_metric(PartialMetric).get_threshold_range([])[1]
    for shared_points, is_match in ((line, False), (semicircle, False), (lobed_arc, True)):
        distances = compute_distances(*(make_outline(seed, shared_points) for seed in (0, 3, 5)))
        assert (distances <= max_threshold).tolist() == [is_match, is_match]


def test_degenerate_outlines_have_finite_distances():
    disc, sliver = to_outline(np.exp(1j * ANGLES)), np.array([[0, 0], [1e4, 0], [1e4, 1e-3], [0, 1e-3]])
    outlines = [disc, sliver, np.array([[0, 0], [1, 0], [0, 1]]), np.tile([[0, 0], [1, 0], [0, 1]], (256, 1))]
    for query in outlines:
        distances = compute_distances(query, *outlines)
        assert ((distances >= 0) & (distances <= 1)).all()


@pytest.mark.parametrize("count", [1, 40, 3000])
def test_probing_every_list_of_an_inverted_file_is_exact(count):
    rng = np.random.default_rng(count)
    keys, queries, mask = rng.random((count, 16), "f4"), rng.random((9, 16), "f4"), np.arange(count) % 3 == 0
    keys[count // 2 :: 2] = keys[0]
    quantizer = Quantizer(keys)
    lists = group_keys(keys, quantizer.find_lists(keys, 1, 1)[:, 0], quantizer.list_count)
    probes = np.tile(np.arange(quantizer.list_count, dtype="i4"), (9, 1))
    ids, squared_distances = search_lists([lists], queries, probes, 5, mask)
    expected = np.sort(cdist(queries, keys[mask], "sqeuclidean"))[:, :5]
    np.testing.assert_allclose(squared_distances[ids >= 0], expected.ravel(), rtol=1e-5)
    assert mask[ids[ids >= 0]].all()


def test_tangents_remove_the_key_distance_that_the_grid_spacing_causes():
    [points] = resample_outlines(make_lobed_outline(0))
    [query_keys], [stored_keys] = (compute_arcs(points[None], grid).keys for grid in (QUERY_GRID, STORED_GRID))
    tangents, lists = compute_tangents(query_keys), group_keys(stored_keys, np.zeros(len(stored_keys), int), 1)
    ids, squared_distances = search_lists(
        [lists], query_keys, np.zeros((len(query_keys), 1), "i4"), 1, tangents=tangents
    )
    differences = stored_keys - query_keys[:, None]
    euclidean = np.vecdot(differences, differences)
    expected = euclidean - ((differences @ tangents.swapaxes(1, 2)) ** 2).sum(axis=2)
    np.testing.assert_allclose(squared_distances[:, 0], expected.min(axis=1), atol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(expected, ids, axis=1), squared_distances, atol=1e-6)
    assert expected.min(axis=0).mean() < euclidean.min(axis=0).mean() / 3


def test_a_seed_mask_restricts_the_registration_to_its_arcs_and_sides():
    whole = make_lobed_outline(4)
    query, outlines = prepare_query(*resample_outlines(break_outline(whole, 0.2, 0.7))), resample_outlines(whole)
    mask = np.zeros((4, 2, len(STORED_GRID.starts)), bool)
    mask[1], mask[2, 1], mask[3, 0, STORED_GRID.lengths == 100] = True, True, True
    registrations = match_outlines(query, outlines, np.zeros(4, int), Invariances(), NOT_CANCELLED, mask)
    none, full, mirrored, some = registrations["evidence"]
    assert none < 0 < mirrored < full / 2 and some == pytest.approx(full, rel=0.05)
    assert registrations["side"][1:].tolist() == [0, 1, 0]


def test_a_shortlist_of_a_twentieth_finds_fragments_and_their_sources(large_set):
    metric = large_set.bind_metric(PartialMetric, shortlist=30)
    for row in range(FRAGMENT_COUNT):
        assert search_row(metric, WHOLE_COUNT + row, 1)["b"] == row
        assert search_row(metric, row, 1)["b"] == WHOLE_COUNT + row


def test_the_shortlist_applies_the_filter_and_the_invariances(large_set):
    selection = large_set.selection.intersect_mask(np.arange(WHOLE_COUNT + FRAGMENT_COUNT) % 2 == 0)
    metric = large_set.bind_metric(PartialMetric, Invariances(False, 100), selection, shortlist=30)
    for row, is_reachable in ((0, True), (1, False), (2, True), (4, False)):
        hits = search_row(metric, WHOLE_COUNT + row, 30)
        assert len(hits) == 30 and not (hits["b"] % 2).any() and not hits["mirrored"].any()
        assert abs(hits["angle"]).max() <= 100 and (hits[0]["b"] == row) == is_reachable


def test_rows_appended_one_by_one_are_candidates_and_leave_earlier_columns_unchanged(large_set):
    columns, wholes = [PartialColumn()], large_set.outlines[:WHOLE_COUNT]
    for outlines in (wholes[FRAGMENT_COUNT:200], *([outline] for outline in wholes[:FRAGMENT_COUNT])):
        columns.append(columns[-1].extend_rows([PartialColumn.compute_batch(outlines)]))
    for index, column in enumerate(columns[2:]):
        query = prepare_query(*resample_outlines(large_set.outlines[WHOLE_COUNT + index]))
        rows = np.arange(column.row_count)
        for version in (column, columns[-1]):
            assert rows[-1] in version.find_candidates(query, rows, 10, Invariances(), NOT_CANCELLED)
    assert [column.row_count for column in columns] == [0, *range(192, 201)]


def test_a_cancelled_scan_compares_nothing(large_set):
    metric = OutlineSet(large_set.outlines[:5]).bind_metric(PartialMetric)
    metric.executor.cancellation.cancel()
    assert not len(search_row(metric, 0, 1))
