"""Which images `duplicates` groups, which is a group's centre, and pairs that are marked as not duplicates."""

from pathlib import Path

import pytest
from PIL import Image, ImageOps

import shapedex
from shapedex.report import render_report
from support.synthetic_images import draw_scene, draw_specimen_card

pytestmark = pytest.mark.shared_store


@pytest.fixture
def add_images(db, tmp_path):
    """Return a function that saves images by file name, and adds them in that order to a new collection."""

    def add_images(images_by_name, collection_name="photos"):
        collection = db.create_collection(collection_name)
        for name, image in images_by_name.items():
            image.save(tmp_path / name, quality=30 if "compressed" in name else 92)
        collection.add([tmp_path / name for name in images_by_name], objects="none")
        return collection

    return add_images


@pytest.fixture
def copies(add_images):
    scales_by_name = {"a.png": 1, "b.png": 0.9, "c.png": 0.8}
    return add_images({name: ImageOps.scale(draw_scene(0), scale) for name, scale in scales_by_name.items()})


def list_groups(collection, *args, **options):
    """Return the file stems of each group: the centre, then the members in alphabetical order."""
    groups = [[Path(path).stem for path in group.images] for group in collection.duplicates(*args, **options)]
    return [[centre, *sorted(members)] for centre, *members in groups]


def test_specimens_that_differ_in_colour_or_number_are_not_duplicates(add_images):
    cards = {
        "copy.jpg": ImageOps.scale(draw_specimen_card(), 0.45),
        "red.jpg": draw_specimen_card(colour=(190, 60, 60), seed=1),
        "next.jpg": draw_specimen_card("124", seed=2),
        "original.jpg": draw_specimen_card(),
    }
    assert list_groups(add_images(cards)) == [["original", "copy"]]


def test_the_centre_is_the_highest_quality_copy(add_images):
    original = Image.merge("RGB", [draw_scene(seed, 400, 300).convert("L") for seed in range(3)])
    images = {
        "compressed.jpg": original,
        "small.png": ImageOps.scale(original, 0.7),
        "bordered.jpg": ImageOps.expand(original, 30, "white"),
        "rotated.jpg": original.rotate(10, Image.Resampling.BICUBIC, expand=True),
        "grayscale.bmp": original.convert("L"),
        "original.jpg": original,
    }
    assert list_groups(add_images(images)) == [["original", "bordered", "compressed", "grayscale", "rotated", "small"]]


@pytest.mark.parametrize("options", [{}, {"method": "signature", "threshold": 0.5}], ids=["copy", "signature"])
def test_a_marked_pair_is_never_in_one_group(copies, options):
    [(centre, (first, second))] = copies.duplicates(**options)
    copies.mark_not_duplicates(second, first.id)
    assert list_groups(copies, **options) == [["a", Path(first.image).stem]]
    copies.mark_not_duplicates(centre.image, first.image)
    assert list_groups(copies, **options) == [["a", Path(second.image).stem]]
    copies.unmark_not_duplicates(first, second)
    copies.unmark_not_duplicates(first, centre)
    assert list_groups(copies, **options) == [["a", "b", "c"]]


def test_a_mark_is_keyed_by_file_content(db, copies, tmp_path):
    for _ in range(2):
        copies.mark_not_duplicates(tmp_path / "a.png", tmp_path / "b.png")
    assert len(db.sql("FROM distinct_images")) == 1
    copies.delete(images=[tmp_path / "b.png", tmp_path / "c.png"])
    [pair] = copies.list_not_duplicates()
    assert {pair.image.image, pair.other_image.image} == {str(tmp_path / "a.png"), None}
    copies.add((tmp_path / "b.png").rename(tmp_path / "renamed.png"), objects="none")
    assert list_groups(copies) == []
    columns = copies.list_not_duplicates().columns()
    assert {Path(columns[name][0]).stem for name in ("image", "other_image")} == {"a", "renamed"}
    assert "renamed.png" in render_report(copies.list_not_duplicates())


def test_a_mark_across_collections_applies_in_both_directions(add_images, tmp_path):
    first, second = (add_images({f"{name}.png": draw_scene(0)}, name) for name in ("first", "second"))
    assert list_groups(first, second) == [["first", "second"]]
    first.mark_not_duplicates(tmp_path / "first.png", tmp_path / "second.png", other=second)
    assert list_groups(first, second) == list_groups(second, first) == []


def test_a_mark_requires_two_different_stored_pages(copies, tmp_path):
    draw_scene(1).save(tmp_path / "pages.tif", append_images=[draw_scene(2)])
    copies.add(tmp_path / "pages.tif", objects="none")
    for other_image, error, message in [
        (tmp_path / "a.png", shapedex.InvalidInput, "must differ"),
        (tmp_path / "pages.tif", shapedex.InvalidInput, "has 2 pages"),
        (tmp_path / "missing.png", shapedex.NotFound, "missing.png"),
        (99999, shapedex.NotFound, "99999"),
        (None, shapedex.InvalidInput, "None"),
    ]:
        with pytest.raises(error, match=message):
            copies.mark_not_duplicates(tmp_path / "a.png", other_image)
    assert not copies.list_not_duplicates()


@pytest.mark.parametrize("method", ["copy", "signature"])
def test_a_stored_image_is_a_query_that_does_not_match_itself(copies, add_images, method):
    image = copies.images()[0]
    matches = copies.similar_images(image.id, method=method)
    assert list(matches) == [
        match for match in copies.similar_images(image.image, method=method) if match.id != image.id
    ]
    assert len(matches) == 2
    assert "a.png" in render_report(matches)
    other = add_images({"other.png": draw_scene(0)}, "other")
    assert [match.score for match in other.similar_images(image, method=method)] == [1]
    assert "other.png" in render_report(other.similar_images(matches[0], method=method))
    with pytest.raises(shapedex.NotFound, match="99999"):
        copies.similar_images(99999, method=method)
