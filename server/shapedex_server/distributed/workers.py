"""Task execution on Dask workers. Dask assigns the tasks, and reruns those of a worker that is lost."""

import functools
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import numpy as np

from distributed import Client, Future, KilledWorker, as_completed
from shapedex_proto.common.errors import Unavailable
from shapedex_server.runtime.execution import Executor

CONNECT_TIMEOUT_SECONDS = 10.0
"""How long to wait for the scheduler to respond, and for it to have a running worker."""

_MIN_SECONDS = 0.25  # Several round trips.
_MIN_SECONDS_PER_BYTE = 2e-9  # The approximate total cost of serialising, sending and receiving a byte.
_TASKS_PER_THREAD = 2  # One runs while the next is transferred.
_RESULT_POLL_SECONDS = 0.005
_WORKER_POLL_SECONDS = 1.0
_CANCEL_FLAG_LOCK = threading.Lock()

# Dask reruns a task only if it has the payload. Scheduler memory is bounded by the number of pending tasks.
warnings.filterwarnings("ignore", "Sending large graph", UserWarning, "distributed")


class DaskCluster:
    """A thread-safe implementation of `runtime.execution.Cluster` on the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._lock = threading.Lock()
        self._verified_workers: set[str] = set()
        self._is_closed = False
        self._client = self._create_client()

    def should_distribute(self, seconds: float, byte_count: int) -> bool:
        return seconds > _MIN_SECONDS + byte_count * _MIN_SECONDS_PER_BYTE

    def count_threads(self, executor: Executor) -> int:
        return self._wait_for_workers(self._get_client(), executor)

    def iter_results[Item, Payload, Result](
        self,
        function: Callable[[Payload, np.ndarray], Result],
        pack: Callable[[Item], Payload],
        steps: Sequence[Iterable[Item]],
        executor: Executor,
        stage_name: str,
    ) -> Iterator[tuple[Item, Result]]:
        client, job_id = self._get_client(), uuid.uuid4().hex
        unsubmitted = ((step, item) for step, items in enumerate(steps) for item in items)
        pending: dict[Future, tuple[int, Item]] = {}
        completed = as_completed(loop=client.loop, with_results=True, raise_errors=False)
        current_step, next_poll_time = 0, 0.0
        try:
            while pending or current_step < len(steps):
                executor.cancellation.raise_if_cancelled()
                if time.monotonic() >= next_poll_time:
                    max_pending = _TASKS_PER_THREAD * self._wait_for_workers(client, executor)
                    next_poll_time = time.monotonic() + _WORKER_POLL_SECONDS
                if completed.has_ready():
                    future, result = next(completed)
                    self._raise_if_failed(future, result)
                    future.release()
                    item = pending.pop(future)[1]
                    unfinished_steps = {step for step, _ in pending.values()} - {current_step}
                    executor.progress.report(stage_name, current_step - len(unfinished_steps), len(steps))
                    yield item, result
                elif current_step == len(steps) or len(pending) >= max_pending:
                    time.sleep(_RESULT_POLL_SECONDS)
                elif task := next(unsubmitted, None):
                    # Dask traverses list and tuple arguments, but serialises a partial as one object.
                    future = client.submit(_run_task, functools.partial(function, pack(task[1])), job_id, pure=False)
                    current_step, pending[future] = task[0], task
                    completed.add(future)
                else:
                    current_step = len(steps)
            self._count_running_threads(client)  # Verifies the version of a worker that joined after the last poll.
            executor.progress.report(stage_name, len(steps), len(steps))
        finally:
            if pending:  # On a thread, because an unresponsive worker blocks the broadcast.
                threading.Thread(target=_cancel_job, args=(client, list(pending), job_id), daemon=True).start()

    def map[Item, Payload, Result](
        self,
        function: Callable[[Payload, np.ndarray], Result],
        pack: Callable[[Item], Payload],
        items: Sequence[Item],
        executor: Executor,
        stage_name: str,
    ) -> list[Result]:
        steps = [[index] for index in range(len(items))]
        results = dict(self.iter_results(function, lambda index: pack(items[index]), steps, executor, stage_name))
        return [results[index] for index in range(len(items))]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._client.close()

    def _create_client(self) -> Client:
        try:
            return Client(self.address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:  # The last two are for invalid addresses and TLS settings.
            cause = error.__cause__ or error
            raise Unavailable(f"the Dask scheduler at {self.address} cannot be reached: {cause}") from None

    def _get_client(self) -> Client:
        """Return the client, reconnecting if the connection was lost."""
        with self._lock:
            if self._client.status != "running" and not self._is_closed:
                self._client.close()
                self._client, self._verified_workers = self._create_client(), set()
            return self._client

    def _wait_for_workers(self, client: Client, executor: Executor) -> int:
        """Return the total thread count of the running workers, once it is positive."""
        deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
        while not (thread_count := self._count_running_threads(client)):
            if time.monotonic() > deadline:
                raise Unavailable(f"the Dask scheduler at {self.address} has no running workers")
            time.sleep(10 * _RESULT_POLL_SECONDS)
            executor.cancellation.raise_if_cancelled()
        return thread_count

    def _count_running_threads(self, client: Client) -> int:
        with suppress(OSError):
            if client.status == "running":
                workers = client.scheduler_info(n_workers=-1)["workers"]
                if new_workers := list(workers.keys() - self._verified_workers):
                    # A standard library function runs even on a worker that lacks shapedex.
                    self._verify_versions(client.run(version, "shapedex", workers=new_workers, on_error="return"))
                return sum(worker["nthreads"] for worker in workers.values() if worker["status"] == "running")
        raise Unavailable(f"the connection to the Dask scheduler at {self.address} was lost")

    def _verify_versions(self, versions: dict[str, str | Exception]) -> None:
        expected = version("shapedex")
        for worker, actual in versions.items():
            if actual == expected:
                self._verified_workers.add(worker)
            elif isinstance(actual, str | PackageNotFoundError):  # Any other error means that the worker has exited.
                installed = f"shapedex {actual}" if isinstance(actual, str) else "no shapedex"
                raise Unavailable(f"the Dask worker at {worker} has {installed}: install shapedex {expected} on it")

    def _raise_if_failed(self, future: Future, result: object) -> None:
        """Raise the error of `future`, for which `as_completed` yielded `result`."""
        error = future.exception() if future.status == "error" else result
        if isinstance(error, CancelledError | KilledWorker):
            raise Unavailable(f"the Dask scheduler at {self.address} lost a task: {error}")
        if isinstance(error, BaseException):
            raise error


def _cancel_job(client: Client, futures: list[Future], job_id: str) -> None:
    """Drop the queued tasks of a job, and stop its running kernels, which Dask cannot interrupt."""
    for future in futures:
        future.release()
    with suppress(Exception):  # The client may have been closed or disconnected.
        client.run(_set_cancel_flag, job_id, on_error="ignore")


@functools.lru_cache(maxsize=1024)
def _get_cancel_flag(job_id: str) -> np.ndarray:
    """Return this worker's cancel flag for a job. Hold `_CANCEL_FLAG_LOCK`, so that only one flag is created."""
    return np.zeros(1, np.bool_)


def _set_cancel_flag(job_id: str) -> None:
    with _CANCEL_FLAG_LOCK:
        _get_cancel_flag(job_id)[0] = True


def _run_task[Result](task: Callable[[np.ndarray], Result], job_id: str) -> Result:
    with _CANCEL_FLAG_LOCK:
        cancel_flag = _get_cancel_flag(job_id)
    return task(cancel_flag)
