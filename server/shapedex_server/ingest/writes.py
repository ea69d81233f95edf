"""The steps that all writing calls share."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message

from shapedex_proto.v1.service_pb2 import DeleteRequest
from shapedex_server.runtime.execution import Executor
from shapedex_server.snapshots.engine import Engine, WriteTransaction
from shapedex_server.store.collections import allocate_ids
from shapedex_server.store.idempotency import insert_responses, read_responses
from shapedex_server.store.metadata import update_metadata_types
from shapedex_server.store.rows import ShapeRows, to_object_array
from shapedex_server.store.settings import CollectionSettings
from shapedex_server.store.shapes import insert_shapes


class _Write(NamedTuple):
    """One request: its key in the stored responses, which is empty without a `request_id`, its digest and its input."""

    key: str
    digest: str
    item: Any


def write_idempotently[Response: Message](
    engine: Engine,
    settings: CollectionSettings,
    request: Any,
    response_type: type[Response],
    write: Callable[[WriteTransaction], Response],
    executor: Executor,
) -> Response:
    """Run `write` in a transaction and return its response, or return the stored response of `request.request_id`."""
    writes = [_describe_write(settings, request, response_type, None)]
    with engine.begin_write(settings, executor, isinstance(request, DeleteRequest)) as transaction:
        return _apply_writes(transaction, writes, response_type, lambda *_: [write(transaction)])[0]


def write_in_group[Item, Response: Message](
    engine: Engine,
    settings: CollectionSettings,
    request: Any,
    response_type: type[Response],
    item: Item,
    write_items: Callable[[WriteTransaction, list[Item]], list[Response]],
    executor: Executor,
) -> Response:
    """Like `write_idempotently`, but share one call of `write_items` with the concurrent requests that pass it too.

    A small write's time is almost all per statement and per commit, so a group takes little longer than one write.
    `write_items` returns a response for each request's `item`, and must read only through its transaction.
    """

    def commit_group(writes: list[_Write]) -> list[Response] | None:
        responses = None
        keys = [write.key for write in writes if write.key]
        if len(set(keys)) < len(keys):  # A retry is in the same group as its first attempt.
            return None
        try:
            with engine.begin_write(settings, executor, isinstance(request, DeleteRequest)) as transaction:
                responses = _apply_writes(transaction, writes, response_type, write_items)
        except Exception:
            if responses or len(writes) == 1:  # A failed commit may be durable, so it must not be repeated.
                raise
        return responses

    write = _describe_write(settings, request, response_type, item)
    return engine.commit_queue.submit_write((settings.id, write_items), write, commit_group, executor.cancellation)


def _describe_write(settings: CollectionSettings, request: Any, response_type: type[Message], item: Any) -> _Write:
    if not request.request_id:
        return _Write("", "", item)
    digest = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
    return _Write(f"{response_type.DESCRIPTOR.name} {settings.id} {request.request_id}", digest, item)


def _apply_writes[Response: Message](
    transaction: WriteTransaction,
    writes: list[_Write],
    response_type: type[Response],
    write_items: Callable[[WriteTransaction, list], list[Response]],
) -> list[Response]:
    """Return the response of each of `writes`: the stored one, or else the one from `write_items`, which is stored."""
    stored = read_responses(transaction.cursor, {write.key: write.digest for write in writes if write.key})
    new_writes = [write for write in writes if write.key not in stored]
    responses = write_items(transaction, [write.item for write in new_writes]) if new_writes else []
    pairs = zip(new_writes, responses, strict=True)
    rows = [(write.key, response.SerializeToString(), write.digest) for write, response in pairs if write.key]
    insert_responses(transaction.cursor, rows)
    return [
        response_type.FromString(stored[write.key]) if write.key in stored else responses.pop(0) for write in writes
    ]


def write_shapes(
    transaction: WriteTransaction, rows: ShapeRows, image_ids: np.ndarray, paths: np.ndarray
) -> np.ndarray:
    """Store `rows` with the ids and `paths` of their images, and return their new ids. The default name is the id."""
    first_id = allocate_ids(transaction.cursor, "shape", len(image_ids))
    ids = np.arange(first_id, first_id + len(image_ids), dtype="<i8")
    names = [str(shape_id) if name is None else name for shape_id, name in enumerate(rows.names, first_id)]
    rows = rows._replace(names=to_object_array(names))
    update_metadata_types(transaction.cursor, transaction.settings.id, rows.metadata)
    insert_shapes(transaction.cursor, transaction.settings.id, ids, image_ids, rows)
    transaction.added = rows, ids, paths
    return ids
