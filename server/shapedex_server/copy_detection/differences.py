"""Differences in content between two registered images, as opposed to the effects of editing one of them.

Edits are a monotonic tone curve, blur, compression, a change of saturation or white balance, and a caption. Any other
local difference, such as another digit or a specimen of another colour, is a difference in content.
"""

import math

import cv2
import numpy as np

from shapedex_server.copy_detection.grayscale import blur_image

_MIN_OVERLAP_AREA = 64  # In pixels. A smaller overlap cannot show a difference.
_BASE_SIGMA = 0.6  # Suppresses interpolation error and JPEG ringing.
_EXTRAPOLATION_SIGMA = 4.0
_DETAIL_SIGMA = 2.5  # Detail is what a Gaussian blur with this σ, in pixels, removes.
_MATCHING_SIGMAS = (0.6, 0.8, 1.1, 1.5)  # Applied successively to the sharper image, while the correlation increases.
_DETAIL_SATURATION = 4.0  # In intensity levels.
_TONE_BIN_WIDTH = 8
_TONE_SAMPLE_STRIDE = 3
_MIN_TONE_BIN_COUNT = 4

# A residual is the difference in detail, divided by the sum of the local contrast and this floor.
_CONTRAST_FLOOR = 40.0
_NOISE_QUANTILE = 0.9  # The noise level is this quantile of the residuals at edges.
_NOISE_FACTOR = 4.0  # A pixel differs when its residual exceeds this multiple of the noise level, within these limits:
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.17, 0.35
_REGION_RADIUS = 0.025  # Differing pixels are dilated into regions by this fraction of the longer side.

# A caption consists of thin strokes that are all lighter or all darker than the other image, or that are where it has
# almost no detail. At least one of its regions is a word that adds detail, or a long line. A changed digit is not.
_MAX_STROKE_WIDTH, _MIN_WORD_LENGTH, _MIN_LINE_LENGTH = 0.03, 0.15, 0.25  # Relative to the longer side.
_STROKE_THRESHOLD = 0.4  # Relative to the region's largest difference.
_MIN_CAPTION_POLARITY = 0.9  # The magnitude of the mean sign of the strokes.
_MIN_ENERGY_RATIO, _CONCLUSIVE_ENERGY_RATIO = 1.5, 8.0  # Between the detail of the two images in a region.

