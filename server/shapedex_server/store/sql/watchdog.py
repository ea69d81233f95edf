"""Interruption of a query on timeout or cancellation."""

import threading
import time
from collections.abc import Callable
from typing import Self

from shapedex_proto.common.errors import Cancelled, Timeout

POLL_SECONDS = 0.02


class Watchdog:
    """A context that calls `abort_callbacks` repeatedly after `timeout` seconds, or once `is_cancelled` is true.

    An exception that then leaves the block is replaced by `Timeout` or `Cancelled`.
    """

    def __init__(self, timeout: float, is_cancelled: Callable[[], bool]) -> None:
        self.timeout, self._is_cancelled = timeout, is_cancelled
        self.abort_callbacks: list[Callable[[], None]] = []
        self._deadline = time.monotonic() + timeout
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._poll_deadline, name="shapedex-sql-watchdog", daemon=True)

    def __enter__(self) -> Self:
        self.raise_if_stopped()
        self._thread.start()
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: object) -> None:
        self._finished.set()
        self._thread.join()
        if isinstance(error, Exception):
            self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        """Raise `Cancelled` or `Timeout` if the query must stop."""
        if self._is_cancelled():
            raise Cancelled("the query was cancelled") from None
        if time.monotonic() > self._deadline:
            raise Timeout(f"the query exceeded its time limit of {self.timeout:g} s") from None

    def _poll_deadline(self) -> None:
        while not self._finished.wait(POLL_SECONDS):
            if self._is_cancelled() or time.monotonic() > self._deadline:
                for abort_query in self.abort_callbacks:
                    abort_query()
