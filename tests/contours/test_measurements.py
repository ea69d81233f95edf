import numpy as np
import pytest
from scipy.spatial import ConvexHull

from shapedex_server.contours.measurements import measure_outlines
from support.synthetic_shapes import FIGURES, LETTER_F, make_radial_outline

SQUARE_WITH_COLLINEAR_POINTS = np.array([(0, 0), (1, 0), (2, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)], float)


def test_measurements_equal_brute_force():
    rng = np.random.default_rng(0)
    polygons = [rng.normal(size=(count, 2)) + 1e6 for count in (3, 4, 9, 200)]
    lattices = [rng.integers(5, size=(40, 2)).astype(float) for _ in range(20)]
    outlines = [
        *FIGURES,
        LETTER_F,
        SQUARE_WITH_COLLINEAR_POINTS,
        make_radial_outline(np.ones(500)),
        *polygons,
        *lattices,
    ]
    for outline, actual in zip(outlines, measure_outlines(outlines), strict=True):
        points, hull = (outline - outline[0]) @ (1, 1j), ConvexHull(outline - outline[0])
        chords = (points[:, None] - points).ravel()
        diameters = chords[abs(chords) > abs(chords).max() * (1 - 1e-12)]
        breadths = [np.ptp((points / diameter).imag) * abs(diameter) for diameter in diameters]
        expected = abs(diameters[0]), abs(points - np.roll(points, 1)).sum(), hull.volume, hull.area
        assert actual[["length", "perimeter", "hull_area", "hull_perimeter"]].tolist() == pytest.approx(expected)
        assert np.isclose(breadths, actual["breadth"]).any()


def test_empty_outline_has_no_measurements():
    empty, letter = measure_outlines([np.empty((0, 2)), LETTER_F])
    assert np.isnan(empty.tolist()).all()
    assert letter["length"] == pytest.approx(np.hypot(7, 11))
