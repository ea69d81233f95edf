"""The handler that adds files, outlines and series, one batch at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from shapedex_proto.common.columns import unpack_outlines, unpack_series, unpack_texts
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.ingest.add_files import add_files, rename_files
from shapedex_server.ingest.annotation_edits import upsert_shapes
from shapedex_server.ingest.metadata_json import parse_metadata, serialize_metadata
from shapedex_server.ingest.records import (
    ShapeRecord,
    build_rows,
    build_series_rows,
    concatenate_rows,
    normalize_raw_series,
    resample_outlines,
)
from shapedex_server.ingest.scales import parse_scale_options
from shapedex_server.ingest.writes import write_idempotently, write_in_group, write_shapes
from shapedex_server.queries.precompilation import start_precompilation
from shapedex_server.runtime.execution import Executor
from shapedex_server.runtime.jit import call_on_first_compilation
from shapedex_server.snapshots.engine import Engine, WriteTransaction
from shapedex_server.store.rows import ShapeRows
from shapedex_server.store.scales import resolve_pixel_sizes
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import find_ids_by_external_id

MAX_EXTERNAL_ID_LENGTH = 1000

_MAX_GROUPED_ROWS = 1024  # Above this, the rows take longer to write than the transaction's fixed costs.


def add_batch(engine: Engine, request: api.AddRequest, executor: Executor) -> api.AddResponse:
    if bool(request.files) + bool(request.moves) + request.HasField("outlines") + request.HasField("series") != 1:
        raise InvalidInput("a batch must have exactly one of files, outlines, series and moves")
    if request.external_ids and (request.files or request.moves):
        raise InvalidInput("`external_ids` apply only to outlines and series")
    if parse_scale_options(request) and not (request.files or request.moves):
        raise InvalidInput("`pixel_size` and `scale_bar` apply only to files: set the metadata key pixel_size")
    settings = engine.get_settings(request.collection)
    if request.files and settings.tracing.objects != "none":
        call_on_first_compilation(start_precompilation)
    add_inputs = add_files if request.files else rename_files if request.moves else _add_arrays
    return add_inputs(engine, settings, request, executor)


def _add_arrays(
    engine: Engine, settings: CollectionSettings, request: api.AddRequest, executor: Executor
) -> api.AddResponse:
    inputs = unpack_outlines(request.outlines) if request.HasField("outlines") else unpack_series(request.series)
    if not (row_count := len(inputs)):
        return api.AddResponse()
    build_chunk = partial(_build_chunk, inputs, settings, request.offset)
    rows = concatenate_rows(executor.disable_progress().map(build_chunk, executor.split_range(row_count, 256, 1024)))
    if request.HasField("names"):
        rows.names[:] = unpack_texts(request.names, row_count, "names")
    if request.HasField("metadata"):
        normalize_document = cache(lambda text: serialize_metadata(parse_metadata(text)))
        rows.metadata[:] = list(map(normalize_document, unpack_texts(request.metadata, row_count, "metadata")))
        rows.pixel_sizes[:] = resolve_pixel_sizes(rows.metadata, rows.scale_inputs)
    if request.external_ids:
        rows.external_ids[:] = _parse_external_ids(request.external_ids, row_count)
    elif row_count <= _MAX_GROUPED_ROWS:
        return write_in_group(engine, settings, request, api.AddResponse, rows, _write_batches, executor)

    def write_rows(transaction: WriteTransaction) -> api.AddResponse:
        ids, new_rows = np.zeros(row_count, "<i8"), rows
        if request.external_ids:
            ids = find_ids_by_external_id(transaction.cursor, settings.id, rows.external_ids.tolist())
        if len(updated_ids := ids[ids > 0]):
            upsert_shapes(transaction, updated_ids, rows.take(ids > 0))
            new_rows = rows.take(ids == 0)
        if new_count := len(new_rows.series):
            ids[ids == 0] = write_shapes(
                transaction, new_rows, np.zeros(new_count, np.int64), np.full(new_count, "", object)
            )
        return api.AddResponse(shape_ids=ids.tobytes(), updated_ids=updated_ids.tolist())

    return write_idempotently(engine, settings, request, api.AddResponse, write_rows, executor)


def _write_batches(transaction: WriteTransaction, batches: list[ShapeRows]) -> list[api.AddResponse]:
    rows, offsets = concatenate_rows(batches), np.cumsum([len(batch.series) for batch in batches])
    ids = write_shapes(transaction, rows, np.zeros(offsets[-1], np.int64), np.full(offsets[-1], "", object))
    return [api.AddResponse(shape_ids=batch_ids.tobytes()) for batch_ids in np.split(ids, offsets[:-1])]


def _parse_external_ids(external_ids: Sequence[str], row_count: int) -> list[str | None]:
    """Return `external_ids` with None for each empty string."""
    if len(external_ids) != row_count:
        raise InvalidInput(
            f"`external_ids` must have one entry for each of the {row_count} shapes, got {len(external_ids)}"
        )
    for external_id, use_count in Counter(filter(None, external_ids)).items():
        if use_count > 1:
            raise InvalidInput(f"`external_ids` must be unique, got {external_id!r:.80} {use_count} times")
        if len(external_id) > MAX_EXTERNAL_ID_LENGTH or "\0" in external_id:
            raise InvalidInput(
                f"`external_ids` must have at most {MAX_EXTERNAL_ID_LENGTH} characters and no NUL, "
                f"got {external_id!r:.80}"
            )
    return [external_id or None for external_id in external_ids]


def _build_chunk(
    inputs: np.ndarray | list[np.ndarray], settings: CollectionSettings, offset: int, chunk: slice
) -> ShapeRows:
    """Return the rows of `inputs[chunk]`: a matrix of raw series, or a list of outlines."""
    if isinstance(inputs, np.ndarray):
        return build_series_rows(normalize_raw_series(inputs[chunk], settings, offset + chunk.start), settings)
    pairs = zip(inputs[chunk], resample_outlines(inputs[chunk], settings, offset + chunk.start), strict=True)
    return build_rows([ShapeRecord(None, 0, {}, outline, contour) for outline, contour in pairs], settings)
