"""The typed inputs and `ENCODING_ROWS` return the same rows as the Python calls, which use the packed encoding."""

import base64
import io

import numpy as np
import pytest
from google.protobuf import json_format

import shapedex
from shapedex_proto.common.wire import SERVICE
from shapedex_proto.v1 import rows_pb2
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.service.encoding import outputs
from support.deformations import make_outline_clusters
from support.synthetic_shapes import draw_silhouette

OUTLINES = make_outline_clusters(4, 5)


def call_rpc(db, method_name, **fields):
    """Call an RPC with a JSON request, as grpcurl does, and return its responses."""
    method, request = SERVICE.methods_by_name[method_name], getattr(api, f"{method_name}Request")()
    json_format.ParseDict({"encoding": "ENCODING_ROWS"} if hasattr(request, "encoding") else {}, request)
    json_format.ParseDict(fields, request)
    if method.client_streaming:
        return list(db.transport.exchange(method_name, [request]))
    if method.server_streaming:
        return list(db.transport.stream(method_name, request))
    return [db.transport.call(method_name, request)]


def fetch_rows(db, method_name, field, **fields):
    responses = call_rpc(db, method_name, **fields)
    for response in responses:
        assert not has_packed_bytes(response)
    return [row for response in responses for row in getattr(response, field)]


def has_packed_bytes(message):
    return any(
        field.type == field.TYPE_BYTES or (field.message_type and not field.is_repeated and has_packed_bytes(value))
        for field, value in message.ListFields()
    )


def assert_same_row(message, row):
    """Compare each field of a typed `message` with the attribute of that name of a Python `row`."""
    for field in message.DESCRIPTOR.fields:
        if field.name == "query":
            continue
        actual, expected = getattr(message, field.name), getattr(row, field.name, None)
        if field.name == "metadata":
            assert json_format.MessageToDict(actual) == expected
        elif field.has_presence and not message.HasField(field.name):
            assert expected is None, field.name
        elif field.name == "offset":
            assert (actual.x, actual.y) == expected
        elif field.message_type and field.is_repeated:
            assert_same_rows(actual, expected)
        elif field.message_type:
            assert_same_row(actual, expected)
        else:
            assert (tuple(actual) or None if field.is_repeated else actual) == expected, field.name


def assert_same_rows(messages, rows):
    assert len(messages) == len(rows) > 0
    for message, row in zip(messages, rows, strict=True):
        assert_same_row(message, row)


def to_outline_json(outline):
    return {"points": [{"x": x, "y": y} for x, y in outline.tolist()]}


@pytest.fixture
def collection(db):
    collection = db.create_collection("c", length=64)
    collection.add_outlines(OUTLINES, metadata=[{"odd": index % 2, "site": "é"} for index in range(20)])
    return collection


OPTION_SETS = [
    ({}, {}),
    ({"k": 3, "mirror": False, "max_rotation": 90}, {"options": {"k": 3, "mirror": False, "maxRotation": 90}}),
    ({"threshold": 0.15, "where": "odd = 1"}, {"options": {"threshold": 0.15, "where": "odd = 1"}}),
    ({"metric": "dtw", "band": 0.1}, {"ranking": {"metric": "METRIC_DTW", "band": 0.1}}),
    ({"metric": "elastic", "shortlist": 15}, {"ranking": {"metricName": "elastic", "shortlist": 15}}),
    ({"metric": "partial"}, {"ranking": {"metric": "METRIC_PARTIAL"}}),
]


def test_queries_return_the_python_rows_with_each_option(db, collection):
    for options, fields in OPTION_SETS:
        fields = {"collection": "c", **fields}
        matches = fetch_rows(db, "Search", "matches", query={"shape_id": 3}, **fields)
        assert_same_rows(matches, collection.search(collection.shapes()[2], **options))
        assert_same_rows(fetch_rows(db, "Pairs", "pairs", **fields), collection.pairs(**options))
        assert_same_rows(fetch_rows(db, "Join", "pairs", other="c", **fields), collection.join("c", **options))
        fields["options"] = {"threshold": 0.4} | fields.get("options", {})
        options = {"threshold": 0.4} | options
        assert_same_rows(fetch_rows(db, "Motifs", "motifs", **fields), collection.motifs(**options))
        fields["options"]["threshold"] = options["threshold"] = 0
        assert_same_rows(fetch_rows(db, "Discords", "discords", **fields), collection.discords(**options))


