"""Calling a server over gRPC, with retries where they are safe."""

import os
import random
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import grpc
from google.protobuf.message import Message

from shapedex.transports import OpenTransport, Progress, Target
from shapedex.transports.channel import Channel, Disconnected
from shapedex_proto.common.errors import Overloaded, Unauthenticated
from shapedex_proto.common.wire import COLLECTION_HEADER, SERVICE, STORE_HEADER, is_read_only
from shapedex_proto.v1 import service_pb2 as api

RETRY_TIMEOUT_SECONDS = 30
"""The total time for which a call retries an unreachable server. It covers a restart."""

_PING_TIMEOUT_SECONDS = 10
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.05, 1
_READ_ONLY_METHODS = {method.name for method in SERVICE.methods if is_read_only(method)}
_RESTARTABLE_METHODS = {method.name for method in SERVICE.methods if "answer" in method.output_type.fields_by_name}
_IDEMPOTENT_WRITES = {method.name for method in SERVICE.methods if "request_id" in method.input_type.fields_by_name}


class _RetryState:
    """One logical call: its request, its deadline, and the exponential backoff between its attempts."""

    def __init__(self, method: str, request: Any, collection: str, timeout: float | None) -> None:
        if method in _IDEMPOTENT_WRITES:  # The server recognises a repeated write by this id.
            request.request_id = request.request_id or os.urandom(16).hex()
        self.method, self.request, self.collection = method, request, collection
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._backoff_seconds, self._slept_seconds = _INITIAL_BACKOFF_SECONDS, 0.0

    def get_remaining_seconds(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def wait_for_retry(self) -> bool:
        """Sleep and return True, or return False if no time remains for another attempt."""
        delay, remaining = self._backoff_seconds * random.uniform(0.5, 1), self.get_remaining_seconds()
        if self._slept_seconds >= RETRY_TIMEOUT_SECONDS or (remaining is not None and remaining <= 2 * delay):
            return False
        time.sleep(delay)
        self._backoff_seconds = min(2 * self._backoff_seconds, _MAX_BACKOFF_SECONDS)
        self._slept_seconds += delay
        return True


class RemoteTransport(OpenTransport):
    """`locate_server` returns the current target of a server whose port and token change when it restarts."""

    def __init__(
        self,
        address: str,
        target: Target,
        timeout: float | None,
        locate_server: Callable[[], Target | None] | None = None,
    ) -> None:
        self._channel, self._locate_server = Channel(target), locate_server
        self._store_headers: list[tuple[str, str]] = []
        super().__init__(address, timeout)
        try:  # Fails immediately on an unreachable address or an invalid token.
            response = self._channel.stubs["Ping"](api.PingRequest(), _PING_TIMEOUT_SECONDS, self._channel.headers)
            self.store, self.session = response.store, response.session
            self._store_headers = [(STORE_HEADER, self.store)]
        except grpc.RpcError as rpc_error:
            if not isinstance(error := self._channel.translate_error(rpc_error), Overloaded):
                self.close()
                raise error from None

    def call(self, method: str, request: Message, collection: str = "") -> Any:
        state = _RetryState(method, request, collection, self._timeout)
        while True:
            channel = self._channel
            try:
                response = self._start_call(channel, state)
            except grpc.RpcError as rpc_error:
                self._prepare_retry(channel, rpc_error, state)
                continue
            if method == "Ping":
                self.session = response.session
            return response

    def stream(
        self, method: str, request: Message, progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        with closing(self._run_stream(method, request, progress, collection)) as responses:
            yield from filter(None, responses)

    def exchange(
        self, method: str, requests: Iterable[Message], progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        """Send each request as a separate call, so that a slow sender occupies no server slot between requests."""
        requests = iter(requests)
        request = next(requests, None)
        while request is not None:
            with closing(self._run_stream(method, request, progress, collection)) as responses:
                next(responses)
                try:  # The next request is built while the server processes this one.
                    request = next(requests, None)
                except Exception:
                    yield from list(filter(None, responses))
                    raise
                yield from list(filter(None, responses))

    def _release(self) -> None:
        self._channel.close()

    def _start_call(self, channel: Channel, state: _RetryState) -> Any:
        self._check_open()
        headers = [*(channel.headers or ()), *self._store_headers, (COLLECTION_HEADER, state.collection.encode())]
        try:
            return channel.stubs[state.method](state.request, state.get_remaining_seconds(), headers)
        except ValueError:
            self._check_open()
            raise

    def _run_stream(self, method: str, request: Message, progress: Progress | None, collection: str) -> Generator[Any]:
        """Yield None when an attempt has started, and then its responses."""
        state, has_responded = _RetryState(method, request, collection, self._timeout), False
        while True:
            channel = self._channel
            call = self._start_call(channel, state)
            try:
                yield None
                for response in call:
                    if not response.HasField("progress"):
                        has_responded = True
                        yield response
                    elif progress:
                        progress(response.progress.what, response.progress.done, response.progress.total)
                return
            except grpc.RpcError as rpc_error:
                if has_responded and method in _IDEMPOTENT_WRITES:  # The write was acknowledged before the error.
                    return
                self._prepare_retry(channel, rpc_error, state, not has_responded or method in _RESTARTABLE_METHODS)
                if has_responded:
                    yield type(response)(answer={"restart": True})
            finally:
                call.cancel()

    def _prepare_retry(
        self, channel: Channel, rpc_error: grpc.RpcError, state: _RetryState, can_restart: bool = True
    ) -> None:
        """Wait for the next attempt, or raise the error if the call must not be retried."""
        self._check_open()
        error = channel.translate_error(rpc_error)
        if self._locate_server and (target := self._locate_server()) and target != self._channel.target:
            self._channel = Channel(target)
        if isinstance(error, Disconnected):
            is_safe = state.method in _READ_ONLY_METHODS or state.method in _IDEMPOTENT_WRITES
        elif isinstance(error, Unauthenticated):
            is_safe = channel is not self._channel
        else:
            # Waiting avoids a partially added directory.
            is_safe = isinstance(error, Overloaded) and state.method in ("Add", "UploadChunk")
        if not (is_safe and can_restart and state.wait_for_retry()):
            raise error from None
