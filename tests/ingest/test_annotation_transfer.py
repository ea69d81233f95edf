"""Annotations transfer to their figures when files change, or are orphaned. A partial read removes nothing."""

import io
import shutil
import socket

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw

import shapedex
from shapedex.shape import read_shape_data
from support.plates import CELL_SIZE, count_lobes, draw_plate, get_cell_centre, make_specimen


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with shapedex.connect(tmp_path_factory.mktemp("transfer") / "store.duckdb") as db:
        yield db


@pytest.fixture
def moths(database, working_directory, request):
    return database.create_collection(request.node.name)


def label_shapes(collection, path, **options):
    """Add `path`, and label each shape with its lobe count."""
    collection.add(path, **options)
    shapes = collection.shapes()
    collection.set_metadata(shapes, [{"lobes": count_lobes(shape)} for shape in shapes])


def read_labels(collection):
    """Return each shape's label, by its lobe count."""
    return {count_lobes(shape): shape.metadata.get("lobes") for shape in collection.shapes()}


def read_orphans(collection):
    return sorted(orphan.metadata.get("lobes", 0) for orphan in collection.list_orphaned_annotations())


def save_pages(path, *lobe_counts):
    first, *others = map(draw_plate, lobe_counts)
    first.save(path, save_all=True, append_images=others, compression="tiff_adobe_deflate")


def write_outlines(path, outlines_by_name):
    rows = [f"{name},{x},{y}" for name, outline in outlines_by_name.items() for x, y in outline[::3].round(2)]
    path.write_text("\n".join(["name,x,y", *rows]))
    return path


@pytest.mark.parametrize(
    "paths", [["*.png"], ["3.png", "4.png"], ["4.png", "3.png"]], ids=["together", "3 first", "4 first"]
)
def test_swapped_files_preserve_their_labels(moths, paths):
    for lobe_count in 3, 4:
        draw_plate(lobe_count).save(f"{lobe_count}.png")
    moths.add("*.png", metadata=lambda path: {"lobes": int(path.stem)})
    for source, destination in ("3.png", "swap"), ("4.png", "3.png"), ("swap", "4.png"):
        shutil.move(source, destination)
    for path in paths:
        moths.add(path)
    assert (read_labels(moths), read_orphans(moths)) == ({3: 3, 4: 4}, [])
    assert [image.metadata["lobes"] for image in sorted(moths.images(), key=lambda image: image.image)] == [4, 3]


@pytest.mark.parametrize(
    "edit",
    [
        lambda plate: plate.resize((413, 413), Image.Resampling.LANCZOS),
        lambda plate: plate.rotate(90),
        lambda plate: plate.rotate(180).point(lambda value: 20 + value * 0.8),
        lambda plate: plate.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda plate: plate.rotate(7, Image.Resampling.BICUBIC, expand=True, fillcolor=255),
        lambda plate: plate.crop((9, 4, 236, 232)),
    ],
    ids=["resized", "90 degrees", "180 degrees", "mirrored", "skewed", "trimmed"],
)
def test_every_kind_of_annotation_transfers_to_a_rescan(moths, edit):
    (plate := draw_plate(3, 4, 5, 6)).save("plate.png")
    label_shapes(moths, "plate.png", metadata={"site": "north"})
    shapes = moths.shapes()
    moths.update_outline(shapes[0], outline=(shapes[0].outline - 60) * 0.9 + 60)
    moths.delete(shapes[1])
    moths.add_shape("plate.png", outline=make_specimen(8, (120, 120), radius=12))
    edit(plate).save("plate.png")
    report = moths.add("plate.png")
    assert (read_labels(moths), report.rejected, report.orphaned_annotations) == ({3: 3, 5: 5, 6: 6, 8: None}, 1, [])
    assert len(moths.shapes("site = 'north'")) == 4
    [corrected] = moths.shapes("lobes = 3")
    moths.revert_annotations("plate.png")
    traced = moths.shapes("lobes = 3")[0]
    assert corrected.area / traced.area == pytest.approx(0.81, abs=0.04)
    assert corrected.box == pytest.approx(traced.box, abs=0.3 * traced.radius)
    assert read_labels(moths) == {3: 3, 4: 4, 5: 5, 6: 6}


