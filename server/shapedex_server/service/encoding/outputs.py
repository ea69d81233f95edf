"""Conversion of packed responses to the typed rows of `rows.proto`."""

import json
import ntpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from google.protobuf.struct_pb2 import Struct

from shapedex_proto.common.columns import (
    EXTENT_COLUMNS,
    MATCH_COLUMNS,
    MEASURES,
    SEPARATOR,
    convert_nan_to_none,
    unpack_ids,
)
from shapedex_proto.common.ragged_arrays import ShapeDataColumns
from shapedex_proto.v1 import rows_pb2 as rows
from shapedex_proto.v1 import service_pb2 as api
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.service.encoding.structs import to_struct_value

_MESSAGE_BYTES = 1 << 20  # Under gRPC's default limit of 4 MiB.
_ALIGNMENT_BYTES = 120  # The approximate size of a row without its shapes.
_ALIGNMENT_FIELDS = {
    "distance": "distances",
    "angle": "angles",
    "mirrored": "mirrored",
    "scale": "scales",
    "shift": "shifts",
}


def convert_responses(responses: Iterable[Any], split: bool) -> Iterator[Any]:
    """Yield the row encoding of one call's packed `responses`. With `split`, a large result spans several messages."""
    responses = iter(responses)
    if (first_response := next(responses, None)) is None:
        return
    responses = chain([first_response], responses)
    if isinstance(first_response, api.SqlResponse):
        yield from _convert_sql(responses)
    elif (field := _find_row_field(first_response.DESCRIPTOR)) and field.message_type.name in _MATCH_BUILDERS:
        yield from _convert_matches(responses, field, split)
    else:
        for response in responses:
            if field:
                getattr(response, field.name).extend(unpack_shapes(response.answer.shapes))
                response.answer.ClearField("shapes")
                if not response.answer.ByteSize():
                    response.ClearField("answer")
            elif convert := _CONVERTERS.get(type(response)):
                convert(response)
            yield response


def unpack_shapes(message: types.Shapes) -> list[rows.Shape]:
    """Return the typed shapes of the packed `message`."""
    texts = (getattr(message, name).split(SEPARATOR) for name in ("names", "images", "metadata", "words"))
    columns = zip(
        unpack_ids(message.ids).tolist(), *texts, np.frombuffer(message.measures, MEASURES).tolist(), strict=False
    )
    shapes = [
        rows.Shape(
            id=shape_id,
            name=name,
            image=image or None,
            folder=ntpath.basename(ntpath.dirname(image)) or None if image else None,
            page=page or None,
            box=box.tolist() if area == area else None,
            area=convert_nan_to_none(area),
            radius=convert_nan_to_none(radius),
            holes=holes,
            touches_border=touches_border,
            metadata=_parse_metadata(metadata),
            sax_word=word,
            sax_shift=sax_shift,
        )
        for shape_id, name, image, metadata, word, (
            box,
            area,
            radius,
            page,
            holes,
            sax_shift,
            touches_border,
        ) in columns
    ]
    for name in ("confidence", "pixel_size", "review_reason", "segmentation_method", "external_id"):
        column = getattr(message, f"{name}s")
        values = column.split(SEPARATOR) if isinstance(column, str) else np.frombuffer(column, "<f8").tolist()
        for shape, value in zip(shapes, values, strict=False):
            if value == value and value != "":
                setattr(shape, name, value)
    extents = np.frombuffer(message.extents, "<f8").reshape(-1, len(EXTENT_COLUMNS))
    for shape, (length, breadth, perimeter, _) in zip(shapes, extents.tolist(), strict=False):
        if (scale := shape.pixel_size) and shape.HasField("area"):
            shape.size.length, shape.size.breadth = length * scale, breadth * scale
            shape.size.perimeter, shape.size.area = perimeter * scale, shape.area * scale**2
    return shapes


@cache
def _find_row_field(response: Any) -> Any:
    """Return the field of the `response` descriptor that receives the rows of its `answer`, or None."""
    row_types = {"Shape", *_MATCH_BUILDERS} if "answer" in response.fields_by_name else ()
    return next(
        (field for field in response.fields if field.message_type and field.message_type.name in row_types), None
    )


def _parse_metadata(text: str) -> Struct | None:
    if not text:
        return None
    metadata = Struct()
    metadata.update(to_struct_value(json.loads(text)))
    return metadata


def _convert_matches(responses: Iterable[Any], field: Any, split: bool) -> Iterator[Any]:
    """Yield only the final result: the partial results of an anytime method are dropped."""
    answers: list[types.Answer] = []
    for last_response in responses:
        answers = [] if last_response.answer.restart else answers
        answers.append(last_response.answer)
    shapes = [shape for answer in answers for shape in unpack_shapes(answer.shapes)]
    sizes = [shape.ByteSize() + _ALIGNMENT_BYTES for shape in shapes] if split else []
    build_row, has_queries = _MATCH_BUILDERS[field.message_type.name], isinstance(last_response, api.SearchManyResponse)
    response, byte_count = type(last_response)(), 0
    for answer in answers:
        columns = {
            name: np.frombuffer(getattr(answer.matches, name), dtype).tolist() for name, dtype in MATCH_COLUMNS.items()
        }
        segments = iter(columns["segments"])
        for a, b, *values in zip(*(columns[name] for name in ("a", "b", *_ALIGNMENT_FIELDS.values())), strict=True):
            if byte_count > _MESSAGE_BYTES:
                yield response
                response, byte_count = type(last_response)(), 0
            alignment = dict(zip(_ALIGNMENT_FIELDS, map(convert_nan_to_none, values), strict=True))
            if segment := next(segments, None):
                alignment |= _convert_segment(segment, is_pair=build_row is _add_pair)
            build_row(
                getattr(response, field.name), shapes, a, b, alignment | {"query": a} if has_queries else alignment
            )
            if split:
                byte_count += sizes[b] + (0 if has_queries else sizes[a])
    last_response.answer.ClearField("shapes")
    last_response.answer.ClearField("matches")
    response.answer.CopyFrom(last_response.answer)
    yield response


