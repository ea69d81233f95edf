"""Masks and label images as annotation tools write them."""

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from naive.tracing import compute_area, compute_coverage, make_blob, make_circle
from shapedex_server.readers.pixels import apply_orientation
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings

OBJECTS = [
    compute_coverage((200, 200), outline) > 0.5 for outline in (make_blob(60, 60, 50), make_circle(140, 140, 30))
]
AREAS = pytest.approx([mask.sum() for mask in OBJECTS], rel=0.02)


def measure_areas(mask):
    figures = find_figures(Raster(np.zeros(mask.shape, np.uint8)), TracingSettings(), mask).figures
    assert all((figure.confidence, figure.method) == (1, "mask") for figure in figures)
    return [compute_area(figure.outline) for figure in figures]


@pytest.mark.parametrize(("labels", "void", "width"), [((1, 2), 255, 3), ((15, 15), 255, 12), ((3, 1), 2, 2)])
def test_void_label_is_ignored(labels, void, width):
    mask = np.select([*OBJECTS, binary_dilation(OBJECTS[0] | OBJECTS[1], iterations=width)], [*labels, void])
    assert measure_areas(mask) == AREAS


def test_thick_label_around_another_is_an_object():
    nucleus = compute_coverage((200, 200), make_circle(140, 140, 12)) > 0.5
    assert len(measure_areas(np.select([nucleus, OBJECTS[1]], [1, 2]))) == 2


@pytest.mark.parametrize(("background", "labels"), [(255, (0, 100)), (3, (1, 2)), (0, (85, 255))])
def test_background_is_the_value_along_the_border(background, labels):
    assert measure_areas(np.select(OBJECTS, labels, background)) == AREAS


@pytest.mark.parametrize(("background", "foreground", "border"), [(0, 2, 1), (0, 1, 2), (0, 255, 255), (255, 0, 128)])
@pytest.mark.parametrize("width", [1, 3])
def test_line_along_the_border_is_ignored(background, foreground, border, width):
    mask = np.where(OBJECTS[0] | OBJECTS[1], foreground, background)
    assert measure_areas(np.pad(mask, width, constant_values=border)) == AREAS


def test_thin_background_around_a_rectangle_is_not_a_border_line():
    assert measure_areas(np.pad(np.ones((40, 50), int), 1)) == pytest.approx([2000], rel=0.01)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("width", [200, 160])
def test_mask_may_be_aligned_with_the_stored_or_the_upright_pixels(orientation, width):
    stored = OBJECTS[0][:, :width]
    upright = np.ascontiguousarray(apply_orientation(stored, orientation))
    raster = Raster(upright * np.uint8(200), orientation=orientation)
    for mask in stored, upright:
        (figure,) = find_figures(raster, TracingSettings(), mask).figures
        assert figure.outline.min(axis=0) == pytest.approx(np.argwhere(upright).min(axis=0)[::-1], abs=0.6)