def test_another_specimen_in_the_same_position_is_not_labelled(moths):
    draw_plate(3, 4, 5, 6).save("plate.png")
    draw_plate(7).save("photo.png")
    label_shapes(moths, "*.png")
    draw_plate(3, 4, 5, 9).save("plate.png")
    draw_plate(8).save("photo.png")
    moths.add("*.png")
    assert (read_labels(moths), read_orphans(moths)) == ({3: 3, 4: 4, 5: 5, 8: None, 9: None}, [6, 7])
    draw_plate(7).save("renamed.png")
    moths.add("renamed.png")
    assert read_labels(moths)[7] == 7


@pytest.mark.parametrize(
    ("plate", "expected"),
    [
        (draw_plate(9, 4, 5, 6), {9: None, 4: 4, 5: 5, 6: 6}),
        (draw_plate(0, 4, 5, 6, 7, 8), {4: 4, 5: 5, 6: 6, 7: None, 8: None}),
        (draw_plate(0, 0, 5, 6).rotate(180), {5: 5, 6: 6}),
        (draw_plate(0, 4, 5, 6).crop((0, 120, 240, 240)).rotate(90, expand=True), {5: 5, 6: 6}),
    ],
    ids=["specimen added", "row added", "specimen removed and rotated", "cropped and rotated"],
)
def test_unchanged_figures_of_an_edited_plate_preserve_their_labels(moths, plate, expected):
    draw_plate(0, 4, 5, 6).save("plate.png")
    label_shapes(moths, "plate.png", metadata={"site": "north"})
    plate.save("plate.png")
    moths.add("plate.png")
    assert (read_labels(moths), read_orphans(moths)) == (expected, sorted({4, 5, 6} - expected.keys()))
    assert len(moths.shapes("site = 'north'")) == len(expected)


def test_a_specimen_with_the_same_outline_and_another_pattern_is_not_labelled(moths):
    for offset in -10, 10:
        ImageDraw.Draw(plate := draw_plate(3, 4)).circle((60 + offset, 60), 8, fill=230)
        plate.save("plate.png")
        if offset < 0:
            label_shapes(moths, "plate.png")
    moths.add("plate.png")
    assert (read_labels(moths), read_orphans(moths)) == ({3: None, 4: 4}, [3])


def draw_ellipse(width=200, height=200, notch_depth=0):
    """Return a tightly cropped silhouette of an ellipse with a narrow notch."""
    image = Image.new("L", (width + 20, height + 20), 255)
    ImageDraw.Draw(image).ellipse((10, 10, width + 9, height + 9), fill=30)
    ImageDraw.Draw(image).rectangle((0, 108, 10 + notch_depth, 112), fill=255)
    return image


@pytest.mark.parametrize("other", [draw_ellipse(width=220), draw_ellipse(notch_depth=70)], ids=["elongated", "notched"])
def test_a_similar_silhouette_of_another_specimen_is_not_labelled(moths, other):
    draw_ellipse().save("seed.png")
    moths.set_metadata(moths.add("seed.png").ids, {"lobes": 1})
    other.save("seed.png")
    moths.add("seed.png")
    assert ([shape.metadata for shape in moths.shapes()], read_orphans(moths)) == ([{}], [1])


def test_identical_figures_in_a_symmetric_grid_are_not_guessed(moths):
    plate = Image.new("L", (240, 120), 255)
    for left in 30, 150:
        ImageDraw.Draw(plate).rectangle((left, 20, left + 59, 99), fill=30)
    plate.save("plate.png")
    moths.add("plate.png")
    moths.set_metadata(moths.shapes()[0], {"lobes": 1})
    plate.rotate(90, expand=True).save("plate.png")
    moths.add("plate.png")
    assert ([shape.metadata for shape in moths.shapes()], read_orphans(moths)) == ([{}, {}], [1])


@pytest.mark.parametrize(
    "options", [{"objects": "one"}, {"objects": "none"}, {"region": (0, 0, CELL_SIZE, CELL_SIZE)}], ids=str
)
def test_labels_are_reattached_when_their_figures_are_traced_again(moths, options):
    draw_plate(3, 4, 5).save("plate.png")
    label_shapes(moths, "plate.png")
    report = moths.add("plate.png", **options)
    assert sorted([*read_labels(moths).values(), *read_orphans(moths)]) == [3, 4, 5]
    assert len(report.orphaned_annotations) == 3 - len(moths) > 0
    moths.add("plate.png", objects="all", min_size=5)
    assert (read_labels(moths), read_orphans(moths)) == ({3: 3, 4: 4, 5: 5}, [])


