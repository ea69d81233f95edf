"""The copy score: the confidence, from 0 to 1, that two descriptors are from the same image.

The thumbnails are registered, and their gradients are correlated where they overlap. The less texture the overlap
has, the higher a correlation it needs: two silhouettes must agree almost exactly, unlike two photographs.
"""

import math
from typing import Any

import cv2
import numpy as np

from shapedex_server.copy_detection.affine_estimation import estimate_transforms
from shapedex_server.copy_detection.descriptors import get_record_thumbnail
from shapedex_server.copy_detection.registration import (
    MaskedImage,
    get_neighbours,
    measure_texture,
    preprocess_image,
    register_images,
)
from shapedex_server.runtime.jit import compile_kernel

STRONG_SUPPORT = 2.0
"""A pair with this keypoint support is always registered."""

_MIN_INITIAL_CORRELATION = 0.1  # Before registration; half of the unrelated candidate pairs have less.
_SQUARED_GRADIENT_FLOOR = 16.0  # Gradients well above its square root are weighted linearly, not quadratically.
_TEXTURED_EXTREMUM_COUNT = 450.0  # An overlap with fewer is partly uniform; most photographs have twice as many.
_UNIFORM_EXPONENT = 3.5  # The correlation of a uniform overlap is raised to 1 plus this power.
_UNIFORM_CROP_EXPONENT = 0.3
_MIN_FULL_COVERAGE = 0.7  # The score is reduced unless the overlap contains this fraction of one image's gradient sum.
_MIN_SUPPORT_RATIO = 0.7  # A nearly symmetric image is registered both directly and mirrored.
_MIN_STRETCH_SUPPORT = 1.0
_MIN_STRETCH_RATIO = 1.1
_CONCLUSIVE_SCORE = 0.97  # No further initial transform is tried.


def score_pairs(left: np.ndarray, right: np.ndarray, pairs: np.ndarray, min_support: float = 0.0) -> np.ndarray:
    """Return the float64 copy score of each of `(m, 2)` `pairs` of rows of the record arrays `left` and `right`.

    A pair whose keypoint support is at most `min_support` is not registered, and scores 0.
    """
    return np.array([match_records(left[a], right[b], min_support)[0] for a, b in pairs.tolist()], np.float64)


