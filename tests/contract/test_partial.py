"""The partial metric through the public API: fragments, their segments and transforms, exports and reports."""

import csv
import re

import numpy as np
import pytest
from scipy.spatial import KDTree

import shapedex
from support.deformations import break_outline, make_lobed_outline
from support.synthetic_shapes import draw_silhouette, transform_outline

pytestmark = pytest.mark.shared_store

SOURCE_OUTLINES = [60 * make_lobed_outline(seed)[:: 1 if seed % 2 else -1] + (500, 200) for seed in range(12)]


@pytest.fixture
def sources(db):
    collection = db.create_collection("sources")
    collection.add_outlines(SOURCE_OUTLINES, names=range(len(SOURCE_OUTLINES)))
    return collection


def compute_length(polyline):
    return np.hypot(*np.diff(polyline, axis=0).T).sum()


@pytest.mark.parametrize(("index", "angle", "flip", "step"), [(0, 0, False, 1), (1, 70, True, 1), (2, -130, True, -1)])
def test_a_fragment_is_mapped_onto_its_source(sources, index, angle, flip, step):
    retained = break_outline(SOURCE_OUTLINES[index], 0.8, 0.6)
    fragment = np.roll(transform_outline(retained, angle, 0.25, flip)[::step] + np.array([7, -3]), 50, axis=0)
    match, second_match = sources.search(fragment, k=2, metric="partial")
    assert match.shape.name == str(index) and 2 * match.distance < second_match.distance
    assert (match.mirrored, match.scale) == (flip, pytest.approx(4, rel=0.01))
    assert match.angle == pytest.approx(angle if flip else -angle, abs=0.5)
    assert KDTree(retained).query(match.transform_points(fragment))[0].max() < 0.5
    expected_overlap = compute_length(retained) / compute_length(np.vstack([retained, retained[:1]]))
    assert match.overlap == match.query_segment.length == pytest.approx(expected_overlap, abs=0.03)
    query_points = match.transform_points(match.query_segment.extract_points(fragment))
    for points in (query_points, match.segment.extract_points(match.shape.outline)):
        assert KDTree(retained[[0, -1]]).query(points[[0, -1]])[0].max() < 5
        assert compute_length(points) == pytest.approx(compute_length(retained), rel=0.04)


def test_a_copy_has_zero_distance_and_full_overlap(sources):
    [match] = sources.search(transform_outline(SOURCE_OUTLINES[3], 33, 2), k=1, metric="partial")
    assert (match.distance, match.overlap, match.mirrored) == (pytest.approx(0, abs=1e-4), 1, False)


def test_the_default_threshold_groups_each_fragment_with_its_source(sources):
    sources.add_outlines([break_outline(SOURCE_OUTLINES[index], index / 5, 0.7) for index in range(3)], names=range(3))
    motifs = sources.motifs(metric="partial")
    assert sorted([motif.centre.name, *(match.shape.name for match in motif.members)] for motif in motifs) == [
        [name, name] for name in "012"
    ]
    assert all(isinstance(motif.members[0], shapedex.PartialMatch) for motif in motifs)
    assert 0 < sources.discords(k=1, metric="partial")[0].nearest.overlap <= 1


def test_pairs_export_and_report_their_segments(db, sources, tmp_path):
    fragments = db.create_collection("fragments")
    draw_silhouette(break_outline(SOURCE_OUTLINES[5], 0.4, 0.6) * 2).save(tmp_path / "fragment.png")
    fragments.add([tmp_path / "fragment.png"])
    pairs = fragments.join(sources, each=1, metric="partial")
    [pair] = pairs
    assert (pair.b.name, pair.scale) == ("5", pytest.approx(0.5, rel=0.02))
    pairs.export(tmp_path / "pairs.csv")
    [row] = csv.DictReader((tmp_path / "pairs.csv").read_text("utf-8-sig").splitlines())
    names = ("query_start", "overlap", "segment_start", "segment_length", "offset_x", "offset_y")
    assert [float(row[name]) for name in names] == pytest.approx([*pair.a_segment, *pair.b_segment, *pair.offset])

    pairs.report(tmp_path / "pairs.html")
    html = (tmp_path / "pairs.html").read_text("utf-8")
    segment, fragment = (
        np.array(
            re.search(f'class="{name}" d="m([-\\d ]+)z?"', html[html.index('<path class="segment"') :])[1].split(), int
        )
        .reshape(-1, 2)
        .cumsum(axis=0)
        for name in ("segment", "reference")
    )
    assert np.median(KDTree(fragment).query(segment)[0]) < 10  # of the tile's 1,000 units
    assert f"overlap {pair.overlap:.0%}" in html and 'class="histogram"' not in html
