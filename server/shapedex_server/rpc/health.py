"""The standard gRPC health service. Unlike grpcio's implementation, it can end its `Watch` streams at shutdown."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from shapedex_proto.common.wire import SERVICE

SERVICE_NAME = "grpc.health.v1.Health"

type _Send = Callable[[HealthCheckResponse | None], None]


class HealthService:
    """Reports one status, for the server and for its only service."""

    def __init__(self) -> None:
        self._status: Any = HealthCheckResponse.SERVING
        self._is_stopping = False
        # A send blocks until the client reads, so each watcher has a thread, which starts at the first change.
        self._watchers: dict[_Send, tuple[ThreadPoolExecutor, bool]] = {}
        self._lock = threading.Lock()

    def create_routes(self, read_requests: bool) -> dict[str, grpc.RpcMethodHandler]:
        """Return the handlers by path. Without `read_requests` the request, whose size is untrusted, is ignored."""

        def is_known_service(requests: Iterator[HealthCheckRequest]) -> bool:
            return not read_requests or next(requests, HealthCheckRequest()).service in ("", SERVICE.full_name)

        def check_health(requests: Iterator[HealthCheckRequest], context: grpc.ServicerContext) -> HealthCheckResponse:
            if not is_known_service(requests):
                context.abort(grpc.StatusCode.NOT_FOUND, f"the only service is {SERVICE.full_name}")
            return HealthCheckResponse(status=self._status)

        def watch_health(requests: Iterator[HealthCheckRequest], context: grpc.ServicerContext, send: _Send) -> None:
            self._add_watcher(send, is_known_service(requests), context)

        watch_health.experimental_non_blocking = True  # type: ignore[attr-defined]
        codec: Any = HealthCheckRequest.FromString, HealthCheckResponse.SerializeToString
        return {
            f"/{SERVICE_NAME}/Check": grpc.stream_unary_rpc_method_handler(check_health, *codec),
            f"/{SERVICE_NAME}/Watch": grpc.stream_stream_rpc_method_handler(watch_health, *codec),
        }

    def set_not_serving(self, end_watches: bool = False) -> None:
        """Report NOT_SERVING from now on. With `end_watches`, close the streams, which would delay a drain."""
        with self._lock:
            has_changed, self._status = self._status == HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING
            self._is_stopping |= end_watches
            for send, (sender, is_known_service) in self._watchers.items():
                if has_changed and is_known_service:
                    sender.submit(send, HealthCheckResponse(status=self._status))
                if end_watches:
                    sender.submit(send, None)

    def _add_watcher(self, send: _Send, is_known_service: bool, context: grpc.ServicerContext) -> None:
        initial_status = self._status
        send(HealthCheckResponse(status=initial_status if is_known_service else HealthCheckResponse.SERVICE_UNKNOWN))
        with self._lock:
            sender = ThreadPoolExecutor(1, "shapedex-health")
            self._watchers[send] = sender, is_known_service
            if is_known_service and self._status != initial_status:
                sender.submit(send, HealthCheckResponse(status=self._status))
            if self._is_stopping:
                sender.submit(send, None)
        if not context.add_callback(lambda: self._remove_watcher(send)):
            self._remove_watcher(send)

    def _remove_watcher(self, send: _Send) -> None:
        with self._lock:
            self._watchers.pop(send)[0].shutdown(wait=False)
