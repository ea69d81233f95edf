"""Finding the source plate of a crop, and the highest-quality copy of an image."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from shapedex.report import render_report
from support.synthetic_images import draw_scene

pytestmark = pytest.mark.shared_store

BACKGROUND_COLOR, CELL_SIZE = (245, 240, 225), 150


def draw_plate(first_seed):
    """Draw six discs in two rows, with equal outlines and distinct textures."""
    page, disc = (
        Image.new("RGB", (3 * CELL_SIZE, 2 * CELL_SIZE), BACKGROUND_COLOR),
        np.hypot(*np.mgrid[-55:55, -55:55]) < 54,
    )
    for index in range(6):
        pattern = draw_scene(first_seed + index, 110, 110).point(lambda value: 0.8 * value)
        page.paste(pattern, (20 + index % 3 * CELL_SIZE, 20 + index // 3 * CELL_SIZE), Image.fromarray(disc))
    return page


def draw_crop(first_seed, figure):
    left, top = (figure - 1) % 3 * CELL_SIZE, (figure - 1) // 3 * CELL_SIZE
    return (
        draw_plate(first_seed)
        .crop((left, top, left + CELL_SIZE, top + CELL_SIZE))
        .rotate(65, Image.BICUBIC, True, fillcolor="white")
    )


@pytest.fixture
def plates(db, tmp_path):
    for first_seed in (0, 10, 20):
        draw_plate(first_seed).save(tmp_path / f"{first_seed}.png")
    collection = db.create_collection("plates")
    assert collection.add(tmp_path / "*.png").added == 18
    return collection


def test_a_rotated_crop_finds_its_plate_and_figure(plates, tmp_path):
    for first_seed, figure in ((0, 1), (10, 5), (20, 6)):
        matches = plates.similar_images(ImageOps.mirror(draw_crop(first_seed, figure)))
        assert (matches[0].image, matches[0].figure) == (str(tmp_path / f"{first_seed}.png"), figure)
        assert matches[0].score > 0.8 > matches[1].score
        assert len(matches) == len({match.image for match in matches}) == 3
        assert matches.columns()["figure"][0] == f"#{figure}"
    assert "Location of the best match" in render_report(matches)
    assert [match.figure for match in plates.similar_images(draw_plate(10), k=1)] == [None]
    assert plates.similar_images(draw_crop(10, 5), threshold=0.8, where="image NOT LIKE '%10.png'") == []


def test_padding_and_a_small_k_do_not_change_the_best_match(plates):
    padded = ImageOps.expand(
        draw_plate(10).crop((CELL_SIZE, 0, 2 * CELL_SIZE, CELL_SIZE)), 2 * CELL_SIZE, BACKGROUND_COLOR
    )
    padded.paste(draw_scene(99, 60, 60), (10, 10))
    padded.paste(draw_scene(98, 60, 60), (680, 680))
    matches = plates.similar_images(padded)
    assert (matches[0].figure, matches[0].score > 0.9) == (2, True)
    assert plates.similar_images(padded, k=1) == matches[:1]


def test_other_image_queries_ignore_figures(plates, tmp_path):
    draw_crop(10, 5).save(tmp_path / "crop.png")
    plates.add(tmp_path / "crop.png")
    assert plates.duplicates() == []
    assert [match.figure for match in plates.similar_images(draw_plate(0), method="signature")] == [None] * 4
    assert plates.newick().count(".png") == 4


def test_figure_descriptors_are_replaced_and_deleted_with_their_plate(db, plates, tmp_path):
    assert len(plates.similar_images(draw_crop(10, 5), threshold=0.8)) == 1
    draw_plate(30).save(tmp_path / "10.png")
    plates.add(tmp_path / "10.png")
    assert [len(plates.similar_images(draw_crop(first_seed, 5), threshold=0.8)) for first_seed in (10, 30)] == [0, 1]
    plates.delete(plates.shapes("name = '10.png #5'"))
    matches = plates.similar_images(draw_crop(30, 5), k=1)
    assert matches[0].figure == 5
    assert "Location of the best match" not in render_report(matches)
    assert db.sql("SELECT count(*) FROM figure_views")[0] == (18,)
    db.delete_collection("plates")
    assert db.sql("SELECT count(*) FROM figure_views")[0] == (0,)


@pytest.mark.parametrize("method", ["copy", "signature"])
def test_the_larger_of_two_versions_is_the_centre(db, tmp_path, method):
    for seed, larger in enumerate("ab"):
        for name in "ab":
            ImageOps.scale(draw_scene(seed), 2 if name == larger else 1).save(tmp_path / f"{seed}{name}.png")
    photos = db.create_collection("photos", objects="none")
    photos.add(tmp_path / "*.png")
    centres = {group.centre.image for group in photos.duplicates(method=method)}
    assert centres == {str(tmp_path / "0a.png"), str(tmp_path / "1b.png")}
