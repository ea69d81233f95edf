"""Generalized Procrustes analysis of outlines without landmarks: mean shapes and the morphospace.

The spectrum of an outline is the Fourier coefficients of `x + iy` as a function of arc length, centred and scaled
to a root-mean-square radius of 1. By Parseval's theorem, the distance between two spectra is the root-mean-square
distance between corresponding points. Alignment minimises it over the rotation, the starting point and the reflection.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from shapedex_server.contours.series import resample_outline
from shapedex_server.runtime.execution import Executor

OUTLINE_POINT_COUNT = 256

_MAX_HARMONIC = 63
HARMONICS = np.arange(-_MAX_HARMONIC, _MAX_HARMONIC + 1)
_SAMPLE_COUNT = 512  # Oversampled, so that fine serration does not alias into the retained harmonics.
_SHIFT_COUNT = 256
_MAX_MEDOID_SAMPLE = 48
_MAX_ITERATION_SAMPLE = 2000  # A larger set is aligned once, to the converged mean of a sample.
# The error of `align_spectra` moves a converged mean by up to about 1e-6 in each iteration.
_MAX_ITERATION_COUNT, _CONVERGENCE_TOLERANCE = 50, 1e-5
_TIE_TOLERANCE = 1e-7
_ROWS_PER_TASK = 1024


class Morphospace(NamedTuple):
    """Principal components of aligned outlines. Outlines are `(OUTLINE_POINT_COUNT, 2)` arrays of `x, y`."""

    mean_outline: np.ndarray
    components: np.ndarray  # For each component, the displacement of the outline for a score of 1.
    scores: np.ndarray
    explained_variance_ratio: np.ndarray


def compute_spectra(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """Return the `(len(outlines), len(HARMONICS))` complex128 spectra of `(m, 2)` polygons `x, y`."""
    spectra = scipy.fft.fft([resample_outline(outline, _SAMPLE_COUNT).points for outline in outlines])[:, HARMONICS]
    spectra[:, _MAX_HARMONIC] = 0
    return spectra / np.linalg.norm(spectra, axis=1, keepdims=True)


def to_outlines(spectra: np.ndarray) -> np.ndarray:
    """Return the `(n, OUTLINE_POINT_COUNT, 2)` points `x, y` of `(n, len(HARMONICS))` spectra."""
    points = _evaluate_spectra(spectra, OUTLINE_POINT_COUNT)
    return np.stack([points.real, points.imag], axis=-1)


def align_spectra(spectra: np.ndarray, reference: np.ndarray, mirror: bool) -> np.ndarray:
    """Return each of `spectra` at the rotation, starting point and, if `mirror`, reflection nearest to `reference`."""
    # Conjugating a spectrum reflects its outline and preserves the winding.
    variants = np.stack([spectra, spectra.conj()] if mirror else [spectra])
    products = variants * reference.conj()
    shifts = abs(_evaluate_spectra(products, _SHIFT_COUNT)).argmax(axis=-1) * (2 * np.pi / _SHIFT_COUNT)
    # One Newton step on the squared correlation refines the shift; a second would change it by less than 1e-5.
    terms = products * _make_phase_ramps(shifts)
    value, derivative, curvature = np.moveaxis(terms @ (1j * HARMONICS[:, None]) ** np.arange(3), -1, 0)
    gradient, hessian = (value.conj() * derivative).real, (value.conj() * curvature).real + abs(derivative) ** 2
    steps = np.clip(gradient / np.maximum(-hessian, 1e-12), -np.pi / _SHIFT_COUNT, np.pi / _SHIFT_COUNT)
    best = (abs(value) ** 2 + gradient * steps).argmax(axis=0), np.arange(len(spectra))
    shifted = variants[best] * _make_phase_ramps((shifts + steps)[best])
    return shifted * np.exp(-1j * np.angle(shifted @ reference.conj()))[:, None]


def superimpose_spectra(spectra: np.ndarray, mirror: bool, executor: Executor) -> np.ndarray:
    """Return `spectra` aligned to their mean, in a pose that does not depend on the poses of the inputs."""

    def align_rows(rows: np.ndarray, reference: np.ndarray, executor: Executor) -> np.ndarray:
        chunks = np.array_split(rows, -(-len(rows) // _ROWS_PER_TASK))
        return np.concatenate(executor.map(lambda chunk: align_spectra(chunk, reference, mirror), chunks, "aligning"))

    sample = _sample_rows(spectra, _MAX_ITERATION_SAMPLE)
    mean = _find_medoid(_sample_rows(spectra, _MAX_MEDOID_SAMPLE), mirror)
    for _ in range(_MAX_ITERATION_COUNT):
        mean, previous_mean = align_rows(sample, mean, executor.disable_progress()).mean(axis=0), mean
        if np.linalg.norm(mean - previous_mean) < _CONVERGENCE_TOLERANCE:
            break
    return align_rows(spectra, _to_canonical_pose(mean, mirror), executor)


def fit_morphospace(spectra: np.ndarray, component_count: int, mirror: bool, executor: Executor) -> Morphospace:
    """Align `spectra`, and return their first `component_count` principal components."""
    from sklearn.decomposition import PCA

    aligned = superimpose_spectra(spectra, mirror, executor)
    pca = PCA(component_count, svd_solver="covariance_eigh")
    with np.errstate(invalid="ignore"):  # Identical shapes have no variance.
        scores = pca.fit_transform((aligned - aligned.mean(axis=0)).view(np.float64))
    components = to_outlines(np.ascontiguousarray(pca.components_).view(np.complex128))
    return Morphospace(
        to_outlines(aligned.mean(axis=0)), components, scores, np.nan_to_num(pca.explained_variance_ratio_)
    )


def compute_mean_shapes(spectra: np.ndarray, groups: np.ndarray, mirror: bool, executor: Executor) -> np.ndarray:
    """Return the mean outline of each group, superimposed on the others.

    Args:
        spectra: The output of `compute_spectra`.
        groups: Each row's group index. Every index up to the maximum must occur.
        mirror: Whether an outline may be reflected.
        executor: Runs the alignments.

    Returns:
        `(group_count, OUTLINE_POINT_COUNT, 2)` points `x, y`, with a root-mean-square radius of 1.
    """
    group_rows = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    means = np.empty((len(group_rows), len(HARMONICS)), np.complex128)
    for index, rows in enumerate(group_rows):
        means[index] = superimpose_spectra(spectra[rows], mirror, executor.disable_progress()).mean(axis=0)
        executor.progress.report("averaging", index + 1, len(means))
    return to_outlines(superimpose_spectra(means / np.linalg.norm(means, axis=1, keepdims=True), mirror, executor))


def _evaluate_spectra(spectra: np.ndarray, point_count: int) -> np.ndarray:
    padded = np.zeros((*spectra.shape[:-1], point_count), np.complex128)
    padded[..., HARMONICS] = spectra
    return scipy.fft.ifft(padded, norm="forward", overwrite_x=True)


def _make_phase_ramps(shifts: np.ndarray) -> np.ndarray:
    """Return `exp(i × HARMONICS × shift)` for each of `shifts`. Cumulative products are faster than exponentials."""
    powers = np.repeat(np.exp(1j * shifts)[..., None], _MAX_HARMONIC, axis=-1).cumprod(axis=-1)
    return np.concatenate([powers[..., ::-1].conj(), np.ones((*shifts.shape, 1)), powers], axis=-1)


def _sample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rows if len(rows) <= max_count else rows[rng.choice(len(rows), max_count, replace=False)]


def _find_medoid(spectra: np.ndarray, mirror: bool) -> np.ndarray:
    """Return the row with the greatest total correlation with the others. Of tied rows, such as any two, the first."""
    variants = np.stack([spectra, spectra.conj()] if mirror else [spectra])
    totals = [abs(_evaluate_spectra(variants * row.conj(), _SHIFT_COUNT)).max(axis=(0, 2)).sum() for row in spectra]
    return spectra[np.argmax(totals >= np.max(totals) - _TIE_TOLERANCE)]


def _to_canonical_pose(spectrum: np.ndarray, mirror: bool) -> np.ndarray:
    """Return `spectrum` with its major axis along x, a positive skewness, and its first harmonic at zero phase."""
    points = _evaluate_spectra(spectrum, _SHIFT_COUNT)
    rotation = np.exp(-0.5j * np.angle(np.mean(points**2)))
    x, y = (points * rotation).real, (points * rotation).imag
    # The larger of the two third moments determines a 180° rotation: the other is 0 for a symmetric shape.
    x_skewness, y_skewness = np.mean(x * (x * x + y * y)), np.mean(y * (x * x + y * y))
    sign = np.copysign(1, max(x_skewness, y_skewness, key=abs))
    spectrum = spectrum * rotation * sign
    if mirror and sign * y_skewness < 0:
        spectrum = spectrum.conj()
    elif mirror and sign * x_skewness < 0:
        spectrum = -spectrum.conj()
    return spectrum * _make_phase_ramps(-np.angle(spectrum[_MAX_HARMONIC + 1]))
