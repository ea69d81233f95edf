"""The table functions inside the server's SQL sandbox, whose transport is the pipe to the server."""

from collections.abc import Callable, Container, Iterator
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from shapedex.database import Database
from shapedex.sql.registration import FunctionRegistry
from shapedex_proto.common.wire import SERVICE

type MethodCaller = Callable[[str, bytes], list[bytes]]
"""Takes the name of an RPC and its serialised request, and returns the serialised responses."""


class _PipeTransport:
    """A read-only transport at one commit, which therefore needs no identity checks."""

    address = store = session = "sandbox"

    def __init__(self, call_method: MethodCaller) -> None:
        self._call_method = call_method

    def call(self, method: str, request: Message, collection: str = "") -> Any:
        return next(self.stream(method, request))

    def stream(self, method: str, request: Message, progress: object = None, collection: str = "") -> Iterator[Any]:
        response_type = GetMessageClass(SERVICE.methods_by_name[method].output_type)
        return map(response_type.FromString, self._call_method(method, request.SerializeToString()))


def register_in_sandbox(connection: Any, names: Container[str], call_method: MethodCaller) -> FunctionRegistry:
    """Create the functions `names` in `connection`, calling the server through `call_method`."""
    transport: Any = _PipeTransport(call_method)
    registry = FunctionRegistry(Database(transport))
    registry.register_functions(connection, names)
    return registry
