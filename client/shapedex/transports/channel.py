"""A gRPC channel to one server, and the translation of its errors."""

from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from shapedex.transports import Target
from shapedex_proto.common.errors import Error, InvalidInput, LimitExceeded, Timeout, Unavailable, create_error
from shapedex_proto.common.wire import (
    ERROR_HEADER,
    MAX_REQUEST_BYTES,
    SERVICE,
    get_method_path,
    validate_token,
)

_CHANNEL_OPTIONS = {
    "grpc.max_send_message_length": MAX_REQUEST_BYTES,
    "grpc.max_receive_message_length": -1,
    "grpc.enable_channelz": 0,
    "grpc.enable_retries": 0,  # The transport retries; gRPC's retry layer would buffer a copy of each request.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,  # Otherwise a new channel inherits the backoff of a failed one.
    "grpc.keepalive_time_ms": 60_000,  # Detects a dead server during a long call.
    "grpc.http2.max_pings_without_data": 0,
}


class Disconnected(Unavailable):
    """The connection failed, so the server may or may not have received the request."""


class Channel:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.headers = (("authorization", f"Bearer {validate_token(target.token)}"),) if target.token else None
        self._channel = _open_channel(target)
        self.stubs: dict[str, Any] = {}
        """Each accepts one request, whose wire format equals that of a stream of one request."""
        for method in SERVICE.methods:
            create_stub: Any = self._channel.unary_stream if method.server_streaming else self._channel.unary_unary
            request_type, response_type = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
            self.stubs[method.name] = create_stub(
                get_method_path(method), request_type.SerializeToString, response_type.FromString, True
            )

    def close(self) -> None:
        self._channel.close()

    def translate_error(self, rpc_error: Any) -> Error:
        """Return the shapedex error that corresponds to `rpc_error`."""
        code, details, endpoint = rpc_error.code(), rpc_error.details() or "", self.target.endpoint
        if any(name == ERROR_HEADER for name, _ in rpc_error.trailing_metadata() or ()):
            if code == grpc.StatusCode.UNAUTHENTICATED and not self.headers:
                details += " (No token was sent.)"
        elif code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            hint = "its certificate is trusted (see `ca_file`)" if self.target.tls else "it does not require grpcs://"
            return Disconnected(
                f"the server at {endpoint} cannot be reached: check that it runs, and that {hint} ({details})"
            )
        elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return Timeout(f"the server at {endpoint} did not respond within `timeout`")
        elif code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            return LimitExceeded(f"the request is too large for the server: send smaller batches ({details})")
        elif code == grpc.StatusCode.UNIMPLEMENTED:
            return Error(
                f"the server at {endpoint} does not implement this RPC: it is an older shapedex, or another service"
            )
        return create_error(code.name, details)


def _open_channel(target: Target) -> grpc.Channel:
    options = list((_CHANNEL_OPTIONS | {"grpc.enable_http_proxy": int(not target.endpoint.is_loopback)}).items())
    if not target.tls:
        return grpc.insecure_channel(str(target.endpoint), options)
    try:
        root_certificates = Path(target.ca_file).expanduser().read_bytes() if target.ca_file else None
    except OSError as error:
        raise InvalidInput(f"`ca_file` {target.ca_file} cannot be read: {error.strerror}") from None
    return grpc.secure_channel(str(target.endpoint), grpc.ssl_channel_credentials(root_certificates), options)
