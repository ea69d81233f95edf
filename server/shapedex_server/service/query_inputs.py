"""Conversion of a query (an image, outlines, raw series or stored shapes) into a collection's features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from shapedex_proto.common.columns import unpack_ids, unpack_outlines, unpack_series
from shapedex_proto.common.errors import Error, InvalidInput, NotFound
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.distances.features import Features, compute_features
from shapedex_server.ingest.read_files import segment_raster
from shapedex_server.ingest.records import SeriesBatch, normalize_outlines, normalize_raw_series, resample_outlines
from shapedex_server.ingest.thumbnails import make_figure_thumbnail
from shapedex_server.ingest.tracing_options import parse_tracing
from shapedex_server.metrics.base import FigureImage
from shapedex_server.readers.content import Pages, Records
from shapedex_server.readers.raster import Raster
from shapedex_server.readers.read import read_content
from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.image_descriptors import to_figure_image
from shapedex_server.snapshots.shapes import ShapeTable
from shapedex_server.store.database import Store
from shapedex_server.store.rows import Thumbnail
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import find_ids_by_external_id, read_outlines, read_raw_series


class QueryShapes(NamedTuple):
    """Queries, resampled and normalised with one collection's settings."""

    features: Features
    radii: np.ndarray
    self_rows: np.ndarray
    """Int32: each query's own row in the collection, or -1."""
    outlines: Sequence[np.ndarray | None]
    """`(m, 2)` for each query; None for a bare series, and for a row of the collection."""
    images: Sequence[FigureImage | int | None]
    """For each query: its traced image, or its id if it is stored; None if it has neither."""
    review_reasons: Sequence[str | None]
    """For each query: the cause of a low confidence, if it was traced in an image."""


class TracedQuery(NamedTuple):
    """An outline or a series, and the image that it was traced in."""

    outline: np.ndarray | None
    series: np.ndarray | None = None
    raster: Raster | None = None
    review_reason: str | None = None


def parse_queries(
    store: Store, table: ShapeTable, messages: Sequence[types.Queries], executor: Executor
) -> QueryShapes:
    """Return the queries of all `messages`, in order, for a search of `table`. `store` has the other collections."""
    if len(messages) == 1:
        return _parse_message(store, table, messages[0], 0)
    numbered = zip(messages, np.cumsum([0, *map(_count_queries, messages)]).tolist(), strict=False)
    return _concatenate_queries(
        executor.map(lambda each: _parse_message(store, table, *each), numbered, "reading queries"), table
    )


def trace_query_file(message: types.Queries, settings: CollectionSettings) -> TracedQuery:
    """Return the main figure of the image in `message`, or the only shape of its outline file."""
    with prefix_errors(message.file):
        tracing = parse_tracing(message.tracing, settings.tracing)
        content = read_content(message.file.content, message.file.path, tracing.y_axis)
        if isinstance(content, Records):
            if len(content.records) != 1:
                raise InvalidInput(f"it has {len(content.records)} shapes, and a query is one: add the file, then join")
            return TracedQuery(content.records[0].outline, content.records[0].series)
        raster = get_single_page(content)
        result = segment_raster(raster, replace(tracing, objects="one"), message.file.mask)
        if not result.figures:
            reasons = ", ".join(dropped.reason for dropped in result.dropped)
            raise InvalidInput(f"no figure was found ({reasons}); select it with mask or region")
    return TracedQuery(result.figures[0].outline, raster=raster, review_reason=result.figures[0].review_reason)


def get_single_page(content: Pages | Records) -> Raster:
    """Return the only page of `content`, or raise `InvalidInput`."""
    if isinstance(content, Records):
        raise InvalidInput("it has outlines or series, and the query must be an image")
    if len(content) != 1:
        raise InvalidInput(f"it has {len(content)} pages, and a query is one page")
    return content[0]


@contextmanager
def prefix_errors(file: types.File) -> Iterator[None]:
    """Prefix the message of an error in the block with the path of the query `file`."""
    try:
        yield
    except Error as error:
        error_type = InvalidInput if isinstance(error, InvalidInput) else type(error)
        raise error_type(f"{file.path or 'the query image'}: {error}") from None


