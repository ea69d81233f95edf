"""A figure's pixels in a canonical pose: without background, at a fixed size, with the major axis horizontal."""

import io

import cv2
import numpy as np
from PIL import Image

from shapedex_server.metrics.base import FigureImage

_BACKGROUND_LEVEL = 128
_FILL_FRACTION = 0.96  # of the crop's side
_SUBPIXEL_BITS = 4


def make_canonical_crop(figure: FigureImage, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(size, size, 3)` uint8 crop of `figure`, and its `(size, size)` float32 coverage by the figure.

    The pose is determined up to a rotation by 180° and a reflection.
    """
    outline = figure.outline - figure.outline.mean(axis=0)
    moments = cv2.moments(outline.astype(np.float32))
    angle = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    rotated = figure.outline @ rotation.T
    scale = _FILL_FRACTION * size / np.ptp(rotated, axis=0).max()
    offset = size / 2 - scale * (rotated.min(axis=0) + rotated.max(axis=0)) / 2

    image, (left, top, width, height) = Image.open(io.BytesIO(figure.jpeg)).convert("RGB"), figure.box
    pixel_size = max(1, round(max(width, height) / max(image.size)))  # thumbnails are reduced by an integer factor
    if (reduction := int(1 / (scale * pixel_size))) > 1:  # warping alone would alias
        image, pixel_size = image.reduce(reduction), pixel_size * reduction
    # The origin is the corner of the first pixel for outlines, and its centre for OpenCV.
    origin = scale * rotation @ (np.array([left, top]) + pixel_size / 2) + offset - 0.5
    transform = np.c_[scale * pixel_size * rotation, origin]
    pixels = cv2.warpAffine(
        np.asarray(image), transform, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )

    polygon = np.rint((scale * rotated + offset - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    mask = cv2.fillPoly(np.zeros((size, size), np.uint8), [polygon], 255, cv2.LINE_8, _SUBPIXEL_BITS)
    # Pixels on the outline mix the figure with its background, so the coverage is zero there.
    coverage = cv2.blur(cv2.erode(mask, np.ones((3, 3), np.uint8)).astype(np.float32) / 255, (3, 3))
    blended = _BACKGROUND_LEVEL + coverage[..., None] * (pixels - np.float32(_BACKGROUND_LEVEL))
    return np.rint(blended).astype(np.uint8), coverage
