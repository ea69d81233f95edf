"""Matching is invariant to rotation, scale, reflection and resampling."""

from pathlib import Path

import numpy as np
import pytest

import shapedex
from support.data import DATA_DIRECTORY, needs_data
from support.server import embedded_only
from support.synthetic_shapes import (
    LETTER_F,
    draw_silhouette,
    make_blob_outlines,
    make_radial_outline,
    make_radial_series,
    transform_outline,
)

pytestmark = pytest.mark.shared_store

FIGURE = make_blob_outlines(np.random.default_rng(7), 1, 400)[0] * 90


def add_images(collection, directory, outlines):
    for name, outline in outlines.items():
        draw_silhouette(outline).save(directory / f"{name}.png")
    assert collection.add([directory / f"{name}.png" for name in outlines]).added == len(outlines)


def compute_angle_difference(a, b):
    return abs((a - b + 180) % 360 - 180)


@embedded_only
def test_a_figure_at_24_angles_is_one_motif(db, tmp_path):
    collection = db.create_collection("c")
    add_images(collection, tmp_path, {angle: transform_outline(FIGURE, angle) for angle in range(0, 360, 15)})
    [motif] = collection.motifs()
    assert len(motif.members) == 23
    for member in motif.members:
        rotation = int(Path(member.shape.name).stem) - int(Path(motif.centre.name).stem)
        assert compute_angle_difference(member.angle, rotation) < 2 and not member.mirrored


@embedded_only
@pytest.mark.parametrize("flip", [False, True])
def test_a_copy_rotated_by_37_degrees_and_scaled_by_2(db, tmp_path, flip):
    collection = db.create_collection("c")
    original = draw_silhouette(FIGURE)
    copy = original.transpose(0) if flip else original
    copy.resize((2 * copy.width, 2 * copy.height)).rotate(37, 2, expand=True).save(tmp_path / "copy.png")
    collection.add(tmp_path / "copy.png")
    [match] = collection.search(original)
    assert match.angle == pytest.approx(37, abs=2) and match.scale == pytest.approx(2, abs=0.05)
    assert match.mirrored == flip


SQUARE = np.array([(0, 0), (3, 0), (3, 3), (0, 3)], "f8")
PARALLELOGRAM = np.array([(0, 0), (4, 0), (5, 2), (1, 2)], "f8")
TRAPEZIUM = np.array([(0, 0), (7, 0), (5, 2), (2, 2)], "f8")


@embedded_only
@pytest.mark.parametrize("polygon", [LETTER_F, SQUARE, PARALLELOGRAM, TRAPEZIUM, make_radial_outline(np.ones(77))])
def test_vertex_order_and_sampling_do_not_change_a_polygon(db, polygon):
    subdivided = np.stack([polygon, 0.3 * polygon + 0.7 * np.roll(polygon, -1, 0)], 1).reshape(-1, 2)
    variants = [
        np.roll(vertices, shift, 0)[::step]
        for vertices in (polygon, subdivided)
        for shift in range(4)
        for step in (1, -1)
    ]
    variants += [np.repeat(polygon, 2, 0), np.vstack([polygon, polygon[:1]]), polygon * 1e-3 + 500]
    collection = db.create_collection("c", length=250)
    collection.add_outlines(variants)
    matches = collection.search(polygon, k=len(variants))
    assert [(match.distance, match.mirrored, match.angle) for match in matches] == [(0, False, 0)] * len(variants)
    assert len({match.shape.sax_word for match in matches}) == 1
    assert collection.search(transform_outline(polygon, 50, flip=True))[0].distance < 1e-6


@pytest.mark.parametrize("mirror", [True, False])
def test_every_query_treats_a_mirror_image_consistently(db, mirror):
    both, original, flipped = (db.create_collection(name) for name in ("both", "original", "flipped"))
    outlines = [LETTER_F, transform_outline(LETTER_F, flip=True)]
    for collection, selected in ((both, outlines), (original, outlines[:1]), (flipped, outlines[1:])):
        collection.add_outlines(selected)
    options = {"threshold": 0.01, "mirror": mirror}
    members = [member for motif in both.motifs(**options) for member in motif.members]
    for matches in (
        flipped.search(LETTER_F, **options),
        both.pairs(**options),
        members,
        original.join(flipped, **options),
    ):
        assert [(row.distance, row.mirrored, row.angle) for row in matches] == ([(0, True, 0)] if mirror else [])


