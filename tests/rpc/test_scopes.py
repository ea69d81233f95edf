"""A token's scope applies to every RPC. The tests iterate the service descriptor, so they cover new RPCs and fields."""

from contextlib import suppress

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

import shapedex
from shapedex_proto.common.wire import SERVICE, get_method_path
from shapedex_server.snapshots.scope import ScopedEngine
from support.server import TOKEN, run_server
from support.synthetic_shapes import LETTER_F, draw_silhouette, transform_outline
from support.tokens import get_token, write_token_file

SECRET = "classified"
HIDDEN_ID, UNUSED_ID = 1, 99  # The hidden collection has the first shape, image and annotation.
WHOLE_STORE_READS = {"ListCollections", "Ping", "ReadShapes", "Sql"}
Status = grpc.StatusCode


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scopes")
    token_file = write_token_file(directory / "tokens.toml", tenant=("write", ["own", "planned"]))
    with run_server(directory / "store.duckdb", token_file=token_file) as server:
        with shapedex.connect(server.url, TOKEN) as db:
            for name, label in ("hidden", SECRET), ("own", "public"):
                draw_silhouette(transform_outline(LETTER_F, 10, 9)).save(path := directory / f"{label}.png")
                db.create_collection(name).add(path, metadata={"label": label})
        yield server


@pytest.fixture
def tenant(server):
    with shapedex.connect(server.url, get_token("tenant")) as db:
        yield db


@pytest.fixture
def call_method(server):
    """Return a function that sends a request with the scoped token, and returns its status, details and responses."""

    def call_method(method, request):
        stub, responses = channel.unary_stream(get_method_path(method)), []
        call = stub(request.SerializeToString(), 120, [("authorization", f"Bearer {get_token('tenant')}")])
        with suppress(grpc.RpcError):
            responses.extend(map(GetMessageClass(method.output_type).FromString, call))
        responses = [response for response in responses if not getattr(getattr(response, "progress", 0), "what", "")]
        return call.code(), call.details() or "", responses

    with grpc.insecure_channel(server.url.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)]) as channel:
        yield call_method


def create_request(method, collection_name):
    request = GetMessageClass(method.input_type)()
    if field := method.input_type.fields_by_name.get("collection"):
        set_field(request, ("collection", "name") if field.message_type else ("collection",), collection_name)
    return request


def iter_field_paths(descriptor, prefix=()):
    """Yield the path and descriptor of each scalar field, also within nested messages."""
    for field in descriptor.fields:
        if not field.message_type:
            yield (*prefix, field.name), field
        elif field.message_type.full_name.startswith("shapedex.") and not field.message_type.GetOptions().map_entry:
            yield from iter_field_paths(field.message_type, (*prefix, field.name))


def set_field(message, path, value):
    for name in path[:-1]:
        is_repeated = message.DESCRIPTOR.fields_by_name[name].is_repeated
        message = getattr(message, name).add() if is_repeated else getattr(message, name)
    field = message.DESCRIPTOR.fields_by_name[path[-1]]
    if field.type == FieldDescriptor.TYPE_BYTES:
        value = np.array([value], "<i8").tobytes()
    if field.is_repeated:
        getattr(message, field.name).append(value)
    else:
        setattr(message, field.name, value)


