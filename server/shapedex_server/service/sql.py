"""The handler of the Sql RPC."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from shapedex_proto.common.errors import InvalidInput, PermissionDenied
from shapedex_proto.common.sql_functions import TABLE_FUNCTION_METHODS
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.common.wire import SERVICE
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.runtime.cancellation import CancellationToken
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.encoding import Handler
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.pinned import PinnedEngine, StaleSnapshotError
from shapedex_server.store.sql.user_queries import run_select

DEFAULT_MAX_ROWS, MAX_ROWS = 1_000_000, 100_000_000
DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 30, 3600

_CHUNK_BYTES = 1 << 20


def run_sql(
    handlers: Mapping[str, Handler], engine: Engine, request: api.SqlRequest, executor: Executor
) -> Iterator[api.SqlResponse]:
    """Run a statement, whose table functions call `handlers` at the statement's commit."""
    max_rows = get_checked_field(request, "max_rows", 1, MAX_ROWS, DEFAULT_MAX_ROWS)
    seconds = get_checked_field(request, "seconds", 0.001, MAX_TIMEOUT_SECONDS, DEFAULT_TIMEOUT_SECONDS)
    parameters, data = _parse_parameters(request.parameters), None
    while data is None:
        with suppress(StaleSnapshotError), engine.open_consistent_read(engine.get_snapshots, executor) as commit:
            data = run_select(
                commit[1],
                request.text,
                parameters,
                max_rows=max_rows,
                timeout=seconds,
                is_cancelled=executor.cancellation.is_cancelled,
                serve_method=partial(_serve_method, handlers, PinnedEngine(engine, *commit), executor),
            )
    for start in range(0, len(data), _CHUNK_BYTES):
        yield api.SqlResponse(data=data[start : start + _CHUNK_BYTES])


def _serve_method(
    handlers: Mapping[str, Handler],
    engine: Any,
    executor: Executor,
    method_name: str,
    payload: bytes,
    cancellation: CancellationToken,
) -> Iterator[bytes]:
    """Yield the serialised responses to an RPC that a table function makes."""
    if method_name not in TABLE_FUNCTION_METHODS:
        raise PermissionDenied(f"a table function cannot call {method_name}")
    method = SERVICE.methods_by_name[method_name]
    request = GetMessageClass(method.input_type).FromString(payload)
    result = handlers[method_name](engine, request, replace(executor.disable_progress(), cancellation=cancellation))
    for response in result if method.server_streaming else [result]:
        yield response.SerializeToString()


def _parse_parameters(text: str) -> list | dict | None:
    try:
        parameters = json.loads(text or "null")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"`parameters` is not valid JSON: {error}") from None
    if not isinstance(parameters, list | dict | None):
        raise InvalidInput(
            f"`parameters` must be a list or a mapping of names to values, got {type(parameters).__name__}"
        )
    return parameters
