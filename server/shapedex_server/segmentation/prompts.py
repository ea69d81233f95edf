"""Segmentation of the one figure that points or a box indicate: by SAM if it is installed, and otherwise by GrabCut."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.models import sam2
from shapedex_server.models.loading import is_vision_installed
from shapedex_server.segmentation.filters import dilate_image, erode_image, label_components, rasterize_polygon
from shapedex_server.segmentation.model_page import compute_iou
from shapedex_server.segmentation.pipeline import trace_figure

_GRABCUT_SIDE, _GRABCUT_ITERATION_COUNT = 320, 3
_MODEL_SIDE = 768  # of the array that a model's mask is traced on
_MARGIN = 0.15  # around the figure, as a fraction of its longer side
_SEED_RADIUS = 3  # of a point, in working pixels


@dataclass(frozen=True)
class Prompt:
    """The location of a figure. Coordinates are `x, y` in the pixels of the image."""

    points: np.ndarray
    """`(n, 2)`."""
    is_positive: np.ndarray
    """`(n,)` booleans: whether each point is on the figure."""
    corners: np.ndarray | None = None
    """The `(2, 2)` top-left and bottom-right corners of a box around the figure."""
    previous_outline: np.ndarray | None = None
    """The `(m, 2)` outline that is being corrected."""


@dataclass(frozen=True)
class PromptableImage:
    """An image that caches its embeddings between prompts."""

    pixels: np.ndarray
    """`(height, width, 3)` uint8 RGB, at any resolution."""
    size: np.ndarray
    """The `(width, height)` that coordinates refer to."""

    @cached_property
    def embeddings(self) -> sam2.Embeddings:
        return sam2.encode_image(self.pixels)


@dataclass(frozen=True)
class _Grid:
    """A working array of `shape`, `(height, width)`, that covers `extent` pixels of the image from `origin`."""

    origin: np.ndarray
    extent: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def from_points(cls, points: np.ndarray, image_size: np.ndarray, side: int) -> _Grid:
        """Return the grid around the `(n, 2)` `points` whose longer side has `side` cells."""
        margin = _MARGIN * np.ptp(points, axis=0).max() + 2
        origin = np.clip(points.min(axis=0) - margin, 0, image_size - 1)
        extent = np.clip(points.max(axis=0) + margin, origin + 1, image_size) - origin
        width, height = np.ceil(extent * side / extent.max()).astype(int).tolist()
        return cls(origin, extent, (height, width))

    def to_cells(self, points: np.ndarray) -> np.ndarray:
        """Return the `(n, 2)` column and row of the cell nearest to each of `points`, which are in image pixels."""
        cells = (points - self.origin) / self.extent * self.shape[::-1]
        return np.clip(cells, 0, np.array(self.shape[::-1]) - 1).astype(np.int32)

    def resample_array(self, array: np.ndarray, image_size: np.ndarray) -> np.ndarray:
        """Return the grid's part of `array`, which covers the whole image at any resolution."""
        scale = array.shape[1::-1] / image_size
        step = self.extent / self.shape[::-1] * scale
        transform = np.c_[np.diag(step), self.origin * scale + step / 2 - 0.5]
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(array, transform, self.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def rasterize_polygon(self, polygon: np.ndarray) -> np.ndarray:
        return rasterize_polygon(self.to_cells(polygon), self.shape)


def segment_prompt(image: PromptableImage, prompt: Prompt) -> np.ndarray:
    """Return the `(m, 2)` outline of the figure that `prompt` indicates on `image`."""
    grid, probability = (_segment_with_sam if is_vision_installed() else _segment_with_grabcut)(image, prompt)
    labels = label_components(probability > 0.5)[0]
    columns, rows = grid.to_cells(prompt.points[prompt.is_positive]).T
    if len(selected_labels := np.setdiff1d(labels[rows, columns], 0)):
        probability = np.where(np.isin(labels, [0, *selected_labels]), probability, 0)
    if not (figure := trace_figure(probability, "manual", box=(*grid.origin, *grid.extent))):
        raise InvalidInput("no figure was found at the prompt: add `positive_points` on it, or pass its `outline`")
    return figure.outline


def _segment_with_sam(image: PromptableImage, prompt: Prompt) -> tuple[_Grid, np.ndarray]:
    corners, previous = prompt.corners, prompt.previous_outline
    if corners is None and previous is not None and not prompt.is_positive.any():
        corners = np.array([previous.min(axis=0), previous.max(axis=0)])
    logits, scores = sam2.predict_masks(
        image.embeddings,
        prompt.points / image.size,
        prompt.is_positive,
        None if corners is None else corners / image.size,
    )
    masks, page = logits > 0, _Grid(np.zeros(2), image.size, logits.shape[1:])
    # A point is ambiguous between a part and the whole, which the previous outline resolves.
    if previous is not None and prompt.corners is None:
        scores = scores + [compute_iou(mask, page.rasterize_polygon(previous)) for mask in masks]
    columns, rows = page.to_cells(prompt.points).T
    best = np.lexsort((scores, (masks[:, rows, columns] == prompt.is_positive).sum(axis=1)))[-1]
    cells = np.argwhere(masks[best])[:, ::-1] if masks[best].any() else np.zeros((1, 2))
    bounds = np.array([cells.min(axis=0), cells.max(axis=0) + 1]) / page.shape[::-1] * image.size
    grid = _Grid.from_points(bounds, image.size, _MODEL_SIDE)
    return grid, sam2.to_probability(grid.resample_array(logits[best], image.size))


def _segment_with_grabcut(image: PromptableImage, prompt: Prompt) -> tuple[_Grid, np.ndarray]:
    positive_points = prompt.points[prompt.is_positive]
    region = prompt.previous_outline
    if prompt.corners is not None:
        (left, top), (right, bottom) = prompt.corners
        region = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    # A missing part extends beyond its positive point by an unknown distance.
    center = positive_points if region is None else region.mean(axis=0)
    bounds = [np.zeros(2), image.size] if region is None else [region, center + 2 * (positive_points - center)]
    grid = _Grid.from_points(np.vstack(bounds), image.size, _GRABCUT_SIDE)
    pixels = grid.resample_array(_downsample_pixels(image, grid), image.size)
    labels = np.full(grid.shape, cv2.GC_PR_BGD if prompt.corners is None else cv2.GC_BGD, np.uint8)
    if region is not None:
        is_inside = grid.rasterize_polygon(region)
        labels[is_inside] = np.where(_is_more_frequent_inside(pixels, is_inside), cv2.GC_PR_FGD, cv2.GC_PR_BGD)
    for cell, is_positive in zip(grid.to_cells(prompt.points).tolist(), prompt.is_positive.tolist(), strict=True):
        # A seed barely affects GrabCut's mixture models, so the component of its colour is initialised with its label.
        is_similar = _select_similar_component(pixels, cell) & np.isin(labels, (cv2.GC_PR_BGD, cv2.GC_PR_FGD))
        labels[is_similar] = cv2.GC_PR_FGD if is_positive else cv2.GC_PR_BGD
        cv2.circle(labels, cell, _SEED_RADIUS, cv2.GC_FGD if is_positive else cv2.GC_BGD, cv2.FILLED)
    if not (labels % 2 == 0).any():  # The box covers the image, whose border is then the only sample of the background.
        labels[~erode_image(np.ones(grid.shape, bool), border_value=0)] = cv2.GC_PR_BGD
    if (labels % 2).any():
        cv2.setRNGSeed(0)
        cv2.grabCut(pixels, labels, None, None, None, _GRABCUT_ITERATION_COUNT, cv2.GC_INIT_WITH_MASK)  # type: ignore[call-overload]
    return grid, cv2.GaussianBlur((labels % 2).astype(np.float32), (0, 0), 1)  # Both foreground labels are odd.


def _downsample_pixels(image: PromptableImage, grid: _Grid) -> np.ndarray:
    """Return the image at no more than the resolution of `grid`, so that resampling does not alias."""
    scale = grid.shape[1] / grid.extent[0] * image.size[0] / image.pixels.shape[1]
    size = np.ceil(np.array(image.pixels.shape[1::-1]) * scale).astype(int).tolist()
    return image.pixels if scale >= 1 else cv2.resize(image.pixels, size, interpolation=cv2.INTER_AREA)


def _is_more_frequent_inside(pixels: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    """Return, for each pixel that `is_inside` selects, whether its colour is more frequent there than outside.

    If all of a box were initialised as foreground, the background in its corners would remain in that mixture model.
    """
    bins = (pixels >> 5) @ np.array([64, 8, 1])
    inside, outside = (np.bincount(bins[mask], minlength=512) / max(mask.sum(), 1) for mask in (is_inside, ~is_inside))
    return (inside > outside)[bins[is_inside]]


def _select_similar_component(pixels: np.ndarray, cell: list[int]) -> np.ndarray:
    """Return the mask of the component at `cell` that is closer in colour to it than to the border's median."""
    colors = cv2.blur(pixels, (2 * _SEED_RADIUS + 1,) * 2).astype(np.float32)
    background = np.median(np.vstack([colors[0], colors[-1], colors[:, 0], colors[:, -1]]), axis=0)
    color = colors[cell[1], cell[0]]
    labels = label_components(np.linalg.norm(colors - color, axis=2) <= np.linalg.norm(color - background) / 2)[0]
    return dilate_image(labels == labels[cell[1], cell[0]])
