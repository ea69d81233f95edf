"""Adding a directory again, after its files have been renamed, moved, deleted or corrected."""

import os
import shutil
import sys

import pytest
from PIL import Image

from support.synthetic_shapes import FIGURES, draw_silhouette

pytestmark = pytest.mark.shared_store


def draw_plate(*figures):
    page = Image.new("L", (250 * len(figures), 250))
    for index, figure in enumerate(figures):
        page.paste(draw_silhouette(figure), (250 * index, 0))
    return page


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "f").mkdir()
    draw_plate(FIGURES[0], FIGURES[1] / 2).save(directory / "a.png")
    draw_plate(FIGURES[2]).save(directory / "b.png")
    return directory


@pytest.fixture
def collection(db, directory):
    collection = db.create_collection("c")
    assert collection.add(directory, metadata={"site": "north"}).added == 3
    return collection


def test_a_moved_file_preserves_its_shapes_and_metadata(collection, directory):
    before = collection.shapes()
    (directory / "oak").mkdir()
    (directory / "a.png").rename(directory / "oak" / "plate.png")
    report = collection.add(directory)
    assert (report.added, report.moved, report.missing) == (0, 1, [])
    assert collection.shapes() == before
    assert [(shape.name, shape.folder, shape.metadata) for shape in collection.shapes()[:2]] == [
        (f"plate.png #{number}", "oak", {"site": "north"}) for number in (1, 2)
    ]
    assert collection.similar_images(directory / "oak" / "plate.png")[0].image == str(directory / "oak" / "plate.png")


def test_a_renamed_directory_is_moved_and_a_copied_directory_is_added(collection, directory, tmp_path):
    assert collection.add(directory.rename(tmp_path / "renamed")).moved == 2
    copied = collection.add(shutil.copytree(tmp_path / "renamed", tmp_path / "copied"))
    assert (copied.added, copied.moved, len(collection)) == (3, 0, 6)


def test_an_absent_file_matches_only_one_new_path(collection, directory):
    shutil.copy((directory / "b.png").rename(directory / "c.png"), directory / "d.png")
    report = collection.add(directory)
    assert (report.added, report.moved) == (1, 1)


def test_a_missing_file_is_reported_and_deleted_only_by_prune(collection, directory, tmp_path):
    draw_plate(FIGURES[3]).save(directory / "b.png")
    draw_plate(FIGURES[3]).save(outside_path := tmp_path / "f2.png")
    collection.add([directory / "b.png"], source="another machine")
    collection.add(outside_path)
    for path in (directory / "b.png", outside_path):
        path.unlink()
    assert (collection.add(directory).missing, len(collection)) == ([str(directory / "b.png")], 5)
    assert (collection.add(directory, prune=True).missing, len(collection)) == ([str(directory / "b.png")], 4)
    assert collection.add(directory).missing == []


def test_tracing_options_persist_until_the_file_or_the_options_change(collection, directory):
    path = str(directory / "a.png")
    corrected = collection.add(path, region=(0, 0, 250, 250))
    assert corrected.replacements == {path: "it was traced with other options"}
    assert (collection.add(directory).skipped, len(collection)) == (2, 2)
    assert (collection.add(path, min_size=5).replaced, len(collection)) == (1, 3)
    collection.delete(collection.shapes()[-1])
    assert (collection.add(directory).rejected, len(collection)) == (1, 2)
    draw_plate(FIGURES[3]).save(path)
    assert collection.add(directory).replacements == {path: "it has changed"}


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tps", ".geojson"])
def test_an_export_among_images_is_added_only_by_explicit_path(collection, directory, suffix):
    collection.export(export := directory / f"outlines{suffix}")
    report = collection.add(directory)
    assert (report.added, [path for path, _ in report.ignored]) == (0, [str(export)])
    assert collection.add(export).added == 3


def test_figures_on_a_plate_have_separate_rows(collection, directory, tmp_path):
    rows = ["figure,species,book", "a.png,,South", "A.PNG#2,io,", "b.png #1,atalanta,", "z.png #1,iris,"]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    report = collection.add(directory, metadata=tmp_path / "t.csv")
    assert (report.relabelled, report.unused_rows, report.without_metadata) == (2, ["z.png #1"], [])
    labels = [(shape.metadata.get("species"), shape.metadata.get("book")) for shape in collection.shapes()]
    assert labels == [(None, "South"), ("io", "South"), ("atalanta", None)]


def get_labels(collection):
    return {shape.name: shape.metadata.get("species") for shape in collection.shapes()}


def test_renumbered_files_preserve_their_metadata(db, tmp_path):
    (directory := tmp_path / "f").mkdir()
    for number in (1, 2):
        draw_plate(FIGURES[number]).save(directory / f"{number}.png")
    collection = db.create_collection("c")
    collection.add(directory, metadata=lambda path: {"species": f"was {path.stem}"})
    for number in (2, 1):
        (directory / f"{number}.png").rename(directory / f"{number + 1}.png")
    assert collection.add(directory, prune=True).moved == 2
    assert get_labels(collection) == {"2.png": "was 1", "3.png": "was 2"}


def test_a_copied_and_then_edited_file_is_not_a_move(collection, directory):
    (directory / "a.png").unlink()
    shutil.copy(directory / "b.png", directory / "b before.png")
    draw_plate(FIGURES[3]).save(directory / "b.png")
    report = collection.add(directory)
    assert (report.moved, report.replaced) == (0, 1)
    assert {shape.name: shape.metadata for shape in collection.shapes("name LIKE 'b%'")} == {
        "b before.png": {"site": "north"},
        "b.png": {},
    }


def test_a_renamed_file_that_is_added_by_name_moves(collection, directory):
    assert (collection.add((directory / "b.png").rename(directory / "c.png")).moved, len(collection)) == (1, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="Windows and macOS allow only Unicode file names")
def test_an_inaccessible_file_is_neither_pruned_nor_moved(collection, directory, tmp_path):
    (drive := tmp_path / "drive").mkdir()
    draw_plate(FIGURES[3]).save(drive / "d.png")
    (directory / "link").symlink_to(drive)
    draw_plate(FIGURES[1]).save(non_utf8_path := directory / os.fsdecode(b"\xe9.png"))
    assert collection.add(directory).added == 2
    drive.rename(tmp_path / "unmounted")
    assert collection.add(directory, prune=True).missing == []
    assert collection.add(shutil.copy(non_utf8_path, tmp_path / "copy.png")).moved == 0


def test_a_renumbered_figure_preserves_its_label(collection, directory, tmp_path):
    (tmp_path / "t.csv").write_text("figure,species\na.png #1,oak\na.png #2,ash\n")
    collection.add(directory, metadata=tmp_path / "t.csv")
    collection.add((directory / "a.png").rename(directory / "c.png"), region=(250, 0, 250, 250))
    assert get_labels(collection) == {"b.png": None, "c.png": "ash"}


def test_ignored_files_do_not_suppress_unused_rows(collection, directory, tmp_path):
    (directory / "notes.txt").write_text("Collected in May.")
    collection.shapes().export(directory / "listing.csv")
    (tmp_path / "t.csv").write_text("file,species\na.png,oak\nb.pgn,ash\n")
    report = collection.add(directory, metadata=tmp_path / "t.csv")
    assert (report.added, len(report.ignored), report.unused_rows) == (0, 2, ["b.pgn"])
