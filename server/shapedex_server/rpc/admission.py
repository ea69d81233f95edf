"""Admission control. Each call class has its own queue, so that scans and writes never delay a search.

Within a class, a call that has run for `_SLOW_CALL_SECONDS` counts only against its own client. A client therefore
cannot block the others with long scans or with streams that it does not read.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from google.protobuf.descriptor import MethodDescriptor

from shapedex_proto.common.errors import Overloaded
from shapedex_proto.common.wire import is_read_only
from shapedex_server.runtime.cancellation import CancellationToken

CONCURRENCY_LIMITS = {"searches": 16, "scans": 8, "writes": 4, "lookups": 4}
"""The number of calls that one client can run, and that all clients together can start within `_SLOW_CALL_SECONDS`."""

MAX_RUNNING_FACTOR = 3
"""The ratio of all running calls to the limit. A request is read only after admission, so this bounds memory."""

MAX_SMALL_WRITES = 64
"""Small writes are exempt from both limits once they have been read, so that many can be committed as a group."""

_SEARCH_PREFIXES = ("Get", "List", "Read", "Search", "Similar", "Trace")
_SLOW_CALL_SECONDS = 1.0
_MAX_STALL_SECONDS = 600  # A stalled stream retains its result, or a copy of the store, even on an idle server.
_POLL_SECONDS = 0.1


def classify_method(method: MethodDescriptor) -> str:
    """Return the call class of `method`, a key of `CONCURRENCY_LIMITS`."""
    if method.name in ("Ping", "ListCollections"):  # Every connection starts with these.
        return "lookups"
    return "writes" if not is_read_only(method) else "searches" if method.name.startswith(_SEARCH_PREFIXES) else "scans"


@dataclass(eq=False)
class Slot:
    """The admission state of one call. `disconnect` ends the call, also while it is blocked on the network."""

    client: str
    cancellation: CancellationToken
    disconnect: Callable[[], object]
    admitted: threading.Event = field(default_factory=threading.Event)
    start_time: float = 0.0
    stall_time: float | None = None
    """The time from which the transfer in progress, if there is one, counts as stalled."""

    @contextmanager
    def wait_for_client(self, timeout: float) -> Iterator[None]:
        """Mark the block as a transfer. After `timeout` seconds the call may be evicted in favour of a queued one."""
        self.stall_time = time.monotonic() + timeout
        try:
            yield
        finally:
            self.stall_time = None


class AdmissionQueue:
    """The running and the queued calls of one class. At most `max_waiting` are queued, and admitted in FIFO order."""

    def __init__(self, call_class: str, max_waiting: int) -> None:
        self.call_class, self._limit, self._max_waiting = call_class, CONCURRENCY_LIMITS[call_class], max_waiting
        self.waiters: list[Slot] = []
        self._running: set[Slot] = set()
        self._exempt: set[Slot] = set()
        self._lock = threading.Lock()

    @property
    def running_count(self) -> int:
        return len(self._running) + len(self._exempt)

    @contextmanager
    def admit_call(self, slot: Slot) -> Iterator[None]:
        """Run the block once `slot` is admitted. Raise `Overloaded` if the queue is full, or `Cancelled`."""
        try:
            self._wait_for_admission(slot)
            yield
        finally:
            with self._lock:
                if not slot.admitted.is_set():
                    self.waiters.remove(slot)
                self._running.discard(slot)
                self._exempt.discard(slot)
                self._admit_waiters()

    @contextmanager
    def exempt_small_write(self, slot: Slot) -> Iterator[None]:
        """Exempt the running `slot` from the limits for the block, unless `MAX_SMALL_WRITES` calls are exempt."""
        with self._lock:
            if len(self._exempt) < MAX_SMALL_WRITES:
                self._running.discard(slot)
                self._exempt.add(slot)
                self._admit_waiters()
        yield
        with self._lock:
            if slot in self._exempt:
                self._exempt.remove(slot)
                self._running.add(slot)

    def evict_stalled_calls(self) -> None:
        """Disconnect the calls that have stalled for `_MAX_STALL_SECONDS`, or whose slots the waiters need."""
        with self._lock:
            now, is_full = time.monotonic(), len(self._running) >= MAX_RUNNING_FACTOR * self._limit
            stall_seconds = {slot: now - (slot.stall_time or now) for slot in self._running | self._exempt}
            required_count = len(self.waiters) if is_full else 0
        for index, slot in enumerate(sorted(stall_seconds, key=stall_seconds.__getitem__, reverse=True)):
            if stall_seconds[slot] > (0 if index < required_count else _MAX_STALL_SECONDS):
                slot.disconnect()

    def _wait_for_admission(self, slot: Slot) -> None:
        with self._lock:
            self.waiters.append(slot)
            self._admit_waiters()
            if len(self.waiters) > self._max_waiting and not slot.admitted.is_set():
                raise Overloaded(
                    f"the server is busy, with {self.running_count} {self.call_class} running and "
                    f"{self._max_waiting} queued: retry later"
                )
        while not slot.admitted.wait(_POLL_SECONDS):
            slot.cancellation.raise_if_cancelled()
            with self._lock:
                self._admit_waiters()

    def _admit_waiters(self) -> None:
        cutoff = time.monotonic() - _SLOW_CALL_SECONDS
        for waiter in list(self.waiters):
            if len(self._running) >= MAX_RUNNING_FACTOR * self._limit:
                return
            competitor_count = sum(slot.client == waiter.client or slot.start_time > cutoff for slot in self._running)
            if competitor_count < self._limit:
                self.waiters.remove(waiter)
                self._running.add(waiter)
                waiter.start_time = time.monotonic()
                waiter.admitted.set()
