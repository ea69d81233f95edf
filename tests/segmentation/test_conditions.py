"""Ordinary imaging conditions, the confidence of the outlines, and equivariance."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from naive.tracing import (
    blend_colors,
    compute_area,
    compute_coverage,
    compute_distance,
    make_blob,
    make_circle,
    simulate_scan,
)
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.confidence import COEFFICIENTS, compute_confidence
from shapedex_server.segmentation.pipeline import find_figures, trace_figure
from shapedex_server.segmentation.settings import TracingSettings

SIZE, PAPER, BROWN = (480, 360), (232, 228, 214), (130, 70, 30)
LEAF = make_blob(240, 180, 150)
LEAF_COVERAGE = compute_coverage(SIZE, LEAF)


def segment_pixels(pixels):
    return find_figures(Raster(np.ascontiguousarray(pixels)), TracingSettings())


def segment_scan(pixels):
    return segment_pixels(simulate_scan(pixels)).figures


def make_seed(x, y):
    return make_circle(0, 0, 1) * (24, 19) + (x, y)


def draw_seeds(*outlines, background=PAPER):
    return blend_colors(background, BROWN, compute_coverage(SIZE, *outlines))


def assert_single_leaf(figures, max_distance=0.015):
    (figure,) = figures
    assert compute_distance(figure.outline, LEAF) < max_distance
    assert compute_area(figure.outline) == pytest.approx(compute_area(LEAF), rel=0.04)
    assert (figure.confidence > 0.5, figure.review_reason, figure.method) == (True, None, "threshold")


ISOLATED_SEEDS = [make_seed(70 + 110 * index, 60) for index in range(4)]
TOUCHING_SEEDS = [
    make_seed(100, 200),
    make_seed(147, 203),
    make_seed(320, 200),
    make_seed(322, 237),
    make_seed(367, 240),
]


def test_touching_seeds_are_separated():
    figures = segment_scan(draw_seeds(*ISOLATED_SEEDS, *TOUCHING_SEEDS))
    assert [compute_area(figure.outline) for figure in figures] == pytest.approx([np.pi * 24 * 19] * 9, rel=0.08)


def test_cluster_without_isolated_specimens_is_whole_and_low_confidence():
    (figure,) = segment_scan(draw_seeds(*TOUCHING_SEEDS[:2]))
    assert figure.review_reason == "may be touching specimens"


@pytest.mark.parametrize("waist", [0.3, 0.5, 0.7])
def test_specimen_with_a_waist_is_not_cut(waist):
    x, y = make_circle(0, 0, 1).T
    outline = np.c_[240 + 50 * x, 220 + 28 * y * (1 - (1 - 0.7 * waist) * np.exp(-((x / 0.35) ** 2)))]
    figures = segment_scan(draw_seeds(*ISOLATED_SEEDS, outline))
    assert len(figures) == 5
    assert compute_area(figures[-1].outline) == pytest.approx(compute_area(outline), rel=0.06)


def test_leaflets_on_short_stalks_remain_attached():
    leaflets = [make_circle(240 + 72 * np.cos(angle), 180 + 72 * np.sin(angle), 56) for angle in (0, 2.1, 4.2)]
    stalks = [
        make_circle(*center, 1.5)
        for leaflet in leaflets
        for center in np.linspace((240, 180), leaflet.mean(axis=0), 70)
    ]
    assert len(segment_scan(draw_seeds(*leaflets, *stalks))) == 1


def test_dish_is_excluded():
    rim = compute_coverage(SIZE, make_circle(240, 180, 165)) - compute_coverage(SIZE, make_circle(240, 180, 161))
    seeds = [make_seed(240 + 90 * np.cos(angle), 180 + 90 * np.sin(angle)) for angle in range(6)]
    figures = segment_scan(draw_seeds(*seeds, background=blend_colors(PAPER, (130, 135, 140), rim)))
    assert [compute_area(figure.outline) for figure in figures] == pytest.approx([np.pi * 24 * 19] * 6, rel=0.05)


def test_round_specimen_with_spots_is_not_a_dish():
    beetle = blend_colors(PAPER, (200, 40, 30), compute_coverage(SIZE, make_circle(240, 180, 165)))
    spots = [make_seed(240 + 90 * np.cos(angle), 180 + 90 * np.sin(angle)) for angle in range(6)]
    (figure,) = segment_scan(blend_colors(beetle, (20, 20, 20), compute_coverage(SIZE, *spots)))
    assert compute_area(figure.outline) == pytest.approx(np.pi * 165**2, rel=0.02)


@pytest.mark.parametrize("is_squared", [False, True])
def test_ruled_lines_are_excluded(is_squared):
    lines = np.zeros(SIZE[::-1])
    lines[7::22] = 1
    lines[:, 9::22] += is_squared
    assert_single_leaf(segment_scan(draw_seeds(LEAF, background=blend_colors(PAPER, (90, 140, 190), lines.clip(0, 1)))))


def test_hard_shadow_is_excluded():
    shadow = gaussian_filter(np.roll(LEAF_COVERAGE, (22, 16), (0, 1)), 1)
    assert_single_leaf(segment_scan(draw_seeds(LEAF, background=blend_colors(PAPER, (118, 120, 122), shadow))))


def test_grey_wings_on_both_sides_are_not_a_shadow():
    is_wing = np.abs(np.arange(SIZE[0]) - 240) > 80
    assert_single_leaf(segment_scan(blend_colors(draw_seeds(LEAF), (118, 120, 122), LEAF_COVERAGE * is_wing)))


def test_a_part_that_fades_to_grey_is_not_a_shadow():
    greyness = np.clip((np.arange(SIZE[0]) - 230) / 70, 0, 1)
    assert_single_leaf(segment_scan(blend_colors(draw_seeds(LEAF), (100, 101, 102), LEAF_COVERAGE * greyness)))


def test_show_through_is_excluded():
    reverse = gaussian_filter(compute_coverage(SIZE, make_blob(60, 60, 55)), 1.5)
    figures = segment_scan(blend_colors((1 - 0.15 * reverse[..., None]) * PAPER, (30, 25, 20), LEAF_COVERAGE))
    assert_single_leaf(figures)


def test_low_contrast_band_between_dark_parts_is_included():
    is_band = np.abs(np.arange(SIZE[0]) - 240) < 6
    assert_single_leaf(segment_scan(blend_colors(draw_seeds(LEAF), (255, 253, 245), LEAF_COVERAGE * is_band)))


def test_outline_that_loses_a_low_contrast_wing_is_low_confidence():
    y, x = np.indices(SIZE[::-1])
    is_visible = (np.abs(x - 240) < 15) | (np.sin(x / 4) * np.sin(y / 4) > 0.35)
    wings = blend_colors(PAPER, np.add(PAPER, 9), LEAF_COVERAGE)
    figures = segment_scan(blend_colors(wings, BROWN, LEAF_COVERAGE * is_visible))
    largest = max(figures, key=lambda figure: compute_area(figure.outline))
    assert compute_area(largest.outline) < 0.8 * compute_area(LEAF)
    assert largest.confidence < 0.5


def test_label_beside_a_specimen_is_low_confidence():
    pixels = draw_seeds(LEAF)
    pixels[300:340, 380:460] = 30
    assert [figure.review_reason for figure in segment_scan(pixels)] == [None, "may be a label or a scale"]


@pytest.mark.parametrize("seed", range(4))
def test_scene_has_no_confident_figure(seed):
    rng = np.random.default_rng(seed)
    scene = 110 + gaussian_filter(rng.normal(0, 500, (180, 240, 3)), (3, 3, 0))
    horizon = 70 + gaussian_filter(rng.normal(0, 150, 240), 15)
    result = segment_pixels(simulate_scan(blend_colors(scene, (170, 200, 240), np.arange(180)[:, None] < horizon)))
    assert all(figure.confidence < 0.5 for figure in result.figures)
    assert result.is_low_confidence


@pytest.mark.parametrize("kind", ["scan", "bilevel", "large"])
def test_outlines_are_equivariant_to_rotation_and_reflection(kind):
    image = Image.new("RGB", (801, 603) if kind == "large" else (401, 303), "white")
    draw = ImageDraw.Draw(image)
    draw.polygon((make_blob(190, 130, 140) * image.width / 401).ravel().tolist(), fill=BROWN)
    draw.text((30, image.height - 35), "Fig. 3. A leaf from the river bank", fill=BROWN, font_size=18)
    pixels = np.asarray(image) if kind == "bilevel" else simulate_scan(image)
    (expected,) = segment_pixels(pixels).figures
    for transposes, flip_x, flip_y in np.ndindex(2, 2, 2):
        flipped = pixels[:: 1 - 2 * flip_y, :: 1 - 2 * flip_x]
        (figure,) = segment_pixels(flipped.swapaxes(0, 1) if transposes else flipped).figures
        outline = figure.outline[:, ::-1] if transposes else figure.outline
        outline = np.where((flip_x, flip_y), image.size - outline, outline)
        assert compute_area(figure.outline) > 0
        assert np.sort(outline, axis=0) == pytest.approx(np.sort(expected.outline, axis=0))
        assert figure.confidence == expected.confidence


def test_probability_field_yields_a_subpixel_outline():
    probability = np.asarray(Image.fromarray(LEAF_COVERAGE.astype(np.float32)).reduce(4))
    figure = trace_figure(probability, "model", 0.25, "uncertain mask", box=(10, 20, *SIZE))
    assert figure.outline.min(axis=0) == pytest.approx(LEAF.min(axis=0) + np.array([10, 20]), abs=0.7)
    assert (figure.method, figure.confidence, figure.review_reason) == ("model", 0.25, "uncertain mask")
    assert trace_figure(LEAF_COVERAGE > 0.5, "model", 0.75, "uncertain mask").review_reason is None
    assert trace_figure(np.zeros((5, 5)), "model") is None


@pytest.mark.parametrize("gap", [0, 2, 4])
def test_two_adjacent_specimens_are_never_one_confident_figure(gap):
    left = make_blob(130, 180, 100)
    right = (left * (-1, 1) + (2 * left[:, 0].max() + gap, 0))[::-1]
    figures = segment_scan(draw_seeds(left, right))
    assert len(figures) == 2 or [figure.review_reason for figure in figures] == ["may be touching specimens"]


def test_review_reason_prefers_a_measured_defect_to_a_rule():
    defects = np.zeros((2, len(COEFFICIENTS)))
    defects[:, -2], defects[1, 1] = 1, 0.5
    confidence, reasons = compute_confidence(defects)
    assert (confidence < 0.5).all()
    assert reasons == ["may be a label or a scale", "faint edge"]
