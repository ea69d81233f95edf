import numpy as np
import pytest
from PIL import Image, ImageDraw

from naive.tracing import compress_jpeg, compute_distance, make_blob, make_circle
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings


def find_all_figures(pixels, **options):
    return find_figures(Raster(np.asarray(pixels)), TracingSettings(**options)).figures


def add_vignetting(pixels):
    pixels = np.asarray(pixels)
    y, x = np.mgrid[-1 : 1 : pixels.shape[0] * 1j, -1 : 1 : pixels.shape[1] * 1j]
    noise = np.random.default_rng(0).normal(0, 2, pixels.shape)
    return ((30 + 0.8 * pixels) * (1 - 0.15 * (x * x + y * y)) + noise).astype(np.uint8)


def make_letter_sheet(rows, columns):
    tile = np.full((32, 32), 255, np.uint8)
    tile[3:27, 5:9] = tile[3:7, 5:21] = tile[13:17, 5:17] = 0
    return np.tile(tile, (rows, columns))


def draw_silhouettes(size, *outlines):
    image = Image.new("L", size, 255)
    for outline in outlines:
        ImageDraw.Draw(image).polygon(np.ravel(outline).tolist(), fill=0)
    return image


def test_small_figures_on_a_large_sheet_retain_their_outlines():
    (alone,), sheet_figures = find_all_figures(make_letter_sheet(1, 1)), find_all_figures(make_letter_sheet(70, 70))
    assert len(sheet_figures) == 4900
    assert sheet_figures[-1].outline - 69 * 32 == pytest.approx(alone.outline)


def test_dense_sheet_may_be_unevenly_illuminated():
    assert len(find_all_figures(add_vignetting(make_letter_sheet(20, 20)))) == 400


def test_close_rows_of_one_figure_are_not_text():
    assert len(find_all_figures(np.tile(np.pad(np.zeros((10, 10), np.uint8), 2, constant_values=255), (30, 30)))) == 900


@pytest.mark.parametrize("degrade", [compress_jpeg, add_vignetting])
def test_figures_inside_a_frame_are_detected(degrade):
    image = draw_silhouettes((1000, 800), *(make_blob(x, y, 90) for x in (200, 500, 800) for y in (220, 560)))
    ImageDraw.Draw(image).rectangle((15, 15, 985, 785), outline=0, width=3)
    assert len(find_all_figures(degrade(image))) == 6


def test_small_disc_on_a_bilevel_page_is_not_dust():
    assert (
        len(find_all_figures(draw_silhouettes((1200, 800), make_circle(330, 400, 300), make_circle(1000, 400, 12))))
        == 2
    )


@pytest.mark.parametrize(("width", "count"), [(30, 4), (8, 3)])
def test_thick_bar_is_a_figure_and_thin_bar_is_a_scale_bar(width, count):
    bar = [(700, 100), (700 + width, 100), (700 + width, 340), (700, 340)]
    ovals = [make_circle(x, 200, 130) * (0.4, 1) for x in (300, 800, 1300)]
    assert len(find_all_figures(draw_silhouettes((800, 400), bar, *ovals))) == count


def test_specimen_is_detected_in_a_cluttered_tray():
    tray = np.random.default_rng(0).integers(0, 256, (100, 80), np.uint8).repeat(5, 0).repeat(5, 1)
    specimen = make_blob(130, 110, 75)
    tray[240:460, 70:330] = np.asarray(draw_silhouettes((260, 220), specimen)) // 2
    (figure,) = find_all_figures(tray, objects="one")
    assert compute_distance(figure.outline, specimen) < 0.015


def test_sheet_of_thin_figures_is_not_text():
    rng, letter = np.random.default_rng(0), Image.fromarray(make_letter_sheet(1, 1)).resize((48, 48))
    rotated = [[letter.rotate(angle, fillcolor=255) for angle in row] for row in rng.uniform(0, 360, (24, 24))]
    rows = [
        [
            np.pad(np.asarray(tile.resize((size, size))), (0, 50 - size), constant_values=255)
            for tile, size in zip(row, rng.integers(36, 49, 24).tolist(), strict=True)
        ]
        for row in rotated
    ]
    assert len(find_all_figures(np.block(rows))) == 24 * 24


def test_grey_figure_among_black_ones_is_detected():
    image = draw_silhouettes((900, 300), *(make_blob(x, 150, 100) for x in (130, 360, 590)))
    ImageDraw.Draw(image).ellipse((760, 120, 820, 180), fill=200)
    assert len(find_all_figures(image)) == 4
