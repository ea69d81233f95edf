"""Elliptic Fourier descriptors (Kuhl and Giardina 1982), computed exactly from a polygon's vertices."""

from collections.abc import Sequence

import numpy as np

from shapedex_server.contours.measurements import concatenate_outlines
from shapedex_server.runtime.geometry import compute_norm
from shapedex_server.runtime.jit import compile_inline, compile_kernel

_MAX_ITERATION_COUNT = 50


def compute_fourier_descriptors(outlines: Sequence[np.ndarray], harmonic_count: int) -> np.ndarray:
    """Return the normalized descriptors of closed polygons.

    The first harmonic's ellipse has a semi-major axis of 1 along x, starts on that axis and has a positive orientation.

    Args:
        outlines: `(m, 2)` float64 vertices `x, y` for each polygon.
        harmonic_count: The number of harmonics.

    Returns:
        `(len(outlines), harmonic_count, 4)` float64 `a, b, c, d` of `x = a cos + b sin`, `y = c cos + d sin`.
    """
    coefficients = np.empty((len(outlines), harmonic_count, 4))
    _compute_descriptors(*concatenate_outlines(outlines), coefficients)
    return coefficients


def align_fourier_descriptors(coefficients: np.ndarray, mirror: bool) -> np.ndarray:
    """Resolve the ambiguities of the normalization, so that all shapes have the orientation closest to their mean.

    Args:
        coefficients: The output of `compute_fourier_descriptors`.
        mirror: Whether a shape may be reflected, besides being rotated by 180°.
    """
    rotation = np.resize([1, -1], (coefficients.shape[1], 1)) * np.ones(4)  # Negates the even harmonics.
    reflections = [[1, 1, 1, 1], [1, -1, -1, 1]][: 1 + mirror]
    signs = np.array([rotation**power * reflection for power in (0, 1) for reflection in reflections])
    signs, rows = signs.reshape(len(signs), -1), coefficients.reshape(len(coefficients), -1)
    mean, choices = rows[0], np.full(len(rows), -1)
    for _ in range(_MAX_ITERATION_COUNT):
        choices, previous_choices = (rows @ (signs * mean).T).argmax(axis=1), choices
        mean = (rows * signs[choices]).mean(axis=0)
        if np.array_equal(choices, previous_choices):
            break
    # The mean is ambiguous too. Generic weights select one of its variants, independently of the input orientations.
    canonical = (signs * mean @ (1 / np.sqrt(np.arange(1, len(mean) + 1)))).argmax()
    return (rows * signs[choices] * signs[canonical]).reshape(coefficients.shape)


@compile_kernel
def _compute_descriptors(points: np.ndarray, offsets: np.ndarray, coefficients: np.ndarray) -> None:
    """By summation by parts, harmonic n is the sum over the vertices of (change of tangent) × exp(i n phase) / n²."""
    for row in range(len(coefficients)):
        outline, output = points[offsets[row] : offsets[row + 1]], coefficients[row]
        scratch = np.empty((6, len(outline) + 1))
        delta_x, delta_y = scratch[0], scratch[1]  # The change of the unit tangent at each vertex.
        step_cos, step_sin, cos, sin = scratch[2], scratch[3], scratch[4], scratch[5]
        count, perimeter, tangent = 0, 0.0, 0j
        for index in range(len(outline)):
            next_index = index + 1 if index + 1 < len(outline) else 0
            edge = outline[next_index] - outline[index]
            edge_length = compute_norm(edge)
            if edge_length > 0:
                delta, tangent = tangent - edge * (1 / edge_length), edge * (1 / edge_length)
                delta_x[count], delta_y[count], step_cos[count] = delta.real, delta.imag, perimeter
                count, perimeter = count + 1, perimeter + edge_length
        delta_x[0], delta_y[0] = delta_x[0] + tangent.real, delta_y[0] + tangent.imag
        for index in range(count):
            # The Taylor series of exp(i phase / 8), squared three times: unlike `sin` and `cos`, it vectorises.
            angle, real, imaginary = (step_cos[index] / perimeter - 0.5) * (np.pi / 4), 1.0, 0.0
            for order in range(13, 0, -1):
                real, imaginary = 1 - imaginary * angle * (1 / order), real * angle * (1 / order)
            for _ in range(3):
                real, imaginary = real * real - imaginary * imaginary, 2 * real * imaginary
            step_cos[index], step_sin[index], cos[index], sin[index] = -real, -imaginary, 1.0, 0.0
        for harmonic in range(len(output)):
            a = b = c = d = 0.0
            for index in range(count):
                real = cos[index] * step_cos[index] - sin[index] * step_sin[index]
                imaginary = sin[index] * step_cos[index] + cos[index] * step_sin[index]
                cos[index], sin[index] = real, imaginary
                a, b = a + delta_x[index] * real, b + delta_x[index] * imaginary
                c, d = c + delta_y[index] * real, d + delta_y[index] * imaginary
            output[harmonic, 0], output[harmonic, 1], output[harmonic, 2], output[harmonic, 3] = a, b, c, d
        _normalize_descriptor(output)


@compile_inline
def _normalize_descriptor(coefficients: np.ndarray) -> None:
    """Normalize the phase, rotation, winding and size of `(harmonic_count, 4)` sums that lack the factor 1 / n²."""
    a, b, c, d = coefficients[0, 0], coefficients[0, 1], coefficients[0, 2], coefficients[0, 3]
    phase = 0.5 * np.arctan2(2 * (a * b + c * d), a * a - b * b + c * c - d * d)
    phase_step, winding = complex(np.cos(phase), np.sin(phase)), -1.0 if a * d - b * c < 0 else 1.0
    axis = complex(a, c) * phase_step.real + complex(b, d) * phase_step.imag
    factor, phase_shift = 1 / axis, 1 + 0j
    for harmonic in range(len(coefficients)):
        phase_shift, values = phase_shift * phase_step, coefficients[harmonic]
        scale = factor * (1 / (harmonic + 1) ** 2)
        cosine, sine = complex(values[0], values[2]) * scale, complex(values[1], values[3]) * scale
        cosine, sine = (
            cosine * phase_shift.real + sine * phase_shift.imag,
            (sine * phase_shift.real - cosine * phase_shift.imag) * winding,
        )
        values[0], values[1], values[2], values[3] = cosine.real, sine.real, cosine.imag, sine.imag
    coefficients[0, 0], coefficients[0, 1], coefficients[0, 2] = 1, 0, 0  # Without rounding error.
