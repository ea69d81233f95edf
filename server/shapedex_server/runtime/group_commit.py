"""Group commit: the writes that queue behind a running one are then run together, in one transaction."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from shapedex_proto.common.errors import StoreError
from shapedex_server.runtime.cancellation import CancellationToken

_MAX_GROUP_SIZE = 64
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class _QueuedWrite:
    group_key: Hashable
    item: Any
    cancellation: CancellationToken
    result: Future = field(default_factory=Future)
    wakeup: threading.Event = field(default_factory=threading.Event)
    is_running: bool = False


class GroupCommitQueue:
    """A FIFO queue. The thread of its first write, the leader, also runs the queued writes that have the same key.

    A group is selected only once the leader holds `write_lock`, so the writes that wait for it can still be cancelled.
    """

    def __init__(self, write_lock: threading.RLock) -> None:
        self._write_lock = write_lock
        self._writes: list[_QueuedWrite] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._writes)

    def submit_write[Item, Result](
        self,
        group_key: Hashable,
        item: Item,
        commit_group: Callable[[list[Item]], list[Result] | None],
        cancellation: CancellationToken,
    ) -> Result:
        """Commit `item`, and return its result.

        Args:
            group_key: Equal for the writes that can share a transaction.
            item: This write's input.
            commit_group: Commits several items and returns the result of each. For more than one item it may roll back
                and return None: each is then committed alone, so that one write's error does not fail the others.
            cancellation: Removes the write from the queue, unless it is running.
        """
        write = _QueuedWrite(group_key, item, cancellation)
        try:
            with self._lock:
                self._writes.append(write)
                self._wake_leader()
            while not write.wakeup.wait(_POLL_SECONDS):
                with self._lock:
                    if cancellation.is_cancelled() and not write.is_running:
                        cancellation.raise_if_cancelled()
            while not write.result.done():
                with cancellation.hold_lock(self._write_lock):
                    self._run_group(write, commit_group)
            return write.result.result()
        finally:
            with self._lock:
                self._writes.remove(write)
                self._wake_leader()

    def _wake_leader(self) -> None:
        if write := next((write for write in self._writes if not write.result.done()), None):
            write.wakeup.set()

    def _run_group(self, leader: _QueuedWrite, commit_group: Callable[[list], list | None]) -> None:
        with self._lock:
            pending = (
                write for write in self._writes if not (write.result.done() or write.cancellation.is_cancelled())
            )
            followers = [write for write in pending if write.group_key == leader.group_key and write is not leader]
            group = [leader, *followers][:_MAX_GROUP_SIZE]
            for write in group:
                write.is_running = True
        try:
            results = commit_group([write.item for write in group])
        except BaseException as error:
            for write in group[1:]:
                is_interrupt = not isinstance(error, Exception)
                write.result.set_exception(StoreError("the commit was interrupted") if is_interrupt else error)
                write.wakeup.set()
            raise
        with self._lock:
            for index, write in enumerate(group):
                if results is None:
                    write.group_key, write.is_running = write, False
                else:
                    write.result.set_result(results[index])
                    write.wakeup.set()
