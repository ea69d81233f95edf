"""The DTW and elastic distances, directly from their definitions."""

import numpy as np


def compute_dtw_by_shift(a, b, window):
    """Return the banded DTW distance of `np.roll(a, shift)` and `b`, for every shift."""
    length = len(a)
    shifted = np.array([np.roll(a, shift) for shift in range(length)], np.float64)
    table = np.full((length + 1, length + 1, length), np.inf)
    table[0, 0] = 0
    for i in range(length):
        for j in range(max(0, i - window), min(length, i + window + 1)):
            previous = np.min([table[i, j], table[i, j + 1], table[i + 1, j]], axis=0)
            table[i + 1, j + 1] = previous + (shifted[:, i] - b[j]) ** 2
    return np.sqrt(table[length, length] / length)


def compute_dtw(a, b, window, mirror=True):
    return min(compute_dtw_by_shift(side, b, window).min() for side in ([a, a[::-1]] if mirror else [a]))


def standardize_points(points):
    points = points - points.mean()
    return points / np.sqrt(np.mean(abs(points) ** 2))


def compute_perimeter(points):
    return abs(np.roll(points, 1) - points).sum()


def compute_descriptor(points):
    """Return the `(64, 16)` descriptor of 256 complex points. Each point's channels have a norm of at most 1."""
    z = standardize_points(points)
    tangent = sum(weight * (np.roll(z, -k) - np.roll(z, k)) for k, weight in enumerate([0.65, 0.68, 0.38, 0.13], 1))
    rotation = tangent.conj() / abs(tangent)
    edges, differences = (np.roll(z, -1) - np.roll(z, 1)) / 2, z - z[:, None]

    def compute_chords(offset):
        return (np.roll(z, -offset) - z) * rotation

    def compute_area_invariant(radius):
        return ((differences.conj() * edges).imag / (abs(differences) ** 2 + radius**2)).sum(1) / (2 * np.pi)

    normal = [compute_chords(offset).imag for offset in (6, -6, 24, -24, 40, -40, 96, -96)]
    tangential = [compute_chords(offset).real for offset in (24, -24, 52, -52)]
    areas = [compute_area_invariant(radius) for radius in (0.25, 0.5)]
    channels = np.array([*normal, *tangential, *areas, abs(z), (z * rotation).real]).T[::4]
    channels -= 0.8 * channels.mean(0)
    weights = np.array([1.4] * 2 + [1] * 6 + [0.6] * 4 + [1.25] * 2 + [0.7] * 2)
    channels *= weights / np.linalg.norm(weights) / (np.sqrt((channels**2).mean(0)) + 0.007)
    return channels / np.sqrt((channels**2).sum(1, keepdims=True) + 0.5**2)


def close_gaps(points):
    """Return the shortest path around the outline that may use the chords of gaps, resampled to 256 points."""
    contour = np.r_[standardize_points(points), standardize_points(points)[0]]
    areas = np.r_[0, np.cumsum((contour[:-1].conj() * contour[1:]).imag)]
    costs, paths = [0.0], [[0]]
    for end in range(1, 257):
        options = [(costs[-1] + abs(contour[end] - contour[end - 1]), end - 1)]
        for start in np.flatnonzero(abs(contour[:end] - contour[end]) < 0.2):
            is_concave = areas[end] - areas[start] + (contour[end].conj() * contour[start]).imag < 0
            if is_concave and 3 <= end - start <= 128:
                options.append((costs[start] + 4.5 * abs(contour[end] - contour[start]), start))
        cost, start = min(options)
        costs.append(cost)
        paths.append([*paths[start], end])
    if len(paths[-1]) == 257:
        return points
    contour = contour[paths[-1]]
    arc_lengths = np.r_[0, np.cumsum(abs(np.diff(contour)))]
    return np.interp(np.arange(256) * arc_lengths[-1] / 256, arc_lengths, contour)


def compute_alignment_cost(a, b):
    """Return the mean cost of the best alignment of two descriptors, over 16 starts."""
    costs = np.stack([((a[:, None] - np.roll(b, -start, 0)) ** 2).sum(2) for start in range(0, 64, 4)], axis=2)
    costs = np.minimum(costs, 0.7)
    table = np.full((65, 65, 16), np.inf)
    table[0, 0] = 0
    for i in range(64):
        for j in range(max(0, i - 8), min(64, i + 9)):
            warped = np.minimum(table[i, j + 1], table[i + 1, j]) + costs[i, j] + 0.2
            table[i + 1, j + 1] = np.minimum(table[i, j] + 2 * costs[i, j], warped)
    return table[64, 64].min() / 128


def compute_elastic_distance(a, b, mirror=True):
    """Return the elastic distance of two outlines of 256 complex points, each starting at its farthest point."""

    def compute_cost(a, b):
        sides = [b, np.roll(b[::-1], 1).conj()] if mirror else [b]
        perimeter = (compute_perimeter(standardize_points(a)) + compute_perimeter(standardize_points(b))) / (4 * np.pi)
        cost = min(compute_alignment_cost(compute_descriptor(a), compute_descriptor(side)) for side in sides)
        return cost / np.sqrt(perimeter)

    lower_cost, higher_cost = sorted([compute_cost(a, b), 1.15 * compute_cost(close_gaps(a), close_gaps(b))])
    return np.sqrt(0.9 * lower_cost + 0.1 * higher_cost)