def normalize_query(query: TracedQuery, settings: CollectionSettings, first_index: int = 0) -> QueryShapes:
    """Return `query` as a collection with `settings` compares it. An error refers to it by `first_index`."""
    if query.outline is not None:
        shapes = _convert_outlines([query.outline], settings, first_index)
        if query.raster is None:
            return shapes
        box = *query.outline.min(axis=0), *np.ptp(query.outline, axis=0)
        thumbnail = Thumbnail(0, make_figure_thumbnail(query.raster, box), True, box)
        return shapes._replace(images=[to_figure_image(query.outline, thumbnail)], review_reasons=[query.review_reason])
    return _convert_series(normalize_raw_series(np.asarray(query.series)[None], settings, first_index))


def find_external_ids(table: ShapeTable, external_ids: Sequence[str]) -> np.ndarray:
    """Return the id of the shape of `table` that has each of `external_ids`, or raise `NotFound`."""
    with table.store.open_cursor() as cursor:
        ids = find_ids_by_external_id(cursor, table.settings.id, external_ids)
    if not ids.all():
        missing = external_ids[int(ids.argmin())]
        raise NotFound(f"external_ids: no shape of the collection {table.settings.name!r} has {missing!r}")
    return ids


def _count_queries(message: types.Queries) -> int:
    if message.HasField("series"):
        return len(unpack_series(message.series))
    return (
        message.HasField("file")
        + message.HasField("external_id")
        + len(message.outlines.sizes) // 4
        + len(message.shape_ids) // 8
    )


def _parse_message(store: Store, table: ShapeTable, message: types.Queries, first_index: int) -> QueryShapes:
    match message.WhichOneof("kind"):
        case "series":
            return _convert_series(normalize_raw_series(unpack_series(message.series), table.settings, first_index))
        case "outlines":
            return _convert_outlines(unpack_outlines(message.outlines), table.settings, first_index)
        case "file":
            return normalize_query(trace_query_file(message, table.settings), table.settings, first_index)
        case "shape_ids":
            return _read_stored_queries(store, table, unpack_ids(message.shape_ids), first_index)
        case "external_id":
            return _read_stored_queries(store, table, find_external_ids(table, [message.external_id]), first_index)
    raise InvalidInput("query is empty: set an image, an outline, a series or a stored shape")


def _convert_series(batch: SeriesBatch, outlines: Sequence[np.ndarray | None] | None = None) -> QueryShapes:
    features, missing = compute_features(batch.series, batch.pose), [None] * len(batch.radii)
    return QueryShapes(
        features, batch.radii, np.array([-1] * len(missing), np.int32), outlines or missing, missing, missing
    )


def _convert_outlines(outlines: list[np.ndarray], settings: CollectionSettings, first_index: int) -> QueryShapes:
    return _convert_series(normalize_outlines(resample_outlines(outlines, settings, first_index), settings), outlines)


def _take_rows(table: ShapeTable, rows: np.ndarray) -> QueryShapes:
    features, missing = table.selection.features.take(rows), [None] * len(rows)
    return QueryShapes(features, table.radii[rows], rows, missing, table.ids[rows].tolist(), missing)


def _read_stored_queries(store: Store, table: ShapeTable, ids: np.ndarray, first_index: int) -> QueryShapes:
    rows = table.find_rows(ids)
    if (rows >= 0).all():
        return _take_rows(table, rows)
    with store.open_read_transaction() as cursor:
        outlines, series = read_outlines(cursor, ids), read_raw_series(cursor, ids)
    if missing_ids := [id_ for id_ in ids.tolist() if id_ not in outlines]:
        raise NotFound(f"there is no shape {missing_ids[0]}: it has been deleted, or its file was replaced")
    batches = [
        normalize_query(TracedQuery(outlines[id_], series.get(id_)), table.settings, index)
        for index, id_ in enumerate(ids.tolist(), first_index)
    ]
    return _concatenate_queries(batches, table)._replace(self_rows=rows, images=ids.tolist())


def _concatenate_queries(batches: list[QueryShapes], table: ShapeTable) -> QueryShapes:
    features, radii, self_rows, *lists = zip(_take_rows(table, np.empty(0, np.int32)), *batches, strict=True)
    all_features = Features._make(map(np.concatenate, zip(*features, strict=True)))
    all_lists = ([*chain(*parts)] for parts in lists)
    return QueryShapes(all_features, np.concatenate(radii), np.concatenate(self_rows), *all_lists)
