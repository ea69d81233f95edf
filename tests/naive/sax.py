"""SAX directly from its definition, one shift at a time."""

import numpy as np
from scipy.stats import norm, truncnorm


def compute_breakpoints(alphabet):
    return norm.ppf(np.linspace(0, 1, alphabet + 1))


def compute_zscore(series):
    series = np.asarray(series, float)
    return (series - series.mean()) / series.std() if series.std() > 1e-6 else np.zeros(len(series))


def find_best_word(series, word_length, alphabet):
    """Return (letters, shift, error)."""
    thresholds = compute_breakpoints(alphabet)
    values = truncnorm.mean(thresholds[:-1], thresholds[1:])
    candidates = []
    for shift in range(len(series)):
        # With every sample repeated once for each segment, the segments contain whole samples.
        segments = np.repeat(np.roll(compute_zscore(series), -shift), word_length).reshape(word_length, -1)
        letters = np.digitize(segments.mean(1) + 1e-9, thresholds[1:-1])
        candidates.append((letters.tolist(), shift, np.sqrt(np.mean((segments - values[letters, None]) ** 2))))
    min_error = min(error for _, _, error in candidates)
    return min(candidate for candidate in candidates if candidate[2] <= min_error * (1 + 1e-6))


def compute_mindist(a, b, alphabet):
    thresholds = compute_breakpoints(alphabet)
    gaps = [
        0 if abs(x - y) <= 1 else thresholds[max(x, y)] - thresholds[min(x, y) + 1]
        for x, y in zip(map(int, a), map(int, b), strict=True)
    ]
    return np.sqrt(np.mean(np.square(gaps)))


def make_smooth_series(rng, count, length):
    """Return (count, length) float32 z-scores of random smooth closed curves."""
    harmonic_count = 6
    orders = np.arange(1, harmonic_count + 1)[:, None]
    phases = rng.uniform(0, 2 * np.pi, (count, harmonic_count, 1))
    weights = rng.normal(size=(count, harmonic_count, 1)) / np.sqrt(orders)
    rows = (weights * np.cos(orders * np.arange(length) * 2 * np.pi / length + phases)).sum(1)
    return np.array([compute_zscore(row) for row in rows], np.float32)
