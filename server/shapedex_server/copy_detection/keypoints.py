"""Keypoints: the blobs and saddles of a thumbnail, which are covariant with rotation, scaling and cropping.

They are the maxima, over position and scale, of the Hessian determinant's magnitude (Lindeberg, "Feature detection
with automatic scale selection", 1998). A keypoint's pattern contains the Fourier harmonics of the intensities on
concentric circles. A rotation changes only their phases, and a reflection conjugates them. Its key, which the forest
indexes, is invariant to both.
"""

import math

import cv2
import numpy as np

from shapedex_server.copy_detection.grayscale import blur_image
from shapedex_server.runtime.jit import compile_inline, compile_kernel

KEYPOINT_COUNT = 32
HARMONIC_COUNT = 5
CIRCLE_COUNT = 4  # Their radii are 1, 2, 3 and 4 times the keypoint's scale.
PATTERN_SHAPE = (HARMONIC_COUNT, 2, CIRCLE_COUNT)  # The second axis is (cosine, sine).
PATTERN_NORM = 127  # Patterns are scaled to this L2 norm, so that they fit int8.
KEY_LENGTH = 32

_LEVEL_COUNT = 8
_SCALE_RATIO = 1.3
_SCALES = _SCALE_RATIO ** np.arange(_LEVEL_COUNT)  # The σ of each level, in pixels.
_INCREMENTAL_SIGMAS = np.sqrt(np.diff(_SCALES**2, prepend=0)).tolist()
_CENTRAL_RADIUS = 0.4  # The outer circle of the central keypoint, relative to the image's shorter side.
_MIN_BORDER_DISTANCE = 1.5  # In units of the keypoint's scale.
_BORDER_WIDTHS = np.maximum(np.round(_MIN_BORDER_DISTANCE * _SCALES), 2).astype(np.int64)
_RESPONSE_GAINS = (_SCALES**4).astype(np.float32)
_SAMPLING_LEVEL_OFFSET = 1.5  # Circles are sampled this many levels below the keypoint's.
_MIN_RESPONSE = 0.01  # A weaker response is rounding noise.
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)

_SAMPLE_COUNT = 16  # On each circle.
_PHASES = np.outer(np.arange(HARMONIC_COUNT), np.arange(_SAMPLE_COUNT) * 2 * np.pi / _SAMPLE_COUNT)
_FOURIER_BASIS = np.stack([np.cos(_PHASES), np.sin(_PHASES)], axis=1).astype(np.float32)
_CIRCLE_X, _CIRCLE_Y = np.kron(_FOURIER_BASIS[1], np.arange(1, CIRCLE_COUNT + 1, dtype=np.float32))
# Natural images have less energy at high frequencies; these weights equalise the harmonics.
_HARMONIC_WEIGHTS = np.sqrt(np.arange(HARMONIC_COUNT).clip(1), dtype=np.float32)
_WEIGHTED_BASIS = (_HARMONIC_WEIGHTS[:, None, None] * _FOURIER_BASIS).reshape(-1, _SAMPLE_COUNT)
_PATTERN_PROJECTION = np.kron(_WEIGHTED_BASIS.T, np.eye(CIRCLE_COUNT, dtype=np.float32))
_PATTERN_PROJECTION -= _PATTERN_PROJECTION.mean(axis=0)  # Equivalent to subtracting the mean of the samples.

# A rotation by t multiplies harmonic m by exp(imt), so the bispectrum c[i] c[j] conj(c[i + j]) is invariant.
_BISPECTRUM_HARMONICS = np.array([(1, 1, 2), (1, 2, 3), (2, 2, 4), (1, 3, 4)]).T
_BISPECTRUM_WEIGHT = 0.3  # The bispectrum is noisier than the magnitudes.
_KEY_BATCH_SIZE = 64  # The temporary arrays then fit in the CPU cache.
_TYPICAL_KEY_DISTANCE = 0.15  # Between a keypoint's keys before and after a rotation or a crop.


