"""A shared/exclusive lock, so that the store's file is closed or replaced only while no cursor is open."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A thread with an open cursor may wait for a second one, so new cursors are blocked only intermittently.
_BLOCKED_SECONDS, _UNBLOCKED_SECONDS = 0.25, 0.1


class CursorLock:
    """As a context manager, holds the lock in shared mode for the lifetime of one cursor."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._cursor_count = self._waiter_count = 0

    def __enter__(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not self._waiter_count)
            self._cursor_count += 1

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._cursor_count -= 1
            self._condition.notify_all()

    @contextmanager
    def hold_exclusively(self, check_abort: Callable[[], None]) -> Iterator[None]:
        """Wait until no cursor is open, and block new ones. `check_abort` is polled while waiting, and may raise."""
        with self._condition:
            while not self._drain_cursors():
                check_abort()
                self._condition.wait_for(lambda: not self._cursor_count, _UNBLOCKED_SECONDS)
            yield

    def _drain_cursors(self) -> bool:
        self._waiter_count += 1
        try:
            return self._condition.wait_for(lambda: not self._cursor_count, _BLOCKED_SECONDS)
        finally:
            self._waiter_count -= 1
            self._condition.notify_all()
