"""The handlers that write and list annotations."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from shapedex_proto.common.errors import InvalidInput, NotFound
from shapedex_proto.common.units import check_length
from shapedex_proto.v1 import annotations_pb2 as api
from shapedex_proto.v1 import rows_pb2 as rows
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.contours.series import resample_outline
from shapedex_server.ingest import annotation_edits as edits
from shapedex_server.ingest.metadata_json import parse_metadata
from shapedex_server.ingest.orphan_history import record_orphans, restore_orphan
from shapedex_server.ingest.writes import write_idempotently
from shapedex_server.readers.raster import Raster
from shapedex_server.readers.read import read_mask
from shapedex_server.runtime.execution import Executor
from shapedex_server.segmentation.pipeline import find_figures
from shapedex_server.segmentation.settings import TracingSettings
from shapedex_server.service.encoding import Handler
from shapedex_server.service.encoding.inputs import to_points
from shapedex_server.service.encoding.structs import to_json_text, to_struct_value
from shapedex_server.service.pagination import select_page
from shapedex_server.service.prompts import trace_prompt
from shapedex_server.service.responses import pack_attributes
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.snapshot import WriteTransaction
from shapedex_server.store.annotations import read_annotation_ids, read_annotation_summaries
from shapedex_server.store.database import Cursor
from shapedex_server.store.images import read_pages, read_stored_files
from shapedex_server.store.rows import ImageRow
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import read_attributes, read_outlines

_ANNOTATIONS_PER_READ, _MESSAGE_BYTES = 2048, 1 << 20


def _run_in_transaction(response_type: Any) -> Callable[[Callable], Handler]:
    """Convert a function of the engine, the request and a transaction to an idempotent handler."""

    def create_handler(write: Callable) -> Handler:
        def handle_write(engine: Engine, request: Any, executor: Executor) -> Any:
            settings, write_request = engine.get_settings(request.collection), partial(write, engine, request)
            return write_idempotently(engine, settings, request, response_type, write_request, executor)

        return handle_write

    return create_handler


def set_metadata(engine: Engine, request: api.SetMetadataRequest, executor: Executor) -> api.SetMetadataResponse:
    if request.HasField("metadata") == bool(request.metadata_json) and request.shape_ids:
        raise InvalidInput("exactly one of `metadata` and `metadata_json` must be set")
    values = list(map(parse_metadata, request.metadata_json or [to_json_text(request.metadata)]))
    if len(values) not in (1, shape_count := len(request.shape_ids)):
        raise InvalidInput(
            f"`metadata` must have one entry, or one for each of the {shape_count} shapes, got {len(values)}"
        )
    patches: dict[int, dict[str, Any]] = {}
    for shape_id, patch in zip(request.shape_ids, values * shape_count if len(values) == 1 else values, strict=True):
        patches[shape_id] = patches.get(shape_id, {}) | patch

    def write_metadata(transaction: WriteTransaction) -> api.SetMetadataResponse:
        edits.set_metadata(transaction, patches)
        return api.SetMetadataResponse(shape_count=len(patches))

    return write_idempotently(
        engine, engine.get_settings(request.collection), request, api.SetMetadataResponse, write_metadata, executor
    )


def update_outline(engine: Engine, request: api.UpdateOutlineRequest, executor: Executor) -> api.UpdateOutlineResponse:
    settings = engine.get_settings(request.collection)
    with engine.store.open_cursor() as cursor:
        image_id = edits.find_shapes(cursor, settings, [request.shape_id])[request.shape_id]
        image = next(iter(read_pages(cursor, settings.id, [image_id])), None)
        previous_outline = read_outlines(cursor, np.array([request.shape_id])).get(request.shape_id)
    outline = _resolve_outline(request.input, image, settings, previous_outline)

    def write_outline(transaction: WriteTransaction) -> api.UpdateOutlineResponse:
        edits.update_outline(transaction, request.shape_id, outline)
        return api.UpdateOutlineResponse(answer=_read_answer(transaction, request.shape_id))

    return write_idempotently(engine, settings, request, api.UpdateOutlineResponse, write_outline, executor)


def add_shape(engine: Engine, request: api.AddShapeRequest, executor: Executor) -> api.AddShapeResponse:
    settings = engine.get_settings(request.collection)
    with engine.store.open_cursor() as cursor:
        [image] = read_pages(cursor, settings.id, [find_pages(cursor, settings, request.image)[0]])
    if image.width is None:
        raise InvalidInput(f"`image` must be a raster image, and {image.path} is a file of outlines or series")
    outline = _resolve_outline(request.input, image, settings)

    def write_shape(transaction: WriteTransaction) -> api.AddShapeResponse:
        find_pages(transaction.cursor, settings, api.ImageReference(id=image.id))  # It may have been replaced.
        return api.AddShapeResponse(answer=_read_answer(transaction, edits.add_shape(transaction, image.id, outline)))

    return write_idempotently(engine, settings, request, api.AddShapeResponse, write_shape, executor)


@_run_in_transaction(api.ConfirmShapesResponse)
def confirm_shapes(
    engine: Engine, request: api.ConfirmShapesRequest, transaction: WriteTransaction
) -> api.ConfirmShapesResponse:
    edits.confirm_shapes(transaction, request.shape_ids)
    return api.ConfirmShapesResponse(shape_count=len(set(request.shape_ids)))


@_run_in_transaction(api.SetScaleResponse)
def set_scale(engine: Engine, request: api.SetScaleRequest, transaction: WriteTransaction) -> api.SetScaleResponse:
    points = [complex(point.x, point.y) for point in request.line]
    pixel_count = abs(points[1] - points[0]) if len(points) == 2 else 1
    if points and not (len(points) == 2 and 0 < pixel_count < np.inf and request.HasField("length")):
        raise InvalidInput("`line` must be two distinct, finite points, and it needs a `length`")
    pixel_size = check_length(request.length / pixel_count, "pixel size") if request.HasField("length") else None
    image_ids = find_pages(transaction.cursor, transaction.settings, request.image)
    if points and len(image_ids) > 1:
        raise InvalidInput(f"`line` is on one page, and {request.image.path} has {len(image_ids)}: set `page`")
    for image_id in image_ids:
        edits.set_scale(transaction, image_id, pixel_size)
    return api.SetScaleResponse(pixel_size=pixel_size)


@_run_in_transaction(api.RevertAnnotationsResponse)
def revert_annotations(
    engine: Engine, request: api.RevertAnnotationsRequest, transaction: WriteTransaction
) -> api.RevertAnnotationsResponse:
    if request.HasField("image") and request.shape_ids:
        raise InvalidInput("`image` and `shape_ids` cannot both be set")
    column, ids = "shape_id", list(request.shape_ids)
    if request.HasField("image"):
        column, ids = "image_id", find_pages(transaction.cursor, transaction.settings, request.image)
    shape_ids = edits.revert_annotations(transaction, column, ids, request.keep_outlines)
    return api.RevertAnnotationsResponse(shape_ids=shape_ids)


@_run_in_transaction(api.AttachAnnotationResponse)
def attach_annotation(
    engine: Engine, request: api.AttachAnnotationRequest, transaction: WriteTransaction
) -> api.AttachAnnotationResponse:
    with record_orphans(engine, transaction, [request.annotation_id], request.shape_id):
        edits.attach_annotation(transaction, request.annotation_id, request.shape_id)
    return api.AttachAnnotationResponse()


@_run_in_transaction(api.DiscardAnnotationsResponse)
def discard_annotations(
    engine: Engine, request: api.DiscardAnnotationsRequest, transaction: WriteTransaction
) -> api.DiscardAnnotationsResponse:
    with record_orphans(engine, transaction, request.annotation_ids):
        edits.discard_annotations(transaction, request.annotation_ids)
    return api.DiscardAnnotationsResponse()


@_run_in_transaction(api.RestoreAnnotationResponse)
def restore_annotation(
    engine: Engine, request: api.RestoreAnnotationRequest, transaction: WriteTransaction
) -> api.RestoreAnnotationResponse:
    restore_orphan(engine, transaction, request.annotation_id)
    return api.RestoreAnnotationResponse()


def list_annotations(
    engine: Engine, request: api.ListAnnotationsRequest, executor: Executor
) -> Iterator[api.ListAnnotationsResponse]:
    settings = engine.get_settings(request.collection)
    with engine.store.open_cursor() as cursor:
        image_ids = find_pages(cursor, settings, request.image) if request.HasField("image") else None
        ids = read_annotation_ids(cursor, settings.id, request.orphaned, image_ids)
    ids = np.intersect1d(ids, request.annotation_ids) if request.annotation_ids else ids
    ids, token = select_page(request, ids, int, (settings.id, request.orphaned, *(image_ids or ())))
    response, byte_count = api.ListAnnotationsResponse(), 0
    for chunk in batched(ids, _ANNOTATIONS_PER_READ, strict=False):
        executor.cancellation.raise_if_cancelled()
        with engine.store.open_cursor() as cursor:
            summaries = read_annotation_summaries(cursor, chunk)
        for annotation in map(_encode_annotation, summaries):
            if byte_count > _MESSAGE_BYTES:
                yield response
                response, byte_count = api.ListAnnotationsResponse(), 0
            response.annotations.append(annotation)
            byte_count += annotation.ByteSize()
    response.next_page_token = token
    yield response


def find_pages(cursor: Cursor, settings: CollectionSettings, image: api.ImageReference) -> list[int]:
    """Return the ids of the pages that `image` refers to, in page order, or raise `NotFound`."""
    if image.id:
        if not read_pages(cursor, settings.id, [image.id], with_thumbnails=False):
            raise NotFound(f"there is no image {image.id} in {settings.name!r}: it was deleted or replaced")
        return [image.id]
    if not (versions := read_stored_files(cursor, settings.id, [image.path])[image.path]):
        raise NotFound(f"`image` must be a file that was added to {settings.name!r}, got {image.path!r}")
    if len(versions) > 1 and not (versions := [version for version in versions if version.has_source(image.source)]):
        raise InvalidInput(f"several sources have added {image.path}: pass `image` as an image id")
    ids_by_page = dict(sorted(zip(versions[0].pages, versions[0].image_ids, strict=True)))
    if image.page and image.page not in ids_by_page:
        raise NotFound(f"`page` must be a stored page of {image.path}, from 1 to {max(ids_by_page)}, got {image.page}")
    return [ids_by_page[image.page]] if image.page else list(ids_by_page.values())


def _resolve_outline(
    message: api.OutlineInput,
    image: ImageRow | None,
    settings: CollectionSettings,
    previous_outline: np.ndarray | None = None,
) -> np.ndarray:
    """Return the valid `(m, 2)` outline that `message` specifies on `image`, or on None for an array's shape."""
    if len(message.ListFields()) != 1:
        raise InvalidInput("exactly one of `outline`, `mask` and a prompt of points or a `box` must be set")
    size = (image.width, image.height) if image and image.width and image.height else None
    if message.HasField("prompt"):
        outline = trace_prompt(message.prompt, image, previous_outline)
    else:
        outline = _trace_mask(message.mask, size) if message.mask else to_points(message.outline)
    resample_outline(outline, settings.length)
    if size and ((outline.max(0) <= 0) | (outline.min(0) >= size)).any():
        raise InvalidInput(
            f"`outline` lies outside its image, which is {size[0]} × {size[1]} pixels: pass (x, y) points"
        )
    return outline


