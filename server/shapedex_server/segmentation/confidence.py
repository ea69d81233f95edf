"""Stage 5: the probability that an outline is one whole specimen, by logistic regression on measured defects.

`python benchmarks/confidence.py --fit` fits the coefficients. They are non-negative, so more of a defect never raises
the confidence, and the largest term determines the reason for review.
"""

import cv2
import numpy as np

from shapedex_server.contours.components import Components
from shapedex_server.segmentation.component_filter import MIN_LABEL_RECTANGULARITY
from shapedex_server.segmentation.filters import dilate_image, erode_image
from shapedex_server.segmentation.foreground import ContrastMaps

INTERCEPT = 4.8
COEFFICIENTS = {
    "cut by the image border": 22.2,
    "faint edge": 4.3,
    "blurred edge": 3.3,
    "a pale part may be missing": 12.7,
    "markings outside the outline": 15.9,
    "ragged outline": 9.6,
    "cluttered background": 9.5,
    "may be a label or a scale": 5.0,
    "may be touching specimens": 5.0,
}
"""The coefficient of each defect, keyed by its review reason, in column order. The last two are rules, 0 or 1."""

# Divides a positive logit. On hard images, about one outline in nine that shows no defect is still wrong.
_TEMPERATURE = 1.5
_SAMPLE_COUNT = 128
# The distances along the outward normal at which the contrast is sampled: in pixels, and relative to the figure's size.
_INNER_OFFSETS, _OUTER_OFFSET, _RELATIVE_OFFSETS = (-1, -2, -4), 4, (0, 0.03, 0.06, 0.1, 0.15, 0.2)
# The outline is stable if it would not move outwards at this fraction of the threshold.
_LOWER_THRESHOLD_RATIO = 0.75
# An edge is faint under this multiple of the threshold, and blurred if its gradient is under this fraction of its step.
_MIN_EDGE_STEP, _MIN_EDGE_SHARPNESS = 1.5, 0.35


