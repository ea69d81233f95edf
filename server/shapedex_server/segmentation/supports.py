"""Detection of a support: a sheet, frame or dish that contains the figures and is not one itself."""

import cv2
import numpy as np

from shapedex_server.contours.components import Components
from shapedex_server.contours.tracing import trace_contours
from shapedex_server.segmentation.background import compute_quantile
from shapedex_server.segmentation.filters import (
    compute_color_distance,
    compute_local_range,
    dilate_image,
    erode_image,
    rasterize_polygon,
)

# Padding has one color to within these grey levels, after JPEG compression, and covers this fraction of the border.
_PADDING_TOLERANCE, _MIN_PADDING_FRACTION = 2, 0.05
# JPEG ringing is below these grey levels.
_MAX_RINGING = 32
# A support covers this fraction of the image, or spans the second fraction of both its sides, as a rotated strip does.
_MIN_COVERAGE, _MIN_SPAN = 0.3, 0.9
# A support fills this fraction of its convex hull, and a round one this fraction of its minimum enclosing circle.
_MIN_SOLIDITY, _MIN_ROUNDNESS = 0.95, 0.9
# This fraction of a sheet's boundary is visible; figures that touch it may occlude the rest.
_MIN_VISIBLE_FRACTION = 0.6
# The coherence of edge directions modulo 90°, which is 1 for a rectangle and 0 for a circle.
_MIN_COHERENCE = 0.8
# The floor of a tray, such as foam, has a gradient of at most these grey levels.
_MAX_TRAY_GRADIENT = 16


def find_padded_sheet(pixels: np.ndarray) -> np.ndarray | None:
    """Return the boolean mask of a rectangular sheet that one flat color surrounds, as in a rotated crop; or None.

    Args:
        pixels: `(height, width)` grey or `(height, width, 3)` RGB uint8.
    """
    planes = np.atleast_3d(pixels)
    border = np.concatenate([planes[0], planes[-1], planes[:, 0], planes[:, -1]])[None]
    corners = planes[[0, 0, -1, -1], [0, -1, 0, -1]]
    counts = [cv2.countNonZero(cv2.inRange(border, tuple(corner), tuple(corner))) for corner in corners.tolist()]
    if max(counts) < _MIN_PADDING_FRACTION * border.shape[1]:
        return None
    color, step = corners[np.argmax(counts)], max(min(planes.shape[:2]) // 64, 1)
    # A sample rejects most other images: those in which the padding's color is the background, or surrounds nothing.
    sampled_content = compute_color_distance(planes[::step, ::step].copy(), color) > _PADDING_TOLERANCE
    if sampled_content.mean() < 0.05:
        return None
    if step > 1 and rasterize_polygon(_compute_hull(sampled_content), sampled_content.shape).mean() > 0.997:
        return None
    difference = compute_color_distance(pixels, color)
    is_content = difference > _PADDING_TOLERANCE
    # The sheet begins halfway up the step from the padding, or lower, so that a dark figure differs from black padding.
    is_margin = erode_image(is_content, 6) & ~erode_image(is_content, 12)
    if not is_margin.any():
        return None
    level = int(np.clip(compute_quantile(difference[is_margin], 0.5) / 2, _PADDING_TOLERANCE, _MAX_RINGING))
    is_content = dilate_image(erode_image(cv2.medianBlur(difference, 5) > level, 2), 2)
    if not is_content.any():
        return None
    hull = _compute_hull(is_content)
    sheet = rasterize_polygon(hull, pixels.shape)
    is_visible = dilate_image(is_content, 3 if level > 12 else 8)[sheet & ~erode_image(sheet)]
    if not len(is_visible) or is_visible.mean() < _MIN_VISIBLE_FRACTION or erode_image(~sheet, 2).mean() < 0.002:
        return None
    return sheet if _is_large(hull, pixels.shape) and _is_rectangular(hull, pixels.shape) else None


def find_support(components: Components, shape: tuple[int, ...]) -> tuple[np.ndarray, bool] | None:
    """Return the interior of the largest component, as a boolean mask of `shape`, and whether it is round.

    Return None unless that component is a large rectangle or disc. If it is mostly one hole, that hole is returned.
    """
    if not len(components):
        return None
    index, contours = components.area.argmax(), components.contours
    area, hull = components.area[index], cv2.convexHull(components.get_outline(index).astype(np.float32))[:, 0]
    if not _is_large(hull, shape) or area < _MIN_SOLIDITY * cv2.contourArea(hull):
        return None
    is_round = area > _MIN_ROUNDNESS * np.pi * cv2.minEnclosingCircle(hull)[1] ** 2
    if not is_round and not _is_rectangular(hull, shape):
        return None
    hole_areas = -contours.area * (contours.parent == components.contour_index[index])
    if hole_areas.max() > area / 2:
        hull = cv2.convexHull(contours[hole_areas.argmax()].astype(np.float32))[:, 0]
    return rasterize_polygon(np.rint(hull - 0.5), shape), is_round


def find_tray_domains(pixels: np.ndarray) -> list[np.ndarray]:
    """Return boolean masks of the smooth regions that enclose the largest objects, such as the floor of a tray.

    Args:
        pixels: `(height, width)` grey or `(height, width, 3)` RGB uint8.
    """
    gradient = np.atleast_3d(compute_local_range(cv2.blur(pixels, (3, 3)))).max(axis=2)
    contours = trace_contours(dilate_image(erode_image(gradient <= _MAX_TRAY_GRADIENT)).view(np.uint8), 0, 1)
    holes = [index for index in contours.area.argsort()[:3] if -contours.area[index] > 0.02 * gradient.size]
    return [rasterize_polygon(contours[contours.parent[index]], pixels.shape) for index in holes]


def _compute_hull(mask: np.ndarray) -> np.ndarray:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.convexHull(np.concatenate(contours)).reshape(-1, 2)


def _is_large(hull: np.ndarray, shape: tuple[int, ...]) -> bool:
    is_spanning = (np.ptp(hull, axis=0) >= _MIN_SPAN * np.array(shape[1::-1])).all()
    return bool(is_spanning or cv2.contourArea(hull) >= _MIN_COVERAGE * shape[0] * shape[1])


def _is_rectangular(hull: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Return whether the edges of `hull` that are not on the image's border are parallel or perpendicular."""
    successors = np.roll(hull, -1, axis=0)
    edges, midpoints = (successors - hull) @ np.array([1, 1j]), (hull + successors) / 2
    inner_edges = edges[((midpoints > 1) & (midpoints < np.array(shape[1::-1]) - 2)).all(axis=1)]
    inner_length = np.abs(inner_edges).sum()
    coherent_length = abs(np.abs(inner_edges) @ np.exp(4j * np.angle(inner_edges)))
    return inner_length < 0.1 * np.abs(edges).sum() or coherent_length > _MIN_COHERENCE * inner_length
