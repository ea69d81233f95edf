"""Minimum-error SAX words (Xi, Keogh, Wei and Mafra-Neto 2007, section 4.1).

A series is a step function on a circle. A word divides it into equal segments, and a sample that spans two segments
contributes to each in proportion to its overlap, so the word length need not divide the series length.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.runtime.jit import compile_inline, compile_kernel, to_readonly

MAX_ALPHABET = 26

_TIE_TOLERANCE = 1e-6  # relative; shifts a whole segment apart have equal errors, up to rounding
_MIN_DEVIATION = 1e-6  # a normalised series that varies less than this contains only float32 rounding error
_BREAKPOINT_TOLERANCE = 1e-9  # a mean on a breakpoint takes the upper letter, whichever way float64 rounds it


class Words(NamedTuple):
    """One word per series.

    Attributes:
        letters: `(count, word_length)` uint8, from 0.
        shifts: int32, the sample at which each word starts: it encodes `np.roll(series, -shift)`.
        errors: float32, the root-mean-square reconstruction error of the z-scores.
    """

    letters: np.ndarray
    shifts: np.ndarray
    errors: np.ndarray


def compute_breakpoints(alphabet: int) -> np.ndarray:
    """Return the `alphabet - 1` values that divide the standard normal distribution into equiprobable intervals."""
    if not 2 <= alphabet <= MAX_ALPHABET:
        raise InvalidInput(f"`alphabet` must be from 2 to {MAX_ALPHABET}, got {alphabet}")
    return np.array([NormalDist().inv_cdf(index / alphabet) for index in range(1, alphabet)])


def compute_min_error_words(series: np.ndarray, word_length: int, alphabet: int) -> Words:
    """Encode each z-scored series at the shift with the lowest reconstruction error.

    Ties are broken by the lexicographically first word, then by the lowest shift.

    Args:
        series: `(count, length)` normalised series.
        word_length: The number of letters in a word.
        alphabet: The number of distinct letters.
    """
    count, length = series.shape
    if not 1 <= word_length <= length:
        raise InvalidInput(f"`word_length` must be from 1 to the series length, {length}, got {word_length}")
    thresholds = compute_breakpoints(alphabet)
    # A letter is reconstructed as the mean of its interval of the normal distribution.
    letter_values = -np.diff([0.0, *map(NormalDist().pdf, thresholds), 0.0]) * alphabet
    words = Words(np.zeros((count, word_length), np.uint8), np.full(count, -1, np.int32), np.zeros(count, np.float32))
    rows = to_readonly(series.astype(np.float32, copy=False))
    _encode_rows(rows, thresholds - _BREAKPOINT_TOLERANCE, letter_values, *words)
    return words


def to_text(letters: np.ndarray) -> np.ndarray:
    """Return `(count, word_length)` `letters` as a NumPy array of `count` strings such as "abdc"."""
    code_points = np.add(letters, ord("a"), dtype=np.uint32, order="C")
    return code_points.view(f"U{letters.shape[1]}")[:, 0]


def to_letters(words: Sequence[str] | np.ndarray, word_length: int) -> np.ndarray:
    """Return `words`, each of `word_length` characters, as `(count, word_length)` uint8 letters."""
    codes = np.ascontiguousarray(words, f"S{word_length}").view(np.uint8)
    return codes.reshape(-1, word_length) - np.uint8(ord("a"))


@compile_kernel
def _encode_rows(
    series: np.ndarray,
    thresholds: np.ndarray,
    letter_values: np.ndarray,
    letters: np.ndarray,
    shifts: np.ndarray,
    errors: np.ndarray,
) -> None:
    length, word_length = series.shape[1], letters.shape[1]
    # Shifts `period` apart have the same segment boundaries, so their words are rotations of each other.
    period_count = math.gcd(length, word_length)
    period = length // period_count
    prefix_sums, means = np.empty(length + period + 1), np.empty(period)
    reconstructed, squared_errors, tiled_word = np.empty(period), np.empty(period), np.empty(2 * word_length, np.uint8)
    for row in range(len(series)):
        squared_errors[:] = _compute_prefix_sums(series[row], prefix_sums)
        for segment in range(word_length):
            _compute_segment_means(prefix_sums, segment, length, word_length, means)
            _add_squared_errors(means, 1 / word_length, thresholds, letter_values, reconstructed, squared_errors)
        min_error = np.inf
        for squared_error in squared_errors:
            min_error = min(min_error, squared_error)
        for shift in range(period):
            if squared_errors[shift] > min_error + abs(min_error) * 2 * _TIE_TOLERANCE:
                continue
            _encode_tiled_word(prefix_sums, shift, length, thresholds, tiled_word)
            for repeat in range(period_count):
                word, start = tiled_word[repeat * (word_length // period_count) :], shift + repeat * period
                if shifts[row] < 0 or _is_before(word, start, letters[row], shifts[row]):
                    for index in range(word_length):
                        letters[row, index] = word[index]
                    shifts[row], errors[row] = start, math.sqrt(max(squared_errors[shift], 0.0))


@compile_inline
def _compute_prefix_sums(series: np.ndarray, prefix_sums: np.ndarray) -> float:
    """Fill `prefix_sums` with the cyclic prefix sums of the z-scores of `series`, and return their mean square."""
    length, mean, variance = len(series), 0.0, 0.0
    for index in range(length):
        mean += series[index]
    mean /= length
    for index in range(length):
        variance += (series[index] - mean) ** 2
    deviation = math.sqrt(variance / length)
    scale, total = 1 / deviation if deviation > _MIN_DEVIATION * max(1.0, abs(mean)) else 0.0, 0.0
    for index in range(length):
        prefix_sums[index] = total * scale
        total += series[index] - mean
    for index in range(len(prefix_sums) - length):
        prefix_sums[length + index] = prefix_sums[index]  # z-scores sum to zero, so the prefix sums are periodic
    return 1.0 if scale else 0.0


@compile_inline
def _compute_segment_means(
    prefix_sums: np.ndarray, segment: int, length: int, word_length: int, means: np.ndarray
) -> None:
    """Fill `means` with the mean of `segment` at each shift from 0, interpolating boundaries inside a sample."""
    start, end, scale = segment * length, (segment + 1) * length, word_length / length
    start_sums, end_sums = prefix_sums[start // word_length :], prefix_sums[end // word_length :]
    start_fraction, end_fraction = start % word_length / word_length, end % word_length / word_length
    for shift in range(len(means)):
        low = start_sums[shift] + start_fraction * (start_sums[shift + 1] - start_sums[shift])
        high = end_sums[shift] + end_fraction * (end_sums[shift + 1] - end_sums[shift])
        means[shift] = (high - low) * scale


@compile_inline
def _add_squared_errors(
    means: np.ndarray,
    weight: float,
    thresholds: np.ndarray,
    letter_values: np.ndarray,
    reconstructed: np.ndarray,
    squared_errors: np.ndarray,
) -> None:
    """Add one segment's term at each shift: with letter value v, mean((z - v)²) = mean(z²) + v (v - 2 mean(z))."""
    lowest_value = letter_values[0]
    for letter in range(1, len(letter_values)):
        threshold, value = thresholds[letter - 1], letter_values[letter]
        for shift in range(len(means)):
            lower_value = lowest_value if letter == 1 else reconstructed[shift]
            reconstructed[shift] = value if means[shift] >= threshold else lower_value
    for shift in range(len(means)):
        squared_errors[shift] += reconstructed[shift] * (reconstructed[shift] - 2 * means[shift]) * weight


@compile_inline
def _encode_tiled_word(
    prefix_sums: np.ndarray, shift: int, length: int, thresholds: np.ndarray, tiled_word: np.ndarray
) -> None:
    """Write the word at `shift` twice, so that each of its rotations is a slice."""
    word_length, low = len(tiled_word) // 2, prefix_sums[shift]
    for segment in range(word_length):
        index, remainder = divmod(shift * word_length + (segment + 1) * length, word_length)
        high = prefix_sums[index] + remainder / word_length * (prefix_sums[index + 1] - prefix_sums[index])
        mean, letter, low = (high - low) * (word_length / length), 0, high
        for threshold in thresholds:
            letter += mean >= threshold
        tiled_word[segment] = tiled_word[word_length + segment] = letter


@compile_inline
def _is_before(word: np.ndarray, shift: int, other_word: np.ndarray, other_shift: int) -> bool:
    for index in range(len(other_word)):
        if word[index] != other_word[index]:
            return word[index] < other_word[index]
    return shift < other_shift
