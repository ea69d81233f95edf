"""The cost of each interface over the Python call: SQL table functions, the row encoding and pagination.

python benchmarks/interfaces.py [--count 100000]
"""

import argparse
import secrets
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

import shapedex
from shapedex_proto.common.wire import Endpoint
from shapedex_proto.v1 import rows_pb2 as rows
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.rpc.config import Config
from shapedex_server.rpc.server import Server


def make_series(count: int) -> np.ndarray:
    """Return smooth radial series in clusters of about twenty."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 256, endpoint=False)
    basis = np.concatenate([[np.cos(k * angles) / k, np.sin(k * angles) / k] for k in range(2, 10)])
    centres = rng.normal(0, 0.2, (count // 20, len(basis)))
    weights = centres[rng.integers(len(centres), size=count)] + rng.normal(0, 0.02, (count, len(basis)))
    return np.exp(weights @ basis).astype(np.float32)


def compare_calls(label: str, baseline: Callable[[], Any], *candidates: Callable[[], Any], repeat: int = 5) -> None:
    """Print the median time of `baseline` and of each of `candidates`, which run alternately, and the ratios."""
    seconds = np.zeros((repeat + 1, 1 + len(candidates)))
    for iteration, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        (baseline, *candidates)[index]()
        seconds[iteration, index] = time.perf_counter() - start
    base, *others = np.median(seconds[1:], axis=0)
    print(f"| {label} | {base * 1e3:.3g} ms |", *(f"{each * 1e3:.3g} ms, {each / base:.2f}× |" for each in others))


def measure_sql(db: shapedex.Database, count: int) -> None:
    shapes, connection, query_count = db.collection("shapes"), duckdb.connect(), count // 10
    db.register_functions(connection)
    jobs: dict[str, tuple[Callable[[], Any], str]] = {
        f"LATERAL `search_shapes`, {query_count:,} rows": (
            lambda: shapes.search_many(shapes.shapes(f"id <= {query_count}"), k=10),
            f"SELECT s.id, m.id, m.distance FROM read_shapes('shapes', filter := 'id <= {query_count}') s, "
            "search_shapes('shapes', s.id, k := 10) m",
        ),
        "`find_pairs`, k = 1,000": (lambda: shapes.pairs(k=1000), "FROM find_pairs('shapes', k := 1000)"),
        "`find_motifs`": (lambda: shapes.motifs(), "FROM find_motifs('shapes')"),
        "`join_shapes`, k = 1,000": (
            lambda: shapes.join("other", k=1000),
            "FROM join_shapes('shapes', 'other', k := 1000)",
        ),
        "`read_shapes`": (lambda: shapes.shapes().__arrow_c_stream__(), "FROM read_shapes('shapes')"),
    }
    print("| job | Python, and `SELECT 1` | `db.sql` | own connection |\n| --- | --- | --- | --- |")
    for label, (call, text) in jobs.items():
        compare_calls(
            label,
            lambda call=call: (call(), db.sql("SELECT 1")),
            lambda text=text: db.sql(text),
            lambda text=text: connection.sql(text).to_arrow_table(),
        )


def measure_grpc(db: shapedex.Database, count: int) -> None:
    def search_shape(encoding: rows.Encoding) -> None:
        db.transport.call("Search", api.SearchRequest(collection="shapes", query={"shape_id": 7}, encoding=encoding))

    shapes = db.collection("shapes")
    last_token = shapes.shapes(page_size=count - 100).next_page_token
    print("\n| job, over gRPC | baseline | candidate |\n| --- | --- | --- |")
    compare_calls(
        "Top 10: packed, rows",
        lambda: search_shape(rows.ENCODING_PACKED),
        lambda: search_shape(rows.ENCODING_ROWS),
        repeat=500,
    )
    compare_calls(
        "A page of 100: first, last",
        lambda: shapes.shapes(page_size=100),
        lambda: shapes.shapes(page_size=100, page_token=last_token),
        repeat=200,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="shapes in each of the two collections")
    count, token = parser.parse_args().count, secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as directory:
        path, series = Path(directory, "store.duckdb"), make_series(2 * count)
        with shapedex.connect(path) as db:
            metadata = {"species": [f"species {row % 50}" for row in range(count)]}
            db.create_collection("shapes").add_series(series[:count], metadata=metadata)
            db.create_collection("other").add_series(series[count:])
            measure_sql(db, count)
        server = Server(path, Config(Endpoint("127.0.0.1", 0), token))
        try:
            with shapedex.connect(server.url, token) as db:
                measure_grpc(db, count)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
