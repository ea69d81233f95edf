"""The handlers that list shapes, images and files."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.filters import select_shapes
from shapedex_server.service.pagination import select_page
from shapedex_server.service.query_inputs import find_external_ids
from shapedex_server.service.responses import iter_shape_answers, pack_attributes
from shapedex_server.snapshots.engine import Engine
from shapedex_server.store.images import read_digests, read_image_ids, read_images
from shapedex_server.store.rows import ImageRow, ShapeAttributes
from shapedex_server.store.shapes import read_attributes

_ROWS_PER_READ = 2048
_IMAGES_PER_MESSAGE, _THUMBNAILS_PER_MESSAGE = 512, 16


def list_shapes(engine: Engine, request: api.ListShapesRequest, executor: Executor) -> Iterator[api.ListShapesResponse]:
    [(table, selection)] = select_shapes(engine, [(request.collection, request.where)], executor, in_id_order=False)
    rows = table.sort_rows(selection.ascending_rows)
    rows, token = select_page(request, rows, lambda row: int(table.ids[row]), (table.settings.id, request.where))
    for answer in iter_shape_answers(table, rows):
        yield api.ListShapesResponse(answer=answer)
    yield api.ListShapesResponse(answer=types.Answer(complete=True), next_page_token=token)


def get_shapes(engine: Engine, request: api.GetShapesRequest, executor: Executor) -> Iterator[api.GetShapesResponse]:
    if request.shape_ids and request.external_ids:
        raise InvalidInput("shape_ids and external_ids cannot both be set")
    collection_id = engine.get_settings(request.collection).id
    snapshot = engine.get_snapshots().get(collection_id)
    if 0 < len(request.shape_ids) <= _ROWS_PER_READ and not (snapshot and snapshot.shapes):
        yield api.GetShapesResponse(answer=_read_stored_shapes(engine, collection_id, request))
        return
    table = engine.get_shapes(request.collection, executor)
    ids = (
        find_external_ids(table, request.external_ids)
        if request.external_ids
        else np.array(request.shape_ids, np.int64)
    )
    rows = table.find_rows(ids)
    _check_missing_ids(ids[rows < 0], request.collection)
    for answer in iter_shape_answers(table, rows):
        yield api.GetShapesResponse(answer=answer)
    yield api.GetShapesResponse(answer=types.Answer(complete=True))


def list_images(engine: Engine, request: api.ListImagesRequest, executor: Executor) -> Iterator[api.ListImagesResponse]:
    collection_id = engine.get_settings(request.collection).id
    with engine.store.open_cursor() as cursor:
        ids = sorted(set(request.image_ids)) or read_image_ids(cursor, collection_id)
    ids, token = select_page(request, ids, int, (collection_id,))
    batch_size = _THUMBNAILS_PER_MESSAGE if request.thumbnails else _IMAGES_PER_MESSAGE
    for start in range(0, len(ids), _ROWS_PER_READ):
        executor.cancellation.raise_if_cancelled()
        with engine.store.open_cursor() as cursor:
            images = read_images(cursor, collection_id, ids[start : start + _ROWS_PER_READ], request.thumbnails)
        for offset in range(0, len(images), batch_size):
            yield api.ListImagesResponse(images=map(_pack_image, images[offset : offset + batch_size]))
    if token:
        yield api.ListImagesResponse(next_page_token=token)


def list_files(engine: Engine, request: api.ListFilesRequest, executor: Executor) -> Iterator[api.ListFilesResponse]:
    collection_id = engine.get_settings(request.collection).id
    with engine.store.open_cursor() as cursor:
        files = sorted(read_digests(cursor, collection_id, request.source, request.digests))
    files, token = select_page(request, files, itemgetter(0), (collection_id, request.source))
    for start in range(0, len(files), _ROWS_PER_READ):
        yield api.ListFilesResponse(digests=dict(files[start : start + _ROWS_PER_READ]))
    if token:
        yield api.ListFilesResponse(next_page_token=token)


def _read_stored_shapes(engine: Engine, collection_id: int, request: api.GetShapesRequest) -> types.Answer:
    """Read `request.shape_ids` from the store, which is much faster than loading a large collection's snapshot."""
    ids, answer = np.array(request.shape_ids, np.int64), types.Answer(complete=True)
    with engine.store.open_cursor() as cursor:
        attributes = read_attributes(cursor, collection_id, np.unique(ids))
    _check_missing_ids(ids[~np.isin(ids, attributes.ids)], request.collection)
    rows = np.searchsorted(attributes.ids, ids)
    pack_attributes(answer.shapes, ShapeAttributes._make(column[rows] for column in attributes))
    return answer


def _check_missing_ids(missing_ids: np.ndarray, collection_name: str) -> None:
    if len(missing_ids):
        raise NotFound(f"shape_ids: there is no shape {missing_ids[0]} in the collection {collection_name!r}")


def _pack_image(row: ImageRow) -> types.Image:
    dropped = [
        types.Dropped(reason=entry["reason"], count=entry["count"], boxes=np.ravel(entry["boxes"]).tolist())
        for entry in row.dropped
    ]
    field_names = ("id", "path", "page", "width", "height", "metadata", "blank", "thumbnail", "shape_ids")
    return types.Image(dropped=dropped, **{name: getattr(row, name) for name in field_names})
