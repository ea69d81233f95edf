"""User edits of stored shapes. Each updates the annotations and the rows that are derived from them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput, LimitExceeded, NotFound
from shapedex_server.contours.series import resample_outline
from shapedex_server.ingest.annotated_pages import load_page, save_page
from shapedex_server.ingest.annotation_transfer import transform_annotation
from shapedex_server.ingest.figure_matching import estimate_page_transforms, has_same_content, is_mapped_unambiguously
from shapedex_server.ingest.metadata_json import MAX_METADATA_BYTES, serialize_metadata
from shapedex_server.snapshots.snapshot import WriteTransaction
from shapedex_server.store.annotations import (
    Annotation,
    delete_annotations,
    delete_unused_previous_images,
    orphan_annotations,
    read_annotations,
    write_annotations,
)
from shapedex_server.store.database import Cursor
from shapedex_server.store.images import read_pages
from shapedex_server.store.metadata import update_metadata_types
from shapedex_server.store.rows import ShapeRows
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import (
    delete_shapes,
    read_image_ids_by_shape,
    read_shape_metadata,
    save_original_shapes,
    update_shape_metadata,
    update_shapes,
)


def find_shapes(cursor: Cursor, settings: CollectionSettings, shape_ids: Sequence[int]) -> dict[int, int]:
    """Return the image id, or 0, of each of `shape_ids`. Raise `NotFound` unless all are in the collection."""
    image_ids = read_image_ids_by_shape(cursor, settings.id, shape_ids)
    if missing := [shape_id for shape_id in shape_ids if shape_id not in image_ids]:
        raise NotFound(
            f"there is no shape {missing[0]} in {settings.name!r}: it was deleted, its file was "
            "replaced, or it is in another collection. Nothing was changed"
        )
    return image_ids


def annotate_shapes(
    transaction: WriteTransaction, image_ids: Mapping[int, int], updates: Mapping[int, Annotation]
) -> None:
    """Merge `updates` into the annotations of shapes. Both it and `image_ids` are by shape id."""
    cursor, collection_id = transaction.cursor, transaction.settings.id
    stored = {
        annotation.shape_id: annotation
        for annotation in read_annotations(cursor, collection_id, "shape_id", list(updates))
    }
    annotations = [
        (stored.get(shape_id) or Annotation(image_id=image_ids[shape_id], shape_id=shape_id)).merge(update)
        for shape_id, update in updates.items()
    ]
    write_annotations(cursor, collection_id, annotations)


def set_metadata(transaction: WriteTransaction, patches: Mapping[int, dict[str, Any]]) -> None:
    """Merge each of `patches` into the metadata of the shape with its id. A value of None removes its key."""
    cursor, image_ids, documents = (
        transaction.cursor,
        find_shapes(transaction.cursor, transaction.settings, list(patches)),
        {},
    )
    for _, shape_id, _, document in read_shape_metadata(cursor, "id", list(image_ids)):
        documents[shape_id] = merged = serialize_metadata(json.loads(document or "{}") | patches[shape_id])
        if len(merged or "") > MAX_METADATA_BYTES:
            raise LimitExceeded(f"the metadata of shape {shape_id} would exceed {MAX_METADATA_BYTES:,} characters")
    annotate_shapes(
        transaction, image_ids, {shape_id: Annotation(metadata=patches[shape_id]) for shape_id in image_ids}
    )
    update_shape_metadata(cursor, documents)
    update_metadata_types(cursor, transaction.settings.id, documents.values())
    transaction.updated_ids += image_ids


def set_scale(transaction: WriteTransaction, image_id: int, pixel_size: float | None) -> None:
    """Annotate the page `image_id` with `pixel_size`, in mm, or remove that annotation if it is None."""
    page = load_page(transaction, image_id)
    page.page_annotation = replace(page.page_annotation, pixel_size=pixel_size)
    save_page(transaction, page)


def confirm_shapes(transaction: WriteTransaction, shape_ids: Sequence[int]) -> None:
    """Record that a user accepted the outlines of `shape_ids`."""
    image_ids = find_shapes(transaction.cursor, transaction.settings, shape_ids)
    save_original_shapes(transaction.cursor, list(image_ids))
    annotate_shapes(transaction, image_ids, dict.fromkeys(image_ids, Annotation(is_confirmed=True)))
    update_shapes(transaction.cursor, list(image_ids), "confidence = 1, review_reason = NULL")
    transaction.updated_ids += image_ids


def reject_shapes(transaction: WriteTransaction, shape_ids: np.ndarray) -> np.ndarray:
    """Delete those of `shape_ids` that are in the collection, and return their ids.

    A shape from a file gets a rejection, so that adding the file does not restore it. Any other is removed entirely.
    """
    cursor, collection_id = transaction.cursor, transaction.settings.id
    image_ids = read_image_ids_by_shape(cursor, collection_id, shape_ids)
    if file_shape_ids := [shape_id for shape_id, image_id in image_ids.items() if image_id]:
        save_original_shapes(cursor, file_shape_ids)
        annotate_shapes(transaction, image_ids, dict.fromkeys(file_shape_ids, Annotation(is_rejected=True)))
        delete_shapes(cursor, file_shape_ids)
    array_shape_ids = [shape_id for shape_id, image_id in image_ids.items() if not image_id]
    delete_annotations(cursor, collection_id, array_shape_ids, column="shape_id")
    delete_shapes(cursor, array_shape_ids, with_originals=True)
    return np.array(list(image_ids), np.int64)


def update_outline(transaction: WriteTransaction, shape_id: int, outline: np.ndarray) -> None:
    """Replace the outline of `shape_id` with the `(m, 2)` `outline` of `(x, y)`, in the pixels of its image."""
    page = load_page(
        transaction, find_shapes(transaction.cursor, transaction.settings, [shape_id])[shape_id], [shape_id]
    )
    page.annotate_figure(0, Annotation(outline=outline))
    save_page(transaction, page, [0])


def add_shape(transaction: WriteTransaction, image_id: int, outline: np.ndarray) -> int:
    """Add a figure with the `(m, 2)` `outline` of `(x, y)` to the page `image_id`, and return the new shape's id."""
    page = load_page(transaction, image_id)
    index = page.append_outline(outline, transaction.settings.length)
    page.annotate_figure(index, Annotation(is_added=True, outline=outline))
    save_page(transaction, page, [index])
    return page.shape_ids[index]


