"""Completion of thresholded figures that lack a low-contrast part.

The patches that resemble the page's own figures yield the extent of each, and SAM traces that coarse mask.
"""

from dataclasses import replace
from operator import itemgetter

import cv2
import numpy as np

from shapedex_server.segmentation.figures import Figure
from shapedex_server.segmentation.filters import dilate_image, erode_image, label_by_nearest, select_components
from shapedex_server.segmentation.model_page import (
    EDGE_TOLERANCE,
    MAX_PROMPT_COUNT,
    MIN_TRUSTED_CONFIDENCE,
    ModelPage,
    RefinedMask,
    compute_overlap,
    smooth_mask,
)
from shapedex_server.segmentation.patches import MIN_FIGURE_PATCHES, compute_coverage, extend_coverage

_TOUCHING_REASON = "may be touching specimens"

IRREPARABLE_REASONS = ("cut by the image border", "may be a label or a scale", _TOUCHING_REASON)
"""The review reasons that a more complete outline does not resolve."""

_MIN_COMPLETE_FRACTION = 0.75  # A figure that fills less of its coarse mask lacks a part, whatever its confidence.
_MIN_GROWTH = 0.04  # The fraction of its area that SAM must add, beyond the edge, to replace a confident figure.
_MIN_MAIN_FRACTION = 0.8  # Of the area of all fragments of a specimen, for the largest.
_MIN_RECTANGLE_EXTENT = 0.85  # Of its bounding box, of which an ellipse fills 0.79.
_MIN_RESEMBLANCE = 0.7  # The cosine similarity of a specimen's mean token to that of all figures of its page.


def has_uncertain_figure(page: ModelPage, figures: list[Figure]) -> bool:
    """Return whether one of `figures` may lack a part and is large enough for the patches of `page`. No model runs."""
    uncertain = (figure for figure in figures if figure.review_reason not in (None, *IRREPARABLE_REASONS))
    areas = (np.count_nonzero(page.rasterize_figure(figure)) for figure in uncertain)
    return any(area >= MIN_FIGURE_PATCHES * page.patch_area for area in areas)


def complete_figures(page: ModelPage, figures: list[Figure]) -> list[Figure]:
    """Return `figures`, from a `page` with a uniform background, with missing parts added and fragments merged."""
    labels, groups = page.label_figures(figures), []
    areas = np.bincount(labels.ravel(), minlength=len(figures) + 1)[1:]
    for coarse_mask in _find_coarse_masks(page, labels > 0):
        members = (np.setdiff1d(labels[coarse_mask], 0) - 1).tolist()
        largest = figures[index := max(members, key=areas.__getitem__)]
        is_incomplete = areas[index] < _MIN_COMPLETE_FRACTION * np.count_nonzero(coarse_mask)
        is_uncertain = largest.confidence < MIN_TRUSTED_CONFIDENCE and largest.review_reason not in IRREPARABLE_REASONS
        reasons = [figures[index].review_reason for index in members]
        if (is_incomplete or is_uncertain) and reasons.count(None) <= 1 and _TOUCHING_REASON not in reasons:
            groups.append((largest.confidence, coarse_mask, members))
    groups, replacements = sorted(groups, key=itemgetter(0))[:MAX_PROMPT_COUNT], dict[int, Figure | None]()
    for (*_, members), refined in zip(groups, page.refine_masks([group[1] for group in groups]), strict=True):
        members = [index for index in members if compute_overlap(labels == index + 1, refined.mask) > 0.5]
        others = dilate_image((labels > 0) & ~np.isin(labels - 1, members), EDGE_TOLERANCE)
        refined = replace(refined, mask=refined.mask & ~others)
        if members and (figure := _merge_figures(page, [figures[index] for index in members], refined)):
            replacements |= dict.fromkeys(members) | {members[0]: figure}
    return [result for index, figure in enumerate(figures) if (result := replacements.get(index, figure))]


def _merge_figures(page: ModelPage, members: list[Figure], refined: RefinedMask) -> Figure | None:
    """Return the union of the thresholded `members` and SAM's mask `refined`, or None if it is no improvement."""
    labels = page.label_figures(members)
    mask, areas = smooth_mask(refined.mask | (labels > 0)), np.bincount(labels.ravel())[1:]
    growth = compute_overlap(mask, erode_image(mask & (labels == 0), EDGE_TOLERANCE))
    # Members of similar size with no missing part between them are touching specimens, not fragments of one.
    is_cluster = areas.max() < _MIN_MAIN_FRACTION * areas.sum()
    is_confident = all(member.review_reason is None for member in members)
    needs_growth = is_cluster or all(member.review_reason in (None, *IRREPARABLE_REASONS) for member in members)
    if _is_embedded_image(mask) or (needs_growth and growth < _MIN_GROWTH):
        return None
    # A member's cells outside SAM's mask may be a shadow.
    agreement = refined.agreement * compute_overlap(mask, dilate_image(refined.mask, EDGE_TOLERANCE)) ** 2
    figure = page.trace_mask(mask, replace(refined, agreement=agreement).log_odds, members)
    min_confidence = min(member.confidence for member in members)
    return figure if figure and (is_confident or figure.confidence > min_confidence) else None


def _is_embedded_image(mask: np.ndarray) -> bool:
    """Return whether `mask` is a rectangle or fills half its page, as a printed scene does."""
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    return bool(np.count_nonzero(mask) > min(_MIN_RECTANGLE_EXTENT * width * height, mask.size / 2))


def _find_coarse_masks(page: ModelPage, is_figure: np.ndarray) -> list[np.ndarray]:
    """Return a mask for each specimen that the mask `is_figure` covers at least in part.

    A region that resembles the figures is divided at its necks, but never within a figure.
    """
    # Self-training includes the patches on an edge, and so dilates a figure by about `radius`.
    coverage, radius = compute_coverage(is_figure, page.tokens), int(page.patch_side / 4)
    scores = extend_coverage(page.tokens, coverage)
    coarse_mask = erode_image(page.resize_field(scores) > 0, radius, 0) | is_figure
    cores = erode_image(coarse_mask, 3 * radius, 0)
    seeds = select_components(cores | is_figure, cores & is_figure)
    if not seeds.any() or (scores > 0).all():
        return []
    labels, masks = label_by_nearest(seeds), []
    centred = page.tokens - page.tokens[scores <= 0].mean(axis=0)
    typical = np.tensordot(coverage, centred)
    for label in range(1, labels.max() + 1):
        mask = select_components(coarse_mask & (labels == label), seeds)
        token = np.tensordot(compute_coverage(mask, page.tokens), centred)
        if token @ typical > _MIN_RESEMBLANCE * np.linalg.norm(token) * np.linalg.norm(typical):
            masks.append(mask)
    return masks
