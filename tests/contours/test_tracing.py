import numpy as np
import pytest

from naive import tracing as naive
from shapedex_server.contours.components import find_components
from shapedex_server.contours.tracing import simplify_contour, trace_contours


def make_random_field(seed):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, rng.integers(1, 40, 2), dtype=np.uint8)


def sort_vertices(contour):
    return sorted(map(tuple, contour.round(6).tolist()))


@pytest.mark.parametrize("seed", range(40))
def test_contours_match_marching_squares(seed):
    field = make_random_field(seed)
    contours = trace_contours(field)
    assert sorted(sort_vertices(contours[i]) for i in range(len(contours))) == sorted(
        map(sort_vertices, naive.find_contours(field, 127.5))
    )
    assert contours.area == pytest.approx([naive.compute_area(contours[i]) for i in range(len(contours))])
    assert np.array_equal(trace_contours(~field, 255, 0).points, contours.points)


@pytest.mark.parametrize("seed", range(40))
def test_hierarchy_matches_hole_filling(seed):
    mask = make_random_field(seed) > 130
    contours = trace_contours(mask.view(np.uint8), 0, 1)
    assert len(find_components(contours)) == naive.count_outer_contours(mask)
    inner = contours.parent >= 0
    assert (contours.area[inner] * contours.area[contours.parent[inner]] < 0).all()


def test_simplification_ignores_first_vertex_and_winding():
    contour = trace_contours(
        (naive.compute_coverage((90, 90), naive.make_blob(45, 45, 40)) > 0.5).view(np.uint8), 0, 1
    )[0]
    assert sort_vertices(simplify_contour(np.roll(contour, 17, axis=0)[::-1].copy())) == sort_vertices(
        simplify_contour(contour)
    )
    assert len(simplify_contour(contour)) < len(contour) / 3


def test_rasterized_disc_has_the_perimeter_of_its_circle():
    contour = simplify_contour(
        trace_contours(
            (naive.compute_coverage((220, 220), naive.make_circle(110, 110, 100)) > 0.5).view(np.uint8), 0, 1
        )[0]
    )
    assert np.hypot(*(contour - np.roll(contour, 1, axis=0)).T).sum() == pytest.approx(200 * np.pi, rel=0.01)
