"""Crops with a rough bounding box, rotated in an editor and recompressed."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from naive.tracing import (
    blend_colors,
    compress_jpeg,
    compute_area,
    compute_coverage,
    compute_distance,
    make_blob,
    make_circle,
    simulate_scan,
)
from shapedex_server.readers.pixels import convert_to_raster
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings

PAPER, BROWN = (236, 228, 200), (90, 50, 30)
LEAF = make_blob(150, 140, 110)
LEAF_COVERAGE = compute_coverage((300, 280), LEAF)
PAGE = Image.fromarray(simulate_scan(blend_colors(PAPER, BROWN, LEAF_COVERAGE)))
FILLS = ["white", "black", PAPER, None]


def find_subject_outline(image):
    (figure,) = find_figures(convert_to_raster(image), TracingSettings("one")).figures
    return figure.outline


def recompress_image(image):
    return image if image.mode == "RGBA" else Image.fromarray(compress_jpeg(image, 75))


def rotate_image(image, degrees, fill, expand=True):
    return image.convert("RGB" if fill else "RGBA").rotate(degrees, Image.Resampling.BICUBIC, expand, fillcolor=fill)


def crop_to_leaf(image, margin):
    return image.crop((*(LEAF.min(axis=0) - margin), *(LEAF.max(axis=0) + margin)))


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("expand", [True, False])
def test_padding_of_a_rotated_crop_is_excluded(fill, expand):
    assert compute_distance(find_subject_outline(rotate_image(PAGE, 33, fill, expand)), LEAF) < 0.013


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("degrees", [2, 50, 200])
def test_figure_may_reach_the_border_of_a_rotated_crop(fill, degrees):
    outline = find_subject_outline(recompress_image(rotate_image(crop_to_leaf(PAGE, 0), degrees, fill)))
    assert compute_distance(outline, LEAF) < 0.015
    assert compute_area(outline) == pytest.approx(compute_area(LEAF), rel=0.03)


@pytest.mark.parametrize("fill", ["white", "black", None])
def test_small_tight_crop_has_a_background(fill):
    assert (
        compute_distance(
            find_subject_outline(recompress_image(rotate_image(crop_to_leaf(PAGE, 12).reduce(2), 40, fill))), LEAF
        )
        < 0.025
    )


@pytest.mark.parametrize("fill", ["white", "black"])
def test_crop_of_a_rotated_page_may_include_its_edge(fill):
    page = Image.new("RGB", (700, 700), PAPER)
    page.paste(crop_to_leaf(Image.fromarray(blend_colors(PAPER, BROWN, LEAF_COVERAGE).astype(np.uint8)), 1), (0, 270))
    assert (
        compute_distance(
            find_subject_outline(
                recompress_image(
                    rotate_image(Image.fromarray(simulate_scan(page)), 30, fill).crop((110, 460, 400, 720))
                )
            ),
            LEAF,
        )
        < 0.013
    )


def test_silhouette_may_touch_padding_of_its_own_intensity():
    crop = crop_to_leaf(Image.fromarray((255 - 255 * LEAF_COVERAGE).astype(np.uint8)), 0)
    assert compute_distance(find_subject_outline(rotate_image(crop, 25, "black")), LEAF) < 0.013


@pytest.mark.parametrize("fill", ["black", None])
def test_rotated_strip_is_a_support(fill):
    needle = make_circle(0, 0, 1) * (280, 20) + (300, 35)
    strip = Image.fromarray(simulate_scan(blend_colors(PAPER, BROWN, compute_coverage((600, 70), needle))))
    assert compute_area(find_subject_outline(rotate_image(strip, 45, fill))) == pytest.approx(
        compute_area(needle), rel=0.05
    )


@pytest.mark.parametrize(("neck_length", "is_retained"), [(4, True), (40, False)])
def test_appendage_is_retained_only_on_a_short_neck(neck_length, is_retained):
    image = Image.new("RGB", (300, 300), PAPER)
    draw = ImageDraw.Draw(image)
    draw.ellipse((50, 20, 250, 200), fill=BROWN)
    draw.line((150, 190, 150, 205 + neck_length), fill=BROWN, width=7)
    draw.rounded_rectangle((142, 200 + neck_length, 158, 240 + neck_length), 4, fill=BROWN)
    assert (find_subject_outline(Image.fromarray(simulate_scan(image)))[:, 1].max() > 230) == is_retained
