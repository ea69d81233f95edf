"""Reading many files in parallel: on threads, in worker processes or on the cluster."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

import numpy as np

from shapedex_server.ingest.read_files import PAGES_PER_TASK, FileTask, ReadResult, SharedPages, read_file
from shapedex_server.runtime.execution import Executor
from shapedex_server.runtime.processes import PROCESS_POOL
from shapedex_server.segmentation.model_fallback import is_fallback_enabled

# Approximate tracing costs, measured on small silhouettes and JPEG plates. They only decide where files are read.
_SECONDS_PER_FILE, _SECONDS_PER_BYTE = 3e-3, 8e-7
_SECONDS_PER_MODEL_TASK = 1.5
_SECONDS_PER_CLUSTER_TASK = 0.1  # Much more than Dask's overhead for a task.

# Reading a small file holds the GIL half of the time, so many small files are sent to worker processes.
_MIN_FILES_FOR_PROCESSES, _MAX_SMALL_FILE_BYTES, _MAX_FILES_PER_CHUNK = 32, 1 << 20, 16

_STORED_WITHOUT_MODELS = "The file's thresholded outlines were stored, and the next add traces it again"


def read_files(tasks: list[FileTask], executor: Executor) -> list[ReadResult]:
    """Return the result of each of `tasks`, in order, with all pages of its file."""
    results = _run_tasks(tasks, executor, "tracing")
    shared_pages = {task.path: SharedPages(task.content, task.path) for task in tasks}
    remaining = [
        (result, replace(task, first_page=first_page, digest=result.digest, shared_pages=shared_pages[task.path]))
        for task, result in zip(tasks, results, strict=True)
        for first_page in range(PAGES_PER_TASK, result.page_count, PAGES_PER_TASK)
    ]
    page_results = _run_tasks([task for _, task in remaining], executor, "tracing pages")
    for (result, _), page_result in zip(remaining, page_results, strict=True):
        result.pages += page_result.pages
        result.errors += page_result.errors
        result.notes += page_result.notes
    return results


def _run_tasks(tasks: list[FileTask], executor: Executor, stage_name: str) -> list[ReadResult]:
    """Run `tasks`, then again with the models those that need them, so that no worker process loads a model."""
    if any(task.settings.tracing.example_weights and task.content and not task.mask for task in tasks):
        return _run_model_tasks(tasks, executor, stage_name)
    results = _run_threshold_tasks(tasks, executor, stage_name)
    indices = [index for index, result in enumerate(results) if any(page.needs_fallback for page in result.pages)]
    if indices and is_fallback_enabled():
        model_tasks = [replace(tasks[index], uses_fallback=True) for index in indices]
        for index, result in zip(indices, _run_model_tasks(model_tasks, executor, "tracing with models"), strict=True):
            if len(result.pages) < len(results[index].pages):  # A model could not be loaded.
                result.pages = results[index].pages
                result.errors = [type(error)(f"{error}. {_STORED_WITHOUT_MODELS}") for error in result.errors]
            results[index] = result
    return results


def _run_model_tasks(tasks: list[FileTask], executor: Executor, stage_name: str) -> list[ReadResult]:
    byte_count = sum(len(task.content) for task in tasks)
    if executor.cluster and executor.cluster.should_distribute(_SECONDS_PER_MODEL_TASK * len(tasks), byte_count):
        batches = executor.cluster.map(_read_chunk, lambda task: [task], tasks, executor, stage_name)
        return list(chain.from_iterable(batches))
    results: list[ReadResult] = []
    for task in tasks:  # On this thread: PyTorch uses every core, and queries need the thread pool meanwhile.
        executor.cancellation.raise_if_cancelled()
        executor.progress.report(stage_name, len(results), len(tasks))
        results.append(read_file(task))
    return results


def _run_threshold_tasks(tasks: list[FileTask], executor: Executor, stage_name: str) -> list[ReadResult]:
    sizes = [len(task.content) + len(task.mask) for task in tasks]
    if executor.cluster and len(tasks) > 1:
        task_counts = Counter(task.path for task in tasks)  # A file with many pages has several tasks.
        costs = [_SECONDS_PER_FILE + _SECONDS_PER_BYTE * len(task.content) / task_counts[task.path] for task in tasks]
        if executor.cluster.should_distribute(sum(costs) / min(len(tasks), executor.worker_count), sum(sizes)):
            batches = executor.cluster.map(_read_chunk, tasks.__getitem__, _split_by_cost(costs), executor, stage_name)
            return list(chain.from_iterable(batches))
    if (
        len(tasks) < (2 if PROCESS_POOL.is_running() else _MIN_FILES_FOR_PROCESSES)
        or max(sizes) > _MAX_SMALL_FILE_BYTES
    ):
        return executor.map(read_file, tasks, stage_name)
    if not PROCESS_POOL.is_running():
        read_file(tasks[0])  # Fills the kernel cache, so that the workers do not each compile the kernels.
    PROCESS_POOL.start_workers(_read_chunk, tasks[:1])
    results: list[ReadResult] = []
    chunks = [tasks[chunk] for chunk in executor.split_range(len(tasks), 1, _MAX_FILES_PER_CHUNK)]
    for chunk_results in executor.disable_progress().iter_results(partial(PROCESS_POOL.run_task, _read_chunk), chunks):
        results += chunk_results
        executor.progress.report(stage_name, len(results), len(tasks))
    return results


def _split_by_cost(costs: list[float]) -> list[slice]:
    """Split tasks with `costs` in seconds into consecutive slices of about `_SECONDS_PER_CLUSTER_TASK`."""
    bounds = np.flatnonzero(np.diff(np.cumsum([0, *costs[:-1]]) // _SECONDS_PER_CLUSTER_TASK, prepend=-1, append=-1))
    return [slice(start, stop) for start, stop in pairwise(bounds.tolist())]


def _read_chunk(tasks: list[FileTask], cancel_flag: np.ndarray | None = None) -> list[ReadResult]:
    return [read_file(task) for task in tasks if cancel_flag is None or not cancel_flag[0]]
