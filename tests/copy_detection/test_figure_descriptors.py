"""The selection of the figures that get a descriptor."""

import numpy as np

from shapedex_server.copy_detection import figure_descriptors
from shapedex_server.readers.raster import Raster
from support.synthetic_images import draw_scene


def get_described_numbers(*boxes):
    pixels = np.array(draw_scene(0, 400, 300))
    pixels[200:] = 255
    return set(figure_descriptors.compute_figure_descriptors(Raster(pixels), dict(enumerate(boxes, 1))))


def test_only_the_largest_figures_are_described(monkeypatch):
    monkeypatch.setattr(figure_descriptors, "MAX_FIGURE_COUNT", 2)
    assert get_described_numbers((0, 0, 30, 30), (9, 9, 90, 40), (9, 9, 9, 50)) == {2, 3}


def test_small_and_blank_figures_are_not_described():
    assert get_described_numbers((0, 0, 10, 10), (50, 230, 40, 40), (360, 0, 40, 40)) == {3}


def test_a_single_figure_is_described_only_if_it_is_small_on_its_page():
    assert (get_described_numbers((20, 20, 80, 80)), get_described_numbers((20, 20, 300, 160))) == ({1}, set())