def test_split_and_merged_figures_are_orphaned(moths):
    Image.new("L", (200, 100), 255).save("plate.png")
    separate = np.zeros((100, 200), np.uint8)
    separate[20:80, 20:120], separate[20:80, 125:180] = 255, 255
    merged = separate.copy()
    merged[40:60, 100:150] = 255
    for first, second in (separate, merged), (merged, separate):
        moths.add("plate.png", masks=first)
        moths.set_metadata(shapes := moths.shapes(), {"lobes": 1})
        assert len(moths.add("plate.png", masks=second).orphaned_annotations) == len(shapes)
        assert not any(shape.metadata for shape in moths.shapes())
        moths.discard_annotations(moths.list_orphaned_annotations())


def test_a_confirmation_does_not_apply_to_a_different_outline(moths):
    draw_plate(4).save("plate.png")
    label_shapes(moths, "plate.png")
    moths.confirm_shapes(moths.shapes())
    report = moths.add("plate.png", region=(0, 0, 72, CELL_SIZE))
    assert [(annotation.kinds, annotation.is_orphaned) for annotation in moths.list_annotations()] == [
        (["metadata"], False),
        (["confirmed"], True),
    ]
    assert len(report.orphaned_annotations) == 1
    moths.add("plate.png", min_size=5)
    assert [annotation.kinds for annotation in moths.list_annotations()] == [["metadata", "confirmed"]]


def test_pruning_moves_labels_to_a_converted_file(moths, tmp_path):
    for name, plate in {"a": draw_plate(3, 4), "b": draw_plate(5), "c": draw_plate(6), "d": draw_plate(7)}.items():
        plate.save(f"{name}.png")
    label_shapes(moths, tmp_path)
    moths.delete(where="lobes = 4")
    assert moths.delete(images="a.png", dry_run=True) == 1
    Image.open("a.png").save("a.jpg", quality=95)
    moths.add(tmp_path)
    Image.open("b.png").rotate(90).save("rescan.tif")
    for name in "abc":
        (tmp_path / f"{name}.png").unlink()
    report = moths.add(tmp_path, prune=True)
    assert (len(moths), read_labels(moths)) == (3, {3: 3, 5: 5, 7: 7})
    assert [orphan.metadata for orphan in report.orphaned_annotations] == [{"lobes": 6}]


def test_labels_transfer_to_reordered_pages(moths):
    save_pages("book.tif", 3, 4, 5)
    label_shapes(moths, "book.tif")
    save_pages("book.tif", 6, 5, 3)
    moths.add("book.tif")
    assert (read_labels(moths), read_orphans(moths)) == ({6: None, 5: 5, 3: 3}, [4])


def test_a_deleted_file_regains_its_annotations_and_a_copy_has_separate_ones(moths):
    for name in "a.png", "b.png":
        draw_plate(3).save(name)
    moths.add("*.png", metadata=lambda path: {"copy": path.stem})
    moths.delete(images=["a.png", "b.png"])
    for name in "b.png", "a.png":
        moths.add(name)
    assert [(shape.name, shape.metadata) for shape in moths.shapes()] == [
        ("b.png", {"copy": "b"}),
        ("a.png", {"copy": "a"}),
    ]


def test_a_table_row_applies_to_one_figure_and_only_once(moths, tmp_path):
    (plate := draw_plate(3, 4, 5, 6)).save("plate.png")
    (table := tmp_path / "table.csv").write_text("file,lobes\nplate.png #1,3\nplate.png #2,40\n")
    moths.add("plate.png", metadata=table)
    assert read_labels(moths) == {3: 3, 4: 40, 5: None, 6: None}
    moths.set_metadata(moths.shapes("lobes = 40"), {"lobes": 4})
    plate.rotate(180).save("plate.png")
    for _ in range(2):
        moths.add("plate.png", metadata=table)
        assert read_labels(moths) == {3: 3, 4: 4, 5: None, 6: None}
    table.write_text("file,lobes\nplate.png #1,6\n")
    assert moths.add("plate.png", metadata=table).relabelled == 1
    assert read_labels(moths) == {3: 3, 4: 4, 5: None, 6: 6}


def test_only_a_changed_value_for_a_file_replaces_a_correction(moths):
    draw_plate(3, 4).save("plate.png")
    moths.add("plate.png", metadata={"lobes": 3})
    moths.set_metadata(moths.shapes()[1], {"lobes": 4})
    assert (moths.add("plate.png", metadata={"lobes": 3}).relabelled, read_labels(moths)) == (0, {3: 3, 4: 4})
    assert (moths.add("plate.png", metadata={"lobes": 0}).relabelled, read_labels(moths)) == (1, {3: 0, 4: 0})


