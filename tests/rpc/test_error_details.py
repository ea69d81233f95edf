"""An error's `google.rpc` details name the invalid field of the request."""

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

import shapedex
from shapedex_proto.common.wire import SERVICE, get_method_path
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.rpc.error_details import DETAILS_HEADER
from support.server import TOKEN, run_server

CASES = [
    (api.PairsRequest(collection="c", options={"k": 0}), "INVALID_INPUT", "options.k"),
    (api.PairsRequest(collection="c", options={"where": "é" * 5000 + " ("}), "INVALID_INPUT", "options.where"),
    (api.PairsRequest(collection="c", ranking={"band": 0.1}), "INVALID_INPUT", "ranking.band"),
    (api.PairsRequest(collection="c", ranking={"metric_name": "cosine"}), "INVALID_INPUT", "ranking.metric_name"),
    (api.JoinRequest(collection="c", other="missing"), "NOT_FOUND", "other"),
    (api.GetShapesRequest(collection="c", shape_ids=[9]), "NOT_FOUND", "shape_ids"),
    (api.SearchRequest(collection="c", query={"shape_id": 9}), "NOT_FOUND", "query"),
    (api.SearchRequest(collection="c", query={"file": {"path": "/a.png"}}), "INVALID_INPUT", "query.file.path"),
    (api.CreateCollectionRequest(collection={"name": "c"}), "ALREADY_EXISTS", "collection.name"),
    (api.CreateCollectionRequest(collection={"name": "d", "length": 1}), "INVALID_INPUT", "collection.length"),
    (api.SqlRequest(text="SELEC 1"), "INVALID_INPUT", "text"),
]


def test_details_have_the_reason_and_the_field(tmp_path):
    with run_server(tmp_path / "store.duckdb") as server, shapedex.connect(server.url, TOKEN) as db:
        db.create_collection("c")
        with grpc.insecure_channel(server.url.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)]) as channel:
            for request, reason, field in CASES:
                method = SERVICE.methods_by_name[request.DESCRIPTOR.name.removesuffix("Request")]
                stub = channel.unary_stream(get_method_path(method))
                with pytest.raises(grpc.RpcError) as raised:
                    list(stub(request.SerializeToString(), 120, [("authorization", f"Bearer {TOKEN}")]))
                status = status_pb2.Status.FromString(dict(raised.value.trailing_metadata())[DETAILS_HEADER])
                info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
                assert status.details[0].Unpack(info) and status.details[1].Unpack(bad_request)
                assert (info.reason, bad_request.field_violations[0].field) == (reason, field)
                assert (status.code, status.message) == (raised.value.code().value[0], raised.value.details())
