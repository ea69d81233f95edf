"""Shape queries by brute force in float64, directly from their definitions."""

import numpy as np


def normalize_series(raw_series, normalization="mean", length=None):
    """Return the rows of `raw_series`, resampled to `length` and normalised by their "mean" or "zscore"."""
    raw_series = np.atleast_2d(np.asarray(raw_series, "f8"))
    raw_length = raw_series.shape[1]
    positions = np.arange(length or raw_length) * raw_length / (length or raw_length)
    series = np.array([np.interp(positions, np.arange(raw_length), row, period=raw_length) for row in raw_series])
    mean, deviation = series.mean(1, keepdims=True), series.std(1, keepdims=True)
    if normalization == "mean":
        return series / mean - 1
    return np.where(deviation > 1e-9 * abs(mean), (series - mean) / np.maximum(deviation, 1e-300), 0)


def resample_outline(outline, length):
    """Return complex points at equal arc length, centred on the perimeter, clockwise on screen from the farthest."""
    contour = outline[:, 0] + 1j * outline[:, 1]
    if (contour.conj() * np.roll(contour, -1)).imag.sum() < 0:
        contour = contour[::-1]
    edge_lengths = abs(np.roll(contour, -1) - contour)
    contour = contour - ((contour + np.roll(contour, -1)) / 2 * edge_lengths).sum() / edge_lengths.sum()
    contour = np.roll(contour, -abs(contour).argmax())
    contour = np.r_[contour, contour[0]]
    arc_lengths = np.r_[0, np.cumsum(abs(np.diff(contour)))]
    return np.interp(np.arange(length) * arc_lengths[-1] / length, arc_lengths, contour)


def generate_transforms(series, mirror):
    """Return every shift of `series`, then every shift of its reverse if `mirror`."""
    sides = [series, series[::-1]] if mirror else [series]
    return np.array([np.roll(side, shift) for side in sides for shift in range(len(series))])


def compute_distances(left, right, mirror=True):
    """Return the matrix of minimum root-mean-square differences."""
    rows = [np.sqrt(((generate_transforms(a, mirror)[:, None] - right) ** 2).mean(2).min(0)) for a in left]
    return np.reshape(rows, (len(left), len(right)))


def compute_angles(a, b, mirror):
    """Return the rotation of outline `a` onto `b`, both low-pass filtered to four harmonics, at each transform."""

    def filter_points(points):
        spectrum = np.fft.fft(points)
        spectrum[0] = spectrum[5:-4] = 0
        return np.fft.ifft(spectrum)

    transforms = generate_transforms(filter_points(a), mirror)
    transforms[len(a) :] = -transforms[len(a) :].conj()
    return -np.degrees(np.angle((transforms.conj() * filter_points(b)).sum(1)))


def compute_limited_distances(left, right, max_rotation, mirror=True):
    """Return the distances between resampled outlines within `max_rotation`; infinite where no transform is."""
    matrix = np.empty((len(left), len(right)))
    for i, a in enumerate(left):
        transforms = generate_transforms(normalize_series(abs(a))[0], mirror)
        for j, b in enumerate(right):
            distances = np.sqrt(((transforms - normalize_series(abs(b))[0]) ** 2).mean(1))
            matrix[i, j] = distances[abs(compute_angles(a, b, mirror)) <= max_rotation].min(initial=np.inf)
    return matrix


def rank_pairs(matrix, k=None, threshold=np.inf, upper=False):
    """Return `(row, column, distance)` by distance, row and column. With `upper`, only of the upper triangle."""
    is_selected = np.isfinite(matrix) & (matrix <= threshold)
    rows, columns = np.nonzero(np.triu(is_selected, 1) if upper else is_selected)
    distances = matrix[rows, columns].round(9)
    order = np.lexsort((columns, rows, distances))[:k]
    return list(zip(rows[order], columns[order], distances[order], strict=True))


def find_motifs(matrix, threshold):
    """Return `(centre, set of members)`, repeatedly assigning to the row with the most unassigned neighbours."""
    adjacency, motifs = (matrix <= threshold) & ~np.eye(len(matrix), dtype=bool), []
    while adjacency.any():
        centre = adjacency.sum(1).argmax()
        members = np.flatnonzero(adjacency[centre])
        motifs.append((centre, set(members)))
        adjacency[[centre, *members]] = adjacency[:, [centre, *members]] = False
    return motifs


def find_linked_motifs(matrix, threshold):
    """Return `(lowest row, set of the others)` for each connected component, the largest first."""
    closure = (matrix <= threshold) | np.eye(len(matrix), dtype=bool)
    for _ in range(len(matrix).bit_length()):
        closure = closure.astype(np.float32) @ closure > 0
    components = {tuple(np.flatnonzero(row)) for row in closure if row.sum() > 1}
    return [(rows[0], set(rows[1:])) for rows in sorted(components, key=lambda rows: (-len(rows), rows[0]))]


def find_discords(matrix):
    """Return `(row, distance to its nearest neighbour)`, the farthest first."""
    distances = np.where(np.eye(len(matrix), dtype=bool), np.inf, matrix).min(1)
    discords = [(row, distance) for row, distance in enumerate(distances) if distance < np.inf]
    return sorted(discords, key=lambda discord: (-discord[1], discord[0]))