def compute_confidence(defects: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the confidence and the name of the main defect of each row of `(n, len(COEFFICIENTS))` `defects`."""
    terms, names = defects * list(COEFFICIENTS.values()), list(COEFFICIENTS)
    logits = INTERCEPT - terms.sum(axis=1)
    terms[:, -2:] /= 4  # A partial outline can satisfy a rule, so a substantial measured defect is the likelier cause.
    return 1 / (1 + np.exp(-np.minimum(logits, logits / _TEMPERATURE))), [names[i] for i in terms.argmax(axis=1)]


def measure_defects(figures: Components, maps: ContrastMaps, clusters: np.ndarray) -> np.ndarray:
    """Return the `(n, len(COEFFICIENTS))` defects of the figures of a photograph. Each is 0 for a perfect outline.

    Args:
        figures: The components that are figures.
        maps: The comparison of the image with its background.
        clusters: The boolean mask of the regions that may be several touching specimens.
    """
    starts, ends = (figures.contours.offsets[figures.contour_index + side, None] for side in (0, 1))
    positions = np.arange(_SAMPLE_COUNT) * (ends - starts) // _SAMPLE_COUNT
    vertices = figures.contours.points.view(np.complex128)[:, 0]
    previous, points, following = (vertices[starts + (positions + step) % (ends - starts)] for step in (-3, 0, 3))
    normals, (height, width) = -1j * np.sign(following - previous), maps.contrast.shape

    def locate_samples(offsets: float | np.ndarray) -> np.ndarray:
        samples = points + offsets * normals
        return samples.imag.clip(0, height - 1).astype(int) * width + samples.real.clip(0, width - 1).astype(int)

    outlines = [figures.get_outline(index).astype(np.int32) for index in range(len(figures))]
    area_map, log_areas = np.zeros_like(maps.contrast), np.log2(figures.area.clip(2)).round()
    for outline, log_area in zip(outlines, log_areas.tolist(), strict=True):
        cv2.fillPoly(area_map, [outline], log_area)
    area_map = np.maximum(dilate_image(area_map, 2), ~maps.domain * np.uint8(255))
    edge_indices, inner_indices = locate_samples(0), locate_samples(np.reshape(_INNER_OFFSETS, (-1, 1, 1)))
    outer_indices = locate_samples(_OUTER_OFFSET + np.outer(_RELATIVE_OFFSETS, np.sqrt(figures.area))[..., None])
    is_border = ~erode_image(maps.domain, 1, 0).take(edge_indices)
    inner, outer = (
        maps.contrast.take(inner_indices).max(axis=0) * 1.0,
        maps.contrast.take(outer_indices) / maps.threshold,
    )
    # A figure with under an eighth of this one's area may be a marking on a missing part, so it counts as outside.
    is_unoccupied = area_map.take(outer_indices) < (log_areas[:, None] - 2).clip(1)
    is_marked = is_unoccupied & (outer > _LOWER_THRESHOLD_RATIO) & (maps.is_shaded.take(outer_indices) | (outer > 3))
    # A lobed leaf is ragged too, but only an outline that follows a pattern also varies in contrast.
    hull_perimeters = [max(cv2.arcLength(cv2.convexHull(outline), True), 1) for outline in outlines]
    variation = (1 - inner / np.sort(inner)[:, -_SAMPLE_COUNT // 10, None].clip(1)).clip(0).mean(axis=1)
    # Clutter is foreground that the border cuts, and edges that belong to no figure.
    clutter_area = np.count_nonzero(maps.is_edge & (dilate_image(area_map, 4) == 0))
    clutter_area += (is_border.mean(axis=1) > 0.1) @ figures.area
    # A figure that fills more of its page than an inscribed disc would is usually a whole scene within a margin.
    excess = 5 * (figures.area / maps.contrast.size - np.pi / 4).clip(0)
    columns = [
        is_border.mean(axis=1),
        ((inner / maps.threshold - outer[0] * is_unoccupied[0] < _MIN_EDGE_STEP) & ~is_border).mean(axis=1),
        ((maps.gradient.take(edge_indices) < _MIN_EDGE_SHARPNESS * inner) & ~is_border).mean(axis=1),
        np.logical_and.accumulate((outer > _LOWER_THRESHOLD_RATIO) & ~is_border)[2:].mean(axis=(0, 2)),
        is_marked[1:-1].mean(axis=(0, 2)),
        np.log(figures.perimeter / hull_perimeters).clip(0) * variation,
        clutter_area / np.count_nonzero(maps.domain) + excess,
        _is_label(figures) & maps.has_color,
        clusters.take(inner_indices[1]).mean(axis=1) > 0.5,
    ]
    return np.column_stack(columns)


def measure_silhouette_defects(components: Components, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the defects of silhouettes in an image of `shape`, or None if the border cuts none of them.

    A silhouette that touches all four sides is cropped tightly, not cut.
    """
    size = np.array(shape[1::-1])
    side_counts = (np.abs(components.bounds - (0, 0, *size)) <= 0.5).sum(axis=1)
    if not len(indices := np.flatnonzero(side_counts % 4)):
        return None
    defects = np.zeros((len(components), len(COEFFICIENTS)))
    for index in indices:
        outline = components.get_outline(index)
        defects[index, 0] = ((outline <= 0.5) | (outline >= size - 0.5)).any(axis=1).mean()
    return defects


def _is_label(figures: Components) -> np.ndarray:
    """Return which `figures` are rectangles or small line art beside a solid specimen that is neither."""
    if len(figures) == 1:
        return np.zeros(1, bool)
    is_rectangle = np.array(
        [figures.compute_rectangularity(index) > MIN_LABEL_RECTANGULARITY for index in range(len(figures))]
    )
    is_line_art = (figures.foreground_area < 0.8 * figures.area) & (2 * figures.area < figures.area.max())
    specimen_area = figures.area[~is_rectangle & ~is_line_art].sum()
    return (is_rectangle | is_line_art) & (figures.area < 2 * specimen_area) & (4 * specimen_area > figures.area.sum())
