"""Conversion of a request's typed inputs to the equivalent packed fields."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapedex_proto.common.columns import pack_ids, pack_outlines, pack_series, pack_texts
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.v1 import rows_pb2 as rows
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.service.encoding.structs import to_json_text


def pack_inputs(request: Any) -> None:
    """Replace each typed input of `request` with its packed equivalent, in place."""
    if pack := _PACKERS.get(type(request)):
        pack(request)


def to_points(outline: rows.Outline) -> np.ndarray:
    """Return `outline` as an `(m, 2)` array of x, y."""
    return np.array([(point.x, point.y) for point in outline.points], np.float64).reshape(-1, 2)


def _pack_query(query: types.Queries) -> None:
    match query.WhichOneof("kind"):
        case "shape_id":
            query.shape_ids = pack_ids([query.shape_id])
        case "outline":
            query.outlines.CopyFrom(pack_outlines([to_points(query.outline)]))
        case "series_values":
            query.series.CopyFrom(_pack_series([query.series_values], "series_values"))


def _pack_queries(request: api.SearchManyRequest) -> None:
    for query in request.queries:
        _pack_query(query)


def _pack_series(series: Sequence[rows.SeriesValues], field: str) -> types.Series:
    if len(lengths := {len(row.values) for row in series}) > 1 or not all(lengths):
        raise InvalidInput(f"{field} must have series of one positive length, got the lengths {sorted(lengths)}")
    return pack_series(np.array([row.values for row in series], np.float64))


def _pack_ids(request: api.DeleteRequest | api.ReadShapesRequest) -> None:
    if request.ids:
        request.shape_ids += pack_ids(request.ids)
        request.ClearField("ids")


def _pack_parameters(request: api.SqlRequest) -> None:
    if request.HasField("parameter_values"):
        _reject_both(request, "parameter_values", "parameters")
        request.parameters = to_json_text(request.parameter_values)
        request.ClearField("parameter_values")


def _pack_batch(request: api.AddRequest) -> None:
    for file in request.files:
        if file.HasField("metadata_fields"):
            _reject_both(file, "metadata_fields", "metadata")
            file.metadata = to_json_text(file.metadata_fields)
        if file.metadata_fields_by_name:
            _reject_both(file, "metadata_fields_by_name", "metadata_by_name")
            file.metadata_by_name = to_json_text(file.metadata_fields_by_name)
        file.ClearField("metadata_fields")
        file.ClearField("metadata_fields_by_name")
    if request.shapes:
        _reject_both(request, "shapes", "outlines", "series", "names", "metadata", "external_ids")
        _pack_new_shapes(request, request.shapes)
        request.ClearField("shapes")


def _pack_new_shapes(request: api.AddRequest, shapes: Sequence[rows.NewShape]) -> None:
    kinds = {shape.WhichOneof("kind") for shape in shapes}
    if kinds == {"outline"}:
        request.outlines.CopyFrom(pack_outlines([to_points(shape.outline) for shape in shapes]))
    elif kinds == {"series"}:
        request.series.CopyFrom(_pack_series([shape.series for shape in shapes], "shapes"))
    else:
        raise InvalidInput("shapes must all have an outline, or all have a series")
    if named_count := sum(shape.HasField("name") for shape in shapes):
        if named_count < len(shapes):
            raise InvalidInput(f"shapes must all have a name, or none, got {named_count} of {len(shapes)}")
        request.names = pack_texts([shape.name for shape in shapes], "shapes.name")
    if any(shape.HasField("metadata") for shape in shapes):
        request.metadata = pack_texts([to_json_text(shape.metadata) for shape in shapes], "shapes.metadata")
    if any(shape.external_id for shape in shapes):
        request.external_ids.extend(shape.external_id for shape in shapes)


def _reject_both(message: Any, typed_field: str, *packed_fields: str) -> None:
    for field, _ in message.ListFields():
        if field.name in packed_fields:
            raise InvalidInput(f"{typed_field} replaces {field.name}: set only one of them")


_PACKERS: dict[type, Callable[[Any], None]] = {
    api.AddRequest: _pack_batch,
    api.DeleteRequest: _pack_ids,
    api.ReadShapesRequest: _pack_ids,
    api.TraceRequest: lambda request: _pack_query(request.query),
    api.SearchRequest: lambda request: _pack_query(request.query),
    api.SearchManyRequest: _pack_queries,
    api.SqlRequest: _pack_parameters,
}
