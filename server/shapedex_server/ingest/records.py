"""Conversion of outlines and raw series to rows of the `shapes` table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.columns import EXTENT_COLUMNS, MEASURES
from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_server.contours.measurements import measure_outlines
from shapedex_server.contours.series import ResampledContour, normalize_series, resample_outline
from shapedex_server.distances.fourier_coefficients import POSE_SIZE, compute_pose
from shapedex_server.ingest.metadata_json import serialize_metadata
from shapedex_server.sax.words import compute_min_error_words, to_text
from shapedex_server.store.rows import ShapeRows, to_object_array
from shapedex_server.store.scales import resolve_pixel_sizes
from shapedex_server.store.settings import CollectionSettings

MIN_SERIES_LENGTH = 3

# The fields of `ShapeRecord` that become object columns of `ShapeRows`, under their plurals.
_OBJECT_FIELDS = ("name", "outline", "thumbnail", "review_reason", "segmentation_method", "external_id")


class SeriesBatch(NamedTuple):
    """Normalized shapes: `(n, length)` float32 series, `(n, POSE_SIZE)` float32 poses and `(n,)` mean radii."""

    series: np.ndarray
    pose: np.ndarray
    radii: np.ndarray


class ShapeRecord(NamedTuple):
    """One shape before it is stored: an `outline` with its `contour`, or a normalized `series` with its `radius`."""

    name: str | None
    page: int
    metadata: dict[str, Any]
    outline: np.ndarray | None = None
    contour: ResampledContour | None = None
    series: np.ndarray | None = None
    radius: float = np.nan
    holes: int = 0
    touches_border: bool = False
    thumbnail: bytes | None = None
    confidence: float = 1.0
    review_reason: str | None = None
    segmentation_method: str | None = None
    external_id: str | None = None
    pixel_size: float | None = None
    """In mm, from the add's options, a scale bar or the file's calibration."""
    manual_pixel_size: float | None = None
    hole_area: float | None = None
    """In square pixels, or None if it is unknown."""


def resample_outlines(
    outlines: Sequence[np.ndarray], settings: CollectionSettings, first_index: int = 0
) -> list[ResampledContour]:
    """Resample `(m, 2)` `outlines` of `(x, y)`. An error states the outline's index, counted from `first_index`."""
    contours: list[ResampledContour] = []
    try:
        for outline in outlines:
            contours.append(resample_outline(outline, settings.length))
    except Error as error:
        raise type(error)(f"outline {first_index + len(contours)}: {error}") from None
    return contours


def normalize_outlines(contours: Sequence[ResampledContour], settings: CollectionSettings) -> SeriesBatch:
    """Return the normalized radial series of `contours`, each of which has `settings.length` points."""
    points = np.array([contour.points for contour in contours]).reshape(len(contours), settings.length)
    series, radii = normalize_series(np.abs(points), settings.length, settings.zscore)
    return SeriesBatch(series, compute_pose(points / radii[:, None]), radii)


def normalize_raw_series(raw: np.ndarray, settings: CollectionSettings, first_index: int = 0) -> SeriesBatch:
    """Resample and normalize the `(n, m)` series `raw`. An error states the row, counted from `first_index`."""
    if raw.shape[1] < MIN_SERIES_LENGTH:
        raise InvalidInput(f"a series needs at least {MIN_SERIES_LENGTH} values, got {raw.shape[1]}")
    series, radii = normalize_series(raw, settings.length, settings.zscore, first_index)
    return SeriesBatch(series, np.zeros((len(raw), POSE_SIZE), np.float32), radii)


def build_series_rows(batch: SeriesBatch, settings: CollectionSettings) -> ShapeRows:
    """Return rows with the series of `batch` and their SAX words, and without names, outlines or metadata."""
    words = compute_min_error_words(batch.series, settings.word_length, settings.alphabet)
    measures = np.zeros(len(batch.series), MEASURES)
    measures["box"] = measures["area"] = np.nan
    measures["radius"], measures["sax_shift"] = batch.radii, words.shifts
    return ShapeRows(
        measures=measures,
        words=to_text(words.letters).astype(object),
        sax_errors=words.errors,
        series=batch.series,
        pose=batch.pose,
        confidences=np.ones(len(measures)),
        pixel_sizes=np.full(len(measures), np.nan),
        scale_inputs=np.full((len(measures), 2), np.nan),
        extents=np.full((len(measures), len(EXTENT_COLUMNS)), np.nan),
        **{name: np.empty(len(measures), object) for name in ("metadata", *(f"{name}s" for name in _OBJECT_FIELDS))},
    )


def build_rows(records: Sequence[ShapeRecord], settings: CollectionSettings) -> ShapeRows:
    """Return one row for each of `records`, which may mix outlines and series."""
    contours = [record.contour for record in records if record.contour]
    has_outline = np.array([record.contour is not None for record in records], np.bool_)
    series, pose = (np.zeros((len(records), size), np.float32) for size in (settings.length, POSE_SIZE))
    bare_series = [record.series for record in records if record.series is not None]
    series[~has_outline] = np.reshape(bare_series, (-1, settings.length))
    radii = np.array([record.radius for record in records])
    series[has_outline], pose[has_outline], radii[has_outline] = normalize_outlines(contours, settings)
    rows = build_series_rows(SeriesBatch(series, pose, radii), settings)
    rows.measures["box"][has_outline] = np.reshape([contour.box for contour in contours], (-1, 4))
    rows.measures["area"][has_outline] = [contour.area for contour in contours]
    for name in ("page", "holes", "touches_border"):
        rows.measures[name] = [getattr(record, name) for record in records]
    measurements = measure_outlines([record.outline for record in records if record.outline is not None])
    hole_areas = np.array([record.hole_area if record.holes else 0 for record in records], np.float64)[has_outline]
    rows.extents[has_outline] = np.c_[
        measurements["length"], measurements["breadth"], measurements["perimeter"], hole_areas
    ]
    rows.scale_inputs[:] = np.array(
        [(record.manual_pixel_size, record.pixel_size) for record in records], np.float64
    ).reshape(-1, 2)
    documents = to_object_array([serialize_metadata(record.metadata) for record in records])
    return rows._replace(
        metadata=documents,
        confidences=np.array([record.confidence for record in records], np.float64),
        pixel_sizes=resolve_pixel_sizes(documents, rows.scale_inputs),
        **{f"{name}s": to_object_array([getattr(record, name) for record in records]) for name in _OBJECT_FIELDS},
    )


def concatenate_rows(chunks: Sequence[ShapeRows]) -> ShapeRows:
    return chunks[0] if len(chunks) == 1 else ShapeRows(*map(np.concatenate, zip(*chunks, strict=True)))
