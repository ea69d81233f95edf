"""Scales and sizes, embedded and through a server."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from skimage.measure import regionprops

import shapedex
from shapedex.report import render_report
from shapedex_proto.common.units import parse_length, parse_pixel_size
from support.data import DATA_DIRECTORY, needs_data
from support.synthetic_shapes import LETTER_F, draw_silhouette, transform_outline

pytestmark = pytest.mark.shared_store

ANGLES = np.linspace(0, 2 * np.pi, 720, endpoint=False)
ELLIPSE = np.c_[100 * np.cos(ANGLES), 50 * np.sin(ANGLES)]
ELLIPSE_SIZE = np.array([200, 100, 484.42, 5000 * np.pi])


def save_plate(path, bar_count=0):
    """Save an ellipse 200 pixels long, and `bar_count` bars 100 pixels long."""
    image = Image.new("L", (420, 320), 255)
    draw = ImageDraw.Draw(image)
    draw.ellipse((40, 40, 239, 139), 0)
    for index in range(bar_count):
        draw.rectangle((280, 280 - 50 * index, 379, 297 - 50 * index), 0)
    path.parent.mkdir(exist_ok=True)
    image.save(path)
    return path


def get_pixel_sizes(collection):
    """Return the pixel sizes of the snapshot, after asserting that the stored sizes agree with it."""
    shapes = list(collection.shapes())
    rows = collection.database.sql("SELECT id, pixel_size, size.length, size.area FROM shapes")
    stored = {row[0]: row[1:] for row in rows}
    for shape in shapes:
        assert stored[shape.id] == pytest.approx((shape.pixel_size, *(shape.size[::3] if shape.size else [None] * 2)))
    return [shape.pixel_size for shape in shapes]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10 mm", 10),
        ("2,5cm", 25),
        ("50 µm", 0.05),
        ("50μm", 0.05),
        (" 50  UM ", 0.05),
        ("0,042 mm", 0.042),
        (".5 in", 12.7),
        ('2"', 50.8),
        ("3 microns", 0.003),
        ("1e3 nm", 0.001),
        ("2 Millimetres", 2),
    ],
)
def test_lengths_are_parsed(text, expected):
    assert parse_length(text, "length") == pytest.approx(expected)
    assert parse_pixel_size(f"{text}/px") == pytest.approx(expected)


def test_resolutions_are_parsed():
    assert [parse_pixel_size(text) for text in ("254 dpi", "10 px/mm", "100 pixels per cm")] == pytest.approx([0.1] * 3)


@pytest.mark.parametrize(
    "text", ["10", 10, "", "mm", "-1 mm", "0 mm", "0 dpi", "1,000 µm", "3 ms", "2 feet", "1e999 mm"]
)
def test_invalid_and_ambiguous_lengths_are_rejected(text):
    with pytest.raises(shapedex.InvalidInput, match="pixel_size"):
        parse_pixel_size(text)


def test_drawn_sizes_are_within_one_percent_at_any_rotation(db, tmp_path):
    for angle in range(0, 180, 23):
        image = draw_silhouette(transform_outline(ELLIPSE, angle))
        (image if angle % 2 else image.point(lambda value: 255 * (value > 127))).save(tmp_path / f"{angle}.png")
    collection = db.create_collection("ellipses")
    collection.add(tmp_path / "*.png", pixel_size="0,5 mm")
    for row in collection.measure_shapes():
        assert row.shape.size == pytest.approx(ELLIPSE_SIZE * [0.5, 0.5, 0.5, 0.25], rel=0.01)
        assert row[1:7] == ("mm", *row.shape.size, row.area)
        assert row[7:] == pytest.approx((2, 0.841, 0.5, 1, 1), rel=0.02)
    assert len(collection.shapes("size.length BETWEEN 99 AND 101")) == 8
    assert "mm²" in render_report(collection.shapes()) and "length_mm" in collection.shapes().columns()


def test_net_area_excludes_holes(db, tmp_path):
    image = Image.open(save_plate(tmp_path / "ring.png"))
    ImageDraw.Draw(image).rectangle((120, 70, 159, 109), 255)
    image.save(tmp_path / "ring.png")
    collection = db.create_collection("rings")
    collection.add(tmp_path / "ring.png")
    [row] = collection.measure_shapes()
    assert (row.unit, row.shape.size) == ("px", None)
    assert row.area - row.net_area == pytest.approx(1600, rel=0.01)


@needs_data
def test_sizes_agree_with_regionprops(tmp_path):
    with shapedex.connect(tmp_path / "store.duckdb") as db:
        collection = db.create_collection("masks")
        collection.add([DATA_DIRECTORY / f"mpeg7/{name}-1.png" for name in ("apple", "bell", "bone", "heart")], "one")
        for row in collection.measure_shapes():
            [region] = regionprops((np.asarray(Image.open(row.shape.image).convert("L")) > 127).astype(int))
            assert (row.length, row.area) == pytest.approx((region.feret_diameter_max, region.area_filled), rel=0.01)
            assert (row.perimeter, row.solidity) == pytest.approx((region.perimeter_crofton, region.solidity), rel=0.03)


def test_a_scale_bar_sets_the_size_or_adds_a_note(db, tmp_path):
    paths = [save_plate(tmp_path / "plates" / f"{bar_count}.png", bar_count) for bar_count in range(3)]
    collection = db.create_collection("plates")
    report = collection.add(tmp_path / "plates", scale_bar="1 cm")
    assert [shape.size.length for shape in collection.shapes("size IS NOT NULL")] == [pytest.approx(20, rel=0.005)]
    assert {text.split()[0]: files for text, files in report.notes.items()} == {
        "no": [str(paths[0])],
        "several": [str(paths[2])],
    }
    assert "No scale for" in collection.measure_shapes().notes[0]
    with pytest.raises(shapedex.InvalidInput, match="cannot both be set"):
        collection.add(paths[1], scale_bar="1 cm", pixel_size="1 mm")


def test_precedence_of_the_sources_of_a_scale(open_database, tmp_path):
    path = tmp_path / "calibrated.tif"
    pixels = np.asarray(Image.open(save_plate(tmp_path / "plate.png")))
    tifffile.imwrite(path, pixels, imagej=True, resolution=(4, 4), metadata={"unit": "mm"})
    with open_database() as db:
        collection = db.create_collection("plates")
        collection.add(path)
        assert get_pixel_sizes(collection) == [0.25]
        collection.add(path, pixel_size="2 mm")
        assert collection.add(path).skipped == 1 and get_pixel_sizes(collection) == [2]
        collection.add(path, metadata={"Pixel_Size": "30 µm"})
        assert get_pixel_sizes(collection) == [0.03]
        assert collection.set_scale(path, line=[(0, 0), (30, 40)], length="1 cm") == 0.2
        collection.add(path, pixel_size="3 mm", metadata={"Pixel_Size": 4})
        collection.update_outline(collection.shapes()[0], outline=LETTER_F * 9 + 20)
    with open_database() as db:
        collection = db.collection("plates")
        assert get_pixel_sizes(collection) == [0.2]
        assert collection.shapes()[0].size.area == pytest.approx(38 * 81 * 0.04)
        assert collection.set_scale(path) is None and get_pixel_sizes(collection) == [4]
        assert "not a length" in next(iter(collection.add(path, metadata={"Pixel_Size": "large"}).notes))
        assert get_pixel_sizes(collection) == [None]
        collection.set_metadata(collection.shapes(), {"Pixel_Size": None})
        assert get_pixel_sizes(collection) == [3]
        with pytest.raises(shapedex.InvalidInput, match="two distinct"):
            collection.set_scale(path, [(1, 1), (1, 1)], "1 mm")


def test_scale_survives_export_in_every_format(db, tmp_path):
    points = "\n".join(f"{x} {y}" for x, y in LETTER_F)
    (tmp_path / "letter.tps").write_text(f"LM=0\nOUTLINES=1\nPOINTS=10\n{points}\nID=f\nSCALE=0.5\n")
    collection = db.create_collection("letters")
    collection.add(tmp_path / "letter.tps")
    collection.add_outlines([LETTER_F] * 2, metadata=[{"pixel_size": "2 cm"}, None])
    assert get_pixel_sizes(collection) == [0.5, 20, None]
    for suffix in ("parquet", "csv", "tps", "geojson"):
        collection.export(tmp_path / f"export.{suffix}")
        copy = db.create_collection(suffix)
        copy.add(tmp_path / f"export.{suffix}")
        assert [shape.size for shape in copy.shapes()] == [shape.size for shape in collection.shapes()]


def test_metadata_key_named_size_preserves_its_column(db):
    collection = db.create_collection("letters")
    collection.add_outlines([LETTER_F] * 2, metadata=[{"size": "large", "pixel_size": 1}, {"size": "small"}])
    assert collection.shapes("size = 'large'") == collection.shapes("builtin_size.area = 38") == collection.shapes()[:1]
