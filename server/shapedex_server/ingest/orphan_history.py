"""Undoing the attachment or deletion of an orphaned annotation.

The earlier state is retained only in memory, so that discarding an orphan removes its data from the store's file.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from shapedex_proto.common.errors import NotFound
from shapedex_server.ingest.annotated_pages import load_page, save_page
from shapedex_server.ingest.annotation_edits import find_orphans, find_shapes
from shapedex_server.snapshots.engine import Engine, WriteTransaction
from shapedex_server.store.annotations import Annotation, insert_previous_image, read_annotations, write_annotations
from shapedex_server.store.images import read_pages
from shapedex_server.store.rows import ImageRow
from shapedex_server.store.shapes import read_original_shapes

MAX_RECORD_COUNT = 200

_SCALAR_FIELDS = ("pixel_size", "is_confirmed", "is_rejected")


class _Record(NamedTuple):
    """An orphan and its page, before it was attached or discarded."""

    orphan: Annotation
    previous_image: ImageRow
    target: Annotation | None
    """The annotation of the shape or page that `orphan` was merged into. None if it was discarded."""


@contextmanager
def record_orphans(
    engine: Engine, transaction: WriteTransaction, ids: Sequence[int], shape_id: int = 0
) -> Iterator[None]:
    """Record the orphans `ids`, which the block attaches to `shape_id` or, if that is 0, discards."""
    records, history, collection_id = [], engine.orphan_history, transaction.settings.id
    for orphan in find_orphans(transaction, ids[-MAX_RECORD_COUNT:]):
        [image] = read_pages(transaction.cursor, collection_id, [orphan.image_id], table="previous_images")
        records.append(_Record(orphan, image, _read_target(transaction, orphan, shape_id) if shape_id else None))
    yield
    for record in records:
        history.pop((collection_id, record.orphan.id), None)
        history[collection_id, record.orphan.id] = record
    for key in list(history)[:-MAX_RECORD_COUNT]:
        del history[key]


def restore_orphan(engine: Engine, transaction: WriteTransaction, annotation_id: int) -> None:
    """Undo the last recorded attachment or deletion of the orphan `annotation_id`."""
    cursor, settings = transaction.cursor, transaction.settings
    if not (record := engine.orphan_history.get((settings.id, annotation_id))):
        raise NotFound(
            f"annotation {annotation_id} is not among the last {MAX_RECORD_COUNT} orphans that were attached or "
            f"discarded in {settings.name!r} since the store was opened"
        )
    if record.target:
        _detach_orphan(transaction, record.orphan, record.target)
    insert_previous_image(cursor, settings.id, record.previous_image)
    write_annotations(cursor, settings.id, [record.orphan])
    del engine.orphan_history[settings.id, annotation_id]


def _detach_orphan(transaction: WriteTransaction, orphan: Annotation, target: Annotation) -> None:
    """Remove the values of `orphan` from the shape or page whose annotation was `target`."""
    cursor, collection_id = transaction.cursor, transaction.settings.id
    # A part of `orphan` that could not be attached retains its id, and is attached when its figure returns.
    attached = read_annotations(cursor, collection_id, "id", [orphan.id], "NOT is_orphaned")
    if any(annotation.image_id != target.image_id for annotation in attached) or not (
        read_original_shapes(cursor, collection_id, "id", [target.shape_id])
        or (target.is_page and read_pages(cursor, collection_id, [target.image_id], with_thumbnails=False))
    ):
        raise NotFound(f"annotation {orphan.id} cannot be restored: its file or shape was replaced, deleted or added")
    page = load_page(transaction, target.image_id, None if target.is_page else [target.shape_id])
    if target.is_page:
        page.page_annotation = _revert_merge(page.page_annotation, orphan, target)
    else:
        page.figure_annotations[0] = _revert_merge(page.figure_annotations.get(0, target), orphan, target)
    save_page(transaction, page, None if target.is_page else [0])


def _read_target(transaction: WriteTransaction, orphan: Annotation, shape_id: int) -> Annotation:
    """Return the annotation, possibly empty, that attaching `orphan` to `shape_id` merges it into."""
    image_id = find_shapes(transaction.cursor, transaction.settings, [shape_id])[shape_id]
    if orphan.is_page and image_id:
        return replace(load_page(transaction, image_id, [shape_id]).page_annotation, image_id=image_id)
    stored = read_annotations(transaction.cursor, transaction.settings.id, "shape_id", [shape_id])
    return stored[0] if stored else Annotation(image_id=image_id, shape_id=shape_id)


def _revert_merge(current: Annotation, orphan: Annotation, previous: Annotation) -> Annotation:
    """Return `current` with the values of `previous` for the fields and metadata keys that `orphan` sets."""
    metadata = {key: value for key, value in current.metadata.items() if key not in orphan.metadata}
    return replace(
        current,
        id=0 if current.id == orphan.id else current.id,
        metadata=metadata | {key: value for key, value in previous.metadata.items() if key in orphan.metadata},
        outline=current.outline if orphan.outline is None else previous.outline,
        **{name: getattr(previous, name) for name in _SCALAR_FIELDS if getattr(orphan, name)},
    )
