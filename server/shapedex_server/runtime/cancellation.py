"""Cooperative cancellation of a call, also inside compiled kernels."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from shapedex_proto.common.errors import Cancelled

NOT_CANCELLED = np.zeros(1, np.bool_)
"""The flag of a kernel call that cannot be cancelled."""

_LOCK_POLL_SECONDS = 0.05


class CancellationToken:
    """A flag that one thread sets and the threads of a call poll.

    A kernel that reads `flag[0]` set returns early with an invalid result, so `raise_if_cancelled` must follow it.
    """

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.bool_)

    def cancel(self) -> None:
        self.flag[0] = True

    def is_cancelled(self) -> bool:
        return bool(self.flag[0])

    def raise_if_cancelled(self) -> None:
        if self.flag[0]:
            raise Cancelled("the call was cancelled")

    @contextmanager
    def hold_lock(self, lock: threading.RLock) -> Iterator[None]:
        """Hold `lock` for the block, or raise `Cancelled` if the call is cancelled while it waits."""
        while not lock.acquire(timeout=_LOCK_POLL_SECONDS):
            self.raise_if_cancelled()
        try:
            self.raise_if_cancelled()
            yield
        finally:
            lock.release()