def test_projection_returns_only_its_final_result(db, collection, monkeypatch):
    monkeypatch.setattr("shapedex_server.queries.projection._FIRST_RESULT_SECONDS", 0)
    pairs = fetch_rows(db, "Pairs", "pairs", collection="c", pairing={"method": "METHOD_PROJECTION", "across": "odd"})
    assert_same_rows(pairs, collection.pairs(method="projection", across="odd"))


def test_typed_queries_equal_packed_ones(db, collection):
    series = np.linspace(1, 2, 30)
    queries = [
        {"outline": to_outline_json(OUTLINES[1])},
        {"series_values": {"values": series.tolist()}},
        {"shape_id": 1},
    ]
    matches = fetch_rows(db, "SearchMany", "matches", collection="c", queries=queries, options={"k": 2})
    expected = collection.search_many([OUTLINES[1], series, collection.shapes()[0]], k=2)
    assert_same_rows(matches, [match for result in expected for match in result])
    assert [match.query for match in matches] == [0, 0, 1, 1, 2, 2]


def test_a_large_result_is_split_into_messages(db, collection, monkeypatch):
    monkeypatch.setattr(outputs, "_MESSAGE_BYTES", 1000)
    responses = call_rpc(db, "Motifs", collection="c", options={"threshold": 9})
    [expected] = collection.motifs(threshold=9)
    assert len(responses) > 2 and [response.answer.complete for response in responses][-2:] == [False, True]
    assert {motif.centre.id for response in responses for motif in response.motifs} == {expected.centre.id}
    assert_same_rows([member for response in responses for member in response.motifs[0].members], expected.members)


def test_typed_shapes_are_added_listed_read_and_deleted(db):
    collection = db.create_collection("c", length=16)
    shapes = [{"outline": to_outline_json(OUTLINES[0]), "name": "a", "metadata": {"year": 1901, "mass": 0.5}}]
    assert fetch_rows(db, "Add", "ids", collection="c", shapes=shapes) == [1]
    assert fetch_rows(db, "Add", "ids", collection="c", shapes=[{"series": {"values": [1, 2, 3, 2]}}] * 2) == [2, 3]
    assert repr(collection.shapes()[0].metadata) == repr({"mass": 0.5, "year": 1901})
    assert_same_rows(fetch_rows(db, "ListShapes", "shapes", collection="c"), collection.shapes())
    by_id = fetch_rows(db, "GetShapes", "shapes", collection="c", shape_ids=[3, 1, 3], encoding=0)
    assert_same_rows(by_id, [collection.shapes()[row] for row in (2, 0, 2)])
    with_outline, without_outline = fetch_rows(db, "ReadShapes", "shapes", ids=[1, 2])
    assert [[point.x, point.y] for point in with_outline.outline.points] == collection.shapes()[0].outline.tolist()
    assert list(without_outline.series) == collection.shapes()[1].series.tolist()
    assert not without_outline.HasField("outline")
    assert call_rpc(db, "Trace", collection="c", query={"shape_id": 1})[0].shape.series == with_outline.series
    assert fetch_rows(db, "NeighbourDistances", "values", collection="c") == collection.neighbour_distances().tolist()
    assert call_rpc(db, "Delete", collection="c", ids=[1, 3])[0].shapes == 2


def test_a_file_accepts_and_returns_typed_metadata(db):
    collection, buffer = db.create_collection("c"), io.BytesIO()
    draw_silhouette(OUTLINES[0] * 30).save(buffer, "PNG")
    file = {
        "path": "/moths/a.png",
        "content": base64.b64encode(buffer.getvalue()).decode(),
        "metadata_fields": {"n": 2},
    }
    call_rpc(db, "Add", collection="c", files=[file])
    [image] = fetch_rows(db, "ListImages", "images", collection="c")
    assert dict(image.metadata_fields) == collection.shapes()[0].metadata == {"n": 2}
    assert_same_rows(fetch_rows(db, "ListShapes", "shapes", collection="c"), collection.shapes())


