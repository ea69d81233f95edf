"""The rotation angle between two outlines whose points are paired by a circular shift.

A pose is the Fourier coefficients of orders 1 to 4, then -1 to -4, of a resampled outline as complex numbers `x + iy`,
each stored as a real and an imaginary part. The angle of a match is the least-squares rotation of one outline onto
the other, after both are low-pass filtered to those orders.
"""

import numpy as np

from shapedex_server.runtime.jit import compile_inline

_MAX_ORDER = 4
POSE_SIZE = 4 * _MAX_ORDER

_ANGLE_STEPS_PER_DEGREE = 1024  # coarser than the float32 error of poses, so that the angle of a copy is exactly 0


def compute_pose(points: np.ndarray) -> np.ndarray:
    """Return `(count, 16)` float32 poses of `points`: `(count, length)` complex, centred, of about unit size."""
    spectra = np.fft.fft(points, norm="forward")
    orders = np.arange(1, _MAX_ORDER + 1)
    return np.ascontiguousarray(spectra[:, np.r_[orders, -orders] % points.shape[1]], np.complex64).view(np.float32)


@compile_inline
def compute_angle_between(a: np.ndarray, b: np.ndarray, lag_phase: complex, mirrored: bool) -> float:
    """Return the rotation of pose `a` onto pose `b` in degrees, anticlockwise with y down, or NaN if either is zero.

    `lag_phase` is `exp(2πi * lag / length)`, where point `i` of `b` is paired with point `i - lag` of `a`, or with
    point `lag - i` if `mirrored`.
    """
    inner_product, phase = 0j, 1 + 0j
    for order in range(_MAX_ORDER):
        phase *= lag_phase
        for index, factor in ((2 * order, phase), (2 * (order + _MAX_ORDER), phase.conjugate())):
            a_conjugate = complex(-a[index] if mirrored else a[index], -a[index + 1])
            inner_product += a_conjugate * complex(b[index], b[index + 1]) * factor
    if inner_product == 0:
        return np.nan
    angle = -np.degrees(np.arctan2(inner_product.imag, inner_product.real))
    return round(angle * _ANGLE_STEPS_PER_DEGREE) / _ANGLE_STEPS_PER_DEGREE
