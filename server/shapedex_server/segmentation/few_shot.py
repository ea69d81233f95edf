"""Segmentation by example.

A linear discriminant of DINOv2's patch tokens, fitted to outlined examples, yields a coarse mask of the figures on a
new page. On a uniform background, everything else is erased and the rest is thresholded, which retains thin parts. SAM
refines each coarse mask that thresholding does not account for.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress

import cv2
import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.readers.raster import Raster
from shapedex_server.segmentation.completion import complete_figures
from shapedex_server.segmentation.figures import DroppedComponents, Figure, SegmentationResult
from shapedex_server.segmentation.filters import (
    compute_color_distance,
    dilate_image,
    label_components,
    rasterize_polygon,
    select_components,
)
from shapedex_server.segmentation.model_page import (
    BACKGROUND_TOLERANCE,
    MAX_PROMPT_COUNT,
    MODEL_LOCK,
    ModelPage,
    compute_log_odds,
    compute_overlap,
)
from shapedex_server.segmentation.patches import (
    MIN_FIGURE_PATCHES,
    PAGE_PATCH_COUNT,
    SUBJECT_PATCH_COUNT,
    compute_coverage,
    compute_patch_tokens,
    extend_coverage,
    fit_discriminant,
    score_patches,
)
from shapedex_server.segmentation.pipeline import find_figures, sort_in_reading_order
from shapedex_server.segmentation.settings import TracingSettings

_MASK_SIDE = 512
_MIN_UNIFORMITY = 0.85  # Of the background beside the figures, for thresholding.
_WEAK_SCORE, _STEM_SCORE = -0.5, -0.85  # Of a patch on a figure's edge, and of one that a thin stem crosses.
_MAX_BRANCHED_SOLIDITY = 0.72  # A pressed plant fills about 0.55 of its convex hull, and a butterfly 0.88.
_STEM_CONTRAST = 0.6  # Of Otsu's threshold: a thin stem, or one under mounting tape, has less contrast than a leaf.
_MAX_BRANCHED_QUALITY = 0.71  # The median quality of a correct mask from SAM.
_MIN_AREA_FRACTION = 0.01  # Of the area of the page's largest figure.


def fit_example_weights(examples: Iterable[tuple[np.ndarray, Sequence[np.ndarray]]]) -> tuple[float, ...]:
    """Return the weights, as from `fit_discriminant`, that distinguish the patches of figures from all others.

    Args:
        examples: For each page, its `(height, width, 3)` uint8 RGB pixels and the `(m, 2)` outlines of its figures,
            as fractions of its width and height.
    """
    features, targets = [], []
    for pixels, outlines in examples:
        with MODEL_LOCK:
            tokens = compute_patch_tokens(pixels, SUBJECT_PATCH_COUNT)
        masks = (rasterize_polygon(outline * _MASK_SIDE, (_MASK_SIDE, _MASK_SIDE)) for outline in outlines)
        targets.append(compute_coverage(reduce(np.logical_or, masks), tokens).ravel())
        features.append(tokens.reshape(-1, tokens.shape[2]))
    coverage = np.concatenate(targets)
    if min(coverage.sum(), (1 - coverage).sum()) < MIN_FIGURE_PATCHES:
        raise InvalidInput("the figures of `examples` must cover at least a hundredth of an image, and not all of it")
    # Rounded, so that the same examples yield the same weights, and files are not traced again.
    return tuple(fit_discriminant(np.vstack(features), coverage).round(4).tolist())


def is_branched(outlines: Iterable[np.ndarray]) -> bool:
    """Return whether the `(m, 2)` `outlines` of examples have thin branches, which must then not be removed or cut."""
    polygons = [outline.astype(np.float32) for outline in outlines]
    solidities = [cv2.contourArea(polygon) / cv2.contourArea(cv2.convexHull(polygon)) for polygon in polygons]
    return bool(np.quantile(solidities, 0.25) < _MAX_BRANCHED_SOLIDITY)  # Some plants are a single compact leaf.


def find_figures_by_example(image: np.ndarray, settings: TracingSettings) -> SegmentationResult:
    """Return the figures of a grey or RGB uint8 `image` that resemble those of `settings.example_weights`."""
    page = ModelPage(image, settings.region, SUBJECT_PATCH_COUNT if settings.objects == "one" else PAGE_PATCH_COUNT)
    with MODEL_LOCK:
        if len(settings.example_weights) != page.tokens.shape[2] + 1:
            raise InvalidInput("the collection's examples were fitted with another DINOv2 model: pass `examples` again")
        scores = score_patches(page.tokens, np.array(settings.example_weights))
        figures = _threshold_figures(page, scores, settings)
        remainder = (page.resize_field(scores) > 0) & ~_dilate_figures(page, figures)
        figures += _refine_components(page, remainder, 1 if settings.objects == "one" else MAX_PROMPT_COUNT)
    figures = [
        replace(figure, method="examples")
        for figure in figures
        if np.ptp(figure.outline, axis=0).max() >= (settings.min_size or 0)
    ]
    if settings.objects == "one" and figures:
        figures = [max(figures, key=lambda figure: np.count_nonzero(page.rasterize_figure(figure)))]
    dropped = [] if figures else [DroppedComponents("unlike the examples", 1, [])]
    return SegmentationResult(sort_in_reading_order(figures), dropped)


def _dilate_figures(page: ModelPage, figures: list[Figure]) -> np.ndarray:
    """Return the cells within a patch of `figures`, which is the precision of a coarse mask."""
    return dilate_image(page.label_figures(figures) > 0, int(page.patch_side))


def _threshold_figures(page: ModelPage, scores: np.ndarray, settings: TracingSettings) -> list[Figure]:
    """Return the thresholded figures with positive patch `scores`, or none unless their background is uniform."""
    # The page's own figures are better examples, though in a scene they would also select the background.
    field = page.resize_field(extend_coverage(page.tokens, (scores > 0).astype(np.float32)))
    region = select_components(field > _WEAK_SCORE, page.resize_field(scores) > 0)
    surroundings = dilate_image(region, int(page.patch_side)) & ~region
    if page.measure_uniformity(surroundings) < _MIN_UNIFORMITY:
        return []
    color, coarse_mask = np.median(page.colors[surroundings], axis=0), region & (field > 0)
    if settings.has_branched_examples:
        region = select_components(region | (page.resize_field(scores) > _STEM_SCORE), region)
    pixels = _erase_outside(page, dilate_image(region, int(page.patch_side / 2)), color)
    if settings.has_branched_examples:
        return _trace_branched_figures(page, compute_color_distance(pixels, color), coarse_mask)
    return complete_figures(page, _select_figures(page, find_figures(Raster(pixels), TracingSettings()), coarse_mask))


def _select_figures(page: ModelPage, result: SegmentationResult, coarse_mask: np.ndarray) -> list[Figure]:
    """Return those figures of `result`, found in `page.pixels`, that lie mostly in `coarse_mask`, in image pixels."""
    window = page.window
    figures = [
        replace(each, outline=window.to_image_coordinates(each.outline), hole_area=each.hole_area * window.factor**2)
        for each in result.figures
    ]
    labels = page.label_figures(figures)
    areas, overlaps = (
        np.bincount(cells, minlength=len(figures) + 1)[1:] for cells in (labels.ravel(), labels[coarse_mask])
    )
    return list(compress(figures, (2 * overlaps > areas) & (areas > _MIN_AREA_FRACTION * overlaps.max(initial=0))))


def _erase_outside(page: ModelPage, domain: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return the page's pixels with nothing outside the mask `domain` but the background, which is near `color`."""
    is_foreground = dilate_image(compute_color_distance(page.colors, color) > BACKGROUND_TOLERANCE, 2)
    # Normalised convolution interpolates the background, and tends to `color` far from any of it.
    weights = np.dstack([~is_foreground & ~domain] * 3).astype(np.float32)
    kernel_size = (2 * int(page.patch_side) + 1,) * 2
    background = (cv2.blur(page.colors * weights, kernel_size) + 0.01 * color) / (cv2.blur(weights, kernel_size) + 0.01)
    size = page.pixels.shape[1::-1]
    is_erased = cv2.resize((is_foreground & ~domain).view(np.uint8), size)
    return cv2.copyTo(cv2.resize(np.rint(background).astype(np.uint8), size), is_erased, page.pixels.copy())


