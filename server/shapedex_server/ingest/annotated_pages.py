"""A page's shapes together with their annotations, and the rows that are derived from both."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from shapedex_server.contours.series import resample_outline
from shapedex_server.ingest.metadata_json import serialize_metadata
from shapedex_server.ingest.records import ShapeRecord, build_rows
from shapedex_server.ingest.thumbnails import recrop_thumbnail
from shapedex_server.snapshots.snapshot import WriteTransaction
from shapedex_server.store.annotations import Annotation, read_annotations, write_annotations
from shapedex_server.store.collections import allocate_ids
from shapedex_server.store.images import read_pages, update_image_metadata
from shapedex_server.store.metadata import update_metadata_types
from shapedex_server.store.rows import ImageRow
from shapedex_server.store.shapes import delete_shapes, insert_shapes, read_original_shapes

MANUAL_METHOD = "manual"
"""The `segmentation_method` of an outline that a user corrected or added."""


@dataclass
class AnnotatedPage:
    """The shapes of `image` as they were traced or read, and their annotations."""

    image: ImageRow
    records: list[ShapeRecord]
    page_annotation: Annotation = field(default_factory=lambda: Annotation(is_page=True))
    figure_annotations: dict[int, Annotation] = field(default_factory=dict)
    """By index in `records`."""
    shape_ids: dict[int, int] = field(default_factory=dict)
    """By index in `records`, for the shapes that are stored."""

    def annotate_figure(self, index: int, annotation: Annotation, overwrite: bool = True) -> None:
        """Merge `annotation` into that of `records[index]`. Conflicting values are replaced only if `overwrite`."""
        existing = self.figure_annotations.get(index, Annotation())
        merged = existing.merge(annotation) if overwrite else annotation.merge(existing)
        self.figure_annotations[index] = replace(merged, id=existing.id or annotation.id)

    def annotate_page(self, annotation: Annotation, overwrite: bool = True) -> None:
        """Merge `annotation` into `page_annotation`, as `annotate_figure` does for a figure."""
        existing = self.page_annotation
        merged = existing.merge(annotation) if overwrite else annotation.merge(existing)
        self.page_annotation = replace(merged, id=existing.id or annotation.id)

    def append_outline(self, outline: np.ndarray, length: int) -> int:
        """Append a record of the `(m, 2)` `outline`, resampled to `length` points, and return its index."""
        numbers = [int(match[1]) for record in self.records if (match := re.search(r"#(\d+)$", record.name or ""))]
        page_name = self.records[0].name if self.records else None
        page_name = page_name or PureWindowsPath(self.image.path).name + (
            f" p{self.image.page}" if self.image.page > 1 else ""
        )
        name = f"{re.sub(r' #\d+$', '', page_name)} #{max([len(self.records), *numbers]) + 1}"
        record = ShapeRecord(name, self.image.page, {}, pixel_size=self.records[0].pixel_size if self.records else None)
        self.records.append(self._set_outline(record, outline, length))
        return len(self.records) - 1

    def apply_annotations(self, index: int, length: int) -> ShapeRecord:
        """Return `records[index]` with its annotations applied. A corrected outline is resampled to `length` points."""
        record, page, figure = self.records[index], self.page_annotation, self.figure_annotations.get(index)
        if page.metadata or page.pixel_size:
            record = _apply_values(record, page)
        if figure:
            record = _apply_values(record, figure)
            if figure.outline is not None:
                record = self._set_outline(record, figure.outline, length)
            if figure.is_confirmed or figure.outline is not None:
                record = record._replace(confidence=1.0, review_reason=None)
        return record

    def is_rejected(self, index: int) -> bool:
        return index in self.figure_annotations and self.figure_annotations[index].is_rejected

    def _set_outline(self, record: ShapeRecord, outline: np.ndarray, length: int) -> ShapeRecord:
        contour, image = resample_outline(outline, length), self.image
        if image.width and image.height and image.thumbnail:
            size = image.width, image.height
            touches_border = bool((outline <= 0.5).any() or (outline >= np.subtract(size, 0.5)).any())
            crop = (record.thumbnail, record.contour.box) if record.thumbnail and record.contour else None
            thumbnail = crop and recrop_thumbnail(image.thumbnail, size, *crop, contour.box)
            record = record._replace(touches_border=touches_border, thumbnail=thumbnail)
        return record._replace(
            outline=outline, contour=contour, series=None, hole_area=None, segmentation_method=MANUAL_METHOD
        )


def _apply_values(record: ShapeRecord, annotation: Annotation) -> ShapeRecord:
    pixel_size = annotation.pixel_size or record.manual_pixel_size
    return record._replace(metadata=record.metadata | annotation.metadata, manual_pixel_size=pixel_size)


def load_page(transaction: WriteTransaction, image_id: int, shape_ids: Sequence[int] | None = None) -> AnnotatedPage:
    """Read the stored page `image_id`, with all its shapes or only `shape_ids`, including rejected ones.

    An `image_id` of 0 selects a page without a file, for shapes that were added as arrays.
    """
    cursor, settings = transaction.cursor, transaction.settings
    [image] = read_pages(cursor, settings.id, [image_id]) if image_id else [ImageRow("", 0)]
    selection: Any = ("image_id", [image_id]) if shape_ids is None else ("id", shape_ids)
    rows = read_original_shapes(cursor, settings.id, *selection)
    indices = {row["id"]: index for index, row in enumerate(rows)}
    page = AnnotatedPage(image, [_parse_row(row, image, settings.length) for row in rows])
    page.shape_ids = dict(enumerate(indices))
    for annotation in read_annotations(cursor, settings.id, "shape_id", list(indices)):
        page.figure_annotations[indices[annotation.shape_id]] = annotation
    for annotation in read_annotations(cursor, settings.id, "image_id", [image_id], "is_page AND NOT is_orphaned"):
        page.page_annotation = annotation
    return page


def save_page(transaction: WriteTransaction, page: AnnotatedPage, indices: Iterable[int] | None = None) -> None:
    """Rewrite the shapes at `indices` of a `page` from `load_page`, and their annotations.

    The default is all its shapes and the page annotation.
    """
    cursor, settings = transaction.cursor, transaction.settings
    if indices is None:
        update_image_metadata(
            cursor, {page.image.id: (serialize_metadata(page.page_annotation.metadata), page.image.metadata_by_name)}
        )
        write_annotations(cursor, settings.id, [_attach_annotation(page.page_annotation, page.image.id, 0)])
    indices = sorted(set(range(len(page.records)) if indices is None else indices))
    for index in set(indices) - page.shape_ids.keys():
        page.shape_ids[index] = allocate_ids(cursor, "shape", 1)
    shape_ids = [page.shape_ids[index] for index in indices]
    delete_shapes(cursor, shape_ids, with_originals=True)
    if unrejected_indices := [index for index in indices if not page.is_rejected(index)]:
        rows = build_rows([page.apply_annotations(index, settings.length) for index in unrejected_indices], settings)
        ids = np.array([page.shape_ids[index] for index in unrejected_indices])
        update_metadata_types(cursor, settings.id, rows.metadata)
        insert_shapes(cursor, settings.id, ids, np.full(len(ids), page.image.id), rows)
    _write_figure_annotations(transaction, [(page, index) for index in indices if index in page.figure_annotations])
    transaction.replaced_ids += shape_ids


def write_new_annotations(transaction: WriteTransaction, pages: Sequence[AnnotatedPage]) -> None:
    """Store the annotations of newly inserted `pages`. Their rejected shapes get ids here."""
    cursor, settings = transaction.cursor, transaction.settings
    figures = [(page, index) for page in pages for index in page.figure_annotations]
    if rejected := [(page, index) for page, index in figures if page.is_rejected(index)]:
        for shape_id, (page, index) in enumerate(rejected, allocate_ids(cursor, "shape", len(rejected))):
            page.shape_ids[index] = shape_id
    annotations = [_attach_annotation(page.page_annotation, page.image.id, 0) for page in pages]
    write_annotations(cursor, settings.id, annotations)
    _write_figure_annotations(transaction, figures)


def _write_figure_annotations(transaction: WriteTransaction, figures: list[tuple[AnnotatedPage, int]]) -> None:
    cursor, settings = transaction.cursor, transaction.settings
    annotations = [
        _attach_annotation(page.figure_annotations[index], page.image.id, page.shape_ids[index])
        for page, index in figures
    ]
    write_annotations(cursor, settings.id, annotations)
    if overridden := [(page, index) for page, index in figures if page.figure_annotations[index].overrides_tracing]:
        ids, image_ids = np.transpose([(page.shape_ids[index], page.image.id) for page, index in overridden])
        rows = build_rows([page.records[index] for page, index in overridden], settings)
        insert_shapes(cursor, settings.id, ids, image_ids, rows, "original_shapes")


def _attach_annotation(annotation: Annotation, image_id: int, shape_id: int) -> Annotation:
    return replace(
        annotation,
        image_id=image_id,
        shape_id=shape_id,
        is_page=not shape_id,
        is_orphaned=False,
        figure_name=None,
        figure_outline=None,
    )


def _parse_row(row: dict[str, Any], image: ImageRow, length: int) -> ShapeRecord:
    """Return the record of a row from `read_original_shapes`."""
    has_outline = row["outline"] is not None
    values: dict[str, Any] = {name: value for name, value in row.items() if name in ShapeRecord._fields} | {
        "page": image.page,
        "pixel_size": row["default_pixel_size"],
        "manual_pixel_size": None,
        # A traced figure has no metadata other than its annotations'.
        "metadata": {} if image.width else json.loads(row["metadata"] or "{}"),
        "contour": resample_outline(row["outline"], length) if has_outline else None,
        "series": None if has_outline else row["series"],
        "radius": np.nan if row["radius"] is None else row["radius"],
    }
    return ShapeRecord(**values)
