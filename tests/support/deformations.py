"""Deformed outlines, as `(m, 2)` arrays of x, y."""

import numpy as np

from support.synthetic_shapes import transform_outline

ANGLES = np.linspace(0, 2 * np.pi, 400, endpoint=False)


def to_outline(points):
    return np.c_[points.real, points.imag]


def make_lobed_outline(seed):
    """Return an asymmetric outline of about unit radius."""
    rng, orders = np.random.default_rng(seed), np.arange(2, 8)[:, None]
    harmonics = rng.uniform(0.1, 0.6, (6, 1)) / orders * np.cos(orders * ANGLES + rng.uniform(0, 7, (6, 1)))
    return to_outline(np.exp(harmonics.sum(0) + 1j * ANGLES))


def bend_outline(outline, seed, strength=0.08):
    """Apply a random quadratic deformation whose coefficients have the standard deviation `strength`."""
    x, y = outline.T
    return outline + np.c_[x, y, x * x, x * y, y * y] @ np.random.default_rng(seed).normal(0, strength, (5, 2))


def add_slits(outline, *vertex_indices):
    """Return `outline` with a narrow gap towards the origin at each of `vertex_indices`."""
    outline = outline.copy()
    for index in vertex_indices:
        outline[index : index + 2] *= 0.25
    return outline


def make_outline_clusters(cluster_count, cluster_size):
    """Return consecutive clusters of deformed, rotated and reflected copies of one outline each."""
    return [
        transform_outline(
            bend_outline(make_lobed_outline(index // cluster_size), index), 47 * index, flip=index % 3 == 0
        )
        for index in range(cluster_count * cluster_size)
    ]


def break_outline(outline, start, retained_fraction):
    """Return the vertices of `outline` from the fraction `start` on, so that a straight edge replaces the rest."""
    return np.roll(outline, -round(start * len(outline)), axis=0)[: round(retained_fraction * len(outline))]
