"""A gRPC server over one store."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import grpc

from shapedex_proto.common.errors import Unavailable
from shapedex_proto.common.wire import Endpoint
from shapedex_server.rpc.admission import CONCURRENCY_LIMITS, MAX_RUNNING_FACTOR, MAX_SMALL_WRITES, AdmissionQueue
from shapedex_server.rpc.calls import ServerState
from shapedex_server.rpc.config import Config
from shapedex_server.rpc.credentials import Credentials
from shapedex_server.rpc.health import HealthService
from shapedex_server.rpc.router import Router
from shapedex_server.snapshots.engine import Engine

MONITOR_INTERVAL_SECONDS = 0.5

_EXTRA_THREAD_COUNT = 32  # For rejections, health checks and reflection.
_GRPC_OPTIONS = {
    "grpc.enable_channelz": 0,  # Its per-call statistics are unused.
    "grpc.so_reuseport": 0,  # Otherwise two servers silently share a port.
    "grpc.keepalive_time_ms": 60_000,  # Releases the admission slots of a client that is unreachable.
    "grpc.http2.min_ping_interval_without_data_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
}

logger = logging.getLogger("shapedex")


class Server:
    """Serves the store at `path` from construction until `stop`."""

    def __init__(self, path: Path, config: Config) -> None:
        self._config, self._health = config, HealthService()
        self._reload_requested, self._is_stopped = False, threading.Event()
        with ExitStack() as stack:
            self.engine = stack.enter_context(closing(Engine(path, config.cluster)))
            queues = {name: AdmissionQueue(name, config.max_waiting) for name in CONCURRENCY_LIMITS}
            self.state = ServerState(self.engine, Credentials(config, path), queues)
            self._start_metrics(stack)
            call_count = sum(MAX_RUNNING_FACTOR * limit + config.max_waiting for limit in CONCURRENCY_LIMITS.values())
            pool = ThreadPoolExecutor(call_count + MAX_SMALL_WRITES + _EXTRA_THREAD_COUNT, "shapedex-call")
            options = [*_GRPC_OPTIONS.items(), ("grpc.max_receive_message_length", config.max_request_bytes)]
            self._server = grpc.server(stack.enter_context(pool), [Router(self.state, self._health)], options=options)
            self.url, local_endpoint = self._bind_endpoints()
            self._server.start()
            stack.callback(lambda: self._server.stop(0).wait())
            stack.callback(self._is_stopped.set)
            threading.Thread(target=self._monitor_state, name="shapedex-monitor", daemon=True).start()
            if self.engine.store.is_read_only:
                logger.warning("the store is read-only: this user cannot write to %s or to its directory", path)
            else:
                self.engine.store.lock_file.write_owner(str(local_endpoint), self.state.credentials.local_token)
            self._resources = stack.pop_all()
        logger.info("serving %s at %s", path, self.url)

    def request_reload(self) -> None:
        """Reload the credentials at the next poll, and log the outcome."""
        self._reload_requested = True

    def stop(self, drain_seconds: float = 0) -> None:
        """Reject new calls, cancel those still running after `drain_seconds`, and close the store."""
        with self._resources:
            self._health.set_not_serving(end_watches=True)
            self._server.stop(drain_seconds).wait()

    def _monitor_state(self) -> None:
        while not self._is_stopped.wait(MONITOR_INTERVAL_SECONDS):
            if self.engine.store.corruption:
                self._health.set_not_serving()
            for queue in self.state.queues.values():
                queue.evict_stalled_calls()
            if is_requested := self._reload_requested:
                self._reload_requested = False
            self.state.credentials.reload_files(immediately=is_requested)

    def _start_metrics(self, stack: ExitStack) -> None:
        if self._config.metrics:
            from shapedex_server.rpc.metrics import MetricsServer

            metrics = stack.enter_context(closing(MetricsServer(self._config.metrics, self.state)))
            self.state.observe_call = metrics.observe_call
            logger.info("metrics are at %s", metrics.url)

    def _bind_endpoints(self) -> tuple[str, Endpoint]:
        """Return the public URL, and a plaintext loopback endpoint for clients that connect by the store's path."""
        credentials = self.state.credentials.create_tls_credentials()
        public = self._bind_port(self._config.listen, credentials)
        local = public if public.is_loopback and not credentials else self._bind_port(Endpoint("127.0.0.1", 0))
        return f"{'grpcs' if credentials else 'grpc'}://{public}", local

    def _bind_port(self, endpoint: Endpoint, credentials: grpc.ServerCredentials | None = None) -> Endpoint:
        try:
            if credentials:
                return endpoint._replace(port=self._server.add_secure_port(str(endpoint), credentials))
            return endpoint._replace(port=self._server.add_insecure_port(str(endpoint)))
        except RuntimeError:
            raise Unavailable(
                f"cannot listen on {endpoint}: the port is in use, or the address is not local. "
                "Choose another with --listen"
            ) from None
