"""The read-only operations on stored shapes and pages.

The SQL in this package uses no subquery and joins only by id, so that the store runs it without starting a sandbox.
"""

from itertools import chain

import numpy as np

from shapedex.collection import Collection
from shapedex.report.page import format_file_name
from shapedex.results.annotations import Annotation
from shapedex.shape import read_shape_data
from shapedex.ui import encoding
from shapedex.ui.parameters import LOW_CONFIDENCE_THRESHOLD, Parameters, build_condition, build_label_expression
from shapedex.ui.session import Json, Session
from shapedex.ui.uploads import MAX_UPLOAD_BYTES
from shapedex_proto.common.errors import NotFound

PAGE_SIZE = 48

_SORT_ORDERS = {
    "added": "id",
    "newest": "id DESC",
    "name": "name, id",
    "largest": "size.area DESC NULLS LAST, area DESC NULLS LAST, id",
    "smallest": "size.area NULLS LAST, area NULLS LAST, id",
    "confidence": "confidence, id",
}
_REVIEW_BATCH_SIZE = _MAX_LABEL_VALUES = 500
_MAX_SHAPE_VERTICES = 4000
_RATIO_NAMES = ("aspect_ratio", "circularity", "roundness", "solidity", "convexity")
_ORPHAN_PAGE_SIZE, _CANDIDATE_COUNT = 12, 4


def get_overview(session: Session, parameters: Parameters) -> Json:
    """Return the store's collections, and the counts of the requested one or else of the first."""
    collections = {collection.name: collection for collection in session.db.collections()}
    overview = {
        "address": session.db.transport.address,
        "collections": list(collections),
        "can_write": not session.is_read_only,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "page_size": PAGE_SIZE,
        "last_edit": session.get_last_edit(),
    }
    name = parameters.get_text("collection") or next(iter(collections), "")
    if not (collection := collections.get(name)):
        return overview
    collection_id, keys = session.read_catalog_entry(collection)
    source = f"WHERE collection_id = {collection_id}"
    is_low = f"confidence < {LOW_CONFIDENCE_THRESHOLD}"
    [(shape_count, low_confidence_count)] = session.db.sql(f"SELECT count(*), count_if({is_low}) FROM shapes {source}")
    [(orphan_count,)] = session.db.sql(f"SELECT count(*) FROM annotations {source} AND is_orphaned")
    return overview | {
        "collection": name,
        "can_write": session.can_write(collection),
        "keys": keys,
        "shape_count": shape_count,
        "low_confidence_count": low_confidence_count,
        "orphan_count": orphan_count,
    }


def list_label_values(session: Session, parameters: Parameters) -> Json:
    """Return the most frequent values of the metadata `key`."""
    collection_id, _ = session.read_catalog_entry(session.get_collection(parameters))
    label = build_label_expression(parameters.get_text("key"))
    rows = session.db.sql(f"""
        SELECT {label} AS label FROM shapes WHERE collection_id = {collection_id} AND {label} IS NOT NULL
        GROUP BY label ORDER BY count(*) DESC, label LIMIT {_MAX_LABEL_VALUES}
    """)
    return {"values": sorted(value for (value,) in rows)}


def select_ids(session: Session, parameters: Parameters, limit: int, offset: int = 0) -> tuple[list[int], int]:
    """Return `limit` ids from `offset` of the filtered and sorted shapes, and the count of all that pass the filter."""
    collection_id, keys = session.read_catalog_entry(session.get_collection(parameters))
    orders = _SORT_ORDERS | {f"label:{key}": f"{build_label_expression(key)} NULLS LAST, id" for key in keys}
    order = orders[parameters.get_choice("sort", orders, "added")]
    source = f"FROM shapes WHERE collection_id = {collection_id} AND {build_condition(parameters) or 'true'}"
    rows = session.db.sql(f"SELECT id {source} ORDER BY {order} LIMIT {limit} OFFSET {offset}")
    return [shape_id for (shape_id,) in rows], session.db.sql(f"SELECT count(*) {source}")[0][0]


def list_shapes(session: Session, parameters: Parameters) -> Json:
    """Return the cards of one `page` of the gallery."""
    ids, total = select_ids(session, parameters, PAGE_SIZE, _get_offset(parameters))
    return {"total": total, **(get_cards(session, Parameters(parameters, ids=ids)) if ids else {"cards": []})}


def get_cards(session: Session, parameters: Parameters) -> Json:
    collection = session.get_collection(parameters)
    shapes = list(collection.get_shapes(parameters.get_list("ids", int)[:PAGE_SIZE]))
    return {"cards": encoding.encode_cards(collection, shapes, parameters)}


def get_review_queue(session: Session, parameters: Parameters) -> Json:
    """Return the ids of the unconfirmed shapes with the lowest confidence."""
    selection = Parameters(parameters, confidence="unconfirmed", sort="confidence")
    ids, total = select_ids(session, selection, _REVIEW_BATCH_SIZE)
    return {"ids": ids, "total": total}


