"""The entry points of segmentation: a raster, a mask or a probability field to figures."""

import math
from dataclasses import replace

import cv2
import numpy as np

from shapedex_server.contours.components import Components, find_components
from shapedex_server.contours.tracing import simplify_contour, trace_contours
from shapedex_server.readers.raster import Raster
from shapedex_server.runtime.geometry import Box
from shapedex_server.segmentation.component_filter import classify_by_size, select_main_subject
from shapedex_server.segmentation.confidence import compute_confidence
from shapedex_server.segmentation.figures import (
    LOW_CONFIDENCE_THRESHOLD,
    MAX_DROPPED_BOXES,
    DroppedComponents,
    Figure,
    SegmentationResult,
    check_figure_count,
)
from shapedex_server.segmentation.masks import align_mask, convert_mask_to_uint8, is_label_image, trace_labels
from shapedex_server.segmentation.settings import TracingSettings
from shapedex_server.segmentation.silhouettes import (
    is_line_drawing,
    is_nearly_bilevel,
    trace_bilevel_image,
    trace_dense_sheet,
    trace_either_polarity,
)
from shapedex_server.segmentation.strategies import (
    MIN_SUPPORTED_AREA,
    Segmentation,
    segment_contours,
    segment_domain,
    segment_photograph,
    segment_support,
)
from shapedex_server.segmentation.supports import find_padded_sheet, find_support, find_tray_domains
from shapedex_server.segmentation.window import Window

MAX_WORKING_PIXELS = 4_000_000
"""A larger photograph is downsampled: a figure a hundredth of its side retains 10 to 20 pixels."""

MAX_SILHOUETTE_PIXELS = 36_000_000
"""The same limit for bilevel images, alpha channels and masks: an A4 page at 600 dpi is not downsampled."""

# The minimum figure size and the minimum pixel count that the first, downsampled attempt on a photograph retains.
_FIGURE_SIZE, _MIN_WORKING_PIXELS = 96, 48_000
# A component that covers this fraction of the page is a dense sheet if it resolves into this many figures.
_MIN_MERGED_FRACTION, _MIN_DENSE_FIGURE_COUNT = 0.2, 50


def find_figures(raster: Raster, settings: TracingSettings, mask: np.ndarray | None = None) -> SegmentationResult:
    """Return the figures of an image in reading order, and its dropped components.

    Args:
        raster: The image.
        settings: The region, the minimum size, and whether to return all figures or one.
        mask: A `(height, width)` integer array that defines the figures. A binary mask, of either polarity and with
            hard or soft edges, yields its connected components. A label image yields one figure per label.
    """
    if mask is not None:
        window = Window.from_region(raster.pixels.shape, settings.region)
        return _build_result(*_segment_mask(align_mask(mask, raster), window, settings), settings)
    return _build_result(*segment_image(raster, settings), settings)


def segment_image(raster: Raster, settings: TracingSettings) -> tuple[Segmentation | None, Window]:
    """Return the components of `raster` and the window of their coordinates; None if it has no uniform background."""
    window = Window.from_region(raster.pixels.shape, settings.region)
    return _segment_silhouettes(raster, window, settings) or _segment_adaptively(raster.pixels, window, settings)


def trace_figure(
    probability: np.ndarray,
    method: str,
    confidence: float = 1.0,
    review_reason: str | None = None,
    box: Box | None = None,
) -> Figure | None:
    """Return the largest component of a mask or probability field as a sub-pixel outline, or None if it is empty.

    Args:
        probability: `(height, width)` booleans, or floats from 0 to 1 whose 0.5 level set is the outline.
        method: The value of `Figure.method`.
        confidence: The value of `Figure.confidence`.
        review_reason: The value of `Figure.review_reason` if `confidence` is low.
        box: The `(x, y, width, height)` in the image that `probability` covers. By default, its pixels are the image's.
    """
    components = find_components(trace_contours(np.rint(255 * probability.clip(0, 1)).astype(np.uint8)))
    if not len(components):
        return None
    height, width = probability.shape
    figure = _build_figure(
        components, int(components.area.argmax()), Window(0, 0, width, height), method, confidence, review_reason
    )
    return figure if box is None else replace(figure, outline=figure.outline * box[2:] / (width, height) + box[:2])


def _scale_min_size(settings: TracingSettings, window: Window) -> float | None:
    return None if settings.min_size is None else settings.min_size / window.factor


