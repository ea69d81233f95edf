"""The exact distance: the minimum root-mean-square difference over circular shifts and mirroring.

The bounds in `correlation` select the lags that can be optimal. The distance is then summed directly, because deriving
it from the correlation would cancel most of its float32 digits. `side` is 0 for the left series, 1 for its reverse.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.distances import correlation
from shapedex_server.distances.correlation import GRID_SIZE
from shapedex_server.distances.features import Features
from shapedex_server.distances.fourier_coefficients import compute_angle_between
from shapedex_server.runtime.jit import compile_inline
from shapedex_server.runtime.simd import (
    WIDTH,
    broadcast_scalar,
    find_lowest_bit,
    load_vector,
    prefetch_cache_line,
    reduce_max,
    reduce_sum,
    reverse_lanes,
    select_max,
    store_vector,
)

DISTANCE_STEPS_PER_UNIT = 1e7  # the resolution of float32 series: rounding to it makes equal shapes tie and copies 0
ANY_ROTATION = 180.0
ANGLE_TOLERANCE = 1e-3  # degrees by which rounding error may exceed `max_rotation`

type Match = tuple[float, float, int, bool]
"""`(distance, angle, shift, mirrored)`."""

_CORRELATION_TOLERANCE = 4e-6  # float32 error of a correlation, relative to the sum of the two mean squares
_MIRROR_PENALTY = 1e-6  # a symmetric shape matches on both sides, and is reported as not mirrored
_MAX_PREFETCHED_SAMPLES = 256
_NO_MATCH = (np.inf, np.nan, 0, False)


class Comparison(NamedTuple):
    """Two sets of shapes, the invariances of their distance, and one thread's scratch arrays."""

    left: Features
    right: Features
    mirror: bool
    max_rotation: float
    lag_basis: np.ndarray
    cross_spectrum: np.ndarray
    tiled_series: np.ndarray  # a left series twice, then its reverse twice, so that every shift is contiguous
    tiled_rows: np.ndarray  # for each side, the left row that `tiled_series` contains
    lags: np.ndarray  # the candidate lags, as side * length + lag
    upper_bounds: np.ndarray  # on the correlation at each of `lags`


class Invariances(NamedTuple):
    """The transformations under which shapes may match: reflection, and rotation by up to `max_rotation` degrees."""

    mirror: bool = True
    max_rotation: float = ANY_ROTATION

    def make_comparison(self, left: Features, right: Features) -> Comparison:
        """Return the state for comparing rows of `left` with rows of `right`. Each thread needs its own."""
        length = right.series.shape[1]
        return Comparison(
            left,
            right,
            *self,
            lag_basis=correlation.compute_lag_basis(length),
            cross_spectrum=np.empty(4 * WIDTH, np.float32),
            tiled_series=np.empty(4 * length, np.float32),
            tiled_rows=np.array([-1, -1], np.int32),
            lags=np.empty(2 * length, np.int32),
            upper_bounds=np.empty(2 * length + WIDTH, np.float32),
        )


@compile_inline
def round_distance(distance: float) -> float:
    return np.rint(distance * DISTANCE_STEPS_PER_UNIT) / DISTANCE_STEPS_PER_UNIT


@compile_inline
def prefetch_row(comparison: Comparison | None, b: int) -> None:
    """Prefetch the harmonics of right row `b`, which `compare_rows` reads first."""
    if comparison is not None:
        prefetch_cache_line(comparison.right.harmonics, 2 * b * WIDTH)
        prefetch_cache_line(comparison.right.harmonics, (2 * b + 1) * WIDTH)


