"""Packing query images, outlines, series and stored shapes into messages."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from shapedex.files import encode_image, escape_path, to_absolute_path
from shapedex.messages import set_fields, to_real_array
from shapedex.shape import Box, Shape, verify_shapes
from shapedex.transports import Transport
from shapedex_proto.common.columns import pack_ids, pack_outlines, pack_series
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import types_pb2 as types

type Query = Any
"""An image (a path, bytes or a Pillow image), an `(m, 2)` outline, a series or a stored `Shape` or its id."""

_UNCONVERTED_TYPES = Shape, str, os.PathLike, bytes, bytearray, memoryview
_MAX_REQUEST_BYTES = 32 << 20
_MAX_ARRAYS_PER_MESSAGE = 512  # The server runs each message as one task.


def pack_file(image: Any, mask: Any = None) -> types.File:
    """Pack an `image` and its optional `mask`, each of a type that `encode_image` accepts."""
    path = escape_path(to_absolute_path(image)) if isinstance(image, str | os.PathLike) else ""
    return types.File(path=path, content=encode_image(image), mask=None if mask is None else encode_image(mask))


def pack_query(query: Query, transport: Transport, mask: Any = None, region: Box | None = None) -> types.Queries:
    """Pack one `query` for the store of `transport`. `mask` and `region` select the figure in an image."""
    query = _validate_query(query, transport)
    kind = _get_kind(query)
    if mask is not None and kind != "file":
        raise InvalidInput("`mask` requires an image as the query")
    message = _pack_batch([query], kind, transport, mask)
    return message if region is None else set_fields(message, region=region)


def to_query_list(queries: Iterable[Query], single_query_method: str) -> Any:
    """Return `queries` as a list or an array. The error for a single query names `single_query_method`."""
    if isinstance(queries, (*_UNCONVERTED_TYPES, int, np.integer)):
        raise InvalidInput(f"`queries` must be a list of queries; pass a single query to {single_query_method}")
    return queries if isinstance(queries, np.ndarray) else list(queries)


def pack_queries(queries: Sequence[Query], transport: Transport) -> Iterator[tuple[list[types.Queries], int]]:
    """Split `queries` into requests, and yield the messages and the query count of each."""
    messages: list[types.Queries] = []
    query_count = byte_count = 0
    for batch, kind in _split_batches(queries, transport):
        messages.append(_pack_batch(batch, kind, transport))
        query_count, byte_count = query_count + len(batch), byte_count + messages[-1].ByteSize()
        if byte_count >= _MAX_REQUEST_BYTES:
            yield messages, query_count
            messages, query_count, byte_count = [], 0, 0
    if messages:
        yield messages, query_count


def _split_batches(queries: Sequence[Query], transport: Transport) -> Iterator[tuple[Sequence[Any], Any]]:
    """Yield batches of consecutive queries of one kind. Each image is a separate batch."""
    if isinstance(queries, np.ndarray) and queries.ndim == 2:
        groups: Any = [("series", to_real_array(queries, "`queries`"))]
    else:
        validated = (_validate_query(query, transport) for query in queries)
        groups = ((kind, list(group)) for kind, group in groupby(validated, _get_kind))
    for kind, group in groups:
        batch_size = 1 if kind == "file" else _MAX_ARRAYS_PER_MESSAGE
        yield from ((group[start : start + batch_size], kind) for start in range(0, len(group), batch_size))


def _validate_query(query: Query, transport: Transport) -> Any:
    """Return `query` as an array, a shape of this store, an id, or an image."""
    if isinstance(query, Shape) and query.store != transport.store:  # Its id is not valid in this store.
        if query.outline is None:
            raise InvalidInput(f"{query!r} is in another store and has no outline: search for its raw series")
        return query.outline
    if isinstance(query, (int, np.integer)) and not isinstance(query, bool) and abs(int(query)) < 1 << 63:
        return int(query)
    if isinstance(query, _UNCONVERTED_TYPES) or hasattr(query, "getbands"):
        return query
    array = to_real_array(query, "a query that is not an image or a stored shape")
    if not (array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 2)) or not array.size:
        raise InvalidInput(
            f"a query array must be an (m, 2) outline or a 1-D series, got shape {array.shape}; "
            "pass pixels as PIL.Image.fromarray(pixels), and several queries to search_many"
        )
    return array


def _get_kind(query: Any) -> Any:
    """Return a key that is equal for queries that can share a message."""
    if isinstance(query, np.ndarray):
        return ("series", len(query), query.dtype) if query.ndim == 1 else "outlines"
    return "ids" if isinstance(query, int) else "stored" if isinstance(query, Shape) else "file"


def _pack_batch(batch: Sequence[Any], kind: Any, transport: Transport, mask: Any = None) -> types.Queries:
    match kind:
        case "file":
            return types.Queries(file=pack_file(batch[0], mask))
        case "stored":
            verify_shapes(transport, batch)
            return types.Queries(shape_ids=pack_ids(shape.id for shape in batch))
        case "ids":
            return types.Queries(shape_ids=pack_ids(batch))
        case "outlines":
            return types.Queries(outlines=pack_outlines(batch))
    return types.Queries(series=pack_series(np.asarray(batch)))
