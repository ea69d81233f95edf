"""Estimation of the transform between two thumbnails from their keypoint matches.

A transform is a `(3, 3)` float64 matrix that maps homogeneous (x, y, 1) pixel coordinates from source to target.
"""

import numpy as np

from shapedex_server.copy_detection.keypoints import CIRCLE_COUNT, HARMONIC_COUNT, KEYPOINT_COUNT, PATTERN_NORM
from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import WIDTH, broadcast_scalar, find_lowest_bit, load_vector, select_max, store_vector

_ANGLE_COUNT = 48
_PHASES = np.outer(np.arange(_ANGLE_COUNT) * 2 * np.pi / _ANGLE_COUNT, np.arange(HARMONIC_COUNT))
_COSINES, _SINES = np.cos(_PHASES).astype(np.float32), np.sin(_PHASES).astype(np.float32)

_MIN_CORRELATION = 0.85  # Two patterns with a lower correlation do not match.
_MAX_SCALE_RATIO = 3.0
_MATCHES_PER_KEYPOINT = 3
# Two matches are consistent when their rotors differ by less than a relative tolerance, and their positions by less
# than an absolute tolerance, in pixels, combined with a fraction of the offset between them.
_ROTOR_TOLERANCE = 0.4
_POSITION_TOLERANCE = 1.5
_OFFSET_TOLERANCE = 0.3
_ROTOR_BASELINE = 4.0  # In the fit, a match's rotor weighs as much as two positions this many pixels apart.

# Positions are x + iy. Multiplication by `rotor` rotates and scales. If `parity` is -1, `source` is conjugated.
_MATCH_DTYPE = np.dtype([("source", "c8"), ("target", "c8"), ("rotor", "c8"), ("weight", "f4"), ("parity", "f4")])


def estimate_transforms(source: np.void, target: np.void) -> tuple[np.ndarray, np.ndarray]:
    """Return the best direct and the best mirrored similarity transform between two `DESCRIPTOR_DTYPE` records.

    The results are `(2, 3, 3)` transforms from `source` to `target`, and their `(2,)` supports. A support is
    approximately the number of inlier keypoints, and 0 where there is no transform.
    """
    target_patterns = target["patterns"].reshape(KEYPOINT_COUNT, -1).T.astype(np.float32, order="C")
    matches = np.zeros(KEYPOINT_COUNT * _MATCHES_PER_KEYPOINT, _MATCH_DTYPE)
    spectra, correlations = np.empty((2, _ANGLE_COUNT, WIDTH), np.float32)
    match_count = _match_keypoints(source, target["keypoints"], target_patterns, spectra, correlations, matches)
    transforms, supports = np.zeros((2, 3, 3)), np.zeros(2)
    _fit_best_transforms(matches[:match_count], np.empty_like(matches), transforms, supports)
    return transforms, supports


@compile_inline
def _compute_cross_spectra(
    pattern: np.ndarray, target_patterns: np.ndarray, start: int, parity: np.float32, spectra: np.ndarray
) -> None:
    """Multiply the harmonics of `pattern` with those of 16 target patterns from `start`, summing over the circles."""
    gain = np.float32(1 / PATTERN_NORM**2)
    for harmonic in range(HARMONIC_COUNT):
        real = imaginary = broadcast_scalar(0)
        for circle in range(CIRCLE_COUNT):
            cosine = broadcast_scalar(gain * pattern[harmonic, 0, circle])
            sine = broadcast_scalar(gain * parity * pattern[harmonic, 1, circle])
            offset = (2 * harmonic * CIRCLE_COUNT + circle) * KEYPOINT_COUNT + start
            target_cosine = load_vector(target_patterns, offset)
            target_sine = load_vector(target_patterns, offset + CIRCLE_COUNT * KEYPOINT_COUNT)
            real += cosine * target_cosine + sine * target_sine
            imaginary += cosine * target_sine - sine * target_cosine
        store_vector(spectra, 2 * harmonic * WIDTH, real)
        store_vector(spectra, (2 * harmonic + 1) * WIDTH, imaginary)


@compile_inline
def _compute_correlations(spectra: np.ndarray, correlations: np.ndarray) -> int:
    """Write 16 correlations for each angle. Return the bit mask of the lanes that reach `_MIN_CORRELATION`."""
    maximum = broadcast_scalar(0)
    for angle in range(_ANGLE_COUNT):
        correlation = load_vector(spectra, 0)
        for harmonic in range(1, HARMONIC_COUNT):
            correlation += load_vector(spectra, 2 * harmonic * WIDTH) * broadcast_scalar(_COSINES[angle, harmonic])
            correlation += load_vector(spectra, (2 * harmonic + 1) * WIDTH) * broadcast_scalar(_SINES[angle, harmonic])
        store_vector(correlations, angle * WIDTH, correlation)
        maximum = select_max(maximum, correlation)
    return broadcast_scalar(_MIN_CORRELATION) <= maximum


