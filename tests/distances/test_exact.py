"""The exact distance and its bounds, against a naive reference."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from naive import shapes as naive
from support.selections import make_features, measure_all_pairs
from support.synthetic_shapes import make_radial_series


def make_edge_case_series(rng, length):
    """Return smooth, noisy, impulse, nearly constant, periodic and high-frequency series, and near copies of each."""
    indices = np.arange(length)
    originals = [
        make_radial_series(rng, 1, length)[0],
        rng.random(length) + 0.1,
        1.0 + 50 * (indices == 1),
        1 + 1e-4 * rng.random(length),
    ]
    originals += [2 + np.cos(2 * np.pi * order * indices / length + rng.random()) for order in (2, 15, 16, length // 2)]
    copies = [
        np.roll(original[::step], 3) * (1 + 1e-3 * rng.random(length)) for original in originals for step in (1, -1)
    ]
    return np.array([*originals, *copies, np.ones(length)])


@pytest.mark.parametrize("normalization", ["mean", "zscore"])
@pytest.mark.parametrize("length", [4, 5, 16, 31, 32, 33, 63, 65, 100, 256, 515])
def test_distances_equal_brute_force_and_keys_are_lower_bounds(length, normalization):
    shapes = make_features(
        naive.normalize_series(make_edge_case_series(np.random.default_rng(length), length), normalization)
    )
    series = shapes.series.astype("f8")
    for mirror in (True, False):
        expected = naive.compute_distances(series, series, mirror)
        np.testing.assert_allclose(measure_all_pairs(shapes, mirror=mirror)["distance"], expected, atol=2e-6)
        assert (cdist(shapes.keys, shapes.keys) <= expected + 2e-6).all()
        for limit in np.quantile(expected, [0.06, 0.1, 0.3, 0.7]):
            distances = measure_all_pairs(shapes, limit, mirror=mirror)["distance"]
            assert (
                np.isfinite(distances[expected < limit - 1e-6]).all()
                and np.isinf(distances[expected > limit + 1e-6]).all()
            )
