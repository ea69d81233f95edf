"""The process pool that reads small files."""

import io
import os
import subprocess
import sys

import psutil
import pytest

from shapedex_server.ingest import parallel_read
from shapedex_server.ingest.read_files import FileTask, read_file
from shapedex_server.runtime.execution import CPU_COUNT, Executor
from shapedex_server.runtime.processes import ProcessPool
from shapedex_server.store.settings import CollectionSettings
from support.server import wait_until
from support.synthetic_shapes import LETTER_F, draw_silhouette, transform_outline

pytestmark = pytest.mark.skipif(CPU_COUNT == 1, reason="the pool has no worker on one core")

GET_PID = "__import__('os').getpid()"


def wait_for_worker(pool):
    """Start the workers of `pool`, and return the process id of one that is ready."""
    pool.start_workers(abs, -1)
    return wait_until(lambda: (pid := pool.run_task(eval, GET_PID)) != os.getpid() and pid)


def test_task_runs_in_the_caller_when_a_worker_dies():
    pool = ProcessPool()
    psutil.Process(first_pid := wait_for_worker(pool)).kill()
    assert pool.run_task(abs, -3) == 3
    wait_until(lambda: pool.run_task(eval, GET_PID) == os.getpid())
    assert wait_for_worker(pool) != first_pid


def test_script_without_main_guard_runs_once_and_exits_during_warmup(tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import os, time
from shapedex_server.runtime.processes import ProcessPool
print("started", flush=True)
ready, warming_up = ProcessPool(), ProcessPool()
ready.start_workers(abs, -1)
while ready.run_task(eval, {GET_PID!r}) == os.getpid():
    time.sleep(0.01)
warming_up.start_workers(time.sleep, 3600)
warming_up.cancel_warmup()
""")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stdout, process.stderr) == (0, "started\n", "")


def test_workers_read_files_as_threads_do(monkeypatch):
    settings = CollectionSettings(1, "letters")
    tasks = [FileTask("text.png", b"not an image", b"", settings)]
    for index in range(40):
        draw_silhouette(transform_outline(LETTER_F, 9 * index, 9)).save(buffer := io.BytesIO(), "PNG")
        tasks.append(FileTask(f"{index}.png", buffer.getvalue(), b"", settings))
    monkeypatch.setattr(parallel_read, "PROCESS_POOL", pool := ProcessPool())
    wait_for_worker(pool)
    local_tasks = []
    monkeypatch.setattr(parallel_read, "read_file", lambda task: local_tasks.append(task) or read_file(task))

    def summarize_result(result):
        shapes = [(record.name, record.outline.tolist()) for page in result.pages for record in page.records]
        return result.digest, list(map(repr, result.errors)), shapes

    results = parallel_read.read_files(tasks, Executor())
    assert len(local_tasks) < len(tasks)
    assert list(map(summarize_result, results)) == [summarize_result(read_file(task)) for task in tasks]
