"""The handler that deletes shapes and images."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from shapedex_proto.common.columns import unpack_ids
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.ingest.annotation_edits import reject_shapes
from shapedex_server.ingest.annotation_transfer import AnnotationTransfer
from shapedex_server.ingest.writes import write_idempotently, write_in_group
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.filters import select_matching_ids
from shapedex_server.snapshots.engine import Engine, WriteTransaction
from shapedex_server.store.annotations import orphan_annotations
from shapedex_server.store.images import delete_images, find_images_by_path, read_images, release_images
from shapedex_server.store.metadata import build_shapes_relation
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import read_fingerprints, read_image_ids_by_shape


def delete_shapes_and_images(engine: Engine, request: api.DeleteRequest, executor: Executor) -> api.DeleteResponse:
    settings = engine.get_settings(request.collection)
    paths = [path for path in request.paths if path.strip()]  # An empty path would be a prefix of every path.
    if request.HasField("source") and (request.dry_run or request.HasField("expected_count")):
        raise InvalidInput("`source` cannot be combined with `dry_run` or `expected_count`")
    if not (paths or request.where.strip() or request.dry_run or request.HasField("expected_count")):
        shape_ids = unpack_ids(request.shape_ids)
        return write_in_group(engine, settings, request, api.DeleteResponse, shape_ids, _delete_batches, executor)

    get_matching_ids = _evaluate_where(engine, settings, request.where, executor) if request.where.strip() else None

    def delete_rows(transaction: WriteTransaction) -> api.DeleteResponse:
        ids = unpack_ids(request.shape_ids)
        if get_matching_ids:
            ids = np.r_[ids, get_matching_ids()]
        cursor, source = transaction.cursor, request.source if request.HasField("source") else None
        image_ids = find_images_by_path(cursor, settings.id, paths, source)
        if request.dry_run or request.HasField("expected_count"):
            counts = _count_selection(transaction, ids, image_ids)
            if request.HasField("expected_count") and counts.shapes != request.expected_count:
                raise InvalidInput(
                    f"`expected_count` is {request.expected_count:,}, but {counts.shapes:,} shapes are selected: "
                    "nothing was deleted"
                )
            if request.dry_run:
                return counts
        transaction.deleted_images = image_ids = (
            image_ids if source is None else release_images(cursor, image_ids, source)
        )
        orphan_ids = orphan_annotations(cursor, "image_id", image_ids)
        transaction.deleted = np.r_[delete_images(cursor, image_ids), reject_shapes(transaction, ids)]
        if source is not None and orphan_ids:
            transfer = AnnotationTransfer(transaction, paths, [])
            transfer.apply_to_successors(image_ids, request.successor_image_ids, executor)
            orphan_ids = transfer.finish_transfer(orphan_ids)
        return api.DeleteResponse(
            shapes=len(transaction.deleted), images=len(image_ids), orphaned_annotation_ids=orphan_ids
        )

    return write_idempotently(engine, settings, request, api.DeleteResponse, delete_rows, executor)


def _evaluate_where(
    engine: Engine, settings: CollectionSettings, where: str, executor: Executor
) -> Callable[[], np.ndarray]:
    """Evaluate `where` without blocking writes, and return a function that provides its ids under the write lock.

    That function evaluates `where` again only if a selected shape has changed in between.
    """
    fingerprints = None
    # A retry must get its stored response, even if the first attempt changed a key's type and invalidated `where`.
    with suppress(InvalidInput), engine.store.open_read_transaction() as cursor:
        ids = select_matching_ids(cursor, build_shapes_relation, settings, where, executor)
        fingerprints = read_fingerprints(cursor, settings.id, ids)

    def get_matching_ids() -> np.ndarray:
        with engine.store.open_read_transaction() as cursor:
            if fingerprints and fingerprints.is_equal(read_fingerprints(cursor, settings.id, ids)):
                return ids
            return select_matching_ids(cursor, build_shapes_relation, settings, where, executor)

    return get_matching_ids


def _delete_batches(transaction: WriteTransaction, batches: list[np.ndarray]) -> list[api.DeleteResponse]:
    """Delete the shapes in each batch of ids. A shape in several batches counts towards the first."""
    ids, offsets = np.concatenate(batches), np.cumsum([len(batch) for batch in batches])
    unique_ids, first_indices = np.unique(ids, return_index=True)
    transaction.deleted = reject_shapes(transaction, unique_ids)
    batch_indices = np.searchsorted(offsets, first_indices[np.isin(unique_ids, transaction.deleted)], side="right")
    return [api.DeleteResponse(shapes=count) for count in np.bincount(batch_indices, minlength=len(batches)).tolist()]


def _count_selection(transaction: WriteTransaction, shape_ids: np.ndarray, image_ids: list[int]) -> api.DeleteResponse:
    """Return the response that deleting `shape_ids` and the pages `image_ids` would return."""
    selected = set(read_image_ids_by_shape(transaction.cursor, transaction.settings.id, shape_ids))
    for image in read_images(transaction.cursor, transaction.settings.id, image_ids, with_thumbnails=False):
        selected.update(image.shape_ids)
    return api.DeleteResponse(shapes=len(selected), images=len(image_ids))
