"""Segmentation of the public data sets."""

import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw

from naive.tracing import compute_area
from shapedex_server.readers.pixels import convert_to_raster
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings
from support.data import DATA_DIRECTORY, needs_data

pytestmark = needs_data


def segment_file(path, objects="all"):
    return find_figures(convert_to_raster(Image.open(path)), TracingSettings(objects)).figures


def rasterize_outline(outline, size):
    mask = Image.new("1", size)
    ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), fill=1)
    return np.asarray(mask)


def compute_iou(mask, other_mask):
    return (mask & other_mask).sum() / (mask | other_mask).sum()


def test_plates_have_the_expected_figure_counts():
    with (DATA_DIRECTORY / "plate_counts.csv").open() as file:
        expected = {row["file"]: int(row["figures"]) for row in csv.DictReader(file)}
    assert {name: len(segment_file(DATA_DIRECTORY / name)) for name in expected} == expected


def test_lithics_plate_has_one_figure_per_reference_mask():
    directory = DATA_DIRECTORY / "plate_lithics"
    assert len(segment_file(next(directory.glob("*_clean.jpeg")))) == len(list(directory.glob("separated/*.jpg")))


def test_otoliths_match_their_reference_outlines():
    paths = sorted(DATA_DIRECTORY.glob("otoliths/reference_outlines/*/*.txt"))
    assert paths
    for path in paths:
        image_path = DATA_DIRECTORY / "otoliths" / path.parent.name / f"{path.stem}.jpg"
        size, (figure,) = Image.open(image_path).size, segment_file(image_path)
        expected = rasterize_outline(np.loadtxt(path) * (1, -1) + (0, size[1]), size)
        assert compute_iou(rasterize_outline(figure.outline, size), expected) > 0.96
        assert figure.confidence > 0.5


@pytest.mark.parametrize(("name", "step"), [("mpeg7", 7), ("squid_fish", 20)])
def test_each_silhouette_has_one_figure(name, step):
    directory = DATA_DIRECTORY / name
    for path in [*sorted(directory.glob("*.png"))[::step], *directory.glob("rat-09.png")]:
        image, (figure,) = Image.open(path).convert("L"), segment_file(path)
        foreground = (np.asarray(image) < 128) == (name == "squid_fish" or path.stem == "rat-09")
        assert (foreground & rasterize_outline(figure.outline, image.size)).sum() > 0.95 * foreground.sum(), path.name
        assert compute_area(figure.outline) < 3 * foreground.sum(), path.name


def test_wrong_outlines_in_field_photographs_are_low_confidence():
    paths, error_count = sorted(DATA_DIRECTORY.glob("field_butterflies/photos/*/*.jpg"))[1::10], 0
    for path in paths:
        mask = Image.open(path.parents[2] / "masks" / f"{path.stem}.png")
        for figure in segment_file(path, "one"):
            iou = compute_iou(rasterize_outline(figure.outline, mask.size), np.asarray(mask))
            error_count += figure.confidence >= 0.5 and iou < 0.7
    assert error_count <= 0.1 * len(paths)
