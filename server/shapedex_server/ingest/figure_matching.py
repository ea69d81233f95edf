"""Matching of the figures that annotations were entered on with the shapes of another version of their page.

A match is either certain or absent: an annotation without one remains orphaned.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from shapedex_server.contours.series import resample_outline
from shapedex_server.copy_detection.verification import (
    StoredImage,
    estimate_image_transforms,
    is_same_region,
    list_layout_transforms,
)
from shapedex_server.ingest.records import ShapeRecord
from shapedex_server.store.annotations import Annotation
from shapedex_server.store.rows import ImageRow

MIN_SAME_OUTLINE_IOU = 0.85
"""Two tracings of one specimen exceed this. Specimens of one size that differ visibly in outline do not."""

_MIN_EQUAL_IOU = 0.97  # For outlines without tracing error, such as those in a file, which are often aligned.
_MIN_UNCHANGED_IOU = 0.95  # Without a verified transform, the outline is a larger part of the evidence.
_MIN_SAME_POSITION_IOU = 0.5  # Of two disjoint figures, at most one can exceed this.
_MAX_SPLIT_FRACTION = 0.2  # A second shape that covers more of a figure means that the figure was split.
_MAX_ANISOTROPY = 1.03  # A larger stretch can map one specimen onto a more elongated one. Rounding of sizes is smaller.
# Outlines that are farther apart at some point than these pixels plus this fraction of their size differ locally.
_DEVIATION_PIXELS, _DEVIATION_FRACTION = 2, 0.02
_HAUSDORFF_SAMPLE_COUNT = 1024
_GRID_SIZE, _SUBPIXEL_BITS = 192, 4  # Polygons are rasterized on this grid, so an IoU is accurate to about 0.01.
_POSITIONAL_NAME = re.compile(r"(^|#)\d+$")


class FigureMatch(NamedTuple):
    record_index: int
    iou: float
    """Of the two outlines, after aligning their centroids if the page's content has changed."""


def estimate_page_transforms(source: ImageRow, target: ImageRow) -> list[np.ndarray]:
    """Return the `(3, 3)` matrices from `(x, y, 1)` on the page `source` to `target` that fit, best first.

    There is none if the pages are unrelated, and there are several if they are symmetric.
    """
    if source.width is None or target.width is None:
        return [np.eye(3)] if source.width == target.width else []
    if has_same_content(source, target):
        return [np.eye(3)]
    return list(filter(_is_similarity, estimate_image_transforms(*_to_stored_images(source, target))))


def get_content_key(page: ImageRow) -> tuple:
    """Return a key that identifies a raster page's pixels, whatever else has changed in its file."""
    return page.width, page.height, page.thumbnail


def has_same_content(page: ImageRow, other: ImageRow) -> bool:
    if (page.digest, page.page, page.width, page.height) == (other.digest, other.page, other.width, other.height):
        return True
    return page.width is not None and get_content_key(page) == get_content_key(other)


