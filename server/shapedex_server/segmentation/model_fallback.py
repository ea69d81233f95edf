"""The stage after thresholding: the models segment a page that has a low-confidence result.

On a uniform background they complete the figures. On any other they find the main subject.
"""

import os
from dataclasses import replace

import numpy as np

from shapedex_proto.common.errors import InvalidInput, Unavailable
from shapedex_server.models.loading import is_vision_installed
from shapedex_server.segmentation.completion import complete_figures, has_uncertain_figure
from shapedex_server.segmentation.figures import Figure, SegmentationResult
from shapedex_server.segmentation.model_page import MIN_TRUSTED_CONFIDENCE, MODEL_LOCK, ModelPage, compute_overlap
from shapedex_server.segmentation.patches import (
    MIN_FIGURE_PATCHES,
    PAGE_PATCH_COUNT,
    SUBJECT_PATCH_COUNT,
    find_salient_patches,
)
from shapedex_server.segmentation.pipeline import sort_in_reading_order
from shapedex_server.segmentation.settings import TracingSettings

FALLBACK_VARIABLE = "SHAPEDEX_MODEL_FALLBACK"

_MIN_BACKGROUND_FRACTION, _MIN_UNIFORMITY = 0.25, 0.7  # Of a plate or a sheet.
_SCENE_PRIOR = 0.45  # The probability that a scene's subject is a specimen, unless objects="one" asserts it.


def is_fallback_enabled() -> bool:
    """Return whether the `vision` extra is installed, and `FALLBACK_VARIABLE` is not "off"."""
    if (value := os.environ.get(FALLBACK_VARIABLE) or "on") not in ("on", "off"):
        raise InvalidInput(f'{FALLBACK_VARIABLE} must be "on" or "off", got {value!r}')
    return value == "on" and is_vision_installed()


def needs_fallback(result: SegmentationResult, settings: TracingSettings) -> bool:
    """Return whether the models may improve `result`, which `find_figures` returned for `settings`."""
    if any(figure.method != "threshold" for figure in result.figures):  # Masks and silhouettes are exact.
        return False
    is_uncertain = settings.objects == "one" and any(
        figure.confidence < MIN_TRUSTED_CONFIDENCE for figure in result.figures
    )
    return result.is_low_confidence or is_uncertain


def apply_fallback(image: np.ndarray, settings: TracingSettings, result: SegmentationResult) -> SegmentationResult:
    """Return `result` with the figures that the models improve. No model is loaded unless it can improve one.

    Args:
        image: The grey or RGB uint8 pixels.
        settings: Those that `result` was found with.
        result: A result for which `needs_fallback` is true.
    """
    page, figures = ModelPage(image, settings.region, PAGE_PATCH_COUNT), result.figures
    is_background = page.label_figures(figures) == 0
    is_sheet = (
        is_background.mean() > _MIN_BACKGROUND_FRACTION and page.measure_uniformity(is_background) > _MIN_UNIFORMITY
    )
    try:
        with MODEL_LOCK:
            if not (is_sheet and figures) or (settings.objects == "one" and result.is_low_confidence):
                figures = _add_subject(ModelPage(image, settings.region, SUBJECT_PATCH_COUNT), figures, settings)
            elif has_uncertain_figure(page, figures):
                figures = complete_figures(page, figures)
    except Unavailable as error:
        raise Unavailable(f"{error}, or set {FALLBACK_VARIABLE}=off to accept the outlines found without it") from None
    dropped = [group for group in result.dropped if not (figures and group.reason == "no plain ground")]
    return SegmentationResult(sort_in_reading_order(figures), dropped)


def _add_subject(page: ModelPage, figures: list[Figure], settings: TracingSettings) -> list[Figure]:
    """Return `figures` with the main subject of `page` in place of the less confident ones that it supersedes."""
    coarse_mask = page.resize_field(find_salient_patches(page.tokens)) > 0.5
    if np.count_nonzero(coarse_mask) < MIN_FIGURE_PATCHES * page.patch_area:
        return figures
    [refined] = page.refine_masks([coarse_mask])
    subject = page.trace_mask(refined.mask, refined.log_odds, figures)
    if not subject or np.ptp(subject.outline, axis=0).max() < (settings.min_size or 0):
        return figures
    if settings.objects == "one":
        return [max([*figures, subject], key=lambda figure: figure.confidence)]
    others = []
    for figure in figures:
        if compute_overlap(page.rasterize_figure(figure), refined.mask) < 0.1:
            others.append(figure)
        elif not figure.review_reason:
            return figures
    in_scene = replace(subject, confidence=_SCENE_PRIOR * subject.confidence, review_reason="part of a scene")
    return figures if subject.review_reason else [*others, in_scene]
