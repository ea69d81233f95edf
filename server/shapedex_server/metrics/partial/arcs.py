"""Local descriptors: arcs of an outline, each with a key that is invariant to translation, rotation and scale.

An arc is expanded in orthonormal Legendre polynomials of arc length, with complex coefficients c_k. Its frame is its
centroid c_0, and an axis with the direction of c_1 and the length of the arc's root-mean-square radius. Its key is c_2
to c_9 in that frame, so the distance between two keys is a weighted Procrustes distance between the arcs.

A stored outline has few arcs and a query has many, so each stored arc inside a shared segment has a close query arc.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.runtime.jit import compile_kernel, to_readonly
from shapedex_server.runtime.simd import WIDTH, allocate_aligned, broadcast_scalar, load_vector, store_vector

SAMPLE_COUNT = 256  # of a resampled outline; a power of two
KEY_SIZE = 16
EVEN_KEY_SIZE = KEY_SIZE // 2  # mirroring an arc leaves the first half of its key unchanged, and negates the second

_ORDER_COUNT = 2 + KEY_SIZE // 2
# The grids' sampling error lies mostly in the low orders, and the differences between similar shapes in the high ones.
_ORDER_WEIGHTS = np.maximum(np.arange(_ORDER_COUNT) / 2, 1)
_GOLDEN_FRACTION = 0.382  # offsets the starts of successive arc lengths
_TANGENT_REGULARIZER = 1e-3  # the squared key distance that one grid step along a tangent costs


class ArcGrid(NamedTuple):
    """The arcs at which an outline is described, in ascending order of length.

    Attributes:
        starts: Each arc's first sample.
        lengths: Each arc's number of edges.
        basis_rows: Each arc's first row in `basis`.
        basis: `(rows, 16)` float32: the weight of each of an arc's samples in each coefficient.
    """

    starts: np.ndarray
    lengths: np.ndarray
    basis_rows: np.ndarray
    basis: np.ndarray


def _make_grid(start_counts: dict[int, int]) -> ArcGrid:
    """Return the grid that has, for each arc length in `start_counts`, that many equally spaced starts."""
    basis = allocate_aligned((sum(start_counts) + len(start_counts), WIDTH))
    arcs, first_row = [], 0
    for index, (length, start_count) in enumerate(start_counts.items()):
        root_weights = np.sqrt(np.r_[0.5, np.ones(length - 1), 0.5] / length)[:, None]  # of the trapezoidal rule
        polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, length + 1), _ORDER_COUNT - 1)
        q, r = np.linalg.qr(root_weights * polynomials)
        basis[first_row : first_row + length + 1, :_ORDER_COUNT] = (
            q * np.sign(np.diag(r)) * root_weights * _ORDER_WEIGHTS
        )
        steps = np.arange(start_count) + index * _GOLDEN_FRACTION
        arcs += [(round(step * SAMPLE_COUNT / start_count) % SAMPLE_COUNT, length, first_row) for step in steps]
        first_row += length + 1
    starts, lengths, basis_rows = np.array(arcs).T.copy()
    return ArcGrid(starts, lengths, basis_rows, basis)


STORED_GRID = _make_grid({64: 16, 100: 12, 152: 8, 208: 8})
"""Every segment of at least 5/16 of the perimeter contains one of these arcs."""
STORED_ARC_COUNT = len(STORED_GRID.starts)
_QUERY_LENGTHS, _QUERY_START_COUNT = np.geomspace(46, 240, 16).round().astype(int), 128
QUERY_GRID = _make_grid(dict.fromkeys(_QUERY_LENGTHS.tolist(), _QUERY_START_COUNT))


class Arcs(NamedTuple):
    """The arcs of several outlines: `(outlines, arcs, 16)` float32 `keys`, and `(outlines, arcs)` complex64 frames."""

    keys: np.ndarray
    centroids: np.ndarray
    axes: np.ndarray


def compute_arcs(outlines: np.ndarray, grid: ArcGrid, mask: np.ndarray | bool = True) -> Arcs:
    """Describe `(count, 256)` complex64 `outlines` at the arcs of `grid`. Those outside the bool `mask` are zeros."""
    shape = (len(outlines), len(grid.starts))
    arcs = Arcs(np.zeros((*shape, KEY_SIZE), np.float32), np.zeros(shape, np.complex64), np.zeros(shape, np.complex64))
    _describe_outlines(to_readonly(outlines), grid, np.full(shape, mask), *arcs, np.empty(2 * WIDTH, np.float32))
    return arcs


def compute_tangents(keys: np.ndarray) -> np.ndarray:
    """Return the `(arcs, 2, 16)` float32 tangents of one outline's `(arcs, 16)` `keys` on `QUERY_GRID`.

    Most of the distance to a matching stored arc is due to the grid's spacing, and so lies in the plane of the key's
    derivatives by the arc's start and length. Subtracting the squared projections of a difference on these two
    tangents leaves its regularised distance from that plane: the tangent distance (Simard et al. 1993).
    """
    table = keys.reshape(len(_QUERY_LENGTHS), _QUERY_START_COUNT, KEY_SIZE)
    centres = QUERY_GRID.starts[::_QUERY_START_COUNT] + _QUERY_LENGTHS / 2
    offsets = np.rint(centres * _QUERY_START_COUNT / SAMPLE_COUNT).astype(int)[:, None]
    length_indices, start_indices = np.ogrid[: len(table), :_QUERY_START_COUNT]
    concentric = table[length_indices, start_indices - offsets]  # the arcs of one column have the same centre
    by_length = np.gradient(concentric, axis=0)[length_indices, (start_indices + offsets) % _QUERY_START_COUNT]
    by_start = (np.roll(table, -1, axis=1) - np.roll(table, 1, axis=1)) / 2
    # Gram-Schmidt orthonormalisation, in which the regulariser is a further coordinate of each vector.
    first = by_start / np.sqrt(np.vecdot(by_start, by_start) + _TANGENT_REGULARIZER)[..., None]
    products = np.vecdot(first, by_length)
    squared_norms = np.vecdot(by_length, by_length) - products**2 + _TANGENT_REGULARIZER
    second = (by_length - products[..., None] * first) / np.sqrt(squared_norms)[..., None]
    return np.stack([first, second], axis=2).reshape(-1, 2, KEY_SIZE)


def mirror_keys(keys: np.ndarray) -> np.ndarray:
    """Return the `(..., 16)` `keys` of the same arcs in the mirror image of their outline."""
    return np.concatenate([keys[..., :EVEN_KEY_SIZE], -keys[..., EVEN_KEY_SIZE:]], axis=-1)


@compile_kernel
def _describe_outlines(
    outlines: np.ndarray,
    grid: ArcGrid,
    mask: np.ndarray,
    keys: np.ndarray,
    centroids: np.ndarray,
    axes: np.ndarray,
    scratch: np.ndarray,
) -> None:
    starts, lengths, basis_rows, basis = grid
    for row in range(len(outlines)):
        for arc in range(len(starts)):
            if not mask[row, arc]:
                continue
            real = imag = broadcast_scalar(0)
            for step in range(lengths[arc] + 1):
                point = outlines[row, starts[arc] + step & SAMPLE_COUNT - 1]
                weights = load_vector(basis, (basis_rows[arc] + step) * WIDTH)
                real += broadcast_scalar(point.real) * weights
                imag += broadcast_scalar(point.imag) * weights
            store_vector(scratch, 0, real)
            store_vector(scratch, WIDTH, imag)
            power = 1e-30  # the samples of an outline that winds many times can all coincide
            for order in range(1, _ORDER_COUNT):
                power += scratch[order] * scratch[order] + scratch[WIDTH + order] * scratch[WIDTH + order]
            x, y = scratch[1] + 1e-15, np.float64(scratch[WIDTH + 1])
            axis = complex(x, y) * np.sqrt(power / (x * x + y * y))
            centroids[row, arc], axes[row, arc] = complex(scratch[0], scratch[WIDTH]), axis
            for order in range(2, _ORDER_COUNT):
                value = complex(scratch[order], scratch[WIDTH + order]) * axis.conjugate() * (1 / power)
                even, odd = (value.real, value.imag) if order % 2 else (value.imag, value.real)
                keys[row, arc, order - 2], keys[row, arc, EVEN_KEY_SIZE + order - 2] = even, odd
