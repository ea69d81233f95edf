import io

import numpy as np
import pytest
from PIL import Image

from shapedex_server.ingest.thumbnails import make_figure_thumbnail, make_thumbnails
from shapedex_server.readers.raster import Raster


def decode_jpeg(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg))).astype(int)


@pytest.mark.parametrize("background", [(240, 225, 190), 200])
def test_background_is_extended_past_the_image_border(background):
    pixels = np.full((300, 300, *np.shape(background)), background, np.uint8)
    pixels[:100, 20:120] = 0
    thumbnail = decode_jpeg(make_figure_thumbnail(Raster(pixels), (20, 0, 100, 100)))
    assert thumbnail.shape[:2] == (120, 120)
    assert np.abs(thumbnail[0] - background).max() < 12
    assert thumbnail[14:106, 14:106].max() < 30


@pytest.mark.parametrize("intensity", [0, 255])
def test_black_and_white_figures_contrast_with_a_transparent_background(intensity):
    alpha = np.pad(np.full((32, 32), 255, np.uint8), 16)
    page = decode_jpeg(make_thumbnails(Raster(np.full((64, 64), intensity, np.uint8), alpha), [(16, 16, 32, 32)])[0])
    assert abs(page[32, 32] - intensity) < 4
    assert abs(page[0, 0] - intensity) > 30


def test_figure_thumbnail_is_made_only_if_it_has_higher_resolution():
    boxes = [(100, 100, side, side) for side in (100, 180, 400)]
    _, figures = make_thumbnails(Raster(np.zeros((1500, 1500), np.uint8)), boxes)
    assert [figure is not None for figure in figures] == [True, False, False]
