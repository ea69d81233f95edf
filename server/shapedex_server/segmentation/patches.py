"""Coarse masks from DINOv2's patch tokens, which are `(rows, columns, d)` arrays.

A patch's score is 1 for the mean patch of a figure and -1 for the mean patch of the background.
"""

import cv2
import numpy as np

from shapedex_server.models.dinov2 import PATCH_SIZE, compute_tokens
from shapedex_server.segmentation.filters import label_components

SUBJECT_PATCH_COUNT, PAGE_PATCH_COUNT = 576, 1200
"""The number of patches for an image with one figure, and with any number."""

MIN_FIGURE_PATCHES = 4

_MAX_GRID_SIDE = 96
# Added to the variance of each token dimension, which is about 3. Labels with missing parts need the second value.
_EXAMPLE_SHRINKAGE, _ADAPTATION_SHRINKAGE = 10.0, 30.0
_ADAPTATION_ROUND_COUNT = 4
_MIN_SIMILARITY = 0.3  # Patches with a lower cosine similarity have no affinity.
_CENTRE_SIGMA = 0.25  # Of the prior on a subject's position, as a fraction of each side.
_MAX_SUBJECT_FRACTION = 0.85


def compute_patch_tokens(pixels: np.ndarray, patch_count: int) -> np.ndarray:
    """Return the tokens of about `patch_count` square patches of `(height, width, 3)` uint8 RGB `pixels`."""
    size = np.array(pixels.shape[1::-1])
    grid_size = np.clip(np.rint(size * np.sqrt(patch_count / size.prod())), 2, _MAX_GRID_SIDE).astype(int)
    interpolation = cv2.INTER_AREA if size[0] > grid_size[0] * PATCH_SIZE else cv2.INTER_CUBIC
    resized = cv2.resize(pixels, (grid_size * PATCH_SIZE).tolist(), interpolation=interpolation)
    return compute_tokens(resized[None])[1][0]


def compute_coverage(mask: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the `(rows, columns)` fraction of each patch of `tokens` that the image's boolean `mask` covers."""
    return cv2.resize(mask.astype(np.float32), tokens.shape[1::-1], interpolation=cv2.INTER_AREA)


def fit_discriminant(tokens: np.ndarray, coverage: np.ndarray, shrinkage: float = _EXAMPLE_SHRINKAGE) -> np.ndarray:
    """Return the `(d + 1,)` weights and intercept of a ridge regression of `coverage` on `tokens`, scaled to scores.

    Args:
        tokens: `(…, d)` patch tokens.
        coverage: The fraction of each patch that is part of a figure. It must not be constant.
        shrinkage: The ridge penalty.
    """
    features, targets = tokens.reshape(-1, tokens.shape[-1]), coverage.ravel()
    centred = features - features.mean(axis=0)
    covariance = centred.T @ centred / len(centred) + shrinkage * np.eye(features.shape[1])
    weights = np.linalg.solve(covariance, centred.T @ targets / len(centred))
    projections, is_figure = features @ weights, targets > (targets.min() + targets.max()) / 2
    high, low = projections[is_figure].mean(), projections[~is_figure].mean()
    return np.append(2 * weights, -high - low) / (high - low)


def score_patches(tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the `(rows, columns)` scores of `tokens` under the result `weights` of `fit_discriminant`."""
    return tokens @ weights[:-1] + weights[-1]


def extend_coverage(tokens: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return scores that are also positive for the patches that resemble those in `coverage`, by self-training."""
    scores = 2 * coverage - 1
    for _ in range(_ADAPTATION_ROUND_COUNT):
        if np.ptp(targets := np.maximum(coverage, scores > 0)) > 0.5:
            scores = score_patches(tokens, fit_discriminant(tokens, targets, _ADAPTATION_SHRINKAGE))
    return scores


def find_salient_patches(tokens: np.ndarray) -> np.ndarray:
    """Return the boolean `(rows, columns)` mask of the main subject.

    The candidates are the clusters of an average-linkage tree of the tokens. A cluster is salient if it has little
    affinity with the other patches, is central, and avoids the border. Its mean similarity must also be high, which
    that of a specimen together with its support is not.
    """
    from scipy.cluster.hierarchy import linkage

    shape, features = tokens.shape[:2], tokens.reshape(-1, tokens.shape[2])
    features = features / np.linalg.norm(features, axis=1, keepdims=True)
    similarity, clusters = features @ features.T, list(np.eye(len(features), dtype=bool))
    distances = (1 - similarity[np.triu_indices_from(similarity, 1)]).clip(0)
    for first, second in linkage(distances, "average")[:, :2].astype(int):
        clusters.append(clusters[first] | clusters[second])
    masks = np.array(
        [
            select_largest_component(cluster.reshape(shape), connectivity=4).ravel()
            for cluster in clusters
            if 1 < np.count_nonzero(cluster) < _MAX_SUBJECT_FRACTION * len(features)
        ],
        np.float32,
    )
    affinity = (similarity - _MIN_SIMILARITY).clip(0) ** 2
    cohesion = (masks @ affinity * masks).sum(axis=1) / (masks @ affinity.sum(axis=1))
    homogeneity = (masks @ similarity * masks).sum(axis=1) / masks.sum(axis=1) ** 2
    y, x = np.meshgrid(*((np.arange(side) + 0.5) / side - 0.5 for side in shape), indexing="ij")
    prior, is_border = np.exp(-(x**2 + y**2) / (2 * _CENTRE_SIGMA**2)).ravel(), np.ones(shape, bool)
    is_border[1:-1, 1:-1] = False
    border_fraction = masks @ is_border.ravel() / is_border.sum()
    saliency = cohesion**3 * homogeneity * np.sqrt(masks @ prior) * (1 - border_fraction) ** 4
    return masks[saliency.argmax()].reshape(shape) > 0


def select_largest_component(mask: np.ndarray, connectivity: int = 8) -> np.ndarray:
    """Return the largest component of a boolean `mask`, whose pixels have `connectivity` 4 or 8."""
    labels = label_components(mask, connectivity)[0]
    return mask & (labels == np.bincount(labels[mask], minlength=1).argmax())
