"""Reproduce Figure 15 and Table 4 of the shape motif paper.

Series have 1,024 samples and are z-scored; every method also tries the mirror image. Each size is a prefix of the next.
"""

import math
import time
from collections.abc import Callable
from functools import partial

import numba
import numpy as np
from scipy import fft
from scipy.spatial import KDTree

import shapedex
from harness import import_evaluation_module, make_parser, measure_seconds, open_temporary_store, print_row
from shapedex_server.distances.features import compute_features

SERIES_LENGTH = 1024
FIGURE_XI = 0.5
TABLE_XI_BY_SIZE = {500: 1.0, 1000: 1.0, 2000: 0.5, 4000: 0.3}
SAMPLED_PAIR_COUNTS = {"brute force": 2000, "early abandoning": 20_000}

type PairSet = set[tuple[int, int]]


def to_threshold(xi: float) -> float:
    """Convert the paper's Euclidean distance `xi` to a root-mean-square distance."""
    return xi / math.sqrt(SERIES_LENGTH)


def compute_squared_distances(spectra: np.ndarray, other_spectra: np.ndarray) -> np.ndarray:
    """Return the mean squared differences at the best shift and reflection, from the spectra of z-scored series."""
    correlations = [fft.irfft(spectra * other, workers=-1).max(-1) for other in (other_spectra.conj(), other_spectra)]
    return 2 - 2 * np.maximum(*correlations) / SERIES_LENGTH


