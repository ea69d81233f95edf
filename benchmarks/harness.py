"""Helpers that the benchmarks share: argument parsing, timing, memory measurement and temporary stores."""

import argparse
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import shapedex
from shapedex_proto.common.lock_file import find_lock_owner

CLI_COMMAND = [sys.executable, "-m", "shapedex.cli"]

_STARTUP_TIMEOUT_SECONDS = 60


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the public data sets")
    return parser


def parse_job_arguments(parser: argparse.ArgumentParser, job_names: Iterable[str]) -> argparse.Namespace:
    """Parse the command line with a positional `jobs` argument, which defaults to all of `job_names`."""
    parser.add_argument("jobs", nargs="*", choices=list(job_names), help="the jobs to run; all by default")
    arguments = parser.parse_args()
    arguments.jobs = arguments.jobs or list(job_names)
    return arguments


def import_evaluation_module(data_directory: Path, name: str) -> ModuleType:
    """Import `baselines` or `workloads` from the `evaluation` directory beside `data_directory`."""
    sys.path.append(str(data_directory.resolve().parent / "evaluation"))
    return import_module(name)


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_seconds_per_item(function: Callable, items: Iterable) -> float:
    items = list(items)
    return measure_seconds(lambda: [function(item) for item in items]) / len(items)


def measure_interleaved(*timers: Callable[[int], float], round_count: int = 5) -> list[float]:
    """Call each of `timers` with the round index in every round, and return the median result of each."""
    durations = [[timer(round_index) for timer in timers] for round_index in range(round_count)]
    return [statistics.median(column) for column in zip(*durations, strict=True)]


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("s", 1), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{seconds / unit_seconds:.3g} {unit}"
    return f"{seconds * 1e6:.0f} µs"


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def read_peak_memory(process_id: int) -> float:
    """Return the peak resident memory of a process in gigabytes. Linux only."""
    lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e9


def reset_peak_memory(process_id: int) -> None:
    Path(f"/proc/{process_id}/clear_refs").write_text("5")


@contextmanager
def open_temporary_store(**options: object) -> Iterator[shapedex.Database]:
    with tempfile.TemporaryDirectory() as directory, shapedex.connect(f"{directory}/store.duckdb", **options) as db:
        yield db


@contextmanager
def run_server(store_path: Path) -> Iterator[tuple[shapedex.Database, int]]:
    """Start a server process on loopback. Yield a connection to it and its process id."""
    os.environ["SHAPEDEX_TOKEN"] = secrets.token_urlsafe()
    command = [*CLI_COMMAND, "serve", "--db", str(store_path), "--listen", "127.0.0.1:0", "--no-warm"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while not ((owner := find_lock_owner(store_path)) and owner.address):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the server did not start within {_STARTUP_TIMEOUT_SECONDS} s")
                time.sleep(0.1)
            with shapedex.connect(store_path) as db:
                yield db, server.pid
        finally:
            server.terminate()