def transform_outline(outline: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply the `(3, 3)` `transform` to an `(m, 2)` `outline` of `(x, y)`."""
    points = outline @ transform[:, :2].T + transform[:, 2]
    return points[:, :2] / points[:, 2:]


def match_figures(
    annotations: Sequence[Annotation],
    source: ImageRow,
    target: ImageRow,
    records: Sequence[ShapeRecord],
    transforms: Sequence[np.ndarray],
) -> list[FigureMatch | None]:
    """Match each of the orphaned `annotations` of the raster page `source` with one of the `records` of `target`.

    `transforms` map `source` to `target`, and all must result in the same match. If the pages differ, a shape in the
    figure's position could be another specimen, so the outlines must agree too. Where they differ locally, the pixels
    must show that only the tracing has changed.
    """
    is_same_content, images = has_same_content(source, target), _to_stored_images(source, target)

    def verify_match(annotation: Annotation, match: FigureMatch) -> bool:
        if is_same_content or (outline := annotation.figure_outline) is None:
            return True
        other = transform_outline(_get_geometry(records[match.record_index]), np.linalg.inv(transforms[0]))
        pixel_size = max(1, 1 / np.linalg.norm(transforms[0][:2, :2], 2))  # Of the coarser page, on `source`.
        tolerance = _DEVIATION_PIXELS * pixel_size + _DEVIATION_FRACTION * np.ptp(outline, axis=0).max()
        hull = cv2.convexHull(np.concatenate([outline, other]).astype(np.float32))[:, 0]
        return _compute_hausdorff_distance(outline, other) <= tolerance or is_same_region(*images, transforms[0], hull)

    candidates = zip(
        *(_match_at_transform(annotations, records, transform, is_same_content) for transform in transforms),
        strict=True,
    )
    return [
        best
        if best and all(other and other[0] == best[0] for other in others) and verify_match(annotation, best)
        else None
        for annotation, (best, *others) in zip(annotations, candidates, strict=True)
    ]


def match_edited_page(
    annotations: Sequence[Annotation], source: ImageRow, target: ImageRow, records: Sequence[ShapeRecord]
) -> tuple[np.ndarray, list[FigureMatch | None], list[bool]] | None:
    """Match as `match_figures` does, where the raster page `target` is only a partial copy of `source`.

    A specimen may have been added, removed or replaced, so each figure is verified by the pixels inside it. Return the
    transform that verifies the most figures, the matches, and whether each annotation's region is unchanged. Return
    None if too few figures are verified, or if another transform verifies as many with different matches.
    """
    images = _to_stored_images(source, target)

    def verify_match(annotation: Annotation, match: FigureMatch | None, transform: np.ndarray) -> FigureMatch | None:
        if not match or match.iou < _MIN_UNCHANGED_IOU or (outline := annotation.figure_outline) is None:
            return None
        centred = transform.copy()
        centred[:2, 2] += _compute_centroid(_get_geometry(records[match.record_index]))
        centred[:2, 2] -= _compute_centroid(transform_outline(outline, transform))
        return match if is_same_region(*images, centred, outline) else None

    candidates = []
    for transform, is_fitted in filter(lambda layout: _is_similarity(layout[0]), list_layout_transforms(*images)):
        positions = _match_at_transform(annotations, records, transform, False)
        matches = [verify_match(*pair, transform) for pair in zip(annotations, positions, strict=True)]
        ious, position_count = dict(filter(None, matches)), len(dict(filter(None, positions)))
        # A transform can be fitted to one similar specimen, and among many of them a few agree by chance.
        is_exact = not is_fitted and max(ious.values(), default=0) >= _MIN_EQUAL_IOU
        if (len(ious) >= 2 or is_exact) and 2 * len(ious) >= position_count:
            candidates.append((len(ious), transform, matches))
    if not candidates:
        return None
    match_count, transform, matches = max(candidates, key=lambda candidate: candidate[0])
    for other_count, _, others in candidates:
        if other_count == match_count and any(a and b and a[0] != b[0] for a, b in zip(matches, others, strict=True)):
            return None
    is_unchanged = [
        bool(match)
        or (
            annotation.is_added
            and annotation.outline is not None
            and is_same_region(*images, transform, annotation.outline)
        )
        for annotation, match in zip(annotations, matches, strict=True)
    ]
    return transform, matches, is_unchanged


def is_mapped_unambiguously(outline: np.ndarray | None, transforms: Sequence[np.ndarray]) -> bool:
    """Return whether all `transforms` map the `(m, 2)` `outline`, if there is one, to the same region."""
    if outline is None:
        return True
    best, *others = (transform_outline(outline, transform) for transform in transforms)
    return all(_compute_overlap(best, other)[0] >= _MIN_EQUAL_IOU for other in others)


def _to_stored_images(source: ImageRow, target: ImageRow) -> tuple[StoredImage, StoredImage]:
    return StoredImage(*get_content_key(source)), StoredImage(*get_content_key(target))


def _is_similarity(transform: np.ndarray) -> bool:
    """Return whether the `(3, 3)` `transform` preserves shape."""
    return np.linalg.cond(transform[:2, :2]) <= _MAX_ANISOTROPY


def _compute_hausdorff_distance(outline: np.ndarray, other: np.ndarray) -> float:
    """Return the Hausdorff distance between two `(m, 2)` outlines, each centred on its perimeter's centroid."""
    from scipy.spatial.distance import directed_hausdorff

    samples = (resample_outline(vertices, _HAUSDORFF_SAMPLE_COUNT).points for vertices in (outline, other))
    a, b = (np.column_stack([points.real, points.imag]) for points in samples)
    return max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0])


def _match_at_transform(
    annotations: Sequence[Annotation], records: Sequence[ShapeRecord], transform: np.ndarray, is_same_content: bool
) -> list[FigureMatch | None]:
    boxes = np.reshape([record.contour.box for record in records if record.contour], (-1, 4))
    matches, covering_counts = [], Counter[int]()
    for annotation in annotations:
        candidates, covering_indices = [], set()
        for outline in annotation.figure_outline, annotation.outline:
            if outline is not None:
                outline = transform_outline(outline, transform)
                overlaps = _compute_overlaps(outline, records, boxes)
                covering_indices |= {index for index, (_, fraction) in overlaps.items() if fraction > 0.5}
                candidates.append(_select_match(outline, records, overlaps, is_same_content))
        matches.append(max(filter(None, candidates), key=lambda match: match.iou, default=None))
        covering_counts.update(() if annotation.is_page else covering_indices)
    # A shape that covers two annotated figures has merged them.
    return [
        match if match and (covering_counts[match.record_index] < 2 or match.iou >= MIN_SAME_OUTLINE_IOU) else None
        for match in matches
    ]


def overlaps_any_shape(outline: np.ndarray, records: Sequence[ShapeRecord]) -> bool:
    """Return whether a substantial part of the `(m, 2)` `outline` lies inside one of the traced `records`."""
    boxes = np.reshape([record.contour.box for record in records if record.contour], (-1, 4))
    return any(fraction > _MAX_SPLIT_FRACTION for _, fraction in _compute_overlaps(outline, records, boxes).values())