def verify_pairs(series: np.ndarray, pairs: np.ndarray, threshold: float) -> PairSet:
    """Return those of the `(n, 2)` index `pairs` whose float64 distance is within `threshold`."""
    spectra, verified = fft.rfft(series), set()
    for chunk in np.array_split(pairs, len(pairs) // 1000 + 1):
        verified |= set(map(tuple, chunk[compute_squared_distances(*spectra[chunk.T]) <= threshold**2].tolist()))
    return verified


def find_true_pairs(series: np.ndarray, threshold: float) -> PairSet:
    """Return all pairs within `threshold` without shapedex. Fourier magnitudes yield a lower bound on the distance."""
    magnitudes = np.abs(fft.rfft(series)[:, 1:17]) * math.sqrt(2) / SERIES_LENGTH
    return verify_pairs(series, KDTree(magnitudes).query_pairs(threshold, output_type="ndarray"), threshold)


@numba.njit(fastmath=True)
def count_close_pairs(series: np.ndarray, pairs: np.ndarray, squared_xi: float, abandon_early: bool) -> int:
    """Sum the squared differences at every shift. With `abandon_early`, test the sum after every 16 samples."""
    pair_count, stride = 0, 16 if abandon_early else SERIES_LENGTH
    for a, b in pairs:
        min_total, query = squared_xi, series[a]
        for candidate in (series[b], series[b, ::-1].copy()):
            doubled = np.concatenate((candidate, candidate))
            for shift in range(SERIES_LENGTH):
                total = np.float32(0)
                for start in range(0, SERIES_LENGTH, stride):
                    left, right = query[start:], doubled[shift + start :]
                    for index in range(stride):
                        total += (left[index] - right[index]) ** 2
                    if total > min_total:
                        break
                min_total = min(min_total, total)
        pair_count += min_total < squared_xi
    return pair_count


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    return min(measure_seconds(function) for _ in range(repeat_count))


def measure_seconds_per_pair(series: np.ndarray, method: str) -> float:
    pairs = np.random.default_rng(0).integers(len(series), size=(SAMPLED_PAIR_COUNTS[method], 2))
    run = partial(count_close_pairs, series.astype(np.float32), pairs, FIGURE_XI**2, method == "early abandoning")
    return measure_min_seconds(run, repeat_count=2) / len(pairs)


def run_fft_brute_force(series: np.ndarray, threshold: float) -> tuple[np.ndarray, PairSet]:
    """Compare each series with all previous ones. Return the cumulative seconds at each row, and the close pairs."""
    start_time, elapsed, candidates = time.perf_counter(), [], []
    spectra = fft.rfft(series.astype(np.float32))
    for b, spectrum in enumerate(spectra):
        for start in range(0, b, 256):
            squared = compute_squared_distances(spectra[start : min(start + 256, b)], spectrum)
            candidates += [(start + a, b) for a in np.flatnonzero(squared <= threshold**2 + 1e-5)]  # float32 tolerance.
        elapsed.append(time.perf_counter() - start_time)
    return np.array(elapsed), verify_pairs(series, np.array(candidates, int).reshape(-1, 2), threshold)


def find_pairs(collection: shapedex.Collection, threshold: float, method: str) -> PairSet:
    return {(int(pair.a.name), int(pair.b.name)) for pair in collection.pairs(threshold=threshold, method=method)}


def create_collection(db: shapedex.Database, name: str, series: np.ndarray) -> shapedex.Collection:
    collection = db.create_collection(name, length=SERIES_LENGTH, normalize="zscore")
    collection.add_series(series, names=map(str, range(len(series))))
    return collection


def count_distance_computations(
    collection: shapedex.Collection, series: np.ndarray, threshold: float
) -> dict[str, int]:
    """Projection reports its count. The forest verifies every pair whose keys are within `threshold`."""
    keys = compute_features(series.astype(np.float32), np.empty(0)).keys
    projection_count = collection.pairs(threshold=threshold, method="projection").checked
    return {"projection": projection_count, "exact": len(KDTree(keys).query_pairs(threshold))}


def format_accuracy(actual: PairSet, expected: PairSet) -> str:
    return f"{len(actual & expected)} of {len(expected)} | {len(actual - expected)}"


def print_figure_15(db: shapedex.Database, series: np.ndarray, sizes: list[int]) -> None:
    threshold = to_threshold(FIGURE_XI)
    print(f"Figure 15, at ξ = {FIGURE_XI}. Times marked * are extrapolated from random pairs, on one thread.\n")
    print_row("shapes", "method", "seconds", "distances", "of all pairs", "true pairs found", "false")
    print_row(*["---"] * 7)
    seconds_per_pair = {method: measure_seconds_per_pair(series, method) for method in SAMPLED_PAIR_COUNTS}
    fft_seconds, fft_pairs = run_fft_brute_force(series, threshold)
    for size in sizes:
        pair_count, expected = math.comb(size, 2), find_true_pairs(series[:size], threshold)
        rows = [
            (method, f"{seconds * pair_count:.3g}*", pair_count, "not run | not run")
            for method, seconds in seconds_per_pair.items()
        ]
        fft_accuracy = format_accuracy({pair for pair in fft_pairs if pair[1] < size}, expected)
        rows.append(("FFT brute force", f"{fft_seconds[size - 1]:.3g}", pair_count, fft_accuracy))
        start_time = time.perf_counter()
        collection = create_collection(db, f"figure_{size}", series[:size])
        add_seconds = time.perf_counter() - start_time
        for method, distance_count in count_distance_computations(collection, series[:size], threshold).items():
            seconds = measure_min_seconds(partial(collection.pairs, threshold=threshold, method=method))
            accuracy = format_accuracy(find_pairs(collection, threshold, method), expected)
            rows.append((method, f"{seconds:.3g}", distance_count, accuracy))
        for method, duration, distance_count, accuracy in rows:
            print_row(
                f"{size:,}", method, duration, f"{distance_count:,}", f"{distance_count / pair_count:.3%}", accuracy
            )
        print_row(f"{size:,}", "(storing and indexing, once)", f"{add_seconds:.3g}", "", "", "", "")
    speedup = fft_seconds[size - 1] / seconds
    print(f"\nAt {size:,} shapes the exact forest is {speedup:,.0f} times as fast as FFT brute force.")


def print_table_4(db: shapedex.Database, samples: list[np.ndarray], sizes: list[int]) -> None:
    print(f"\nTable 4: mean pair counts over {len(samples)} samples.\n")
    print_row("shapes", "ξ", "true", "projection", "recall", "false", "exact forest")
    print_row(*["---"] * 7)
    for size in sizes:
        threshold, counts = to_threshold(TABLE_XI_BY_SIZE[size]), []
        for index, series in enumerate(samples):
            collection = create_collection(db, f"table_{size}_{index}", series[:size])
            expected = find_true_pairs(series[:size], threshold)
            projected, exact = (find_pairs(collection, threshold, method) for method in ("projection", "exact"))
            counts.append([len(expected), len(projected & expected), len(projected - expected), len(exact)])
        means = np.mean(counts, axis=0)
        recall, cells = f"{means[1] / means[0]:.2%}" if means[0] else "no pairs", [f"{mean:.1f}" for mean in means]
        print_row(f"{size:,}", str(TABLE_XI_BY_SIZE[size]), *cells[:2], recall, *cells[2:])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--runs", type=int, default=10, help="the sample count that Table 4 averages over")
    parser.add_argument("--largest", type=int, default=4000, choices=TABLE_XI_BY_SIZE, help="the maximum size")
    arguments = parser.parse_args()
    baselines, workloads = (import_evaluation_module(arguments.data, name) for name in ("baselines", "workloads"))
    sizes = [size for size in TABLE_XI_BY_SIZE if size <= arguments.largest]
    samples = [
        baselines.normalize_series(workloads.sample_motif_paper_series(arguments.largest, seed).astype(float), "zscore")
        for seed in range(arguments.runs)
    ]
    with open_temporary_store() as db:
        print_figure_15(db, samples[0], sizes)
        print_table_4(db, samples, sizes)


if __name__ == "__main__":
    main()
