"""The client that a thread is serving, and a semaphore that no single client can exhaust."""

import threading
from collections import Counter
from contextvars import ContextVar

CURRENT_CLIENT = ContextVar("client", default="")
"""Identifies a server's caller by its token and connection. An embedded store has one client."""


class ClientSemaphore:
    """A semaphore with `total_limit` slots, of which `CURRENT_CLIENT` can hold `per_client_limit`."""

    def __init__(self, per_client_limit: int, total_limit: int) -> None:
        self._per_client_limit, self._total_limit = per_client_limit, total_limit
        self._counts, self._condition = Counter[str](), threading.Condition()

    def acquire(self, timeout: float) -> bool:
        """Take a slot and return True, or return False after `timeout` seconds."""
        client = CURRENT_CLIENT.get()

        def has_free_slot() -> bool:
            return self._counts[client] < self._per_client_limit and self._counts.total() < self._total_limit

        with self._condition:
            if is_acquired := self._condition.wait_for(has_free_slot, timeout):
                self._counts[client] += 1
            return is_acquired

    def release(self) -> None:
        with self._condition:
            self._counts -= Counter([CURRENT_CLIENT.get()])  # Also drops a count of zero.
            self._condition.notify_all()
