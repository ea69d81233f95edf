"""Reference implementations of the cortical model and its score, transcribed from the equations."""

import numpy as np
from scipy import ndimage

WEIGHTS = np.outer([1, 3, 5, 6, 5, 3, 1], [1, 3, 5, 6, 5, 3, 1])


def smooth_mask(mask):
    return ndimage.convolve(mask.astype(int), WEIGHTS, mode="constant") / WEIGHTS.sum()


def propagate_autowave(pulses):
    dilated = pulses | (smooth_mask(pulses) > 0.5)
    return dilated & ~(smooth_mask(dilated) < 0.5)


def compute_signature(image):
    stimulus = image.astype("f4") / np.float32(255)
    state, threshold, pulses = np.zeros_like(stimulus), np.ones_like(stimulus), np.zeros(image.shape, bool)
    pulse_counts, edge_counts = [], []
    for _ in range(25):
        wave = propagate_autowave(pulses) if pulses.sum() > 10 else np.zeros_like(pulses)
        state = 0.9 * state + stimulus + wave
        pulses = state > threshold
        threshold = 0.8 * threshold + np.float32(20) * pulses + 0.1
        pulse_counts.append(pulses.sum())
        edge_counts.append((pulses & ~ndimage.binary_erosion(pulses)).sum())
    return np.array(pulse_counts + edge_counts)


def compute_score(a, b):
    return 1 - np.abs(a / a.sum() - b / b.sum()).sum()


def find_best_matches(signatures, query, k=None, min_score=-1, mask=None):
    """Return the (row, score) of the best `k` matches, by brute force."""
    rows = [row for row, signature in enumerate(signatures) if signature.any() and (mask is None or mask[row])]
    matches = [(row, compute_score(query, signatures[row])) for row in rows]
    return sorted((match for match in matches if match[1] >= min_score), key=lambda match: (-match[1], match[0]))[:k]
