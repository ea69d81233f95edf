"""Closing of an outline's narrow gaps, which add much arc length but do not change the perceived shape."""

import numpy as np

from shapedex_server.runtime.geometry import compute_cross_product, compute_norm
from shapedex_server.runtime.jit import compile_inline
from shapedex_server.runtime.simd import WIDTH, broadcast_scalar, find_lowest_bit, load_vector, select_min

# A gap is a concave arc whose chord is shorter than the first constant, and shorter than the arc by the second.
_MAX_CHORD_LENGTH = 0.2  # in root-mean-square radii
_MIN_ARC_TO_CHORD_RATIO = 4.5
_TOLERANCE_FACTOR = 1.01  # for the float32 prefilter


@compile_inline
def _select_chord_starts(vertices: np.ndarray, first_start: int, end: int) -> int:
    """Return a mask of the 16 vertices from `first_start` whose chord to `end` may be short enough to close a gap."""
    stride = vertices.shape[1]
    x = load_vector(vertices, first_start) - broadcast_scalar(vertices[0, end])
    y = load_vector(vertices, stride + first_start) - broadcast_scalar(vertices[1, end])
    arcs = broadcast_scalar(vertices[2, end]) - load_vector(vertices, 2 * stride + first_start)
    max_chords = select_min(arcs * broadcast_scalar(1 / _MIN_ARC_TO_CHORD_RATIO), broadcast_scalar(_MAX_CHORD_LENGTH))
    return x * x + y * y <= max_chords * max_chords * broadcast_scalar(_TOLERANCE_FACTOR)


@compile_inline
def close_gaps(contour: np.ndarray, arc_lengths: np.ndarray, table: np.ndarray, vertices: np.ndarray) -> bool:
    """Move the vertices of each gap onto its chord, and return whether there was a gap.

    The chords are those of the shortest path around the contour, so they do not depend on its winding.

    Args:
        contour: Complex vertices with positive area, which start and end at the one farthest from the centroid.
        arc_lengths: The arc length up to each vertex.
        table: `(3, len(contour))` float64 scratch space.
        vertices: `(3, len(contour) + 16)` float32 scratch space.
    """
    costs, areas, predecessors, edge_count = table[0], table[1], table[2], len(contour) - 1
    costs[0] = areas[0] = 0
    for index, vertex in enumerate(contour):
        vertices[0, index], vertices[1, index], vertices[2, index] = vertex.real, vertex.imag, arc_lengths[index]
    for end in range(1, edge_count + 1):
        areas[end] = areas[end - 1] + compute_cross_product(contour[end - 1], contour[end])
        costs[end], predecessors[end] = costs[end - 1] + compute_norm(contour[end] - contour[end - 1]), end - 1
        for first_start in range(max(0, end - edge_count // 2), end - 2, WIDTH):
            lanes = _select_chord_starts(vertices, first_start, end) & (1 << min(WIDTH, end - 2 - first_start)) - 1
            while lanes:
                start = first_start + find_lowest_bit(lanes)
                lanes &= lanes - 1
                chord = compute_norm(contour[end] - contour[start])
                is_concave = areas[end] - areas[start] + compute_cross_product(contour[end], contour[start]) < 0
                cost = costs[start] + _MIN_ARC_TO_CHORD_RATIO * chord
                if chord < _MAX_CHORD_LENGTH and is_concave and cost < costs[end]:
                    costs[end], predecessors[end] = cost, start
    end, has_gap = edge_count, False
    while end:
        start = int(predecessors[end])
        for index in range(start + 1, end):
            contour[index] = contour[start] + (contour[end] - contour[start]) * ((index - start) / (end - start))
            has_gap = True
        end = start
    return has_gap