@compile_inline
def compare_rows(comparison: Comparison, a: int, b: int, limit: float) -> Match:
    """Return the match of left row `a` with right row `b`. Its distance is infinite if it exceeds `limit`.

    `np.roll(series, shift)`, or `np.roll(series[::-1], shift)` if mirrored, aligns the left series with the right one.
    """
    length, spectrum = comparison.right.series.shape[1], comparison.cross_spectrum
    power, max_curvature = correlation.compute_cross_spectrum(
        comparison.left.harmonics, a, comparison.right.harmonics, b, spectrum
    )
    # distance² = power - 2 * correlation, so distance <= limit implies correlation >= (power - limit²) / 2.
    squared_limit = (limit + 1 / DISTANCE_STEPS_PER_UNIT) ** 2
    min_correlation = (power - squared_limit) / 2 - _CORRELATION_TOLERANCE * power
    unmirrored = correlation.evaluate_grid(spectrum, 0)
    mirrored = correlation.evaluate_grid(spectrum, 1) if comparison.mirror else unmirrored
    maxima = select_max(correlation.compute_lane_maxima(unmirrored), correlation.compute_lane_maxima(mirrored))
    # Between two grid angles h apart, f <= max(f at those angles) + max |f''| * h² / 8.
    grid_error = max_curvature * (2 * np.pi / GRID_SIZE) ** 2 / 8
    if not broadcast_scalar(min_correlation - grid_error) <= maxima:
        return _NO_MATCH
    for index in range(0, min(length, _MAX_PREFETCHED_SAMPLES), WIDTH):
        prefetch_cache_line(comparison.right.series, b * length + index)
    if comparison.max_rotation >= ANY_ROTATION:
        # Some lag is within π / length of the peak of f, and there correlation >= f - 2 c_0.
        attained = reduce_max(maxima) - max_curvature * (np.pi / length) ** 2 / 2 - 2 * spectrum[0]
        min_correlation = max(min_correlation, attained - _CORRELATION_TOLERANCE * power)
    lag_count = 0
    for side in range(1 + comparison.mirror):
        cells = correlation.select_cells(mirrored if side else unmirrored, min_correlation - grid_error)
        lag_count = _append_candidate_lags(comparison, a, b, side, cells, min_correlation, lag_count)
    max_mean_square = squared_limit * (1 + _CORRELATION_TOLERANCE)
    best_lag = _find_best_lag(comparison, a, b, lag_count, power, max_mean_square) if lag_count else -1
    if best_lag < 0:
        return _NO_MATCH
    side = int(best_lag >= length)
    lag = best_lag - side * length
    distance = round_distance(_compute_float64_distance(comparison, b, best_lag))
    if distance > limit:
        return _NO_MATCH
    return distance, _compute_angle(comparison, a, b, side, lag), 0 if lag + side == length else lag + side, side == 1


@compile_inline
def _compute_angle(comparison: Comparison, a: int, b: int, side: int, lag: int) -> float:
    phase = complex(comparison.lag_basis[1, 0, lag], comparison.lag_basis[1, 1, lag])
    return compute_angle_between(comparison.left.pose[a], comparison.right.pose[b], phase, side == 1)