def _trace_mask(content: bytes, image_size: tuple[int, int] | None) -> np.ndarray:
    mask = read_mask(content)
    if image_size and mask.shape[::-1] != image_size:
        raise InvalidInput(
            "`mask` must have its image's size, {} × {}, got {} × {}".format(*image_size, *mask.shape[::-1])
        )
    raster = Raster(np.zeros(mask.shape, np.uint8))
    if not (figures := find_figures(raster, TracingSettings(min_size=0), mask).figures):
        raise InvalidInput("`mask` has no foreground")
    return max((figure.outline for figure in figures), key=lambda outline: resample_outline(outline, 4).area)


def _read_answer(transaction: WriteTransaction, shape_id: int) -> types.Answer:
    """Read the shape from the store, so that an edit does not load the collection's index."""
    answer = types.Answer(complete=True)
    pack_attributes(answer.shapes, read_attributes(transaction.cursor, transaction.settings.id, [shape_id]))
    return answer


def _encode_annotation(summary: dict[str, Any]) -> api.Annotation:
    outline, text = summary.pop("outline"), summary.pop("metadata") or "{}"
    return api.Annotation(
        **summary,
        metadata=to_struct_value(json.loads(text)),
        metadata_json=text,
        outline=outline and rows.Outline(points=[rows.Point(x=x, y=y) for x, y in outline]),
    )
