"""Parallel execution of one call's tasks, on a shared thread pool or on a cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from shapedex_server.runtime.cancellation import CancellationToken
from shapedex_server.runtime.progress import ProgressReporter

CPU_COUNT = os.process_cpu_count() or 1
_SLICES_PER_WORKER = 8  # to balance the workers when the slices differ in cost
_THREAD_POOL = ThreadPoolExecutor(CPU_COUNT, "shapedex")


def _reset_thread_pool() -> None:
    """Reinitialize the pool in a forked child, which has none of the threads that it would wait for."""
    ThreadPoolExecutor.__init__(_THREAD_POOL, CPU_COUNT, "shapedex")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_thread_pool)


class Cluster(Protocol):
    """Workers on other machines, for expensive tasks that need no state of this process."""

    def should_distribute(self, seconds: float, byte_count: int) -> bool:
        """Return whether work that takes `seconds` locally justifies sending `byte_count` bytes to the workers."""

    def count_threads(self, executor: Executor) -> int:
        """Return the number of tasks that the workers can run concurrently."""

    def iter_results[Item, Payload, Result](
        self,
        function: Callable[[Payload, np.ndarray], Result],
        pack: Callable[[Item], Payload],
        steps: Sequence[Iterable[Item]],
        executor: Executor,
        stage_name: str,
    ) -> Iterator[tuple[Item, Result]]:
        """Yield `(item, function(pack(item), cancel_flag))` for each item of each of `steps`, in any order.

        Items are consumed and packed lazily, when a worker has capacity. Progress is counted in steps.
        """

    def map[Item, Payload, Result](
        self,
        function: Callable[[Payload, np.ndarray], Result],
        pack: Callable[[Item], Payload],
        items: Sequence[Item],
        executor: Executor,
        stage_name: str,
    ) -> list[Result]:
        """Return `function(pack(item), cancel_flag)` for each of `items`, in order."""

    def close(self) -> None: ...


@dataclass(eq=False)
class Executor:
    """Runs the tasks of one call. Between tasks it checks `cancellation` and reports to `progress`."""

    progress: ProgressReporter = field(default_factory=ProgressReporter)
    cluster: Cluster | None = None
    worker_count: int = CPU_COUNT
    cancellation: CancellationToken = field(default_factory=CancellationToken)
    thread_pool: ThreadPoolExecutor = _THREAD_POOL

    def disable_progress(self) -> Executor:
        """Return a copy that reports no progress, for a stage that is too short to show."""
        return replace(self, progress=ProgressReporter())

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], stage_name: str = "comparing"
    ) -> list[Result]:
        """Return `function(item)` for each of `items`, in order, reporting progress as `stage_name`."""
        items = list(items)
        if len(items) != 1:
            return list(self.iter_results(function, items, stage_name))
        result = function(items[0])  # on the calling thread: waking a worker costs as much as a search
        self.cancellation.raise_if_cancelled()
        return [result]

    def iter_results[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        stage_name: str = "comparing",
        max_buffered: int = 16,
    ) -> Iterator[Result]:
        """Yield `function(item)` for each of `items`, in order, reporting progress as `stage_name`.

        At most two tasks per worker are queued, so concurrent calls share the pool fairly, and at most `max_buffered`
        results per worker wait for the consumer.
        """
        queued: deque[Future[Result]] = deque()
        submitted_count = completed_count = 0
        try:
            while completed_count < len(items):
                running = [future for future in queued if not future.done()]
                capacity = min(2 * self.worker_count - len(running), max_buffered * self.worker_count - len(queued))
                for item in items[submitted_count : submitted_count + capacity]:
                    running.append(self.thread_pool.submit(function, item))
                    queued.append(running[-1])
                    submitted_count += 1
                if not queued[0].done():  # refill after any task ends, so that a slow one blocks no other worker
                    wait(running, return_when=FIRST_COMPLETED)
                    self.cancellation.raise_if_cancelled()
                    continue
                result = queued.popleft().result()
                completed_count += 1
                self.cancellation.raise_if_cancelled()
                self.progress.report(stage_name, completed_count, len(items))
                yield result
        except KeyboardInterrupt:
            self.cancellation.cancel()
            raise
        finally:
            wait([future for future in queued if not future.cancel()])

    def split_range(self, item_count: int, min_size: int, max_size: int) -> list[slice]:
        """Split `range(item_count)` into several slices per worker, each of `min_size` to `max_size` items."""
        size = min(max_size, max(min_size, -(-item_count // (_SLICES_PER_WORKER * self.worker_count))))
        return [slice(start, min(start + size, item_count)) for start in range(0, item_count, size)]
