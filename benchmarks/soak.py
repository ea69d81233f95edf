"""Many clients write to and query a server on loopback. The exit status is 1 if a check fails.

mixed: the clients add, delete, search and join while the server is killed repeatedly. The store is then compared with
the acknowledged writes, and sampled results with brute force.

writes: the clients add and delete small batches, and the server's memory is sampled. With --baseline, the server of
another checkout runs the same workload first, and the throughputs are compared.
"""

import argparse
import itertools
import math
import os
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil

import shapedex
from harness import make_parser, parse_job_arguments

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.server import ServerProcess

SERIES_LENGTH, BATCH_SIZE, PROBE_COUNT, MATCH_COUNT = 256, 50, 8, 10
# A write adds a batch and deletes the client's oldest.
MIXED_PROBABILITIES = {"search": 0.75, "join": 0.05, "write": 0.2}
WRITE_PROBABILITIES = {"write": 1.0}
BASELINE_SECONDS, MIN_SPEEDUP = 12, 3
SAMPLE_SIZES = {"search": 100, "join": 10}
TOLERANCE = 1e-5
MAX_MEMORY_GROWTH = 0.1
CALL_TIMEOUT_SECONDS = 120


class Call(NamedTuple):
    operation: str
    start_time: float
    end_time: float
    seed: int
    rows: list[tuple[str, float, int]]  # Each match's name, distance and query index.


@dataclass
class BatchTimestamps:
    """The times at which a batch's add and delete were sent and acknowledged."""

    add_sent: float
    add_acknowledged: float = math.inf
    delete_sent: float = math.inf
    delete_acknowledged: float = math.inf


