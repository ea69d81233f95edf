"""A page at the models' resolution, and the refinement of its coarse masks by SAM.

Masks are boolean arrays of the page's `shape`, whose longer side has `_GRID_SIDE` cells.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from shapedex_server.models import sam2
from shapedex_server.runtime.geometry import Box
from shapedex_server.segmentation.figures import LOW_CONFIDENCE_THRESHOLD, Figure
from shapedex_server.segmentation.filters import (
    compute_color_distance,
    compute_depth,
    dilate_image,
    erode_image,
    fill_holes,
    pad_mask,
)
from shapedex_server.segmentation.morphology import find_regions, smooth_region
from shapedex_server.segmentation.patches import compute_patch_tokens, select_largest_component
from shapedex_server.segmentation.pipeline import MAX_WORKING_PIXELS, trace_figure
from shapedex_server.segmentation.window import Window

MODEL_LOCK = threading.Lock()
"""Serialises the pages of a process, because PyTorch uses every core for one."""

MAX_PROMPT_COUNT = 64
"""The maximum number of masks that SAM refines on a page, which bounds its time."""

BACKGROUND_TOLERANCE = 24
"""The maximum difference of a uniform background from its median colour, in levels of any channel."""

EDGE_TOLERANCE = 2
"""The precision of the edge of SAM's mask, in cells."""

MIN_TRUSTED_CONFIDENCE = 0.85
"""Under this confidence, about half of the thresholded outlines of hard images are wrong."""

_GRID_SIDE = 512
_POINT_COUNT = 4
_CROP_MARGIN = 0.3  # Around the coarse masks, as a fraction of the longer side of their bounding box.
_MAX_CROP_FRACTION = 0.6  # A crop with a longer side than this fraction of the page's gains too little resolution.
_MAX_DIFFERENCE_FRACTION = 0.003  # Of the area of two matching masks, beyond the tolerance.
# A logistic regression on 200 masks of field photographs gave this slope and a midpoint of 0.38. Of those, 95% were
# correct, so the midpoint is shifted to a prior of 84% for harder subjects.
_QUALITY_MIDPOINT, _QUALITY_SLOPE = 0.48, 13
_BORDER_COEFFICIENT = 22  # As for thresholded outlines.


@dataclass(frozen=True)
class RefinedMask:
    """SAM's mask for a coarse mask, and the evidence that it is correct, each from 0 to 1."""

    mask: np.ndarray
    agreement: float
    """The IoU with the coarse mask."""
    predicted_iou: float
    """SAM's own estimate."""
    stability: float
    """The IoU of the masks at logits of -1 and 1."""

    @property
    def log_odds(self) -> float:
        """Of the mask being one whole specimen, if the image border does not cut it."""
        return compute_log_odds(self.agreement * self.predicted_iou * self.stability)


class ModelPage:
    """The part of a grey or RGB uint8 `image` in `region`, described by about `patch_count` patches."""

    def __init__(self, image: np.ndarray, region: Box | None, patch_count: int) -> None:
        self.window = window = Window.from_region(image.shape, region).limit_pixels(MAX_WORKING_PIXELS)
        pixels = np.ascontiguousarray(window.extract_array(image))
        self.pixels = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        self.box, self.patch_count = (window.left, window.top, window.width, window.height), patch_count
        height, width = np.ceil(np.array(window.shape) * _GRID_SIDE / max(window.shape)).astype(int).tolist()
        self.shape, self.patch_area = (height, width), height * width / patch_count
        self.patch_side = self.patch_area**0.5

    @cached_property
    def tokens(self) -> np.ndarray:
        return compute_patch_tokens(self.pixels, self.patch_count)

    @cached_property
    def colors(self) -> np.ndarray:
        """The RGB colour of each cell."""
        return cv2.resize(self.pixels, self.shape[::-1], interpolation=cv2.INTER_AREA)

    def resize_field(self, field: np.ndarray) -> np.ndarray:
        """Interpolate `field`, which covers the page at any resolution, to the cells."""
        return cv2.resize(field.astype(np.float32), self.shape[::-1])

    def rasterize_figure(self, figure: Figure) -> np.ndarray:
        """Return the mask of `figure`, whose outline is in the image's pixels."""
        return self.label_figures([figure]) > 0

    def label_figures(self, figures: Sequence[Figure]) -> np.ndarray:
        """Return, for each cell, 1 + the index of the one of `figures` that covers it, or 0."""
        labels = np.zeros(self.shape, np.int32)
        for label, figure in enumerate(figures, 1):
            cv2.fillPoly(
                labels, [((figure.outline - self.box[:2]) / self.box[2:] * self.shape[::-1]).astype(np.int32)], label
            )
        return labels

    def measure_uniformity(self, mask: np.ndarray) -> float:
        """Return the fraction of the cells of `mask` that have its median colour, or 0 if it is empty."""
        if not len(colors := self.colors[mask]):
            return 0
        return float((compute_color_distance(colors[None], np.median(colors, axis=0)) <= BACKGROUND_TOLERANCE).mean())

    def refine_masks(self, coarse_masks: Sequence[np.ndarray]) -> list[RefinedMask]:
        """Return SAM's mask for each of `coarse_masks`, none of which may be empty. The page is encoded once."""
        if not coarse_masks:
            return []
        corners, size = _get_corners(np.any(coarse_masks, axis=0)), np.array(self.shape[::-1])
        margin = int(_CROP_MARGIN * np.ptp(corners, axis=0).max() + self.patch_side)
        corners = np.clip(corners + np.array([[-margin], [margin]]), 0, size)
        if np.ptp(corners, axis=0).max() > _MAX_CROP_FRACTION * _GRID_SIDE:
            corners = np.array([(0, 0), size])
        (left, top), (right, bottom) = corners / size * self.pixels.shape[1::-1]
        pixels = self.pixels[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
        embeddings = sam2.encode_image(np.ascontiguousarray(pixels), sam2.SAM2_FAST)
        crop = np.s_[corners[0, 1] : corners[1, 1], corners[0, 0] : corners[1, 0]]
        return [_refine_mask(embeddings, coarse_mask, crop) for coarse_mask in coarse_masks]

    def trace_mask(self, mask: np.ndarray, log_odds: float, previous: Sequence[Figure] = ()) -> Figure | None:
        """Return the figure of `mask`, or None if it is empty.

        Args:
            mask: The figure's cells.
            log_odds: Of its being one whole specimen, if the image border does not cut it.
            previous: Thresholded figures. One that matches `mask` is returned instead, since it has more detail.
        """
        for figure in previous:
            other = self.rasterize_figure(figure)
            difference = erode_image(other ^ mask, EDGE_TOLERANCE) | other & ~dilate_image(mask, 2 * EDGE_TOLERANCE)
            if np.count_nonzero(difference) <= _MAX_DIFFERENCE_FRACTION * np.count_nonzero(mask):
                return self.assess_figure(figure, log_odds)
        traced = trace_figure(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1.2), "model", box=self.box)
        return traced and self.assess_figure(traced, log_odds)

    def assess_figure(self, figure: Figure, log_odds: float) -> Figure:
        """Return `figure` with the confidence of `log_odds`, reduced by the part of its outline on the border."""
        mask = self.rasterize_figure(figure)
        # With a false border value, erosion also removes the cells that only the border exposes.
        penalty = _BORDER_COEFFICIENT * compute_overlap(mask & ~erode_image(mask, 1, 0), erode_image(mask))
        confidence = float(sam2.to_probability(log_odds - penalty))
        reason = "cut by the image border" if log_odds >= 0 else "the models are uncertain"
        return replace(
            figure, confidence=confidence, review_reason=reason if confidence < LOW_CONFIDENCE_THRESHOLD else None
        )


