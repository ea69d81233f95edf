"""Bearer tokens: their sources, and the identity, role and scope that each one grants."""

import hashlib
import os
import secrets
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapedex_proto.common.errors import InvalidInput, StoreError
from shapedex_proto.common.permissions import create_private_file, is_accessible_to_others
from shapedex_proto.common.wire import validate_token

MIN_TOKEN_LENGTH = 16

_ENTRY_KEYS = ("name", "token", "role", "collections")


@dataclass(frozen=True)
class Principal:
    """The identity and permissions of a token. `scope` lists the collections that it may use; None means all."""

    name: str
    can_write: bool
    scope: frozenset[str] | None = None


class TokenRegistry:
    """The accepted `(token, principal)` pairs. They are indexed by digest, so that lookup time reveals nothing."""

    def __init__(self, entries: Iterable[tuple[str, Principal]]) -> None:
        self._principals: dict[bytes, Principal] = {}
        self._tokens: list[str] = []
        for token, principal in entries:
            self._tokens.append(token := _validate_server_token(token))
            if self._principals.setdefault(_hash_token(token), principal) != principal:
                raise InvalidInput("one token is listed twice, with a different name, role or scope")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenRegistry) and self._principals == other._principals

    def authenticate(self, headers: Iterable[tuple[str, str | bytes]]) -> Principal | None:
        """Return the principal of the bearer token in a call's `headers`, or None if it is missing or invalid."""
        for name, value in headers:
            if name == "authorization" and isinstance(value, str) and value[:7].lower() == "bearer ":
                return self._principals.get(_hash_token(value[7:]))
        return None

    def redact_tokens(self, text: str) -> str:
        """Return `text` without any accepted token, which a client may have sent as a name or in SQL by mistake."""
        for token in self._tokens:
            text = text.replace(token, "[token]")
        return text


def generate_token() -> str:
    return secrets.token_hex(24)


def read_or_create_token(path: Path) -> str:
    """Return the token in the owner-only file `path`, which is created with a new token if it is missing or empty."""
    try:
        if path.exists():
            if is_accessible_to_others(path, allow_group=False):
                raise StoreError(f"other users can open {path}: delete it to get a new token, or `chmod 600` it")
        else:
            create_private_file(path)
        if not (token := path.read_text("ascii", errors="replace").strip()):
            path.write_text(token := generate_token(), "ascii")
        return token
    except OSError as error:
        raise StoreError(f"cannot store the token in {path} ({error.strerror}): set SHAPEDEX_TOKEN") from None


def read_token_file(path: Path) -> list[tuple[str, Principal]]:
    """Return the entries of the TOML file at `path`. No error quotes the file, since any part may be a token."""
    try:
        if is_accessible_to_others(path, allow_group=True):
            raise InvalidInput(f"every user can open the token file {path}: `chmod o=` it")
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"the token file {path} cannot be read: {os.strerror(error.errno or 0)}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"the token file {path} is not UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(
            f"the token file {path} is not valid TOML at line {error.lineno}, column {error.colno}"
        ) from None
    if list(document) != ["tokens"] or not isinstance(document["tokens"], list) or not document["tokens"]:
        raise InvalidInput(f"the token file {path} must consist of one or more [[tokens]] tables")
    entries = []
    for number, table in enumerate(document["tokens"], 1):
        try:
            entries.append(_parse_entry(table))
        except InvalidInput as error:
            raise InvalidInput(f"the token file {path}, entry {number}: {error}") from None
    return entries


def _parse_entry(table: Any) -> tuple[str, Principal]:
    if not isinstance(table, dict) or table.keys() - _ENTRY_KEYS:  # A misspelt `collections` must not grant them all.
        raise InvalidInput(f"the only valid keys are {', '.join(_ENTRY_KEYS)}")
    name, token, role, scope = map(table.get, _ENTRY_KEYS)
    if not (isinstance(name, str) and name.strip() and isinstance(token, str)):
        raise InvalidInput("`name` and `token` must be non-empty strings")
    if role not in ("read", "write"):
        raise InvalidInput('`role` must be "read" or "write"')
    if scope is not None and not (isinstance(scope, list) and all(isinstance(item, str) for item in scope)):
        raise InvalidInput("`collections` must be an array of collection names")
    return _validate_server_token(token), Principal(name, role == "write", None if scope is None else frozenset(scope))


def _validate_server_token(token: str) -> str:
    if len(token := validate_token(token)) < MIN_TOKEN_LENGTH:
        raise InvalidInput(
            f"a token must have at least {MIN_TOKEN_LENGTH} characters, got {len(token)}: "
            "generate one with `openssl rand -hex 24`"
        )
    return token


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