def generate_series(seed: int, row_count: int) -> np.ndarray:
    """Return `row_count` smooth radius series, determined by `seed`."""
    rng, harmonics = np.random.default_rng(seed), np.arange(2, 12)
    spectra = np.zeros((row_count, SERIES_LENGTH // 2 + 1), complex)
    spectra[:, harmonics] = rng.uniform(0, 0.3, (row_count, 10)) * np.exp(2j * np.pi * rng.random((row_count, 10)))
    spectra[:, harmonics] /= harmonics
    return 1 + np.fft.irfft(spectra) * SERIES_LENGTH / 2


@contextmanager
def run_server(checkout: Path | None = None) -> Iterator[ServerProcess]:
    """Yield a server process with a temporary store. It runs the code in `checkout`, if that is set."""
    packages = [str(checkout.resolve() / name) for name in ("proto", "server", "client")] if checkout else []
    with (
        tempfile.TemporaryDirectory(prefix="shapedex-soak-") as directory,
        mock.patch.dict(os.environ, {"PYTHONPATH": os.pathsep.join(packages)} if checkout else {}),
        ServerProcess(Path(directory, "soak.duckdb")) as server,
    ):
        yield server


class Client:
    """One connection, which maintains a constant number of batches in the collection."""

    def __init__(
        self,
        db: shapedex.Database,
        seeds: itertools.count,
        timestamps_by_seed: dict[int, BatchTimestamps],
        batch_count: int,
    ) -> None:
        self.db, self.seeds, self.timestamps_by_seed = db, seeds, timestamps_by_seed
        self.shapes, self.probes = db.collection("shapes"), db.collection("probes")
        self.calls, self.errors, self.stored_batches = list[Call](), list[str](), deque()
        for _ in range(batch_count):
            self.add_batch()

    def run_steps(self, probabilities: dict[str, float], stop_event: threading.Event) -> None:
        rng = np.random.default_rng(next(self.seeds))
        steps_by_name = {
            "write": {"add": self.add_batch, "delete": self.delete_batch},
            "search": {"search": self.search_shapes},
            "join": {"join": self.join_probes},
        }
        while not stop_event.is_set():
            for operation, run_step in steps_by_name[
                rng.choice(list(probabilities), p=list(probabilities.values()))
            ].items():
                start_time = time.monotonic()
                try:
                    seed, rows = run_step()
                except shapedex.Error as error:
                    self.errors.append(f"{operation}: {error!r}")
                    break
                self.calls.append(Call(operation, start_time, time.monotonic(), seed, rows))

    def add_batch(self) -> tuple[int, list]:
        seed = next(self.seeds)
        timestamps = self.timestamps_by_seed[seed] = BatchTimestamps(time.monotonic())
        report = self.shapes.add_series(
            generate_series(seed, BATCH_SIZE), [f"{seed} {index}" for index in range(BATCH_SIZE)]
        )
        timestamps.add_acknowledged = time.monotonic()
        self.stored_batches.append((seed, report.ids))
        return seed, []

    def delete_batch(self) -> tuple[int, list]:
        seed, ids = self.stored_batches.popleft()
        self.timestamps_by_seed[seed].delete_sent = time.monotonic()
        if (deleted_count := self.shapes.delete(ids)) != BATCH_SIZE:
            self.errors.append(f"delete: expected {BATCH_SIZE} shapes in batch {seed}, got {deleted_count}")
        self.timestamps_by_seed[seed].delete_acknowledged = time.monotonic()
        return seed, []

    def search_shapes(self) -> tuple[int, list]:
        seed = next(self.seeds)
        return seed, [
            (row.shape.name, row.distance, 0) for row in self.shapes.search(generate_series(seed, 1)[0], MATCH_COUNT)
        ]

    def join_probes(self) -> tuple[int, list]:
        return 0, [(row.b.name, row.distance, int(row.a.name)) for row in self.probes.join(self.shapes, MATCH_COUNT)]


def compute_brute_force_distances(queries: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the float64 distance from each query to each series, at the best shift and mirroring."""
    a, b = (raw / raw.mean(axis=1, keepdims=True) - 1 for raw in (queries, series))
    query_spectra, spectra = np.fft.rfft(a)[:, None], np.fft.rfft(b)
    correlation = np.maximum(np.fft.irfft(query_spectra * spectra.conj()), np.fft.irfft(query_spectra * spectra)).max(
        axis=2
    )
    return np.sqrt(np.maximum((a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * correlation, 0) / SERIES_LENGTH)


def is_result_correct(call: Call, timestamps_by_seed: dict[int, BatchTimestamps]) -> bool:
    """Check that each match could have existed, has its true distance, and that no nearer shape is missing."""
    queries = generate_series(call.seed, PROBE_COUNT if call.operation == "join" else 1)
    distances = {(*map(int, name.split()), query): distance for name, distance, query in call.rows}
    if len(distances) != MATCH_COUNT:
        return False
    for (seed, index, query), distance in distances.items():
        expected = compute_brute_force_distances(queries, generate_series(seed, BATCH_SIZE))[query, index]
        if (
            timestamps_by_seed[seed].add_sent > call.end_time
            or timestamps_by_seed[seed].delete_acknowledged < call.start_time
            or abs(expected - distance) > TOLERANCE
        ):
            return False
    return all(
        (seed, index, query) in distances
        for seed, timestamps in timestamps_by_seed.items()
        if timestamps.add_acknowledged < call.start_time and timestamps.delete_sent > call.end_time
        for query, index in np.argwhere(
            compute_brute_force_distances(queries, generate_series(seed, BATCH_SIZE))
            < max(distances.values()) - TOLERANCE
        )
    )


def kill_periodically(server: ServerProcess, seconds: float, kill_count: int) -> None:
    """Kill and restart `server` `kill_count` times, evenly over `seconds`."""
    for _ in range(kill_count):
        time.sleep(seconds / (kill_count + 1))
        server.kill()
        server.start()
    time.sleep(seconds / (kill_count + 1))


class Workload:
    """The clients of `server`, which together maintain `options.shapes` shapes in its store."""

    def __init__(self, server: ServerProcess, options: argparse.Namespace) -> None:
        self.server, self.timestamps_by_seed, seeds = server, dict[int, BatchTimestamps](), itertools.count(1)
        with server.connect() as db:
            db.create_collection("shapes", SERIES_LENGTH)
            probes = db.create_collection("probes", SERIES_LENGTH)
            probes.add_series(generate_series(0, PROBE_COUNT), map(str, range(PROBE_COUNT)))
        batch_count = math.ceil(options.shapes / BATCH_SIZE / options.clients)
        with ThreadPoolExecutor(options.clients) as pool:
            connections = [server.connect(timeout=CALL_TIMEOUT_SECONDS) for _ in range(options.clients)]
            self.clients = list(
                pool.map(lambda db: Client(db, seeds, self.timestamps_by_seed, batch_count), connections)
            )
        self.clients[0].search_shapes()
        self.clients[0].join_probes()  # Loads the index, which every write then updates.

    @property
    def calls(self) -> list[Call]:
        return [call for client in self.clients for call in client.calls]

    @contextmanager
    def run_clients(self, probabilities: dict[str, float]) -> Iterator[None]:
        stop_event = threading.Event()
        with ThreadPoolExecutor(len(self.clients)) as pool:
            futures = [pool.submit(client.run_steps, probabilities, stop_event) for client in self.clients]
            try:
                yield
            finally:
                stop_event.set()
        for future in futures:
            future.result()

    def print_throughput(self, title: str) -> float:
        """Print the throughput and latency of each operation, and return the writes per second."""
        calls = self.calls
        seconds = max(call.end_time for call in calls) - min(call.start_time for call in calls)
        print(f"\n{title}: {len(self.clients)} clients for {seconds:.0f} s")
        print(f"{'':8}{'calls':>9}{'per second':>12}{'p50 ms':>9}{'p99 ms':>9}")
        for operation in sorted({call.operation for call in calls}):
            latencies = [1000 * (call.end_time - call.start_time) for call in calls if call.operation == operation]
            p50, p99 = np.percentile(latencies, [50, 99])
            print(f"{operation:8}{len(latencies):9,}{len(latencies) / seconds:12,.1f}{p50:9,.1f}{p99:9,.1f}")
        return sum(call.operation in ("add", "delete") for call in calls) / seconds

    def check_durability(self) -> list[bool]:
        """Kill the server once more, and compare its store with the acknowledged writes."""
        self.server.kill()
        self.server.start()
        stored = Counter(shape.name for shape in self.clients[0].shapes.shapes())
        seeds = [seed for seed, timestamps in self.timestamps_by_seed.items() if timestamps.delete_sent == math.inf]
        expected = Counter(f"{seed} {index}" for seed in seeds for index in range(BATCH_SIZE))
        errors = [error for client in self.clients for error in client.errors]
        return [
            print_check(not errors, f"{len(errors)} calls failed {errors[:3] or ''}"),
            print_check(
                stored == expected,
                f"of {len(self.timestamps_by_seed):,} batches, {(expected - stored).total()} shapes were lost and "
                f"{(stored - expected).total()} duplicated or restored",
            ),
        ]


def print_check(has_passed: bool, description: str) -> bool:
    print("ok  " if has_passed else "FAIL", description, flush=True)
    return has_passed


def run_mixed_job(options: argparse.Namespace) -> list[bool]:
    with run_server() as server:
        workload = Workload(server, options)
        with workload.run_clients(MIXED_PROBABILITIES):
            kill_periodically(server, options.seconds, options.kills)
        workload.print_throughput(f"Mixed, with {options.kills} kills")
        checks, sample = workload.check_durability(), []
    for operation, sample_size in SAMPLE_SIZES.items():
        queries = sorted(
            (call for call in workload.calls if call.operation == operation), key=lambda call: call.start_time
        )
        sample += queries[:: math.ceil(len(queries) / sample_size) or 1]
    correct_count = sum(is_result_correct(call, workload.timestamps_by_seed) for call in sample)
    description = f"{correct_count} of {len(sample)} sampled results equal brute force"
    return [*checks, print_check(correct_count == len(sample) > 0, description)]


def run_writes_job(options: argparse.Namespace) -> list[bool]:
    if options.baseline:
        with run_server(options.baseline) as server:
            with (workload := Workload(server, options)).run_clients(WRITE_PROBABILITIES):
                time.sleep(BASELINE_SECONDS)
            baseline_rate = workload.print_throughput(f"Writes to {options.baseline}")
    with run_server() as server:
        process, workload, samples = psutil.Process(server.process.pid), Workload(server, options), []
        with workload.run_clients(WRITE_PROBABILITIES):
            while sum(len(client.calls) for client in workload.clients) < options.batches or len(samples) < 10:
                time.sleep(0.25)
                samples.append(process.memory_info().rss / 2**20)
        rate, checks = workload.print_throughput("Writes"), workload.check_durability()
    medians = [np.median(tenth) for tenth in np.array_split(samples, 10)]
    description = f"the median memory in each tenth of the run was {', '.join(f'{value:.0f}' for value in medians)} MiB"
    # The first tenths include the filling of DuckDB's caches, which have fixed sizes.
    checks.append(print_check(np.mean(medians[-2:]) <= np.mean(medians[2:4]) * (1 + MAX_MEMORY_GROWTH), description))
    if options.baseline:
        ratio = rate / baseline_rate
        checks.append(print_check(ratio >= MIN_SPEEDUP, f"write throughput is {ratio:.1f} times the baseline's"))
    return checks


def main() -> None:
    jobs, parser = {"mixed": run_mixed_job, "writes": run_writes_job}, make_parser(__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--shapes", type=int, default=16_000, help="the size of the collection")
    parser.add_argument("--seconds", type=float, default=20, help="mixed: the duration, without the restarts")
    parser.add_argument("--kills", type=int, default=4, help="mixed: the number of kills")
    parser.add_argument("--batches", type=int, default=10_000, help="writes: the number of adds and deletes")
    parser.add_argument("--baseline", type=Path, help="writes: the root of another checkout")
    options = parse_job_arguments(parser, jobs)
    checks = [check for job in options.jobs for check in jobs[job](options)]
    sys.exit(not all(checks))


if __name__ == "__main__":
    main()
