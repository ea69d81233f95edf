"""An upper bound on the circular cross-correlation of two series, from their first 15 harmonics.

Let θ = 2π * lag / length and f(θ) = Σ Re(c_k exp(ikθ)), where c_k is the cross-spectrum at harmonic k and c_0 is the
product of the norms of the higher harmonics. By the Cauchy-Schwarz inequality,

    f(θ) - 2 c_0 <= correlation(lag) <= f(θ).

`cross_spectrum` is `(64,)` float32: the real and the imaginary parts of c for side 0 (unmirrored), then for side 1
(mirrored).
"""

from functools import cache

import numpy as np

from shapedex_server.runtime.jit import compile_inline
from shapedex_server.runtime.simd import (
    WIDTH,
    Scalar,
    Vector,
    allocate_aligned,
    broadcast_scalar,
    compute_sqrt,
    load_vector,
    reduce_sum,
    reverse_lanes,
    select_max,
    store_vector,
)

GRID_SIZE = 4 * WIDTH  # f is first evaluated at the angles 2π (cell + 1/2) / GRID_SIZE

type Grid = tuple[Vector, Vector, Vector, Vector]

_SQUARED_ORDERS = (np.arange(WIDTH) ** 2).astype(np.float32)


def _compute_basis(angles: np.ndarray) -> np.ndarray:
    phases = np.arange(WIDTH)[:, None] * angles
    basis = allocate_aligned((WIDTH, 2, len(angles)))
    basis[:, 0], basis[:, 1] = np.cos(phases), np.sin(phases)
    return basis


_QUADRANT_BASIS = _compute_basis(2 * np.pi * (np.arange(WIDTH) + 0.5) / GRID_SIZE)


@cache
def compute_lag_basis(length: int) -> np.ndarray:
    """Return `(16, 2, length + 16)` float32: cos kθ and sin kθ at each lag of a series of `length` samples."""
    return _compute_basis(2 * np.pi * np.arange(length + WIDTH) / length)


@compile_inline
def compute_cross_spectrum(
    left: np.ndarray, a: int, right: np.ndarray, b: int, cross_spectrum: np.ndarray
) -> tuple[Scalar, Scalar]:
    """Fill `cross_spectrum` from the harmonics `left[a]` and `right[b]`.

    Return the sum of the two series' mean squares, and Σ k² |c_k| >= |f''|.
    """
    a_real, a_imag = load_vector(left, 2 * a * WIDTH), load_vector(left, (2 * a + 1) * WIDTH)
    b_real, b_imag = load_vector(right, 2 * b * WIDTH), load_vector(right, (2 * b + 1) * WIDTH)
    store_vector(cross_spectrum, 0, a_real * b_real + a_imag * b_imag)
    store_vector(cross_spectrum, WIDTH, a_real * b_imag - a_imag * b_real)
    store_vector(cross_spectrum, 2 * WIDTH, a_real * b_real - a_imag * b_imag)
    store_vector(cross_spectrum, 3 * WIDTH, a_real * b_imag + a_imag * b_real)
    a_power, b_power = a_real * a_real + a_imag * a_imag, b_real * b_real + b_imag * b_imag
    return reduce_sum(a_power + b_power), reduce_sum(compute_sqrt(a_power * b_power) * load_vector(_SQUARED_ORDERS, 0))


@compile_inline
def evaluate_grid(cross_spectrum: np.ndarray, side: int) -> Grid:
    """Return f of `side` at the grid angles, in order. Symmetry determines three quadrants from the first."""
    real, imag = 2 * side * WIDTH, (2 * side + 1) * WIDTH
    even_cos = odd_cos = even_sin = odd_sin = broadcast_scalar(0)
    for k in range(0, WIDTH, 2):
        even_cos += broadcast_scalar(cross_spectrum[real + k]) * load_vector(_QUADRANT_BASIS, 2 * k * WIDTH)
        even_sin += broadcast_scalar(cross_spectrum[imag + k]) * load_vector(_QUADRANT_BASIS, (2 * k + 1) * WIDTH)
        odd_cos += broadcast_scalar(cross_spectrum[real + k + 1]) * load_vector(_QUADRANT_BASIS, (2 * k + 2) * WIDTH)
        odd_sin += broadcast_scalar(cross_spectrum[imag + k + 1]) * load_vector(_QUADRANT_BASIS, (2 * k + 3) * WIDTH)
    cos, sin, opposite_cos, opposite_sin = (
        even_cos + odd_cos,
        even_sin + odd_sin,
        even_cos - odd_cos,
        even_sin - odd_sin,
    )
    return cos - sin, reverse_lanes(opposite_cos + opposite_sin), opposite_cos - opposite_sin, reverse_lanes(cos + sin)


@compile_inline
def compute_lane_maxima(grid: Grid) -> Vector:
    return select_max(select_max(grid[0], grid[1]), select_max(grid[2], grid[3]))


@compile_inline
def select_cells(grid: Grid, min_value: float) -> int:
    """Return a 64-bit mask of the cells of `grid` in which f >= `min_value`."""
    low = broadcast_scalar(min_value)
    return (low <= grid[0]) | (low <= grid[1]) << WIDTH | (low <= grid[2]) << 2 * WIDTH | (low <= grid[3]) << 3 * WIDTH


@compile_inline
def evaluate_lags(cross_spectrum: np.ndarray, side: int, lag_basis: np.ndarray, first_lag: int) -> Vector:
    """Return f of `side` at 16 consecutive lags from `first_lag`. `lag_basis` is from `compute_lag_basis`."""
    real, imag, stride = 2 * side * WIDTH, (2 * side + 1) * WIDTH, lag_basis.shape[2]
    cos = sin = broadcast_scalar(0)
    for k in range(WIDTH):
        cos += broadcast_scalar(cross_spectrum[real + k]) * load_vector(lag_basis, 2 * k * stride + first_lag)
        sin += broadcast_scalar(cross_spectrum[imag + k]) * load_vector(lag_basis, (2 * k + 1) * stride + first_lag)
    return cos - sin
