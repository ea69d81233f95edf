"""Calling the handlers directly, on a store that this process has open."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from shapedex.transports import OpenTransport, Progress
from shapedex_proto.common.errors import Cancelled, InvalidInput, StoreError, Timeout
from shapedex_server.runtime.execution import Executor
from shapedex_server.service.handlers import HANDLERS
from shapedex_server.service.preconditions import check_collection_identity
from shapedex_server.snapshots.engine import Engine

_engines: dict[Path, Engine] = {}  # Connections to one file share an engine.
_reference_counts: Counter[Engine] = Counter()
_lock = threading.RLock()


class EmbeddedTransport(OpenTransport):
    def __init__(self, path: Path, timeout: float | None = None, cluster: str | None = None) -> None:
        self._engine = _acquire_engine(path, cluster)
        self._finalizer = weakref.finalize(self, _release_engine, self._engine)
        self._active_executors: set[Executor] = set()
        super().__init__(str(path), timeout)
        self.store, self.session = self._engine.identity, self._engine.session

    def call(self, method: str, request: Message, collection: str = "") -> Any:
        with _Call(self, None, collection) as executor:
            return HANDLERS[method](self._engine, request, executor)

    def stream(
        self, method: str, request: Any, progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        with _Call(self, progress, collection) as executor:
            for response in HANDLERS[method](self._engine, request, executor):
                yield response
                executor.cancellation.raise_if_cancelled()

    def exchange(
        self, method: str, requests: Iterable[Message], progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        for request in requests:
            yield from self.stream(method, [request], progress, collection)

    def _release(self) -> None:
        for executor in list(self._active_executors):
            executor.cancellation.cancel()
        self._finalizer()


class _Call:
    """The context of one handler call. A cancellation by `close` or by the timeout raises the matching error."""

    def __init__(self, transport: EmbeddedTransport, progress: Progress | None, collection: str) -> None:
        transport._check_open()
        if transport._engine not in _reference_counts:
            raise StoreError(f"the store {transport.address} was deleted or replaced while it was open: connect again")
        check_collection_identity(transport._engine, collection)
        self._transport, self._executor = transport, transport._engine.create_executor(progress)
        self._timer = transport._timeout and threading.Timer(transport._timeout, self._executor.cancellation.cancel)

    def __enter__(self) -> Executor:
        self._transport._active_executors.add(self._executor)
        if self._timer:
            self._timer.daemon = True
            self._timer.start()
        return self._executor

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._transport._active_executors.remove(self._executor)
        if self._timer:
            self._timer.cancel()
        if isinstance(error, Cancelled):
            self._transport._check_open()
            if self._timer and self._executor.cancellation.is_cancelled():
                raise Timeout(f"the call exceeded its `timeout` of {self._transport._timeout:g} s") from None


def _acquire_engine(path: Path, cluster: str | None) -> Engine:
    with _lock:
        if (engine := _engines.get(path)) and engine.store.is_replaced():
            del _reference_counts[engine]
            _engines.pop(path).close()
        if not (engine := _engines.get(path)):
            engine = _engines[path] = Engine(path, cluster)
        elif cluster and cluster != engine.cluster_address:
            raise InvalidInput(f"this process has {path} open with a different `cluster`: close that connection first")
        _reference_counts[engine] += 1
        return engine


def _release_engine(engine: Engine) -> None:
    with _lock:
        if _reference_counts[engine] > 1:
            _reference_counts[engine] -= 1
        elif _reference_counts.pop(engine, 0):
            _engines.pop(engine.store.path).close()


def _clear_engines() -> None:
    """Prevent a forked child from using or closing its parent's engines. The disabled transports keep them alive."""
    global _lock
    _lock = threading.RLock()
    _engines.clear()
    _reference_counts.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clear_engines)