def upsert_shapes(transaction: WriteTransaction, shape_ids: np.ndarray, rows: ShapeRows) -> None:
    """Replace the shapes `shape_ids`, which were added as arrays, with `rows`. They retain their annotations.

    A row's metadata is merged into the stored metadata, and a row without a name retains the stored name.
    """
    page, length = load_page(transaction, 0, shape_ids.tolist()), transaction.settings.length
    for record_index, row in enumerate(np.argsort(shape_ids).tolist()):
        stored, outline = page.records[record_index], rows.outlines[row]
        page.records[record_index] = stored._replace(
            name=stored.name if rows.names[row] is None else rows.names[row],
            metadata=stored.metadata | json.loads(rows.metadata[row] or "{}"),
            outline=outline,
            contour=None if outline is None else resample_outline(outline, length),
            series=rows.series[row] if outline is None else None,
            radius=rows.measures["radius"][row],
        )
    save_page(transaction, page, page.shape_ids)


def revert_annotations(
    transaction: WriteTransaction, column: str, ids: Sequence[int], keep_outlines: bool
) -> list[int]:
    """Undo the rejections whose `column`, "image_id" or "shape_id", is one of `ids`, and return their shapes' ids.

    Unless `keep_outlines`, corrected and added outlines are undone too, and by "shape_id", confirmations.
    """
    cursor, collection_id = transaction.cursor, transaction.settings.id
    condition = "is_rejected" if keep_outlines else "is_rejected OR outline IS NOT NULL"
    if column == "shape_id" and not keep_outlines:
        condition += " OR is_confirmed"
    annotations = read_annotations(cursor, collection_id, column, ids, f"({condition}) AND NOT is_orphaned")
    added = [] if keep_outlines else [annotation for annotation in annotations if annotation.is_added]
    _remove_added_shapes(transaction, added)
    shape_ids = defaultdict(list)
    for annotation in annotations:
        if keep_outlines or not annotation.is_added:
            shape_ids[annotation.image_id].append(annotation.shape_id)
    for image_id, page_shape_ids in shape_ids.items():
        page = load_page(transaction, image_id, page_shape_ids)
        for index, annotation in page.figure_annotations.items():
            annotation = replace(annotation, is_rejected=False)
            if not keep_outlines:  # A confirmation of a corrected outline does not apply to the traced one.
                is_confirmed = annotation.is_confirmed and annotation.outline is None and column == "image_id"
                annotation = replace(annotation, outline=None, is_confirmed=is_confirmed)
            page.figure_annotations[index] = annotation
        save_page(transaction, page, page.shape_ids)
    return sorted(annotation.shape_id for annotation in annotations)


