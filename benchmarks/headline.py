"""Exact search, batch search and all close pairs, against a k-d tree. It needs no data and no further package.

The baseline indexes Fourier magnitudes, whose distance is a lower bound, and verifies candidates with an FFT.
"""

import argparse
from functools import partial

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

from harness import format_duration, measure_interleaved, measure_seconds, open_temporary_store, print_row

LENGTH, FAMILY_COUNT, HARMONIC_COUNT = 256, 1400, 16
K, QUERY_COUNT = 10, 200
TOLERANCE = 1e-5  # of a distance in float32


def generate_series(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `(count, LENGTH)` radii: smooth variations of random families, each at a random rotation."""
    orders = np.arange(1, 25)
    families = rng.normal(0, 0.08, (FAMILY_COUNT, len(orders), 2)) @ (1, 1j) / orders
    harmonics = families[rng.integers(FAMILY_COUNT, size=count)]
    harmonics += rng.normal(0, 0.008, (count, len(orders), 2)) @ (1, 1j) / orders
    harmonics *= np.exp(2j * np.pi * orders * rng.integers(LENGTH, size=(count, 1)) / LENGTH)
    spectra = np.c_[np.ones(count), harmonics / 2].astype(np.complex64)
    return fft.irfft(spectra, LENGTH, norm="forward")


class TreeBaseline:
    def __init__(self, series: np.ndarray) -> None:
        self.spectra, self.energies, keys = self.compute_features(series)
        self.tree = KDTree(keys)

    @staticmethod
    def compute_features(series: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        normalized = series / series.mean(axis=1, keepdims=True) - 1
        spectra = fft.rfft(normalized, norm="forward")
        return spectra, (normalized**2).mean(axis=1), np.sqrt(2) * np.abs(spectra[:, 1 : HARMONIC_COUNT + 1])

    def compute_distances(self, spectra: np.ndarray, energies: np.ndarray, rows: np.ndarray) -> np.ndarray:
        products = np.stack([self.spectra[rows] * spectra.conj(), self.spectra[rows] * spectra])
        correlations = fft.irfft(products, LENGTH, norm="forward", workers=-1 if len(rows) > 1000 else 1)
        return np.sqrt(np.maximum(self.energies[rows] + energies - 2 * correlations.max(axis=(0, 2)), 0))

    def search_many(self, queries: np.ndarray) -> np.ndarray:
        """Return the `(n, K)` distances from each of `queries` to its nearest series."""
        (spectra, energies, keys), workers = self.compute_features(queries), -1 if len(queries) > 1 else 1
        features, first_rows = (
            list(zip(spectra, energies, strict=True)),
            self.tree.query(keys, 2 * K, workers=workers)[1],
        )
        radii = [
            np.sort(self.compute_distances(*query, rows))[K - 1]
            for query, rows in zip(features, first_rows, strict=True)
        ]
        candidates = self.tree.query_ball_point(keys, np.add(radii, TOLERANCE), workers=workers)
        return np.array(
            [
                np.sort(self.compute_distances(*query, rows))[:K]
                for query, rows in zip(features, candidates, strict=True)
            ]
        )

    def count_pairs(self, threshold: float) -> int:
        pairs = self.tree.query_pairs(threshold, output_type="ndarray")
        return sum(
            int((self.compute_distances(self.spectra[a], self.energies[a], b) <= threshold).sum())
            for a, b in (chunk.T for chunk in np.array_split(pairs, len(pairs) // 10_000 + 1))
        )


def main(count: int) -> None:
    series = generate_series(count + QUERY_COUNT, np.random.default_rng(0))
    series, queries = series[:count], series[count:]
    baseline = TreeBaseline(series)
    with open_temporary_store() as db:
        collection = db.create_collection("shapes")
        collection.add_series(series)
        expected = baseline.search_many(queries)
        actual = [matches.distances for matches in collection.search_many(list(queries), k=K)]
        np.testing.assert_allclose(actual, expected, atol=TOLERANCE)
        threshold = float(np.quantile(expected[:, 0], 0.05))
        np.testing.assert_allclose(
            len(collection.pairs(threshold=threshold)), baseline.count_pairs(threshold), rtol=0.01
        )
        jobs = {
            f"{QUERY_COUNT} single searches": (
                lambda: [collection.search(query, k=K) for query in queries],
                lambda: [baseline.search_many(query[None]) for query in queries],
            ),
            f"`search_many` of {QUERY_COUNT}": (
                partial(collection.search_many, list(queries), k=K),
                partial(baseline.search_many, queries),
            ),
            "All close pairs": (
                partial(collection.pairs, threshold=threshold),
                partial(baseline.count_pairs, threshold),
            ),
        }
        print_row(f"{count:,} shapes", "shapedex", "k-d tree", "times as fast")
        for name, functions in jobs.items():
            timers = (lambda _, function=function: measure_seconds(function) for function in functions)
            ours, theirs = measure_interleaved(*timers, round_count=3)
            print_row(name, format_duration(ours), format_duration(theirs), f"{theirs / ours:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="the number of shapes")
    main(parser.parse_args().count)
