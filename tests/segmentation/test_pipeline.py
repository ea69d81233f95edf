import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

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
from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings

PAPER, BROWN = (236, 228, 200), (90, 50, 30)
LEAF = make_blob(150, 140, 110)
LEAF_COVERAGE = compute_coverage((300, 280), LEAF)


def segment_pixels(pixels, alpha=None, mask=None, **options):
    pixels = np.ascontiguousarray(np.clip(np.rint(np.asarray(pixels)), 0, 255), np.uint8)
    return find_figures(Raster(pixels, alpha), TracingSettings(**options), mask)


def find_single_figure(pixels, *arguments, **options):
    (figure,) = segment_pixels(pixels, *arguments, **options).figures
    return figure


def count_dropped(result):
    return {group.reason: group.count for group in result.dropped}


def create_page(size, color="white"):
    image = Image.new("RGB", size, color)
    return image, ImageDraw.Draw(image)


with_and_without_scanning = pytest.mark.parametrize("degrade", [np.asarray, simulate_scan], ids=["clean", "scanned"])


def test_diagonal_pixel_is_traced_deterministically():
    pixels = np.full((80, 120), 255)
    pixels[10:60, 10:50], pixels[22:48, 22:50], pixels[60, 50] = 0, 255, 0
    outlines = [find_single_figure(pixels).outline for _ in range(10)]
    assert all(np.array_equal(outline, outlines[0]) for outline in outlines)
    assert outlines[0].max(axis=0) == pytest.approx((51, 61), abs=0.5)


