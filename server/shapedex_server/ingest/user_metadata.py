"""The metadata that a caller provides with a file, and its conversion to annotations.

Only the values that differ from those provided last time are applied. So adding a directory again with the same table
undoes no correction, and moves no label when the figures of a page have been renumbered.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.ingest.annotated_pages import AnnotatedPage
from shapedex_server.ingest.metadata_json import parse_metadata, serialize_metadata
from shapedex_server.snapshots.snapshot import WriteTransaction
from shapedex_server.store.annotations import Annotation, read_annotations, write_annotations
from shapedex_server.store.images import read_pages, update_image_metadata
from shapedex_server.store.metadata import update_metadata_types
from shapedex_server.store.shapes import read_shape_metadata, update_shape_metadata

type Metadata = dict[str, Any]

_MAX_TABLE_BYTES = 256 << 20


@dataclass(frozen=True)
class UserMetadata:
    """Values `shared` by all shapes of a file, and values for single shapes `by_name`. None removes a key."""

    shared: Metadata = field(default_factory=dict)
    by_name: dict[str, Metadata] = field(default_factory=dict)

    def apply_to_page(self, page: AnnotatedPage, names: Mapping[int, str]) -> None:
        """Merge these values into the annotations of `page`, whose shapes have `names` by index."""
        old_shared, annotations = page.page_annotation.metadata, page.figure_annotations
        changed_keys = {key for key, value in self.shared.items() if not _is_equal(old_shared.get(key), value)}
        # A null masks a value that an outline file contains. A raster image contains none.
        shared = {
            key: value for key, value in (old_shared | self.shared).items() if value is not None or not page.image.width
        }
        page.page_annotation = replace(page.page_annotation, metadata=shared)
        for index, annotation in annotations.items() if changed_keys else ():
            if not changed_keys.isdisjoint(annotation.metadata):
                retained = {key: value for key, value in annotation.metadata.items() if key not in changed_keys}
                annotations[index] = replace(annotation, metadata=retained)
        old_rows, new_rows = json.loads(page.image.metadata_by_name or "{}"), {}
        for index, name in names.items() if self.by_name else ():
            if row_name := self._find_row_name(name):
                old_row, row = old_rows.get(row_name, {}), self.by_name[row_name]
                current = annotations[index].metadata if index in annotations else {}
                cells = {
                    key: value
                    for key, value in row.items()
                    if key in changed_keys
                    or not _is_equal(old_row.get(key), value)
                    or (key not in old_row and key not in current)
                }
                page.annotate_figure(index, Annotation(metadata=cells))
                new_rows[row_name] = old_row | row
        page.image.metadata = serialize_metadata(shared)
        page.image.metadata_by_name = serialize_metadata(old_rows | new_rows)

    def _find_row_name(self, name: str) -> str | None:
        """Return the key of the row for the shape `name`.

        A page's only figure has no number, and uses the row of `#1`. `leaf#2` falls back to the row of `leaf`.
        """
        candidates = [name, f"{name} #1"]
        while name := name.rpartition("#")[0].rstrip():
            candidates.append(name)
        return next((key for text in candidates for key in (text, text.casefold()) if self.by_name.get(key)), None)


def parse_metadata_table(text: str) -> dict[str, Metadata]:
    """Parse `File.metadata_by_name`. Each row is also listed under its case-folded name."""
    rows = parse_metadata(text, "metadata_by_name", _MAX_TABLE_BYTES)
    if not all(isinstance(row, dict) for row in rows.values()):
        raise InvalidInput("metadata_by_name must contain a mapping for each name")
    return {name.casefold(): row for name, row in rows.items()} | rows


def merge_metadata(transaction: WriteTransaction, updates: dict[int, UserMetadata]) -> int:
    """Merge `updates`, by image id, into stored pages and their shapes. Return the number of pages that changed."""
    cursor, collection_id, image_ids = transaction.cursor, transaction.settings.id, list(updates)
    # The records are not needed, so these pages are indexed by shape id.
    pages = {image.id: AnnotatedPage(image, []) for image in read_pages(cursor, collection_id, image_ids, False)}
    stored = {}
    for annotation in read_annotations(cursor, collection_id, "image_id", image_ids, "NOT is_orphaned"):
        stored[annotation.id], page = annotation, pages[annotation.image_id]
        if annotation.is_page:
            page.page_annotation = annotation
        else:
            page.figure_annotations[annotation.shape_id] = annotation
    shapes = defaultdict(list)
    for image_id, shape_id, name, document in read_shape_metadata(cursor, "image_id", image_ids):
        shapes[image_id].append((shape_id, name, document))
    annotations, shape_documents, image_documents, changed_ids = [], {}, {}, set()
    for image_id, page in pages.items():
        old_documents, update = (page.image.metadata, page.image.metadata_by_name), updates[image_id]
        update.apply_to_page(page, {shape_id: name for shape_id, name, _ in shapes[image_id]})
        if (documents := (page.image.metadata, page.image.metadata_by_name)) != old_documents:
            image_documents[image_id] = documents
        for shape_id, annotation in ({0: page.page_annotation} | page.figure_annotations).items():
            if not _is_equal(annotation.metadata, stored.get(annotation.id, Annotation()).metadata):
                annotations.append(replace(annotation, image_id=image_id, shape_id=shape_id))
        for shape_id, _, document in shapes[image_id]:
            figure_metadata = page.figure_annotations.get(shape_id, Annotation()).metadata
            merged = serialize_metadata(json.loads(document or "{}") | update.shared | figure_metadata)
            if merged != document:
                shape_documents[shape_id] = merged
                changed_ids.add(image_id)
    write_annotations(cursor, collection_id, annotations)
    if shape_documents or image_documents:
        update_shape_metadata(cursor, shape_documents)
        update_image_metadata(cursor, image_documents)
        update_metadata_types(
            cursor, collection_id, [*shape_documents.values(), *(pair[0] for pair in image_documents.values())]
        )
        transaction.updated_ids += shape_documents
    return len(changed_ids | image_documents.keys())


def _is_equal(value: Any, other: Any) -> bool:
    """Compare JSON values, with 1, 1.0 and True distinct."""
    return repr(value) == repr(other)
