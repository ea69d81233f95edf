"""Sub-pixel registration of two grayscale images.

Gauss-Newton steps (Lucas and Kanade, 1981) refine an affine transform together with a quadratic tone curve. Outliers,
such as the pixels of a caption, are down-weighted. OpenCV's `findTransformECC` has neither the curve nor the weights.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from shapedex_server.copy_detection.grayscale import blur_image
from shapedex_server.runtime.jit import compile_kernel

RESAMPLING_SIGMA = 0.45  # The blur that resampling leaves in an image, in pixels of its source.
_ADDED_SIGMA = 0.6  # The blur that is added to reduce interpolation error, in pixels.
_BORDER_WIDTH = 1.6  # The pixels along each border that the blur mixes with pixels outside the image.

# Fill is the uniform colour that a rotation leaves in the corners.
_FILL_TOLERANCE = 6  # In intensity levels.
_MIN_EXTREMUM_COUNT = 150  # Outside the fill. With fewer, the uniform corners are a silhouette's background.
# A pixel is valid when the fill mask, blurred with this σ in pixels, is below this fraction.
_FILL_SIGMA = 1.6
_MAX_FILL_FRACTION = 0.05
_MIN_EXTREMUM_CONTRAST = 0.4  # The product of an extremum's differences from its two neighbours.

_MAX_STEP_COUNT = 12
_CONVERGED_DISPLACEMENT = 0.1  # In pixels per step.
_DIVERGED_DISPLACEMENT = 30.0
_MIN_STEP_COUNT = 2  # After these, iteration stops unless a step reduces the error by the following ratio.
_MAX_ERROR_RATIO = 0.97
_DAMPING = 1e-4

# The rows of the linearised system: the Jacobian with respect to the `(2, 3)` affine update and to the three tone
# curve coefficients, then the residual.
_TONE_ROW, _RESIDUAL_ROW = 6, 9
_LINEAR, _NEAREST = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP


class MaskedImage(NamedTuple):
    """Zero-centred intensities, and a mask that is 1 where they are valid. Both are `(height, width)` float32."""

    pixels: np.ndarray
    mask: np.ndarray


def preprocess_image(
    image: np.ndarray, upsampling_factor: float = 1.0, scale: float = 1.0, common_upsampling_factor: float = 1.0
) -> MaskedImage:
    """Blur a 2-D uint8 `image` for registration, and mask its border and any fill.

    `image` was enlarged by `upsampling_factor`. The result is as blurred as an image that was enlarged by
    `common_upsampling_factor`, and whose pixels are `scale` (at least 1) times larger.
    """
    centred = np.subtract(image, 128, dtype=np.float32)
    variance = scale**2 * (_ADDED_SIGMA**2 + (RESAMPLING_SIGMA * common_upsampling_factor) ** 2)
    pixels = blur_image(centred, math.sqrt(variance - (RESAMPLING_SIGMA * upsampling_factor) ** 2))
    mask = np.zeros(image.shape, np.float32)
    border = round(_BORDER_WIDTH * scale)
    mask[border:-border, border:-border] = 1
    if (fill_mask := _find_fill(centred)) is not None:
        is_valid = (blur_image(fill_mask, _FILL_SIGMA * scale) < _MAX_FILL_FRACTION).astype(np.float32)
        if measure_texture(pixels, is_valid)[1] >= _MIN_EXTREMUM_COUNT * upsampling_factor:
            mask *= is_valid
    return MaskedImage(pixels, mask)


def register_images(fixed: MaskedImage, moving: MaskedImage, transform: np.ndarray) -> tuple[np.ndarray, MaskedImage]:
    """Refine the `(3, 3)` `transform` from the pixel coordinates of `fixed` to those of `moving`.

    Return the refined transform, and `moving` resampled on the grid of `fixed`, masked to where both are valid.
    """
    (height, width), tone_curve, error, displacement = fixed.pixels.shape, np.array([0.0, 1.0, 0.0]), np.inf, 1.0
    terms = np.empty((_RESIDUAL_ROW + 1, (height - 2) * width), np.float32)
    (x, y), system = _get_centred_coordinates(height, width), np.empty((len(terms), len(terms)))
    for step in range(_MAX_STEP_COUNT + 1):
        warped = cv2.warpAffine(moving.pixels, transform[:2], (width, height), None, _LINEAR, cv2.BORDER_REPLICATE)
        mask = cv2.warpAffine(moving.mask, transform[:2], (width, height), None, _NEAREST) * fixed.mask
        if step == _MAX_STEP_COUNT or displacement < _CONVERGED_DISPLACEMENT:
            break
        pixels = fixed.pixels.ravel()[width:], mask.ravel()[width:], *get_neighbours(warped)
        _linearise_residuals(*pixels, x, y, tone_curve, np.float32(1 / (2 * error + 1) ** 2), terms)
        _build_normal_equations(terms, system)
        update = cv2.solve(system[:-1, :-1], system[:-1, -1:], flags=cv2.DECOMP_CHOLESKY)[1].ravel()
        previous_error = error
        error = math.sqrt(max(system[-1, -1] - system[-1, :-1] @ update, 0) / system[_TONE_ROW, _TONE_ROW])
        xx, xy, dx, yx, yy, dy = update[:_TONE_ROW].tolist()
        displacement = abs(dx) + abs(dy) + (abs(xx) + abs(yx)) * width / 4 + (abs(xy) + abs(yy)) * height / 4
        has_stalled = step >= _MIN_STEP_COUNT and error > _MAX_ERROR_RATIO * previous_error
        if has_stalled or not displacement < _DIVERGED_DISPLACEMENT:
            break
        tone_curve += update[_TONE_ROW:]
        # The update is about the image's centre, and is applied before `transform`.
        dx, dy = dx - (xx * width + xy * height) / 2, dy - (yx * width + yy * height) / 2
        transform = transform @ np.array([[1 + xx, xy, dx], [yx, 1 + yy, dy], [0, 0, 1]])
    return transform, MaskedImage(warped, mask)


def get_neighbours(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return flat views of a 2-D `image` from its second row: the pixels left, right, above, below, and themselves.

    Loops over such views vectorise, and a kernel that takes them compiles faster than one that slices.
    """
    flat, width = image.ravel(), image.shape[1]
    return flat[width - 1 :], flat[width + 1 :], flat, flat[2 * width :], flat[width:]


