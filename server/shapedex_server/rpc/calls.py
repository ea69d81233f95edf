"""The adapter from a gRPC method to its handler: authorisation, admission, cancellation, progress, logs and errors."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import FieldDescriptor, MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from shapedex_proto.common.errors import (
    Cancelled,
    Error,
    InvalidInput,
    LimitExceeded,
    PermissionDenied,
    StoreError,
    Unauthenticated,
    create_error,
)
from shapedex_proto.common.wire import COLLECTION_HEADER, ERROR_HEADER, STORE_HEADER, is_read_only
from shapedex_proto.v1.rows_pb2 import ENCODING_ROWS
from shapedex_server.rpc.admission import AdmissionQueue, Slot, classify_method
from shapedex_server.rpc.auth import Principal
from shapedex_server.rpc.credentials import Credentials
from shapedex_server.rpc.error_details import DETAILS_HEADER, serialize_status
from shapedex_server.runtime.clients import CURRENT_CLIENT
from shapedex_server.runtime.execution import CPU_COUNT, Executor
from shapedex_server.service.handlers import HANDLERS
from shapedex_server.service.preconditions import check_collection_identity, check_store_identity, validate_enums
from shapedex_server.snapshots.engine import Engine
from shapedex_server.snapshots.scope import ScopedEngine

# A token with a scope can call a method only if its request names a collection, or if it is listed here. These
# handlers read only through the scoped engine, which hides the other collections.
_SCOPE_AWARE_METHODS = {"ListCollections", "Ping", "ReadShapes", "Sql"}

_PROGRESS_INTERVAL_SECONDS = 0.1
_ROWS_PROGRESS_DELAY_SECONDS = 1  # A short call sends no progress, which grpcurl would print among the rows.
_SLOW_CALL_SECONDS = 10
_SEND_TIMEOUT_SECONDS, _RECEIVE_TIMEOUT_SECONDS = 2, 30  # A response is about 1 MiB, and a request up to 32 MiB.
_SMALL_WRITE_BYTES = 1 << 20
_MAX_ERROR_BYTES = 1500  # The trailers are limited to 8 KiB, and contain it percent-encoded and again in base64.
_MAX_LOGGED_LENGTH = 1000
_FAILURE_LOG_LEVELS = {Error: logging.ERROR, StoreError: logging.ERROR, Cancelled: logging.INFO}

logger = logging.getLogger("shapedex")


@dataclass
class ServerState:
    """What all calls share. `observe_call` receives a finished call's method name, status name and seconds."""

    engine: Engine
    credentials: Credentials
    queues: dict[str, AdmissionQueue]
    observe_call: Callable[[str, str, float], None] = lambda *_: None
    is_warm: bool = False


def authenticate_call(credentials: Credentials, headers: Iterable[tuple[str, str | bytes]]) -> Principal:
    """Return the principal of a call with `headers`, or raise `Unauthenticated`."""
    if principal := credentials.authenticate(headers):
        return principal
    raise Unauthenticated(
        "the token is missing or invalid: set SHAPEDEX_TOKEN to the server's token. "
        "A server that was started without one stores a generated token in STORE.token"
    )


def abort_call(context: grpc.ServicerContext, error: Error, request: Message | None = None) -> NoReturn:
    """End the call of `context` with the status, message and details of `error`, which `request` caused."""
    message = str(error).encode(errors="replace")[:_MAX_ERROR_BYTES].decode(errors="ignore")
    details = serialize_status(error, message, request)
    context.set_trailing_metadata(((ERROR_HEADER, type(error).__name__), (DETAILS_HEADER, details)))
    context.abort(grpc.StatusCode[error.status], message)


def record_call(
    state: ServerState, method_name: str, seconds: float, fields: dict[str, Any], error: Error | None
) -> None:
    """Count a finished call, and log it with `fields`. A fast, successful call is logged only in verbose mode."""
    state.observe_call(method_name, error.status if error else "OK", seconds)
    if error:
        level = _FAILURE_LOG_LEVELS.get(type(error), logging.WARNING)
        _log_call(state, level, method_name, error.status, seconds, fields | {"error": str(error)})
    else:
        _log_call(
            state, logging.DEBUG if seconds < _SLOW_CALL_SECONDS else logging.INFO, method_name, "OK", seconds, fields
        )


