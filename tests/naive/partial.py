"""The partial metric's arc keys and its distance at a given registration, directly from their definitions."""

import numpy as np


def compute_arc_key(points):
    """Return the Legendre coefficients 2 to 9 of the complex `points` of an arc, weighted, in the arc's own frame."""
    weights = np.r_[0.5, np.ones(len(points) - 2), 0.5] / (len(points) - 1)
    basis = []
    for order in range(10):  # Gram-Schmidt on the monomials
        polynomial = np.linspace(-1, 1, len(points)) ** order
        for other in basis:
            polynomial = polynomial - other * ((weights * other) @ polynomial)
        basis.append(polynomial / np.sqrt(weights @ polynomial**2))
    coefficients = ((basis * weights) @ points * np.maximum(np.arange(10) / 2, 1))[1:]
    return coefficients[1:] * np.sign(coefficients[0]).conj() / np.linalg.norm(coefficients)


def compute_null_residual(points):
    """Return the mean squared distance of complex `points` to the better of their fitted line and circle."""
    xy = np.c_[points.real, points.imag] - [points.real.mean(), points.imag.mean()]
    (x, y, constant), *_ = np.linalg.lstsq(np.c_[2 * xy, np.ones(len(xy))], (xy**2).sum(1))
    squared_radius = constant + x * x + y * y
    circle_error = np.mean((((xy - [x, y]) ** 2).sum(1) - squared_radius) ** 2) / (4 * squared_radius)
    return min(circle_error, np.linalg.eigvalsh(xy.T @ xy / len(xy))[0])


def compute_distance(segment, outline, scale, coverage):
    """Return the distance of the registered `segment` to the closed polygon `outline`, whose unit is `scale`."""
    edges, offsets = np.roll(outline, -1) - outline, segment[:, None] - outline
    errors = abs(offsets - edges * (offsets / edges).real.clip(0, 1)).min(axis=1)
    residual = np.mean(errors**2) + (0.003 * scale * (1 - coverage)) ** 2
    return (1 + compute_null_residual(segment) / residual) ** (-np.sqrt(coverage) / 2)
