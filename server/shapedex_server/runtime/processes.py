"""A pool of worker processes, for tasks that hold the GIL too much for threads, such as tracing small files.

The pool is loky's, which neither forks nor imports the user's `__main__` again. Callers never wait for a worker to
start: until one is ready, or if it dies, the calling thread runs the task.
"""

import atexit
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shapedex_server.runtime.execution import CPU_COUNT

_WORKER_COUNT = min(CPU_COUNT - 1, 15)  # The calling process uses one core. Each worker takes about 200 MB.
_IDLE_TIMEOUT_SECONDS = 30
_WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1", "PYTHONSAFEPATH": "1"}


class ProcessPool:
    """Workers that start in the background, and exit after `_IDLE_TIMEOUT_SECONDS` without a task."""

    def __init__(self) -> None:
        self._lock, self._idle_workers = threading.Lock(), threading.Semaphore(0)
        self._executor: Any = None
        self._warmups: list[Any] = []
        self._pid, self._expiry_time = 0, 0.0
        # loky prints a traceback if its executor is collected after the interpreter has cleared its modules.
        atexit.register(setattr, self, "_executor", None)

    def start_workers(self, function: Callable[[Any], Any], sample: Any) -> None:
        """Start the workers unless they are running. One is ready once it has run `function(sample)` as a warm-up."""
        import loky

        if not _WORKER_COUNT or multiprocessing.current_process().daemon:  # A daemonic process cannot have children.
            return
        with self._lock, suppress(OSError, NotImplementedError):  # Some sandboxes have no shared-memory semaphores.
            if not self.is_running():
                self._pid, self._idle_workers = os.getpid(), (idle_workers := threading.Semaphore(0))
                self._executor = loky.ProcessPoolExecutor(
                    _WORKER_COUNT,
                    timeout=_IDLE_TIMEOUT_SECONDS,
                    initializer=signal.signal,
                    initargs=(signal.SIGINT, signal.SIG_IGN),
                    env=_WORKER_ENVIRONMENT,
                )
                self._warmups = [self._executor.submit(function, sample) for _ in range(_WORKER_COUNT)]
                for warmup in self._warmups:
                    warmup.add_done_callback(lambda _: idle_workers.release())
            self._expiry_time = time.monotonic() + _IDLE_TIMEOUT_SECONDS

    def is_running(self) -> bool:
        """Return whether the workers have been started and have not reached their idle timeout."""
        return self._pid == os.getpid() and time.monotonic() <= self._expiry_time

    def run_task[Result](self, function: Callable[[Any], Result], argument: Any) -> Result:
        """Return `function(argument)`, computed by an idle worker if there is one. Both must be picklable."""
        if (idle_workers := self._idle_workers).acquire(blocking=False):
            try:
                return self._executor.submit(function, argument).result()
            except RuntimeError:  # The base class of loky's errors for a dead worker and for a stopped pool.
                self._expiry_time = 0
            finally:
                idle_workers.release()
        return function(argument)

    def cancel_warmup(self) -> None:
        """Kill the workers if they are still starting, because the interpreter would wait for them when it exits."""
        with self._lock:
            if self._pid == os.getpid() and not all(warmup.done() for warmup in self._warmups):
                self._executor.shutdown(kill_workers=True)
                self._expiry_time = 0


PROCESS_POOL = ProcessPool()
