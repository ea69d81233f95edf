"""The `google.rpc` details of an error, which let a client in any language identify the invalid field.

An error's message names its parameter or quotes the offending value, so the field is looked up from the message.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from shapedex_proto.common.errors import AlreadyExists, Error, InvalidInput, LimitExceeded, NotFound

DETAILS_HEADER = "grpc-status-details-bin"


def serialize_status(error: Error, message: str, request: Message | None) -> bytes:
    """Return the `google.rpc.Status` of `error`, whose text on the wire is `message`, raised for `request`."""
    status = status_pb2.Status(code=code_pb2.Code.Value(error.status), message=message)
    reason = re.sub("(?<=.)(?=[A-Z])", "_", type(error).__name__).upper()
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain="shapedex"))
    is_client_error = isinstance(error, InvalidInput | LimitExceeded | NotFound | AlreadyExists)
    if request and is_client_error and (field := _find_field(message, request)):
        violation = {"field": field, "description": message[:200]}  # the trailers are limited to 8 KiB
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    return status.SerializeToString()


def _find_field(message: str, request: Message) -> str | None:
    """Return the path of the field that `message` starts with, or whose value it quotes, or that it mentions."""
    fields = list(_iter_fields(request))
    paths = {path.rpartition(".")[2]: path for path, _ in reversed(fields)}
    first_word, *words = re.findall(r"\w+", message) or [""]
    if path := paths.get(first_word) or paths.get(f"{first_word}s") or paths.get(f"{first_word}_name"):
        return path
    quotations = [
        (0 if message.startswith(f"{value}: ") else message.find(repr(value)), path)
        for path, value in fields
        if isinstance(value, str)
    ]
    if quotations := [(index, path) for index, path in quotations if index >= 0]:
        return min(quotations)[1]
    return next(filter(None, map(paths.get, [*words, "text", "query", "queries"])), None)


def _iter_fields(request: Message) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each field that is set, breadth first. Repeated fields are not entered."""
    queue = deque([("", request)])
    while queue:
        prefix, message = queue.popleft()
        for field, value in message.ListFields():
            yield prefix + field.name, value
            if field.message_type and not field.is_repeated:
                queue.append((f"{prefix}{field.name}.", value))