def match_records(
    source: np.void, target: np.void, min_support: float = 0.0, estimate: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[float, np.ndarray]:
    """Return the copy score of two `DESCRIPTOR_DTYPE` records, and the `(3, 3)` transform between their thumbnails.

    The score is 0 if their keypoint support is at most `min_support` or, for a positive `min_support`, if it is
    weak and the unrefined transform implausible. `estimate` is `estimate_transforms(source, target)`, if known.
    """
    if source["width"] == target["width"] and source["thumbnail"].tobytes() == target["thumbnail"].tobytes():
        return 1.0, np.eye(3)
    transforms, supports = estimate or estimate_transforms(source, target)
    best_index = supports.argmax()
    best_score, best_transform, initial_transforms = 0.0, transforms[best_index], [transforms[best_index]]
    if supports[best_index] <= min_support:
        return best_score, best_transform
    if supports[1 - best_index] > _MIN_SUPPORT_RATIO * supports[best_index]:
        initial_transforms.append(transforms[1 - best_index])
    # Keypoints estimate anisotropic scaling poorly, so also try mapping one bounding box onto the other.
    x_scale, y_scale = int(target["width"]) / int(source["width"]), int(target["height"]) / int(source["height"])
    if max(x_scale / y_scale, y_scale / x_scale) > _MIN_STRETCH_RATIO and supports[0] > _MIN_STRETCH_SUPPORT:
        initial_transforms.append(build_scaling_transform(x_scale, y_scale))
    for initial_transform in initial_transforms:
        if (
            min_support
            and supports[best_index] < STRONG_SUPPORT
            and not is_plausible(source, target, initial_transform)
        ):
            continue
        score, transform = score_transform(source, target, initial_transform)
        if score > best_score:
            best_score, best_transform = score, transform
        if score >= _CONCLUSIVE_SCORE:
            break
    return best_score, best_transform


def build_scaling_transform(x_scale: float, y_scale: float) -> np.ndarray:
    """Return the `(3, 3)` transform of pixel indices when an image is resized by `x_scale` and `y_scale`."""
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def compute_scale(transform: np.ndarray) -> float:
    """Return the square root of the factor by which a `(3, 3)` affine `transform` multiplies areas."""
    (a, b, _), (c, d, _), _ = transform.tolist()
    return math.sqrt(abs(a * d - b * c))


def _compute_axis_ratio(transform: np.ndarray) -> float:
    """Return the ratio of the smaller to the larger singular value of the linear part of `transform`."""
    (a, b, _), (c, d, _), _ = transform.tolist()
    direct, mirrored = math.hypot(a + d, c - b), math.hypot(a - d, c + b)
    return abs(direct - mirrored) / (direct + mirrored)


def is_plausible(source: np.void, target: np.void, transform: np.ndarray) -> bool:
    """Return whether the thumbnails correlate under the unrefined `transform`, at a tenth of registration's cost."""
    fixed, moving = get_record_thumbnail(source).astype(np.float32), get_record_thumbnail(target).astype(np.float32)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(moving, transform[:2], fixed.shape[::-1], flags=flags, borderValue=-1e6)
    mask = cv2.erode((warped >= 0).astype(np.float32), np.ones((3, 3), np.uint8))
    return _correlate_gradients(fixed, warped, mask) >= _MIN_INITIAL_CORRELATION


def _preprocess_record(record: np.void, scale: float, common_upsampling_factor: float) -> MaskedImage:
    thumbnail = get_record_thumbnail(record)
    return preprocess_image(thumbnail, float(record["upsampling_factor"]), scale, common_upsampling_factor)


def score_transform(source: np.void, target: np.void, transform: np.ndarray) -> tuple[float, np.ndarray]:
    """Refine the `(3, 3)` `transform` between two records, and return the copy score and the refined transform."""
    if is_inverted := compute_scale(transform) < 1:  # Compare on the coarser of the two grids.
        source, target, transform = target, source, cv2.invert(transform)[1]
    scale = compute_scale(transform)
    upsampling_factor = max(float(source["upsampling_factor"]), float(target["upsampling_factor"]) / scale)
    fixed = _preprocess_record(source, 1.0, upsampling_factor)
    moving = _preprocess_record(target, scale, upsampling_factor)
    transform, warped = register_images(fixed, moving, transform)
    fixed_gradient_sum, fixed_extremum_count = measure_texture(fixed.pixels, warped.mask)
    warped_gradient_sum, warped_extremum_count = measure_texture(*warped)
    min_coverage, max_coverage = sorted(
        [
            fixed_gradient_sum / measure_texture(*fixed)[0],
            warped_gradient_sum * compute_scale(transform) / measure_texture(*moving)[0],
        ]
    )
    uniformity = max(1 - (fixed_extremum_count + warped_extremum_count) / 2 / _TEXTURED_EXTREMUM_COUNT, 0.0)
    correlation = max(_correlate_gradients(fixed.pixels, *warped), 0.0)
    # Cropping or stretching one untextured figure can produce another: an F from an E, an ellipse from a disc.
    correlation *= (min(min_coverage, 1.0) ** _UNIFORM_CROP_EXPONENT * _compute_axis_ratio(transform)) ** uniformity**2
    score = correlation ** (1 + _UNIFORM_EXPONENT * uniformity) * min(max_coverage / _MIN_FULL_COVERAGE, 1.0)
    return min(score, 1.0), cv2.invert(transform)[1] if is_inverted else transform


def _correlate_gradients(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> float:
    """Return the lower of the gradient correlations along the two principal axes of the structure tensor.

    One axis would not suffice: any two images of a horizon correlate along the vertical.
    """
    products = _sum_gradient_products(*get_neighbours(a)[:4], *get_neighbours(b)[:4], mask.ravel()[a.shape[1] :])
    a_xx, a_xy, a_yy, b_xx, b_xy, b_yy, xx, xy, yy = products
    principal_angle, min_correlation = math.atan2(2 * (a_xy + b_xy), a_xx + b_xx - a_yy - b_yy) / 2, 1.0
    for angle in (principal_angle, principal_angle + math.pi / 2):
        p, q, r = math.cos(angle) ** 2, math.cos(angle) * math.sin(angle), math.sin(angle) ** 2
        a_energy, b_energy = p * a_xx + 2 * q * a_xy + r * a_yy, p * b_xx + 2 * q * b_xy + r * b_yy
        correlation = (p * xx + q * xy + r * yy) / math.sqrt(abs(a_energy * b_energy) + 1)
        min_correlation = min(min_correlation, correlation)
    return min_correlation


@compile_kernel
def _sum_gradient_products(
    a_left: np.ndarray,
    a_right: np.ndarray,
    a_above: np.ndarray,
    a_below: np.ndarray,
    b_left: np.ndarray,
    b_right: np.ndarray,
    b_above: np.ndarray,
    b_below: np.ndarray,
    mask: np.ndarray,
) -> tuple[Any, ...]:
    a_xx = a_xy = a_yy = b_xx = b_xy = b_yy = xx = xy = yy = np.float32(0)
    for i in range(len(a_below)):
        ax, ay = a_right[i] - a_left[i], a_below[i] - a_above[i]
        bx, by = b_right[i] - b_left[i], b_below[i] - b_above[i]
        weight = mask[i] / np.sqrt(ax * ax + ay * ay + bx * bx + by * by + np.float32(_SQUARED_GRADIENT_FLOOR))
        a_xx, a_xy, a_yy = a_xx + weight * ax * ax, a_xy + weight * ax * ay, a_yy + weight * ay * ay
        b_xx, b_xy, b_yy = b_xx + weight * bx * bx, b_xy + weight * bx * by, b_yy + weight * by * by
        xx, xy, yy = xx + weight * ax * bx, xy + weight * (ax * by + ay * bx), yy + weight * ay * by
    return a_xx, a_xy, a_yy, b_xx, b_xy, b_yy, xx, xy, yy
