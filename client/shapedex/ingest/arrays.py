"""Validating outlines and series, and splitting them into add requests."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set, Sized
from itertools import pairwise
from typing import Any

import numpy as np

from shapedex.messages import MISSING_VALUE_TYPES, to_json, to_real_array, to_records, to_values
from shapedex_proto.common.columns import pack_outlines, pack_series, pack_texts
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import service_pb2 as api

_MAX_BATCH_BYTES = 32 << 20
_MAX_BATCH_ROWS = 1 << 15


def validate_outlines(outlines: Any) -> list[np.ndarray]:
    """Return `outlines` as a list of `(m, 2)` arrays."""
    arrays = [to_real_array(outline, f"outline {index}") for index, outline in enumerate(outlines)]
    for index, array in enumerate(arrays):
        if array.ndim != 2 or array.shape[1] != 2:
            raise InvalidInput(
                f"`outlines` must be a list of (m, 2) arrays, but outline {index} has shape {array.shape}"
            )
    return arrays


def validate_series(series: Any) -> np.ndarray:
    """Return `series` as an `(n, m)` array."""
    array = to_real_array(series, "`series`")
    if array.shape == (0,):
        return array.reshape(0, 1)
    if array.ndim != 2 or not array.shape[1]:
        raise InvalidInput(f"`series` must be a 2-D array with one series in each row, got shape {array.shape}")
    return array


def build_array_requests(
    collection: str, arrays: list[np.ndarray] | np.ndarray, names: Any, metadata: Any, external_ids: Any
) -> Iterator[api.AddRequest]:
    """Split `arrays`, a list of outlines or a matrix of series, into requests with the other columns."""
    row_count, text_columns = len(arrays), {}
    if names is not None:
        text_columns["names"] = list(map(_format_name, [names] if isinstance(names, str | bytes) else names))
    if metadata is not None:
        text_columns["metadata"] = _encode_metadata(metadata, row_count)
    if external_ids is not None:
        text_columns["external_ids"] = _format_external_ids(external_ids)
    for field, texts in text_columns.items():
        if len(texts) != row_count:
            raise InvalidInput(f"`{field}` must have one entry for each of the {row_count} shapes, got {len(texts)}")

    def build_request(rows: slice) -> api.AddRequest:
        fields: Any = {field: pack_texts(texts[rows], field) for field, texts in text_columns.items()}
        if external_ids is not None:
            fields["external_ids"] = text_columns["external_ids"][rows]
        batch = arrays[rows]
        fields |= (
            {"series": pack_series(batch)} if isinstance(batch, np.ndarray) else {"outlines": pack_outlines(batch)}
        )
        return api.AddRequest(collection=collection, offset=rows.start, **fields)

    row_bytes = (
        np.full(row_count, arrays[:1].nbytes)
        if isinstance(arrays, np.ndarray)
        else [16 * len(array) for array in arrays]
    )
    batch_indices = np.cumsum(np.maximum(row_bytes, _MAX_BATCH_BYTES // _MAX_BATCH_ROWS)) // (_MAX_BATCH_BYTES + 1)
    offsets = np.flatnonzero(np.diff(batch_indices, prepend=-1, append=-1)).tolist()
    return (build_request(slice(*bounds)) for bounds in pairwise(offsets))


def _format_external_ids(external_ids: Any) -> list[str]:
    """Return `external_ids` as strings, with "" for a missing one. Duplicates are rejected before any batch is sent."""
    keys = [external_ids] if isinstance(external_ids, str) else list(external_ids)
    texts = [
        "" if key is None or type(key).__name__ in MISSING_VALUE_TYPES or key != key else _format_name(key)
        for key in keys
    ]
    if duplicates := [text for text, use_count in Counter(filter(None, texts)).items() if use_count > 1]:
        raise InvalidInput(f"`external_ids` must be unique, got {duplicates[0]!r} more than once")
    return texts


def _format_name(name: Any) -> str:
    if isinstance(name, str):
        return name
    if name is None or type(name).__name__ in MISSING_VALUE_TYPES or name != name:
        raise InvalidInput(f"`names` must have no missing value, got {name}")
    try:
        return name.decode() if isinstance(name, bytes) else str(name)
    except UnicodeError:
        raise InvalidInput(f"`names` must be strings or UTF-8 bytes, got {name!r}") from None


def _encode_metadata(metadata: Any, row_count: int) -> list[str]:
    """Return JSON for each row, from a list of mappings, a data frame, or a mapping of columns and constants."""
    if isinstance(metadata, Mapping):
        columns = {key: to_values(value) for key, value in metadata.items() if _is_column(value)}
        if not columns:
            return [to_json(metadata, "metadata")] * row_count
        for key, column in columns.items():
            if len(column) != row_count:
                raise InvalidInput(
                    f"`metadata` column {key!r} must have one value for each of the {row_count} shapes, got "
                    f"{len(column)}; to store this list with every shape, pass [mapping] * {row_count}"
                )
        metadata = [{**metadata, **dict(zip(columns, row, strict=True))} for row in zip(*columns.values(), strict=True)]
    metadata = metadata.to_frame() if hasattr(metadata, "to_frame") else metadata
    if hasattr(metadata, "to_dict"):
        metadata = to_records(metadata)
    return ["" if record is None else to_json(record, "metadata") for record in metadata]


def _is_column(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes | bytearray | Mapping | Set) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Sized) and not is_scalar
