"""Permutational multivariate analysis of variance (Anderson 2001), overall and between each pair of groups."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from shapedex_server.runtime.execution import Executor
from shapedex_server.runtime.jit import compile_kernel

_DISTANCES_PER_TASK = 1 << 26
_INDICES_PER_TASK = 1 << 20
_TIE_TOLERANCE = 1e-9  # Equivalent permutations yield sums that differ by rounding.


class PermanovaResult(NamedTuple):
    f_statistic: float
    r_squared: float
    p_value: float


def run_permanova(
    squared_distances: np.ndarray, groups: np.ndarray, permutation_count: int, seed: int, executor: Executor
) -> PermanovaResult:
    """Test whether groups differ.

    Args:
        squared_distances: A symmetric `(n, n)` float64 matrix.
        groups: Each row's group index. Every index up to the maximum must occur.
        permutation_count: The number of random permutations of `groups`.
        seed: Determines the permutations.
        executor: Runs the permutations.
    """
    batches = _split_permutations(groups, permutation_count, np.random.default_rng(seed))
    sums = executor.map(lambda batch: _sum_permuted(squared_distances, groups, *batch), batches, "permuting")
    return _summarize_test(squared_distances, groups, np.concatenate(sums))


def run_pairwise_permanova(
    squared_distances: np.ndarray, groups: np.ndarray, permutation_count: int, seed: int, executor: Executor
) -> dict[tuple[int, int], PermanovaResult]:
    """Return `run_permanova` for each pair of group indices, on the rows of those two groups."""

    def run_pair_test(pair: tuple[int, int]) -> PermanovaResult:
        rows = np.flatnonzero((groups == pair[0]) | (groups == pair[1]))
        matrix, pair_groups, sums = squared_distances[np.ix_(rows, rows)], (groups[rows] == pair[1]).astype(int), []
        for batch in _split_permutations(pair_groups, permutation_count, np.random.default_rng([seed, *pair])):
            executor.cancellation.raise_if_cancelled()
            sums.append(_sum_permuted(matrix, pair_groups, *batch))
        return _summarize_test(matrix, pair_groups, np.concatenate(sums))

    pairs = list(combinations(range(groups.max() + 1), 2))
    return dict(zip(pairs, executor.map(run_pair_test, pairs, "testing pairs of groups"), strict=True))


def _split_permutations(
    groups: np.ndarray, permutation_count: int, rng: np.random.Generator
) -> list[tuple[int, np.random.Generator]]:
    """Return a permutation count and a generator for each task. They do not depend on the number of workers."""
    size = max(1, min(_DISTANCES_PER_TASK // len(groups) ** 2, _INDICES_PER_TASK // len(groups)))
    counts = np.diff([*range(0, permutation_count, size), permutation_count]).tolist()
    return list(zip(counts, rng.spawn(len(counts)), strict=True))


def _sum_permuted(
    squared_distances: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    return _sum_within_groups(squared_distances, rng.permuted(np.tile(groups, (count, 1)), axis=1), np.bincount(groups))


def _summarize_test(squared_distances: np.ndarray, groups: np.ndarray, permuted_sums: np.ndarray) -> PermanovaResult:
    """The total sum of squares is constant, so a greater F is equivalent to a smaller within-group sum."""
    sizes, total_sum = np.bincount(groups), squared_distances.sum() / (2 * len(groups))
    [within_sum] = _sum_within_groups(squared_distances, np.tile(groups, (1, 1)), sizes)
    extreme_count = np.count_nonzero(permuted_sums <= within_sum * (1 + _TIE_TOLERANCE))
    with np.errstate(divide="ignore", invalid="ignore"):  # Groups of identical shapes have a sum of 0.
        f_statistic = (total_sum - within_sum) / (len(sizes) - 1) / (within_sum / (len(groups) - len(sizes)))
        return PermanovaResult(f_statistic, 1 - within_sum / total_sum, (extreme_count + 1) / (len(permuted_sums) + 1))


@compile_kernel
def _sum_within_groups(squared_distances: np.ndarray, assignments: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the within-group sum of squares for each row of `assignments`, which has a group index for each shape."""
    sums, members = np.zeros(len(assignments)), np.empty((len(sizes), assignments.shape[1]), np.uint32)
    for index in range(len(assignments)):
        counts = np.zeros(len(sizes), np.int64)
        for row, group in enumerate(assignments[index]):
            distances, earlier_rows, total = squared_distances[row], members[group], 0.0
            for member in range(counts[group]):
                total += distances[earlier_rows[member]]
            sums[index] += total / sizes[group]
            earlier_rows[counts[group]] = row
            counts[group] += 1
    return sums
