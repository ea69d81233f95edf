"""Compare two single-threaded Dask workers with two local threads, on adding plates and on joining shapes.

Every process runs on this machine, on loopback, so the times are valid only on an idle machine. Linux only.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil

import distributed
import shapedex
from harness import import_evaluation_module, make_parser, open_temporary_store, parse_job_arguments, read_peak_memory
from shapedex_server.distributed.workers import DaskCluster

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.loopback_cluster import LoopbackCluster, restrict_route_lookups

MAX_TIME_RATIO = 1.5
# For 100,000 shapes. The thresholds decrease with the fourth root of the shape count.
THRESHOLDS = {"sparse": 0.012, "dense": 0.032}

type Workload = Callable[[shapedex.Database], np.ndarray]


class Setup(NamedTuple):
    local_db: shapedex.Database
    cluster_db: shapedex.Database
    cluster: LoopbackCluster
    client: distributed.Client


def read_counters(cluster: LoopbackCluster) -> np.ndarray:
    """Return the wall time, this process's and the cluster's CPU time in seconds, and the bytes sent on loopback."""
    cluster_seconds = sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in cluster.processes.values())
    sent_bytes = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    return np.array([time.perf_counter(), time.process_time(), cluster_seconds, sent_bytes])


def compare_executors(name: str, run_workload: Workload, setup: Setup, round_count: int) -> None:
    """Run the workload on each store alternately, assert that the results are equal, and print the medians."""
    costs = []
    for _ in range(round_count):
        counters = [read_counters(setup.cluster)]
        expected = run_workload(setup.local_db)
        counters.append(read_counters(setup.cluster))
        with distributed.get_task_stream(setup.client) as task_stream:
            actual = run_workload(setup.cluster_db)
            counters.append(read_counters(setup.cluster))
        assert np.array_equal(actual, expected), f"{name}: the results differ"
        costs.append(np.diff(counters, axis=0))
    (local_time, local_cpu, *_), (cluster_time, coordinator_cpu, cluster_cpu, sent_bytes) = np.median(costs, axis=0)
    ratio = np.median([cluster_cost[0] / local_cost[0] for local_cost, cluster_cost in costs])
    print(f"{name}: {len(actual):,} rows")
    print(
        f"  threads {local_time:.2f} s, workers {cluster_time:.2f} s: {ratio:.2f}x (target: {MAX_TIME_RATIO}x or less)"
    )
    print(f"  CPU: threads {local_cpu:.1f} s; coordinator {coordinator_cpu:.1f} s + cluster {cluster_cpu:.1f} s")
    task_counts = Counter(task["worker"] for task in task_stream.data)
    for number, worker in enumerate(setup.cluster.workers, 1):
        peak_megabytes = 1000 * read_peak_memory(setup.cluster.processes[worker].pid)
        print(f"  worker {number}: {task_counts[worker]} tasks, peak memory {peak_megabytes:,.0f} MB")
    print(f"  {sent_bytes / 1e6:,.0f} MB on loopback", flush=True)


def force_distribution() -> AbstractContextManager:
    return mock.patch.object(DaskCluster, "should_distribute", lambda *_: True)


def time_add(setup: Setup, arguments: argparse.Namespace) -> None:
    paths = sorted(path for path in arguments.data.glob("plates_*/*") if path.suffix in (".jpg", ".png"))
    paths = paths[: arguments.count]

    def add_plates(db: shapedex.Database, plate_paths: list[Path] = paths) -> np.ndarray:
        collection = db.create_collection(f"plates{len(db.collections())}")
        collection.add(plate_paths)
        return np.array([shape.area for shape in collection.shapes()])

    with force_distribution():
        for db in (setup.local_db, setup.cluster_db):
            add_plates(db, paths[::9])  # Loads the kernels.
    compare_executors(f"add {len(paths)} plates", add_plates, setup, arguments.rounds)


def time_join(setup: Setup, arguments: argparse.Namespace) -> None:
    workloads = import_evaluation_module(arguments.data, "workloads")
    outlines = workloads.load_silhouette_outlines(arguments.data / "mpeg7")
    series = workloads.generate_warped_series(outlines, arguments.count, 0)
    for db in (setup.local_db, setup.cluster_db):
        db.create_collection("warped").add_series(series)
        with force_distribution():
            db.collection("warped").pairs(k=1, where="id % 100 = 0")  # Loads the index and the kernels.
    for density, base_threshold in THRESHOLDS.items():
        threshold = round(base_threshold * (100_000 / arguments.count) ** 0.25, 4)

        def find_pairs(db: shapedex.Database, threshold: float = threshold) -> np.ndarray:
            return db.collection("warped").pairs(threshold=threshold).distances

        name = f"{density} join of {arguments.count:,} shapes within {threshold}"
        compare_executors(name, find_pairs, setup, arguments.rounds)
        if density == "sparse":
            with force_distribution():
                compare_executors(f"{name}, forced onto the workers", find_pairs, setup, 1)


JOBS = {"add": time_add, "join": time_join}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=1_000_000, help="the shape count, and the maximum plate count")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parse_job_arguments(parser, JOBS)
    if len(psutil.Process().cpu_affinity()) != 2:
        parser.error("this benchmark requires exactly two cores: taskset -c 0,1 python benchmarks/cluster.py")
    restrict_route_lookups().start()
    for job in arguments.jobs:  # Each job gets new workers, so that their peak memory is measured separately.
        with (
            closing(LoopbackCluster()) as cluster,
            distributed.Client(cluster.address, set_as_default=False) as client,
            open_temporary_store() as local_db,
            open_temporary_store(cluster=cluster.address) as cluster_db,
        ):
            JOBS[job](Setup(local_db, cluster_db, cluster, client), arguments)


if __name__ == "__main__":
    main()