def _log_call(state: ServerState, level: int, method_name: str, status: str, seconds: float, fields: dict) -> None:
    if logger.isEnabledFor(level):
        redact_tokens = state.credentials.tokens.value.redact_tokens
        fields = {
            key: redact_tokens(value)[:_MAX_LOGGED_LENGTH] if isinstance(value, str) else value
            for key, value in fields.items()
        }
        logger.log(level, "%s %s", method_name, status, extra={"fields": fields | {"seconds": round(seconds, 3)}})


class MethodAdapter:
    """Serves one method.

    Every method is registered as client-streaming, which is identical on the wire, so that gRPC does not read a
    request before the call is authorised and admitted.
    """

    def __init__(self, method: MethodDescriptor, state: ServerState) -> None:
        self.method, self.state, self.queue = method, state, state.queues[classify_method(method)]
        self.handler, self.is_write = HANDLERS[method.name], not is_read_only(method)
        self.request_type: Any = GetMessageClass(method.input_type)
        self.response_type: Any = GetMessageClass(method.output_type)
        self.has_collection = "collection" in method.input_type.fields_by_name

    def create_grpc_handler(self) -> grpc.RpcMethodHandler:
        def serve_call(requests: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            return _Call(self, context, None).serve_requests(requests)

        def serve_stream(requests: Iterator[bytes], context: grpc.ServicerContext, send: Callable[[Any], None]) -> None:
            _Call(self, context, send).serve_requests(requests)
            send(None)

        if not self.method.server_streaming:
            return grpc.stream_unary_rpc_method_handler(serve_call, None, self.response_type.SerializeToString)
        # As in gRPC's health service: with a `send` callback, a handler reports progress without a second thread.
        serve_stream.experimental_non_blocking = True  # type: ignore[attr-defined]
        return grpc.stream_stream_rpc_method_handler(serve_stream, None, self.response_type.SerializeToString)


class _Call:
    """One call of the method of `adapter`. `send` is given if the response is a stream."""

    def __init__(
        self, adapter: MethodAdapter, context: grpc.ServicerContext, send: Callable[[Any], None] | None
    ) -> None:
        self._adapter, self._state, self._context, self._send = adapter, adapter.state, context, send
        self._start_time, self._next_progress_time = time.monotonic(), 0.0
        self._send_lock, self._is_dry_run = threading.Lock(), False
        self._log_fields: dict[str, Any] = {"peer": context.peer()}
        self._request: Message | None = None

    def serve_requests(self, requests: Iterator[bytes]) -> Any:
        """Return the response, or None after sending a stream. On an error, abort the call."""
        response, error = None, None
        try:
            response = self._run_call(requests)
        except Exception as cause:
            error = self._translate_error(cause)
        record_call(
            self._state, self._adapter.method.name, time.monotonic() - self._start_time, self._log_fields, error
        )
        if error:
            abort_call(self._context, error, self._request)
        return response

    def _run_call(self, requests: Iterator[bytes]) -> Any:
        principal, engine, queue = self._authorize_call(), self._state.engine, self._adapter.queue
        executor = engine.create_executor(self._send_progress if self._send else None)
        if not self._context.add_callback(executor.cancellation.cancel):
            executor.cancellation.cancel()
        client = f"{principal.name} {self._log_fields['peer']}"
        self._slot = Slot(client, executor.cancellation, self._context.cancel)
        with queue.admit_call(self._slot), CURRENT_CLIENT.set(client), ExitStack() as cleanup:
            # A task of these calls can take minutes, so no other call's task may queue behind it.
            if queue.call_class == "scans" or self._adapter.method.name == "SearchMany":
                executor.thread_pool = ThreadPoolExecutor(CPU_COUNT, "shapedex-scan")
                cleanup.callback(executor.thread_pool.shutdown, wait=False)
            engine = engine if principal.scope is None else ScopedEngine(engine, principal.scope)
            headers: dict[str, Any] = dict(self._context.invocation_metadata())
            check_store_identity(engine, headers.get(STORE_HEADER, ""))
            check_collection_identity(engine, headers.get(COLLECTION_HEADER, b"").decode(errors="replace"))
            return self._run_handler(engine, self._iter_requests(requests, principal, engine), executor)

    def _authorize_call(self) -> Principal:
        principal = authenticate_call(self._state.credentials, self._context.invocation_metadata())
        self._log_fields["token"], name = principal.name, self._adapter.method.name
        if self._adapter.is_write and not principal.can_write:
            raise PermissionDenied(f"the token is read-only, and {name} writes")
        if principal.scope is not None and not (self._adapter.has_collection or name in _SCOPE_AWARE_METHODS):
            raise PermissionDenied(f"{name} applies to the whole store, and the token is limited to some collections")
        return principal

    def _iter_requests(self, requests: Iterator[bytes], principal: Principal, engine: Engine) -> Iterator[Any]:
        while True:
            with self._slot.wait_for_client(_RECEIVE_TIMEOUT_SECONDS):
                if (data := next(requests, None)) is None:
                    return
            if self._authorize_call() != principal:  # A stream can remain open for longer than its token is valid.
                raise Unauthenticated("the token's role or scope changed during the call")
            request, is_small = self._adapter.request_type.FromString(data), len(data) < _SMALL_WRITE_BYTES
            self._request = request
            del data
            self._is_dry_run = getattr(request, "dry_run", False)
            if self._adapter.has_collection:
                self._log_fields["collection"] = name = getattr(request.collection, "name", request.collection)
                if isinstance(engine, ScopedEngine):
                    engine.check_access(name)
            # A small image file can still take gigabytes to decode.
            is_exempt = is_small and self._adapter.method.name in ("Add", "Delete") and not getattr(request, "files", 0)
            with self._adapter.queue.exempt_small_write(self._slot) if is_exempt else nullcontext():
                yield validate_enums(request)

    def _run_handler(self, engine: Engine, requests: Iterator[Any], executor: Executor) -> Any:
        request = requests if self._adapter.method.client_streaming else next(requests, None)
        if request is None:
            raise InvalidInput("the call has no request message")
        result = self._adapter.handler(engine, request, executor)
        if not self._send:
            self._audit_write(result)
            return result
        with closing(result):
            for response in result:
                self._audit_write(response)
                self._send_response(response)
                executor.cancellation.raise_if_cancelled()

    def _audit_write(self, response: Message) -> None:
        """Log a committed write, before it is acknowledged."""
        if self._adapter.is_write and not self._is_dry_run:
            fields, seconds = self._log_fields | _count_fields(response), time.monotonic() - self._start_time
            _log_call(self._state, logging.INFO, self._adapter.method.name, "committed", seconds, fields)

    def _send_response(self, response: Message) -> None:
        assert self._send
        with self._send_lock, self._slot.wait_for_client(_SEND_TIMEOUT_SECONDS):
            self._send(response)

    def _send_progress(self, stage_name: str, completed_count: int, total: int) -> None:
        now = time.monotonic()
        is_row_encoded = getattr(self._request, "encoding", None) == ENCODING_ROWS
        if is_row_encoded and now < self._start_time + _ROWS_PROGRESS_DELAY_SECONDS:
            return
        if now >= self._next_progress_time or completed_count == total:
            self._next_progress_time = now + _PROGRESS_INTERVAL_SECONDS
            self._send_response(
                self._adapter.response_type(progress={"what": stage_name, "done": completed_count, "total": total})
            )

    def _translate_error(self, cause: Exception) -> Error:
        match cause:
            case Error():
                return create_error(cause.status, str(cause))  # Drops the traceback, which references the request.
            case grpc.RpcError():
                return Cancelled("the client disconnected, or stalled while other calls were queued")
            case DecodeError():
                return InvalidInput(f"the request is not a valid {self._adapter.method.input_type.name}")
            case MemoryError():
                return LimitExceeded("the server has insufficient memory for this call: send smaller requests")
        logger.error("%s raised an unexpected exception", self._adapter.method.name, exc_info=cause)
        return Error(f"the server failed with {type(cause).__name__}; its log has the details")


def _count_fields(response: Message) -> dict[str, int]:
    """Return the counts in a write's `response`: its integer fields, and the lengths of its lists and id columns."""
    counts = {}
    for field, value in response.ListFields():
        if field.is_repeated:
            counts[field.name.replace("_ids", "s")] = len(value)
        elif field.type == FieldDescriptor.TYPE_BYTES and field.name.endswith("_ids"):
            counts[field.name.replace("_ids", "s")] = len(value) // 8
        elif isinstance(value, int):
            counts[field.name] = value
    return counts