def test_outlines_in_a_file_are_matched_by_coordinates_and_then_by_name(moths, tmp_path):
    path = write_outlines(
        tmp_path / "o.csv",
        {"1": make_specimen(3), "2": make_specimen(4), "wing": make_specimen(5), "3": make_specimen(6)},
    )
    label_shapes(moths, path)
    moths.delete(where="lobes = 4")
    write_outlines(
        path,
        {
            "1": make_specimen(7),
            "2": make_specimen(3),
            "3": make_specimen(8),
            "4": make_specimen(4),
            "wing": make_specimen(5) * 3,
        },
    )
    assert moths.add(path).rejected == 1
    assert (read_labels(moths), read_orphans(moths)) == ({7: None, 3: 3, 8: None, 5: 5}, [6])


def test_series_in_a_file_are_matched_by_their_values(moths):
    series = 2 + np.cos(np.outer([3, 4, 5], np.linspace(0, 2 * np.pi, 64, endpoint=False)))
    np.save("series.npy", series[:2])
    label_shapes(moths, "series.npy")
    moths.delete(where="lobes = 3")
    np.save("series.npy", series[::-1])
    moths.add("series.npy")
    assert read_labels(moths) == {5: None, 4: 4}
    moths.revert_annotations("series.npy")
    assert read_labels(moths) == {5: None, 4: 4, 3: 3}


def test_a_corrupt_page_or_outline_removes_nothing(moths, tmp_path):
    save_pages(book := tmp_path / "book.tif", 3, 4, 5)
    table = write_outlines(tmp_path / "o.csv", {"a": make_specimen(6), "b": make_specimen(7)})
    label_shapes(moths, [book, table])
    shapes = moths.shapes()
    with Image.open(book) as tiff, book.open("r+b") as file:
        tiff.seek(1)
        file.seek(tiff.tag_v2[ExifTags.Base.StripOffsets][0])
        file.write(bytes(64))
    write_outlines(table, {"a": make_specimen(6), "b": make_specimen(7)[:6]})
    report = moths.add([book, table])
    assert ([failure.path for failure in report.failed], report.replaced) == ([str(book), str(table)], 0)
    assert (moths.shapes(), read_orphans(moths)) == (shapes, [])


def test_a_file_is_retained_until_its_last_source_prunes_it(moths, tmp_path):
    for lobe_count in 3, 4, 5:
        draw_plate(lobe_count).save(f"{lobe_count}.png")
    label_shapes(moths, tmp_path, source="laptop")
    assert moths.add(tmp_path, source="archive").skipped == 3
    (tmp_path / "3.png").unlink()
    draw_plate(6).save("4.png")
    moths.add(tmp_path, source="laptop", prune=True)
    assert read_labels(moths) == {3: 3, 4: 4, 5: 5, 6: None}
    report = moths.add(tmp_path, source="archive", prune=True)
    assert (read_labels(moths), read_orphans(moths), len(report.orphaned_annotations)) == ({5: 5, 6: None}, [3, 4], 2)


def test_a_new_host_name_replaces_only_a_copy_of_the_same_image(moths, monkeypatch):
    for lobe_count in 3, 4:
        draw_plate(lobe_count).save(f"{lobe_count}.jpg", quality=95)
    label_shapes(moths, "*.jpg")
    monkeypatch.setattr(socket, "gethostname", lambda: "another-name")
    draw_plate(3).save("3.jpg", quality=85)
    draw_plate(5).save("4.jpg")
    moths.add("*.jpg")
    assert (len(moths), read_labels(moths)) == (3, {3: 3, 4: 4, 5: None})


def test_a_corrected_figure_preserves_an_aligned_thumbnail(moths):
    plate = Image.new("L", (1700, 900), 255)
    plate.paste(draw_plate(3, 4))
    plate.save("plate.png")
    moths.add("plate.png")
    shape = moths.update_outline(moths.shapes()[0], outline=make_specimen(3, get_cell_centre(0) + 12))
    data = read_shape_data(moths.transport, [shape.id], thumbnails=True)[shape.id]
    left, top, width, height = map(int, data.thumbnail_box)
    expected = np.asarray(plate.crop((left, top, left + width, top + height)), float)
    assert np.abs(np.asarray(Image.open(io.BytesIO(data.thumbnail))) - expected).mean() < 5