def _trace_branched_figures(page: ModelPage, contrast: np.ndarray, coarse_mask: np.ndarray) -> list[Figure]:
    """Return the components of high uint8 `contrast` in `coarse_mask`, with their thin parts.

    One is confident if the figures account for its part of `coarse_mask`, and a lower threshold adds little to them.
    """
    contrast = cv2.GaussianBlur(contrast, (0, 0), 1)
    threshold = max(_STEM_CONTRAST * cv2.threshold(contrast, 0, 255, cv2.THRESH_OTSU)[0], BACKGROUND_TOLERANCE)
    result = find_figures(Raster(contrast), TracingSettings(), (contrast > threshold).view(np.uint8))
    figures, assessed = _select_figures(page, result, coarse_mask), []
    coarse_vicinity, fine_vicinity = _dilate_figures(page, figures), dilate_image(page.label_figures(figures) > 0, 2)
    low_contrast_mask = coarse_mask & (page.resize_field(contrast) > threshold / 2)
    for figure in figures:
        component = select_components(coarse_mask, page.rasterize_figure(figure))
        stability = compute_overlap(component & low_contrast_mask, fine_vicinity)
        quality = compute_overlap(component, coarse_vicinity) * stability
        assessed.append(page.assess_figure(figure, compute_log_odds(_MAX_BRANCHED_QUALITY * quality**2)))
    return assessed


def _refine_components(page: ModelPage, coarse_mask: np.ndarray, max_count: int) -> list[Figure]:
    """Return SAM's figures for the `max_count` largest components of `coarse_mask`."""
    labels, label_count = label_components(coarse_mask)
    areas = np.bincount(labels[coarse_mask], minlength=label_count) / page.patch_area
    order = np.argsort(-areas, kind="stable")[:max_count]
    figures, is_assigned = [], np.zeros_like(coarse_mask)
    for refined in page.refine_masks([labels == label for label in order if areas[label] >= MIN_FIGURE_PATCHES]):
        if compute_overlap(refined.mask, is_assigned) < 0.5:  # SAM may have included it in a larger figure.
            figures.append(page.trace_mask(refined.mask & ~is_assigned, refined.log_odds))
            is_assigned |= refined.mask
    return [figure for figure in figures if figure]
