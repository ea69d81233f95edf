"""Adding image files: which are selected, and the outcome for each."""

import os
import sys

import numpy as np
import pytest
from PIL import Image

import shapedex
from support.synthetic_shapes import FIGURES, draw_silhouette, save_silhouette

pytestmark = pytest.mark.shared_store


def test_unchanged_files_are_skipped_and_changed_ones_replaced(db, tmp_path):
    directory, collection = tmp_path / "photos", db.create_collection("c")
    paths = [
        save_silhouette(directory / "a" / "001.png", 0),
        save_silhouette(directory / "b" / "001.png", 1, foreground=0, background=255),
    ]

    def add_directory(**options):
        report = collection.add(directory, **options)
        return report.added, report.skipped, report.replaced

    assert add_directory() == (2, 0, 0)
    stale_shapes = collection.shapes()
    assert [shape.image for shape in stale_shapes] == list(map(str, paths))
    assert add_directory() == (0, 2, 0)
    save_silhouette(paths[0], 2)
    assert add_directory() == (1, 1, 1)
    assert collection.search(FIGURES[0], threshold=0.02) == []
    assert collection.search(FIGURES[2], threshold=0.02)[0].shape.image == str(paths[0])
    with pytest.raises(shapedex.NotFound, match="replaced"):
        _ = stale_shapes[0].outline
    assert collection.delete(stale_shapes[1]) == 1
    assert add_directory() == (0, 2, 0)
    assert collection.revert_annotations(paths[1]) == 1
    assert add_directory(objects="one") == (2, 0, 2)
    save_silhouette(paths[0], 3)
    assert add_directory(objects="one", source="another machine") == (1, 1, 0)
    assert (len(collection), collection.image_count) == (3, 3)
    assert collection.delete(images=directory / "a") == 2
    assert [match.image for match in collection.similar_images(paths[1])] == [str(paths[1])]


def test_invalid_files_are_reported_and_valid_files_are_added(db, tmp_path):
    directory = tmp_path / "photos"
    valid_paths = [save_silhouette(directory / f"{index}.JPG", index) for index in range(20)]
    (directory / "truncated.jpg").write_bytes(valid_paths[0].read_bytes()[:500])
    (directory / "empty.jpg").touch()
    (directory / "text.jpg").write_text("not an image")
    (directory / "notes.txt").write_text("Collected in May.\nSee the notebook.\n")
    (directory / "._0.JPG").write_bytes(b"\0\5\26\7")
    if sys.platform != "win32":  # There, creating a link needs a privilege.
        (directory / "loop").symlink_to(directory)
    collection = db.create_collection("c")
    report = collection.add(directory)
    assert report.added == 20 and [path for path, _ in report.ignored] == [str(directory / "notes.txt")]
    assert [path for path, _ in report.failed] == [
        str(directory / f"{name}.jpg") for name in ("empty", "text", "truncated")
    ]
    assert "empty" in report.failed[0].reason and all(reason for _, reason in report.failed)

    valid_paths[0].write_bytes(b"overwritten by accident")
    assert len(collection.add([valid_paths[0], directory / "missing.png", directory / "notes.txt"]).failed) == 3
    assert len(collection) == 20
    with pytest.raises(shapedex.NotFound, match="missing"):
        collection.add(tmp_path / "missing")


def test_file_names_with_special_characters(db, tmp_path):
    names = {name: name for name in ["[a].png", "it's 100%.png", "蛾.png"]}
    if sys.platform == "linux":
        names |= {"[a]*.png": "[a]*.png", os.fsdecode(b"caf\xe9.png"): "caf%E9.png"}
    collection = db.create_collection("c")
    assert collection.add([save_silhouette(tmp_path / name) for name in names]).added == len(names)
    assert [shape.name for shape in collection.shapes()] == list(names.values())


def test_every_page_of_a_multipage_tiff_is_added(db, tmp_path):
    first, *other_pages = (draw_silhouette(figure) for figure in FIGURES[:11])
    first.save(tmp_path / "book.tif", save_all=True, append_images=other_pages)
    collection = db.create_collection("c")
    assert collection.add(tmp_path / "book.tif").added == 11
    [match] = collection.search(FIGURES[9], k=1)
    assert (match.shape.page, match.shape.name) == (10, "book.tif p10")
    assert collection.add(tmp_path / "book.tif").skipped == 1


def test_masks_and_regions_select_the_figure(db, tmp_path):
    page, mask = Image.new("L", (600, 300)), Image.new("L", (600, 300))
    for image, figure, origin in (
        (page, 2 * FIGURES[0], (0, 0)),
        (page, FIGURES[1], (400, 50)),
        (mask, FIGURES[2], (0, 0)),
    ):
        image.paste(draw_silhouette(figure), origin)
    (tmp_path / "scans" / "masks").mkdir(parents=True)
    page.save(tmp_path / "scans" / "page.png")
    mask.save(tmp_path / "scans" / "masks" / "page_mask.png")
    masked, cropped = db.create_collection("masked"), db.create_collection("cropped", region=(380, 0, 220, 300))
    assert masked.add(tmp_path / "scans", masks=tmp_path / "scans" / "masks").added == 1
    assert cropped.add(tmp_path / "scans" / "page.png").added == 1
    assert masked.search(FIGURES[2])[0].distance < 0.02 > cropped.search(FIGURES[1])[0].distance
    assert cropped.search(page)[0].distance == masked.search(page, mask=mask)[0].distance == 0
    assert cropped.shapes()[0].box[0] > 400


def test_figures_on_one_plate_are_skipped_across_image(db, tmp_path):
    for name in ("one", "two"):
        Image.fromarray(np.tile(np.asarray(draw_silhouette(FIGURES[0])), 2)).save(tmp_path / f"{name}.png")
    collection = db.create_collection("c")
    collection.add(tmp_path / "*.png")
    assert len(collection.pairs()) == 6
    assert [pair.a.image != pair.b.image for pair in collection.pairs(across="image")] == [True] * 4
