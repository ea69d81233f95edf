"""Time every feature through Python, gRPC and the command line, with peak memory. Linux only.

Each cell is "time / peak GB of the process that does the work". A command's time includes starting Python, opening
the store and loading the collection. The other two interfaces are timed with the collection loaded.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import shapedex
from harness import (
    CLI_COMMAND,
    format_duration,
    import_evaluation_module,
    make_parser,
    measure_seconds,
    parse_job_arguments,
    print_row,
    read_peak_memory,
    reset_peak_memory,
    run_server,
)

# The maximum shape count of each series data set.
MAX_COUNTS = {"warped": 10**6, "digits": 10**4, "circles": 10**5, "long": 10**5, "copies": 10**5, "noise": 1000}
IMAGE_DATASETS = ("photos", "plates_diatoms", "plates_butterflies", "leaf_photos")
INTERFACES = ("Python", "gRPC", "CLI")
BATCH_SIZE = 1000


@dataclass
class Operation:
    """One call of a collection's method, which is also a command."""

    title: str
    method: str
    arguments: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)

    def build_command(self, store_path: Path) -> list[str]:
        command = ["sql"] if self.method == "sql" else [self.method.removesuffix("_images"), "main"]
        for name, value in self.options.items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        return [*CLI_COMMAND, *command, *map(str, self.arguments), "--db", str(store_path)]

    def bind(self, db: shapedex.Database) -> Callable[[], Any]:
        target = db if self.method == "sql" else db.create_collection("main", exist_ok=True)
        if self.arguments and str(self.arguments[0]).endswith(".npy"):
            series = np.load(self.arguments[0])
            method = getattr(target, "add_series" if self.method == "add" else self.method)
            return partial(method, series[0] if self.method == "search" else series, **self.options)
        return partial(getattr(target, self.method), *self.arguments, **self.options)


def generate_series(dataset: str, count: int, seed: int, data_directory: Path) -> np.ndarray:
    workloads, rng = import_evaluation_module(data_directory, "workloads"), np.random.default_rng(seed)
    if dataset == "noise":
        return 1 + rng.random((count, 256), "f4")
    if dataset == "circles":
        phases = np.arange(2, 6)[:, None] * np.linspace(0, 2 * np.pi, 256, endpoint=False)
        harmonics = rng.normal(0, 0.004, (count, 8)) @ np.vstack([np.cos(phases), np.sin(phases)])
        return (1 + harmonics + rng.normal(0, 0.001, (count, 256))).astype("f4")
    if dataset == "digits":
        return workloads.compute_radius_series(workloads.load_digit_outlines()[rng.permutation(10_000)[:count], ::4])
    outlines = workloads.load_silhouette_outlines(data_directory / "squid_fish", dark_foreground=True)
    if dataset == "copies":
        return workloads.generate_warped_series(outlines, 20, seed)[rng.integers(20, size=count)]
    return workloads.generate_warped_series(outlines, count, seed, 1024 if dataset == "long" else 256)


def list_shape_operations(directory: Path) -> list[Operation]:
    query, filter_options = [directory / "query.npy"], {"where": "id % 10 = 0"}
    statement = "SELECT sax_word, count(*) n FROM shapes GROUP BY 1 ORDER BY n DESC LIMIT 9"
    return [
        Operation("add", "add", [directory / "main.npy"]),
        Operation("search", "search", query),
        Operation("search, new filter", "search", query, filter_options),
        Operation("search, DTW", "search", query, {"metric": "dtw"}),
        Operation(f"search_many of {BATCH_SIZE:,}", "search_many", [directory / "other.npy"]),
        Operation("pairs", "pairs"),
        Operation("pairs, filtered", "pairs", [], filter_options),
        Operation("pairs by projection", "pairs", [], {"method": "projection"}),
        Operation("motifs", "motifs"),
        Operation("motifs, linked", "motifs", [], {"grouping": "linked"}),
        Operation(f"join with {BATCH_SIZE:,}", "join", ["other"]),
        Operation("discords", "discords"),
        Operation("SQL, count by word", "sql", [statement]),
        Operation("export to Parquet", "export", [directory / "export.parquet"]),
    ]


