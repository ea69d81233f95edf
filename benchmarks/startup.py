"""The time and peak memory of one `shapedex search` command, in a large collection against a small one.

python benchmarks/startup.py [--count 1000000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import shapedex
from interfaces import make_series


def run_search(path: Path, query_path: Path) -> tuple[float, float]:
    """Return the seconds and the peak resident gigabytes of a search in the store at `path`."""
    command = [sys.executable, "-m", "shapedex.cli", "search", "shapes", str(query_path), "--db", str(path)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} exited with the wait status {status}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def create_store(path: Path, shape_count: int) -> None:
    with shapedex.connect(path) as db:
        db.create_collection("shapes").add_series(series := make_series(shape_count))
    np.save(path.with_name("query.npy"), series[:1] * 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000, help="shapes in the large collection")
    parser.add_argument("--create", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.create:
        return create_store(arguments.create, arguments.count)
    with tempfile.TemporaryDirectory() as directory:
        shape_counts, query_path = (1000, arguments.count), Path(directory, "query.npy")
        paths = [Path(directory, f"{shape_count}.duckdb") for shape_count in shape_counts]
        for shape_count, path in zip(
            shape_counts, paths, strict=True
        ):  # in a child, because a child inherits the peak memory
            subprocess.run([sys.executable, __file__, "--count", str(shape_count), "--create", path], check=True)
        cold_runs, *warm_runs = ([run_search(path, query_path) for path in paths] for _ in range(4))
    print("| shapes | first search | later searches | peak memory, later |\n| --- | --- | --- | --- |")
    medians = np.median(warm_runs, axis=0)
    for shape_count, (first_seconds, _), (seconds, gigabytes) in zip(shape_counts, cold_runs, medians, strict=True):
        ratio = seconds / medians[0, 0]
        print(f"| {shape_count:,} | {first_seconds:.2f} s | {seconds:.2f} s, {ratio:.2f}× | {gigabytes:.2f} GB |")


if __name__ == "__main__":
    main()
