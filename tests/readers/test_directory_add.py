"""Which files an add reads, what it reports about the others, and how ambiguous outline files are resolved."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shapedex
from shapedex import files
from shapedex_server.readers import tiff
from support.image_encoders import FIGURE, GRAY, encode_image, encode_tiff

L_TEXT = "0 0\n15 0\n15 40\n30 40\n30 50\n0 50\n"


def write_images(directory, *names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_image(np.roll(GRAY, index, axis=1)))


def list_files(directory, paths):
    """Return the files that `paths` expand to and those that are skipped, relative to `directory`."""
    skipped_paths = []
    input_files = files.find_files(paths, lambda path, _: skipped_paths.append(path))
    return [
        sorted(path.relative_to(directory).as_posix() for path in group)
        for group in ([file.path for file in input_files], skipped_paths)
    ]


def test_skipped_files_are_reported_with_a_reason(db, tmp_path):
    directory = tmp_path / "scans"
    write_images(directory, "a.png", "b.psd", ".c.png", "._a.png", "Thumbs.db", "@eaDir/a.png/SYNOPHOTO_THUMB_XL.png")
    report = db.create_collection("scans").add(directory)
    reasons = {Path(path).name: reason for path, reason in report.ignored}
    assert (report.added, report.failed, sorted(reasons)) == (1, [], [".c.png", "@eaDir", "b.psd"])
    assert "'.psd' is not supported" in reasons["b.psd"] and "thumbnails" in reasons["@eaDir"]


def test_thumbnail_directories_are_added_only_if_named(tmp_path):
    write_images(tmp_path, "a.png", "@eaDir/b.png", "Previews.lrdata/c.png", "__MACOSX/d.png", "thumbs/e.png")
    assert list_files(tmp_path, tmp_path) == [["a.png", "thumbs/e.png"], ["@eaDir", "Previews.lrdata", "__MACOSX"]]
    assert list_files(tmp_path, str(tmp_path / "**/*.png"))[0] == ["a.png", "thumbs/e.png"]
    assert list_files(tmp_path, tmp_path / "@eaDir")[0] == ["@eaDir/b.png"]


def test_target_is_preferred_to_its_links(tmp_path):
    root = tmp_path / "root"
    write_images(tmp_path, "root/m/m.png", "outside/n.png")
    for name, target in {
        "a.png": "m/m.png",
        "a": "m",
        "loop": ".",
        "b.png": "../outside/n.png",
        "c": "../outside",
    }.items():
        (root / name).symlink_to(target)
    assert list_files(root, root) == [["c/n.png", "m/m.png"], ["a.png", "b.png"]]


@pytest.mark.parametrize("names", [("link.png", "target.png"), ("target.png", "link.png")])
def test_link_and_target_in_separate_adds_are_one_image(db, tmp_path, names):
    write_images(tmp_path, "target.png")
    (tmp_path / "link.png").symlink_to("target.png")
    collection = db.create_collection("links")
    for name in names:
        collection.add(tmp_path / name)
    assert [Path(shape.image).name for shape in collection.shapes()] == ["target.png"]


def test_path_takes_the_letter_case_on_disk(tmp_path, monkeypatch):
    write_images(tmp_path, "Scans/Leaf.PNG")
    expected = tmp_path / "Scans/Leaf.PNG"
    monkeypatch.setattr(files.sys, "platform", "darwin")
    monkeypatch.setattr(files.os.path, "lexists", lambda path: str(expected).lower().startswith(str(path).lower()))
    assert str(files.to_absolute_path(tmp_path / "scans/leaf.png")) == str(expected)
    assert str(files.to_absolute_path(tmp_path / "SCANS/new.png")) == str(tmp_path / "Scans/new.png")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows file names that are not Unicode")
def test_stored_path_of_a_latin_1_file_name_can_be_queried(db, tmp_path):
    write_images(tmp_path / "old", os.fsdecode(b"M\xfcller.png"))
    collection = db.create_collection("archive")
    collection.add(tmp_path / "old")
    assert len(collection.similar_images(collection.shapes()[0].image, k=1)) == 1


def test_y_axis_replaces_the_assumed_direction_and_applies_to_queries(db, tmp_path):
    (path := tmp_path / "l.txt").write_text(L_TEXT)
    collection = db.create_collection("outlines")
    [(note, paths)] = collection.add(path).notes.items()
    assert "direction of y" in note and paths == [str(path)]
    report = collection.add(path, y_axis="up")
    assert (report.replaced, report.notes, collection.shapes()[0].outline[:, 1].min()) == (1, {}, -50)
    assert collection.add(path).skipped == 1

    collection = db.create_collection("plots", y_axis="up")
    assert collection.y_axis == "up" and not collection.add(path).notes
    assert collection.search(path, k=1, mirror=False)[0].distance < 1e-4


def test_mask_of_an_image_with_non_square_pixels_is_resampled(db, tmp_path):
    (tmp_path / "fax.tif").write_bytes(encode_tiff(GRAY[::2], resolution=(200, 100)))
    collection = db.create_collection("faxes")
    collection.add(tmp_path / "fax.tif", masks=FIGURE[::2] * np.uint8(255))
    assert collection.shapes()[0].box == pytest.approx((10, 6, 40, 30), abs=1.5)


def test_page_directory_is_not_parsed_once_per_task(tmp_path, monkeypatch):
    calls, list_directories = [], tiff._list_page_directories
    monkeypatch.setattr(tiff, "_list_page_directories", lambda file: calls.append(1) or list_directories(file))
    page = Image.fromarray(GRAY)
    page.save(tmp_path / "book.tif", save_all=True, append_images=[page] * 59)
    with shapedex.connect(tmp_path / "store.duckdb") as database:
        assert len(database.create_collection("book").add(tmp_path / "book.tif", objects="none").image_ids) == 60
    assert len(calls) <= 2 + os.process_cpu_count()  # Threads that start together may each parse it.