def _remove_added_shapes(transaction: WriteTransaction, annotations: Iterable[Annotation]) -> None:
    """Delete the shapes that `annotations` added. Their metadata is orphaned."""
    cursor, flags = transaction.cursor, {"is_added": False, "is_confirmed": False, "is_rejected": False}
    if annotations := [replace(annotation, outline=None, **flags) for annotation in annotations]:  # type: ignore[arg-type]
        shape_ids = [annotation.shape_id for annotation in annotations]
        write_annotations(cursor, transaction.settings.id, annotations)
        orphan_annotations(cursor, "shape_id", shape_ids)
        delete_shapes(cursor, shape_ids, with_originals=True)
        transaction.replaced_ids += shape_ids


def attach_annotation(transaction: WriteTransaction, annotation_id: int, shape_id: int) -> None:
    """Attach the orphaned annotation `annotation_id` to `shape_id` or, if it annotates an entire page, to its page.

    An outline or pixel size that cannot be mapped to the shape's page remains orphaned.
    """
    cursor, collection_id = transaction.cursor, transaction.settings.id
    [orphan] = find_orphans(transaction, [annotation_id])
    image_id = find_shapes(transaction.cursor, transaction.settings, [shape_id])[shape_id]
    is_page = orphan.is_page and image_id != 0
    page = load_page(transaction, image_id, None if is_page else [shape_id])
    [previous] = read_pages(cursor, collection_id, [orphan.image_id], table="previous_images")
    is_comparable = image_id and (previous.width or has_same_content(previous, page.image))
    transforms = estimate_page_transforms(previous, page.image) if is_comparable else []
    if transforms and is_mapped_unambiguously(orphan.outline, transforms):
        annotation, remainder = transform_annotation(orphan, transforms[0]), Annotation(orphan.id)
    else:
        annotation = replace(orphan, outline=None, pixel_size=None)
        remainder = replace(orphan, metadata={}, is_confirmed=False, is_rejected=False)
    if annotation.is_empty:
        raise InvalidInput(
            f"annotation {annotation_id} has only an outline or a scale, and the image of shape {shape_id} is not a "
            f"copy of {previous.path}, so its coordinates do not apply: draw the outline again with `update_outline`"
        )
    write_annotations(cursor, collection_id, [remainder])
    annotation = replace(annotation, id=annotation.id if remainder.is_empty else 0, is_added=False)
    if is_page:
        page.annotate_page(annotation)
    else:
        page.annotate_figure(0, annotation)
    save_page(transaction, page, None if is_page else [0])
    delete_unused_previous_images(cursor)


def discard_annotations(transaction: WriteTransaction, annotation_ids: Sequence[int]) -> None:
    """Delete the orphaned annotations `annotation_ids` permanently."""
    find_orphans(transaction, annotation_ids)
    delete_annotations(transaction.cursor, transaction.settings.id, annotation_ids)
    delete_unused_previous_images(transaction.cursor)


def find_orphans(transaction: WriteTransaction, annotation_ids: Sequence[int]) -> list[Annotation]:
    """Return the orphaned annotations `annotation_ids`. Raise `NotFound` unless all exist."""
    orphans = read_annotations(transaction.cursor, transaction.settings.id, "id", annotation_ids, "is_orphaned")
    if missing := set(annotation_ids) - {orphan.id for orphan in orphans}:
        raise NotFound(f"there is no orphaned annotation {min(missing)} in {transaction.settings.name!r}")
    return orphans
