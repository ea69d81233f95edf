"""Routing of a call by its method and token. The body of a rejected call is never read."""

from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from shapedex_proto.common.errors import Error
from shapedex_proto.common.wire import SERVICE, get_method_path
from shapedex_server.rpc import health
from shapedex_server.rpc.calls import MethodAdapter, ServerState, abort_call, authenticate_call, record_call


class Router(grpc.GenericRpcHandler):
    """Selects the handler of each call. Only the health service is available without a token."""

    def __init__(self, state: ServerState, health_service: health.HealthService) -> None:
        self._state = state
        self._anonymous_routes = health_service.create_routes(read_requests=False)
        self._routes = health_service.create_routes(read_requests=True) | _create_reflection_routes()
        for method in SERVICE.methods:
            self._routes[get_method_path(method)] = MethodAdapter(method, state).create_grpc_handler()

    def service(self, details: Any) -> grpc.RpcMethodHandler | None:
        if not (handler := self._routes.get(details.method)):
            return None
        try:
            authenticate_call(self._state.credentials, details.invocation_metadata)
        except Error as error:
            return self._anonymous_routes.get(details.method) or self._create_rejection(details.method, error)
        return handler

    def _create_rejection(self, path: str, error: Error) -> grpc.RpcMethodHandler:
        def reject_call(_: object, context: grpc.ServicerContext) -> None:
            record_call(self._state, path.rpartition("/")[2], 0, {"peer": context.peer()}, error)
            abort_call(context, error)

        return grpc.stream_unary_rpc_method_handler(reject_call)


def _create_reflection_routes() -> dict[str, grpc.RpcMethodHandler]:
    """Return both versions of the reflection service, which are identical on the wire."""
    servicer = reflection.ReflectionServicer([SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME])
    handler = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    return {
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo": handler for version in ("v1", "v1alpha")
    }