def test_small_components_are_dropped_as_dust():
    pixels = blend_colors((255, 255, 255), (20, 70, 20), compute_coverage((600, 500), LEAF))
    for index in range(200):
        x, y, side = 320 + 27 * (index % 10), 10 + 24 * (index // 10), 1 + index % 4
        pixels[y : y + side, x : x + side] = (20, 70, 20)
    result = segment_pixels(pixels)
    assert len(result.figures) == 1
    assert count_dropped(result) == {"dust": 200}
    assert len(segment_pixels(simulate_scan(pixels)).figures) == 1


def test_short_thin_stroke_is_dropped_as_a_line():
    pixels = blend_colors((255, 255, 255), (20, 70, 20), compute_coverage((600, 500), LEAF))
    pixels[np.arange(400, 420)[:, None], np.arange(400, 420)[:, None] + np.arange(3)] = (20, 70, 20)
    assert count_dropped(segment_pixels(pixels)) == {"line": 1}


@pytest.mark.parametrize(
    ("pixels", "alpha"),
    [
        (255 * LEAF_COVERAGE, None),
        (255 - 255 * LEAF_COVERAGE, None),
        (156 - 152 * LEAF_COVERAGE, None),
        (blend_colors((0, 130, 0), (255, 0, 0), LEAF_COVERAGE), None),
        (np.zeros_like(LEAF_COVERAGE), np.rint(255 * LEAF_COVERAGE).astype(np.uint8)),
        (blend_colors(PAPER, BROWN, LEAF_COVERAGE), np.full(LEAF_COVERAGE.shape, 255, np.uint8)),
        (simulate_scan(blend_colors(PAPER, BROWN, LEAF_COVERAGE)), None),
        (simulate_scan(blend_colors((20, 20, 25), PAPER, LEAF_COVERAGE)), None),
    ],
    ids=["light", "dark", "dim", "equally bright colours", "alpha only", "opaque alpha", "scan", "dark scan"],
)
def test_outline_is_invariant_to_intensity_and_polarity(pixels, alpha):
    outline = find_single_figure(pixels, alpha).outline
    assert compute_distance(outline, LEAF) < 0.005
    assert compute_area(outline) == pytest.approx(compute_area(LEAF), rel=0.015)


def test_opaque_alpha_has_no_effect():
    pixels = simulate_scan(blend_colors(PAPER, BROWN, LEAF_COVERAGE))
    assert np.array_equal(
        find_single_figure(pixels).outline,
        find_single_figure(pixels, np.full(LEAF_COVERAGE.shape, 255, np.uint8)).outline,
    )


@pytest.mark.parametrize("is_aliased", [True, False])
def test_outline_is_invariant_to_rotation(is_aliased):
    for degrees in range(0, 360, 15):
        coverage = compute_coverage((160, 160), make_blob(80, 80, 70, degrees))
        assert (
            compute_distance(find_single_figure(255 * (coverage > 0.5 if is_aliased else coverage)).outline, LEAF)
            < 0.013
        )


@pytest.mark.parametrize("radius", [30, 100, 300])
def test_disc_outline_is_circular(radius):
    side = 2 * radius + 20
    outline = find_single_figure(
        255 * (compute_coverage((side, side), make_circle(side / 2, side / 2, radius)) > 0.5)
    ).outline
    assert compute_distance(outline, make_circle(0, 0, 1)) < 0.007


@with_and_without_scanning
def test_main_subject_is_not_the_ruler_label_or_frame(degrade):
    image, draw = create_page((700, 500), PAPER)
    draw.rectangle((8, 8, 691, 491), outline="black", width=3)
    draw.rectangle((40, 420, 660, 470), fill=(200, 170, 60), outline="black")
    for x in range(50, 660, 10):
        draw.line((x, 420, x, 435), fill="black")
    draw.rectangle((400, 60, 660, 260), fill="white", outline="black", width=2)
    draw.text((420, 120), "Quercus robur\nKew 1906", fill="black", font_size=28)
    draw.ellipse((480, 300, 560, 380), fill=BROWN)
    draw.polygon((LEAF + 40).ravel().tolist(), fill=BROWN)
    assert compute_distance(find_single_figure(degrade(image), objects="one").outline, LEAF) < 0.01
    assert {"frame", "scale bar"} <= count_dropped(segment_pixels(degrade(image))).keys()
    selected = find_single_figure(degrade(image), region=(420, 280, 200, 120))
    assert selected.outline.min(axis=0) == pytest.approx((480, 300), abs=1)


def draw_plate(scale):
    image, draw = create_page((600 * scale, 420 * scale))
    for number, outline in enumerate([make_blob(110, 150, 95), make_blob(310, 150, 80, 70), make_circle(500, 150, 60)]):
        x, y = outline.mean(axis=0)
        draw.line((scale * np.vstack([outline, outline[:1]])).ravel().tolist(), fill="black", width=2 * scale)
        top = outline[outline[:, 1].argmin()] * scale
        draw.rectangle((top[0], top[1] - 4 * scale, top[0] + 2 * scale - 1, top[1] + 4 * scale), fill="white")
        for offset in range(-20, 21, 8):
            draw.line((scale * np.array([x - 25, y + offset, x + 25, y + offset])).tolist(), fill="black", width=scale)
        draw.text((scale * x, scale * 260), str(18 + number), fill="black", font_size=16 * scale)
    draw.text((60 * scale, 340 * scale), "Plate IV. Some valves of the genus", fill="black", font_size=22 * scale)
    return image


@pytest.mark.parametrize("degrade", [np.asarray, simulate_scan, lambda image: 255 * (np.asarray(image)[..., 0] > 127)])
def test_line_drawings_yield_one_outer_outline_each(degrade):
    result = segment_pixels(degrade(draw_plate(1)))
    assert len(result.figures) == 3
    for figure, expected in zip(result.figures, [LEAF, LEAF, make_circle(0, 0, 1)], strict=True):
        assert compute_distance(figure.outline, expected) < 0.015
    assert "text" in count_dropped(result)


def test_outlines_are_invariant_to_resolution():
    fine = draw_plate(4)
    for small, large in zip(segment_pixels(fine.reduce(4)).figures, segment_pixels(fine).figures, strict=True):
        assert compute_distance(small.outline, large.outline) < 0.013
        assert 4 * small.outline.min(axis=0) == pytest.approx(large.outline.min(axis=0), abs=5)


@with_and_without_scanning
@pytest.mark.parametrize("font_size", [11, 16, 24])
def test_page_of_text_has_no_figures(degrade, font_size):
    image, draw = create_page((700, 1000))
    line = "The wings of a moth, when I set it, lay flat: 12 of them were quite grey and a few had spots."
    for y in range(60, 400, font_size * 3 // 2):
        draw.text((50, y), line[y % 7 :][: 1100 // font_size], fill="black", font_size=font_size)
    result = segment_pixels(degrade(image))
    assert not result.figures
    assert "text" in count_dropped(result)


@pytest.mark.parametrize("foreground", [0, 255])
@pytest.mark.parametrize("corner", [12, 50])
def test_tight_crop_matches_padded_image(foreground, corner):
    image = Image.new("L", (160, 100), 255 - foreground)
    ImageDraw.Draw(image).rounded_rectangle((0, 0, 159, 99), corner, fill=foreground)
    tight, padded = find_single_figure(image), find_single_figure(np.pad(image, 9, constant_values=255 - foreground))
    assert (tight.touches_border, padded.touches_border) == (True, False)
    assert np.allclose(tight.outline + 9, padded.outline)


@with_and_without_scanning
def test_figure_cut_by_the_border_is_closed_and_low_confidence(degrade):
    figure = find_single_figure(degrade(blend_colors(PAPER, BROWN, LEAF_COVERAGE[:, 120:])))
    assert figure.touches_border
    assert figure.review_reason == "cut by the image border"
    assert compute_area(figure.outline) == pytest.approx(LEAF_COVERAGE[:, 120:].sum(), rel=0.02)


@with_and_without_scanning
@pytest.mark.parametrize("holes", [[], [(100, 100, 40)], [(60, 100, 9), (140, 100, 9), (100, 60, 9), (100, 140, 9)]])
def test_holes_are_counted(degrade, holes):
    coverage = compute_coverage((200, 200), make_circle(100, 100, 80)) - compute_coverage(
        (200, 200), *(make_circle(*hole) for hole in holes)
    )
    assert find_single_figure(degrade(blend_colors(PAPER, BROWN, coverage))).holes == len(holes)


@pytest.mark.parametrize(
    ("pixel_index", "reason"),
    [(np.s_[:0], "blank page"), (np.s_[50, 50], "dust"), (np.s_[50, 10:90], "line"), ((range(9, 90),) * 2, "line")],
)
def test_empty_result_has_a_drop_reason(pixel_index, reason):
    pixels = np.full((100, 100), 255)
    pixels[pixel_index] = 0
    result = segment_pixels(pixels)
    assert not result.figures
    assert count_dropped(result) == {reason: 1}


def test_fully_transparent_page_is_blank():
    assert count_dropped(segment_pixels(255 * LEAF_COVERAGE, np.zeros(LEAF_COVERAGE.shape, np.uint8))) == {
        "blank page": 1
    }


@with_and_without_scanning
def test_close_rows_of_seeds_are_not_text(degrade):
    seeds = [make_blob(30 + 26 * column, 40 + 40 * row, 13, 40 * column) for row in range(5) for column in range(30)]
    assert len(segment_pixels(degrade(blend_colors(PAPER, BROWN, compute_coverage((820, 240), *seeds)))).figures) == 150


def test_blank_paper_has_no_figures():
    assert count_dropped(segment_pixels(simulate_scan(np.full((300, 200, 3), PAPER)))) == {"blank page": 1}


def test_thin_lines_are_removed_and_do_not_join_figures():
    image, draw = create_page((620, 300), PAPER)
    for x in (150, 460):
        draw.polygon(make_blob(x, 160, 110).ravel().tolist(), fill=BROWN)
        draw.line((x, 160, x - 30, 15), fill="black", width=2)
    draw.line((150, 160, 460, 160), fill="black", width=2)
    distances = [compute_distance(figure.outline, LEAF) for figure in segment_pixels(simulate_scan(image)).figures]
    assert distances == pytest.approx([0, 0], abs=0.013)


def test_soft_shadow_is_excluded():
    shadow = 1 - 0.35 * gaussian_filter(np.roll(LEAF_COVERAGE, (14, 18), (0, 1)), 7)
    assert (
        compute_distance(
            find_single_figure(
                simulate_scan(blend_colors(shadow[..., None] * PAPER, (30, 80, 30), LEAF_COVERAGE))
            ).outline,
            LEAF,
        )
        < 0.013
    )


def test_low_contrast_figure_is_complete():
    faint = blend_colors((222, 222, 216), (242, 235, 200), LEAF_COVERAGE)
    marked = blend_colors(faint, BROWN, LEAF_COVERAGE * (np.abs(np.arange(300) - 150) < 12))
    assert compute_distance(find_single_figure(simulate_scan(marked)).outline, LEAF) < 0.02


@with_and_without_scanning
def test_dark_scanner_lid_is_excluded(degrade):
    pixels = np.pad(blend_colors(PAPER, BROWN, LEAF_COVERAGE), ((12, 12), (12, 12), (0, 0)), constant_values=15)
    assert compute_distance(find_single_figure(degrade(pixels)).outline, LEAF) < 0.013


def test_figures_are_in_reading_order():
    centers = [(60, 64), (160, 52), (260, 60), (70, 160), (200, 150)]
    figures = segment_pixels(255 * compute_coverage((320, 220), *(make_circle(x, y, 30) for x, y in centers))).figures
    assert np.allclose([figure.outline.mean(axis=0) for figure in figures], centers, atol=3)


def test_min_size_replaces_the_automatic_limit():
    pixels = 255 * compute_coverage(
        (900, 600), make_circle(300, 300, 250), make_circle(700, 100, 6), make_circle(700, 400, 40)
    )
    assert [len(segment_pixels(pixels, min_size=size).figures) for size in (None, 8, 100)] == [2, 3, 1]


def test_large_scan_has_outlines_in_image_coordinates():
    pixels = np.full((3001, 4001), 250, np.uint8)
    pixels[1000:2000, 3000:] = 10
    (figure,) = find_figures(Raster(pixels), TracingSettings()).figures
    assert figure.touches_border
    assert [*figure.outline.min(axis=0), *figure.outline.max(axis=0)] == pytest.approx([3000, 1000, 4001, 2000], abs=1)


def test_region_outside_the_image_is_rejected():
    with pytest.raises(InvalidInput, match="lies outside"):
        segment_pixels(LEAF_COVERAGE, region=(400, 0, 10, 10))


def test_too_many_figures_are_rejected():
    pixels = np.tile(np.pad(np.full((6, 6), 255), 3), (101, 100))
    with pytest.raises(LimitExceeded, match="10,100 figures"):
        segment_pixels(pixels)
    with pytest.raises(LimitExceeded, match="10,200 figures"):
        segment_pixels(np.zeros((404, 404)), mask=np.arange(101 * 101).reshape(101, 101).repeat(4, 0).repeat(4, 1))


@pytest.mark.parametrize(
    "mask",
    [
        LEAF_COVERAGE > 0.5,
        (LEAF_COVERAGE > 0.5).astype(np.int64),
        (65535 * LEAF_COVERAGE).astype(np.uint16),
        compress_jpeg(255 * (LEAF_COVERAGE > 0.5), 60),
        compress_jpeg(255 * (LEAF_COVERAGE < 0.5), 95),
    ],
    ids=["boolean", "ones", "soft", "JPEG", "inverted JPEG"],
)
def test_binary_mask_defines_the_figure(mask):
    assert compute_distance(find_single_figure(np.zeros(mask.shape), mask=mask).outline, LEAF) < 0.007


def test_label_image_separates_touching_figures():
    labels = np.zeros((60, 90), np.int32)
    labels[10:50, 10:40], labels[10:50, 40:80], labels[20:30, 50:60] = 7, 2_000_000_000, 3
    figures = segment_pixels(np.zeros(labels.shape), mask=labels).figures
    assert [round(compute_area(figure.outline), -1) for figure in figures] == [1200, 1600, 100]
    assert [figure.holes for figure in figures] == [0, 1, 0]


def test_mask_of_another_size_is_rejected():
    with pytest.raises(InvalidInput, match="mask is 5 × 4 but its image is 300 × 280"):
        segment_pixels(LEAF_COVERAGE, mask=np.zeros((4, 5), int))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(80))
def test_random_pixels_yield_outlines_inside_the_image(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.choice([1, 2, 3, 9, 70, 130], 2).tolist())
    coarse = rng.integers(0, rng.choice([2, 4, 256]), (*rng.integers(1, 12, 2), 5)) * rng.choice([1, 85])
    layers = [Image.fromarray(layer).resize(size, seed % 2 * 2) for layer in coarse.astype(np.uint8).T]
    pixels = np.dstack(layers[:3]) if seed % 3 else layers[0]
    alpha, mask = (np.asarray(layer) if rng.random() < 0.2 else None for layer in layers[3:])
    result = segment_pixels(pixels, alpha, mask)
    assert result.figures or result.dropped
    for figure in result.figures:
        assert compute_area(figure.outline) > 0
        assert ((figure.outline >= 0) & (figure.outline <= size)).all()
