"""Prometheus metrics. No label contains a path or a token."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from shapedex_proto.common.errors import Error, Unavailable
from shapedex_proto.common.wire import Endpoint
from shapedex_server.rpc.calls import ServerState
from shapedex_server.store.backup import read_last_backup_time
from shapedex_server.store.collections import count_contents

_BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600)


class MetricsServer:
    """Serves the metrics of `state` over HTTP at `endpoint`, until closed."""

    def __init__(self, endpoint: Endpoint, state: ServerState) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_StateCollector(state))
        Info("shapedex_build", "The server's version.", registry=registry).info({"version": version("shapedex")})
        self._call_count = Counter("shapedex_calls", "Finished calls.", ["method", "status"], registry=registry)
        self._call_seconds = Histogram(
            "shapedex_call_seconds",
            "Successful calls' latency.",
            ["method"],
            registry=registry,
            buckets=_BUCKET_SECONDS,
        )
        try:
            self._server, _ = start_http_server(endpoint.port, endpoint.host, registry)
        except OSError as error:
            raise Unavailable(f"cannot serve metrics on {endpoint}: {error.strerror}") from None
        self.url = f"http://{endpoint._replace(port=self._server.server_port)}/metrics"

    def observe_call(self, method_name: str, status: str, seconds: float) -> None:
        self._call_count.labels(method_name, status).inc()
        if status == "OK":
            self._call_seconds.labels(method_name).observe(seconds)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _StateCollector(Collector):
    """Reads the gauges at each scrape."""

    def __init__(self, state: ServerState) -> None:
        self._state = state

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state, store, credentials = self._state, self._state.engine.store, self._state.credentials
        with suppress(Error):  # The other metrics matter most when the store cannot be read.
            yield from self._collect_contents()
        running = {name: queue.running_count for name, queue in state.queues.items()}
        waiting = {name: len(queue.waiters) for name, queue in state.queues.items()}
        yield _create_gauge("calls_running", "Admitted calls.", running, "kind")
        yield _create_gauge("calls_waiting", "Queued calls.", waiting, "kind")
        yield _create_gauge("store_bytes", "Size of the store and its log.", store.get_size())
        yield _create_gauge("disk_free_bytes", "Free space on its disk.", shutil.disk_usage(store.path.parent).free)
        yield _create_gauge("store_corrupt", "1 once corruption has been detected.", bool(store.corruption))
        yield _create_gauge("warm", "1 once the indexes and kernels are loaded.", state.is_warm)
        yield _create_gauge("credentials_invalid", "1 while a reload is failing.", credentials.has_reload_error)
        if credentials.certificate:
            expiry = credentials.certificate.value.expiry.timestamp()
            yield _create_gauge("certificate_expiry_timestamp_seconds", "When the TLS certificate expires.", expiry)

    def _collect_contents(self) -> list[GaugeMetricFamily]:
        engine = self._state.engine
        with engine.store.open_read_transaction() as cursor:
            counts = {settings.name: count_contents(cursor, settings.id) for settings in engine.list_collections()}
            backup_time = read_last_backup_time(cursor)
        return [
            _create_gauge("shapes", "Stored shapes.", {name: pair[0] for name, pair in counts.items()}, "collection"),
            _create_gauge("images", "Stored images.", {name: pair[1] for name, pair in counts.items()}, "collection"),
            _create_gauge("last_backup_timestamp_seconds", "When the last backup ended; 0 if none has.", backup_time),
        ]


def _create_gauge(name: str, description: str, value: float | dict[str, int], label: str = "") -> GaugeMetricFamily:
    """Return the gauge `shapedex_NAME` with one `value`, or with one for each value of `label`."""
    if not isinstance(value, dict):
        return GaugeMetricFamily(f"shapedex_{name}", description, float(value))
    gauge = GaugeMetricFamily(f"shapedex_{name}", description, labels=[label])
    for label_value, number in value.items():
        gauge.add_metric([label_value], number)
    return gauge
