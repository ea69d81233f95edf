"""Compare speed with approximate search and with lower bounds. Run it on an idle machine.

The jobs compare search with FAISS HNSW at 95% recall, top-k queries with a threshold join, a search over gRPC with an
empty round trip, the startup of the command line with its imports, and opening a store with DuckDB's own read.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType

import grpc
import numpy as np

import shapedex
from harness import (
    CLI_COMMAND,
    format_duration,
    import_evaluation_module,
    make_parser,
    measure_interleaved,
    measure_seconds,
    measure_seconds_per_item,
    parse_job_arguments,
    run_server,
)

K = 10
QUERY_COUNT = 300
TARGET_RECALL = 0.95
MAX_SHORTLIST_SIZE = 4096

OPEN_STORE_SCRIPT = """
import json, os, sys, time
import numpy as np
import shapedex
from harness import open_temporary_store, read_peak_memory
with open_temporary_store() as db:  # Loads the kernels, which is not timed.
    collection = db.create_collection("warmup")
    collection.add_series(1 + np.random.rand(100, 256))
    collection.search(np.arange(1.0, 257))
start_time = time.perf_counter()
with shapedex.connect(sys.argv[1]) as db:
    db.collection("shapes").search(np.arange(1.0, 257))
    print(json.dumps([time.perf_counter() - start_time, read_peak_memory(os.getpid())]))
