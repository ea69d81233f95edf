"""The handlers that return outlines, series and thumbnails: of stored shapes, and of a query."""

from collections.abc import Iterator

import numpy as np

from shapedex_proto.common.columns import unpack_ids
from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_proto.common.ragged_arrays import RaggedArray, ShapeDataColumns
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.contours.series import resample_outline
from shapedex_server.copy_detection.figure_descriptors import get_thumbnail_box
from shapedex_server.ingest.thumbnails import make_figure_thumbnail
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.filters import select_matching_ids
from shapedex_server.service.query_inputs import normalize_query, parse_queries, trace_query_file
from shapedex_server.service.responses import pack_attributes
from shapedex_server.snapshots.engine import Engine
from shapedex_server.store.metadata import build_shapes_relation
from shapedex_server.store.rows import ShapeAttributes, Thumbnail
from shapedex_server.store.shapes import read_attributes, read_ids, read_outlines, read_shape_data, read_thumbnails

_SHAPES_PER_READ, _THUMBNAILS_PER_READ = 2048, 32
_SHAPES_PER_EXPORT_READ = 4096
_MESSAGE_BYTES, _POINT_BYTES = 1 << 20, 16


def read_shapes(engine: Engine, request: api.ReadShapesRequest, executor: Executor) -> Iterator[api.ReadShapesResponse]:
    ids = np.unique(unpack_ids(request.shape_ids))
    chunk_size = _THUMBNAILS_PER_READ if request.thumbnails else _SHAPES_PER_READ

    def read_chunk(chunk: np.ndarray) -> list[api.ReadShapesResponse]:
        with engine.store.open_cursor() as cursor:
            batches = [batch for columns in read_shape_data(cursor, chunk) for batch in _split_by_size(columns)]
            thumbnails = read_thumbnails(cursor, chunk) if request.thumbnails else {}
        responses = [api.ReadShapesResponse() for _ in batches]
        for response, batch in zip(responses, batches, strict=True):
            _pack_shape_data(response.forms, batch, thumbnails)
        return responses

    chunks = [ids[start : start + chunk_size] for start in range(0, len(ids), chunk_size)]
    parallel_results = executor.disable_progress().iter_results(read_chunk, chunks, max_buffered=2)
    for responses in parallel_results if len(chunks) > 1 else map(read_chunk, chunks):
        yield from responses


def export_shapes(
    engine: Engine, request: api.ExportShapesRequest, executor: Executor
) -> Iterator[api.ExportShapesResponse]:
    """Stream the selected shapes. No transaction remains open while it waits for the client."""
    settings, last_id = engine.get_settings(request.collection), 0

    def read_chunk(ids: np.ndarray) -> list[api.ExportShapesResponse]:
        with engine.store.open_read_transaction() as cursor:
            attributes = read_attributes(cursor, settings.id, ids)
            batches = [batch for columns in read_shape_data(cursor, ids) for batch in _split_by_size(columns)]
        responses, start = [api.ExportShapesResponse() for _ in batches], 0
        for response, batch in zip(responses, batches, strict=True):
            rows = slice(start, start := start + len(batch.ids))
            pack_attributes(response.attributes, ShapeAttributes._make(column[rows] for column in attributes))
            batch.pack_into(response.forms)
        return responses

    while True:
        with engine.store.open_read_transaction() as cursor:
            if request.where:
                ids = select_matching_ids(cursor, build_shapes_relation, settings, request.where, executor)
            else:
                ids = read_ids(cursor, settings.id)
        ids, sent_count = ids[ids > last_id], 0
        chunks = [ids[start : start + _SHAPES_PER_EXPORT_READ] for start in range(0, len(ids), _SHAPES_PER_EXPORT_READ)]
        for responses in executor.iter_results(read_chunk, chunks, "exporting", max_buffered=1):
            sent_count += sum(len(unpack_ids(response.forms.ids)) for response in responses)
            yield from responses
        if sent_count == len(ids):
            return
        # Shapes were deleted during the export. If their file was replaced, its new shapes have higher ids.
        if engine.get_settings(request.collection).id != settings.id:
            raise NotFound(f"the collection {settings.name!r} was deleted during the export")
        last_id = ids[-1]


def trace_query(engine: Engine, request: api.TraceRequest, executor: Executor) -> api.TraceResponse:
    table = engine.get_shapes(request.collection, executor)
    traced_query = trace_query_file(request.query, table.settings) if request.query.HasField("file") else None
    queries = (
        normalize_query(traced_query, table.settings)
        if traced_query
        else parse_queries(engine.store, table, [request.query], executor)
    )
    if len(queries.radii) != 1:
        raise InvalidInput(f"trace requires one query, got {len(queries.radii)}")
    outline, series, response = queries.outlines[0], queries.features.series[0], api.TraceResponse()
    thumbnails: dict[int, Thumbnail] = {}
    if len(ids := unpack_ids(request.query.shape_ids)):
        with engine.store.open_cursor() as cursor:
            outline = read_outlines(cursor, ids).get(int(ids[0]))
            thumbnails = dict(enumerate(read_thumbnails(cursor, ids).values()))
    elif traced_query and traced_query.raster and outline is not None:
        box = resample_outline(outline, table.settings.length).box
        thumbnails = {0: Thumbnail(0, make_figure_thumbnail(traced_query.raster, box), True, box)}
    points = np.empty((0, 2)) if outline is None else outline.astype("<f8")
    arrays = (RaggedArray(values, np.array([0, len(values)])) for values in (series, points))
    _pack_shape_data(response.forms, ShapeDataColumns(np.zeros(1, "<i8"), *arrays), thumbnails)
    return response


def _split_by_size(columns: ShapeDataColumns) -> Iterator[ShapeDataColumns]:
    """Yield slices of `columns` of about `_MESSAGE_BYTES`."""
    offsets = columns.series.starts[:-1] * columns.series.values.itemsize + columns.outlines.starts[:-1] * _POINT_BYTES
    bounds = np.flatnonzero(np.diff(offsets // _MESSAGE_BYTES, prepend=-1, append=-1)).tolist()
    return map(columns.slice_rows, bounds[:-1], bounds[1:], strict=True)


def _pack_shape_data(message: types.Forms, columns: ShapeDataColumns, thumbnails: dict[int, Thumbnail]) -> None:
    columns.pack_into(message)
    for shape_id in thumbnails.keys() & columns.ids.tolist() if thumbnails else ():
        image_id, jpeg, is_figure_crop, box = thumbnails[shape_id]
        thumbnail = message.thumbnails[shape_id]
        thumbnail.image_id, thumbnail.jpeg = image_id, jpeg
        thumbnail.box[:] = get_thumbnail_box(box) if is_figure_crop else box