def test_sql_rows_are_json_objects(db, collection):
    text = "SELECT id, metadata, 9007199254740993 AS big, 'nan'::DOUBLE AS nan, "
    text += "DATE '1901-02-03' AS day, [1] AS id FROM shapes WHERE id = $row"
    [response] = call_rpc(db, "Sql", text=text, parameter_values={"row": 2})
    assert [(column.name, column.type) for column in response.columns][:2] == [("id", "BIGINT"), ("metadata", "JSON")]
    expected = {
        "id": 2,
        "metadata": {"odd": 1, "site": "é"},
        "big": "9007199254740993",
        "nan": "NaN",
        "day": "1901-02-03",
        "id_1": [1],
    }
    assert [json_format.MessageToDict(row) for row in response.rows] == [expected]
    assert dict(fetch_rows(db, "Sql", "rows", text="SELECT sum(id) AS total FROM shapes")[0]) == {"total": 210}


def test_released_requests_remain_packed(db, collection):
    [response] = call_rpc(db, "Search", collection="c", query={"shape_id": 1}, encoding=rows_pb2.ENCODING_UNSPECIFIED)
    assert len(response.answer.shapes.ids) == 80 and not response.matches


@pytest.mark.parametrize(
    ("method_name", "fields", "message"),
    [
        ("Add", {"shapes": [{"series": {"values": [1, 2, 3]}}, {"outline": {}}]}, "all have an outline"),
        ("Add", {"shapes": [{"series": {"values": [1, 2, 3]}}, {"series": {"values": [1, 2]}}]}, r"lengths \[2, 3\]"),
        ("Add", {"shapes": [{"series": {"values": [1, 2, 3]}}], "names": "a"}, "shapes replaces names"),
        ("ListShapes", {"page_token": "second"}, "page_token must be"),
        ("ListShapes", {"page_size": 0}, "page_size must be at least 1"),
    ],
)
def test_invalid_typed_input_is_rejected(db, collection, method_name, fields, message):
    with pytest.raises(shapedex.InvalidInput, match=message):
        call_rpc(db, method_name, collection="c", **fields)


def iter_pages(db, method_name, **fields):
    token = ""
    while True:
        responses = call_rpc(db, method_name, page_token=token, **fields)
        yield responses
        if not (token := responses[-1].next_page_token):
            return


def test_pages_of_shapes_are_stable_under_writes(db, collection):
    ids = []
    for responses in iter_pages(db, "ListShapes", collection="c", page_size=3, where="odd = 0"):
        ids += [shape.id for response in responses for shape in response.shapes]
        if len(ids) == 3:
            collection.delete([1, 5, 7])
            collection.add_outlines(OUTLINES[:1], metadata={"odd": 0})
            with pytest.raises(shapedex.InvalidInput, match="page_token"):
                call_rpc(db, "ListShapes", collection="c", page_token=responses[-1].next_page_token)
    assert ids == [1, 3, 5, *range(9, 22, 2)]


def test_every_listing_is_paginated(db, tmp_path):
    for name in ("b-é", "a", "c d"):
        db.create_collection(name)
        draw_silhouette(OUTLINES[len(name)] * 30).save(tmp_path / f"{name}.png")
    db.collection("a").add(tmp_path / "*.png", source="host")
    for method_name, field, fields in [
        ("ListCollections", "collections", {}),
        ("ListImages", "images", {"collection": "a"}),
        ("ListFiles", "digests", {"collection": "a", "source": "host"}),
    ]:
        pages = [
            [row for response in responses for row in getattr(response, field)]
            for responses in iter_pages(db, method_name, page_size=2, **fields)
        ]
        expected = fetch_rows(db, method_name, field, **fields)
        assert list(map(len, pages)) == [2, 1] and sorted(map(str, pages[0] + pages[1])) == sorted(map(str, expected))