"""
READ_SERIES_SCRIPT = """
import json, sys, time
import duckdb, pyarrow
start_time = time.perf_counter()
table = duckdb.connect(sys.argv[1], read_only=True).sql("SELECT series FROM shapes").to_arrow_table()
print(json.dumps([time.perf_counter() - start_time]))
"""


def print_comparison(name: str, seconds: float, baseline_name: str, baseline_seconds: float) -> None:
    durations = f"{name}: {format_duration(seconds)}; {baseline_name}: {format_duration(baseline_seconds)}"
    print(f"{durations}; ratio {seconds / baseline_seconds:.2f}", flush=True)


def make_timer(function: Callable, *arguments: object, **options: object) -> Callable[[int], float]:
    return lambda _: measure_seconds(partial(function, *arguments, **options))


def measure_search(collection: shapedex.Collection, queries: np.ndarray) -> float:
    return measure_seconds_per_item(lambda query: collection.search(query, k=K).distances, queries)


def compare_with_hnsw(
    collection: shapedex.Collection, baselines: ModuleType, series: np.ndarray, batches: np.ndarray
) -> None:
    normalized_batches = baselines.normalize_series(batches, collection.normalize)
    index = baselines.FaissHnswIndex(baselines.normalize_series(series, collection.normalize), shortlist_size=K)
    search_hnsw = partial(index.find_nearest_distances, k=K)
    kth_distances = np.array([result.distances[-1:] for result in collection.search_many(batches[0], k=K)])
    recall = 0.0
    while recall < TARGET_RECALL and index.shortlist_size < MAX_SHORTLIST_SIZE:
        index.shortlist_size = int(index.shortlist_size * 1.15) + 1
        recall = np.mean(np.array(list(map(search_hnsw, normalized_batches[0]))) <= kth_distances + 1e-4)
    seconds, hnsw_seconds = measure_interleaved(
        lambda round_index: measure_seconds_per_item(
            lambda query: [match.distance for match in collection.search(query, k=K)], batches[round_index + 1]
        ),
        lambda round_index: measure_seconds_per_item(search_hnsw, normalized_batches[round_index + 1]),
    )
    hnsw_name = f"HNSW with a shortlist of {index.shortlist_size} ({recall:.1%} recall)"
    print_comparison("one exact search", seconds, hnsw_name, hnsw_seconds)


def compare_top_k_with_threshold(collection: shapedex.Collection, other: shapedex.Collection) -> None:
    join = partial(collection.join, other)
    for name, top_k_query, k, threshold_query in (
        ("pairs", collection.pairs, K, collection.pairs),
        ("pairs", collection.pairs, 10_000, collection.pairs),
        ("motifs", collection.motifs, K, collection.pairs),
        ("join", join, K, join),
    ):
        result = top_k_query(k=k)
        threshold = result.threshold if name == "motifs" else result.distances[-1]
        timers = make_timer(top_k_query, k=k), make_timer(threshold_query, threshold=threshold)
        try:
            seconds, threshold_seconds = measure_interleaved(*timers, round_count=3)
            print_comparison(f"{name}(k={k})", seconds, f"all pairs within {threshold:g}", threshold_seconds)
        except shapedex.LimitExceeded:
            print(f"{name}(k={k}): the pair count within {threshold:g} exceeds the result limit")


def compare_grpc_with_embedded(store_path: Path, copy_path: Path, batches: np.ndarray) -> None:
    with run_server(store_path) as (remote_db, _), shapedex.connect(copy_path) as embedded_db:
        embedded, remote = embedded_db.collection("shapes"), remote_db.collection("shapes")
        for collection in (embedded, remote):
            measure_search(collection, batches[0])
        with subprocess.Popen([sys.executable, __file__, "--empty-server"], stdout=subprocess.PIPE) as empty_server:
            try:
                address = f"127.0.0.1:{int(empty_server.stdout.readline())}"
                ping = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]).unary_unary("/empty/call")
                embedded_seconds, remote_seconds, ping_seconds = measure_interleaved(
                    lambda round_index: measure_search(embedded, batches[round_index + 1]),
                    lambda round_index: measure_search(remote, batches[round_index + 1]),
                    lambda _: measure_seconds_per_item(ping, [b""] * QUERY_COUNT),
                )
            finally:
                empty_server.terminate()
        name = f"the gRPC overhead on an embedded search of {format_duration(embedded_seconds)}"
        print_comparison(name, remote_seconds - embedded_seconds, "an empty round trip", ping_seconds)
        np.save(query_path := store_path.with_name("query.npy"), batches[0][:1])
        commands = (
            [sys.executable, "-c", "import grpc, numpy"],
            [*CLI_COMMAND, "--help"],
            [*CLI_COMMAND, "search", "shapes", query_path, "--db", store_path],
        )
        timers = (make_timer(subprocess.run, command, capture_output=True, check=True) for command in commands)
        import_seconds, help_seconds, search_seconds = measure_interleaved(*timers, round_count=9)
        print_comparison("shapedex --help", help_seconds, "importing grpc and numpy", import_seconds)
        print_comparison(
            "shapedex search, through a server", search_seconds, "importing grpc and numpy", import_seconds
        )


def compare_open_with_read(store_path: Path) -> None:
    def run_script(script: str) -> list[float]:
        command = [sys.executable, "-c", script, store_path]
        return json.loads(subprocess.run(command, capture_output=True, check=True, cwd=Path(__file__).parent).stdout)

    open_seconds, read_seconds = measure_interleaved(
        lambda _: run_script(OPEN_STORE_SCRIPT)[0], lambda _: run_script(READ_SERIES_SCRIPT)[0], round_count=3
    )
    print_comparison("opening the store and one search", open_seconds, "DuckDB reading the series", read_seconds)
    print(f"peak resident memory: {run_script(OPEN_STORE_SCRIPT)[1]:.2f} GB")


def run_empty_server() -> None:
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_registered_method_handlers("empty", {"call": grpc.unary_unary_rpc_method_handler(lambda *_: b"")})
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)
    server.start()
    server.wait_for_termination(600)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--normalize", choices=["mean", "zscore"], default="mean")
    parser.add_argument("--seed", type=int, default=11)
    arguments = parse_job_arguments(parser, ["hnsw", "top-k", "grpc", "open"])
    baselines, workloads = (import_evaluation_module(arguments.data, name) for name in ("baselines", "workloads"))
    outlines = workloads.load_silhouette_outlines(arguments.data / "mpeg7")
    series = workloads.generate_warped_series(outlines, arguments.count, arguments.seed)
    batches = workloads.generate_warped_series(outlines, 6 * QUERY_COUNT, arguments.seed + 1).reshape(
        6, QUERY_COUNT, -1
    )
    print(f"{arguments.count:,} shapes, {arguments.normalize}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as directory:
        store_path, copy_path = Path(directory, "store.duckdb"), Path(directory, "copy.duckdb")
        with shapedex.connect(store_path) as db:
            db.create_collection("shapes", normalize=arguments.normalize).add_series(series)
            db.backup(copy_path)
        if "open" in arguments.jobs:
            compare_open_with_read(store_path)
        if "grpc" in arguments.jobs:
            compare_grpc_with_embedded(store_path, copy_path, batches)
        with shapedex.connect(store_path) as db:
            if "hnsw" in arguments.jobs:
                compare_with_hnsw(db.collection("shapes"), baselines, series, batches)
            if "top-k" in arguments.jobs:
                other = db.create_collection("other", normalize=arguments.normalize)
                other.add_series(workloads.generate_warped_series(outlines, arguments.count, arguments.seed + 2))
                compare_top_k_with_threshold(db.collection("shapes"), other)


if __name__ == "__main__":
    run_empty_server() if "--empty-server" in sys.argv else main()
