"""The converter at the service boundary: typed inputs become packed ones, and packed responses become typed rows.

Handlers therefore implement only the packed encoding.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from shapedex_proto.common.wire import SERVICE
from shapedex_proto.v1 import rows_pb2 as rows
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.encoding.inputs import pack_inputs
from shapedex_server.service.encoding.outputs import convert_responses
from shapedex_server.snapshots.engine import Engine

type Handler = Callable[[Engine, Any, Executor], Any]

# These calls were released before the row encoding, so an unset `encoding` must still select the packed one.
_PACKED_BY_DEFAULT = {
    *("Add", "ListShapes", "ReadShapes", "ListImages", "Trace", "Search", "SearchMany"),
    *("Pairs", "Join", "Motifs", "Discords", "NeighbourDistances", "Sql"),
}


def wrap_handler(method_name: str, handler: Handler) -> Handler:
    """Return the `handler` of the RPC `method_name`, extended to typed inputs and to `ENCODING_ROWS`."""
    method = SERVICE.methods_by_name[method_name]
    default = rows.ENCODING_PACKED if method_name in _PACKED_BY_DEFAULT else rows.ENCODING_ROWS

    def handle_request(engine: Engine, request: Any, executor: Executor) -> Any:
        pack_inputs(request)
        result = handler(engine, request, executor)
        if (getattr(request, "encoding", rows.ENCODING_PACKED) or default) == rows.ENCODING_PACKED:
            return result
        if method.server_streaming and not method.client_streaming:
            return _convert_stream(result)
        [response] = convert_responses([result], split=False)
        return response

    def handle_stream(engine: Engine, requests: Iterable[Any], executor: Executor) -> Iterator[Any]:
        return (handle_request(engine, request, executor) for request in requests)

    return handle_stream if method.client_streaming else handle_request


def _convert_stream(responses: Generator[Any]) -> Iterator[Any]:
    with closing(responses):
        yield from convert_responses(responses, split=True)
