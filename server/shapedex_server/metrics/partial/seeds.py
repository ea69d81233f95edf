"""Seeds: pairs of a query arc and a stored arc with close keys. Each implies a similarity transform to refine."""

from typing import NamedTuple

import numpy as np

from shapedex_server.distances.exact import ANY_ROTATION, Invariances
from shapedex_server.metrics.partial.arcs import (
    EVEN_KEY_SIZE,
    KEY_SIZE,
    QUERY_GRID,
    SAMPLE_COUNT,
    STORED_ARC_COUNT,
    STORED_GRID,
    Arcs,
    compute_arcs,
)
from shapedex_server.metrics.partial.registration import (
    QueryPoints,
    compute_null_residual,
    compute_squared_norm,
    prepare_points,
)
from shapedex_server.runtime.jit import compile_kernel
from shapedex_server.runtime.simd import (
    WIDTH,
    allocate_aligned,
    broadcast_scalar,
    find_lowest_bit,
    load_vector,
    reduce_min,
    select_max,
)

_KEY_NOISE = 0.02  # the typical key distance between a stored arc and the closest query arc of a copy
_MAX_LENGTH_RATIO = 2.1  # between the fractions of their perimeters that the two arcs of a seed span
_ROTATION_MARGIN = 15.0  # degrees by which a seed may exceed `max_rotation`

# For each block of 16 query arcs, a bit mask of the stored arcs that it is compared with.
_LOG_LENGTH_RATIOS = np.log(QUERY_GRID.lengths[::WIDTH, None] / STORED_GRID.lengths)
_ARC_BITS = 1 << np.arange(STORED_ARC_COUNT)
_COMPARED_ARC_MASKS = (abs(_LOG_LENGTH_RATIOS) < np.log(_MAX_LENGTH_RATIO)) @ _ARC_BITS
# In grid order the cost often decreases over consecutive blocks, and each new minimum is a mispredicted branch.
_BLOCK_ORDER = np.random.default_rng(0).permutation(len(_COMPARED_ARC_MASKS))
_BLOCK_ROW_COUNT = KEY_SIZE + 4  # -2 * keys, their squared norms, 1 / null_residuals, and the x and y of the unit axes
_MAX_COST = 1e20


class PreparedQuery(NamedTuple):
    """A query outline and its arcs. Side 1 is its mirror image, whose point `i` is the reflection of point `-i`.

    Attributes:
        points: Every second sample of each side.
        keys: `(arcs, 16)` float32, of side 0.
        null_residuals: `(arcs,)` float32: each arc's null residual, in the units of the squared distance between keys.
        centroids: `(2, arcs)` complex64.
        axes: `(2, arcs)` complex64.
    """

    points: QueryPoints
    keys: np.ndarray
    null_residuals: np.ndarray
    centroids: np.ndarray
    axes: np.ndarray


class Seeds(NamedTuple):
    """The best query arc for each arc of each candidate, as `(candidates, 2 sides, stored arcs)` arrays.

    Attributes:
        scores: float32: the evidence that the seed predicts, or 0 where there is no seed.
        query_arcs: int32 indices into `QUERY_GRID`.
    """

    scores: np.ndarray
    query_arcs: np.ndarray


def prepare_query(outline: np.ndarray) -> PreparedQuery:
    """Return the query for `outline`: `(256,)` complex64 samples with a root-mean-square radius of 1."""
    [keys], [centroids], [axes] = compute_arcs(outline[None], QUERY_GRID)
    points = prepare_points(np.stack([outline[::2], -np.roll(outline[::-1], 1)[::2].conj()]))
    null_residuals = np.empty(len(keys), np.float32)
    _compute_null_residuals(points.moments[0], QUERY_GRID.starts, QUERY_GRID.lengths, axes, null_residuals)
    return PreparedQuery(
        points, keys, null_residuals, np.stack([centroids, -centroids.conj()]), np.stack([axes, axes.conj()])
    )


def get_min_seed_cosine(invariances: Invariances) -> float:
    """Return the lowest cosine of a seed's rotation that `invariances` allow. It is below -1 for any rotation."""
    max_angle = invariances.max_rotation + _ROTATION_MARGIN
    return -2.0 if max_angle >= ANY_ROTATION else float(np.cos(np.radians(max_angle)))


def predict_evidence(
    query: PreparedQuery, query_arcs: np.ndarray, stored_arcs: np.ndarray, squared_distances: np.ndarray
) -> np.ndarray:
    """Return the evidence of `query_arcs` on `stored_arcs`, whose keys are `squared_distances` apart."""
    coverage = np.sqrt(QUERY_GRID.lengths[query_arcs] * STORED_GRID.lengths[stored_arcs], dtype="f4") / SAMPLE_COUNT
    return np.sqrt(coverage) * np.log1p(query.null_residuals[query_arcs] / (squared_distances + _KEY_NOISE**2)) / 2