def detect_keypoints(thumbnail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the keypoints of a 2-D uint8 `thumbnail`, strongest first, and their patterns.

    Keypoints are `(n, 3)` rows of (x, y, scale) in pixels, with n <= KEYPOINT_COUNT. Patterns are `(n, *PATTERN_SHAPE)`
    int8. The first keypoint is always the image's centre, so that an image without blobs has one.
    """
    height, width = thumbnail.shape
    levels, responses = np.zeros((2, _LEVEL_COUNT, height, width), np.float32)
    previous = thumbnail.astype(np.float32)
    for level, sigma in zip(levels, _INCREMENTAL_SIGMAS, strict=True):
        previous = blur_image(previous, sigma, level)
    _compute_responses(levels, responses)
    dilated = cv2.dilate(responses.reshape(-1, width), _NEIGHBOURHOOD).reshape(_LEVEL_COUNT, -1)
    maxima = np.maximum(np.maximum(dilated[:-2], dilated[2:]), dilated[1:-1]).ravel()
    (indices,) = ((responses[1:-1].ravel() == maxima) & (maxima >= _MIN_RESPONSE)).nonzero()
    peaks = np.empty((len(indices) + 1, 4), np.float32)
    central_level = math.log(_CENTRAL_RADIUS * min(width, height) / CIRCLE_COUNT, _SCALE_RATIO)
    peaks[0] = (width - 1) / 2, (height - 1) / 2, central_level, np.inf
    peak_count = _refine_peaks(responses.ravel(), height, width, indices, peaks)
    keypoints = peaks[(-peaks[:peak_count, 3]).argsort(kind="stable")[:KEYPOINT_COUNT], :3]
    samples = np.empty((len(keypoints), len(_CIRCLE_X)), np.float32)
    _sample_circles(levels, keypoints, samples)
    patterns = samples @ _PATTERN_PROJECTION
    patterns *= PATTERN_NORM / np.sqrt(np.vecdot(patterns, patterns) + 1e-6)[:, None]
    return keypoints, np.rint(patterns).astype(np.int8).reshape(-1, *PATTERN_SHAPE)


def _build_key_projection() -> np.ndarray:
    """Return the real matrix that maps a flat pattern to the interleaved parts of the complex terms of its key."""
    unit_patterns = np.eye(math.prod(PATTERN_SHAPE)).reshape(*PATTERN_SHAPE, -1) / PATTERN_NORM
    harmonics = unit_patterns[:, 0] + 1j * unit_patterns[:, 1]
    terms = [harmonics[0]]
    for harmonic in range(1, HARMONIC_COUNT):
        circles = harmonics[harmonic, int(harmonic > 2) :]  # The innermost circle is too short for high harmonics.
        terms += [circles, circles[:-2] - circles[2:]]
    return np.vstack([*terms, harmonics[:, 1:].sum(axis=1)]).T.astype(np.complex64, order="C").view(np.float32)


_KEY_PROJECTION = _build_key_projection()


def compute_keys(patterns: np.ndarray) -> np.ndarray:
    """Return `(..., KEY_LENGTH)` float32 keys for `(..., *PATTERN_SHAPE)` int8 `patterns`."""
    keys = np.empty((*patterns.shape[:-3], KEY_LENGTH), np.float32)
    for start in range(0, len(keys), _KEY_BATCH_SIZE):
        batch, output = patterns[start : start + _KEY_BATCH_SIZE], keys[start : start + _KEY_BATCH_SIZE].T
        # One small product for each image, so that BLAS starts no threads.
        terms = (batch.astype(np.float32).reshape(*batch.shape[:-3], -1) @ _KEY_PROJECTION).view(np.complex64).T
        offset, factors = len(terms) - HARMONIC_COUNT, terms[-HARMONIC_COUNT:][_BISPECTRUM_HARMONICS]
        bispectrum = factors[0] * factors[1] * factors[2].conj()
        bispectrum *= _BISPECTRUM_WEIGHT * np.abs(factors).min(axis=0) / (np.abs(bispectrum) + 1e-12)
        output[:offset], output[:CIRCLE_COUNT] = np.abs(terms)[:offset], terms[:CIRCLE_COUNT].real
        output[offset::2], output[offset + 1 :: 2] = bispectrum.real, np.abs(bispectrum.imag)
    return keys


def compute_votes(distances: np.ndarray) -> np.ndarray:
    """Return the evidence that keys at these L2 `distances` are from copies: 1 for equal keys, falling to 0."""
    return np.exp(-((distances / _TYPICAL_KEY_DISTANCE) ** 2))


@compile_kernel
def _compute_responses(levels: np.ndarray, responses: np.ndarray) -> None:
    """Write the magnitude of the scale-normalised Hessian determinant of each level."""
    for level in range(len(levels)):
        image, gain = levels[level], _RESPONSE_GAINS[level]
        for y in range(image.shape[0] - 2):
            for x in range(image.shape[1] - 2):
                centre = image[y + 1, x + 1] + image[y + 1, x + 1]
                xx, yy = image[y + 1, x] + image[y + 1, x + 2] - centre, image[y, x + 1] + image[y + 2, x + 1] - centre
                xy = np.float32(0.25) * (image[y, x] + image[y + 2, x + 2] - image[y, x + 2] - image[y + 2, x])
                responses[level, y + 1, x + 1] = gain * abs(xx * yy - xy * xy)


@compile_inline
def _interpolate_peak(responses: np.ndarray, index: int, stride: int) -> float:
    """Return the offset, from `index`, of the vertex of the parabola through three samples `stride` apart."""
    before, peak, after = responses[index - stride], responses[index], responses[index + stride]
    return 0.5 * (after - before) / max(2 * peak - before - after, 1e-9)


@compile_kernel
def _refine_peaks(responses: np.ndarray, height: int, width: int, indices: np.ndarray, peaks: np.ndarray) -> int:
    """Write rows of (x, y, level, strength) to `peaks` from row 1 on, and return the number of rows in use.

    `indices` are those of the maxima in the flat `responses`, counted from the second level.
    """
    peak_count = 1
    for row in range(len(indices)):
        index = indices[row] + height * width
        x, y, level = index % width, index // width % height, index // (height * width)
        border_distance, scale = min(x, y, width - 1 - x, height - 1 - y), _SCALES[level]
        if border_distance >= _BORDER_WIDTHS[level]:
            peaks[peak_count, 0] = x + _interpolate_peak(responses, index, 1)
            peaks[peak_count, 1] = y + _interpolate_peak(responses, index, width)
            peaks[peak_count, 2] = level + _interpolate_peak(responses, index, height * width)
            # Circles that cross the border sample different pixels in a cropped or rotated copy.
            clearance = min(border_distance / (CIRCLE_COUNT * scale), 1.0)
            peaks[peak_count, 3] = math.sqrt(responses[index]) * scale * clearance * clearance
            peak_count += 1
    return peak_count


@compile_kernel
def _sample_circles(levels: np.ndarray, keypoints: np.ndarray, samples: np.ndarray) -> None:
    """Write the intensities around each (x, y, level) of `keypoints`, and replace each level by its scale.

    They are interpolated trilinearly, and are relative to the first one so that a uniform region has a pattern of 0.
    """
    for row in range(len(keypoints)):
        level = max(keypoints[row, 2] - _SAMPLING_LEVEL_OFFSET, 0.0)
        keypoints[row, 2], first = _SCALE_RATIO ** keypoints[row, 2], 0.0
        for i in range(len(_CIRCLE_X)):
            x = min(max(keypoints[row, 0] + keypoints[row, 2] * _CIRCLE_X[i], 0.0), levels.shape[2] - 1.001)
            y = min(max(keypoints[row, 1] + keypoints[row, 2] * _CIRCLE_Y[i], 0.0), levels.shape[1] - 1.001)
            left, top, finer, value = np.uint32(x), np.uint32(y), np.uint32(level), 0.0
            for z, weight in ((finer, finer + 1 - level), (np.uint32(finer + 1), level - finer)):
                upper = levels[z, top, left] + (x - left) * (levels[z, top, left + 1] - levels[z, top, left])
                lower = levels[z, top + 1, left] + (x - left) * (
                    levels[z, top + 1, left + 1] - levels[z, top + 1, left]
                )
                value += weight * (upper + (y - top) * (lower - upper))
            first = first if i else value
            samples[row, i] = value - first
