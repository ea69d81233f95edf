"""Synthetic series, outlines and silhouette images."""

import numpy as np
from PIL import Image, ImageDraw

LETTER_F = np.array([(0, 0), (7, 0), (7, 2), (2, 2), (2, 4), (5, 4), (5, 6), (2, 6), (2, 11), (0, 11)], "f8")


def make_radial_series(rng, row_count, length, harmonics=7):
    """Return smooth, positive, independent series."""
    orders = np.arange(1, harmonics + 1)[:, None]
    phases = orders * np.arange(length) * 2 * np.pi / length
    weights = rng.normal(size=(row_count, 2 * harmonics))
    return np.exp(0.25 * weights @ np.vstack([np.cos(phases) / orders, np.sin(phases) / orders]))


def make_clustered_series(rng, row_count, length, cluster_count=8, noise=0.03):
    """Return series in clusters. Each is a deformed, noisy, shifted, scaled and randomly reversed cluster centre."""
    rows = make_radial_series(rng, cluster_count, length)[rng.integers(cluster_count, size=row_count)]
    rows = (
        rows * make_radial_series(rng, row_count, length) ** (noise * 5) * (1 + noise / 3 * rng.normal(size=rows.shape))
    )
    return np.array([np.roll(row[:: rng.choice([-1, 1])], rng.integers(length)) * rng.uniform(1, 9) for row in rows])


def make_radial_outline(series):
    """Return the star-shaped outline whose radii are `series`."""
    angles = np.linspace(0, 2 * np.pi, len(series), endpoint=False)
    return np.c_[series * np.cos(angles), series * np.sin(angles)]


def make_blob_outlines(rng, row_count, vertex_count=90):
    return [make_radial_outline(row) for row in make_radial_series(rng, row_count, vertex_count)]


FIGURES = [40 * blob for blob in make_blob_outlines(np.random.default_rng(0), 20)]
"""Independent outlines, about 100 pixels wide."""


def transform_outline(outline, angle=0.0, scale=1.0, flip=False):
    """Return `outline` flipped horizontally if `flip`, rotated by `angle` degrees anticlockwise (y down) and scaled."""
    points = (-outline[:, 0] if flip else outline[:, 0]) + 1j * outline[:, 1]
    points = points * scale * np.exp(-1j * np.radians(angle))
    return np.c_[points.real, points.imag]


def draw_silhouette(outline, foreground=255, background=0):
    """Return an anti-aliased greyscale image of `outline`, whose coordinates are in pixels."""
    margin = 12
    points = (outline - outline.min(0) + margin) * 4
    image = Image.new("L", tuple(4 * (int(side) // 4 + margin) for side in points.max(0)), background)
    ImageDraw.Draw(image).polygon(points.ravel().tolist(), foreground)
    return image.reduce(4)


def save_silhouette(path, index=0, **intensities):
    """Save an image of `FIGURES[index]` at `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_silhouette(FIGURES[index], **intensities).save(path)
    return path