@lru_cache(16)
def _get_centred_coordinates(height: int, width: int) -> np.ndarray:
    """Return the flat float32 x and y, relative to the centre, of the pixels from the second row."""
    return (np.indices((height, width))[::-1, 1:].reshape(2, -1) - [[width / 2], [height / 2]]).astype(np.float32)


def measure_texture(image: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """Return the sum of gradient magnitudes and the number of extrema of `image` within `mask`, both 2-D float32.

    Extrema are counted along rows and along columns. Texture has many, and a step edge has none.
    """
    return _measure_texture(*get_neighbours(image), mask.ravel()[image.shape[1] :])


@compile_kernel
def _measure_texture(
    left: np.ndarray, right: np.ndarray, above: np.ndarray, below: np.ndarray, middle: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    gradient_sum, extremum_count = np.float32(1e-3), np.float32(0)
    for i in range(len(below)):
        dx, dy = right[i] - left[i], below[i] - above[i]
        gradient_sum += weights[i] * np.sqrt(dx * dx + dy * dy)
        is_row_extremum = (middle[i] - left[i]) * (middle[i] - right[i]) > np.float32(_MIN_EXTREMUM_CONTRAST)
        is_column_extremum = (middle[i] - above[i]) * (middle[i] - below[i]) > np.float32(_MIN_EXTREMUM_CONTRAST)
        extremum_count += weights[i] * (np.float32(is_row_extremum) + np.float32(is_column_extremum))
    return float(gradient_sum), float(extremum_count)


def _find_fill(image: np.ndarray) -> np.ndarray | None:
    """Return the float32 mask of the fill of each corner, or None if no two corners have the same intensity."""
    corners = image[:: len(image) - 1, :: image.shape[1] - 1].ravel().tolist()
    counts = [sum([abs(corner - other) <= _FILL_TOLERANCE / 2 for other in corners]) for corner in corners]
    if max(counts) == 1:
        return None
    is_other = np.abs(image - corners[counts.index(max(counts))]) > _FILL_TOLERANCE
    # From each corner, the fill is a run along each row that is no longer than the previous row's.
    runs = np.array([is_other.argmax(axis=1), is_other[:, ::-1].argmax(axis=1)])
    runs[:, ~is_other.any(axis=1)] = image.shape[1]
    runs = np.maximum(np.minimum.accumulate(runs, axis=1), np.minimum.accumulate(runs[:, ::-1], axis=1)[:, ::-1])
    columns = np.arange(image.shape[1])
    return ((columns < runs[0, :, None]) | (columns[::-1] < runs[1, :, None])).astype(np.float32)


@compile_kernel
def _linearise_residuals(
    fixed: np.ndarray,
    mask: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    warped: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    tone_curve: np.ndarray,
    precision: np.float32,
    terms: np.ndarray,
) -> None:
    """Write the weighted system to `terms`. Large residuals are down-weighted by the Cauchy function of `precision`."""
    offset, gain, curvature = np.float32(tone_curve[0]), np.float32(tone_curve[1]), np.float32(tone_curve[2])
    for i in range(len(below)):
        residual = warped[i] - (offset + fixed[i] * (gain + curvature * fixed[i]))
        weight = mask[i] / np.sqrt(np.float32(1) + precision * residual * residual)
        terms[_TONE_ROW, i], terms[_TONE_ROW + 1, i] = weight, weight * fixed[i]
        terms[_TONE_ROW + 2, i], terms[_RESIDUAL_ROW, i] = weight * fixed[i] * fixed[i], weight * residual
    for row, before, after in ((0, left, right), (3, above, below)):
        for i in range(len(below)):
            gradient = terms[_TONE_ROW, i] * np.float32(0.5) * (before[i] - after[i])
            terms[row, i], terms[row + 1, i], terms[row + 2, i] = gradient * x[i], gradient * y[i], gradient


@compile_kernel
def _build_normal_equations(terms: np.ndarray, system: np.ndarray) -> None:
    """Write `terms @ terms.T`, damped, to `system`. BLAS would start its own threads inside those of the pool."""
    for row in range(len(terms)):
        for column in range(row, len(terms)):
            product = np.float32(0)
            for i in range(terms.shape[1]):
                product += terms[row, i] * terms[column, i]
            system[row, column] = system[column, row] = product
        system[row, row] += _DAMPING * (system[row, row] + 1)