def list_images(session: Session, parameters: Parameters) -> Json:
    """Return one `page` of the raster images. Those without a shape are listed too, so that one can be added."""
    collection = session.get_collection(parameters)
    source = f"FROM images WHERE collection_id = {session.read_catalog_entry(collection).id} AND width IS NOT NULL"
    rows = session.db.sql(f"SELECT id {source} ORDER BY id LIMIT {PAGE_SIZE} OFFSET {_get_offset(parameters)}")
    images = collection.images([image_id for (image_id,) in rows], thumbnails=True)
    total = session.db.sql(f"SELECT count(*) {source}")[0][0]
    return {"total": total, "images": encoding.encode_pages(collection, images)}


def get_specimen(session: Session, parameters: Parameters) -> Json:
    """Return the shape `id` with its page or, without an `id`, the page `image` alone."""
    collection = session.get_collection(parameters)
    if not parameters.get("id"):
        return {"shape": None, "page": _fetch_page(collection, parameters.get_integer("image"))}
    [shape] = collection.get_shapes(parameters.get_integer("id"))
    if not (data := read_shape_data(collection.transport, [shape.id], thumbnails=True).get(shape.id)):
        raise NotFound(f"shape {shape.id} was deleted")
    extents = session.db.sql(f"SELECT feret_length, feret_breadth, perimeter FROM shapes WHERE id = {shape.id}")
    page = _fetch_page(collection, data.image_id) if data.thumbnail else None
    fields = {
        "path": shape.image,
        "box": shape.box,
        "sax_word": shape.sax_word,
        "segmentation_method": shape.segmentation_method,
        "unit": "mm" if shape.size else "px",
        "size": shape.size[:4] if shape.size else (*chain(*extents), shape.area),
        "outline": None if data.outline is None else encoding.encode_outline(data.outline, _MAX_SHAPE_VERTICES),
        "series": data.series.tolist(),
        "crop": encoding.encode_raster(data.thumbnail, data.thumbnail_box) if data.thumbnail else None,
    }
    return {"shape": encoding.encode_shape(shape) | fields, "page": page}


def measure_ratios(session: Session, parameters: Parameters) -> Json:
    """Return the ratios of the shape `id`. They are not in `get_specimen`, because they need the loaded collection."""
    rows = session.get_collection(parameters).measure_shapes(where=f"id = {parameters.get_integer('id')}")
    return {name: getattr(row, name) for row in rows for name in _RATIO_NAMES}


def list_orphans(session: Session, parameters: Parameters) -> Json:
    """Return one `page` of the orphaned annotations, each with its figure and the stored shapes most similar to it."""
    collection = session.get_collection(parameters)
    orphans, offset = collection.list_orphaned_annotations(), _get_offset(parameters, _ORPHAN_PAGE_SIZE)
    rows = [_encode_orphan(session, collection, orphan) for orphan in orphans[offset : offset + _ORPHAN_PAGE_SIZE]]
    return {"total": len(orphans), "page_size": _ORPHAN_PAGE_SIZE, "orphans": rows}


def _encode_orphan(session: Session, collection: Collection, orphan: Annotation) -> Json:
    rows = session.db.sql(f"""
        SELECT figure_outline, thumbnail, width, height
        FROM annotations JOIN previous_images ON previous_images.id = annotations.image_id
        WHERE annotations.id = {orphan.id} AND width IS NOT NULL
    """)
    fields: Json = {
        "id": orphan.id,
        "path": orphan.image,
        "name": orphan.name or format_file_name(orphan.image or "", orphan.page),
        "is_page": orphan.name is None,
        "kinds": orphan.kinds,
        "labels": encoding.encode_labels(orphan.metadata),
        "candidates": [],
    }
    for points, thumbnail, width, height in rows:
        fields |= encoding.encode_raster(thumbnail, (0, 0, width, height)) | {"view_box": orphan.box, "outlines": []}
        if points:
            outline = np.array(points) if orphan.outline is None else orphan.outline
            shapes = [match.shape for match in collection.search(outline, k=_CANDIDATE_COUNT)]
            fields["candidates"] = encoding.encode_cards(collection, shapes, Parameters())
            fields["outlines"] = [{"outline": encoding.encode_outline(outline, encoding.MAX_OVERLAY_VERTICES)}]
    return fields


def _get_offset(parameters: Parameters, page_size: int = PAGE_SIZE) -> int:
    return (parameters.get_integer("page", 1) - 1) * page_size


def _fetch_page(collection: Collection, image_id: int) -> Json:
    images = collection.images([image_id], thumbnails=True)
    if not (images and images[0].thumbnail):
        raise NotFound(f"there is no raster image {image_id} in {collection.name!r}")
    return encoding.encode_pages(collection, images)[0]
