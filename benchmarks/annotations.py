"""Compare the time of one annotation, and of the next search, among a thousand and among a million shapes."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

import shapedex
from harness import format_duration, make_parser, open_temporary_store, print_row

SMALL_SHAPE_COUNT = 1000
BATCH_SIZE = 50_000
ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)
HARMONICS = np.arange(2, 10)[:, None]


def generate_series(row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `(row_count, 256)` smooth radial series."""
    basis = np.concatenate([np.cos(HARMONICS * ANGLES) / HARMONICS, np.sin(HARMONICS * ANGLES) / HARMONICS])
    return np.exp(rng.normal(0, 0.2, (row_count, len(basis))).astype(np.float32) @ basis.astype(np.float32))


def create_collection(db: shapedex.Database, shape_count: int, rng: np.random.Generator) -> shapedex.Collection:
    collection = db.create_collection("shapes")
    for start in range(0, shape_count, BATCH_SIZE):
        collection.add_series(generate_series(min(BATCH_SIZE, shape_count - start), rng), metadata={"site": "north"})
    return collection


def measure_round(
    collection: shapedex.Collection, shape_id: int, rng: np.random.Generator, clock: Callable[[], float]
) -> dict[str, float]:
    """Annotate `shape_id` in each way, and return the seconds of each step."""
    queries, radii = generate_series(3, rng), generate_series(1, rng)[0]
    outline = radii[:, None] * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    steps = {
        "search": lambda: collection.search(queries[0]),
        "set_metadata": lambda: collection.set_metadata(shape_id, {"species": f"species {shape_id}"}),
        "search after set_metadata": lambda: collection.search(queries[1]),
        "update_outline": lambda: collection.update_outline(shape_id, outline=outline),
        "search after update_outline": lambda: collection.search(queries[2]),
    }
    durations = {}
    for name, run_step in steps.items():
        start_time = clock()
        run_step()
        durations[name] = clock() - start_time
    assert collection.search(outline, k=1)[0].shape.metadata["species"] == f"species {shape_id}"
    return durations


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=1_000_000, help="the number of shapes in the large collection")
    parser.add_argument("--rounds", type=int, default=101)
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for a machine that is not idle")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    shape_counts, durations = (SMALL_SHAPE_COUNT, arguments.count), defaultdict(list)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    with ExitStack() as stack:
        collections = [
            create_collection(stack.enter_context(open_temporary_store()), size, rng) for size in shape_counts
        ]
        for _ in range(arguments.rounds):
            for collection, shape_count in zip(collections, shape_counts, strict=True):
                for name, seconds in measure_round(collection, int(rng.integers(shape_count)) + 1, rng, clock).items():
                    durations[name].append(seconds)
    print_row("median", *(f"{shape_count:,} shapes" for shape_count in shape_counts), "ratio")
    print_row(*["---"] * 4)
    medians = {name: np.median(np.reshape(seconds, (-1, 2)), axis=0) for name, seconds in durations.items()}
    for name, (small, large) in medians.items():
        print_row(name, format_duration(small), format_duration(large), f"{large / small:.2f}")
    # A search takes longer in a larger collection, so the cost of a write to the next search is a ratio too.
    for name in "search after set_metadata", "search after update_outline":
        small, large = medians[name] / medians["search"]
        print_row(f"{name} / search", f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}")


if __name__ == "__main__":
    main()
