"""The server's settings. Unsafe combinations are rejected before any socket is opened."""

from dataclasses import dataclass, field
from pathlib import Path

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.wire import DEFAULT_PORT, MAX_REQUEST_BYTES, Endpoint


@dataclass(frozen=True)
class Config:
    listen: Endpoint = Endpoint("127.0.0.1", DEFAULT_PORT)  # noqa: RUF009
    token: str | None = field(default=None, repr=False)
    """The write token. If neither it nor `token_file` is set, it is read from the file `STORE.token`."""
    read_tokens: tuple[str, ...] = field(default=(), repr=False)
    token_file: Path | None = None
    no_auth: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False
    """Whether a reverse proxy terminates TLS."""
    metrics: Endpoint | None = None
    cluster: str | None = None
    max_request_bytes: int = MAX_REQUEST_BYTES
    max_waiting: int = 64
    """The queue length of each call class."""

    def __post_init__(self) -> None:
        if self.no_auth and (self.behind_proxy or not self.listen.is_loopback):
            raise InvalidInput(f"--no-auth works only on loopback and without --behind-proxy, got {self.listen}")
        if self.no_auth and (self.read_tokens or self.token_file):
            raise InvalidInput(
                "--no-auth lets every client write, so it cannot be combined with read-only tokens or --token-file"
            )
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InvalidInput("TLS requires both --tls-cert and --tls-key")
        if not (self.listen.is_loopback or self.tls_cert or self.behind_proxy):
            raise InvalidInput(
                f"on {self.listen}, tokens would cross the network in clear text: "
                "set --tls-cert and --tls-key, or --behind-proxy if a proxy terminates TLS"
            )
