"""Naive references for segmentation, and generators of the images that its tests use."""

import io

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import measure


def find_contours(field, level):
    """Return the marching-squares contours of the 8-connected bright regions, as `(m, 2)` x, y."""
    contours = measure.find_contours(np.pad(field.astype(float), 1), level, fully_connected="high")
    return [contour[:-1, ::-1] - 0.5 for contour in contours]


def count_outer_contours(mask):
    return ndimage.label(ndimage.binary_fill_holes(mask), np.ones((3, 3)))[1]


def compute_area(outline):
    x, y = outline.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def compute_series(outline, length=256):
    """Return the radii at equal steps of arc length from the farthest point, divided by their mean, minus 1."""
    closed = np.vstack([outline, outline[:1]])
    steps = np.hypot(*np.diff(closed, axis=0).T)
    centroid = np.average((closed[1:] + closed[:-1]) / 2, axis=0, weights=steps)
    arc_lengths = np.r_[0, steps.cumsum()]
    positions = (
        arc_lengths[np.hypot(*(outline - centroid).T).argmax()] + np.arange(length) / length * arc_lengths[-1]
    ) % arc_lengths[-1]
    radii = np.hypot(
        np.interp(positions, arc_lengths, closed[:, 0]) - centroid[0],
        np.interp(positions, arc_lengths, closed[:, 1]) - centroid[1],
    )
    return radii / radii.mean() - 1


def compute_distance(a, b):
    """Return the minimum root-mean-square difference of two outlines' series, over shifts and mirroring."""
    a, b = compute_series(a), compute_series(b)
    return min(np.sqrt(np.mean((a - np.roll(c, shift)) ** 2)) for c in (b, b[::-1]) for shift in range(len(b)))


def make_blob(x, y, radius, degrees=0):
    """Return a smooth outline with no symmetry."""
    angle = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    radii = radius * (0.7 + 0.15 * np.cos(2 * angle) + 0.1 * np.sin(3 * angle + 1) + 0.05 * np.cos(angle))
    angle += np.radians(degrees)
    return np.c_[x + radii * np.cos(angle), y + radii * np.sin(angle)]


def make_circle(x, y, radius):
    angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    return np.c_[x + radius * np.cos(angle), y + radius * np.sin(angle)]


def compute_coverage(size, *outlines):
    """Return the fraction of each pixel of a `(width, height)` image that `outlines` cover."""
    canvas = Image.new("L", (4 * size[0], 4 * size[1]))
    for outline in outlines:
        ImageDraw.Draw(canvas).polygon((4 * outline).ravel().tolist(), fill=255)
    return np.asarray(canvas.reduce(4)) / 255


def blend_colors(background, foreground, coverage):
    """Blend an RGB `foreground` into `background`, an RGB color or a `(height, width, 3)` image."""
    return np.asarray(background) * (1 - coverage[..., None]) + np.asarray(foreground) * coverage[..., None]


def compress_jpeg(pixels, quality=85):
    file = io.BytesIO()
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def simulate_scan(pixels):
    """Add uneven illumination, noise and JPEG compression."""
    pixels = np.asarray(pixels, float)
    y, x = np.mgrid[: pixels.shape[0], : pixels.shape[1]] / max(pixels.shape)
    illumination = 1 - 0.2 * x - 0.25 * (y - 0.3) ** 2
    return compress_jpeg(pixels * illumination[..., None] + np.random.default_rng(0).normal(0, 2, pixels.shape))