def _convert_segment(values: tuple[float, ...], is_pair: bool) -> dict[str, Any]:
    """Return the fields of a `Match` or a `Pair` for one `SHARED_SEGMENT` record."""
    query_start, overlap, start, length, x, y = values
    return {
        "overlap": overlap,
        "a_segment" if is_pair else "query_segment": rows.Segment(start=query_start, length=overlap),
        "b_segment" if is_pair else "segment": rows.Segment(start=start, length=length),
        "offset": rows.Point(x=x, y=y),
    }


def _add_match(matches: Any, shapes: list[rows.Shape], a: int, b: int, alignment: dict[str, Any]) -> None:
    matches.add(shape=shapes[b], **alignment)


def _add_pair(pairs: Any, shapes: list[rows.Shape], a: int, b: int, alignment: dict[str, Any]) -> None:
    pairs.add(a=shapes[a], b=shapes[b], **alignment)


def _add_member(motifs: Any, shapes: list[rows.Shape], a: int, b: int, alignment: dict[str, Any]) -> None:
    if not motifs or motifs[-1].centre.id != shapes[a].id:
        motifs.add(centre=shapes[a])
    motifs[-1].members.add(shape=shapes[b], **alignment)


def _add_discord(discords: Any, shapes: list[rows.Shape], a: int, b: int, alignment: dict[str, Any]) -> None:
    discords.add(shape=shapes[a], distance=alignment["distance"], nearest=rows.Match(shape=shapes[b], **alignment))


def _unpack_shape_data(message: types.Forms) -> Iterator[rows.ShapeData]:
    columns = ShapeDataColumns.from_message(message)
    for row, shape_id in enumerate(columns.ids.tolist()):
        data = rows.ShapeData(id=shape_id, series=columns.series.get_row(row).tolist())
        if (points := columns.get_outline(row)) is not None:
            data.outline.points.extend(rows.Point(x=x, y=y) for x, y in points.tolist())
        if thumbnail := message.thumbnails.get(shape_id):
            data.thumbnail, data.thumbnail_box[:], data.image_id = thumbnail.jpeg, thumbnail.box, thumbnail.image_id
        yield data


def _convert_add(response: api.AddResponse) -> None:
    response.ids.extend(unpack_ids(response.shape_ids).tolist())
    response.ClearField("shape_ids")


def _convert_shape_data(response: api.ReadShapesResponse) -> None:
    response.shapes.extend(_unpack_shape_data(response.forms))
    response.ClearField("forms")


def _convert_trace(response: api.TraceResponse) -> None:
    response.shape.CopyFrom(next(_unpack_shape_data(response.forms)))
    response.ClearField("forms")


def _convert_images(response: api.ListImagesResponse) -> None:
    for image in response.images:
        if (metadata := _parse_metadata(image.metadata)) is not None:
            image.metadata_fields.CopyFrom(metadata)
        image.ClearField("metadata")


def _convert_distances(response: api.NeighbourDistancesResponse) -> None:
    response.values.extend(np.frombuffer(response.distances, "<f8").tolist())
    response.ClearField("distances")


def _convert_sql(responses: Iterable[api.SqlResponse]) -> Iterator[api.SqlResponse]:
    import pyarrow

    reader = pyarrow.ipc.open_stream(b"".join(response.data for response in responses))
    response, byte_count, sql_types = api.SqlResponse(), 0, {}
    for field in reader.schema:
        name = field.name
        while name in sql_types:  # A row is an object, whose keys must be unique.
            name += "_1"
        sql_types[name] = field.metadata[b"sql_type"].decode()
        response.columns.add(name=name, type=sql_types[name])
    for batch in reader:
        columns = [
            _convert_sql_value(column.to_pylist(), sql_type)
            for column, sql_type in zip(batch.columns, sql_types.values(), strict=True)
        ]
        for values in zip(*columns, strict=True):
            if byte_count > _MESSAGE_BYTES:
                yield response
                response, byte_count = api.SqlResponse(), 0
            row = response.rows.add()
            row.update(dict(zip(sql_types, map(to_struct_value, values), strict=True)))
            byte_count += row.ByteSize()
    yield response


def _convert_sql_value(value: Any, sql_type: str) -> Any:
    """Parse JSON, and convert sums of integers, which Arrow stores as decimals. Lists are converted item by item."""
    if not (kind := re.fullmatch(r"(JSON|U?HUGEINT)(\[\d*\])*", sql_type)) or value is None:
        return value
    if isinstance(value, list):
        return [_convert_sql_value(item, sql_type) for item in value]
    return json.loads(value) if kind[1] == "JSON" else int(value)


_MATCH_BUILDERS = {"Match": _add_match, "Pair": _add_pair, "Motif": _add_member, "Discord": _add_discord}
_CONVERTERS: dict[type, Callable[[Any], None]] = {
    api.AddResponse: _convert_add,
    api.ReadShapesResponse: _convert_shape_data,
    api.TraceResponse: _convert_trace,
    api.ListImagesResponse: _convert_images,
    api.NeighbourDistancesResponse: _convert_distances,
}
