"""Measure the partial metric: its speed against the elastic metric, its candidate recall, and its accuracy.

`speed` uses generated outlines, or with `--source` warped copies of a data set. `accuracy` needs the data sets.
"""

import runpy
from functools import partial
from pathlib import Path

import numpy as np

import shapedex
from elastic import generate_warped_outlines
from harness import (
    format_duration,
    import_evaluation_module,
    make_parser,
    measure_interleaved,
    measure_seconds,
    measure_seconds_per_item,
    open_temporary_store,
    print_row,
)

SOURCES = ("arrowheads", "mpeg7", "squid_fish")
K = 10
QUERY_COUNT, ROUND_COUNT = 40, 4
BATCH_SIZE = 5000
BASE_OUTLINE_COUNT, VERTEX_COUNT = 2000, 256
NOISE = 0.004  # of a fragment's vertices, relative to its root-mean-square radius
MAX_SCANNED_PAIRS = 600_000  # bounds the time of the full scans that recall is measured against


def load_evaluation(data: Path) -> dict:
    """Return the names of the evaluation's `accuracy` module, which the benchmark of that name hides from `import`."""
    return runpy.run_path(str(Path(import_evaluation_module(data, "workloads").__file__).with_name("accuracy.py")))


def load_outlines(data: Path, source: str) -> list[np.ndarray]:
    if source == "arrowheads":
        return load_evaluation(data)["load_arrowhead_outlines"]()
    workloads = import_evaluation_module(data, "workloads")
    return list(workloads.load_silhouette_outlines(data / source, dark_foreground=source == "squid_fish"))


def generate_lobed_outlines(rng: np.random.Generator) -> np.ndarray:
    """Return `(count, 512, 2)` star-shaped outlines whose radii have 12 random harmonics."""
    angles, orders = np.linspace(0, 2 * np.pi, 2 * VERTEX_COUNT, endpoint=False), np.arange(2, 14)[:, None]
    harmonics = np.vstack([np.cos(orders * angles), np.sin(orders * angles)]) / np.vstack([orders, orders])
    radii = np.exp(rng.normal(0, 0.25, (BASE_OUTLINE_COUNT, len(harmonics))) @ harmonics)
    return radii[..., None] * np.c_[np.cos(angles), np.sin(angles)]


def generate_fragment(outline: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a rotated, noisy copy of `outline` in which a straight edge replaces 25% to 50% of the vertices."""
    points = np.roll(outline @ (1, 1j), rng.integers(len(outline)))[: int(rng.uniform(0.5, 0.75) * len(outline))]
    noise = np.convolve(rng.normal(size=(len(points), 2)) @ (1, 1j), np.ones(8) / 4, "same")
    points = (points + NOISE * points.std() * noise) * np.exp(2j * np.pi * rng.random())
    return np.c_[points.real, points.imag]


def report_speed(base_outlines: np.ndarray, count: int) -> None:
    rng = np.random.default_rng(0)
    with open_temporary_store() as db:
        collection = db.create_collection("wholes")
        for start in range(0, count, BATCH_SIZE):
            outlines = generate_warped_outlines(base_outlines, min(BATCH_SIZE, count - start), rng)
            collection.add_outlines(list(outlines), names=range(start, start + len(outlines)))
        fragments = [generate_fragment(outline, rng) for outline in outlines[-QUERY_COUNT:]]
        searches = [partial(collection.search, k=K, metric=metric) for metric in ("partial", "elastic")]
        first_seconds, _ = (measure_seconds(partial(search, fragments[0])) for search in searches)
        seconds, elastic_seconds = measure_interleaved(
            *(
                lambda index, s=search: measure_seconds_per_item(s, fragments[index::ROUND_COUNT])
                for search in searches
            ),
            round_count=ROUND_COUNT,
        )
        results = collection.search_many(fragments, k=K, metric="partial")
        accuracy = np.mean([int(each[0].shape.name) == count - len(results) + i for i, each in enumerate(results)])
        scanned = fragments[: max(1, MAX_SCANNED_PAIRS // count)]
        full_scans = collection.search_many(scanned, k=K, metric="partial", shortlist=max(count, K))
        durations = map(format_duration, (first_seconds, seconds, elastic_seconds))
        recalls = (compute_recall(results, full_scans, k) for k in (1, K))
        print_row(f"{count:,}", *durations, f"{seconds / elastic_seconds:.1f}", accuracy, len(scanned), *recalls)


def compute_recall(results: shapedex.Searches, full_scans: shapedex.Searches, k: int) -> float:
    """Return the fraction of the full scans' best `k` matches that `results` have too."""
    pairs = zip(results, full_scans, strict=False)
    return np.mean([np.isin(*([match.shape.id for match in each[:k]] for each in pair)) for pair in pairs])


def report_accuracy(data: Path, source: str) -> None:
    evaluate_retrieval = load_evaluation(data)["evaluate_fragment_retrieval"]
    with open_temporary_store() as db:
        print_row(source, *evaluate_retrieval(db, load_outlines(data, source)).values())


def main(data: Path, job: str, source: str | None, counts: list[int]) -> None:
    if job == "accuracy":
        print_row("outlines", "top-1, 25% missing", "top-1, 50% missing")
        for name in [source] if source else SOURCES:
            report_accuracy(data, name)
        return
    if source:
        resample = import_evaluation_module(data, "workloads").resample_outline
        base_outlines = np.array([resample(outline, 2 * VERTEX_COUNT) for outline in load_outlines(data, source)])
    else:
        base_outlines = generate_lobed_outlines(np.random.default_rng(0))
    print_row("shapes", "first", "partial", "elastic", "ratio", "source first", "scans", "recall@1", f"recall@{K}")
    for count in counts:
        report_speed(base_outlines, count)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("job", nargs="?", choices=["speed", "accuracy"], default="speed")
    parser.add_argument("--source", choices=SOURCES)
    parser.add_argument("--counts", type=int, nargs="+", default=[738, 100_000])
    main(**vars(parser.parse_args()))
