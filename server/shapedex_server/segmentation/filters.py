"""Morphology of `(height, width)` boolean masks and uint8 images, on OpenCV."""

from functools import cache, reduce

import cv2
import numpy as np


@cache
def _get_square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def dilate_image(image: np.ndarray, radius: int = 1) -> np.ndarray:
    """Return the maximum in the square of `radius` around each pixel."""
    return cv2.dilate(image.view(np.uint8), _get_square(radius)).view(image.dtype)


def erode_image(image: np.ndarray, radius: int = 1, border_value: int = 255) -> np.ndarray:
    """Return the minimum in the square of `radius` around each pixel, with `border_value` outside the image."""
    return cv2.erode(image.view(np.uint8), _get_square(radius), borderValue=border_value).view(image.dtype)


def compute_local_range(image: np.ndarray, radius: int = 1) -> np.ndarray:
    """Return the maximum minus the minimum in the square of `radius` around each pixel of a uint8 image."""
    return dilate_image(image, radius) - erode_image(image, radius)


def compute_color_distance(pixels: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return the Chebyshev distance of each of grey or RGB uint8 `pixels` from `color`."""
    planes = zip(cv2.split(pixels), np.ravel(color), strict=True)
    return reduce(np.maximum, (cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in planes))


def dilate_by_disc(mask: np.ndarray, radius: float) -> np.ndarray:
    """Return the pixels within a Euclidean distance `radius` of `mask`."""
    return compute_depth(~mask) <= radius


def compute_depth(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's float32 distance, to within 2%, from the nearest false pixel of `mask`."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)


def pad_mask(mask: np.ndarray, width: int = 1) -> np.ndarray:
    """Return `mask` with `width` false pixels added on each side."""
    return cv2.copyMakeBorder(mask.view(np.uint8), width, width, width, width, cv2.BORDER_CONSTANT).view(bool)


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Return the union of `mask` and the regions that it encloses."""
    padded = pad_mask(mask).view(np.uint8)
    cv2.floodFill(padded, None, (0, 0), 2)
    return padded[1:-1, 1:-1] != 2


def label_components(mask: np.ndarray, connectivity: int = 8) -> tuple[np.ndarray, int]:
    """Return the int32 labels of the components of `mask`, and the number of labels, including 0 for the rest."""
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)
    return labels, label_count


def select_components(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the components of `mask` that overlap the boolean mask `seeds`."""
    labels, label_count = label_components(mask)
    return (np.bincount(labels[seeds & mask], minlength=label_count) > 0).take(labels)


def label_by_nearest(seeds: np.ndarray) -> np.ndarray:
    """Return, for each pixel, the int32 label, from 1, of the nearest component of the boolean mask `seeds`."""
    return cv2.distanceTransformWithLabels((~seeds).view(np.uint8), cv2.DIST_L2, 5)[1]


def rasterize_polygon(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the boolean mask, of `shape`, of an `(m, 2)` polygon of integer `x, y` and its interior."""
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [polygon.astype(np.int32)], 1).view(bool)