def find_seeds(query: PreparedQuery, arcs: Arcs, invariances: Invariances, mask: np.ndarray) -> Seeds:
    """Return the seeds that `invariances` allow, by comparing every arc of `query` with the candidates' `arcs`.

    `mask` has a bool for each entry of the result, and selects the stored arcs and sides to compare.
    """
    keys, directions = query.keys, np.sign(query.axes[0])
    columns = np.column_stack(
        [-2 * keys, np.vecdot(keys, keys), 1 / query.null_residuals, directions.real, directions.imag]
    )
    blocks = allocate_aligned((len(columns) // WIDTH, _BLOCK_ROW_COUNT, WIDTH))
    blocks[:] = columns.reshape(-1, WIDTH, _BLOCK_ROW_COUNT).swapaxes(1, 2)
    costs = np.where(mask, np.float32(_MAX_COST), np.float32(-np.inf))  # -inf excludes an entry
    costs[:, 1 + invariances.mirror :] = -np.inf
    query_arcs, offsets = np.zeros(costs.shape, np.int32), np.vecdot(arcs.keys, arcs.keys) + _KEY_NOISE**2
    min_cosine, arc_masks = get_min_seed_cosine(invariances), mask.any(axis=1) @ _ARC_BITS
    _find_closest_arcs(blocks, arc_masks, arcs.keys, offsets, np.sign(arcs.axes), min_cosine, costs, query_arcs)
    squared_distances = (costs * query.null_residuals[query_arcs] - _KEY_NOISE**2).clip(min=0)
    evidence = predict_evidence(query, query_arcs, np.arange(STORED_ARC_COUNT), squared_distances)
    return Seeds(np.where(abs(costs) < _MAX_COST, evidence, 0), query_arcs)


@compile_kernel
def _compute_null_residuals(
    moments: np.ndarray, starts: np.ndarray, lengths: np.ndarray, axes: np.ndarray, null_residuals: np.ndarray
) -> None:
    for arc in range(len(axes)):
        null_residual, _ = compute_null_residual(moments, (starts[arc] + 1) // 2, (starts[arc] + lengths[arc]) // 2)
        null_residuals[arc] = null_residual / (compute_squared_norm(axes[arc]) + 1e-12)


@compile_kernel
def _find_closest_arcs(
    blocks: np.ndarray,
    arc_masks: np.ndarray,
    keys: np.ndarray,
    offsets: np.ndarray,
    directions: np.ndarray,
    min_cosine: float,
    costs: np.ndarray,
    query_arcs: np.ndarray,
) -> None:
    """Minimise `costs` = (squared key distance + noise²) / the query arc's null residual over `query_arcs`.

    `offsets` are the stored keys' squared norms + noise², and `directions` their unit axes. Mirroring negates the odd
    half of the dot product of two keys, so one pass serves both sides.
    """
    for row in range(len(keys)):
        for block in _BLOCK_ORDER:
            start, end = block * _BLOCK_ROW_COUNT * WIDTH, (block * _BLOCK_ROW_COUNT + KEY_SIZE) * WIDTH
            pending = arc_masks[row] & _COMPARED_ARC_MASKS[block]
            while pending:
                arc = np.uintp(find_lowest_bit(pending))
                pending &= pending - 1
                even, odd = load_vector(blocks, end) + broadcast_scalar(offsets[row, arc]), broadcast_scalar(0)
                for index in range(EVEN_KEY_SIZE):
                    odd_index = EVEN_KEY_SIZE + index
                    even += broadcast_scalar(keys[row, arc, index]) * load_vector(blocks, start + index * WIDTH)
                    odd += broadcast_scalar(keys[row, arc, odd_index]) * load_vector(blocks, start + odd_index * WIDTH)
                for side in range(2):
                    block_costs = (even - odd if side else even + odd) * load_vector(blocks, end + WIDTH)
                    if not block_costs <= broadcast_scalar(costs[row, side, arc]):
                        continue
                    x = broadcast_scalar(directions[row, arc].real) * load_vector(blocks, end + 2 * WIDTH)
                    y = broadcast_scalar(directions[row, arc].imag) * load_vector(blocks, end + 3 * WIDTH)
                    excess = broadcast_scalar(min_cosine) - (x - y if side else x + y)
                    block_costs = select_max(block_costs, excess * broadcast_scalar(_MAX_COST * 1e6))
                    min_cost = reduce_min(block_costs)
                    if min_cost < costs[row, side, arc]:
                        lane = find_lowest_bit(block_costs <= broadcast_scalar(min_cost))
                        costs[row, side, arc], query_arcs[row, side, arc] = min_cost, block * WIDTH + lane
