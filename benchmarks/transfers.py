"""Measure bulk transfers: exports against DuckDB's COPY, the memory of adding a .npy file, and repeated adds.

python benchmarks/transfers.py                              every job, on 100,000 shapes
python benchmarks/transfers.py parquet npy --count 1000000  a million shapes, and a file of 1 GB
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
from PIL import Image

import shapedex
from harness import make_parser, measure_seconds, parse_job_arguments, print_row, read_peak_memory, run_server

LENGTH = 256
BATCH_SIZE = 20_000


def write_series_file(path: Path, count: int) -> None:
    rng, array = np.random.default_rng(0), np.lib.format.open_memmap(path, "w+", "f4", (count, LENGTH))
    for start in range(0, count, BATCH_SIZE):
        array[start : start + BATCH_SIZE] = 1 + rng.random(array[start : start + BATCH_SIZE].shape, "f4")


def make_outlines(count: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    radii = 100 + 3 * np.random.default_rng(0).random((count, len(angles), 1))
    return radii * np.column_stack([np.cos(angles), np.sin(angles)])


def measure_export(suffix: str, columns: str, directory: Path, count: int) -> None:
    """Export outlines from a store that has just been opened, and copy the same `columns` with DuckDB."""
    store, output = directory / "store.duckdb", directory / f"export{suffix}"
    count = count if suffix == ".parquet" else count // 2
    with shapedex.connect(store) as db:
        collection = db.create_collection("shapes")
        for start in range(0, count, BATCH_SIZE):
            collection.add_outlines(make_outlines(min(BATCH_SIZE, count - start)))
        collection.export(output, where="id = 1")  # Imports the writers.
    with shapedex.connect(store) as db:
        seconds = measure_seconds(partial(db.collection("shapes").export, output))
    with duckdb.connect(store, read_only=True) as connection:
        baseline = measure_seconds(lambda: connection.execute(f"COPY (SELECT {columns} FROM shapes) TO '{output}'"))
    print_row(
        f"Export of {count:,} outlines to {suffix}",
        f"{seconds:.1f} s",
        f"COPY {baseline:.1f} s",
        f"{seconds / baseline:.1f}x",
    )


def add_file(store: Path, path: Path) -> tuple[float, float]:
    """Return the duration of adding `path`, and the peak memory of this process in GB."""
    with shapedex.connect(store) as db:
        seconds = measure_seconds(partial(db.create_collection("shapes").add, path))
    return seconds, read_peak_memory(os.getpid())


def measure_npy(directory: Path, count: int) -> None:
    write_series_file(path := directory / "series.npy", count)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, peak_memory = pool.submit(add_file, directory / "store.duckdb", path).result()
    file_size = path.stat().st_size / 1e9
    print_row(
        f"Add of {count:,} series from .npy",
        f"{seconds:.1f} s",
        f"file {file_size:.2f} GB",
        f"peak {peak_memory:.2f} GB",
    )


def measure_repeated_add(directory: Path, count: int) -> None:
    """Add a directory of uncompressed images to a server twice, counting the bytes of the requests."""
    (directory / "images").mkdir()
    rng, image_count, byte_counts = np.random.default_rng(0), max(count // 2000, 1), []
    for index in range(image_count):
        Image.fromarray(rng.integers(256, size=(1000, 1000), dtype=np.uint8)).save(directory / f"images/{index}.bmp")
    with run_server(directory / "store.duckdb") as (db, _):
        collection, exchange = db.create_collection("images", objects="none"), db.transport.exchange

        def count_bytes(request):
            byte_counts[-1] += request.ByteSize()
            return request

        db.transport.exchange = lambda method, requests, *rest: exchange(method, map(count_bytes, requests), *rest)
        for _ in range(2):
            byte_counts.append(0)
            collection.add(directory / "images")
    first, second = byte_counts
    print_row(
        f"Second remote add of {image_count} images",
        f"{second:,} bytes",
        f"first {first:,} bytes",
        f"{second / first:.2%}",
    )


def measure_table_scaling(directory: Path, count: int) -> None:
    """Add TPS files of one specimen each, with a table of their ids, at two sizes."""
    points = "".join(f"{x:.3f} {y:.3f}\n" for x, y in make_outlines(1)[0])
    durations, file_count = [], max(count // 200, 1)
    with shapedex.connect(directory / "store.duckdb") as db:
        for run, size in enumerate((file_count, file_count, 10 * file_count)):  # The first run is a warm-up.
            (inputs := directory / str(run)).mkdir()
            for index in range(size):
                (inputs / f"{index}.tps").write_text(f"LM=0\nOUTLINES=1\nPOINTS=64\n{points}ID=wing{index}\n")
            (table := directory / "table.csv").write_text("name,mm\n" + "".join(f"wing{n},{n}\n" for n in range(size)))
            durations.append(measure_seconds(partial(db.create_collection(str(run)).add, inputs, metadata=table)))
    _, small, large = durations
    print_row(
        f"Add of {10 * file_count:,} outline files with a table",
        f"{large:.1f} s",
        f"a tenth {small:.2f} s",
        f"{large / small:.1f}x",
    )


JOBS = {
    "parquet": partial(measure_export, ".parquet", "id, name, metadata, holes, radius, sax_word, series, outline"),
    "csv": partial(measure_export, ".csv", "id, name, unnest(outline)[1] AS x, unnest(outline)[2] AS y"),
    "npy": measure_npy,
    "repeat": measure_repeated_add,
    "table": measure_table_scaling,
}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="the number of shapes, which scales every job")
    arguments = parse_job_arguments(parser, JOBS)
    for job in arguments.jobs:
        with tempfile.TemporaryDirectory() as temporary_directory:
            JOBS[job](Path(temporary_directory), arguments.count)
