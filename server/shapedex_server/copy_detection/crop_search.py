"""Template matching, which locates an unresized crop that is too small or too uniform for keypoints."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from shapedex_server.copy_detection.similarity import build_scaling_transform

_MIN_CORRELATION = 0.95  # A crop scores 0.98 at any sub-pixel offset, once both images are blurred.
_BLUR_SIGMA = 1.5
_MIN_SIDE, _MIN_DEVIATION = 24, 4.0  # A smaller or flatter template matches anything. In pixels and intensity levels.
_MAX_AREA_FRACTION = 0.95  # A larger template is a whole frame.
_MAX_TRANSFORM_COUNT = 4


def find_crop_transforms(source: np.ndarray, target: np.ndarray, scale: float) -> list[np.ndarray]:
    """Return the `(3, 3)` transforms from pixel centres of `source` to those of `target` if one is part of the other.

    Args:
        source: A `(height, width)` uint8 image.
        target: Another, which may be rotated by a multiple of 90 degrees, or mirrored.
        scale: The length of one pixel of `source`, in pixels of `target`.

    Returns:
        The best few transforms, best first.
    """
    source_pixels, from_source = _reduce_image(source, min(scale, 1))
    target_pixels, from_target = _reduce_image(target, min(1 / scale, 1))
    step = 1 if source_pixels.size < target_pixels.size else -1
    peaks = sorted(_iter_peaks(*(source_pixels, target_pixels)[::step]), key=lambda peak: -peak[0])
    return [
        np.linalg.inv(from_target) @ np.linalg.matrix_power(transform, step) @ from_source
        for _, transform in peaks[:_MAX_TRANSFORM_COUNT]
    ]


def _reduce_image(image: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` resized by `scale` and blurred, and the transform to its pixel centres."""
    size = [max(round(side * scale), 1) for side in image.shape[::-1]]
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(resized, (0, 0), _BLUR_SIGMA), build_scaling_transform(*np.divide(size, image.shape[::-1]))


def _iter_peaks(template: np.ndarray, image: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the correlation and transform of the two best positions of each orientation of `template` in `image`."""
    if (
        min(template.shape) < _MIN_SIDE
        or template.std() < _MIN_DEVIATION
        or template.size > _MAX_AREA_FRACTION * image.size
    ):
        return
    image = cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_REPLICATE)  # Rounding can make a side one pixel longer.
    for is_transposed, x_sign, y_sign in product((False, True), (1, -1), (1, -1)):
        oriented = np.ascontiguousarray((template.T if is_transposed else template)[::y_sign, ::x_sign])
        height, width = oriented.shape
        if height > image.shape[0] or width > image.shape[1]:
            continue
        correlations = cv2.matchTemplate(image, oriented, cv2.TM_CCOEFF_NORMED)
        for _ in range(2):
            _, correlation, _, (x, y) = cv2.minMaxLoc(correlations)
            if correlation >= _MIN_CORRELATION:
                offset = np.array([x, y]) - 1 + np.array([width - 1, height - 1]) * (np.array([x_sign, y_sign]) < 0)
                transform = np.array([[x_sign, 0, offset[0]], [0, y_sign, offset[1]], [0, 0, 1.0]])
                yield correlation, transform[:, [1, 0, 2]] if is_transposed else transform
            cv2.circle(correlations, (x, y), _MIN_SIDE // 2, (0,), cv2.FILLED)