@compile_inline
def _insert_match(
    matches: np.ndarray, source: np.ndarray, target: np.ndarray, parity: np.float32, correlations: np.ndarray
) -> None:
    """Replace the weakest of the first `_MATCHES_PER_KEYPOINT` `matches`, if these keypoints match better."""
    best_angle, correlation, weakest = 0, correlations[0], 0
    for angle in range(_ANGLE_COUNT):
        if correlations[angle] > correlation:
            best_angle, correlation = angle, correlations[angle]
    for index in range(_MATCHES_PER_KEYPOINT):
        if matches[index]["weight"] < matches[weakest]["weight"]:
            weakest = index
    match, weight = matches[weakest], ((correlation - _MIN_CORRELATION) / (1 - _MIN_CORRELATION)) ** 2
    if weight > match["weight"]:
        scale = target[2] / source[2]
        match["source"], match["target"] = complex(source[0], parity * source[1]), complex(target[0], target[1])
        match["rotor"] = complex(scale * _COSINES[best_angle, 1], scale * _SINES[best_angle, 1])
        match["weight"], match["parity"] = weight, parity


@compile_kernel
def _match_keypoints(
    source: np.void,
    target_keypoints: np.ndarray,
    target_patterns: np.ndarray,
    spectra: np.ndarray,
    correlations: np.ndarray,
    matches: np.ndarray,
) -> int:
    """Write the best matches of each keypoint of `source` to the zeroed `matches`, and return their number."""
    match_count = 0
    for i in range(KEYPOINT_COUNT):
        keypoint, best_matches = source["keypoints"][i], matches[match_count:]
        for start in range(0, KEYPOINT_COUNT, WIDTH):
            for parity in (np.float32(1), np.float32(-1)):
                _compute_cross_spectra(source["patterns"][i], target_patterns, start, parity, spectra)
                lane_mask = _compute_correlations(spectra, correlations)
                while lane_mask:
                    lane = find_lowest_bit(lane_mask)
                    lane_mask &= lane_mask - 1
                    if 1 / _MAX_SCALE_RATIO < target_keypoints[start + lane, 2] / keypoint[2] < _MAX_SCALE_RATIO:
                        target_keypoint = target_keypoints[start + lane]
                        _insert_match(best_matches, keypoint, target_keypoint, parity, correlations[:, lane])
        for index in range(_MATCHES_PER_KEYPOINT):
            match_count += best_matches[index]["weight"] > 0
    return match_count


@compile_inline
def _compute_squared_norm(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@compile_inline
def _is_consistent(hypothesis: np.void, match: np.void) -> bool:
    rotor = hypothesis["rotor"]
    offset = rotor * (match["source"] - hypothesis["source"])
    squared_error = _compute_squared_norm(hypothesis["target"] + offset - match["target"])
    is_similar = _compute_squared_norm(match["rotor"] - rotor) < np.float32(
        _ROTOR_TOLERANCE**2
    ) * _compute_squared_norm(rotor)
    is_near = squared_error < np.float32(_POSITION_TOLERANCE**2) + np.float32(
        _OFFSET_TOLERANCE**2
    ) * _compute_squared_norm(offset)
    return (match["parity"] == hypothesis["parity"]) & is_similar & is_near


@compile_inline
def _fit_similarity(matches: np.ndarray) -> tuple[float, complex, complex]:
    """Return the support, rotor and translation of the weighted least-squares similarity transform of `matches`."""
    total_weight, source_sum, target_sum = 0.0, 0j, 0j
    for match in matches:
        total_weight += match["weight"]
        source_sum += match["weight"] * match["source"]
        target_sum += match["weight"] * match["target"]
    source_mean, target_mean = source_sum * (1 / total_weight), target_sum * (1 / total_weight)
    covariance, variance, support = 0j, 0.0, 0.0
    for match in matches:
        offset, rotor_term = match["source"] - source_mean, _ROTOR_BASELINE**2 * match["rotor"]
        covariance += match["weight"] * ((match["target"] - target_mean) * offset.conjugate() + rotor_term)
        variance += match["weight"] * (_compute_squared_norm(offset) + _ROTOR_BASELINE**2)
    rotor = covariance * (1 / variance)
    translation = target_mean - rotor * source_mean
    for match in matches:
        squared_error = _compute_squared_norm(rotor * match["source"] + translation - match["target"])
        support += match["weight"] / (1 + squared_error / _POSITION_TOLERANCE**2)
    return support, rotor, translation


@compile_kernel
def _fit_best_transforms(
    matches: np.ndarray, inliers: np.ndarray, transforms: np.ndarray, supports: np.ndarray
) -> None:
    """Try each match as a hypothesis, and write the transform with the highest support for each parity."""
    for hypothesis in matches:
        inlier_count = 0
        for match in matches:
            if _is_consistent(hypothesis, match):
                inliers[inlier_count] = match
                inlier_count += 1
        (support, rotor, translation), parity = _fit_similarity(inliers[:inlier_count]), hypothesis["parity"]
        index = int(parity < 0)
        if support > supports[index]:
            supports[index], matrix = support, transforms[index]
            matrix[0, 0], matrix[0, 1], matrix[0, 2] = rotor.real, -parity * rotor.imag, translation.real
            matrix[1, 0], matrix[1, 1], matrix[1, 2] = rotor.imag, parity * rotor.real, translation.imag
            matrix[2, 2] = 1