def _segment_mask(mask: np.ndarray, window: Window, settings: TracingSettings) -> tuple[Segmentation, Window]:
    if is_label_image(window.crop_image(mask)):
        components = trace_labels(window.crop_image(mask))
    else:
        window = window.limit_pixels(MAX_SILHOUETTE_PIXELS)
        field = window.extract_array(convert_mask_to_uint8(mask))
        components = find_components(trace_either_polarity(field, int(field.min()), int(field.max())))
    return Segmentation(components, classify_by_size(components, _scale_min_size(settings, window)), "mask"), window


def _segment_silhouettes(
    raster: Raster, window: Window, settings: TracingSettings
) -> tuple[Segmentation | None, Window] | None:
    """Trace the alpha channel or a bilevel image. Return None if `raster` has neither."""
    downsampled, contours = window.limit_pixels(MAX_SILHOUETTE_PIXELS), None
    method, image = "silhouette", raster.pixels
    if raster.alpha is not None and (alpha := downsampled.extract_array(raster.alpha)).min() <= alpha.max() / 2:
        method, image, contours = "alpha", raster.alpha, trace_contours(alpha, 0, int(alpha.max()))
    elif is_nearly_bilevel(downsampled.crop_image(image)):
        contours = trace_bilevel_image(downsampled.extract_array(image))
    if contours is None:
        return None
    if np.count_nonzero(contours.parent < 0) > 2 and (canonical := window.canonicalize_orientation(image)) != window:
        return _segment_silhouettes(raster, canonical, settings)  # The rules for text depend on the orientation.
    segmentation = segment_contours(contours, downsampled.shape, _scale_min_size(settings, downsampled), method)
    components, size = segmentation.components, np.array(downsampled.shape[::-1])
    if is_line_drawing(components) and (drawing := _segment_adaptively(image, window, settings))[0]:
        return drawing
    # The silhouette may be a sheet, in which figures that have the level of its surroundings are holes or gaps.
    has_gaps = components.area.sum() - components.foreground_area.max(initial=0) > MIN_SUPPORTED_AREA * size.prod()
    if method == "alpha" or (has_gaps and (np.ptp(components.bounds.reshape(-1, 2), axis=0) > 0.9 * size).all()):
        working = window.limit_pixels(MAX_WORKING_PIXELS)
        pixels = working.extract_array(raster.pixels)
        sheet = find_padded_sheet(pixels) if method == "silhouette" else None
        if sheet is None and (support := find_support(components, downsampled.shape)) and not support[1]:
            sheet = cv2.resize(support[0].view(np.uint8), working.shape[::-1]).view(bool)
        if supported := segment_support(pixels, sheet, _scale_min_size(settings, working)):
            return supported, working
    return segmentation, downsampled


def _segment_adaptively(
    image: np.ndarray, window: Window, settings: TracingSettings
) -> tuple[Segmentation | None, Window]:
    """Segment a photograph or drawing with increasingly costly strategies, until one succeeds or none remains."""
    window = window.canonicalize_orientation(image)
    working = window.limit_pixels(MAX_WORKING_PIXELS)
    max_factor = math.sqrt(math.prod(window.shape) / _MIN_WORKING_PIXELS)
    factor = int(min(_estimate_figure_size(window, image) / _FIGURE_SIZE, max_factor))
    if factor > working.factor and settings.min_size is None:
        downsampled = window.downsample_pixels(factor)
        segmentation = segment_photograph(downsampled.extract_array(image), None)
        if segmentation and _is_conclusive(segmentation):
            return segmentation, downsampled

    pixels, min_size = working.extract_array(image), _scale_min_size(settings, working)
    segmentation, page_area = segment_photograph(pixels, min_size), math.prod(working.shape)
    max_area = page_area if segmentation is None else segmentation.components.area.max(initial=0)
    # Dense figures occlude the background, so that none is found or they merge into one component.
    is_merged = max_area > _MIN_MERGED_FRACTION * page_area
    if is_merged and (contours := trace_dense_sheet(pixels)):
        sheet = segment_contours(contours, working.shape, min_size, "silhouette")
        if sheet.components.sides.prod(axis=1).max(initial=0) < max_area / _MIN_DENSE_FIGURE_COUNT:
            return sheet, working
    if segmentation and not (segmentation.is_failure if len(segmentation.figures) else is_merged):
        return segmentation, working

    # A median filter removes ruled lines and texture from the background.
    downsampled = window.limit_pixels(4 * _MIN_WORKING_PIXELS)
    pixels = cv2.medianBlur(cv2.medianBlur(downsampled.extract_array(image), 5), 5)
    min_size = _scale_min_size(settings, downsampled)
    best = segmentation, working
    for domain in [None, *(find_tray_domains(pixels) if settings.objects == "one" else [])]:
        retry = segment_photograph(pixels, min_size) if domain is None else segment_domain(pixels, domain, min_size)
        if retry and len(retry.figures) and not retry.is_failure:
            return retry, downsampled
        # The better of two failures is returned, unless it would add a confident figure to a cluttered page.
        if retry and best[0] and retry.mean_confidence > best[0].mean_confidence:
            best = (retry, downsampled) if retry.confidence.max() < LOW_CONFIDENCE_THRESHOLD else best
    return best


