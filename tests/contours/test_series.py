"""Outlines and raw series become normalized series, as in the naive reference."""

import numpy as np
import pytest

from naive import shapes as naive
from shapedex_proto.common.series import denormalize_series
from shapedex_server.contours.series import normalize_series, resample_outline
from shapedex_server.distances.features import compute_features
from shapedex_server.distances.fourier_coefficients import compute_pose
from support.selections import measure_all_pairs
from support.synthetic_shapes import LETTER_F, make_blob_outlines, make_radial_series


@pytest.mark.parametrize("length", [7, 64, 250])
def test_outlines_are_resampled_and_yield_the_reference_angles(length):
    outlines = [LETTER_F, *make_blob_outlines(np.random.default_rng(length), 6)]
    points = np.array([resample_outline(outline, length).points for outline in outlines])
    np.testing.assert_allclose(points, [naive.resample_outline(outline, length) for outline in outlines], atol=1e-9)
    assert resample_outline(LETTER_F + 1, length)[1:3] == ((1, 1, 7, 11), 38)
    if length > 8:
        hits = measure_all_pairs(
            compute_features(normalize_series(abs(points), length, False)[0], compute_pose(points))
        )
        for (a, b), hit in np.ndenumerate(hits):
            angle = naive.compute_angles(points[a], points[b], True)[hit["shift"] + length * hit["mirrored"]]
            assert abs((hit["angle"] - angle + 180) % 360 - 180) < 0.01


@pytest.mark.parametrize("normalization", ["mean", "zscore"])
@pytest.mark.parametrize("raw_length", [3, 50, 64, 301])
def test_series_are_resampled_and_normalized(raw_length, normalization):
    raw_series = np.vstack(
        [make_radial_series(np.random.default_rng(raw_length), 5, raw_length), np.full(raw_length, 0.1)]
    )
    np.testing.assert_allclose(
        normalize_series(raw_series, 64, normalization == "zscore")[0],
        naive.normalize_series(raw_series, normalization, 64),
        atol=1e-6,
    )


def test_float32_rounding_error_normalizes_to_zero():
    constant_series = np.float32(7) + np.spacing(np.float32(7)) * (np.arange(64, dtype="f4") % 2)
    assert not normalize_series(constant_series[None], 64, True)[0].any()


@pytest.mark.parametrize("normalization", ["mean", "zscore"])
def test_denormalization_inverts_normalization(normalization):
    radii = make_radial_series(np.random.default_rng(0), 1, 64)
    (series,), (mean_radius,) = normalize_series(radii, 64, normalization == "zscore")
    expected = radii[0] if normalization == "mean" else series
    np.testing.assert_allclose(denormalize_series(series, normalization, mean_radius), expected, rtol=1e-6)
    assert denormalize_series(series, "mean", np.nan).mean() == pytest.approx(1)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("repeats_first_vertex", [False, True])
def test_the_centroid_and_origin_locate_the_samples_on_the_outline(step, repeats_first_vertex):
    closed = np.array([3 + 1j, 9 + 2j, 12 + 8j, 4 + 6j, 3 + 1j])[::step]
    vertices = closed if repeats_first_vertex else closed[:-1]
    contour = resample_outline(np.c_[vertices.real, vertices.imag], 16)
    arc_lengths = np.r_[0, np.cumsum(abs(np.diff(closed)))]
    positions = (contour.origin + np.arange(16) / (-16 if contour.is_reversed else 16)) % 1
    expected = np.interp(positions * arc_lengths[-1], arc_lengths, closed)
    np.testing.assert_allclose(contour.points + contour.centroid, expected)
