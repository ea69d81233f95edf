"""Measure the appearance metric: descriptors computed per second, and a search against FAISS's flat index.

`describe` needs the vision extra and the data sets. `search` stores random descriptors, whose values do not affect the
time of an exhaustive search.
"""

import tempfile
from functools import partial
from pathlib import Path

import duckdb
import faiss
import numpy as np
import pyarrow as pa

import shapedex
from harness import (
    format_duration,
    make_parser,
    measure_interleaved,
    measure_seconds,
    measure_seconds_per_item,
    open_temporary_store,
    parse_job_arguments,
    print_row,
)
from shapedex_server.metrics.appearance.descriptors import AppearanceColumn

DIMENSION, K, QUERY_COUNT = 768, 10, 20


def report_describe(data: Path, count: int) -> None:
    paths = sorted((data / "leaf_photos").rglob("*.jpg"))[:count]
    with open_temporary_store() as db:
        collection = db.create_collection("leaves")
        collection.add(paths[:2])
        collection.discords(k=1, metric="appearance")  # loads the model
        added_count = -len(collection)
        collection.add(paths[2:])
        added_count += len(collection)
        seconds = measure_seconds(partial(collection.search, 1, metric="appearance"))
    print_row("descriptors a second", added_count / seconds)


def write_store(path: str, descriptors: np.ndarray) -> None:
    with shapedex.connect(path) as db:
        triangles = np.random.default_rng(0).uniform(0, 1, (len(descriptors), 3, 2)) + np.array(
            [(0, 0), (9, 0), (0, 9)]
        )
        db.create_collection("figures").add_outlines(list(triangles))
    rows = pa.table({"id": np.arange(1, len(descriptors) + 1), "value": AppearanceColumn.encode_batch(descriptors)})
    with duckdb.connect(path) as connection:
        connection.register("new_rows", rows)
        connection.execute(
            "INSERT INTO descriptors SELECT id, ?, value FROM new_rows", [AppearanceColumn.get_storage_name()]
        )


def report_search(data: Path, count: int) -> None:
    descriptors = np.random.default_rng(0).standard_normal((count, 2, DIMENSION), np.float32)
    descriptors = AppearanceColumn.decode_batch(AppearanceColumn.encode_batch(descriptors))
    index = faiss.IndexFlatIP(DIMENSION)
    index.add(descriptors[:, 1])
    with tempfile.TemporaryDirectory() as directory:
        write_store(path := f"{directory}/store.duckdb", descriptors)
        with shapedex.connect(path) as db:
            collection = db.collection("figures")

            def search_shapedex(row: int) -> list[int]:
                return [match.shape.id - 1 for match in collection.search(row + 1, k=K, metric="appearance")]

            def search_faiss(row: int) -> list[int]:
                return index.search(descriptors[row : row + 1, 1], K + 1)[1][0, 1:].tolist()

            assert search_shapedex(0) == search_faiss(0)
            seconds, faiss_seconds = measure_interleaved(
                lambda _: measure_seconds_per_item(search_shapedex, range(QUERY_COUNT)),
                lambda _: measure_seconds_per_item(search_faiss, range(QUERY_COUNT)),
            )
    print_row("shapes", "shapedex", "FAISS flat", "times as fast")
    print_row(count, format_duration(seconds), format_duration(faiss_seconds), faiss_seconds / seconds)


if __name__ == "__main__":
    jobs = {"describe": report_describe, "search": report_search}
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="the maximum number of shapes")
    arguments = parse_job_arguments(parser, jobs)
    for job_name in arguments.jobs:
        jobs[job_name](arguments.data, arguments.count)