@compile_inline
def _append_candidate_lags(
    comparison: Comparison, a: int, b: int, side: int, cells: int, min_correlation: float, lag_count: int
) -> int:
    """Append the allowed lags at which f >= `min_correlation`, and return the new `lag_count`.

    Each such lag is within one grid step of the angle of a cell in the bit mask `cells`.
    """
    length, lag = comparison.right.series.shape[1], 0
    cells |= (cells & 1) << GRID_SIZE - 1 | cells >> GRID_SIZE - 1 & 1  # the first and the last cell overlap
    while cells:
        cell = find_lowest_bit(cells)
        cells &= cells - 1
        lag = max(lag, ((2 * cell - 1) * length + 2 * GRID_SIZE - 1) // (2 * GRID_SIZE))
        while lag <= min((2 * cell + 3) * length // (2 * GRID_SIZE), length - 1):
            bounds, offset = (
                correlation.evaluate_lags(comparison.cross_spectrum, side, comparison.lag_basis, lag),
                lag_count,
            )
            store_vector(comparison.upper_bounds, offset, bounds)
            lanes = (broadcast_scalar(min_correlation) <= bounds) & (1 << min(WIDTH, length - lag)) - 1
            while lanes:
                lane = find_lowest_bit(lanes)
                lanes &= lanes - 1
                if (
                    comparison.max_rotation >= ANY_ROTATION
                    or abs(_compute_angle(comparison, a, b, side, lag + lane))
                    <= comparison.max_rotation + ANGLE_TOLERANCE
                ):
                    comparison.upper_bounds[lag_count] = comparison.upper_bounds[offset + lane]
                    comparison.lags[lag_count] = side * length + lag + lane
                    lag_count += 1
            lag += WIDTH
    return lag_count


@compile_inline
def _tile_left_series(comparison: Comparison, a: int, side: int) -> None:
    series, tiled, length = comparison.left.series, comparison.tiled_series, comparison.left.series.shape[1]
    first_copy, second_copy = 2 * side * length, (2 * side + 1) * length
    for index in range(0, length - WIDTH + 1, WIDTH):
        values = (
            reverse_lanes(load_vector(series, (a + 1) * length - index - WIDTH))
            if side
            else load_vector(series, a * length + index)
        )
        store_vector(tiled, first_copy + index, values)
        store_vector(tiled, second_copy + index, values)
    for index in range(length - length % WIDTH, length):
        tiled[first_copy + index] = tiled[second_copy + index] = series[a, length - 1 - index if side else index]
    comparison.tiled_rows[side] = a


@compile_inline
def _get_tile_offset(length: int, candidate_lag: int) -> int:
    """Return the offset in `tiled_series` of the left series at `candidate_lag`, which is `side * length + lag`."""
    return (length if candidate_lag < length else 4 * length - 1) - candidate_lag


@compile_inline
def _find_best_lag(comparison: Comparison, a: int, b: int, lag_count: int, power: float, max_mean_square: float) -> int:
    """Return the candidate lag with the minimum mean square difference, or -1 if all exceed `max_mean_square`.

    Mean square >= `power` - 2 * upper bound, so the lag with the highest bound is tested first and prunes most others.
    """
    length, upper_bounds, lags = comparison.right.series.shape[1], comparison.upper_bounds, comparison.lags
    for side in range(int(lags[0] >= length), int(lags[lag_count - 1] >= length) + 1):
        if comparison.tiled_rows[side] != a:
            _tile_left_series(comparison, a, side)
    if lag_count == 1:
        return lags[0]
    first_index = 0
    for index in range(lag_count):
        first_index = index if upper_bounds[index] > upper_bounds[first_index] else first_index
    best_score, best_lag = max_mean_square, -1
    for step in range(-1, lag_count):
        index = first_index if step < 0 else step
        if step == first_index or power * (1 - 2 * _CORRELATION_TOLERANCE) - 2 * upper_bounds[index] > best_score:
            continue
        score = _compute_mean_square(comparison, b, _get_tile_offset(length, lags[index]))
        score += (lags[index] >= length) * _MIRROR_PENALTY * (score + _MIRROR_PENALTY**2)
        if score < best_score or (score == best_score and lags[index] < best_lag):
            best_score, best_lag = score, lags[index]
        if best_score == 0 and best_lag <= lags[max(step, 0)]:
            break
    return best_lag


@compile_inline
def _compute_mean_square(comparison: Comparison, b: int, offset: int) -> float:
    left, right, length = comparison.tiled_series, comparison.right.series, comparison.right.series.shape[1]
    vectorized_length = length - length % (2 * WIDTH)
    even_sum = odd_sum = broadcast_scalar(0)
    for index in range(0, vectorized_length, 2 * WIDTH):
        difference = load_vector(left, offset + index) - load_vector(right, b * length + index)
        even_sum += difference * difference
        difference = load_vector(left, offset + index + WIDTH) - load_vector(right, b * length + index + WIDTH)
        odd_sum += difference * difference
    total = np.float64(reduce_sum(even_sum + odd_sum))
    for index in range(vectorized_length, length):
        total += (left[offset + index] - right[b, index]) ** 2
    return total / length


@compile_inline
def _compute_float64_distance(comparison: Comparison, b: int, candidate_lag: int) -> float:
    length, total = comparison.right.series.shape[1], 0.0
    offset = _get_tile_offset(length, candidate_lag)
    for index in range(length):  # an unsigned index has no wraparound check, which would prevent vectorisation
        left, right = comparison.tiled_series[np.uintp(offset + index)], comparison.right.series[b, index]
        total += (np.float64(left) - np.float64(right)) ** 2
    return np.sqrt(total / length)