def compute_log_odds(quality: float) -> float:
    """Return the log-odds that a mask is correct, given the product `quality` of its measures of agreement."""
    return _QUALITY_SLOPE * (quality - _QUALITY_MIDPOINT)


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two boolean masks, or 0 if both are empty."""
    return compute_overlap(first | second, first & second)


def compute_overlap(part: np.ndarray, whole: np.ndarray) -> float:
    """Return the fraction of the boolean mask `part` that lies in `whole`, or 0 if it is empty."""
    return float(np.count_nonzero(part & whole) / (np.count_nonzero(part) or 1))


def smooth_mask(mask: np.ndarray) -> np.ndarray:
    """Return the largest component of `mask` without holes, slits and thin appendages, as thresholding traces it."""
    smoothed = np.zeros_like(mask)
    for region in find_regions(select_largest_component(mask)):
        smooth_region(region)
        smoothed[region.box] = region.mask
    return fill_holes(select_largest_component(smoothed))


def _get_corners(mask: np.ndarray) -> np.ndarray:
    return np.reshape(cv2.boundingRect(mask.view(np.uint8)), (2, 2)).cumsum(axis=0)


def _sample_interior(mask: np.ndarray) -> np.ndarray:
    """Return the `x, y` of `_POINT_COUNT` cells deep in `mask`, by farthest-point sampling."""
    depth = compute_depth(pad_mask(mask))[1:-1, 1:-1]
    cells, points = np.argwhere(depth > 0.4 * depth.max()), [np.unravel_index(depth.argmax(), depth.shape)]
    while len(points) < _POINT_COUNT:
        points.append(cells[np.linalg.norm(cells[:, None] - np.array(points), axis=2).min(axis=1).argmax()])
    return np.array(points)[:, ::-1] + 0.5


def _refine_mask(embeddings: sam2.Embeddings, coarse_mask: np.ndarray, crop: tuple[slice, slice]) -> RefinedMask:
    """Prompt SAM with the box and interior points of `coarse_mask`. `embeddings` are those of the cells `crop`."""
    size, candidates = coarse_mask[crop].shape[::-1], []
    points, corners = _sample_interior(coarse_mask[crop]) / size, _get_corners(coarse_mask[crop]) / size
    logits, predicted_ious = sam2.predict_masks(embeddings, points, np.ones(len(points), bool), corners)
    for field, predicted_iou in zip(logits, predicted_ious.tolist(), strict=True):
        mask = np.zeros_like(coarse_mask)
        mask[crop] = fill_holes(select_largest_component(cv2.resize(field, size) > 0))
        stability = compute_iou(field > 1, field > -1)
        candidates.append(RefinedMask(mask, compute_iou(mask, coarse_mask), predicted_iou, stability))
    best = max(candidates, key=lambda candidate: candidate.agreement * candidate.predicted_iou)
    return replace(best, mask=smooth_mask(best.mask))
