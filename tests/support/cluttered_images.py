"""Synthetic images that thresholding cannot segment."""

import numpy as np
from PIL import Image, ImageDraw

from support.prompt_suite import SIZE, draw_mask

BOXES = (60, 60, 300, 240), (320, 120, 520, 380), (200, 40, 480, 220)


def draw_scene(directory, index):
    """Save a spotted ellipse in `BOXES[index]` on a background of coloured stripes, and return its path."""
    rng, scene, spots = np.random.default_rng(index), Image.new("RGB", SIZE), Image.new("RGB", SIZE, "orange")
    for _ in range(400):
        colour = tuple(rng.integers((0, 70, 0), (90, 200, 120)).tolist())
        ImageDraw.Draw(scene).line(rng.integers(-100, 700, 4).tolist(), colour, 14)
    for centre in rng.integers(0, SIZE, (300, 2)).tolist():
        ImageDraw.Draw(spots).circle(centre, 6, "black")
    Image.composite(spots, scene, Image.fromarray(draw_mask(BOXES[index]))).save(path := directory / f"{index}.png")
    return path
