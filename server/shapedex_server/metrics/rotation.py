"""The rotation angle of a match, and its `max_rotation` constraint, for the metrics that warp."""

import numpy as np

from shapedex_server.distances.exact import ANGLE_TOLERANCE, ANY_ROTATION, Invariances
from shapedex_server.distances.fourier_coefficients import compute_angle_between
from shapedex_server.runtime.jit import compile_inline

MIRROR_PENALTY = 1e-4  # relative; a symmetric shape matches on both sides to within this, and is reported unmirrored


@compile_inline
def compute_rotation_angle(a: np.ndarray, b: np.ndarray, lag: float, side: int) -> float:
    """Return the degrees from pose `a` to pose `b` at `lag`, a fraction of the perimeter. `side` 1 is mirrored."""
    return compute_angle_between(a, b, complex(np.cos(2 * np.pi * lag), np.sin(2 * np.pi * lag)), side == 1)


@compile_inline
def is_rotation_allowed(invariances: Invariances, a: np.ndarray, b: np.ndarray, lag: float, side: int) -> bool:
    """Return whether `compute_rotation_angle(a, b, lag, side)` is within `invariances.max_rotation`."""
    return (
        invariances.max_rotation >= ANY_ROTATION
        or abs(compute_rotation_angle(a, b, lag, side)) <= invariances.max_rotation + ANGLE_TOLERANCE
    )
