"""Measure the recall and the speed of elastic search among warped outlines. Run it on an idle machine."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import shapedex
from harness import import_evaluation_module, make_parser, measure_seconds_per_item, open_temporary_store

K = 10
ROUND_COUNT = 5
WARP_STD = 0.1  # The standard deviation of each coefficient of the quadratic map, for outlines of unit radius.
BATCH_SIZE = 5000


def generate_warped_outlines(base_outlines: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `(count, 512, 2)` outlines, each a random one of `base_outlines` under a random quadratic map."""
    outlines = base_outlines[rng.integers(len(base_outlines), size=count), ::2]
    outlines -= outlines.mean(1, keepdims=True)
    outlines /= np.sqrt((outlines**2).sum(2).mean(1))[:, None, None]
    x, y = outlines[..., 0], outlines[..., 1]
    return outlines + np.stack([x, y, x * x / 2, x * y / 2, y * y / 2], axis=2) @ rng.normal(0, WARP_STD, (count, 5, 2))


def report_recall(collection: shapedex.Collection, queries: np.ndarray) -> None:
    def find_neighbour_ids(shortlist: int | None) -> list[set[int]]:
        results = collection.search_many(list(queries), k=K, metric="elastic", shortlist=shortlist)
        return [{match.shape.id for match in result} for result in results]

    expected_ids = find_neighbour_ids(len(collection))
    for shortlist in (100, None, 2000):
        hit_count = sum(map(len, map(set.intersection, find_neighbour_ids(shortlist), expected_ids, strict=True)))
        print(f"shortlist {shortlist or 'by default'}: recall {hit_count / (K * len(queries)):.1%} at rank {K}")


def report_speed(
    collection: shapedex.Collection, search_baseline: Callable, batches: list[tuple[np.ndarray, np.ndarray]]
) -> None:
    for metric in ("elastic", "dtw"):
        search = partial(collection.search, k=K, metric=metric)
        search(batches[0][0][0])
        durations = [
            (measure_seconds_per_item(search, outlines), measure_seconds_per_item(search_baseline, series))
            for outlines, series in batches
        ]
        milliseconds, baseline_milliseconds = np.median(durations, axis=0) * 1000
        ratio = np.median(np.divide(*np.transpose(durations)))
        print(f"{metric}: {milliseconds:.2f} ms a search; k-d tree {baseline_milliseconds:.2f} ms; ratio {ratio:.1f}")


def main(data: Path, source: str, count: int, queries: int) -> None:
    baselines, workloads = (import_evaluation_module(data, name) for name in ("baselines", "workloads"))

    def compute_series(outlines: np.ndarray) -> np.ndarray:
        resampled = np.array([workloads.resample_outline(outline, 256) for outline in outlines])
        return baselines.normalize_series(workloads.compute_radius_series(resampled), "mean")

    base_outlines = workloads.load_silhouette_outlines(data / source, dark_foreground=source == "squid_fish")
    generate_outlines = partial(generate_warped_outlines, base_outlines, rng=np.random.default_rng(0))
    with open_temporary_store() as db:
        collection, series = db.create_collection("warped"), []
        for start in range(0, count, BATCH_SIZE):
            outlines = generate_outlines(min(BATCH_SIZE, count - start))
            collection.add_outlines(list(outlines))
            series.append(compute_series(outlines))
        seconds = measure_seconds_per_item(partial(collection.search, metric="elastic"), generate_outlines(1))
        print(f"the first search computed the descriptors of {count:,} outlines in {seconds:.1f} s")
        report_recall(collection, generate_outlines(queries))
        tree = baselines.KdTreeIndex(np.vstack(series))
        batches = [(batch, compute_series(batch)) for batch in map(generate_outlines, [queries] * ROUND_COUNT)]
        report_speed(collection, partial(tree.find_nearest_distances, k=K), batches)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--source", choices=["mpeg7", "squid_fish"], default="mpeg7")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=100)
    main(**vars(parser.parse_args()))
