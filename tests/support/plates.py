"""Plates of lobed specimens. A specimen's lobe count identifies it, under any transformation of its image."""

import numpy as np
from PIL import Image, ImageDraw

CELL_SIZE = 120
"""The side, in pixels, of the grid cell of one specimen."""


def make_specimen(lobe_count, centre=(0, 0), radius=36):
    """Return the `(180, 2)` outline of the specimen with `lobe_count` lobes. It has no symmetry."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    radii = radius * (1 + 0.2 * np.cos(lobe_count * angles + lobe_count) + 0.07 * np.sin(2 * angles + 2 * lobe_count))
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]) + centre


def get_cell_centre(index, column_count=2):
    row, column = divmod(index, column_count)
    return CELL_SIZE * np.array([column + 0.5, row + 0.5])


def draw_plate(*lobe_counts, column_count=2):
    """Return a grayscale image with a specimen for each of `lobe_counts` in row-major order. 0 leaves a cell empty."""
    size = min(len(lobe_counts), column_count), -(-len(lobe_counts) // column_count)
    plate = Image.new("L", (CELL_SIZE * size[0], CELL_SIZE * size[1]), 255)
    for index, lobe_count in enumerate(lobe_counts):
        if lobe_count:
            outline = make_specimen(lobe_count, get_cell_centre(index, column_count))
            ImageDraw.Draw(plate).polygon(outline.ravel().tolist(), fill=30)
    return plate


def count_lobes(shape):
    """Return the lobe count of the specimen that the stored `shape` shows."""
    return int(np.abs(np.fft.rfft(shape.series))[3:].argmax()) + 3
