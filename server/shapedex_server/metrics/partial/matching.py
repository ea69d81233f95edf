"""The partial distance of a query to each of several outlines: the best registration from any of their seeds."""

import numpy as np

from shapedex_server.distances.exact import Invariances
from shapedex_server.metrics.partial.arcs import (
    QUERY_GRID,
    SAMPLE_COUNT,
    STORED_ARC_COUNT,
    STORED_GRID,
    ArcGrid,
    Arcs,
    compute_arcs,
)
from shapedex_server.metrics.partial.registration import (
    POINT_COUNT,
    Registration,
    Workspace,
    allocate_workspace,
    compute_squared_norm,
    load_candidate,
    refine_registration,
)
from shapedex_server.metrics.partial.seeds import PreparedQuery, Seeds, find_seeds
from shapedex_server.runtime.jit import compile_kernel

REGISTRATION = np.dtype(
    [
        ("evidence", "f8"),
        ("factor", "c16"),
        ("offset", "c16"),
        ("first", "i8"),
        ("last", "i8"),
        ("start", "f8"),
        ("end", "f8"),
        ("side", "i8"),
    ]
)
"""A `Registration` of one side of the query. Its evidence is negative if the candidate has no seed."""

_SEED_COUNT = 5  # refined for each candidate
_DUPLICATE_TOLERANCE = 0.15  # a seed whose frames a refined transform maps to within this many axes is skipped
_MIRROR_PENALTY = 1e-2  # of the evidence; a symmetric shape matches on both sides, and is reported as not mirrored
_CHUNK_SIZE = 512  # candidates between two checks for cancellation


def match_outlines(
    query: PreparedQuery,
    outlines: np.ndarray,
    rows: np.ndarray,
    invariances: Invariances,
    cancel_flag: np.ndarray,
    seed_mask: np.ndarray | bool = True,
) -> np.ndarray:
    """Return the best `REGISTRATION` of the query with each of `rows`. It defines their partial distance.

    Args:
        query: The outline to match.
        outlines: `(count, 256)` complex64 resampled outlines.
        rows: The integer indices of the candidates in `outlines`.
        invariances: The allowed reflection and rotation.
        cancel_flag: `(1,)` bool. Once it is set, the call returns an incomplete result.
        seed_mask: `(len(rows), 2 sides, stored arcs)` bools that select the seeds, for a cheaper approximation.
    """
    registrations, workspace = np.zeros(len(rows), REGISTRATION), allocate_workspace()
    registrations["evidence"], max_rotation = -1, np.exp(1j * np.radians(invariances.max_rotation))
    seed_mask = np.broadcast_to(seed_mask, (len(rows), 2, STORED_ARC_COUNT))
    for start in range(0, len(rows), _CHUNK_SIZE):
        if cancel_flag[0]:
            break
        points, mask = outlines[rows[start : start + _CHUNK_SIZE]], seed_mask[start : start + _CHUNK_SIZE]
        arcs = compute_arcs(points, STORED_GRID, mask.any(axis=1))
        seeds = find_seeds(query, arcs, invariances, np.ascontiguousarray(mask))
        _refine_seeds(
            query, points, arcs, seeds, QUERY_GRID, STORED_GRID, max_rotation, workspace, registrations[start:]
        )
    return registrations


def compute_segments(registrations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the queries' and the candidates' segments, each `(2, count)`: starts and lengths, in perimeters."""
    first, last, start, end = (registrations[name] for name in ("first", "last", "start", "end"))
    # Each end point represents half a step beyond it.
    point_count, step = last + 1 - first, (end - start) / np.maximum(last - first, 1)
    query_start = np.where(registrations["side"], -last, first) - 0.5
    segments = np.stack([start - step / 2, (step * point_count).clip(0, SAMPLE_COUNT)]) / SAMPLE_COUNT
    return np.stack([query_start, point_count]) / POINT_COUNT, segments


@compile_kernel
def _refine_seeds(
    query: PreparedQuery,
    outlines: np.ndarray,
    arcs: Arcs,
    seeds: Seeds,
    query_grid: ArcGrid,
    stored_grid: ArcGrid,
    max_rotation: complex,
    workspace: Workspace,
    registrations: np.ndarray,
) -> None:
    (_, centroids, axes), (scores, query_arcs), query_centroids, query_axes = arcs, seeds, query.centroids, query.axes
    query_starts, query_lengths, stored_starts, stored_lengths = query_grid[:2] + stored_grid[:2]
    for row in range(len(outlines)):
        load_candidate(outlines[row], workspace.edges)
        best, best_side = Registration(-1.0, 1 + 0j, 0j, 0, 0, 0.0, 0.0), 0
        for _seed_index in range(_SEED_COUNT):
            side, arc, max_score = 0, 0, np.float32(0)
            for each_side in range(2):
                for each_arc in range(STORED_ARC_COUNT):
                    if scores[row, each_side, each_arc] > max_score:
                        side, arc, max_score = each_side, each_arc, scores[row, each_side, each_arc]
            if not max_score:
                break
            scores[row, side, arc], query_arc = 0, query_arcs[row, side, arc]
            axis, length = query_axes[side, query_arc], query_lengths[query_arc]
            factor = axes[row, arc] * axis.conjugate() * (1 / (compute_squared_norm(axis) + 1e-30))
            offset = centroids[row, arc] - factor * query_centroids[side, query_arc]
            first = -query_starts[query_arc] - length if side else query_starts[query_arc]
            start = np.float64(stored_starts[arc])
            seed = Registration(
                -1.0, factor, offset, (first + 1) // 2, (first + length) // 2, start, start + stored_lengths[arc]
            )
            refined = refine_registration(query.points, side, seed, max_rotation, best.evidence, workspace)
            penalty = 1 - (side - best_side) * _MIRROR_PENALTY
            if refined.evidence * penalty > best.evidence or (refined.evidence == best.evidence and side < best_side):
                best, best_side = refined, side
            for arc in range(STORED_ARC_COUNT):
                query_arc = query_arcs[row, side, arc]
                centroid_error = (
                    refined.factor * query_centroids[side, query_arc] + refined.offset - centroids[row, arc]
                )
                axis_error = refined.factor * query_axes[side, query_arc] - axes[row, arc]
                squared_error = compute_squared_norm(centroid_error) + compute_squared_norm(axis_error)
                if squared_error < _DUPLICATE_TOLERANCE**2 * compute_squared_norm(axes[row, arc]):
                    scores[row, side, arc] = 0
        record = registrations[row]
        record["evidence"], record["factor"], record["offset"], record["first"], record["last"] = best[:5]
        record["start"], record["end"], record["side"] = best.start, best.end, best_side
