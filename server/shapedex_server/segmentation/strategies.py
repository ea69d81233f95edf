"""Segmentation of one working array, by the cheapest strategy that suits it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shapedex_server.contours.components import Components, find_components
from shapedex_server.contours.tracing import ContourTree, trace_contours
from shapedex_server.segmentation.component_filter import MIN_RECTANGULARITY, classify_components
from shapedex_server.segmentation.confidence import (
    COEFFICIENTS,
    compute_confidence,
    measure_defects,
    measure_silhouette_defects,
)
from shapedex_server.segmentation.filters import dilate_image, erode_image, fill_holes, select_components
from shapedex_server.segmentation.foreground import EDGE_RADIUS, ContrastMaps, compute_contrast_maps, select_foreground
from shapedex_server.segmentation.morphology import Bounds, extract_specimens
from shapedex_server.segmentation.supports import find_padded_sheet, find_support
from shapedex_server.segmentation.text_detection import TextStyle, find_text

# A frame encloses this fraction of the page, and less than the second fraction of its area is foreground.
_MIN_FRAME_COVERAGE, _MAX_FRAME_FILL = 0.4, 0.2
# A support contains a figure of at least this fraction of the image.
MIN_SUPPORTED_AREA = 0.002
# Another strategy is tried below this confidence, if clutter covers this fraction of the page.
_MAX_FAILURE_CONFIDENCE, _MIN_CLUTTER = 0.15, 0.06


@dataclass(frozen=True)
class Segmentation:
    """The components of a working array. `reasons` and `defects` have one row for each."""

    components: Components
    reasons: np.ndarray
    """Why the component is not a figure, or ""."""
    method: str
    defects: np.ndarray | None = None
    """The input of `compute_confidence`. None means that the outlines are certain."""
    removed: dict[str, list[Bounds]] = field(default_factory=dict)
    """The bounds of what was removed before tracing, by drop reason."""

    @cached_property
    def figures(self) -> Components:
        """The components that are figures."""
        return self.components.select(self.reasons == "")

    @cached_property
    def confidence(self) -> np.ndarray:
        """The confidence of each of `figures`."""
        is_figure = self.reasons == ""
        return np.ones(is_figure.sum()) if self.defects is None else compute_confidence(self.defects[is_figure])[0]

    @property
    def mean_confidence(self) -> float:
        """The area-weighted mean of `confidence`, or 0 without figures."""
        return float(self.figures.area @ self.confidence / max(self.figures.area.sum(), 1))

    @property
    def is_failure(self) -> bool:
        """Whether `mean_confidence` is very low, and a cluttered background is a likely cause."""
        if self.defects is None or not len(self.figures) or self.mean_confidence >= _MAX_FAILURE_CONFIDENCE:
            return False
        return bool(self.defects[:, list(COEFFICIENTS).index("cluttered background")].max() > _MIN_CLUTTER)


def segment_contours(
    contours: ContourTree, shape: tuple[int, ...], min_size: float | None, method: str
) -> Segmentation:
    """Classify the `contours` of a bilevel image or an alpha channel of `shape`, without altering them."""
    components = find_components(contours)
    removed: dict[str, list[Bounds]] = {}
    is_sparse = components.foreground_area < _MAX_FRAME_FILL * components.area
    for index in np.flatnonzero(is_sparse & (components.area > _MIN_FRAME_COVERAGE * shape[0] * shape[1]))[:1]:
        frame = components.contour_index[index]
        framed = find_components(contours, np.flatnonzero(contours.parent == frame))
        if len(framed) > len(components) and components.compute_rectangularity(index) > MIN_RECTANGULARITY:
            removed["frame"] = [tuple(components.bounds[index])]
            components = framed.select(framed.contour_index != frame)
    reasons = classify_components(components, shape, min_size, TextStyle(), True)
    return Segmentation(components, reasons, method, measure_silhouette_defects(components, shape), removed)


def segment_photograph(pixels: np.ndarray, min_size: float | None) -> Segmentation | None:
    """Segment grey or RGB uint8 `pixels` against their background or support. Return None if neither is uniform."""
    segmentation = segment_support(pixels, find_padded_sheet(pixels), min_size)
    segmentation = segmentation or segment_domain(pixels, None, min_size)
    for _ in range(2):  # A dish may be on a sheet.
        if segmentation is None or (support := find_support(segmentation.components, pixels.shape)) is None:
            break
        inner = segment_support(pixels, support[0], min_size)
        if inner is None or (support[1] and not _is_dish(pixels, support[0], inner.figures)):
            break
        segmentation = inner
    return segmentation


def segment_support(pixels: np.ndarray, support: np.ndarray | None, min_size: float | None) -> Segmentation | None:
    """Segment the boolean mask `support` of `pixels`. Return None if it contains no figure, and so is one itself."""
    if support is None or (segmentation := segment_domain(pixels, support, min_size)) is None:
        return None
    if segmentation.figures.area.max(initial=0) < MIN_SUPPORTED_AREA * support.size:
        return None
    segmentation.removed["frame"] = [(0, 0, support.shape[1], support.shape[0])]
    return segmentation


def segment_domain(pixels: np.ndarray, domain: np.ndarray | None, min_size: float | None) -> Segmentation | None:
    """Run all stages on the boolean mask `domain` of `pixels`, or on all of them. Return None without a background."""
    if (maps := compute_contrast_maps(pixels, domain)) is None:
        return None
    is_text, text_bounds, text_style = _find_text_pixels(maps)
    specimens, clusters, stains = extract_specimens(select_foreground(maps, is_text), maps)
    is_consistent = specimens == (maps.field > 127)  # Elsewhere, the outline has no sub-pixel position.
    field = maps.field * is_consistent | (specimens & ~is_consistent) * np.uint8(255)
    components = find_components(trace_contours(field))
    reasons = classify_components(components, pixels.shape[:2], min_size, text_style, False)
    defects = np.zeros((len(components), len(COEFFICIENTS)))
    if (is_figure := reasons == "").any():
        defects[is_figure] = measure_defects(components.select(is_figure), maps, clusters)
    return Segmentation(components, reasons, "threshold", defects, {"text": list(text_bounds), "stain": stains})


def _find_text_pixels(maps: ContrastMaps) -> tuple[np.ndarray, np.ndarray, TextStyle]:
    """Return the boolean mask, `(n, 4)` bounds and style of the text, which gap closing would merge into blocks."""
    components, is_text = find_components(trace_contours(maps.field)), np.zeros(maps.field.shape, bool)
    is_letter, style = find_text(components, max(is_text.shape))
    if is_letter.any():
        # A contour starts just left of the center of one of its pixels.
        starts = components.contours.offsets[components.contour_index]
        x, y = (components.contours.points[starts] + (0.5, 0)).astype(int).T
        # Hatching can resemble text, but at the detection threshold it merges into a thick region or a long outline.
        is_merged = fill_holes(maps.contrast > int(maps.threshold))
        seeds = erode_image(is_merged, int(style.height) + EDGE_RADIUS, 0)
        is_long = components.sides[:, style.height_axis] > 4 * style.height
        seeds[y[is_long & ~is_letter], x[is_long & ~is_letter]] = True
        is_letter &= ~select_components(is_merged, seeds)[y, x]
        is_text[y[is_letter], x[is_letter]] = True
        is_text = select_components(is_above_edge := maps.field > 127, is_text)
        is_text |= dilate_image(is_text, EDGE_RADIUS) & ~is_above_edge
    return is_text, components.bounds[is_letter], style if is_letter.any() else TextStyle()


def _is_dish(pixels: np.ndarray, support: np.ndarray, contents: Components) -> bool:
    """Return whether a round support is a dish, and not a round specimen with a pattern.

    The contents of a dish are solid, and it is transparent, or else colorless and contains several of them.
    """
    if contents.compute_weighted_quantile(contents.foreground_area / contents.area) < 0.9 or support.all():
        return False
    inside, outside = (
        np.median(np.atleast_3d(pixels)[::4, ::4][mask[::4, ::4]], axis=0) for mask in (support, ~support)
    )
    return bool(np.abs(inside - outside).max() < 32 or (np.ptp(inside) < 32 and len(contents) >= 5))