def read_hidden_rows(server):
    with ScopedEngine(server.engine, frozenset({"hidden"})).store.open_cursor() as cursor:
        tables = cursor.sql("SELECT table_name FROM duckdb_tables() WHERE table_name != 'shapedex'").fetchall()
        return {table: cursor.sql(f"FROM {table}").fetchall() for (table,) in tables}


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_method_denies_an_out_of_scope_collection(call_method, method):
    for name in "hidden", "missing":
        status, details, responses = call_method(method, create_request(method, name))
        assert (status == Status.PERMISSION_DENIED) != (method.name in WHOLE_STORE_READS)
        assert "hidden" not in repr(responses) and SECRET not in details
    for path, field in iter_field_paths(method.input_type):
        if field.name == "other" and field.type == FieldDescriptor.TYPE_STRING:
            set_field(request := create_request(method, "own"), path, "hidden")
            assert call_method(method, request)[0] == Status.PERMISSION_DENIED


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_method_treats_a_hidden_id_like_an_unused_one(server, call_method, method):
    hidden_rows = read_hidden_rows(server)
    assert hidden_rows["shapes"][0][0] == hidden_rows["images"][0][0] == HIDDEN_ID
    for path, field in iter_field_paths(method.input_type):
        if field.name.split("_")[-1] in ("id", "ids") and field.type != FieldDescriptor.TYPE_STRING:
            outcomes = []
            for row_id in HIDDEN_ID, UNUSED_ID:
                set_field(request := create_request(method, "own"), path, row_id)
                status, details, responses = call_method(method, request)
                assert SECRET not in details + repr(responses)
                outcomes.append((status, [response.ByteSize() for response in responses]))
            assert outcomes[0] == outcomes[1], path
    assert read_hidden_rows(server) == hidden_rows


def test_every_table_has_a_column_that_scopes_filter_on(server):
    query = """
        SELECT table_name FROM duckdb_columns() WHERE NOT internal GROUP BY ALL
        HAVING NOT list_has_any(list(column_name), ['collection_id', 'image_id', 'shape_id']) ORDER BY ALL
    """
    with server.engine.store.open_cursor() as cursor:
        assert cursor.sql(query).fetchall() == [("collections",), ("receipts",), ("shapedex",)]


def test_sql_reads_only_the_scope(tenant):
    tables = "collections", "main.shapes", "images", "signatures", "(SELECT DISTINCT shape_id FROM sax_rotations)"
    counts = ", ".join(f"(SELECT count(*) FROM {table})" for table in (*tables, "receipts"))
    assert tenant.sql(f"SELECT {counts}") == [(1, 1, 1, 1, 1, 0)]
    with pytest.raises(shapedex.InvalidInput, match="public"):
        tenant.sql("SELECT id FROM shapes WHERE name::INTEGER > 0")
    with pytest.raises(shapedex.InvalidInput, match="not a table of the store"):
        tenant.sql("FROM store.main.shapes")


def test_table_functions_see_only_the_scope(server, tenant):
    with shapedex.connect(server.url, TOKEN) as db:
        [(hidden_id,)] = db.sql("SELECT id FROM read_shapes('hidden')")
    assert tenant.sql("SELECT count(*) FROM read_shapes('own'), read_signatures('own')") == [(1,)]
    with pytest.raises(shapedex.PermissionDenied):
        tenant.sql("FROM join_shapes('own', 'hidden')")
    with pytest.raises(shapedex.NotFound):
        tenant.sql("FROM search_shapes('own', ?)", [hidden_id])


def test_where_subquery_reads_only_the_scope_and_is_cached_per_scope(server, tenant):
    condition = f"EXISTS (FROM images WHERE path LIKE '%{SECRET}%')"
    with shapedex.connect(server.url, TOKEN) as db:
        assert [len(client.collection("own").shapes(condition)) for client in (db, tenant, db)] == [1, 0, 1]


def test_scoped_token_has_full_use_of_its_collections(server, tenant, tmp_path):
    owned, planned = tenant.collection("own"), tenant.create_collection("planned")
    [shape] = owned.shapes()
    planned.add_outlines([shape.outline])
    assert [pair.a.id for pair in owned.join(planned, k=1)] == [shape.id]
    assert owned.join(planned, k=1).report(tmp_path / "pairs.html").exists()  # Reads several shapes in one call.
    assert [collection.name for collection in tenant.collections()] == ["own", "planned"]
    tenant.delete_collection("planned")
    with pytest.raises(shapedex.NotFound, match=r"has 'own'$"):
        tenant.collection("planned")
    assert [settings.name for settings in server.engine.list_collections()] == ["hidden", "own"]