def list_image_operations(image_directory: Path) -> list[Operation]:
    objects = "none" if image_directory.name == "photos" else "all"
    operations = [
        Operation("add", "add", [image_directory], {"objects": objects}),
        Operation("add again", "add", [image_directory], {"objects": objects}),
        Operation("similar images", "similar_images", [min(image_directory.rglob("*.jpg"))]),
        Operation("duplicates", "duplicates"),
    ]
    return operations if objects == "none" else [*operations, Operation("motifs", "motifs")]


@contextmanager
def open_embedded(store_path: Path) -> Iterator[tuple[shapedex.Database, int]]:
    with shapedex.connect(store_path) as db:
        yield db, os.getpid()


def format_cell(seconds: float, gigabytes: float) -> str:
    return f"{format_duration(seconds)} / {gigabytes:.1f}"


def time_command(command: list[str]) -> str:
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed with wait status {status}")
    return format_cell(time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9)


def time_interface(interface: str, directory: Path, operations: list[Operation]) -> list[str]:
    """Run `operations` on a new store, which the first of them fills. Return a table cell for each."""
    store_path, other_path = directory / f"{interface}.duckdb", directory / "other.npy"
    if other_path.exists():
        with shapedex.connect(store_path) as db:
            other_series = np.load(other_path)
            db.create_collection("main", other_series.shape[1])
            db.create_collection("other", other_series.shape[1]).add_series(other_series)
    if interface == "CLI":
        return [
            "" if item.method == "search_many" else time_command(item.build_command(store_path)) for item in operations
        ]
    cells = []
    with (open_embedded if interface == "Python" else run_server)(store_path) as (db, process_id):
        for index, operation in enumerate(operations):
            call = operation.bind(db)
            reset_peak_memory(process_id)
            seconds = measure_seconds(call)
            # Repeat a query, to exclude the time to load the collection, which the first query always does.
            if operation.method != "add" and "where" not in operation.options and (seconds < 3 or index == 1):
                seconds = min(measure_seconds(call) for _ in range(1 if seconds > 0.5 else 3))
            cells.append(format_cell(seconds, read_peak_memory(process_id)))
    return cells


def print_timings(title: str, directory: Path, operations: list[Operation], interfaces: list[str]) -> None:
    columns = []
    for interface in interfaces:
        with get_context("spawn").Pool(1) as pool:  # A new process, so that its peak memory is measured separately.
            columns.append(pool.apply(time_interface, (interface, directory, operations)))
        (directory / f"{interface}.duckdb").unlink()
    print()
    print_row(title, *interfaces)
    print_row(*["---"] * (len(interfaces) + 1))
    for operation, *cells in zip(operations, *columns, strict=True):
        print_row(operation.title, *cells)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[1000, 100_000, 1_000_000])
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--seed", type=int, default=21)
    arguments = parse_job_arguments(parser, [*MAX_COUNTS, *IMAGE_DATASETS])
    subprocess.run([sys.executable, "-m", "shapedex_server.service.warmup"], check=True)  # Compile before timing.
    for dataset in arguments.jobs:
        if dataset in IMAGE_DATASETS:
            with tempfile.TemporaryDirectory() as directory:
                operations = list_image_operations(arguments.data.resolve() / dataset)
                print_timings(dataset, Path(directory), operations, arguments.interfaces)
            continue
        for count in sorted({min(count, MAX_COUNTS[dataset]) for count in arguments.counts}):
            with tempfile.TemporaryDirectory() as directory:
                for seed, (name, size) in enumerate({"main": count, "other": BATCH_SIZE, "query": 1}.items()):
                    series = generate_series(dataset, size, arguments.seed + seed, arguments.data)
                    np.save(Path(directory, f"{name}.npy"), series)
                operations = list_shape_operations(Path(directory))
                print_timings(f"{dataset}, {count:,}", Path(directory), operations, arguments.interfaces)


if __name__ == "__main__":
    main()
