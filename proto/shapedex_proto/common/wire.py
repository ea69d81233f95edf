"""The parts of the protocol outside the messages: addresses, tokens and size limits."""

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.formats import MAX_FILE_BYTES
from shapedex_proto.v1 import service_pb2

SERVICE = service_pb2.DESCRIPTOR.services_by_name["ShapedexService"]
DEFAULT_PORT = 7447
MAX_REQUEST_BYTES = MAX_FILE_BYTES + (256 << 20)
"""The maximum file size, plus capacity for its mask and metadata."""

ERROR_HEADER = "shapedex-error"
"""The trailer that distinguishes an application error from a network or gRPC error."""

STORE_HEADER, COLLECTION_HEADER = "shapedex-store", "shapedex-collection-bin"
"""Optional preconditions of a call: `PingResponse.store`, and `Collection.uuid` followed by a space and its name."""


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Endpoint:
        """Parse `HOST`, `HOST:PORT` or `[IPV6]:PORT`. For a port alone, the host is the loopback address."""
        try:
            parts = urlsplit(f"//:{text}" if text.isdigit() else f"//{text}")
            port = DEFAULT_PORT if parts.port is None else parts.port
        except ValueError as error:
            raise InvalidInput(f"an address must be HOST:PORT: {error}") from None
        if not parts.netloc or "@" in text or parts.path.strip("/") or parts.query or parts.fragment:
            # The message omits `text`, which may contain a token.
            raise InvalidInput("an address must be HOST:PORT, with no user, token or path")
        return cls(parts.hostname or "127.0.0.1", port)

    @property
    def is_loopback(self) -> bool:
        """Whether the host is a loopback address. No DNS lookup is made."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def get_method_path(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"


def is_read_only(method: MethodDescriptor) -> bool:
    return method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS


def validate_token(token: str) -> str:
    """Return `token` without surrounding whitespace, such as the final newline of a file."""
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidInput("a token must be one line of ASCII letters, digits and punctuation")
    return token