def _is_conclusive(segmentation: Segmentation) -> bool:
    """Return whether a downsampled photograph has figures, all of them confident and large enough to be accurate."""
    is_large = segmentation.figures.area >= (_FIGURE_SIZE / 2) ** 2
    return bool(len(is_large) and (is_large & (segmentation.confidence >= LOW_CONFIDENCE_THRESHOLD)).all())


def _estimate_figure_size(window: Window, image: np.ndarray) -> float:
    """Return the size, in pixels, of the smaller figures in an Otsu thresholding of a thumbnail of `image`."""
    step = max(max(window.shape) // _FIGURE_SIZE, 1)
    sample = np.ascontiguousarray(window.get_oriented_view(image)[::step, ::step])
    sample = sample if sample.ndim == 2 else cv2.transform(sample, np.full((1, 3), 1 / 3))
    mask = cv2.threshold(sample, 0, 255, cv2.THRESH_OTSU)[1]
    components = find_components(trace_either_polarity(mask, 0, 255))
    sizes = np.minimum(np.sqrt(components.area), 5 * components.stroke_width)
    return step * components.compute_weighted_quantile(sizes, 0.1) if len(components) else 0


def _build_result(segmentation: Segmentation | None, window: Window, settings: TracingSettings) -> SegmentationResult:
    if segmentation is None:
        box = window.left, window.top, window.width, window.height
        return SegmentationResult([], [DroppedComponents("no plain ground", 1, [box])])
    components, reasons = segmentation.components, segmentation.reasons.copy()
    indices = np.flatnonzero(reasons == "")
    if len(indices) > 1 and settings.objects == "one":
        reasons[indices] = "not the main subject"
        indices = indices[[select_main_subject(segmentation.figures, window.shape, segmentation.confidence)]]
        reasons[indices] = ""
    check_figure_count(len(indices))
    confidence, causes = (
        (np.ones(len(indices)), [None] * len(indices))
        if segmentation.defects is None
        else compute_confidence(segmentation.defects[indices])
    )
    figures = [
        _build_figure(components, index, window, segmentation.method, probability, cause)
        for index, probability, cause in zip(indices.tolist(), confidence.tolist(), causes, strict=True)
    ]
    dropped = []
    for reason in sorted({*reasons, *segmentation.removed} - {""}):
        if all_bounds := [*segmentation.removed.get(reason, []), *components.bounds[reasons == reason]]:
            boxes = window.to_image_boxes(all_bounds[:MAX_DROPPED_BOXES])
            dropped.append(DroppedComponents(reason, len(all_bounds), boxes))
    dropped = dropped if figures or dropped else [DroppedComponents("blank page", 1, [])]
    return SegmentationResult(sort_in_reading_order(figures), dropped)


def _build_figure(
    components: Components, index: int, window: Window, method: str, confidence: float, cause: str | None
) -> Figure:
    left, top, right, bottom = components.bounds[index].tolist()
    touches_border = min(left, top, window.shape[1] - right, window.shape[0] - bottom) <= 0.5
    outline = window.to_image_coordinates(simplify_contour(components.get_outline(index)))
    review_reason = cause if confidence < LOW_CONFIDENCE_THRESHOLD else None
    hole_count = int(components.hole_count[index])
    hole_area = float(components.area[index] - components.foreground_area[index]) * window.factor**2
    return Figure(
        outline, hole_count, touches_border, confidence, review_reason, method, hole_area if hole_count else 0.0
    )


def sort_in_reading_order(figures: list[Figure]) -> list[Figure]:
    """Sort `figures` into rows. A row consists of the topmost remaining figure and all that start above its middle."""
    if len(figures) < 2:
        return figures
    left, top, bottom = np.array([(*figure.outline.min(axis=0), figure.outline[:, 1].max()) for figure in figures]).T
    rows, row, middle = np.empty(len(figures), int), 0, -math.inf
    for index in np.argsort(top, kind="stable"):
        if top[index] > middle:
            row, middle = row + 1, (top[index] + bottom[index]) / 2
        rows[index] = row
    return [figures[index] for index in np.lexsort((left, rows))]