_RGB_TO_CHROMA = np.array([[-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)  # Cb and Cr of ITU-R BT.601.
_CHROMA_REDUCTION = 4  # Chroma is compared at this fraction of the resolution: JPEG subsamples and quantises it.
# Chroma differs when its residual exceeds an absolute tolerance plus a fraction of the largest chroma nearby.
_CHROMA_TOLERANCE, _RELATIVE_CHROMA_TOLERANCE = 10.0, 0.3
_MIN_CHROMA_AREA = 4  # In reduced pixels.


def extract_detail(image: np.ndarray) -> np.ndarray:
    """Return the high-pass component of a 2-D float32 `image`."""
    return image - blur_image(image, _DETAIL_SIGMA)


def compute_chroma(rgb: np.ndarray) -> np.ndarray:
    """Return Cb + i Cr, as `(height, width)` complex64, of a `(height, width, 3)` `rgb` image from 0 to 255."""
    return cv2.transform(rgb.astype(np.float32), _RGB_TO_CHROMA).view(np.complex64)[..., 0]


def correlate_values(a: np.ndarray, b: np.ndarray) -> float:
    """Return the cosine similarity of two arrays of equal shape, or 0 if either is zero."""
    return float((a * b).sum() / math.sqrt(float((a * a).sum()) * float((b * b).sum()) + 1e-6))


def has_content_difference(a: np.ndarray, b: np.ndarray, mask: np.ndarray, allow_captions: bool = True) -> bool:
    """Return whether registered `(height, width, 3)` uint8 RGB images differ in content within the bool `mask`.

    Unless `allow_captions`, a difference that resembles a caption counts too.
    """
    if np.count_nonzero(mask) < _MIN_OVERLAP_AREA:
        return False
    a_luma, b_luma = _match_sharpness([_compute_masked_luma(a, mask), _compute_masked_luma(b, mask)], mask)
    # Clipping is not invertible, so the tone curve is applied in the direction in which it fits better.
    a_samples, b_samples = a_luma[mask][::_TONE_SAMPLE_STRIDE], b_luma[mask][::_TONE_SAMPLE_STRIDE]
    curve, error = _fit_tone_curve(a_samples, b_samples)
    inverse_curve, inverse_error = _fit_tone_curve(b_samples, a_samples)
    if inverse_error < error:
        a, b, a_luma, b_luma, curve = b, a, b_luma, a_luma, inverse_curve
    caption_mask = _find_captions(_apply_curve(curve, a_luma), b_luma, mask)
    if caption_mask is None or (caption_mask.any() and not allow_captions):
        return True
    return _has_colour_difference(a, b, curve, mask & ~caption_mask)


def _compute_masked_luma(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return float32 luma, extrapolated beyond `mask` so that later filters do not read the pixels outside it."""
    luma, weights = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), mask.astype(np.float32)
    extrapolated = blur_image(luma * weights, _EXTRAPOLATION_SIGMA) / (blur_image(weights, _EXTRAPOLATION_SIGMA) + 1e-9)
    return blur_image(np.where(mask, luma, extrapolated), _BASE_SIGMA)


def _match_sharpness(images: list[np.ndarray], mask: np.ndarray) -> list[np.ndarray]:
    """Blur each of two `images` for as long as that increases the correlation of their detail."""

    def compress_detail(image: np.ndarray) -> np.ndarray:
        detail = extract_detail(image)[mask]
        return detail / (np.abs(detail) + _DETAIL_SATURATION)  # Limits the influence of a local difference.

    details = [compress_detail(image) for image in images]
    correlation = correlate_values(*details)
    for index in (0, 1):
        for sigma in _MATCHING_SIGMAS:
            blurred = blur_image(images[index], sigma)
            detail = compress_detail(blurred)
            if (new_correlation := correlate_values(detail, details[1 - index])) <= correlation:
                break
            images[index], details[index], correlation = blurred, detail, new_correlation
    return images


def _fit_tone_curve(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a monotonic `(256,)` table from `source` to `target` intensities, and its relative mean absolute error.

    It interpolates the median of `target` in each bin of `source`, which a small difference in content does not move.
    """
    bins = (source * (1 / _TONE_BIN_WIDTH)).astype(np.int32)
    counts = np.bincount(bins)
    used = np.flatnonzero(counts >= min(_MIN_TONE_BIN_COUNT, int(counts.max())))
    median_indices = (np.cumsum(counts) - (counts + 1) // 2)[used]
    x = np.sort(source)[median_indices]
    y = np.maximum.accumulate(np.sort(bins.astype(np.float32) * 256 + target)[median_indices] - used * 256)
    slope = (y[-1] - y[0] + 1) / (x[-1] - x[0] + 1)
    curve = np.interp(np.arange(256), [x[0] - 256, *x, x[-1] + 256], [y[0] - 256 * slope, *y, y[-1] + 256 * slope])
    curve = curve.clip(0, 255).astype(np.float32)
    return curve, float(np.abs(_apply_curve(curve, source) - target).mean() / (target.std() + 1))


def _apply_curve(curve: np.ndarray, image: np.ndarray) -> np.ndarray:
    return curve.take((image + 0.5).astype(np.uint8))


def _dilate_image(image: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(image, np.ones((2 * radius + 1, 2 * radius + 1), np.uint8))


def _find_captions(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """Return a bool mask that covers the regions where luma differs if all of them are captions, and otherwise None."""
    a_detail, b_detail = extract_detail(a), extract_detail(b)
    contrast = np.maximum(*(_dilate_image(image, 2) + _dilate_image(-image, 2) for image in (a, b)))
    residuals = np.abs(a_detail - b_detail) / (contrast + _CONTRAST_FLOOR) * mask
    edge_residuals = residuals[mask & (contrast >= contrast[mask].mean())]
    noise_level = np.quantile(edge_residuals, _NOISE_QUANTILE) if len(edge_residuals) else 0
    is_different = cv2.blur(residuals, (2, 2)) > np.clip(_NOISE_FACTOR * noise_level, _MIN_THRESHOLD, _MAX_THRESHOLD)
    if not is_different.any():
        return is_different
    regions = _dilate_image(is_different.view(np.uint8), math.ceil(_REGION_RADIUS * max(a.shape)))
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(regions)
    has_word = False
    for label in range(1, label_count):
        left, top, width, height, _ = statistics[label]
        window, length = np.s_[top : top + height, left : left + width], max(width, height) / max(a.shape)
        region = (labels[window] == label) & mask[window]
        difference = (a[window] - b[window]) * region
        is_stroke = np.abs(difference) > _STROKE_THRESHOLD * np.abs(difference).max()
        is_thin = _dilate_image((~is_stroke).view(np.uint8), math.ceil(_MAX_STROKE_WIDTH * max(a.shape) / 2)).all()
        is_one_signed = abs(np.sign(difference[is_stroke]).sum()) >= _MIN_CAPTION_POLARITY * is_stroke.sum()
        low_energy, high_energy = sorted(np.square(detail[window][region]).sum() for detail in (a_detail, b_detail))
        if not (is_thin and (is_one_signed or high_energy > _CONCLUSIVE_ENERGY_RATIO * low_energy)):
            return None
        has_word |= length > (_MIN_WORD_LENGTH if high_energy > _MIN_ENERGY_RATIO * low_energy else _MIN_LINE_LENGTH)
    # The convex hull includes the letters that differ from their background only in chroma.
    return (
        cv2.fillConvexPoly(regions, cv2.convexHull(cv2.findNonZero(regions)), (1,)).view(np.bool_) if has_word else None
    )


def _has_colour_difference(a: np.ndarray, b: np.ndarray, curve: np.ndarray, mask: np.ndarray) -> bool:
    """Return whether no saturation and white balance map one image to the other, with or without the tone `curve`."""
    size = max(a.shape[1] // _CHROMA_REDUCTION, 1), max(a.shape[0] // _CHROMA_REDUCTION, 1)
    a, b, mapped, reduced_mask = (
        cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        for image in (a, b, cv2.LUT(a, np.rint(curve).astype(np.uint8)), mask.view(np.uint8) * np.uint8(255))
    )
    is_valid = reduced_mask == 255
    if not is_valid.any():
        return False
    is_different = is_valid & _find_chroma_outliers(a, b, is_valid) & _find_chroma_outliers(mapped, b, is_valid)
    return (
        cv2.connectedComponentsWithStats(is_different.view(np.uint8))[2][1:, cv2.CC_STAT_AREA].max(initial=0)
        >= _MIN_CHROMA_AREA
    )


def _find_chroma_outliers(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fit the less saturated image's chroma as saturation × the other's chroma + cast × luma, and mark the outliers."""
    source, target = compute_chroma(a), compute_chroma(b)
    if source[mask].var() < target[mask].var():
        source, target, b = target, source, a
    luma = cv2.cvtColor(b, cv2.COLOR_RGB2GRAY).astype(np.float32) + 1
    # Projecting out the cast leaves a regression on the saturation alone.
    source, target = (
        chroma - luma * (chroma * luma)[mask].sum() / np.square(luma[mask]).sum() for chroma in (source, target)
    )
    saturation = max((target * source.conj()).real[mask].sum() / (np.square(np.abs(source[mask])).sum() + 1), 0)
    nearby_chroma = _dilate_image(np.maximum(np.abs(target), saturation * np.abs(source)), 1)
    return np.abs(target - saturation * source) > _CHROMA_TOLERANCE + _RELATIVE_CHROMA_TOLERANCE * nearby_chroma