def match_named_shapes(
    annotations: Sequence[Annotation], records: Sequence[ShapeRecord], file_stem: str, is_same_content: bool
) -> list[FigureMatch | None]:
    """Match each of the orphaned `annotations` of one outline or series file with one of `records`.

    Equal coordinates match, and failing that, an equal name. A name that is only a position in the file, or the
    file's own `file_stem`, identifies no specimen, so unless `is_same_content`, the outlines must also agree.
    """
    # Only the annotated shapes are indexed, because a file can have millions of records.
    figures = [annotation for annotation in annotations if annotation.figure_outline is not None]
    by_geometry = {np.asarray(figure.figure_outline).tobytes(): list[int]() for figure in figures}
    by_name = {figure.figure_name or "": list[int]() for figure in figures}
    for index, record in enumerate(records if figures else ()):
        by_geometry.get(_get_geometry(record).tobytes(), []).append(index)
        by_name.get(record.name or "", []).append(index)

    def match_annotation(annotation: Annotation) -> FigureMatch | None:
        if (outline := annotation.figure_outline) is None:
            return None
        name = annotation.figure_name or ""
        same_geometry, same_name = by_geometry.get(outline.tobytes(), []), by_name.get(name, [])
        if len(same_geometry) == 1:
            return FigureMatch(same_geometry[0], 1.0)
        if len(same_name) != 1:
            return None
        if np.array_equal(outline, geometry := _get_geometry(records[index := same_name[0]])):
            return FigureMatch(index, 1.0)
        iou = _compute_overlap(outline, geometry)[0] if records[index].contour else 0.0
        is_identifying = is_same_content or (name != file_stem and not _POSITIONAL_NAME.search(name))
        # Identical shapes elsewhere in the file make a positional name meaningless.
        return FigureMatch(index, iou) if is_identifying or (iou >= _MIN_EQUAL_IOU and not same_geometry) else None

    matches = list(map(match_annotation, annotations))
    counts = Counter(
        match.record_index
        for match, annotation in zip(matches, annotations, strict=True)
        if match and not annotation.is_page
    )
    return [match if match and (counts[match.record_index] < 2 or match.iou == 1) else None for match in matches]


def _get_geometry(record: ShapeRecord) -> np.ndarray:
    """Return what `annotations.figure_outline` would contain for `record`."""
    if record.series is not None:
        return np.column_stack([np.arange(1.0, len(record.series) + 1), record.series])
    return np.asarray(record.outline, np.float64)


def _compute_overlaps(
    outline: np.ndarray, records: Sequence[ShapeRecord], boxes: np.ndarray
) -> dict[int, tuple[float, float]]:
    """Return `_compute_overlap` of `outline` with each of `records` whose row of `(n, 4)` `boxes` it intersects."""
    intersects = ((boxes[:, :2] < outline.max(0)) & (boxes[:, :2] + boxes[:, 2:] > outline.min(0))).all(1)
    return {
        index: _compute_overlap(outline, _get_geometry(records[index])) for index in np.flatnonzero(intersects).tolist()
    }


def _select_match(
    outline: np.ndarray, records: Sequence[ShapeRecord], overlaps: dict[int, tuple[float, float]], is_same_content: bool
) -> FigureMatch | None:
    index = max(overlaps, key=overlaps.__getitem__, default=None)
    if index is None or (iou := overlaps[index][0]) <= _MIN_SAME_POSITION_IOU:
        return None
    if not is_same_content:  # Centring removes the transform's error, which is large relative to a small figure.
        other = _get_geometry(records[index])
        iou, _ = _compute_overlap(outline - _compute_centroid(outline), other - _compute_centroid(other))
    is_split = sum(fraction > _MAX_SPLIT_FRACTION for _, fraction in overlaps.values()) > 1
    return FigureMatch(index, iou) if iou >= MIN_SAME_OUTLINE_IOU or (is_same_content and not is_split) else None


def _compute_centroid(outline: np.ndarray) -> np.ndarray:
    moments = cv2.moments(outline.astype(np.float32))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def _compute_overlap(outline: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """Return the IoU of two `(m, 2)` outlines, and the fraction of the area of `outline` that lies in `other`."""
    points = np.concatenate([outline, other])
    origin, scale = points.min(0), ((_GRID_SIZE - 1) << _SUBPIXEL_BITS) / np.ptp(points, axis=0)
    masks = np.zeros((2, _GRID_SIZE, _GRID_SIZE), np.uint8)
    for mask, polygon in zip(masks, (outline, other), strict=True):
        cv2.fillPoly(mask, [np.rint((polygon - origin) * scale).astype(np.int32)], 1, shift=_SUBPIXEL_BITS)
    intersection, union, area = map(np.count_nonzero, (masks[0] & masks[1], masks[0] | masks[1], masks[0]))
    return float(intersection / union), float(intersection / area)
