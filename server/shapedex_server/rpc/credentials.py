"""The server's tokens and TLS certificate, which are reloaded from their files while it runs."""

import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import grpc

from shapedex_proto.common.errors import Error, InvalidInput
from shapedex_server.rpc.auth import Principal, TokenRegistry, generate_token, read_or_create_token, read_token_file
from shapedex_server.rpc.config import Config

_ANONYMOUS = Principal("anonymous", can_write=True)

logger = logging.getLogger("shapedex")


class Certificate(NamedTuple):
    """A PEM private key, its PEM certificate chain, and the earliest expiry in the chain."""

    key: bytes
    chain: bytes
    expiry: datetime


class Credentials:
    """The current credentials under `config`. A token that the server generates is stored beside `store_path`."""

    def __init__(self, config: Config, store_path: Path) -> None:
        self._config, self._generated_token_path = config, Path(f"{store_path}.token")
        self.local_token = generate_token()
        """The token of this process, for clients that read it from the store's lock file."""
        self.tokens = _Reloadable("tokens", self._load_tokens)
        self.certificate = _Reloadable("TLS certificate", self._load_certificate) if config.tls_cert else None
        if config.no_auth:
            logger.warning("authentication is disabled: every local user can read and write the store")
        elif not (config.token or config.token_file):
            logger.info("the token is in %s", self._generated_token_path)

    @property
    def has_reload_error(self) -> bool:
        return bool(self.tokens.error or (self.certificate and self.certificate.error))

    def authenticate(self, headers: Iterable[tuple[str, str | bytes]]) -> Principal | None:
        """Return the principal of a call with `headers`, or None if its token is missing or invalid."""
        return _ANONYMOUS if self._config.no_auth else self.tokens.value.authenticate(headers)

    def reload_files(self, immediately: bool = False) -> None:
        """Apply changed files. Unless `immediately`, a change must be detected twice, so a partial write is ignored."""
        self.tokens.reload_value(immediately)
        if self.certificate:
            self.certificate.reload_value(immediately)

    def create_tls_credentials(self) -> grpc.ServerCredentials | None:
        """Return credentials that present the current certificate in each handshake, or None without TLS."""
        if not (certificate := self.certificate):
            return None
        installed = certificate.value

        def fetch_configuration() -> grpc.ServerCertificateConfiguration | None:
            nonlocal installed
            previous, installed = installed, certificate.value
            return None if installed is previous else grpc.ssl_server_certificate_configuration([installed[:2]])

        initial = grpc.ssl_server_certificate_configuration([installed[:2]])
        return grpc.dynamic_ssl_server_credentials(initial, fetch_configuration)  # type: ignore[arg-type]

    def _load_tokens(self, _: object) -> TokenRegistry:
        config = self._config
        entries = [(self.local_token, Principal("local", can_write=True))]
        entries += [(token, Principal("reader", can_write=False)) for token in config.read_tokens]
        if config.token_file:
            entries += read_token_file(config.token_file)
        if config.token or not (config.token_file or config.no_auth):
            token = config.token or read_or_create_token(self._generated_token_path)
            entries.append((token, Principal("default", can_write=True)))
        return TokenRegistry(entries)

    def _load_certificate(self, current: Certificate | None) -> Certificate:
        chain_path, key_path = self._config.tls_cert, self._config.tls_key
        assert chain_path and key_path
        try:
            key, chain = key_path.read_bytes(), chain_path.read_bytes()
            if current and current[:2] == (key, chain):
                return current
            certificate = Certificate(key, chain, _validate_key_pair(key, chain))
        except (OSError, TypeError, ValueError) as error:  # An encrypted key raises TypeError.
            raise InvalidInput(
                f"{chain_path} and {key_path} must be a PEM certificate and its unencrypted key: {error}"
            ) from None
        if current and certificate.expiry < datetime.now(UTC):
            raise InvalidInput(f"{chain_path} expired at {certificate.expiry.isoformat()}")
        return certificate


def _validate_key_pair(key: bytes, chain: bytes) -> datetime:
    """Return the earliest expiry in `chain`. Raise `ValueError` unless `key` belongs to its first certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    certificates = x509.load_pem_x509_certificates(chain)
    if load_pem_private_key(key, password=None).public_key() != certificates[0].public_key():
        raise ValueError("the key does not match the certificate")
    return min(certificate.not_valid_after_utc for certificate in certificates)


class _Reloadable[Value]:
    """The last valid result of `load`, which receives the current value and raises an `Error` on invalid files."""

    def __init__(self, name: str, load: Callable[[Value | None], Value]) -> None:
        self._name, self._load = name, load
        self.value, self.error = load(None), ""
        self._previous_outcome: Value | str = self.value

    def reload_value(self, immediately: bool) -> None:
        try:
            outcome: Value | str = self._load(self.value)
        except Error as error:
            outcome = str(error)
        is_stable, self._previous_outcome = outcome == self._previous_outcome, outcome
        if not (is_stable or immediately):
            return
        if isinstance(outcome, str):
            if immediately or outcome != self.error:
                logger.error("kept the previous %s: %s", self._name, outcome)
            self.error = outcome
        elif immediately or self.error or outcome != self.value:
            self.value, self.error = outcome, ""
            logger.info("reloaded the %s", self._name)
