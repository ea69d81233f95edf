"""The transports that deliver requests to the handlers: in this process, or over gRPC."""

import ctypes
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf.message import Message

from shapedex.files import PathLike
from shapedex_proto.common.errors import StoreError
from shapedex_proto.common.wire import Endpoint

type Progress = Callable[[str, int, int], None]
"""Receives the name of the current stage, the completed step count and the total step count."""

_open_transports: weakref.WeakSet[OpenTransport] = weakref.WeakSet()


class Target(NamedTuple):
    """The address and the credentials of a server."""

    endpoint: Endpoint
    token: str | None
    tls: bool = False
    ca_file: PathLike | None = None


class Transport(ABC):
    """Calls RPCs by name. It is thread-safe, and its errors derive from `shapedex.Error`.

    The `collection` argument of a call is the identity of the collection handle that makes it. The call fails if that
    name now belongs to another collection.
    """

    address: str
    """The store's resolved path, or the server's URL."""
    store: str
    """The identity of the store, which is equal for every transport that reaches it."""
    session: str
    """Changes whenever the store is opened. Between sessions, its file may have been restored from an older copy."""

    @abstractmethod
    def call(self, method: str, request: Message, collection: str = "") -> Any:
        """Return the response of a unary RPC."""

    @abstractmethod
    def stream(
        self, method: str, request: Message, progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        """Yield the responses, and pass progress messages to `progress`. Closing the iterator cancels the call."""

    @abstractmethod
    def exchange(
        self, method: str, requests: Iterable[Message], progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        """Yield one response for each of `requests`, in order."""

    @abstractmethod
    def close(self) -> None:
        """Release the store or the channel. Later calls raise `StoreError`."""


class OpenTransport(Transport):
    """A transport that owns a store or a channel. Only the process that opened it can use it."""

    def __init__(self, address: str, timeout: float | None) -> None:
        self.address = self.store = address
        self.session, self._timeout, self._closed_reason = "", timeout, ""
        _open_transports.add(self)

    def close(self) -> None:
        if not self._closed_reason:
            self._closed_reason = "is closed"
            _open_transports.discard(self)
            self._release()

    @abstractmethod
    def _release(self) -> None: ...

    def _check_open(self) -> None:
        if self._closed_reason:
            raise StoreError(f"the connection to {self.address} {self._closed_reason}") from None

    def _disable_after_fork(self) -> None:
        """Disable a forked child's copy, whose destructor would checkpoint the parent's file or close its socket."""
        self._closed_reason = (
            "belongs to the parent of this forked process: connect again in this process. "
            "To share one store between processes, run `shapedex serve`"
        )
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # Unlike a global, this reference outlives interpreter exit.

    def __reduce__(self) -> tuple[Any, ...]:
        return DelegatingTransport, (self.address, self.store)


@dataclass(eq=False)
class DelegatingTransport(Transport):
    """Makes every call on `delegate`, with the identity of `collection`.

    An unpickled transport has no `delegate`, because a pickle contains no credentials. It uses any connection that this
    process has open to the same store.
    """

    address: str
    store: str
    delegate: Transport | None = None
    collection: str = ""

    @property
    def session(self) -> str:  # type: ignore[override]
        return (self.delegate or self._find_connection()).session

    def call(self, method: str, request: Message, collection: str = "") -> Any:
        return (self.delegate or self._find_connection()).call(method, request, collection or self.collection)

    def stream(
        self, method: str, request: Message, progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        return (self.delegate or self._find_connection()).stream(
            method, request, progress, collection or self.collection
        )

    def exchange(
        self, method: str, requests: Iterable[Message], progress: Progress | None = None, collection: str = ""
    ) -> Iterator[Any]:
        return (self.delegate or self._find_connection()).exchange(
            method, requests, progress, collection or self.collection
        )

    def close(self) -> None:
        """Do nothing: the delegate belongs to its own connection."""

    def _find_connection(self) -> Transport:
        for transport in list(_open_transports):
            if transport.store == self.store:
                return transport
        raise StoreError(f"this object was unpickled and has no connection: connect to {self.address} in this process")


@dataclass(eq=False)
class Connection:
    """The state that a database shares with its collections."""

    transport: Transport
    progress: Progress | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.transport,)


def _disable_inherited_transports() -> None:
    while _open_transports:
        _open_transports.pop()._disable_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_inherited_transports)