def test_max_rotation_excludes_a_180_degree_rotation(db):
    collection = db.create_collection("c")
    collection.add_outlines([transform_outline(LETTER_F, 180), transform_outline(LETTER_F, 20)], names=["180°", "20°"])
    assert [match.shape.name for match in collection.search(LETTER_F, threshold=0.01, max_rotation=30)] == ["20°"]
    with pytest.raises(shapedex.InvalidInput, match="a query is a bare series"):
        collection.search(np.arange(1, 9), max_rotation=30)
    collection.add_series([np.arange(1, 9)], names=["bare"])
    with pytest.raises(shapedex.InvalidInput, match=r"'bare'.*no angle"):
        collection.pairs(max_rotation=30)
    assert len(collection.pairs(max_rotation=30, where="area IS NOT NULL")) == 1


@embedded_only
def test_discs_match_each_other_and_not_a_star(db, tmp_path):
    collection = db.create_collection("c")
    star = make_radial_outline(np.tile([100, 50], 5))
    add_images(collection, tmp_path, {"star": star} | {r: make_radial_outline(np.full(720, r)) for r in (30, 100, 300)})
    collection.add_outlines([make_radial_outline(np.ones(256))], names=["exact"])
    [motif] = collection.motifs()
    assert {motif.centre.name, *(m.shape.name for m in motif.members)} == {"30.png", "100.png", "300.png", "exact"}
    assert collection.discords(k=1)[0].distance > 0.1 > 0.013 > motif.members.distances.max()
    assert all(np.isfinite(shape.series).all() and len(shape.sax_word) == 20 for shape in collection.shapes())


@embedded_only
@pytest.mark.parametrize("normalization", ["mean", "zscore"])
def test_the_sax_word_is_scale_invariant(db, normalization):
    series, collection = (
        make_radial_series(np.random.default_rng(8), 50, 256),
        db.create_collection("c", normalize=normalization),
    )
    collection.add_series(np.vstack([series, 100 * series]))
    words = [shape.sax_word for shape in collection.shapes()]
    assert words[:50] == words[50:] and len(set(words)) > 40


@pytest.mark.parametrize(
    ("outline", "cause"),
    [
        (np.random.default_rng(9).permutation(FIGURE), "not in order"),
        (np.random.default_rng(9).permutation(LETTER_F), "not in order"),
        (np.where(LETTER_F == 4, np.nan, LETTER_F), "NaN"),
        (LETTER_F[:2], "fewer than three"),
        (np.ones((9, 2)), "fewer than three"),
        (np.c_[np.arange(5), np.arange(5)], "no area"),
    ],
)
def test_an_invalid_outline_is_rejected_with_its_cause(db, outline, cause):
    collection = db.create_collection("c")
    with pytest.raises(shapedex.InvalidInput, match=f"outline 1: .*{cause}"):
        collection.add_outlines([LETTER_F, outline])
    with pytest.raises(shapedex.InvalidInput, match=cause):
        collection.search(outline)
    assert len(collection) == 0


@needs_data
def test_mpeg7_part_a_angles_and_scales_are_recovered(tmp_path):
    with shapedex.connect(tmp_path / "a.duckdb") as db:
        collection = db.create_collection("c")
        categories = sorted({path.stem.rpartition("-")[0] for path in DATA_DIRECTORY.glob("mpeg7_partA/*/*.png")})[::4]
        collection.add([DATA_DIRECTORY / f"mpeg7_partA/*/{category}-?.png" for category in categories], objects="one")
        shapes = {(Path(s.image).parent.name[0], *Path(s.name).stem.rsplit("-", 1)): s for s in collection.shapes()}
        scales, angles = [], []
        for category in categories:
            for number, scale, angle in zip("23456", (2, 0.3, 0.25, 0.2, 0.1), (9, 36, 45, 90, 150), strict=True):
                [match] = collection.search(
                    shapes["1", category, "1"], where=f"id = {shapes['1', category, number].id}"
                )
                scales.append(match.scale / scale - 1)
                original, condition = shapes["2", category, "1"], f"id = {shapes['2', category, number].id}"
                [match] = collection.search(original, where=condition, mirror=False)
                # Skip a symmetric figure: one that matches a rotation of itself about as well as it matches the copy.
                self_distances = [np.std(np.roll(original.series, shift) - original.series) for shift in range(24, 233)]
                if min(self_distances) > 2 * match.distance + 0.013:
                    angles.append(compute_angle_difference(match.angle, angle))
    assert len(angles) > 55 and np.mean(np.array(angles) < 2) > 0.97
    assert np.mean(np.abs(scales) < 0.05) > 0.9
